"""The workers of a process pool each run a trial, and are no ranks of one job."""

import os
import signal
import subprocess

import pytest

from gpuwhy.collectors.jobs.procfs import read_stat
from tests.jobs.scene import seats, torchrun, until

SWEEP = """
import concurrent.futures, multiprocessing, os, sys, time
def report():
    print(os.getpid(), file=open("pids", "a"), flush=True)
    time.sleep(300)
def trial(number, depth=40):
    if depth:
        return eval(compile("trial(number, depth - 1)", "/lib/site-packages/torch/x.py", "eval"))
    exec(os.environ.get("SETUP", ""))
    report()
if __name__ == "__mp_main__" and "AT_IMPORT" in os.environ:
    report()
if __name__ == "__main__":
    context = multiprocessing.get_context(os.environ.get("METHOD", "spawn"))
    if os.environ.get("POOL") == "executor":
        pool = concurrent.futures.ProcessPoolExecutor(2, context)
        results = pool.map(trial, [0, 1])
    elif os.environ.get("POOL") == "none":
        for number in (0, 1):
            context.Process(target=trial, args=(number,)).start()
    else:
        pool = context.Pool(2)
        pool.map_async(trial, [0, 1], chunksize=1)
    sys.stdin.readline()
    pool.terminate()
    sys.stdin.readline()
"""


def sweep(scene, **env):
    parent = scene.script("sweep.py", SWEEP, env, stdin=subprocess.PIPE, bufsize=0)
    workers = sorted(scene.pids(2, "python"))
    scene.spread(workers)
    return parent, workers


@pytest.mark.parametrize("pool", ["pool", "executor"])
@pytest.mark.parametrize("method", ["spawn", "fork", "forkserver"])
def test_each_trial_is_a_job(scene, pool, method):
    sweep(scene, POOL=pool, METHOD=method, MASTER_PORT=29500)
    jobs = scene.jobs()
    assert [(job.launcher, job.size, seats(job)) for job in jobs] == [
        ("pool", 1, [(None, (gpu,))]) for gpu in (0, 1)
    ]
    assert method == "forkserver" or {job.name for job in jobs} == {"sweep.py"}


@pytest.mark.parametrize(("pool", "jobs"), [("pool", 2), ("none", 1)])
def test_workers_that_take_their_gpu_while_they_import(scene, pool, jobs):
    sweep(scene, POOL=pool, AT_IMPORT=1)
    until(lambda: scene.restart() or len(scene.jobs()) == jobs)


def test_joblibs_workers_are_known_by_their_module(scene):
    (scene.folder / "popen_loky_posix.py").write_text(SWEEP.partition("def trial")[0] + "report()")
    start = "subprocess.Popen([sys.executable, '-S', '-m', 'popen_loky_posix'])"
    text = f"import os, subprocess, sys\nos.environ['MASTER_PORT'] = '1'\n{start}\n{start}.wait()"
    scene.script("sweep.py", text)
    scene.spread(scene.pids(2, "python"))
    assert [(job.launcher, job.name) for job in scene.jobs()] == [("pool", "sweep.py")] * 2


@pytest.mark.parametrize(
    ("setup", "sizes"),
    [
        ("os.environ.update(RANK=str(number), WORLD_SIZE='2')", [2]),
        ("os.environ.update(MASTER_PORT='5')", [2]),
        ("os.environ.update(MASTER_PORT=str(5 + number))", [1, 1]),
        ("os.environ.update(RANK='0', WORLD_SIZE='1', MASTER_PORT='5')", [1, 1]),
    ],
)
def test_workers_that_meet_are_one_job(scene, setup, sizes):
    sweep(scene, SETUP=setup)
    assert [job.size for job in scene.jobs()] == sizes


def test_a_ranks_pool_is_part_of_its_job(scene):
    parent, workers = sweep(scene, **torchrun(0))
    scene.listed = {0: dict.fromkeys([parent.pid, *workers], 1 << 30)}
    assert seats(scene.job()) == [(0, (0,))]


def test_a_pool_may_terminate_its_workers(scene):
    scene.restart(slow_interval=15)
    parent, workers = sweep(scene)
    scene.poll()
    parent.stdin.write(b"\n")
    until(lambda: not any(read_stat("/proc", pid) for pid in workers))
    assert [[each.expected for each in job.exits] for job in until(lambda: ended(scene))] == [
        [True]
    ] * 2


def test_a_trial_that_dies_has_failed_and_the_other_goes_on(scene):
    scene.restart(slow_interval=15)
    _, workers = sweep(scene)
    scene.poll()
    os.kill(workers[0], signal.SIGKILL)
    (dead,) = until(lambda: ended(scene))
    assert [(each.pid, each.expected) for each in dead.exits] == [(workers[0], False)]


def ended(scene):
    return [job for job in scene.jobs() if job.exits]
