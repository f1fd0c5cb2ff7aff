"""A start that gpuwhy did not see is not given as exact, and a dead job's incident is over."""

from dataclasses import replace

import pytest

from gpuwhy.daemon.outputs.incidents.queries import node_report
from gpuwhy.daemon.outputs.incidents.sums_text import node_text
from gpuwhy.daemon.outputs.incidents.text import job_text
from gpuwhy.daemon.outputs.web.node_report import public_finding
from tests.diagnosis.scene import horovod
from tests.diagnosis.stacks import ITEM, LOCK
from tests.diagnosis.test_job_failed import raised
from tests.fleet.kept import KeptCluster
from tests.fleet.scene import Cluster
from tests.fleet.test_verdict import blocked
from tests.incidents.support import HOT, Kept
from tests.notifications.receivers import HANG
from tests.notifications.test_planner import teller
from tests.rig.cards import SPINNING, WAITING

_SOURCE = {"hostname": "node7", "source": "agent"}
TROUBLES = {
    "thermal_throttle": lambda scene: scene.load([1], HOT),
    "job_slowdown": lambda scene: scene.steps(3),
    "loss_diverged": lambda scene: scene.steps(1, loss="nan"),
    "job_failed": lambda scene: scene.steps(None).say(*raised(1)) or scene.jobs.clear(),
    "collective_stall": lambda scene: scene.steps(None).say(horovod(0)),
}


@pytest.mark.parametrize("while_down", [False, True])
@pytest.mark.parametrize("code", TROUBLES)
def test_only_what_began_while_the_agent_was_down_began_before_its_time(tmp_path, code, while_down):
    scene = Kept(tmp_path).train().run(2)
    if while_down:
        scene.time += 300
        scene.kill().run(0)
    TROUBLES[code](scene)
    scene.run(4).output.close()
    assert public_finding(scene.finding(code)).found_at_start == while_down
    (incident,) = scene.incidents()
    assert incident["found_at_start"] == while_down
    texts = job_text(scene.job_report()), node_text(node_report(scene.path, 0) | _SOURCE)
    assert ["before Nov 1" in text for text in texts] == [while_down] * 2
    assert ("UTC or earlier" in incident["summary"]) == (while_down and code == "job_slowdown")


def test_a_start_that_was_seen_stays_exact_over_a_restart(tmp_path):
    scene = Kept(tmp_path).train().load([1], HOT).run(3).kill().run(3)
    assert not scene.finding("thermal_throttle").found_at_start
    assert [one["found_at_start"] for one in scene.incidents()] == [False]


def test_the_trouble_of_a_job_that_began_after_the_agent_has_its_own_time(tmp_path):
    scene = Kept(tmp_path).run(0.2)
    scene.job(started=scene.now).steps(1, loss="nan").run(3)
    assert not scene.finding("loss_diverged").found_at_start


@pytest.mark.parametrize("while_down", [False, True])
def test_a_node_that_the_hub_finds_silent_fell_silent_before(while_down):
    cluster = Cluster()
    if while_down:
        cluster.restart()
    cluster.silence("node2").wait([0, 1, 4, 5]).run(4)
    found = {one.found_at_start for one in cluster.diagnosis.findings if one.code == "node_silent"}
    assert found == {while_down}


@pytest.mark.parametrize("while_down", [False, True])
def test_a_hang_that_no_record_dates_began_before_its_agents_did(while_down):
    cluster = Cluster()
    for scene in cluster.scenes.values():
        scene.records, scene.passing = {}, set()
        if while_down:
            scene.restart()
    cluster.stand(cluster.others(5), SPINNING, ITEM, cpu_seconds=1).stand([5], WAITING, LOCK).run(6)
    (hang,) = cluster.diagnosis.findings
    assert (hang.code, hang.found_at_start) == ("collective_hang", while_down)


def test_messages_say_before_and_at_least():
    (tell := teller())(found := replace(HANG, found_at_start=True))
    assert "since before 1" in tell.outbox.pending[0].body
    tell(cleared=(found,))
    assert "after at least" in tell.outbox.pending[0].body


def test_a_dead_jobs_incident_is_over_while_it_is_still_in_view(tmp_path):
    scene = Kept(tmp_path).train().steps(None)
    scene.say(*raised(1))
    scene.run(0.3).jobs.clear()
    scene.run(2).output.close()
    assert scene.finding("job_failed").job_ended
    text = job_text(scene.job_report()) + node_text(node_report(scene.path, 0) | _SOURCE)
    assert "job_failed" in text and "so far" not in text and "or later" not in text


@pytest.mark.parametrize("public", [False, True])
@pytest.mark.parametrize("hung_first", [False, True])
def test_so_it_is_at_the_hub(tmp_path, public, hung_first):
    cluster = KeptCluster(tmp_path, public=public)
    if hung_first:
        blocked(cluster, 5, stack=LOCK).run(3)
    cluster.scenes["node3"].say(*raised(5))
    cluster.run(0.3).end().run(3)
    assert cluster.diagnosis.findings and "so far" not in job_text(cluster.job_report())


def test_so_is_a_finding_that_only_lingers_after_its_job(tmp_path):
    scene = Kept(tmp_path).train().steps(1, loss="nan").run(3)
    assert not scene.finding("loss_diverged").job_ended
    assert scene.end().run(0).finding("loss_diverged").job_ended


def test_a_gpus_trouble_goes_on_after_its_job(tmp_path):
    scene = Kept(tmp_path).train().load([1], HOT).run(3)
    scene.jobs.clear()
    assert not scene.run(0.5).finding("thermal_throttle").job_ended
