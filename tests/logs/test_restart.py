import json
import os
import random
import resource
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

from gpuwhy.collectors.logs import outbox
from gpuwhy.collectors.logs.collector import LogCollector
from gpuwhy.collectors.logs.kernel import KernelCollector
from gpuwhy.model.events import Event
from tests.logs.support import STEP, Agent, append, stall, unprivileged, xid


def test_only_unacknowledged_events_come_again_even_if_their_file_is_gone(node):
    agent = node.start("*.log")
    append(node.log, stall(1) + stall(2) + stall(3))
    agent.expect(1, 2, 3)
    served = agent.events[2:4]
    agent.source.acknowledge(served)
    node.log.unlink()
    node.kill(agent)
    again = node.start("*.log")
    again.expect(1, 3)
    assert again.events == [event for event in agent.events if event not in served]
    again.acknowledge()
    node.kill(again)
    node.start("*.log").expect()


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
    agent.acknowledge()
    agent.source.close()
    append(node.log, stall(3))
    agent = node.start("*.log", "*.out")
    append(node.logs / "a.out", stall(4))
    agent.expect(3, 4)
    agent.acknowledge()
    agent.source.close()
    append(node.log, stall(5))
    node.start("*.out").expect()


@pytest.mark.parametrize("kernel", [False, True])
def test_after_a_reload_the_new_source_takes_the_old_ones_acknowledgements(node, kernel):
    agent = node.start_kernel(node.log) if kernel else node.start("*.log")
    append(node.log, f"{xid(48)}\n{xid(79)}\n" if kernel else stall(1))
    agent.until(lambda: len(agent.events) == 2)
    agent.source.close()
    path = str(node.log)
    new = (
        KernelCollector(path, node.state, 1.0)
        if kernel
        else LogCollector([path], (), node.state, 1.0)
    )
    again = Agent(new, node.state)
    again.source.acknowledge(agent.events[:1])
    again.poll(2)
    new.close()
    assert again.events == agent.events[1:]


def test_a_device_number_that_changed_at_boot_repeats_nothing(node):
    agent = node.start("*.log")
    append(node.log, stall(1))
    agent.expect(1)
    agent.acknowledge()
    node.kill(agent)
    document = json.loads((node.state / "logs.json").read_text())
    document["state"]["files"][0]["device"] += 1
    (node.state / "logs.json").write_text(json.dumps(document))
    append(node.log, stall(2))
    node.start("*.log").expect(2)


def test_ordinary_output_is_rarely_a_reason_to_write(node):
    node.log.touch()
    agent = node.start("*.log")
    state = node.state / "logs.json"
    agent.until(state.exists)
    before = state.read_text()
    for _ in range(30):
        append(node.log, STEP)
        agent.poll()
    assert state.read_text() == before
    assert "loss" not in before
    assert state.stat().st_mode & 0o077 == 0
    agent.until(lambda: state.read_text() != before)


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda text: "", "is corrupt"),
        (lambda text: text[:-20], "is corrupt"),
        (lambda text: "[" * 100_000, "is corrupt"),
        (lambda text: "[]", "is corrupt"),
        (lambda text: text.replace('"mark":[', '"mark":[-'), "is corrupt"),
        (lambda text: text.replace('"inode":', '"inode":"x","was":'), "is corrupt"),
        (lambda text: text.replace('"version":1', '"version":2'), "is from a newer gpuwhy"),
    ],
)
def test_a_bad_state_file_is_reported_and_set_aside(node, damage, reason):
    append(node.log, stall(1))
    node.kill(node.start("*.log"))
    damaged = damage((node.state / "logs.json").read_text())
    (node.state / "logs.json").write_text(damaged)
    agent = node.start("*.log")
    assert f"logs.json {reason} and was set aside" in agent.last.problem
    assert agent.last.dropped["state_file"] == 1
    assert (node.state / "logs.set-aside").read_text() == damaged
    append(node.log, stall(2))
    agent.expect(2)
    agent.until(lambda: not agent.last.problem)


@contextmanager
def full(state):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@contextmanager
def read_only(state):
    state.chmod(0o555)
    try:
        with unprivileged():
            yield
    finally:
        state.chmod(0o755)


@pytest.mark.parametrize("fault", [full, read_only])
def test_a_state_folder_that_takes_no_writes_is_reported_until_it_does(node, fault):
    agent = node.start("*.log")
    agent.until((node.state / "logs.json").exists)
    before = (node.state / "logs.json").stat().st_size
    append(node.log, stall(1))
    with fault(node.state):
        agent.expect(1)
        agent.acknowledge()
        agent.until(lambda: "can't write" in agent.last.problem)
        assert (node.state / "logs.json").stat().st_size == before
    agent.until(lambda: not agent.last.problem)
    node.kill(agent)
    node.start("*.log").expect()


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


def test_a_flood_crowds_only_itself_out_of_the_outbox():
    box = outbox.Outbox()
    quiet = Event("stall", "horovod", "horovod_stall", file="quiet")
    box.add([quiet])
    box.add(Event("stall", "horovod", "horovod_stall", str(n), file="loud") for n in range(5000))
    kept = list(box)
    assert quiet in kept and kept[-1].incident == "4999"
    assert (len(kept), box.overflowed) == (outbox.MAX_EVENTS, 5001 - outbox.MAX_EVENTS)


SERVE = """
import os, pathlib, sys, time
from gpuwhy.collectors.logs.collector import LogCollector

source = LogCollector([sys.argv[1]], (), pathlib.Path(sys.argv[2]), 5.0)
while True:
    events = source.poll(time.monotonic(), ()).events
    ranks = " ".join(str(rank) for event in events for rank in event.missing_ranks)
    os.write(1, f"served {ranks}\\n".encode())
    source.acknowledge(events)
    os.write(1, f"acknowledged {ranks}\\n".encode())
    time.sleep(0.002)
"""


def test_kill_9_at_any_moment_loses_nothing_and_repeats_nothing_acknowledged(node):
    node.start("*.log").source.close()
    rng, written, served, acknowledged = random.Random(1), 0, set(), set()

    def write():
        nonlocal written
        written += 1
        append(node.log, f"Stalled ops:Allreduce/grad_{written} [missing ranks: {written}]\n")

    for _ in range(5):
        write()
        command = [sys.executable, "-c", SERVE, str(node.logs / "*.log"), str(node.state)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as agent:
            lines = [agent.stdout.readline()]
            for _ in range(rng.randrange(1, 30)):
                write()
                time.sleep(rng.random() / 500)
            agent.kill()
            lines += agent.stdout.readlines()
        for word, *ranks in map(str.split, lines):
            assert word == "acknowledged" or acknowledged.isdisjoint(map(int, ranks))
            (served if word == "served" else acknowledged).update(map(int, ranks))
    last = node.start("*.log")
    last.until(lambda: served | set(last.ranks) == set(range(1, written + 1)))
    assert acknowledged and acknowledged.isdisjoint(last.ranks)
