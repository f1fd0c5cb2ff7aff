"""What PyTorch records in its own memory: process groups, collectives and backward passes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta

from gpuwhy.model.stacks import Frame

Backend = Literal["nccl", "gloo"]
# Why a process's collectives are unknown. With TORCH_NCCL_BLOCKING_WAIT, none is seen to finish.
Unrecorded = Literal["", "ring_off", "unknown_layout", "no_permission", "torn", "blocking_wait"]
MismatchKind = Literal["operation", "size", "type"]
_Rank = Annotated[int, Meta(ge=0, le=2**20)]

# In these, every member must pass as many values as the others, and of one type.
SYMMETRIC = frozenset({"all_reduce", "all_gather", "broadcast", "reduce", "reduce_scatter"})


@dataclass(frozen=True, slots=True)
class Group:
    """A process group, as one of its members knows it."""

    backend: Backend
    name: str  # the same on all its members
    members: tuple[int, ...] = ()  # global ranks; empty where they are not recorded, as by Gloo
    default: bool = False  # every rank of the job is a member
    queued: int = 0  # the sequence number of the last collective that this member has queued
    # In place of evenly spaced `members`, between machines: the arguments of their `range`.
    spaced: tuple[_Rank, _Rank, Annotated[int, Meta(ge=1)]] | None = None

    @property
    def ranks(self) -> Sequence[int]:
        """Its members, however they are kept."""
        return range(*self.spaced) if self.spaced else self.members

    @property
    def first(self) -> int | None:
        """Groups of one name have no member in common, so this tells them apart."""
        return next(iter(self.ranks), None)


def world_size(groups: Iterable[Group]) -> int:
    """0 unless the default group's members are recorded."""
    return max((len(group.ranks) for group in groups if group.default), default=0)


@dataclass(frozen=True, slots=True)
class Collective:
    """One rank's call of a collective, a send or a receive."""

    backend: Backend
    group: str  # its name
    sequence: int  # the same on all members, except for a send or a receive
    operation: str  # in torch.distributed's words: all_reduce, barrier, send, recv and so on
    queued_at: float  # monotonic: when the host queued it, which may be long before the GPU ran it
    open: bool = True  # it has not finished
    values: int | None = None  # how many it was given, in all its tensors
    dtype: str = ""
    peer: int | None = None  # the global rank at the other end of a send or a receive
    timeout: float | None = None  # seconds after `queued_at` at which PyTorch ends the job
    location: Frame | None = None  # of the call, in the user's own code; DDP's own have none
    # It was queued with others, as by batch_isend_irecv. All are open until the last has finished.
    batched: bool = False

    @property
    def point_to_point(self) -> bool:
        return self.operation in ("send", "recv")

    @property
    def key(self) -> tuple[Backend, str, bool, int]:
        """What the members' calls of one collective have in common."""
        return self.backend, self.group, self.point_to_point, self.sequence

    def mismatch(self, other: "Collective") -> MismatchKind | None:
        """How another member's call with the same sequence number differs, where it must not."""
        if self.operation != other.operation:
            return "operation"
        if self.operation not in SYMMETRIC or None in (self.values, other.values):
            return None
        if self.values != other.values:
            return "size"
        return "type" if self.dtype != other.dtype else None


@dataclass(frozen=True, slots=True)
class Traffic:
    """What a rank has passed to collectives and sends of late, in `seconds`."""

    seconds: Annotated[float, Meta(ge=1e-9)]
    passed_bytes: float  # of the tensors that it gave them
    sent_bytes: float  # that leave it for those: an all-reduce sends nearly twice its tensor
    repeats: bool  # this is one round of calls that it makes over and over, not a mean
    span: float  # seconds, for which its records show that
    # Of the calls that send the most.
    backend: Backend
    operation: str
    dtype: str
    group_size: int

    @property
    def sent_rate(self) -> float:
        return self.sent_bytes / self.seconds


@dataclass(frozen=True, slots=True)
class TorchRecords:
    """What one process that has loaded PyTorch has recorded."""

    pid: int
    version: str = ""  # of PyTorch, such as 2.11
    backward_passes: int | None = None  # since it began
    unrecorded: Unrecorded = ""
    groups: tuple[Group, ...] = ()  # those that it has used
    # Oldest first. Only those that matter: the ones that have stayed open, its own side of those
    # that another rank has open, and its side of the first on which the ranks disagreed.
    collectives: tuple[Collective, ...] = ()
    late_seconds: float | None = None  # how long after its group's first rank it joins, of late
    traffic: Traffic | None = None  # of one rank of a job, as of the job's latest profile

    @property
    def oldest_open(self) -> Collective | None:
        """The host runs ahead of the GPU, so the later open ones only queue behind this."""
        return next((one for one in self.collectives if one.open), None)
