"""Slurm's processes, played by bash. `make test-slurm` runs the real ones."""

import os
import shutil
import socket

import pytest

from tests.jobs.scene import RANK, seats, until

STEP = "SLURM_JOB_ID=7 SLURM_STEP_ID=1 SLURM_STEP_NUM_TASKS=2 SLURM_PTY_PORT=4000"


@pytest.fixture(autouse=True)
def programs(scene):
    for name in ("srun", "slurmd", "slurmstepd"):
        (scene.folder / name).symlink_to(shutil.which("bash"))


def test_the_file_of_srun_output_and_not_the_log_of_slurmd(scene):
    scene.start(["./slurmd", "-c", "exec 5>> node7.log; read"], stdin=-1)
    with socket.create_server(("127.0.0.1", 0)) as port:
        script = "exec 9> train.out 2> slurm-7.out; read"
        scene.start(["./srun", "-c", script], pass_fds=[port.fileno()], stdin=-1)
        task = f"SLURM_SRUN_COMM_PORT={port.getsockname()[1]} {RANK}"
    until(lambda: all((scene.folder / name).exists() for name in ("node7.log", "slurm-7.out")))
    scene.start(["./slurmstepd", "-c", f"exec 5>> node7.log 6< <(exec 2>&1 5>&-; {task}); wait"])
    scene.spread(scene.pids(1))
    until(lambda: scene.files() == ["slurm-7.out", "train.out"])


def test_a_step_started_from_the_shell_of_srun_pty(scene):
    (scene.folder / "task").write_text(f"{RANK}; true")
    tasks = (f"{STEP} SLURM_PROCID={rank} sh task &" for rank in (0, 1))
    scene.start(["./slurmstepd", "-c", f"{' '.join(tasks)} wait"])
    scene.spread(sorted(scene.pids(2)))
    job = scene.job()
    assert (job.job_id, sorted(rank for rank, _ in seats(job))) == ("slurm-7.1", [0, 1])


def test_programs_typed_in_that_shell_stay_apart(scene):
    (scene.folder / "typed").write_text(f"{RANK} & {RANK} & wait")
    master, terminal = os.openpty()
    with open(master), open(terminal):
        scene.start(["./slurmstepd", "-c", f"{STEP} SLURM_PROCID=0 sh typed; true"], stdin=terminal)
        scene.spread(scene.pids(2))
        assert [seats(job) for job in scene.jobs()] == [[(None, (0,))], [(None, (1,))]]
