"""What the host withholds from a job: memory, CPU time and storage."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Memory:
    """Shares and rates are since the last look. None is unknown."""

    own_stall: float | None = None  # share of the time in which the job's cgroup waited for memory
    host_stall: float | None = None  # the same, for any task on the host
    limit_bytes: int | None = None  # the cgroup's limit, if the job has just run into it
    host_available: float | None = None  # share of the host's memory
    swapped_bytes: int = 0  # of the job's
    major_faults: float = 0.0  # a second: pages that the job had to fetch from disk or swap


@dataclass(frozen=True, slots=True)
class CpuLimit:
    """The CPU quota that throttles a job most."""

    cores: float
    throttled: float  # share of the scheduler's periods in which it ran out


@dataclass(frozen=True, slots=True)
class Mount:
    """A file system that a job uses."""

    device: str  # major:minor
    kind: str  # such as nfs4 or tmpfs
    path: str = ""  # as the job sees it
    shared_memory: bool = False  # it is /dev/shm
    written: bool = False  # the job has had a file on it open for writing
    blocked: bool = False
    free_bytes: int | None = None
    total_bytes: int | None = None


@dataclass(frozen=True, slots=True)
class Pressure:
    """One job's."""

    memory: Memory = Memory()
    cpu: CpuLimit | None = None
    mounts: tuple[Mount, ...] = ()
