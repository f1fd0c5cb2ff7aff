"""The job that a process belongs to, and the programs that launch jobs."""

from collections.abc import Mapping
from dataclasses import dataclass

from gpuwhy.collectors.digest import digest
from gpuwhy.collectors.jobs.processes import Process
from gpuwhy.collectors.jobs.procfs import Stat

# By the program of an ancestor. The outermost one is what the user typed.
LAUNCHERS = {
    **dict.fromkeys(("torchrun", "torch.distributed.run", "torch.distributed.launch"), "torchrun"),
    **dict.fromkeys(("accelerate", "accelerate.commands.launch"), "accelerate"),
    **dict.fromkeys(("deepspeed", "deepspeed.launcher.launch"), "deepspeed"),
    **dict.fromkeys(("mpirun", "mpiexec", "mpiexec.hydra", "hydra_pmi_proxy"), "mpirun"),
    **dict.fromkeys(("orterun", "orted", "prterun", "prted"), "mpirun"),
    "horovodrun": "horovodrun",
    "slurmstepd": "slurm",
}


@dataclass(frozen=True, slots=True)
class Identity:
    """The job that a process belongs to, and its rank in it."""

    job_id: str
    launcher: str
    name: str
    top: Stat  # the process that the launcher started: this one, or a script around it
    rank: int | None = None
    world_size: int | None = None
    orphaned: bool = False
    # The process that started this one from inside the job, and may be on a GPU itself.
    head: int | None = None
    head_rank: int | None = None  # set when the head is known to be a rank
    is_rank: bool = True  # also where its number is unknown


def make_job_id(env: Mapping[str, str], prefix: str, *parts: object) -> str:
    if "SLURM_JOB_ID" in env:
        prefix = f"slurm-{env['SLURM_JOB_ID']}"
    return f"{prefix}-{digest(*parts)}"


def scheduler_or_runtime(process: Process) -> str:
    if "SLURM_JOB_ID" in process.env:
        return "slurm"
    return process.container.runtime if process.container else "process"


def name_of(process: Process) -> str:
    in_pod = process.container and process.container.runtime == "kubernetes"
    pod = process.env.get("HOSTNAME") if in_pod else None
    return process.env.get("SLURM_JOB_NAME") or pod or process.name
