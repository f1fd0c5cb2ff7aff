"""What logs and the driver report: parsed fields. Only a failure keeps any of its line's words."""

from dataclasses import dataclass
from typing import Literal

from gpuwhy.model.stacks import Frame

EventKind = Literal["stall", "error", "failure", "notice"]
PatternKind = Literal["stall", "error", "progress"]
Library = Literal[
    "horovod",
    "pytorch",
    "nccl",
    "gloo",
    "ucx",
    "xla",
    "python",
    "launcher",
    "slurm",
    "shell",
    "kernel",
    "nvml",
    "custom",
]
EventCode = Literal[
    # Stalls.
    "horovod_stall",
    "watchdog_timeout",
    "watchdog_stuck",
    "dump_signal",
    "desync",
    "monitored_barrier",
    "gloo_timeout",
    "store_barrier",
    "store_timeout",
    "unique_id_timeout",
    "rendezvous_timeout",
    # A job's faults.
    "out_of_memory",
    "cuda_error",
    "nccl_error",
    "network_error",
    "peer_closed",
    "shared_memory",
    "duplicate_gpu",
    "mismatched_collective",
    # The node's faults.
    "xid",
    "sxid",
    "gpu_off_bus",
    "iommu_fault",
    # Failures. `detail` is the reason, where the text gives one; `fatal`, that it ends a process.
    "exception",
    "crash",  # a process's own report of the signal that ends it: exit_code
    "exit",  # its launcher's report: exit_code
    "stop",  # the job was told to end
    "complaint",  # anything else that can explain a death
    # Notices. `reporting_ranks` holds the rank that each is about.
    "rank_identity",  # NCCL's Init COMPLETE: world_size, pid, pci_bus_id
    "transport",  # detail: p2p, shm, socket, ib or net
    "p2p_disabled",
    "made_steps",  # before the log was followed
    "rank_exit",  # torchrun's table: exit_code; detail is root_cause for the one it blames
    "outside_collective",  # by its own counters, this rank had not entered the stuck collective
    "rank_stopped",  # torchrun signals this pid; detail is forced for SIGKILL
    "went_on",  # the job has survived all that this file has reported
    "recovered",  # this incident is over
    "log_ended",  # there is no more to read; detail is a `Finish`, where the job did finish
    # A pattern from the configuration; detail is its name.
    "custom",
]

# The Xids that both the parser and the diagnosis treat apart.
OFF_THE_BUS_XID = 79
RECOVERY_XID = 154
NVLINK5_XIDS = range(144, 151)
HARMLESS = "harmless"  # the detail of one of those for which NVIDIA's catalogue has no step at all

# As Linux numbers them, wherever its log is read.
SIGNALS = {
    "SIGHUP": 1,
    "SIGINT": 2,
    "SIGQUIT": 3,
    "SIGILL": 4,
    "SIGTRAP": 5,
    "SIGABRT": 6,
    "SIGBUS": 7,
    "SIGFPE": 8,
    "SIGKILL": 9,
    "SIGUSR1": 10,
    "SIGSEGV": 11,
    "SIGUSR2": 12,
    "SIGPIPE": 13,
    "SIGTERM": 15,
    "SIGXCPU": 24,
}
STOP_SIGNALS = {1: "hangup", 2: "interrupted", 15: "terminated"}  # and the reason that each gives


def signal_of_status(status: int | None) -> int | None:
    """From minus a signal, or from the 128 more than it that handlers and shells pass on."""
    status = status or 0
    return -status if status < 0 else status - 128 if 128 < status < 160 else None


@dataclass(frozen=True, slots=True)
class GpuMemory:
    """What PyTorch says of a GPU as it runs out of memory there, in bytes."""

    requested: int
    total: int
    free: int
    allocated: int  # to this process's tensors
    unused: int  # that PyTorch has reserved besides
    own: int | None = None  # all that this process has, with its context and NCCL's buffers
    other_pid: int | None = None  # of the other process that has most
    other_bytes: int = 0


@dataclass(frozen=True, slots=True)
class PortHolder:
    """Who listens on a port. Only the user is named of a process that is somebody else's."""

    user: str
    pid: int | None = None
    program: str = ""


@dataclass(frozen=True, slots=True)
class Event:
    """One message. Messages that continue or echo one another share an `incident`."""

    kind: EventKind
    library: Library
    code: EventCode
    incident: str = ""  # opaque, compared within a job, and holding no text from the log
    detail: str = ""  # from a fixed vocabulary or the configuration, never copied from the log
    missing_ranks: tuple[int, ...] = ()  # global ranks that the text calls missing
    reporting_ranks: tuple[int, ...] = ()
    ready_ranks: tuple[int, ...] = ()  # ranks that the text says have arrived
    world_size: int | None = None
    subgroup: bool = False  # the wait involves only some of the job's ranks
    reporters_hidden: bool = False  # the launcher folded other ranks' copies of this message
    fatal: bool = False  # a timeout that ends the job; or an SXid or NVLink Xid marked fatal
    startup: bool = False  # a wait before the first collective
    waited_seconds: float | None = None
    repeat_seconds: float | None = None  # how often the warning recurs while the wait lasts
    operation: str = ""  # the collective's type, such as ALLREDUCE
    sequence: int | None = None
    exit_code: int | None = None
    xid: int | None = None
    sxid: int | None = None
    pci_bus_id: str = ""  # as sysfs spells it: 0000:1a:00.0
    pid: int | None = None
    timestamp: str = ""  # the digits of the log's own time, where it gives one
    file: str = ""
    line: int | None = None
    job_id: str = ""
    past: bool = False  # logged in this boot, but before the agent first looked
    # Numbers that are ranks only under some launchers.
    local_rank: int | None = None
    tasks: tuple[int, ...] = ()  # srun's
    exception: str = ""  # the type; in a chain, of the one that explains the rest
    raised_as: str = ""  # the last type in that chain, if it is another
    raised_from: str = ""  # or the first, where this one only says the same better
    mistake: str = ""  # a common one, by its cause in the catalogue
    port: int | None = None  # that was in use
    port_holder: PortHolder | None = None
    gpu_memory: GpuMemory | None = None
    location: Frame | None = None
    # The log's own words. They are never recorded, and no rule's verdict depends on them.
    message: str = ""  # the exception's, cut short and masked
    chained_message: str = ""  # of `raised_as` or `raised_from`
    subject: str = ""  # the host, server, device or process that the line names


@dataclass(frozen=True, slots=True)
class UserPattern:
    """A stall, error or progress message that the operator has described."""

    name: str
    kind: PatternKind
    contains: str  # literal text that every such line holds
    regex: str | None = None  # must match too; may capture ranks, or the step, total and loss
