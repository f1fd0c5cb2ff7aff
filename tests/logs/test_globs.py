import gzip
import os
import resource

import pytest

from gpuwhy.collectors.logs import glob_finder
from gpuwhy.collectors.logs.files import FollowedFiles
from gpuwhy.collectors.logs.positions import Cursor
from gpuwhy.model.events import UserPattern
from tests.logs.support import NOBODY, STEP, append, open_files, stall, unprivileged, xid

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="it gives files to another user")


def test_what_a_file_held_before_the_first_start_is_history(node):
    append(node.log, stall(1))
    agent = node.start("*.log")
    append(node.log, stall(2))
    agent.expect(2)
    assert {(event.file, event.job_id) for event in agent.events} == {(str(node.log), "")}
    assert agent.last.problem == ""


@pytest.mark.parametrize("glob", ["*/*/*.log", "**/*.log", "**", "run?/[ab]/train.log"])
def test_a_file_in_a_folder_that_appears_later_is_read_from_its_start(node, glob):
    agent = node.start(glob)
    assert [one.reason for one in agent.last.unchecked] == ["there is no such file yet"]
    (node.logs / "run1/a").mkdir(parents=True)
    append(node.logs / "run1/a/train.log", stall(1) + STEP)
    append(node.logs / "run1/a/.hidden.log", stall(2))
    agent.expect(1)


def test_old_logs_in_a_folder_that_is_mounted_later_are_history(node):
    (node.logs / "elsewhere").mkdir()
    append(node.logs / "elsewhere/old.log", stall(1))
    agent = node.start("nfs/*.log")
    (node.logs / "elsewhere").rename(node.logs / "nfs")
    agent.poll(2)
    append(node.logs / "nfs/old.log", stall(2))
    agent.expect(2)


def test_a_folder_that_goes_away_and_comes_back_is_not_read_again(node):
    (node.logs / "nfs").mkdir()
    agent = node.start("nfs/*.log")
    append(node.logs / "nfs/a.log", stall(1))
    agent.expect(1)
    agent.now += 1000
    agent.poll(2)
    (node.logs / "nfs").rename(node.logs / "away")
    agent.poll(40)
    append(node.logs / "away/a.log", stall(2))
    (node.logs / "away").rename(node.logs / "nfs")
    agent.expect(1, 2)


def test_a_file_with_several_names_is_followed_once(node):
    agent = node.start("*.log", "train.*")
    append(node.log, stall(1))
    (node.logs / "latest.log").symlink_to(node.log)
    os.link(node.log, node.logs / "same.log")
    agent.expect(1)


def test_a_link_is_followed_to_its_new_target(node):
    append(node.logs / "0.txt", STEP)
    node.log.symlink_to("0.txt")
    agent = node.start("*.log")
    append(node.logs / "0.txt", stall(1))
    (node.logs / "0.txt").rename(node.logs / "0.txt.old")
    append(node.logs / "0.txt", stall(2))
    agent.expect(1, 2)


def test_fifos_devices_loops_and_archives_are_left_alone(node):
    os.mkfifo(node.logs / "pipe.log")
    pipe = os.open(node.logs / "pipe.log", os.O_RDWR | os.O_NONBLOCK)
    os.write(pipe, stall(1).encode())
    os.mkfifo(node.logs / "unwritten.log")
    (node.logs / "zero.log").symlink_to("/dev/zero")
    (node.logs / "loop.log").symlink_to("loop.log")
    (node.logs / "dangling.log").symlink_to("nowhere")
    agent = node.start("*")
    append(node.logs / "old.log.gz", gzip.compress(stall(2).encode(), compresslevel=0))
    append(node.log, stall(3))
    agent.expect(3)
    assert os.read(pipe, 4096).endswith(b"weight]\n")
    os.close(pipe)
    assert agent.last.problem == ""
    reasons = {one.reason: one.subject for one in agent.last.unchecked}
    assert reasons.keys() == {"not a regular file", "a loop of links", "compressed"}
    assert "pipe.log" in reasons["not a regular file"]


@needs_root
@pytest.mark.parametrize("way", ["link", "folder link", "hard link", "closed folder"])
def test_a_user_cannot_have_a_file_followed_that_they_could_not_read(node, way):
    private, theirs = node.logs / "private", node.logs / "theirs"
    private.mkdir(mode=0o700 if way == "closed folder" else 0o755)
    (theirs / "run").mkdir(parents=True)
    os.chown(theirs / "run", NOBODY, NOBODY)
    agent = node.start("theirs/*/*.log")
    append(private / "a.log", stall(1))
    (private / "a.log").chmod(0o644 if way == "closed folder" else 0o600)
    link = theirs / ("other" if way == "folder link" else "run/a.log")
    if way == "hard link":
        os.link(private / "a.log", link)
    else:
        link.symlink_to(private if way == "folder link" else private / "a.log")
        os.lchown(link, NOBODY, NOBODY)
    append(node.logs / "own.txt", stall(2))
    os.chown(node.logs / "own.txt", NOBODY, NOBODY)
    (theirs / "run/own.log").symlink_to(node.logs / "own.txt")
    os.lchown(theirs / "run/own.log", NOBODY, NOBODY)
    agent.expect(2)
    assert ["link" in one.reason for one in agent.last.unchecked] == [True]


@needs_root
def test_a_users_link_does_not_publish_the_names_in_a_private_folder(node):
    private = node.logs / "private"
    private.mkdir(mode=0o700)
    agent = node.start("theirs/**")
    (private / "secret-folder").mkdir()
    for name in ("secret.log", "secret.gz", "secret-folder/a.log", "own.log"):
        append(private / name, stall(2 if name == "own.log" else 1))
    os.chown(private / "own.log", NOBODY, NOBODY)
    (node.logs / "new").symlink_to(private)
    os.lchown(node.logs / "new", NOBODY, NOBODY)
    (node.logs / "new").rename(node.logs / "theirs")
    agent.expect(2)
    assert "secret" not in str(agent.last)


def test_no_permission_is_reported_until_it_is_granted_and_history_stays_history(node):
    append(node.log, stall(1))
    node.log.chmod(0)
    append(node.logs / "other.log", STEP)
    (node.logs / "other.log").chmod(0o666)
    with unprivileged():
        agent = node.start("*.log")
        append(node.logs / "other.log", stall(2))
        agent.expect(2)
    assert agent.last.problem == f"can't read {node.log}: Permission denied"
    node.log.chmod(0o644)
    append(node.log, stall(3))
    agent.expect(2, 3)
    assert agent.last.problem == ""


def test_a_folder_that_cannot_be_listed_is_reported(node):
    node.logs.chmod(0)
    with unprivileged():
        agent = node.start("*.log")
    node.logs.chmod(0o755)
    assert agent.last.problem == f"can't read {node.logs}: Permission denied"
    agent.until(lambda: not agent.last.problem)


def test_running_out_of_descriptors_is_reported_and_loses_nothing(node):
    agent = node.start("*.log")
    append(node.log, stall(1))
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
    try:
        agent.until(lambda: "Too many open files" in agent.last.problem)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    agent.expect(1)
    agent.until(lambda: not agent.last.problem)


def test_a_thousand_files_are_followed_with_few_descriptors(node):
    for number in range(1000):
        append(node.logs / f"{number}.log", stall(0))
    agent = node.start("*.log")
    agent.poll(8)
    assert len(open_files(node.logs)) <= 256
    agent.now += 100
    for number in (1, 500, 999):
        append(node.logs / f"{number}.log", stall(number))
    agent.expect(1, 500, 999)
    agent.now += 1000
    agent.until(lambda: not open_files(node.logs))


def test_each_of_a_thousand_quiet_files_is_due_within_two_polls():
    files = FollowedFiles((), 1.0, on_read=print)
    for inode in range(1000):
        files.add((1, inode), f"{inode}.log", Cursor(5, head=1, tail=1), now=0.0)
    for now in (100.0, 101.0):
        for file in files.due(now):
            file.looked = now
    assert {file.looked for file in files.by_identity.values()} == {100.0, 101.0}


def test_past_the_limit_the_oldest_files_are_left_out_and_counted(node, monkeypatch):
    monkeypatch.setattr(glob_finder, "MAX_FILES", 3)
    for number in range(5):
        append(node.logs / f"job{number}.log", stall(9))
        os.utime(node.logs / f"job{number}.log", (number + 1, number + 1))
    agent = node.start("*.log")
    assert agent.last.dropped["files"] == 2
    append(node.log, stall(1))
    append(node.logs / "job4.log", stall(4))
    agent.expect(1, 4)
    assert agent.last.dropped["files"] == 3
    node.kill(agent)
    node.start("*.log").expect()


def test_a_log_cannot_forge_an_xid(node):
    agent = node.start("*.log")
    append(node.log, xid(79) + "\n" + stall(1))
    agent.expect(1)
    assert agent.xids == []


def test_the_operators_patterns_apply(node):
    agent = node.start("*.log", patterns=[UserPattern("nan", "error", "loss is NaN")])
    append(node.log, "step 9: loss is NaN\n")
    agent.until(lambda: agent.events)
    assert [(event.code, event.detail) for event in agent.events] == [("custom", "nan")]
