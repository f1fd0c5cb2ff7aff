"""The hub draws a wait from all of a job's nodes, and shows it only to those who may see it."""

import json
from dataclasses import replace

import pytest

from gpuwhy.daemon.outputs.report import finding_json
from gpuwhy.daemon.outputs.state import State
from gpuwhy.daemon.outputs.web.caller import Caller
from gpuwhy.daemon.outputs.web.visibility import visible_to
from gpuwhy.model.settings import Settings
from tests.diagnosis.stacks import LOCK
from tests.diagnosis.test_wait_graph import rows
from tests.fleet.scene import Cluster
from tests.fleet.test_verdict import blocked

ON_A_FILE = replace(LOCK, sleep="pipe", file="/home/ada/secret.fifo")


def test_a_hang_is_drawn_by_node_for_its_owner_and_not_for_another_user():
    cluster = blocked(Cluster(), 3, stack=LOCK)
    page = cluster.verdict_within(36)
    assert rows(page.wait_graph) == [
        "ROOT Rank 3 on node2 (data.py:88) is blocked on a lock",
        "└─ Ranks 0-2, 4, 5 on node1, node2, node3 (train.py:52) wait in `all_reduce` number 49 of "
        "the default group for rank 3",
    ]
    state = State(cluster.snapshot, cluster.diagnosis, Settings(), ())
    for user, shown in ((page.user, True), ("stranger", False)):
        (seen,) = visible_to(Caller(user), state, {"findings": [finding_json(page)]})["findings"]
        assert bool(seen["wait_graph"]) is shown


def test_a_silent_node_is_the_root():
    page = Cluster().silence("node2").wait([0, 1, 4, 5]).verdict_within(70)
    root, waiters = rows(page.wait_graph)
    assert root == "ROOT Ranks 2, 3 on node2 have gone silent"
    assert "0, 1, 4, 5 on node1, node3" in waiters and waiters.endswith("for ranks 2, 3")


@pytest.mark.parametrize("public", [False, True])
def test_a_job_on_one_node_is_drawn_without_its_files_by_a_hub_with_no_credentials(public):
    page = blocked(Cluster(1, 3, public=public), 1, stack=ON_A_FILE).verdict_within(36)
    assert rows(page.wait_graph)[0].startswith("ROOT Rank 1 (data.py:88) ")
    text = json.dumps(finding_json(page)["wait_graph"])
    assert {word in text for word in ("secret.fifo", "/home/ada/project", "cached")} == {not public}
