"""Ranks and whole launches that are not on a GPU yet."""

import os
import signal
import sys

import pytest

from gpuwhy.collectors.jobs.procfs import read_stat
from tests.jobs.scene import PYTHON, RANK, seats, torchrun, until

LOAD_TORCH = """
import mmap, os, subprocess, sys, time
def load_torch():
    with open("libtorch_cpu.so", "rb") as library:
        return mmap.mmap(library.fileno(), 0, prot=mmap.PROT_READ)
def report():
    print(os.getpid(), file=open("pids", "a"), flush=True)
"""
TRAIN = f"""{LOAD_TORCH}
torch = "NO_TORCH" in os.environ or load_torch()
if "LOADERS" in os.environ and not os.fork():
    time.sleep(300)
report()
while os.environ.get("RANK", "-") in os.environ.get("BUSY", ""):
    pass
time.sleep(300)
"""
TORCHRUN = f"""{LOAD_TORCH}
torch = load_torch()
if "WAIT" in os.environ:
    report()
    open("go").read()
for rank in range(3):
    env = {{name: str(value) for name, value in {torchrun(0, 3)}.items()}}
    env.update(os.environ, RANK=str(rank), LOCAL_RANK=str(rank))
    env.update(eval(os.environ.get("WAIT", "[]")))
    subprocess.Popen(os.environ["COMMAND"].split(), env=env, start_new_session=True)
time.sleep(300)
"""
SPAWN = f"""{LOAD_TORCH}
import multiprocessing
def work():
    torch = load_torch()
    report()
    time.sleep(300)
if __name__ == "__main__":
    if "PORT" in os.environ:
        os.environ["MASTER_PORT"] = os.environ["PORT"]
    for _ in range(2):
        multiprocessing.get_context("spawn").Process(target=work).start()
"""
TRAINER = f"{sys.executable} -S train.py"


@pytest.fixture(autouse=True)
def files(scene):
    scene.listed[0] = {}
    (scene.folder / "libtorch_cpu.so").write_text("a library")
    (scene.folder / "train.py").write_text(TRAIN)
    (scene.folder / "torchrun").write_text(TORCHRUN)


def asleep(pids):
    until(lambda: all(read_stat("/proc", pid).state == "S" for pid in pids))
    return pids


def launch(scene, command=TRAINER, **env):
    scene.start([*PYTHON, "torchrun"], {"COMMAND": command, **env})
    pids = scene.pids(3, "python")
    return sorted(pids, key=lambda pid: scene.variable(pid, "RANK"))


def settled(scene):
    """The jobs once every scan that could find one has run."""
    return [scene.jobs() for _ in range(5)][-1]


def test_the_peers_of_a_rank_on_a_gpu_are_workers_at_once(scene):
    pids = launch(scene, NO_TORCH=1, LOADERS=1)
    assert settled(scene) == []
    scene.put(1, pids[1])
    job = scene.job()
    assert seats(job) == [(0, ()), (1, (1,)), (2, ())]
    assert [worker.pid for worker in job.workers] == pids


def test_a_launch_that_sleeps_is_a_job_and_the_same_one_on_its_gpus(scene):
    pids = asleep(launch(scene))
    scene.poll()
    early = scene.job()
    assert (seats(early), early.size, early.had_gpu) == ([(0, ()), (1, ()), (2, ())], 3, False)
    for gpu, pid in enumerate(pids):
        scene.put(gpu, pid)
        job = scene.job()
        assert (job.job_id, job.exits, job.had_gpu) == (early.job_id, (), True)
        assert [worker.pid for worker in job.workers] == pids
    assert job.gpus == (0, 1, 2)


@pytest.mark.parametrize(("busy", "jobs"), [("2", 1), ("12", 0)])
def test_most_ranks_must_sleep(scene, busy, jobs):
    asleep(launch(scene, BUSY=busy)[: -len(busy)])
    assert len(settled(scene)) == jobs


@pytest.mark.parametrize("hidden", ["", "-1", "NoDevFiles"])
def test_a_launch_that_can_see_no_gpu_is_not_listed(scene, hidden):
    asleep(launch(scene, CUDA_VISIBLE_DEVICES=hidden))
    assert settled(scene) == []


def test_a_rank_that_has_left_its_gpu_is_not_starting(scene):
    pids = asleep(launch(scene))
    scene.spread(pids)
    scene.job()
    scene.listed[1] = {}
    assert [seats(job) for job in settled(scene)] == [[(0, (0,)), (2, (2,))]]
    scene.listed = {0: {}, 1: {}, 2: {}}
    assert settled(scene) == []


def test_a_rank_that_dies_before_its_gpu_has_an_exit(scene):
    pids = launch(scene)
    scene.spread(pids[:2])
    scene.job()
    os.kill(pids[2], signal.SIGKILL)
    (end,) = until(lambda: scene.job().exits)
    assert (end.rank, end.status) == (2, -signal.SIGKILL)


def test_a_job_ends_with_its_last_gpu(scene):
    pids = asleep(launch(scene))
    scene.put(0, pids[0])
    scene.job()
    scene.listed = {0: {}}
    assert settled(scene) == []


def test_a_shell_around_a_rank_is_no_worker(scene):
    (scene.folder / "run.sh").write_text(f"{TRAINER}; true")
    pids = asleep(launch(scene, "sh run.sh"))
    assert [worker.pid for worker in settled(scene)[0].workers] == pids


def test_a_python_wrapper_gives_way_to_the_rank_that_it_runs(scene):
    wrapper = f"{LOAD_TORCH}\ntorch = load_torch()\nsubprocess.run({TRAINER.split()})"
    (scene.folder / "wrapper.py").write_text(wrapper)
    pids = asleep(launch(scene, f"{sys.executable} -S wrapper.py"))
    early = until(scene.jobs)[0]
    scene.spread(pids)
    (job,) = settled(scene)
    assert (job.job_id, job.exits) == (early.job_id, ())
    assert [worker.pid for worker in job.workers] == pids


def test_a_script_that_becomes_a_rank_late(scene):
    os.mkfifo(scene.folder / "go")
    scene.start(f"cat go; exec {TRAINER}", torchrun(0))
    assert settled(scene) == []
    (scene.folder / "go").write_text("")
    asleep(scene.pids(1, "python"))
    assert [seats(job) for job in settled(scene)] == [[(0, ())]]


@pytest.mark.parametrize(("env", "jobs"), [({"MASTER_ADDR": "node-a"}, ["slurm-9.0"]), ({}, [])])
def test_tasks_of_srun_need_a_rendezvous_address(scene, env, jobs):
    for rank in range(2):
        task = {"SLURM_JOB_ID": 9, "SLURM_STEP_ID": 0, "SLURM_PROCID": rank, "SLURM_NTASKS": 4}
        scene.start(TRAINER.split(), task | env)
    asleep(scene.pids(2, "python"))
    assert [job.job_id for job in settled(scene)] == jobs


@pytest.mark.parametrize(("env", "found"), [({"PORT": 5}, [[(0, ()), (1, ())]]), ({}, [])])
def test_spawned_children_are_ranks_if_they_have_a_rendezvous(scene, env, found):
    scene.script("spawn.py", SPAWN, env)
    asleep(scene.pids(2, "python"))
    assert [seats(job) for job in settled(scene)] == found


def test_ranks_that_were_seen_before_all_their_siblings_had_started(scene):
    os.mkfifo(scene.folder / "go")
    third = "    open('go').read()\n" + SPAWN.splitlines()[-1][4:]
    scene.script("spawn.py", SPAWN + third, {"PORT": 5, "NODE_RANK": 1})
    pids = sorted(asleep(scene.pids(2, "python")))
    assert [seats(job) for job in settled(scene)] == [[(2, ()), (3, ())]]
    (scene.folder / "go").write_text("")
    scene.spread(pids + scene.pids(1, "python"))
    assert seats(scene.job()) == [(3, (0,)), (4, (1,)), (5, (2,))]


def test_lightnings_first_process_is_a_rank_before_it_has_a_gpu(scene):
    start = (
        f"subprocess.run({TRAINER.split()}, env=dict(os.environ, LOCAL_RANK='1', WORLD_SIZE='2'))"
    )
    first = scene.script("main.py", f"{LOAD_TORCH}os.environ['MASTER_PORT'] = '5'\n{start}")
    pids = asleep([first.pid, *scene.pids(1, "python")])
    (job,) = settled(scene)
    assert (job.launcher, [(w.pid, w.rank) for w in job.workers]) == (
        "lightning",
        [(pids[0], 0), (pids[1], 1)],
    )


def test_a_scripts_other_children_must_fit_on_the_node(scene):
    env = torchrun(0, 4, address="node-a", LOCAL_WORLD_SIZE=2)
    scene.start("".join(f"RANK={rank} {RANK} & " for rank in range(4)) + "wait", env)
    scene.put(0, next(pid for pid in scene.pids(4) if scene.variable(pid, "RANK") == "3"))
    assert seats(scene.job()) == [(2, ()), (3, (0,))]


@pytest.mark.parametrize(
    "options",
    [
        "--nnodes 2 --nproc-per-node=3 --master_addr node-a train.py --nnodes 7",
        "--nproc_per_node gpu -m --nn=2:4 --rdzv-endpoint=node-a:29500 train",
    ],
)
def test_a_torchrun_that_waits_for_other_nodes(scene, options):
    os.mkfifo(scene.folder / "go")
    later = {"WORLD_SIZE": "6", "MASTER_ADDR": "node-a"}
    env = {"COMMAND": TRAINER, "WAIT": later, "CUDA_VISIBLE_DEVICES": "0,1,2"}
    scene.start([*PYTHON, "torchrun", *options.split()], env)
    (pid,) = asleep(scene.pids(1, "python"))
    scene.restart(slow_interval=60)
    assert settled(scene) == [], "it has not waited long"
    scene.restart(slow_interval=0.01)
    (early,) = until(scene.jobs)
    assert (early.size, early.workers[0].pid, seats(early)) == (6, pid, [(None, ())])
    (scene.folder / "go").write_text("")
    asleep(scene.pids(3, "python"))
    (job,) = settled(scene)
    assert (job.job_id, job.exits, seats(job)) == (early.job_id, (), [(0, ()), (1, ()), (2, ())])
