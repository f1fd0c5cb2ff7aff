"""In which poll each rank ended, and how."""

import os
import platform
import signal

import pytest

from gpuwhy.collectors.jobs.collector import JobCollector
from gpuwhy.collectors.jobs.procfs import read_stat
from tests.jobs.scene import torchrun, until

KERNEL = tuple(map(int, platform.release().split(".")[:2]))


def ends(job):
    return [(each.rank, each.time, each.status) for each in job.exits]


def leave_zombie(child, number):
    os.kill(child.pid, number)
    until(lambda: read_stat("/proc", child.pid).dead)


@pytest.fixture
def ranks(scene):
    scene.source = JobCollector("/proc", True, slow_interval=15)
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


def test_a_status_that_the_launcher_has_collected(scene, ranks):
    scene.end(ranks[2])
    assert ends(scene.job()) == [(2, 2.0, -9 if KERNEL >= (6, 15) else None)]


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
    assert scene.jobs() == []
    assert len(os.listdir("/proc/self/fd")) <= before
