"""Stray contexts, shared GPUs, a silent driver, and processes that end or cannot be seen."""

import os

import pytest

from gpuwhy.collectors.jobs import collector as source
from gpuwhy.collectors.jobs.procfs import read_stat
from tests.jobs.scene import GIB, NOBODY, RANK, needs_root, seats, torchrun, until

NO_SUCH_PID = 5_000_000  # above the highest pid_max


@pytest.mark.parametrize("stray", [GIB // 2, 4 * GIB, 10 * GIB, None])
def test_a_stray_context_on_gpu_0_is_left_out(scene, stray):
    for child in scene.ranks(torchrun(rank, 4) for rank in range(4))[1:]:
        scene.put(0, child.pid, stray)
    assert seats(scene.job()) == [(rank, (rank,)) for rank in range(4)]


@pytest.mark.parametrize("size", [1, 2])
def test_a_stray_context_outside_the_job_is_left_out(scene, size):
    for child in scene.ranks((torchrun(rank, size) for rank in range(size)), first_gpu=4):
        scene.put(0, child.pid, GIB // 2)
    job = scene.job()
    assert job.gpus == (4, 5)[:size]
    assert job.workers[0].gpu_memory_bytes == 10 * GIB + GIB // 2


@pytest.mark.parametrize(("own", "stray"), [(10 * GIB, GIB // 2), (None, None)])
def test_every_rank_has_a_context_on_every_gpu(scene, own, stray):
    for rank, child in enumerate(scene.ranks(torchrun(rank, 3) for rank in range(3))):
        for gpu in range(3):
            scene.put(gpu, child.pid, own if gpu == rank else stray)
    assert seats(scene.job()) == [(0, (0,)), (1, (1,)), (2, (2,))]


def test_one_process_on_several_gpus(scene):
    pid = scene.start().pid
    scene.listed = {0: {pid: 20 * GIB}, 1: {pid: 8 * GIB}, 2: {pid: 8 * GIB}}
    job = scene.job()
    assert (seats(job), job.size, job.launcher) == ([(None, (0, 1, 2))], 1, "process")


def test_two_gpus_a_rank(scene):
    zero, one = (scene.start(env=torchrun(rank)).pid for rank in (0, 1))
    scene.spread([zero, zero, one, one])
    assert seats(scene.job()) == [(0, (0, 1)), (1, (2, 3))]


def test_two_ranks_on_one_gpu(scene):
    scene.listed = {0: {scene.start(env=torchrun(rank)).pid: GIB for rank in (0, 1)}}
    assert seats(scene.job()) == [(0, (0,)), (1, (0,))]


@pytest.mark.parametrize("silence", [{0: None, 1: None}, {}], ids=["blocked", "gone"])
def test_jobs_outlast_a_driver_that_cannot_list_them(scene, silence):
    zero, one = scene.ranks([torchrun(0), torchrun(1)])
    job_id = scene.job().job_id
    scene.listed = silence
    job = scene.job()
    assert (job.job_id, seats(job)) == (job_id, [(0, (0,)), (1, (1,))])
    assert job.workers[0].gpu_memory_bytes is None
    scene.end(one)
    assert seats(scene.job()) == [(0, (0,))]
    scene.end(zero)
    assert len(scene.job().exits) == 2
    assert scene.jobs() == scene.jobs() == []


def test_a_process_that_nvml_lists_after_its_end_is_no_job(scene):
    reaped, zombie = scene.ranks([{}, {}])
    assert len(scene.jobs()) == 2
    scene.end(reaped)
    zombie.kill()
    until(lambda: read_stat("/proc", zombie.pid).dead)
    assert [len(job.exits) for job in scene.jobs()] == [1, 1]
    assert scene.jobs() == scene.jobs() == scene.jobs() == []
    assert not scene.reasons()


def test_a_reused_pid_is_a_new_job(scene):
    first, second = scene.start(env=torchrun(1)), scene.start(env={"SLURM_JOB_ID": 5})
    entry = scene.folder / "proc/4242"
    entry.mkdir(parents=True)
    scene.restart(entry.parent)
    scene.put(0, 4242)
    launchers = []
    for started, child in enumerate((first, second)):
        for name in ("environ", "status", "cmdline"):
            (entry / name).unlink(missing_ok=True)
            (entry / name).symlink_to(f"/proc/{child.pid}/{name}")
        (entry / "stat").write_text(f"4242 (a) b) S 1 1 1 {'0 ' * 13}1 0 {started} {'0 ' * 30}")
        launchers.append(scene.job().launcher)
    assert launchers == ["torchrun", "slurm"]


def test_a_process_is_read_again_after_exec(scene):
    child = scene.start("read _; RANK=1 WORLD_SIZE=2 exec sleep 300", stdin=-1)
    scene.put(0, child.pid)
    assert seats(scene.job()) == [(None, (0,))]
    os.write(child.stdin.fileno(), b"\n")
    until(lambda: seats(scene.job()) == [(1, (0,))])


def test_a_pid_that_proc_does_not_show_is_still_a_job(scene):
    scene.put(3, NO_SUCH_PID)
    assert scene.jobs() == [], "it may have ended since NVML listed it"
    job = scene.job()
    assert (job.user, job.gpus, job.setup.nccl_settings) == ("unknown", (3,), None)
    assert job.workers[0].cpu_cores is None
    assert "PID namespace" in scene.reasons()
    scene.listed = {3: {}}
    assert scene.jobs() == []


@needs_root
def test_without_privilege_a_launchers_children_are_still_one_job(scene):
    (scene.folder / "mpirun").symlink_to("/bin/sh")
    scene.start(["./mpirun", "-c", f"{RANK} & {RANK} & wait"])
    scene.spread([*scene.pids(2), scene.start().pid])
    os.seteuid(NOBODY)
    try:
        (pair, single), reasons = scene.jobs(), scene.reasons()
        worker = scene.jobs()[0].workers[0]
    finally:
        os.seteuid(0)
    assert (pair.launcher, pair.user, pair.gpus, single.gpus) == ("mpirun", "root", (0, 1), (2,))
    assert (worker.rank, worker.io_rate, pair.setup.nccl_settings) == (None, None, None)
    assert worker.cpu_cores is not None
    assert "environment needs CAP_SYS_PTRACE" in reasons
    assert "descriptors needs CAP_SYS_PTRACE" in reasons


def test_processes_past_the_limit_are_counted_once(scene, monkeypatch):
    monkeypatch.setattr(source, "MAX_PROCESSES", 2)
    children = scene.ranks([{}] * 5)
    assert len(scene.jobs()) == 2
    assert scene.poll().dropped == {"gpu_processes": 3}
    assert "the limit is 2" in scene.reasons()
    scene.listed = {4: {children[4].pid: GIB}, **{gpu: {} for gpu in range(4)}}
    scene.poll()
    assert scene.job().gpus == (4,)
    assert not any("limit" in each.reason for each in scene.poll().unchecked)
