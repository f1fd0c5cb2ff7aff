"""The variables in which launchers tell a process its rank."""

from collections.abc import Mapping
from typing import NamedTuple

_FIRST_SPECIAL_STEP = 0xFFFFFFF0  # Slurm's batch, extern and interactive steps


class Scheme(NamedTuple):
    """The variables that hold the rank and the world size under one launcher."""

    launcher: str
    rank: str
    size: str


TORCH = Scheme("torchrun", "RANK", "WORLD_SIZE")
HOROVOD = Scheme("horovodrun", "HOROVOD_RANK", "HOROVOD_SIZE")
_OPEN_MPI = Scheme("mpirun", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE")
_MVAPICH = Scheme("mpirun", "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE")
_PMI = Scheme("mpirun", "PMI_RANK", "PMI_SIZE")
_SRUN = Scheme("slurm", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS")
_OLD_SRUN = Scheme("slurm", "SLURM_PROCID", "SLURM_NTASKS")
LIGHTNING = Scheme("lightning", "LOCAL_RANK", "WORLD_SIZE")  # the first node's ranks are global


def integer(env: Mapping[str, str], name: str) -> int | None:
    return int(env[name]) if name in env else None


def local_size(env: Mapping[str, str]) -> int | None:
    """How many ranks the launcher has put on this node."""
    names = ("LOCAL_WORLD_SIZE", "LOCAL_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE")
    return next((int(env[name]) for name in names if name in env), None)


def is_step(env: Mapping[str, str]) -> bool:
    """Started by srun as a task. Batch scripts and interactive shells have its variables too."""
    step = integer(env, "SLURM_STEP_ID")
    is_task = step is not None and step < _FIRST_SPECIAL_STEP and "SLURM_PTY_PORT" not in env
    return is_task and "SLURM_JOB_ID" in env


def scheme_of(env: Mapping[str, str]) -> Scheme | None:
    """The innermost launcher's variables: the outer one's are inherited."""
    schemes = [TORCH, HOROVOD, _OPEN_MPI, _MVAPICH]
    if "MPI_LOCALRANKID" in env:  # Hydra; srun sets PMI_RANK too
        schemes.append(_PMI)
    if is_step(env):
        schemes.append(_SRUN if _SRUN.size in env else _OLD_SRUN)
    given = [scheme for scheme in (*schemes, _PMI, LIGHTNING) if scheme.rank in env]
    if TORCH in given and "TORCHELASTIC_RUN_ID" in env:
        return TORCH
    given.sort(key=lambda scheme: (integer(env, scheme.size) or 0) < 2)
    return given[0] if given and given[0].size in env else None


def place(env: Mapping[str, str], scheme: Scheme) -> tuple[str | None, ...]:
    names = (scheme.rank, scheme.size, "LOCAL_RANK", "TORCHELASTIC_RUN_ID", "SLURM_STEP_ID")
    return tuple(env.get(name) for name in names)
