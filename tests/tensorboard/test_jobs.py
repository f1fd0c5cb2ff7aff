"""Real processes and folders: each job gets the loss of its own event files, and of no others."""

import math
import os
import subprocess
import sys
import threading
import time
from dataclasses import replace

import pytest

from gpuwhy.collectors.protocol import Context
from gpuwhy.collectors.tensorboard import search
from gpuwhy.collectors.tensorboard.collector import TensorBoardCollector
from gpuwhy.daemon.config.schema import Config
from gpuwhy.daemon.parts import COLLECTORS
from gpuwhy.model.jobs import Job, JobLog, Worker
from gpuwhy.model.progress import Progress
from gpuwhy.model.snapshot import Snapshot
from tests.jobs.scene import NOBODY, Scene, needs_root, until
from tests.tensorboard.support import append, scalar

HOST = os.uname().nodename


class Node(Scene):
    def __init__(self, folder):
        super().__init__(folder)
        self.collector, self.trainers, self.logs = TensorBoardCollector("/proc", 20, 3), [], {}

    def trains(self, *arguments, **options):
        """Gives its PID, which is also its id."""
        pid = self.start(["sh", "-c", "sleep 300; :", *map(str, arguments)], **options).pid
        self.trainers.append(Job(str(pid), str(pid), "process", (Worker(pid, None, (0,)),)))
        return pid

    def writes(self, folder, pid, loss, age=0, host=HOST, number=0):
        name = f"events.out.tfevents.{int(time.time() - age)}.{host}.{pid}.{number}"
        return append(self.folder / folder / name, scalar("loss", 1, loss))

    def losses(self, polls=2):
        for _ in range(polls):
            self.now += 1
            snapshot = Snapshot(self.now, 0, jobs=tuple(self.trainers), logs=self.logs)
            self.last = self.collector.poll(Context(snapshot))
        self.stored = self.last.readings["losses"]
        return {int(job_id): loss.value for job_id, loss in self.stored.items()}


@pytest.fixture
def node(tmp_path):
    with Node(tmp_path) as made:
        yield made
        made.collector.close()


@pytest.mark.parametrize(
    "folder", [".", "runs/Mar09_14-22-07_gpu07", "lightning_logs/version_17", "a/b/c/d/e", "test"]
)
def test_a_file_under_its_working_folder_is_followed(node, folder):
    pid = node.trains()
    file = node.writes(folder, pid, 2.5)
    assert node.losses() == {pid: 2.5}
    append(file, scalar("loss", 2, math.nan))
    assert node.losses(1) == {pid: None}
    assert node.stored[str(pid)].divergence.source == f"TensorBoard's `loss`, in {file}"


@pytest.mark.parametrize("way", ["--output_dir {}", "trainer.dir={}", "--to ../out", "log", "link"])
def test_a_folder_elsewhere_that_the_job_names(node, way):
    for name in ("code", "out"):
        (node.folder / name).mkdir()
    if way == "link":
        (node.folder / "code/runs").symlink_to(node.folder / "out")
    with (node.folder / ("out/train.log" if way == "log" else "code/log")).open("w") as log:
        pid = node.trains(
            *way.format(node.folder / "out").split(), cwd=node.folder / "code", stdout=log
        )
    node.writes("out/runs/today", pid, 2.5)
    assert node.losses() == {pid: 2.5}


def test_not_an_earlier_runs_another_jobs_or_another_hosts(node):
    ours, theirs = node.trains(), node.trains()
    node.writes("runs/earlier", ours, 9, age=60)
    node.writes("runs/elsewhere", ours, 9, host=f"{HOST}2")
    node.writes("runs/longer", f"{ours}1", 9)
    node.writes("runs/theirs", theirs, 1.5)
    assert node.losses() == {theirs: 1.5}


def test_a_file_without_a_pid_is_that_of_the_job_that_holds_it(node):
    name = f"events.out.tfevents.{int(time.time())}.{HOST}"
    with append(node.folder / "runs" / name, scalar("loss", 1, 2.5)).open("ab") as file:
        holder = node.trains(pass_fds=[file.fileno()])
    node.trains()
    assert node.losses() == {holder: 2.5}


@pytest.mark.parametrize("other", ["validation", "loss_test"])
def test_not_the_same_tag_in_the_folder_of_another_split(node, other):
    pid = node.trains()
    node.writes("logs/train", pid, 2.5)
    node.writes(f"logs/{other}", pid, 9, number=1)
    assert node.losses() == {pid: 2.5}


def test_a_new_trials_file_takes_over(node):
    pid = node.trains()
    node.writes("runs/9", pid, math.nan, number=9)
    assert node.losses(4) == {pid: None}
    node.writes("runs/10", pid, 2.5, number=10)
    assert node.losses(4) == {pid: 2.5}


def test_it_is_found_among_many_old_runs_and_a_data_set(node):
    for folder in (f"{top}/{n}" for top in ("lightning_logs", "data") for n in range(300)):
        (node.folder / folder).mkdir(parents=True)
        os.utime(node.folder / folder, (0, 0))
    pid = node.trains()
    node.writes("lightning_logs/version_300", pid, 2.5)
    assert node.losses() == {pid: 2.5}


def test_searches_are_bounded_and_grow_rare_and_a_printed_loss_needs_none(node, monkeypatch):
    for number in range(2 * search.MAX_FOLDERS):
        (node.folder / f"run-{number}").mkdir()
    listed, list_folder = [], search.list_folder
    monkeypatch.setattr(search, "list_folder", lambda one: listed.append(one) or list_folder(one))
    silent, printing = node.trains(), node.trains()
    node.logs[str(printing)] = JobLog(("log",), progress=Progress(loss=1))
    node.losses(100)
    assert {one.pid for one in listed} == {silent}
    assert 5 <= len(listed) / search.MAX_FOLDERS < 8


@needs_root
@pytest.mark.parametrize("closed", [None, "folder", "file", "link"])
def test_only_what_the_jobs_user_owns_and_may_list(node, closed):
    (node.folder / "code").mkdir(0o755)
    pid = node.trains(user=NOBODY, group=NOBODY, extra_groups=[], cwd=node.folder / "code")
    file = node.writes("code/runs", pid, 2.5)
    file.parent.chmod(0o750 if closed == "folder" else 0o755)
    if closed != "file":
        os.chown(file, NOBODY, NOBODY)
    if closed == "link":
        file.symlink_to(file.rename(node.folder / "secret"))
    assert node.losses() == ({} if closed else {pid: 2.5})


def test_a_fifo_by_that_name_is_not_opened(node):
    pid = node.trains()
    file = node.writes("runs", pid, 2.5)
    file.unlink()
    os.mkfifo(file)
    assert (node.losses(), node.last.unchecked) == ({}, ())


def test_a_dead_mount_stops_only_its_own_job(node, monkeypatch):
    node.collector, recovered, scandir = (
        TensorBoardCollector("/proc", 0.2, 3),
        threading.Event(),
        os.scandir,
    )

    def held(path):
        if os.readlink(path).endswith("/dead"):
            recovered.wait(60)
        return scandir(path)

    for name in ("dead", "alive"):
        (node.folder / name).mkdir()
    stuck, healthy = (node.trains(cwd=node.folder / name) for name in ("dead", "alive"))
    node.writes("dead", stuck, 1.5), node.writes("alive", healthy, 2.5)
    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", held)
        until(lambda: node.losses() == {healthy: 2.5} and node.last.unchecked)
        assert str(stuck) in [one.job_id for one in node.last.unchecked]
        recovered.set()
    until(lambda: node.losses() == {stuck: 1.5, healthy: 2.5} and not node.last.unchecked)


def test_logs_discover_turns_it_off():
    (row,), config = [row for row in COLLECTORS if row.name == "tensorboard"], Config()
    assert row.arguments(config)
    assert row.arguments(replace(config, logs=replace(config.logs, discover=False))) is None


def test_protobuf_is_not_loaded_until_a_file_is_found():
    code = "import sys, gpuwhy.daemon.parts; print('google.protobuf' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_many_jobs_share_the_searches_and_each_has_its_turn(node):
    losses = {node.trains(): float(number) for number in range(20)}
    for pid, loss in losses.items():
        node.writes("runs", pid, loss)
    assert 16 <= len(node.losses()) < 20
    assert node.losses(4) == losses
