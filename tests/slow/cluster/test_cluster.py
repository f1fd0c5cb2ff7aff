"""A real torchrun job on three nodes, under real Prometheus and Alertmanager at their defaults.

Each node has its own processes and host name, and a stand-in for NVML. A case takes about seven
minutes, mostly asleep. With `nccl`, a GPU that waits spins, and kernels run off the main thread.
With CUDA=1 in the environment, the ranks share a real GPU over NCCL.
"""

import json
import os
import re
import subprocess
import sys

import pytest

from tests.slow.cluster.node import TRAIN
from tests.slow.cluster.play import OWN_PIDS

pytestmark = pytest.mark.slow

# The culprit's node and rank, and the seconds by which it must have been told.
FAULTS = {
    "hang": ("node2", 3, 75),
    "hang nccl": ("node2", 3, 75),
    "hang public": ("node2", 3, 75),
    "hang no_hub": ("node2", 3, 75),
    "hang hub_dies": ("node2", 3, 75),
    "hang_node two_hubs hub_dies": ("node2", None, 75),
    "hang_node": ("node2", None, 75),
    "hang_node no_hub": ("node2", None, 180),
    "timeout": ("node2", 3, 75),
    "crash": ("node3", 5, 75),
    "crash no_hub": ("node3", 5, 75),
    "slow": ("node2", 3, 180),
    "slow nccl": ("node2", 3, 180),
    "slow public": ("node2", 3, 180),
    "slow_light": ("node2", 3, 180),
    "slow_cpu": ("node2", 3, 180),
    "slow_gpu": ("node2", 3, 180),
    "frozen": ("node2", None, 120),
    "chain": ("node3", 5, 75),
    "chain nccl": ("node3", 5, 75),
    "chain_async": ("node3", 5, 75),
    "chain_stage": ("node3", None, 75),
}
WATCHED_SECONDS = 330
AFTER_A_DEATH = 270  # the hub forgets a dead job after five minutes


def played(folder, words):
    seconds = AFTER_A_DEATH if "crash" in words else WATCHED_SECONDS
    command = [sys.executable, "-m", "tests.slow.cluster.play", folder, str(seconds)]
    command += [*words.split(), *["cuda"] * ("CUDA" in os.environ)]
    subprocess.run([*OWN_PIDS, "--net", *command], check=True)
    result = json.loads((folder / "result.json").read_text())
    return [one for one in result["sent"] if one["status"] == "firing"], result["doctor"]


def marked_lines(case):
    for number, text in enumerate(TRAIN.read_text().splitlines(), 1):
        if (mark := re.search(r"  # <- ([\w ]+)", text)) and case in mark[1].split():
            yield f"train.py:{number}"


@pytest.mark.parametrize("words", FAULTS)
def test_a_fault_is_one_notification_that_names_its_node_rank_and_line(tmp_path, words):
    node, rank, seconds = FAULTS[words]
    sent, doctors = played(tmp_path, words)
    # That a hub has gone is told too, to the operators.
    (told,) = [one for one in sent if one["alerts"][0]["labels"].get("job_id")]
    assert len(sent) <= 1 + ("hub_dies" in words) and told["at"] <= seconds
    said = "{summary} {description}".format_map(told["alerts"][0]["annotations"])
    wanted = [node, *[f"rank {rank}"] * (rank is not None), *marked_lines(words.split()[0])]
    assert [word for word in wanted if word not in said] == []
    assert {alert["labels"]["node"].removesuffix(".test") for alert in told["alerts"]} == {node}
    for findings in doctors:
        nodes = [one["node"] for one in findings if one["severity"] != "info"]
        assert [name.removesuffix(".test") for name in nodes] == [node]


@pytest.mark.parametrize("words", ["eval", "eval nccl", "eval no_hub", "checkpoint"])
def test_a_rank_that_evaluates_or_saves_pages_nobody(tmp_path, words):
    sent, doctors = played(tmp_path, words)
    severities = [alert["labels"]["severity"] for one in sent for alert in one["alerts"]]
    assert "critical" not in severities + [one["severity"] for own in doctors for one in own]
    assert len(sent) <= 1
