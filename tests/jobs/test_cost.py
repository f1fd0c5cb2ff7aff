"""Cost, counted in reads and objects. `python -m benchmarks.jobs` gives the times."""

import builtins
import gc
import os
import sys
from collections import Counter

import pytest

from tests.jobs.scene import GIB, torchrun


@pytest.fixture
def reads(monkeypatch):
    counts = Counter()

    def counting(real):
        def counted(path, *arguments, **options):
            counts[os.path.basename(path)] += 1
            return real(path, *arguments, **options)

        return counted

    for name in ("open", "readlink", "listdir"):
        monkeypatch.setattr(os, name, counting(getattr(os, name)))
    monkeypatch.setattr(builtins, "open", counting(open))  # psutil's
    return counts


def test_between_samples_only_a_jobs_two_streams_are_looked_at(scene, reads):
    scene.restart(slow_interval=15)
    with open(scene.folder / "job.log", "w") as log:
        scene.ranks((torchrun(rank, 8) for rank in range(8)), stdout=log, stderr=log)
    first = scene.poll()
    reads.clear()
    assert all(scene.poll() is first for _ in range(3))
    assert reads == {"1": 3 * 8, "2": 3 * 8}
    scene.poll()
    assert set(reads) == {"proc", "stat", "io", "1", "2", "exe"}
    assert reads["io"] == 8


def test_a_quiet_node_costs_one_listing_a_slow_interval(scene, reads):
    procfs = scene.folder / "proc"
    procfs.mkdir()
    pid = scene.start().pid
    for alias in range(1000, 3000):
        (procfs / str(alias)).symlink_to(f"/proc/{pid}")
    scene.restart(procfs, slow_interval=15)
    scene.listed[0] = {}
    reads.clear()
    for _ in range(33):
        scene.poll(15)
    assert reads == {"proc": 33, "exe": 7 * 2000}, "at 0, 1, 2, 4, 8, 16 and 32 scans"
    reads.clear()
    for _ in range(45):
        scene.poll(1)
    assert reads == {"proc": 3}


def test_reads_grow_in_step_with_the_processes(scene, reads):
    costs = []
    for count in (10, 100):
        scene.restart()
        scene.listed.clear()
        scene.ranks(torchrun(n % 2, port=count * 100 + n // 2) for n in range(count))
        reads.clear()
        assert len(scene.jobs()) == count // 2
        del (
            reads["stat"],
            reads["exe"],
        )  # those of the machine's other processes would hide the growth
        costs.append(reads.total())
        for child in scene.children:
            scene.end(child)
    assert costs[1] <= costs[0] * 10


def test_jobs_that_come_and_go_leave_nothing_behind(scene):
    """Each job is one real process under a new PID, in a /proc that shows little else."""
    with open(scene.folder / "job.log", "w") as log:
        child = scene.start(stdout=log, stderr=log)
    entry = scene.folder / "proc/1000"
    entry.parent.mkdir()
    entry.symlink_to(f"/proc/{child.pid}")
    scene.restart(entry.parent)
    ids, marks = set(), []
    for pid in range(1001, 3001):
        entry = entry.rename(entry.with_name(str(pid)))
        scene.listed = {0: {pid: GIB, pid + 100_000: GIB}}
        job_id = scene.poll().readings["job_files"][0].job_id
        if pid <= 1500:
            ids.add(job_id)
        if pid in (2000, 3000):
            gc.collect()
            marks.append((sys.getallocatedblocks(), len(os.listdir("/proc/self/fd"))))
    assert len(ids) == 500
    assert marks[1][0] - marks[0][0] < 500, "less than an object a job"
    assert marks[1][1] <= marks[0][1]
