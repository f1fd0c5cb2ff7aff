"""Ranks that are set in `os.environ` after the start: by Ray Train, and by spawned workers."""

import contextlib
import os
import random
import struct
import sys

import pytest

from gpuwhy.collectors.jobs.live_environment import (
    find_environ,
    read_live_environment,
    read_strings,
)
from tests.jobs.scene import seats

WORKER = """
import os, sys, time, setproctitle
setproctitle.setproctitle("ray::" + sys.argv[1])
os.environ.update(word.split("=") for word in sys.argv[2:])
print(os.getpid(), file=open("pids", "a"), flush=True)
time.sleep(300)
"""
SPAWN = """
import multiprocessing, os, time
def work(local):
    if str(local) in os.environ["SETS"]:
        os.environ.update(RANK=str(4 + local), WORLD_SIZE="6")
    print(os.getpid(), file=open("pids", "a"), flush=True)
    time.sleep(300)
if __name__ == "__main__":
    context = multiprocessing.get_context(os.environ["METHOD"])
    for local in range(2):
        context.Process(target=work, args=(local,)).start()
"""
SRUN = {"SLURM_JOB_ID": 9, "SLURM_STEP_ID": 0, "SLURM_PROCID": 1, "SLURM_NTASKS": 2}


def train(rank, port, size=2, here=2):
    place = f"RANK={rank} LOCAL_RANK={rank % here} WORLD_SIZE={size} LOCAL_WORLD_SIZE={here}"
    return f"RayTrainWorker {place} MASTER_ADDR=10.0.0.1 MASTER_PORT={port}"


def raylet(scene, *workers, env=()):
    (scene.folder / "worker.py").write_text(WORKER)
    scene.start("".join(f"{sys.executable} worker.py {one} & " for one in workers) + "wait", env)
    return sorted(scene.pids(len(workers), "ray::"))


@pytest.mark.parametrize("env", [{}, SRUN, {"RANK": 0, "WORLD_SIZE": 2, "MASTER_PORT": 9}])
def test_each_run_of_ray_train_is_one_job_and_each_actor_another(scene, env):
    runs = [train(rank, port) for port in (5, 6) for rank in (1, 0)]
    scene.spread(raylet(scene, *runs, "Actor", "ServeReplica:app", env=env))
    jobs = scene.jobs()
    assert [seats(job) for job in jobs] == [
        [(0, (1,)), (1, (0,))],
        [(0, (3,)), (1, (2,))],
        [(None, (4,))],
        [(None, (5,))],
    ]
    assert [(job.launcher, job.world_size) for job in jobs[:2]] == [("ray", 2)] * 2


def test_a_run_has_one_id_on_all_its_nodes(scene):
    found = []
    for rank in (0, 1):
        scene.restart()
        (pid,) = raylet(scene, train(rank, 5, here=1))
        scene.listed = {0: {pid: 1}}
        found.append(scene.job())
        scene.end(scene.children[-1])
        os.kill(pid, 9)
    assert found[0].job_id == found[1].job_id
    assert [(job.size, seats(job)) for job in found] == [(2, [(0, (0,))]), (2, [(1, (0,))])]


def test_a_worker_of_ray_train_without_a_gpu(scene):
    scene.put(0, raylet(scene, train(0, 5), train(1, 5), "IDLE", "Actor")[0])
    assert seats(scene.job()) == [(0, (0,)), (1, ())]


def test_no_memory_is_read_where_stacks_are_turned_off(scene):
    scene.restart(memory=False)
    scene.spread(raylet(scene, train(0, 5), train(1, 5)))
    assert [job.size for job in scene.jobs()] == [1, 1]


@pytest.mark.parametrize("method", ["spawn", "fork"])
@pytest.mark.parametrize("sets", ["01", "1"])
def test_spawned_workers_have_the_ranks_that_the_script_sets(scene, method, sets):
    scene.script("train.py", SPAWN, {"METHOD": method, "SETS": sets})
    scene.spread(sorted(scene.pids(2, "python")))
    job = scene.job()
    assert (job.size, seats(job)) == (6, [(4, (0,)), (5, (1,))])


@pytest.mark.parametrize("python", sorted({sys.executable, "/usr/bin/python3"}))
def test_only_listed_variables_are_kept(scene, python):
    """Debian's Python has its own copy of `environ`, at a fixed address."""
    if not os.path.exists(python):
        pytest.skip("the system has no Python of its own")
    code = (
        "import os, time; del os.environ['RANK']; os.environ.update(WORLD_SIZE='3', TOKEN='secret',"
        "MASTER_ADDR='x' * 5000); print(os.getpid(), file=open('pids', 'a'), flush=True); "
        "time.sleep(300)"
    )
    scene.start([python, "-c", code], {"RANK": 1, "LOCAL_RANK": 2})
    folder = f"/proc/{scene.pids(1, 'python')[0]}"
    found = read_live_environment(folder, os.readlink(f"{folder}/exe"))
    assert found == {"LOCAL_RANK": "2", "WORLD_SIZE": "3"}


@pytest.mark.parametrize(("walk", "most"), [(find_environ, 80), (read_strings, 4100)])
def test_hostile_memory_costs_a_bounded_number_of_reads(walk, most):
    words = (2, 6, 0x6FFFFEF5, 8, 64, 1 << 33, (2 << 32) + 2)
    for seed in range(8000 // most):
        rng, sizes = random.Random(seed), []

        def read(size, _address, rng=rng, sizes=sizes):
            sizes.append(size)
            return (struct.pack("<16Q", *rng.choices(words, k=16)) * (size // 128 + 1))[:size]

        with contextlib.suppress(LookupError, ArithmeticError, struct.error):
            walk(read, 4096)
        assert len(sizes) <= most and max(sizes) <= 32 << 10
