"""Jobs, their processes, and how much of their output is in view."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Literal

from msgspec import Meta

from gpuwhy.model.events import signal_of_status
from gpuwhy.model.progress import Progress, Stage


@dataclass(frozen=True, slots=True)
class Worker:
    """One process of a job: it is on a GPU, or is a rank that has not reached one yet."""

    pid: int
    rank: int | None  # global; None where the launcher gives none
    gpus: Annotated[tuple[int, ...], Meta(max_length=256)]  # without its stray contexts
    gpu_memory_bytes: int | None = None
    cpu_cores: float | None = None  # its own threads, since the last look
    children_cpu_cores: float | None = None  # data loaders, compilers
    io_rate: float | None = None  # bytes a second, read and written
    in_disk_wait: bool = False
    orphaned: bool = False  # it is a rank whose parent has exited
    node: str = ""  # known only to the hub


@dataclass(frozen=True, slots=True)
class Exit:
    """The end of one of a job's workers."""

    pid: int
    rank: int | None
    time: float  # of the first snapshot without it
    status: int | None = None  # its exit code, or minus its signal; None if it could not be seen
    expected: bool = False  # its parent carries on: a pool that closes, or torchrun that restarts

    @property
    def signal(self) -> int | None:
        return signal_of_status(self.status)


@dataclass(frozen=True, slots=True)
class JobSetup:
    """What a job was started with."""

    # Listed variables only. None when the environment could not be read.
    nccl_settings: Mapping[str, str] | None = field(default_factory=dict)
    shm_bytes: int | None = None
    memlock_bytes: int | None = None  # -1 is unlimited


@dataclass(frozen=True, slots=True)
class JobLabels:
    """What Slurm or Kubernetes says of a job. Empty where it does not apply."""

    account: str = ""
    partition: str = ""
    pod: str = ""
    namespace: str = ""
    container: str = ""


@dataclass(frozen=True, slots=True)
class Holder:
    """Whom a GPU's time is booked to: a job, or an allocation that has no process on any GPU."""

    job_id: str
    user: str
    name: str
    labels: JobLabels


UnusedKind = Literal["held", "allocated"]  # a job has a process on the GPU, or has none


@dataclass(frozen=True, slots=True)
class UnusedGpu:
    """A GPU that is somebody's, and has done no work for this long."""

    gpu: int
    kind: UnusedKind
    holder: Holder
    seconds: Annotated[float, Meta(ge=0, le=1e9)]


# With whom a job's processes are seen to meet: nobody, one another, or processes on other hosts.
Links = Literal["", "local", "remote"]


@dataclass(frozen=True, slots=True)
class Job:
    """The processes on this node that were launched together to work on GPUs."""

    job_id: str
    user: str
    launcher: str  # torchrun, mpirun, horovodrun, slurm, spawn, kubernetes, docker, process, ...
    workers: Annotated[tuple[Worker, ...], Meta(max_length=4096)]
    name: str = ""  # the scheduler's name for it, or the program's; never its arguments
    world_size: Annotated[int, Meta(ge=0, le=10**7)] | None = None  # ranks on all nodes
    cpu_seconds: float = 0.0  # since the agent first saw it
    setup: JobSetup = field(default_factory=JobSetup)
    labels: JobLabels = field(default_factory=JobLabels)
    on_demand: bool = False  # a notebook or a server, which idles between requests
    listens: bool = False  # it has a TCP port open, and is no distributed launch
    oom_kills: int = 0  # in its cgroups, by any out-of-memory killer, since it was first seen
    exits: tuple[Exit, ...] = ()  # since it last replaced a worker
    had_gpu: bool = True  # False while none of its processes has been seen on one
    # Unix time, by its node's clock. It tells the hub one run from the next, where PIDs are hidden.
    started: float | None = field(default=None, compare=False)
    links: Links = ""  # read only where it `may_be_no_group`

    @property
    def holder(self) -> Holder:
        return Holder(self.job_id, self.user, self.name, self.labels)

    @property
    def gpus(self) -> tuple[int, ...]:
        return tuple(sorted({gpu for worker in self.workers for gpu in worker.gpus}))

    @property
    def gpu_count(self) -> int:
        """Each node numbers its own."""
        return len({(worker.node, gpu) for worker in self.workers for gpu in worker.gpus})

    @property
    def is_trial(self) -> bool:
        """A pool's worker. An error in the log that it shares may be another trial's."""
        return self.launcher == "pool"

    @property
    def may_be_no_group(self) -> bool:
        """`srun` and `multiprocessing` start ranks and independent trials alike."""
        return self.launcher in ("slurm", "spawn") and self.size > 1

    @property
    def may_have_unknown_ranks(self) -> bool:
        """`mp.spawn` tells of none on other nodes, and so numbers its own from 0 on each."""
        return self.launcher == "spawn" and not self.world_size

    @property
    def size(self) -> int:
        """Ranks on all nodes, as far as is known."""
        return max(self.world_size or 0, len(self.workers))


@dataclass(frozen=True, slots=True)
class JobFile:
    """A file that a job may be writing to. Only `jobs.access.open_output` may open it."""

    job_id: str
    kind: Literal["descriptor", "named", "container"]
    path: str  # what to open, such as /proc/12/fd/2
    name: str  # what a person calls it, such as /home/ada/train.log
    pid: int  # the process that holds or names it
    uid: int  # the job's user
    job_started: float  # Unix time
    appending: bool = False  # it may hold an earlier run: O_APPEND, or held by an older script
    stderr_of: tuple[int, ...] = ()  # the workers whose standard error ends here
    pool: int | None = None  # for a trial, the PID of the process that runs its pool


@dataclass(frozen=True, slots=True)
class JobLog:
    """The output of a job, where at least one of its files is being followed."""

    files: tuple[str, ...]
    progress_bytes: int = 0  # rises when the job writes anything but stall and fault messages
    stderr_of: tuple[int, ...] = ()  # the PIDs of the workers for which that holds
    progress: Progress | None = None
    stage: Stage | None = None


def slurm_number(job_id: str) -> str:
    """`4711`, of `slurm-4711.0` or `slurm-4711-3f2a`. Empty if the job is not Slurm's."""
    return found[1] if (found := re.match(r"slurm-([0-9]+)(?:[-.]|$)", job_id)) else ""


def is_called(typed: str, job_id: str, name: str = "") -> bool:
    """Whether this job is meant: by its id, its name, or Slurm's number for it or its step."""
    short = typed.removeprefix("slurm-")
    return bool(short) and (
        job_id in (typed, f"slurm-{short}") or typed == name or short == slurm_number(job_id)
    )
