"""The only variables that are kept of a job's environment, and which of them give its rank."""

import re
from collections.abc import Mapping
from typing import NamedTuple

MAX_BYTES = 2 << 20

_COUNT = re.compile(r"\d{1,7}")
_ID = re.compile(r"\d{1,10}")
_SWITCH = re.compile(r"-?\d{1,12}")
_DISTANCE = re.compile(r"(?i)\d|LOC|NVL|NVB|PIX|PXB|PXN|PHB|SYS")
_DEVICES = re.compile(r"[\^=]{0,2}[\w.:]{1,15}(,[\w.:]{1,15}){0,31}")
_CHOICES = re.compile(r"[A-Za-z\d^]{1,15}([,:;][A-Za-z\d^]{1,15}){0,15}")
_NAME = re.compile(r"[\w.+-]{1,63}")
_PATH = re.compile(r"[^\x00-\x1f]{1,1024}")

# Shown in findings.
NCCL_SETTINGS = {
    "NCCL_ALGO": _CHOICES,
    "NCCL_CUMEM_ENABLE": _SWITCH,
    "NCCL_CUMEM_HOST_ENABLE": _SWITCH,
    "NCCL_DEBUG": re.compile(r"(?i)VERSION|WARN|INFO|ABORT|TRACE"),
    "NCCL_IB_DISABLE": _SWITCH,
    "NCCL_IB_HCA": _DEVICES,
    "NCCL_IGNORE_DISABLED_P2P": _SWITCH,
    "NCCL_MAX_NCHANNELS": _SWITCH,
    "NCCL_NET": re.compile(r"(?i)Socket|IB|IBext(_v\d+)?|UCX|OFI|(AWS )?Libfabric|FasTrak|gIB"),
    "NCCL_NET_GDR_LEVEL": _DISTANCE,
    "NCCL_NVLS_ENABLE": _SWITCH,
    "NCCL_P2P_DISABLE": _SWITCH,
    "NCCL_P2P_LEVEL": _DISTANCE,
    "NCCL_PROTO": _CHOICES,
    "NCCL_SHM_DISABLE": _SWITCH,
    "NCCL_SOCKET_IFNAME": _DEVICES,
    "CUDA_LAUNCH_BLOCKING": _SWITCH,
}

_RANKS = """
    RANK LOCAL_RANK NODE_RANK WORLD_SIZE LOCAL_WORLD_SIZE LOCAL_SIZE MASTER_PORT
    HOROVOD_RANK HOROVOD_SIZE HOROVOD_GLOO_RENDEZVOUS_PORT
    OMPI_COMM_WORLD_RANK OMPI_COMM_WORLD_SIZE MV2_COMM_WORLD_RANK MV2_COMM_WORLD_SIZE
    OMPI_COMM_WORLD_LOCAL_SIZE PMI_RANK PMI_SIZE MPI_LOCALRANKID
    SLURM_PROCID SLURM_NTASKS SLURM_STEP_NUM_TASKS
"""
RANK_VARIABLES = frozenset(_RANKS.split())
_COUNTS = f"""
    {_RANKS} SLURM_PTY_PORT SLURM_SRUN_COMM_PORT SYSTEMD_EXEC_PID
    TORCHELASTIC_MAX_RESTARTS TORCHELASTIC_RESTART_COUNT
"""
# These only ever go into the hash in a job_id.
_HASHED = """
    MASTER_ADDR TORCHELASTIC_RUN_ID TORCHELASTIC_ERROR_FILE HOROVOD_GLOO_RENDEZVOUS_ADDR
    PMIX_NAMESPACE OMPI_MCA_ess_base_jobid INVOCATION_ID
    PET_RDZV_BACKEND PET_RDZV_ENDPOINT PET_RDZV_ID PET_MASTER_ADDR PET_MASTER_PORT
"""
SHAPES = {
    **NCCL_SETTINGS,
    **dict.fromkeys(_COUNTS.split(), _COUNT),
    **dict.fromkeys(_HASHED.split(), _PATH),
    "SLURM_JOB_ID": _ID,
    "SLURM_STEP_ID": _ID,
    "SLURM_JOB_NAME": re.compile(r"[\w.+-][\w.+=, -]{0,62}"),  # as in `sweep lr=1e-3`
    "SLURM_JOB_ACCOUNT": _NAME,
    "SLURM_JOB_PARTITION": _NAME,
    **dict.fromkeys(("SLURM_JOB_GPUS", "SLURM_STEP_GPUS"), re.compile(r"\d{1,3}(,\d{1,3}){0,255}")),
    "HOSTNAME": _NAME,
    "PET_NNODES": re.compile(r"[\d:]{1,15}"),
    "PET_NPROC_PER_NODE": _NAME,
    "CUDA_VISIBLE_DEVICES": re.compile(r"[\w,/-]{0,1024}"),
    "NCCL_DEBUG_FILE": _PATH,
}
_WANTED = {name.encode(): name for name in SHAPES}
_FIRST_SPECIAL_STEP = 0xFFFFFFF0  # Slurm's batch, extern and interactive steps


def parse_environment(block: bytes) -> Mapping[str, str]:
    kept: dict[str, str] = {}
    # What follows the last NUL was cut by the limit. Of two entries, getenv returns the first.
    for entry in reversed(block.split(b"\0")[:-1]):
        key, _, raw = entry.partition(b"=")
        if name := _WANTED.get(key):
            shape = SHAPES[name]
            value = raw.decode(errors="surrogateescape")
            if shape.fullmatch(value) and (shape is _PATH or value.isascii()):
                kept[name] = value
    return kept


class RankVariables(NamedTuple):
    """The variables that hold the rank and the world size under one launcher."""

    launcher: str
    rank: str
    size: str


TORCH = RankVariables("torchrun", "RANK", "WORLD_SIZE")
HOROVOD = RankVariables("horovodrun", "HOROVOD_RANK", "HOROVOD_SIZE")
_OPEN_MPI = RankVariables("mpirun", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE")
_MVAPICH = RankVariables("mpirun", "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE")
_PMI = RankVariables("mpirun", "PMI_RANK", "PMI_SIZE")
_SRUN = RankVariables("slurm", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS")
_OLD_SRUN = RankVariables("slurm", "SLURM_PROCID", "SLURM_NTASKS")
LIGHTNING = RankVariables(
    "lightning", "LOCAL_RANK", "WORLD_SIZE"
)  # the first node's ranks are global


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


def rank_variables(env: Mapping[str, str]) -> RankVariables | None:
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


def place(env: Mapping[str, str], scheme: RankVariables) -> tuple[str | None, ...]:
    names = (scheme.rank, scheme.size, "LOCAL_RANK", "TORCHELASTIC_RUN_ID", "SLURM_STEP_ID")
    return tuple(env.get(name) for name in names)
