"""How much memory a job holds, how that has changed, and when it will run out."""

from dataclasses import dataclass
from typing import Annotated, NamedTuple

from msgspec import Meta


class RankMemory(NamedTuple):
    """The host memory of one worker, in bytes, without shared memory."""

    pid: int
    own: int
    children: int  # what its loader workers and other descendants add to that


@dataclass(frozen=True, slots=True)
class HostMemory:
    """The RAM that a job holds and the kernel cannot take back, so without the page cache."""

    time: float  # monotonic, of the reading
    used_bytes: int  # its ranks', its shared memory, and that of the script that forked its ranks
    free_bytes: int  # how much more it can take
    limit_bytes: int  # the size of what it would run out of first
    in_cgroup: bool = False  # that is a cgroup's limit, and not the node's memory
    shared_bytes: int = 0  # /dev/shm, and pinned memory
    ranks: Annotated[tuple[RankMemory, ...], Meta(max_length=4096)] = ()


class Level(NamedTuple):
    """What a job holds of the host's memory, or of one GPU's, at one time. In bytes."""

    used: int
    free: int
    shared: int = 0
    ranks: tuple[RankMemory, ...] = ()


class Stretch(NamedTuple):
    """The least and the most that a job held during some time."""

    start: float  # monotonic
    low: Level
    high: int


@dataclass(frozen=True, slots=True)
class Growth:
    """A steady rise in the least that a job holds."""

    first: Stretch
    last: Stretch  # the latest in which it rose
    scale: int  # of the stretches in which it shows
    rate: float  # bytes a second
    drain: float  # the same, for the fall in free memory, to which others may add

    @property
    def seconds(self) -> float:
        return self.last.start - self.first.start


@dataclass(frozen=True, slots=True)
class Trend:
    """The past of one kind of memory, in a fixed amount of room."""

    # The last few stretches at each scale, each scale twice as long as the one before.
    scales: tuple[tuple[Stretch, ...], ...] = ()
    counted: int = 0  # stretches of the shortest scale
    current: Stretch | None = None
    growth: Growth | None = None
    spurt: Growth | None = None  # on top of that: much faster, at a shorter scale
    stopped: Growth | None = None  # the last, while the job keeps what it took then
    pause: float = 0.0  # seconds; the longest after which growth has gone on
    tooth: int = 0  # bytes; the most that it has taken steadily and then given back
    rested_at: float = 0.0  # when the job was last not seen to make steps
    warned: bool = False  # of `growth`


@dataclass(frozen=True, slots=True)
class SavedMemory:
    """What outlasts a restart of the agent."""

    trends: tuple[tuple[str, Trend], ...] = ()  # by GPU's UUID; the host's has none
    counts_epochs: bool = False
