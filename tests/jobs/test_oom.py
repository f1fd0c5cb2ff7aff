"""Real processes, under a /proc and a /sys that put them in cgroups."""

import os
import shutil

import pytest

from tests.jobs.scene import torchrun

V1 = "4:memory:/slurm/job_7\n0::/\n", "memory/slurm/job_7/memory.oom_control"
V2 = "0::/slurm/job_7\n", "slurm/job_7/memory.events"
NO_CONTROLLER = "0::/slurm/job_7/step_0\n", "slurm/job_7/memory.events"


def count(scene, file, kills):
    path = scene.folder / "sys/fs/cgroup" / file
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"oom_kill_disable 0\noom 9\noom_kill {kills}\noom_group_kill 0\n")


def start(scene, *cgroups):
    ranks = scene.ranks(torchrun(rank, len(cgroups)) for rank in range(len(cgroups)))
    for rank, cgroup in zip(ranks, cgroups, strict=True):
        folder = scene.folder / f"proc/{rank.pid}"
        folder.mkdir(parents=True)
        for name in set(os.listdir(f"/proc/{rank.pid}")) - {"cgroup"}:
            (folder / name).symlink_to(f"/proc/{rank.pid}/{name}")
        (folder / "cgroup").write_text(cgroup)
    scene.restart(scene.folder / "proc")
    assert scene.job().oom_kills == 0
    return ranks


def end(scene, *ranks):
    for rank in ranks:
        scene.end(rank)
        for held in scene.listed.values():
            held.pop(rank.pid, None)


@pytest.mark.parametrize(("cgroup", "file"), [V1, V2, NO_CONTROLLER])
def test_a_kill_is_counted_once_when_a_rank_ends(scene, cgroup, file):
    count(scene, file, 3)
    ranks = start(scene, cgroup, cgroup)
    count(scene, file, 4)
    end(scene, ranks[1])
    assert [job.oom_kills for job in scene.poll(0.01).readings["jobs"]] == [1]


@pytest.mark.parametrize(("cgroup", "file"), [V1, V2])
def test_the_kill_of_the_last_process_is_in_the_last_snapshot(scene, cgroup, file):
    count(scene, file, 0)
    (only,) = start(scene, cgroup)
    count(scene, file, 1)
    end(scene, only)
    job = scene.job()
    assert (job.oom_kills, job.workers[0].pid) == (1, only.pid)
    assert scene.jobs() == []


def test_the_parent_speaks_for_cgroups_that_are_gone(scene):
    for group in ("job_7/step_0/task_0", "job_7/step_0/task_1", "job_7/step_0", "job_7"):
        count(scene, f"{group}/memory.events", 0)
    ranks = start(scene, "0::/job_7/step_0/task_0\n", "0::/job_7/step_0/task_1\n")
    count(scene, "job_7/memory.events", 2)  # another step's
    assert scene.job().oom_kills == 0
    count(scene, "job_7/memory.events", 3)
    end(scene, *ranks)
    shutil.rmtree(scene.folder / "sys/fs/cgroup/job_7/step_0")
    assert scene.job().oom_kills == 1


def test_a_path_that_leaves_the_cgroup_tree_is_not_followed(scene):
    count(scene, "memory.events", 0)
    count(scene, "../job/memory.events", 0)
    start(scene, "0::/../job\n")
    count(scene, "../job/memory.events", 1)
    assert scene.job().oom_kills == 0
