import os
import random
import shutil

import pytest

from tests.logs.support import STEP, append, open_files, stall, tick

either_glob = pytest.mark.parametrize("glob", ["*.log", "*"])


@pytest.fixture(params=[STEP * 100, ""], ids=["written", "empty"])
def log(node, request):
    append(node.log, request.param)
    return node.log


def shift(log):
    for number in range(40, 0, -1):
        if os.path.exists(f"{log}.{number}"):
            os.rename(f"{log}.{number}", f"{log}.{number + 1}")


def rename(log):
    shift(log)
    log.rename(f"{log}.1")
    log.touch()


def copy_and_truncate(log):
    shift(log)
    shutil.copy(log, f"{log}.1")
    os.truncate(log, 0)


either_rotation = pytest.mark.parametrize("rotate", [rename, copy_and_truncate])


@either_glob
@either_rotation
def test_both_sides_of_a_rotation_within_one_poll_are_read_once(node, log, glob, rotate):
    agent = node.start(glob)
    append(log, stall(1))
    rotate(log)
    append(log, stall(2))
    agent.expect(1, 2)


@either_glob
@either_rotation
def test_what_was_read_before_a_rotation_is_not_read_again(node, log, glob, rotate):
    agent = node.start(glob)
    for rank in (1, 2, 3):
        append(log, stall(rank))
        agent.expect(*range(1, rank + 1))
        rotate(log)
    agent.expect(1, 2, 3)


@either_glob
@either_rotation
def test_rotations_while_the_agent_is_down_lose_nothing(node, log, glob, rotate):
    agent = node.start(glob)
    append(log, stall(1))
    agent.expect(1)
    node.kill(agent)
    for rank in (2, 3):
        append(log, stall(rank))
        rotate(log)
    append(log, stall(4))
    node.start(glob).expect(2, 3, 4)


def test_old_rotations_stay_history(node):
    append(node.log, STEP)
    append(f"{node.log}.1", stall(1))
    agent = node.start("*.log")
    rename(node.log)
    append(node.log, stall(2))
    agent.expect(2)


def test_a_copy_that_takes_several_polls_is_not_counted(node):
    agent = node.start("*")
    append(node.log, STEP * 50 + stall(1) + STEP * 50)
    agent.expect(1)
    content = node.log.read_bytes()
    for start in range(0, len(content), 300):
        append(node.logs / "train-20250101.log", content[start : start + 300])
        agent.poll()
        tick()
    agent.expect(1)


def test_other_ranks_logs_that_begin_alike_are_no_copies(node):
    agent = node.start("*")
    append(node.log, STEP * 50)
    append(node.logs / "train.1.log", STEP * 50)
    agent.poll(3)
    append(node.logs / "train.2.log", STEP * 50 + stall(2))
    agent.expect(2)
    append(node.log, stall(1))
    append(node.logs / "train.3.log", STEP * 50 + stall(3) + STEP)
    agent.expect(1, 2, 3)


@pytest.mark.parametrize("steps", [0, 100, 500], ids=["shorter", "as long", "longer"])
def test_a_file_rewritten_within_one_poll_is_read_from_its_start(node, steps):
    agent = node.start("*.log")
    append(node.log, STEP * 100 + stall(1, False))
    agent.expect(1)
    node.log.write_text(STEP * min(steps, 100) + stall(2, False) + STEP * max(steps - 100, 0))
    agent.expect(1, 2)
    assert len({event.incident for event in agent.events}) == 2


def test_a_file_replaced_by_a_longer_copy_of_itself_is_read_on(node):
    agent = node.start("*.log")
    append(node.log, stall(1))
    agent.expect(1)
    (node.logs / "draft").write_text(node.log.read_text() + stall(2))
    (node.logs / "draft").rename(node.log)
    agent.expect(1, 2)


def test_a_writer_that_keeps_its_offset_after_truncation_leaves_a_hole_that_is_skipped(node):
    agent = node.start("*.log")
    with node.log.open("wb", buffering=0) as writer:
        writer.write(stall(1).encode())
        agent.expect(1)
        os.truncate(node.log, 0)
        writer.seek(1 << 40)
        writer.write(stall(2).encode())
    agent.expect(1, 2)


@pytest.mark.parametrize("quiet_seconds", [0, 5000])
def test_a_writer_that_keeps_the_renamed_file_is_still_followed(node, quiet_seconds):
    with node.log.open("ab", buffering=0) as writer:
        agent = node.start("*.log")
        agent.now += quiet_seconds
        agent.poll(2)
        node.log.rename(node.logs / "kept")
        append(node.log, stall(1))
        agent.expect(1)
        agent.now += quiet_seconds
        agent.poll(80)
        writer.write(stall(2).encode())
    agent.expect(1, 2)


def test_a_deleted_file_is_read_to_its_end_and_its_space_is_freed(node):
    with node.log.open("ab", buffering=0) as writer:
        agent = node.start("*.log")
        writer.write(stall(1).encode())
        node.log.unlink()
        agent.expect(1)
        writer.write(stall(2).encode())
    agent.expect(1, 2)
    agent.poll(20)
    assert open_files(node.logs) == []
    append(node.log, stall(3))
    agent.expect(1, 2, 3)


@pytest.mark.parametrize("seed", range(8))
def test_any_mix_of_writes_rotations_and_kills_gives_each_warning_once(node, seed):
    rng, served, written = random.Random(seed), [], 0
    glob = rng.choice(["*.log", "*"])
    node.log.touch()
    agent = node.start(glob)
    for _ in range(14):
        for _ in range(rng.randrange(3)):
            written += 1
            append(node.log, f"step {rng.random()}\n" * rng.randrange(1, 60) + stall(written))
        if rng.random() < 0.5:
            rng.choice([rename, copy_and_truncate])(node.log)
        agent.poll(rng.randrange(4))
        if rng.random() < 0.3:
            served += agent.ranks
            node.kill(agent)
            agent = node.start(glob)
        tick()
    agent.expect(*(set(range(1, written + 1)) - set(served)))
    assert len(served) == len(set(served))
