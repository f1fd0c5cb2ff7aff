"""The real `gpuwhy run`, stopped and started again."""

import json
import random
import signal
import time
from dataclasses import replace

import pytest

from tests.daemon.test_agent import STALL, logged, reconfigure
from tests.rig.node import RTX4090, TRAINING, V100, Node, append, until

TIMEOUT = (
    "[rank{0}]:[E1225 10:00:00.000000000 ProcessGroupNCCL.cpp:616] [Rank {0}] Watchdog caught "
    "collective operation timeout: WorkNCCL(SeqNum={1}, OpType=ALLREDUCE, NumelIn=8, NumelOut=8, "
    "Timeout(ms)=600000) ran for 600012 milliseconds before timing out.\n"
)
either_stop = pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=["term", "kill"])


def stop(agent, how=signal.SIGTERM):
    agent.process.send_signal(how)
    agent.process.wait(20)


def stored(node):
    findings = json.loads((node.dir / "state/checkpoint.json").read_text())["findings"]
    return sorted(finding["code"] for finding in findings)


def raised(node):
    return sorted(line["code"] for line in logged(node, "finding raised"))


def pages(agent):
    return sorted((one["code"], one["severity"], one["since"]) for one in agent.findings())


@either_stop
def test_standing_pages_outlast_a_restart_and_are_not_raised_again(how):
    with Node(RTX4090, 1) as node:
        log, codes = node.dir / "train.log", ["collective_stall", "thermal_throttle"]
        node.load([0], replace(TRAINING, clock=0.12, reasons=0x20))
        agent = node.agent([log], window="1.5s")
        agent.expect("thermal_throttle", severity="critical")
        append(log, TIMEOUT.format(1, 7))
        agent.expect("collective_stall", severity="critical")
        until("both are stored", lambda: stored(node) == codes)
        before = pages(agent)
        stop(agent, how)
        agent = node.agent([log], window="1.5s")
        deadline = time.monotonic() + 3  # until the heat has been judged afresh
        while time.monotonic() < deadline:
            assert pages(agent) == before
            time.sleep(0.1)
        assert raised(node) == codes and not logged(node, "finding cleared")
        node.load([0], TRAINING)
        until("the mended one clears", lambda: not agent.findings("thermal_throttle"))


@either_stop
def test_what_was_written_while_it_was_down_is_raised_once(how):
    with Node(V100, 1) as node:
        seen, unseen = node.dir / "a.log", node.dir / "b.log"
        agent = node.agent([seen, unseen], window="5s")
        append(seen, STALL.format(1))
        until("it is stored", lambda: stored(node))
        stop(agent, how)
        append(unseen, STALL.format(2))
        agent = node.agent([seen, unseen], window="5s")
        agent.expect("collective_stall", ranks=[2])
        assert agent.value("stall_warnings_total") == 1
        until("it is stored", lambda: len(stored(node)) == 2)
        stop(agent, how)
        agent = node.agent([seen, unseen], window="5s")
        assert sorted(one["ranks"] for one in agent.findings()) == [[1], [2]]
        assert not agent.value("stall_warnings_total")
        assert raised(node) == ["collective_stall"] * 2


def test_a_reload_and_then_a_restart_lose_no_warning():
    with Node(V100, 1) as node:
        log, other = node.dir / "train.log", node.dir / "other.log"
        agent = node.agent([log], window="5s")
        append(log, STALL.format(1))
        until("it is raised, and nobody has asked", lambda: raised(node))
        reconfigure(node, agent, logs={"paths": [str(log), str(other)], "kernel": None})
        until("it is applied", lambda: logged(node, "configuration reloaded"))
        until(
            "the glob is kept",
            lambda: "other.log" in (node.dir / "state/checkpoint.json").read_text(),
        )
        append(other, STALL.format(2))
        stop(agent)
        agent = node.agent([log, other], window="5s")
        agent.expect("collective_stall", ranks=[2])
        agent.expect("collective_stall", ranks=[1])
        assert raised(node) == ["collective_stall"] * 2


def test_kill_9_at_any_moment_loses_no_warning():
    with Node(V100, 1) as node:
        rng, written, logs = random.Random(1), 0, [node.dir / "*.train"]
        for _ in range(2):
            agent = node.agent(logs, interval="100ms", window="30s")
            for _ in range(rng.randrange(5, 15)):
                append(node.dir / f"{written}.train", STALL.format(written))
                written += 1
                time.sleep(rng.random() / 20)
            stop(agent, signal.SIGKILL)
        agent = node.agent(logs, window="30s")
        every_rank = [[rank] for rank in range(written)]
        until("all", lambda: sorted(one["ranks"] for one in agent.findings()) == every_rank)


def test_an_unusable_state_folder_is_named_and_stops_nothing():
    with Node(V100, 1) as node:
        (node.dir / "state").touch()
        log = node.dir / "train.log"
        agent = node.agent([log], window="1s")
        append(log, STALL.format(1))
        agent.expect("collective_stall", ranks=[1])
        assert agent.value("collector_up", collector="logs") == 0
        assert agent.value("collector_up", collector="nvml") == 1
        (node.dir / "state").unlink()
        until("it recovers", lambda: agent.value("collector_up", collector="logs") == 1)
        assert (node.dir / "state/checkpoint.json").stat().st_mode & 0o077 == 0


def test_a_corrupt_checkpoint_is_set_aside_and_reported():
    with Node(V100, 1) as node:
        (node.dir / "state").mkdir()
        (node.dir / "state/checkpoint.json").write_text('{"version": 1, "posi')
        agent = node.agent(window="1s")
        (line,) = logged(node, "collector failing")
        assert line["collector"] == "logs" and "is corrupt and was set aside" in line["problem"]
        assert agent.value("collector_dropped_total", collector="logs", limit="state_file") == 1
        until("it recovers", lambda: agent.value("collector_up", collector="logs") == 1)
