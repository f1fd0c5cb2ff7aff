import os
import re

import pytest

from tests.jobs.scene import GIB, NOBODY, RANK, needs_root, seats, torchrun

UUID = "3f0e9a52-7c1d-4b8e-9a77-0123456789ab"
BATCH = {"SLURM_JOB_ID": 77, "SLURM_PROCID": 0, "SLURM_LOCALID": 0, "SLURM_NTASKS": 8}


def srun(rank, run=0, size=4):
    step = {"SLURM_STEP_ID": run, "SLURM_PROCID": rank, "SLURM_STEP_NUM_TASKS": size}
    return {**BATCH, **step}


def open_mpi(rank, run, name="PMIX_NAMESPACE"):
    return {"OMPI_COMM_WORLD_RANK": rank, "OMPI_COMM_WORLD_SIZE": 4, name: f"prterun-a-{run}@1"}


def two_nodes(rank, run, name="none"):
    return torchrun(rank, 4, name, 29500 + run, "node-a", LOCAL_WORLD_SIZE=2, LOCAL_RANK=rank % 2)


def by_hand(rank, run):
    return {"RANK": rank, "WORLD_SIZE": 4, "MASTER_ADDR": f"10.0.0.{run}", "MASTER_PORT": 29500}


def horovod(rank, run):
    meeting = {"HOROVOD_GLOO_RENDEZVOUS_ADDR": "10.0.0.1", "HOROVOD_GLOO_RENDEZVOUS_PORT": run}
    return {"HOROVOD_RANK": rank, "HOROVOD_SIZE": 4, **meeting}


def hydra_in_slurm(rank, run):
    return {**srun(rank // 2, run, 2), "PMI_RANK": rank, "PMI_SIZE": 4, "MPI_LOCALRANKID": rank % 2}


# The variables of a rank of a four-rank run, on two nodes.
LAUNCHERS = {
    "torchrun": ("torchrun", two_nodes),
    "torchrun with an id": ("torchrun", lambda rank, run: two_nodes(rank, 0, f"run{run}")),
    "torchrun in srun": ("torchrun", lambda r, run: {**srun(r // 2, 0, 2), **two_nodes(r, run)}),
    "torchrun in sbatch": ("torchrun", lambda rank, run: {**BATCH, **two_nodes(rank, run)}),
    "by hand": ("process", by_hand),
    "srun": ("slurm", srun),
    "srun with PMI": ("slurm", lambda r, run: {**srun(r, run), "PMI_RANK": r, "PMI_SIZE": 4}),
    "srun with a wrapper": ("slurm", lambda rank, run: {**srun(rank, run), **by_hand(rank, run)}),
    "Open MPI 5": ("mpirun", open_mpi),
    "Open MPI 4": ("mpirun", lambda rank, run: open_mpi(rank, run, "OMPI_MCA_ess_base_jobid")),
    "Open MPI in sbatch": ("mpirun", lambda rank, run: {**BATCH, **open_mpi(rank, run)}),
    "stale RANK": ("mpirun", lambda r, run: {**open_mpi(r, run), "RANK": 0, "WORLD_SIZE": 1}),
    "Hydra in Slurm": ("mpirun", hydra_in_slurm),
    "Horovod on Gloo": ("horovodrun", horovod),
}
each_launcher = pytest.mark.parametrize(("launcher", "env"), LAUNCHERS.values(), ids=LAUNCHERS)


@each_launcher
def test_two_runs_are_two_jobs_and_rank_is_not_gpu(scene, launcher, env):
    scene.ranks([env(3, 1), env(2, 1), env(2, 2), env(3, 2)], first_gpu=4)
    first, second = scene.jobs()
    assert seats(first) == [(2, (5,)), (3, (4,))]
    assert seats(second) == [(2, (6,)), (3, (7,))]
    assert (first.launcher, first.world_size, first.name) == (launcher, 4, "sleep")
    assert first.job_id != second.job_id
    assert re.fullmatch(r"[a-z]+-[0-9a-f.-]{3,24}", first.job_id)
    assert not any(worker.orphaned for worker in first.workers)


@each_launcher
def test_another_node_gives_the_same_id(scene, launcher, env):
    scene.ranks([env(0, 1), env(1, 1)])
    here = scene.job().job_id
    # Another boot id, and another parent.
    assignments = " ".join(f"{name}={value}" for name, value in env(2, 1).items())
    scene.start(f"{assignments} {RANK}; true")
    (pid,) = scene.pids(1)
    procfs = scene.folder / "proc"
    (procfs / "sys/kernel/random").mkdir(parents=True)
    (procfs / "sys/kernel/random/boot_id").write_text("another")
    for name in filter(str.isdecimal, os.listdir("/proc")):
        (procfs / name).symlink_to(f"/proc/{name}")
    scene.restart(procfs)
    scene.listed = {0: {pid: GIB}}
    assert scene.job().job_id == here


def test_the_id_outlasts_ranks_and_the_agent(scene):
    children = scene.ranks(torchrun(rank, 3) for rank in range(3))
    job_id = scene.job().job_id
    scene.end(children[0])
    del scene.listed[0]
    assert scene.job().job_id == job_id
    scene.restart()
    assert scene.job().job_id == job_id


def test_standalone_keeps_its_id_over_an_elastic_restart(scene):
    for child in scene.ranks(torchrun(rank, run=UUID, port=41000) for rank in range(2)):
        job_id = scene.job().job_id
        scene.end(child)
    scene.listed.clear()
    scene.ranks(torchrun(rank, run=UUID, port=42000) for rank in range(2))
    assert scene.job().job_id == job_id
    assert UUID[:8] not in job_id


def test_default_torchrun_runs_differ_though_they_meet_at_one_address(scene):
    def env(rank, folder):
        return torchrun(rank, TORCHELASTIC_ERROR_FILE=f"{folder}/attempt_0/{rank}/error.json")

    scene.ranks(env(rank, f"/tmp/torchelastic_{run}/none_x") for run in "ab" for rank in (0, 1))
    assert [job.gpus for job in scene.jobs()] == [(0, 1), (2, 3)]


def test_a_rerun_with_the_same_variables_does_not_join_the_run_before(scene):
    meeting = {"WORLD_SIZE": 2, "MASTER_ADDR": "node-a", "MASTER_PORT": 29500}
    for first_gpu in (0, 2):
        scene.start(f"RANK=0 {RANK} & RANK=1 {RANK} & wait", meeting)
        scene.spread(scene.pids(2), first_gpu)
    before = [(job.job_id, job.gpus) for job in scene.jobs()]
    assert [gpus for _, gpus in before] == [(0, 1), (2, 3)]
    scene.restart()
    assert [(job.job_id, job.gpus) for job in scene.jobs()] == before


@needs_root
@pytest.mark.parametrize("env", [lambda rank: two_nodes(rank, 0), srun])
def test_two_users_never_share_a_job(scene, env):
    scene.ranks([env(0), env(1)])
    scene.ranks([env(2), env(3)], first_gpu=2, user=NOBODY, cwd="/")
    ours, theirs = scene.jobs()
    assert (ours.user, theirs.user) == ("root", "nobody")
    assert ours.job_id != theirs.job_id


@pytest.mark.parametrize(
    "env",
    [
        {},
        BATCH,
        {**BATCH, "SLURM_STEP_ID": 4294967290},
        srun(0, size=1),
        {**srun(0), "SLURM_PTY_PORT": 4000},
        {"RANK": 0, "WORLD_SIZE": 1, "MASTER_ADDR": "localhost", "MASTER_PORT": 29500},
        {"MASTER_ADDR": "localhost", "MASTER_PORT": 29500},
        {"RANK": 3},
    ],
    ids=["shell", "sbatch", "salloc", "one task", "pty", "world of one", "exported port", "RANK"],
)
def test_independent_processes_of_one_shell_stay_apart(scene, env):
    scene.start(f"{RANK} & {RANK} & {RANK} & wait", env)
    scene.spread(scene.pids(3))
    jobs = scene.jobs()
    assert [job.size for job in jobs] == [1, 1, 1]
    assert len({job.job_id for job in jobs}) == 3


def test_slurm_ids_and_names_are_the_schedulers(scene):
    scene.ranks({**srun(rank, 3), "SLURM_JOB_NAME": "llama-7b lr=1e-3"} for rank in (0, 1))
    job = scene.job()
    assert (job.job_id, job.name) == ("slurm-77.3", "llama-7b lr=1e-3")


LAUNCH = """
import os, subprocess
for rank in "01":
    env = dict(os.environ, **{name: rank for name in os.environ["RANK_NAMES"].split()})
    child = subprocess.Popen(["sleep", "300"], env=env)
    print(child.pid, file=open("pids", "a"))
child.wait()
"""


@pytest.mark.parametrize(
    ("program", "names", "env"),
    [
        ("deepspeed", "RANK LOCAL_RANK", {"WORLD_SIZE": 2, "LOCAL_SIZE": 2, "MASTER_PORT": 1}),
        ("accelerate", "RANK LOCAL_RANK", {"WORLD_SIZE": 2, "TORCHELASTIC_RUN_ID": "none"}),
        ("horovodrun", "OMPI_COMM_WORLD_RANK", {"OMPI_COMM_WORLD_SIZE": 2}),
    ],
)
def test_the_launcher_is_the_one_that_was_typed(scene, program, names, env):
    scene.script(program, LAUNCH, {"RANK_NAMES": names, **env})
    scene.spread(scene.pids(2))
    job = scene.job()
    assert (job.launcher, seats(job)) == (program, [(0, (0,)), (1, (1,))])


def test_hydra_ranks_are_grouped_by_their_proxy(scene):
    for first_gpu in (0, 2):
        scene.start(f"PMI_RANK=0 {RANK} & PMI_RANK=1 {RANK} & wait", {"PMI_SIZE": 2})
        scene.spread(scene.pids(2), first_gpu)
    assert [(job.launcher, job.gpus) for job in scene.jobs()] == [
        ("mpirun", (0, 1)),
        ("mpirun", (2, 3)),
    ]
