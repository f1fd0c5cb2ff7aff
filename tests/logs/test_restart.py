import os
import random
import time

import pytest

from tests.logs.support import STEP, append, stall


@pytest.mark.parametrize("seed", range(6))
def test_a_message_that_a_restart_cuts_anywhere_is_read_once(node, seed):
    text = stall(1) + stall(2)
    ends = [at + 1 for at, character in enumerate(text) if character == "\n"]
    cut = ends[seed] if seed < 3 else random.Random(seed).randrange(len(text))
    agent = node.start("*.log")
    append(node.log, STEP * 2000 + text[:cut])
    agent.until(lambda: any(one["cursor"][0] for one in agent.position["files"]))
    node.kill(agent)
    append(node.log, text[cut:])
    node.start("*.log").expect(*({1, 2} - set(agent.ranks)))


def test_what_was_written_while_it_was_down_is_read_whatever_its_time(node):
    append(node.log, stall(1))
    node.kill(node.start("*.log"))
    append(node.log, stall(2))
    append(node.logs / "new.log", stall(3))
    os.utime(node.logs / "new.log", (1, 1))
    node.start("*.log").expect(2, 3)


def test_a_reload_goes_on_and_a_new_globs_content_is_history(node):
    agent = node.start("*.log")
    append(node.log, stall(1))
    append(node.logs / "a.out", stall(2))
    agent.expect(1)
    node.kill(agent)
    append(node.log, stall(3))
    agent = node.start("*.log", "*.out")
    append(node.logs / "a.out", stall(4))
    agent.expect(3, 4)
    node.kill(agent)
    append(node.log, stall(5))
    node.start("*.out").expect()


def test_a_device_number_that_changed_at_boot_repeats_nothing(node):
    agent = node.start("*.log")
    append(node.log, stall(1))
    agent.expect(1)
    node.kill(agent)
    node.position["files"][0]["device"] += 1
    append(node.log, stall(2))
    node.start("*.log").expect(2)


def test_a_position_is_given_only_when_it_has_moved_and_holds_no_text(node):
    append(node.log, STEP)
    agent = node.start("*.log")
    agent.until(lambda: agent.position["files"] and agent.position["files"][0]["cursor"][2])
    assert [agent.poll().position for _ in range(70)] == [None] * 70
    append(node.log, STEP)
    agent.until(lambda: agent.position["files"][0]["cursor"][0] == 2 * len(STEP))
    assert "loss" not in str(agent.position)


@pytest.mark.parametrize("step", [-86400, 86400])
@pytest.mark.parametrize("restart", [False, True])
def test_a_step_of_the_wall_clock_loses_nothing(node, monkeypatch, step, restart):
    append(node.log, stall(9))
    agent = node.start("**/*.log")
    if restart:
        node.kill(agent)
    real = time.time
    monkeypatch.setattr(time, "time", lambda: real() + step)
    (node.logs / "later").mkdir()
    outputs = node.job(node.logs / "job.out")
    for rank, name in enumerate(["train.log", "new.log", "later/new.log", "job.out"]):
        append(node.logs / name, stall(rank))
        os.utime(node.logs / name, (time.time(), time.time()))
    agent = node.start("**/*.log") if restart else agent
    agent.outputs = outputs
    agent.expect(0, 1, 2, 3)
