"""The commands of the README and the how-tos. Those that need root are in tests/slow."""

import getpass
import gzip
import shutil
import sys
from dataclasses import replace

import pytest

from tests.manual.terminal import Terminal
from tests.notifications.receivers import webhook
from tests.rig.manual import ROOT, follow, follows, sections
from tests.rig.node import H100, TRAINING, Node, append, until
from tests.rig.servers import binary
from tests.slow import test_manual as slow_tests
from tests.stacks.support import agent_on, ranks, stop_computing

DEATH = ROOT / "tests/data/failure-cases/exc_torchrun_victim_first.log"
HOT = replace(TRAINING, power=0.7, clock=0.7, reasons=0x20, temp=88)
DEADLOCK = """\
import os, threading
from torch.distributed import distributed_c10d as dist
from torch.utils.data import dataloader

cache_lock = threading.Lock()
cache_lock.acquire()

class Data:
    def __getitem__(self, index=0):
        cache_lock.acquire()

def train():
    if os.environ["RANK"] == "1":
        dataloader.load(Data().__getitem__)
    dist.all_reduce()

train()
"""
WASTEFUL = """\
import itertools, time


def log_statistics():
    time.sleep(0.06)

for step in itertools.count():
    log_statistics()
    print(f"step {step}/100000 loss 0.5", flush=True)
"""


def test_every_block_is_followed_by_a_test():
    tests = [*globals().values(), *vars(slow_tests).values()]
    covered = {name for test in tests for name in getattr(test, "covers", ())}
    assert covered == set(sections())


@follows("README#my-job-hangs", "hung-job#see-where-each-rank-stands", "hung-job#ask-why")
def test_a_hung_job(tmp_path):
    (tmp_path / "train.py").write_text(DEADLOCK)
    with ranks("", "", "", script=tmp_path / "train.py") as (node, _):
        agent = agent_on(node)
        stop_computing(node, spinning=[0, 2])
        agent.expect("collective_hang", says=["train.py:10"])
        said = follow("README#my-job-hangs", Terminal(node, installed=False))
        assert said.partition(">")[2].split()[0] == f"{tmp_path}/train.py:10"
        own = {"of ada": f"of {getpass.getuser()}"}
        follow("hung-job#see-where-each-rank-stands", Terminal(node), own=own)
        follow("hung-job#ask-why", Terminal(node), [1])


@follows("README#it-died", "dead-job#read-its-log", "dead-job#ask-the-agent")
def test_a_dead_job():
    with Node(H100, 4) as node:
        log = node.job(range(4))
        node.load(range(4), TRAINING)
        agent = agent_on(node)
        until("its log is followed", lambda: agent.value("job_log_in_view"))
        append(log, DEATH.read_bytes())
        for rank in node.children[1:5]:
            rank.terminate()
        checkout, home = Terminal(node, installed=False), Terminal(node)
        for terminal in (checkout, home):
            shutil.copy(DEATH, terminal.folder / "train.log")
        (home.folder / "logs").mkdir()
        (home.folder / "logs/node1.out.gz").write_bytes(gzip.compress(DEATH.read_bytes()))
        assert "Rank 2 failed" in follow("README#it-died", checkout, [1])
        assert follow("dead-job#read-its-log", home, [1, 1]).count("Rank 2 failed") == 2
        agent.expect("job_failed", ranks=[2])
        follow("dead-job#ask-the-agent", home)


@pytest.mark.slow
@follows(
    "README#it-is-slow", "slow-job#see-where-a-step-goes", "slow-job#if-more-gpus-are-no-faster"
)
def test_a_job_that_never_was_fast(tmp_path):
    (script := tmp_path / "train.py").write_text(WASTEFUL)
    with Node(H100, 2) as node:
        agent, terminal = agent_on(node), Terminal(node)
        node.load(range(2), replace(TRAINING, util=40, sm_active=35))
        node.job([1], name="before", command=(sys.executable, script))
        until("it is profiled", lambda: agent.value("job_profile_info"))
        node.children[-1].terminate()
        node.set(1, pid0=None)
        node.job([0], command=(sys.executable, script))
        assert "train.py:5" in follow("README#it-is-slow", Terminal(node, installed=False))
        follow("slow-job#see-where-a-step-goes", terminal)
        assert "train.py:5" in follow("slow-job#if-more-gpus-are-no-faster", terminal)


@pytest.mark.slow
@follows(
    "slow-job#find-what-holds-it-back",
    "slow-job#watch-it-live",
    "slow-job#see-what-it-has-cost",
    "false-alarm#silence-it-for-now",
    "false-alarm#tune-it-for-good",
)
def test_a_slow_job_and_an_operator_who_does_not_mind():
    with Node(H100, 4) as node:
        node.job(range(4))
        node.load(range(4), TRAINING)
        node.load([2], HOT)
        agent, terminal = agent_on(node), Terminal(node)
        agent.expect("thermal_throttle", severity="critical")
        follow("slow-job#find-what-holds-it-back", terminal, [1])
        assert "throttled by heat" in follow("slow-job#watch-it-live", terminal)
        follow("false-alarm#silence-it-for-now", terminal)
        until("it is muted", lambda: agent.value("finding_muted", code="thermal_throttle"))
        follow("slow-job#see-what-it-has-cost", terminal)
        follow("false-alarm#tune-it-for-good", terminal, [1, 1, 0], own={"5m": "15s"})  # to scale


@follows("README#tell-me-on-my-phone", "phone#for-your-own-job")
def test_messages_on_a_phone():
    with Node(H100, 1) as node, webhook() as phone:
        own = {"ntfys://ntfy.sh/": f"ntfy://127.0.0.1:{phone.server_port}/", "(ntfys)": "(ntfy)"}
        checkout, home = Terminal(node, installed=False), Terminal(node)
        (checkout.folder / "train.py").write_text("{}['answer']\n")
        follow("README#tell-me-on-my-phone", checkout, [1], own)
        assert "train.py:1" in phone.took[0]["title"] and phone.took[0]["topic"] == "YOUR-TOPIC"
        phone.took.clear()
        (home.folder / "train.py").write_text("print('step 1/1 loss 0.4')\n")
        assert "step 1/1 loss 0.4" in follow("phone#for-your-own-job", home, own=own)
        assert [message["title"].partition(":")[0] for message in phone.took] == [
            "Test",
            "Finished",
        ]


@follows(
    "broken-gpu#find-it",
    "broken-gpu#reset-it-or-upgrade-the-driver",
    "broken-gpu#return-the-node-to-service",
)
def test_a_broken_gpu():
    with Node(H100, 4) as node:
        agent, terminal = agent_on(node), Terminal(node)
        append(node.kernel_log, f"NVRM: Xid (PCI:0000:{node.bus(3):02x}:00): 48, pid=1, DBE\n")
        fault = agent.expect("xid_error")
        assert fault["id"] in follow("broken-gpu#find-it", terminal, [1])
        assert "released" in follow("broken-gpu#reset-it-or-upgrade-the-driver", terminal)
        follow("broken-gpu#return-the-node-to-service", terminal, own={"62e01f7345": fault["id"]})


@follows("cluster#prometheus-and-alertmanager")
def test_the_rules_for_prometheus():
    with Node(H100, 1) as node:
        terminal = Terminal(node)
        terminal.program("bin/promtool", f'#!/bin/sh\nexec {binary("promtool")} "$@"\n')
        assert "findings.rules.yml SUCCESS" in follow(
            "cluster#prometheus-and-alertmanager", terminal
        )
        assert len(list(terminal.folder.glob("monitoring/dashboards/*.json"))) == 3
