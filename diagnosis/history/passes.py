"""Signs of life and a pace from PyTorch's count of backward passes, which needs no log."""

import math
from collections.abc import Collection, Mapping

from gpuwhy.diagnosis.history.timing import Timing, is_pause
from gpuwhy.model.collectives import TorchRecords
from gpuwhy.model.progress import Slowdown, Span
from gpuwhy.model.saved import SavedTiming

_LEAST_TRAINING = 1 / 6  # windows between two pauses; with less, waiting is the job's rhythm


class PassHistory:
    """Each rank's count. The job's is the highest, as ranks make their passes side by side."""

    def __init__(self) -> None:
        self.counts: Mapping[int, int] = {}  # by pid: the last that could be read
        self.risen: Collection[int] = ()  # the pids whose count rose in the last snapshot
        self.total: int | None = None  # falls only when the ranks that made them are all gone
        self.last_advance: float | None = None  # of any rank
        self.timing = Timing("backward pass")
        self._anchor: tuple[float, int] | None = None  # the arrival that the next is timed by
        self._now = self._window = self._resumed_at = 0.0
        self._pause_ended = -math.inf

    @property
    def slowdown(self) -> Slowdown | None:
        silence = self._now - (self.last_advance or self._resumed_at)
        return self.timing.slowdown(silence, self._window)

    def restore(self, now: float, saved: SavedTiming) -> None:
        self.timing, self._resumed_at = Timing("backward pass", saved), now

    def begin_run(self) -> None:
        """New processes may train another model, or accumulate otherwise."""
        self.timing, self.total = Timing("backward pass"), None

    def begin_trial(self) -> None:
        self.timing, self._anchor = Timing("backward pass"), None

    def update(
        self, now: float, pids: Collection[int], records: Mapping[int, TorchRecords], window: float
    ) -> None:
        self._now, self._window, old = now, window, self.counts
        read = {pid: n for pid, one in records.items() if (n := one.backward_passes) is not None}
        counts = self.counts = {pid: n for pid, n in {**old, **read}.items() if pid in pids}
        self.risen = {pid for pid, count in counts.items() if count > old.get(pid, count)}
        if self.risen:
            self.last_advance = now
        if not counts:
            return
        if any(old.values()) and not any(0 < n <= counts.get(pid, 0) for pid, n in old.items()):
            self.begin_run()
        highest = max(counts.values())
        self.total = max(self.total or 0, highest)
        if counts.keys() != old.keys() or any(counts[pid] < n for pid, n in old.items()):
            self._anchor = self.timing.last_arrival = None
        elif highest > max(old.values()):
            self._arrive(now, highest)

    def _arrive(self, now: float, count: int) -> None:
        anchor, self._anchor, gap = self._anchor, (now, count), self.timing.usual_gap
        self.timing.arrive(now)
        if anchor is None or now <= anchor[0]:
            return
        span = Span(anchor[0], now - anchor[0], count - anchor[1])
        # No line tells of an evaluation or a checkpoint: the count just stands for a while.
        interrupted = False
        if is_pause(span.seconds, gap, self._window):
            interrupted = span.start - self._pause_ended >= _LEAST_TRAINING * self._window
            self._pause_ended = now
        self.timing.add(span, interrupted, self._window)
