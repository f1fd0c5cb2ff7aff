"""Where the time of a job's step goes, and what would shorten it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, get_args

from gpuwhy.model.progress import UnitTime
from gpuwhy.model.stacks import Frame, ProcessStack

# `gpu` is the time in which a rank's GPU computes. In each of the others it does not.
Part = Literal["gpu", "input", "exchange", "waiting", "checkpoint", "host"]
PARTS: tuple[Part, ...] = get_args(Part)
LABELS: Mapping[Part, str] = {
    "gpu": "GPU computes",
    "input": "Waits for data",
    "exchange": "Exchanges data",
    "waiting": "Waits for ranks",
    "checkpoint": "Saves checkpoints",
    "host": "Other CPU work",
}
Shares = Mapping[Part, float]  # of a step: every part, adding up to 1
ExchangePath = Literal["nvlink", "pcie", "host", "network"]


@dataclass(frozen=True, slots=True)
class Advice:
    """Something that costs a job time, and what to try."""

    cause: str  # a code for programs
    problem: str  # a sentence, with its full stop
    change: str


@dataclass(frozen=True, slots=True)
class LostLine:
    """A line of the job's code that runs while its GPU has nothing to do."""

    location: Frame
    share: float  # of a step, on the rank that loses most there
    part: Part = "host"
    cause: str = "host_code"  # what the time goes to there
    ranks: tuple[int, ...] = ()  # that lose time there; empty where all do
    # The commonest there: a worker's first, if the rank waits for one, and then the rank's.
    stacks: tuple[ProcessStack, ...] = ()


@dataclass(frozen=True, slots=True)
class RankTime:
    """One rank's step."""

    pid: int
    rank: int | None
    gpus: tuple[int, ...]
    shares: Shares
    late_seconds: float | None = None  # at its collectives, after its group's first rank
    node: str = ""  # known only to the hub


@dataclass(frozen=True, slots=True)
class Exchange:
    """The data that a job's GPUs pass to one another."""

    path: ExchangePath
    share: float  # of a step, in which a rank's GPU does nothing else
    on_gpu: bool  # in NCCL's kernels, which utilisation counts as work
    advice: Advice  # whose `problem` gives the figures below in words
    step_bytes: float | None = None  # that a rank passes to collectives in a step
    rate: float | None = None  # bytes a second
    path_rate: float | None = None  # about the most that the path carries
    estimated: bool = False  # the share is worked out from the bytes and the path, not seen
    way: str = ""  # the path in words, such as "over NVLink"
    reason: str = ""  # how the path is known


@dataclass(frozen=True, slots=True)
class Neighbour:
    """Another job that computes on one of this job's GPUs."""

    gpu: int
    job_id: str
    user: str


@dataclass(frozen=True, slots=True)
class Breakdown:
    """What one profile of a job comes to."""

    wall_time: float  # Unix time, when it ended
    seconds: float  # for which the job was watched
    step: UnitTime | None
    shares: Shares  # the mean of the ranks'
    best_speedup: float | None  # if nothing were lost
    verdict: str  # may name a line, so it is the owner's to read
    advice: Advice  # the one thing to try; its cause is `already_fast` if there is none
    lines: tuple[LostLine, ...] = ()  # the costliest first
    ranks: tuple[RankTime, ...] = ()  # on this node
    exchange: Exchange | None = None
    neighbours: tuple[Neighbour, ...] = ()
    remarks: tuple[Advice, ...] = ()  # what else would help
    limits: tuple[str, ...] = ()  # what could not be seen, and why
