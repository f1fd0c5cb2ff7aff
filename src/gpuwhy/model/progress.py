"""How far a job has come, by what it prints."""

from dataclasses import dataclass
from typing import Literal

# Where its output stops: at a step well before the last, after the last, or after it says so.
Stage = Literal["mid_training", "last_step", "own_word"]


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


@dataclass(frozen=True, slots=True)
class Pace:
    """A job's progress as it is shown."""

    step: int | None = None
    total: int | None = None
    loss: float | None = None  # NaN during a divergence
    step_seconds: float | None = None

    @property
    def seconds_left(self) -> float | None:
        """Until `total`, which for many trainers is the end of an epoch."""
        if self.step is None or self.total is None or self.step_seconds is None:
            return None
        return max(self.total - self.step, 0) * self.step_seconds
