"""What the agent has learnt of a running job, in the form that outlasts a restart.

Times are monotonic, so they hold until the node reboots.
"""

from dataclasses import dataclass, field, replace

from gpuwhy.model.memory import SavedMemory
from gpuwhy.model.progress import Curve, Divergence, Progress, Slowdown, Span, Stage
from gpuwhy.model.stacks import Frame


@dataclass(frozen=True, slots=True)
class SavedTiming:
    """How long its steps, or its backward passes, take."""

    gaps: tuple[float, ...] = ()  # between the last arrivals of new ones
    arrivals: tuple[Span, ...] = ()
    normal: tuple[Span, ...] = ()  # the last stretches at its usual pace
    older: tuple[Span, ...] = ()  # an even sample of those before them
    older_weight: int = 1  # how many stretches each of those stands for
    slow: tuple[Span, ...] = ()  # the last stretches of the slowdown
    slowdown: Slowdown | None = None
    window: float = 0.0  # seconds; the diagnosis's, as these were measured

    def __post_init__(self) -> None:
        spans = (*self.arrivals, *self.normal, *self.older, *self.slow)
        if not all(span.units > 0 and span.seconds > 0 for span in spans):
            raise ValueError("a span is empty")
        if self.slowdown and not (self.slowdown.before > 0 and self.slowdown.now > 0):
            raise ValueError("a slowdown has no pace")


@dataclass(frozen=True, slots=True)
class SavedProgress:
    """What its output has said."""

    timing: SavedTiming = field(default_factory=SavedTiming)
    counter: int | None = None  # the kind of line whose steps were timed
    latest: Progress | None = None
    divergence: Divergence | None = None
    diverged_since: float | None = None


@dataclass(frozen=True, slots=True)
class SavedJob:
    """One run of a job. A later run may have its id, but none of its processes."""

    job_id: str
    user: str
    pids: tuple[int, ...]
    progress: SavedProgress = field(default_factory=SavedProgress)
    passes: SavedTiming = field(default_factory=SavedTiming)
    # The longest pause that it came back from, by line. None stands for any line.
    pauses: tuple[tuple[Frame | None, float], ...] = ()
    has_moved: bool = False
    curve: Curve = field(default_factory=Curve)
    last_computed: float | None = None
    made_steps: bool = False
    made_backward_pass: bool = False
    seen_training: bool = False
    seen_serving: bool = False
    used_nvlink: bool = False
    finished: Stage | None = None  # what its output said of its end
    finished_at: float = 0.0
    memory: SavedMemory = field(default_factory=SavedMemory)

    def outdated(self) -> "SavedJob":
        """After a long absence: with what is usual for the job, but not how it was doing then."""
        timing, passes = (
            replace(one, arrivals=(), slow=(), slowdown=None)
            for one in (self.progress.timing, self.passes)
        )
        progress = replace(self.progress, timing=timing, latest=None)
        return replace(self, progress=progress, passes=passes)
