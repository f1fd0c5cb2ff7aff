"""How far a job has come and how fast it goes, by what it prints."""

import math
from dataclasses import replace

from gpuwhy.diagnosis.history.timing import Timing
from gpuwhy.model.progress import Divergence, Pace, Progress, Slowdown, Span, StoredLoss
from gpuwhy.model.saved import SavedProgress


class ProgressHistory:
    """A job's steps and loss. Times are the snapshots'.

    A log is followed afresh after a restart or a reload. What it said before is carried over.
    """

    def __init__(self) -> None:
        self.latest: Progress | None = None
        self.last_advance: float | None = None  # of training, or of any other real work
        self.diverged_since: float | None = None
        self.timing = Timing("step")
        self.trial_ended_at: float | None = None  # until the next one is seen to train
        self._now = self._window = self._resumed_at = 0.0
        self._read: Progress | None = None  # `latest`, with nothing carried over
        self._printed: Progress | None = None  # the same, without a stored loss
        self._stored: StoredLoss | None = None
        self._anchor: tuple[float, Progress] | None = None  # the arrival that the next is timed by
        self._counter: int | None = None  # whose steps are timed
        self._divergence: Divergence | None = None  # of the present run
        self._carried_divergence: Divergence | None = None
        # By counter, since a fresh reader may take another kind of line for the step at first.
        self._carried_timing: dict[int | None, Timing] = {}

    @property
    def usual_gap(self) -> float | None:
        return self.timing.usual_gap

    @property
    def step_seconds(self) -> float | None:
        return self.timing.seconds

    @property
    def usual_step_seconds(self) -> float | None:
        return self.timing.usual_seconds

    @property
    def slowdown(self) -> Slowdown | None:
        silence = self._now - (self.last_advance or self._resumed_at)
        return self.timing.slowdown(silence, self._window)

    def pace(self) -> Pace | None:
        latest = self.latest
        if latest is None or (latest.step, latest.loss, latest.divergence) == (None, None, None):
            return None
        loss = math.nan if latest.divergence else latest.loss
        return Pace(
            latest.step,
            latest.total,
            loss,
            self.step_seconds,
            run_step=latest.run_step,
            run_total=latest.run_total,
        )

    def save(self) -> SavedProgress:
        return SavedProgress(
            self.timing.save(), self._counter, self.latest, self._divergence, self.diverged_since
        )

    def restore(self, now: float, saved: SavedProgress) -> None:
        self.timing, self._counter = Timing("step", saved.timing), saved.counter
        self.latest, self._resumed_at = saved.latest, now
        self._divergence, self.diverged_since = saved.divergence, saved.diverged_since

    def begin_run(self) -> None:
        """All its processes are new, so where the last ones diverged is not to be carried over."""
        self._divergence = self._carried_divergence = self._stored = None
        if self._read is None:
            self.latest = self.diverged_since = None

    def begin_trial(self) -> None:
        """Its steps may be of another model, or of another batch size."""
        self.timing, self._carried_timing, self.trial_ended_at = Timing("step"), {}, None
        self._anchor = self._carried_divergence = None
        self.diverged_since = self.diverged_since and self._now

    def take_stored(self, loss: StoredLoss | None) -> None:
        """It stands in for a printed loss. It comes late, so it is no sign of life."""
        self._stored = loss or self._stored

    def update(self, now: float, progress: Progress | None, window: float) -> None:
        self._now, self._window, old = now, window, self._read
        progress = self._printed = progress or self._printed
        if progress and progress.has_loss:
            self._stored = None
        if stored := self._stored:
            progress = replace(
                progress or Progress(), loss=stored.value, divergence=stored.divergence
            )
        elif old and not progress:  # the stored loss was of the run before
            progress = Progress()
        if progress is None or progress is old:
            return
        self._read = progress
        if old is None or progress.moves < old.moves:  # the log is being followed afresh
            old = self._anchor = self.timing.last_arrival = None
            self._carried_divergence = self._divergence
            self._carried_timing = {self._counter: self.timing}
        if progress.trials != (old.trials if old else 0):
            self.trial_ended_at = now
        self._follow_loss(now, progress, old)
        if progress.step is not None and progress.counter != self._counter:
            self._counter = progress.counter
            self.timing = self._carried_timing.pop(self._counter, Timing("step"))
            self._anchor = self.timing.last_arrival = None
        if old is None:
            return
        if progress.moves > old.moves:
            self.last_advance = now
        if (progress.steps_made, progress.jumps) != (old.steps_made, old.jumps):
            self._arrive(now, progress)

    def _follow_loss(self, now: float, progress: Progress, old: Progress | None) -> None:
        carried, seen = self._carried_divergence, progress.divergence
        ended = old and old.divergence and not seen  # as a recording, which has no losses, shows it
        if ended or progress.loss is not None or (seen and seen.last_good):
            self._carried_divergence = None
        elif carried:
            reports = carried.reports + (seen.reports if seen else 0)
            of_one_mean = carried.of_one_mean and (not seen or seen.of_one_mean)
            divergence = replace(carried, reports=reports, of_one_mean=of_one_mean)
            progress = replace(progress, divergence=divergence)
        self.latest, self._divergence = progress, progress.divergence
        if progress.divergence is None:
            self.diverged_since = None
        elif self.diverged_since is None:
            self.diverged_since = now

    def _arrive(self, now: float, progress: Progress) -> None:
        self.timing.arrive(now)
        anchor, self._anchor = self._anchor, (now, progress)
        if anchor is None:
            return
        then, before = anchor
        span = Span(then, now - then, progress.steps_made - before.steps_made)
        if progress.jumps == before.jumps and span.units > 0 and span.seconds > 0:
            self.timing.add(span, progress.interruptions != before.interruptions, self._window)
