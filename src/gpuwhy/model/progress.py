"""How far a job has come, by what it prints and by its count of backward passes."""

from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta

# Where its output stops: at a step well before the last, after the last, or after it says so.
# `early_word` is such a word well before the last step: an early stop, or a batch script's `echo`.
# `last_count` is a last step that may be only the first epoch's, as no epoch has been named.
Stage = Literal["mid_training", "last_step", "last_count", "own_word", "early_word"]
AT_THE_TOTAL: tuple[Stage, ...] = ("last_step", "last_count")
# A step may hold any number of backward passes, so the one is never called the other.
Unit = Literal["step", "backward pass"]


@dataclass(frozen=True, slots=True)
class Point:
    """A place in training, as far as the log gives it."""

    step: int | None = None
    epoch: float | None = None


@dataclass(frozen=True, slots=True)
class Divergence:
    """The losses that have not been finite, since the last one that was."""

    first: Point
    last_good: Point | None = None
    reports: int = 1
    masked: bool = False  # printed as 0 beside a NaN gradient norm, as Hugging Face's Trainer does
    source: str = ""  # where they were read, if not in the job's output
    of_one_mean: bool = False  # all are one epoch's running mean, which a single batch can spoil


@dataclass(frozen=True, slots=True)
class StoredLoss:
    """The loss that a job writes to a file of its metrics, such as TensorBoard's."""

    value: float | None = None  # the last one; None during a divergence
    divergence: Divergence | None = None


@dataclass(frozen=True, slots=True)
class Throughput:
    """The rate of work that a job prints, such as its tokens a second."""

    kind: int  # changes when another of its figures is read
    value: Annotated[float, Meta(gt=0)]
    resolution: float  # what its last printed digit stands for
    reports: int = 1  # polls in which it was printed


@dataclass(frozen=True, slots=True)
class Progress:
    """What a job's output says of its training. The counts rise while the output is followed."""

    step: int | None = None
    total: int | None = None
    loss: float | None = None  # the last one; None during a divergence
    divergence: Divergence | None = None
    counter: int = 0  # changes when the steps come from another kind of line, as in a new phase
    steps_made: int = 0
    jumps: int = 0  # the step moved by an unknown amount: a restart, or a new epoch
    interruptions: int = 0  # other work came between steps, such as an evaluation
    moves: int = 0  # polls in which any real work was reported
    throughput: Throughput | None = None
    trials: int = 0  # rises when a trial ends or another begins, in the same processes
    # `step` and `total` over all its epochs. None where the output does not say when it ends.
    run_step: int | None = None
    run_total: int | None = None

    @property
    def has_loss(self) -> bool:
        return self.loss is not None or self.divergence is not None


@dataclass(frozen=True, slots=True)
class Pace:
    """A job's progress as it is shown."""

    step: int | None = None
    total: int | None = None
    loss: float | None = None  # NaN during a divergence
    step_seconds: float | None = None
    backward_passes: int | None = None  # of the rank that has made most
    backward_pass_seconds: float | None = None
    run_step: int | None = None  # as in `Progress`
    run_total: int | None = None

    @property
    def seconds_left(self) -> float | None:
        """Until `total`, which for many trainers is the end of an epoch."""
        return self._seconds_between(self.step, self.total)

    @property
    def run_seconds_left(self) -> float | None:
        return self._seconds_between(self.run_step, self.run_total)

    def _seconds_between(self, step: int | None, total: int | None) -> float | None:
        if step is None or total is None or self.step_seconds is None:
            return None
        return max(total - step, 0) * self.step_seconds


class UnitTime(NamedTuple):
    """The recent time from one step, or one backward pass, to the next."""

    seconds: float
    unit: Unit


class Load(NamedTuple):
    """How much work a job was doing: its printed throughput, and the use of its GPUs."""

    kind: int  # of the throughput
    throughput: float
    utilization: float | None


class Span(NamedTuple):
    """Some steps or backward passes, and the time that they took."""

    start: float
    seconds: float
    units: int
    load: Load | None = None  # at its end

    @property
    def unit_seconds(self) -> float:
        return self.seconds / self.units


@dataclass(frozen=True, slots=True)
class Slowdown:
    """Steps or backward passes have stayed slower than the job's usual."""

    before: float  # seconds each
    now: float
    since: float
    lost_seconds: float  # beyond what they would have taken before
    unit: Unit = "step"

    @property
    def units(self) -> str:
        return "steps" if self.unit == "step" else "backward passes"


class CurvePoint(NamedTuple):
    """A job's pace and loss at one time."""

    time: float  # monotonic
    step: int | None
    step_seconds: float | None
    backward_pass_seconds: float | None
    loss: float | None
    diverged: bool  # the loss was NaN or infinite, here or since the point before


@dataclass(frozen=True, slots=True)
class Curve:
    """A job's pace and loss since it was first seen, for the status page's charts."""

    points: tuple[CurvePoint, ...] = ()
    spacing: float = 1.0  # seconds
    shown: str = ""  # the last step and loss, as text since NaN equals nothing
    shown_at: float | None = None  # None after a restart of the agent, whose gap is no wait
    waits: tuple[float, ...] = ()  # the last few between two of those, which thinning hides
