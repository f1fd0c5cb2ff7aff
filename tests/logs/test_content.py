import random
import tracemalloc

import pytest

from gpuwhy.collectors.logs import collector, splitter
from tests.logs.support import STEP, append, stall

MIB = 1 << 20


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_a_file_as_windows_saves_it_can_be_joined_midway(node, encoding):
    with node.log.open("w", encoding=encoding, newline="\r\n") as writer:
        print("époque 1\n" + stall(1), file=writer, flush=True)
        agent = node.start("*.log")
        print("époque 2\n" + stall(2), file=writer, flush=True)
    agent.expect(2)


def test_invalid_utf8_in_the_text_and_in_the_name(node):
    agent = node.start("*.log")
    append(bytes(node.logs) + b"/\xff\x1b[2J.log", b"\xff\xfe\xc3\n" + stall(1).encode())
    agent.expect(1)
    node.kill(agent)
    append(bytes(node.logs) + b"/\xff\x1b[2J.log", stall(2))
    node.start("*.log").expect(2)


def test_a_300_mib_line_is_counted_and_takes_no_memory(node):
    agent = node.start("*.log")
    for _ in range(100):
        append(node.log, b"\xff\x00x" * MIB)
    append(node.log, "\n" + stall(1))
    tracemalloc.start()
    try:
        agent.expect(1)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 8 * MIB
    assert agent.last.dropped["line_length"] == 1
    assert agent.last.dropped["unacknowledged_events"] == 0


@pytest.mark.parametrize(
    "noise",
    ["waiting for remainder of ranks for more than x\n", "[missing ranks: " * 4000 + "\n"],
    ids=["near matches", "one prefix"],
)
def test_lines_that_nearly_match_hide_nothing(node, noise):
    agent = node.start("*.log")
    append(node.log, noise * (MIB // len(noise)) + stall(1))
    agent.expect(1)


def test_a_flood_does_not_come_before_a_quiet_log(node):
    quiet = node.logs / "z.log"
    append(node.log, STEP)
    append(quiet, STEP)
    agent = node.start("*.log")
    append(node.log, STEP * 200_000 + stall(1))
    append(quiet, stall(2))
    agent.expect(1, 2)
    assert agent.ranks == [2, 1]


def test_a_flood_of_faults_is_cut_but_what_is_new_in_it_is_kept(node, monkeypatch):
    monkeypatch.setattr(collector, "MAX_EVENTS", 10)
    agent = node.start("*.log")
    append(node.logs / "draft", stall(1) * 200 + stall(2))
    (node.logs / "draft").rename(node.log)
    agent.until(lambda: 2 in agent.ranks)
    assert len(agent.events) < 20
    assert len(agent.events) + agent.last.dropped["events"] == 402


def test_a_last_line_without_a_newline_is_read_after_a_while(node):
    agent = node.start("*.log")
    append(node.log, stall(1).rstrip())
    agent.expect(1)
    append(node.log, "\n" + stall(2).rstrip())
    agent.expect(1, 2)
    node.kill(agent)
    append(node.log, "\n" + stall(3))
    node.start("*.log").expect(3)


@pytest.mark.parametrize("killed", [False, True])
def test_half_a_line_waits_for_its_other_half(node, killed):
    line = "Stalled ops:Allreduce/grad_58_0 [missing ranks: 12]\n"
    agent = node.start("*.log")
    append(node.log, STEP + line[:-8])
    agent.poll(70)
    if killed:
        node.kill(agent)
        agent = node.start("*.log")
    append(node.log, line[-8:])
    agent.expect(12)


def test_zeros_that_nfs_shows_before_the_data_arrives_are_not_a_rewrite(node):
    agent = node.start("*.log")
    first, second = stall(1).encode(), stall(2).encode()
    append(node.log, first + bytes(len(second)))
    agent.expect(1)
    with node.log.open("r+b") as writer:
        writer.seek(len(first))
        writer.write(second)
    agent.expect(1, 2)


@pytest.mark.parametrize("seed", range(3))
def test_where_writes_and_reads_fall_makes_no_difference(node, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(splitter, "BLOCK_BYTES", rng.randrange(100, 700))
    agent = node.start("*.log")
    text = "".join(STEP * rng.randrange(40) + stall(rank) for rank in range(10))
    while text:
        size = rng.randrange(1, 900)
        append(node.log, text[:size])
        text = text[size:]
        agent.poll()
    agent.expect(*range(10))
