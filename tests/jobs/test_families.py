"""Jobs whose first process starts the others: mp.spawn, Lightning, data loaders."""

import os
import signal

import pytest

from tests.jobs.scene import GIB, RANK, seats, torchrun

SPAWN = """
import multiprocessing, os, time
if __name__ == "__main__":
    context = multiprocessing.get_context(os.environ["METHOD"])
    os.environ["MASTER_PORT"] = "29500"
    children = [context.Process(target=time.sleep, args=(300,)) for _ in range(2)]
    for child in children:
        child.start()
    open("pids", "a").write("".join(f"{child.pid}\\n" for child in children))
"""
LIGHTNING = """
import os, subprocess
for local in "12":
    env = {"NODE_RANK": "0", "WORLD_SIZE": "3", "MASTER_PORT": "1", **os.environ}
    child = subprocess.Popen(["sleep", "300"], env=dict(env, LOCAL_RANK=local))
    print(child.pid, file=open("pids", "a"))
child.wait()
"""


def spawn(scene, method="spawn", **env):
    parent = scene.script("train.py", SPAWN, {"METHOD": method, **env})
    return parent.pid, scene.pids(2, "python")


@pytest.mark.parametrize("method", ["spawn", "fork"])
def test_spawned_ranks_are_numbered_in_the_order_they_started(scene, method):
    _, (zero, one) = spawn(scene, method)
    scene.put(2, one)
    early = scene.job()
    assert seats(early) == [(0, ()), (1, (2,))][method == "fork" :], "a fork may be a data loader"
    scene.put(3, zero)
    job = scene.job()
    assert (job.job_id, job.launcher, job.name) == (early.job_id, "spawn", "train.py")
    assert seats(job) == [(0, (3,)), (1, (2,))]


def test_two_spawning_scripts_are_two_jobs(scene):
    scene.spread(spawn(scene)[1] + spawn(scene)[1])
    assert [job.gpus for job in scene.jobs()] == [(0, 1), (2, 3)]


def test_spawn_under_one_task_a_node_gives_global_ranks(scene):
    task = {"SLURM_JOB_ID": 9, "SLURM_STEP_ID": 0, "SLURM_PROCID": 1, "SLURM_NTASKS": 2}
    scene.spread(spawn(scene, **task)[1])
    job = scene.job()
    assert (job.job_id, job.world_size, seats(job)) == ("slurm-9.0", 4, [(2, (0,)), (3, (1,))])


def test_a_parent_that_only_touched_cuda_is_no_rank(scene):
    parent, children = spawn(scene)
    scene.put(0, parent, GIB)
    job_id = scene.job().job_id
    scene.spread(children)
    job = scene.job()
    assert (job.job_id, seats(job)) == (job_id, [(0, (0,)), (1, (1,))])
    assert sum(worker.gpu_memory_bytes for worker in job.workers) == 21 * GIB


def test_a_parent_with_a_gpu_of_its_own_is_the_first_rank(scene):
    parent, children = spawn(scene)
    scene.spread([parent, *children])
    assert seats(scene.job()) == [(0, (0,)), (1, (1,)), (2, (2,))]


@pytest.mark.parametrize("loaders_gpu", [0, 3])
def test_data_loaders_that_use_cuda_are_no_ranks(scene, loaders_gpu):
    parent, children = spawn(scene)
    scene.put(3, parent)
    for child in children:
        scene.put(loaders_gpu, child, GIB // 2)
    job = scene.job()
    assert (job.size, job.gpus, job.workers[0].pid) == (1, (3,), parent)
    assert job.workers[0].gpu_memory_bytes == 11 * GIB


def test_a_program_that_a_rank_runs_is_part_of_that_rank(scene):
    zero = scene.start(f"{RANK}; true", torchrun(0))
    scene.put(0, zero.pid)
    scene.put(0, *scene.pids(1))
    scene.ranks([torchrun(1)], first_gpu=1)
    assert seats(scene.job()) == [(0, (0,)), (1, (1,))]


def test_lightnings_first_process_is_rank_zero(scene):
    first = scene.script("train.py", LIGHTNING)
    others = scene.pids(2)
    scene.put(4, first.pid)
    job_id = scene.job().job_id
    scene.spread(others, first_gpu=5)
    job = scene.job()
    assert (job.job_id, job.launcher, job.name) == (job_id, "lightning", "train.py")
    assert seats(job) == [(0, (4,)), (1, (5,)), (2, (6,))]


def test_lightning_on_two_nodes(scene):
    found = []
    for node in (0, 1):
        env = {"NODE_RANK": node, "WORLD_SIZE": 6, "MASTER_ADDR": "node-a", "MASTER_PORT": 5}
        scene.restart()
        scene.listed.clear()
        first = scene.script("train.py", LIGHTNING, env)
        scene.spread([first.pid, *scene.pids(2)])
        found.append(scene.job())
        os.killpg(first.pid, signal.SIGKILL)
        first.wait()
    assert found[0].job_id == found[1].job_id
    assert [worker.rank for job in found for worker in job.workers] == list(range(6))


def test_lightning_ranks_whose_first_process_is_gone(scene):
    env = {"NODE_RANK": 0, "WORLD_SIZE": 3, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 5}
    scene.start(f"LOCAL_RANK=1 {RANK} & LOCAL_RANK=2 {RANK} &", env).wait()
    scene.spread(scene.pids(2))
    assert sorted((w.rank, w.orphaned) for w in scene.job().workers) == [(1, True), (2, True)]


def test_a_script_that_sets_local_rank_is_not_lightning(scene):
    task = {"SLURM_JOB_ID": 9, "SLURM_STEP_ID": 0, "SLURM_PROCID": 11, "SLURM_NTASKS": 16}
    scene.start(f"LOCAL_RANK=3 WORLD_SIZE=16 {RANK}; true", task)
    scene.spread(scene.pids(1))
    job = scene.job()
    assert (job.job_id, job.launcher, seats(job)) == ("slurm-9.0", "slurm", [(11, (0,))])
