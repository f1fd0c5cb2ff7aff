"""In which poll each rank ended, and how."""

import os
import signal
import subprocess

import pytest

from gpuwhy.collectors.jobs.connector import subscribe
from gpuwhy.collectors.jobs.procfs import read_stat
from tests.jobs.scene import torchrun, until

POOL = """
import multiprocessing, sys, time
fork = multiprocessing.get_context("fork")
workers = [fork.Process(target=time.sleep, args=(300,)) for _ in range(2)]
with open("pids", "w") as pids:
    for worker in workers:
        worker.start()
    print(*(worker.pid for worker in workers), sep="\\n", file=pids)
sys.stdin.readline()
for worker in workers:
    worker.terminate()
sys.exit(int(sys.stdin.readline()))
"""


def ends(job):
    return [(each.rank, each.time, each.status) for each in job.exits]


def leave_zombie(child, number):
    os.kill(child.pid, number)
    until(lambda: read_stat("/proc", child.pid).dead)


@pytest.fixture
def ranks(scene):
    scene.restart(slow_interval=15)
    children = scene.ranks(torchrun(rank, 3) for rank in range(3))
    scene.poll()
    return children


def test_an_end_is_seen_between_samples_while_nvml_still_lists_the_rank(scene, ranks):
    leave_zombie(ranks[1], signal.SIGKILL)
    assert ends(scene.job()) == [(1, 2.0, -9)]
    for rank in (0, 2):
        leave_zombie(ranks[rank], signal.SIGTERM)
    assert ends(scene.job()) == [(1, 2.0, -9), (0, 3.0, -15), (2, 3.0, -15)]
    assert scene.jobs() == []


@pytest.mark.skipif(subscribe() is None, reason="needs the proc connector")
def test_a_status_that_the_launcher_has_collected(scene, ranks):
    scene.end(ranks[2])
    assert until(lambda: ends(scene.job())) == [(2, 2.0, -9)]


@pytest.mark.skipif(subscribe() is None, reason="needs the proc connector")
def test_other_processes_do_not_crowd_a_status_out_of_the_connector(scene):
    child = scene.start()
    notice = subscribe().watch(child.pid)
    subprocess.run(["sh", "-c", "for _ in $(seq 3000); do (:); done"], check=True)
    scene.end(child)
    assert until(lambda: subscribe().receive() or notice.status, 5) == signal.SIGKILL


def test_a_job_that_leaves_its_gpu_before_it_ends(scene):
    scene.restart(slow_interval=15)
    (child,) = scene.ranks([{}])
    scene.poll()
    scene.listed[0].clear()
    assert ends(scene.job()) == []
    leave_zombie(child, signal.SIGKILL)
    assert ends(scene.job()) == [(None, 2.0, -9)]
    assert scene.jobs() == []


@pytest.mark.parametrize(("parents_code", "expected"), [(0, True), (1, False)])
def test_a_pool_may_terminate_its_workers_if_it_ends_well(scene, parents_code, expected):
    scene.restart(slow_interval=15)
    parent = scene.script("pool.py", POOL, stdin=subprocess.PIPE, bufsize=0)
    workers = scene.pids(2, "python")
    scene.spread(workers)
    scene.poll()
    parent.stdin.write(b"\n")
    until(lambda: all(read_stat("/proc", pid).dead for pid in workers))
    assert [each.expected for each in scene.job().exits] == [True, True]
    parent.stdin.write(f"{parents_code}\n".encode())
    until(lambda: read_stat("/proc", parent.pid).dead)
    assert [(e.status, e.expected) for e in scene.job().exits] == [(-15, expected)] * 2


def test_a_rank_that_leaves_its_gpu_before_it_ends(scene, ranks):
    scene.listed[1].clear()
    assert ends(scene.job()) == []
    leave_zombie(ranks[1], signal.SIGKILL)
    assert ends(scene.job()) == [(1, 2.0, -9)]


def test_a_restarted_rank_starts_afresh(scene, ranks):
    scene.end(ranks[1])
    assert scene.job().exits
    scene.ranks([torchrun(1, 3)], first_gpu=1)
    assert not scene.job().exits


def test_no_descriptor_outlives_its_rank(scene):
    before = len(os.listdir("/proc/self/fd"))
    children = scene.ranks(torchrun(rank, 3) for rank in range(3))
    scene.poll()
    for child in children:
        scene.end(child)
    until(lambda: scene.jobs() == [])
    assert len(os.listdir("/proc/self/fd")) <= before
