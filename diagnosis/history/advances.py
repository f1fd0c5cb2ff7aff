"""When a job's steps and backward passes came, and the pauses between them that idled its GPUs."""

from collections import deque
from typing import NamedTuple

from gpuwhy.diagnosis.history.series import Series
from gpuwhy.model.progress import Unit

_SHORTEST_PAUSE = 1 / 12  # windows
_USUAL_GAPS = 2.5  # that a pause outlasts
_FEWEST_UNITS = 5  # that are timed by themselves


class Pause(NamedTuple):
    """A time without an advance, which the job came back from."""

    start: float
    end: float
    idle_seconds: float  # in which none of its GPUs computed, as they do in an evaluation


class Advances:
    """A job's usual pace leaves its pauses out, but a share of its time must not."""

    def __init__(self) -> None:
        self.pauses: deque[Pause] = deque(maxlen=512)
        self.paused = False  # it is overdue now
        self.idle_seconds = 0.0  # since its last advance
        self._counts: dict[Unit, Series[tuple[float, int]]] = {}
        self.first: float | None = None
        self._last = self._now = 0.0

    def update(
        self, now: float, advanced: bool, computes: bool, usual_gap: float | None, window: float
    ) -> None:
        elapsed, self._now = now - self._now, now
        if self.first is None:
            self.first, self._last = now if advanced else None, now
        elif advanced:
            if self.paused:
                self.pauses.append(Pause(self._last, now, self.idle_seconds))
            self._last, self.paused, self.idle_seconds = now, False, 0.0
        else:
            self.idle_seconds += elapsed * (not computes)
            longest = max(_USUAL_GAPS * (usual_gap or float("inf")), _SHORTEST_PAUSE * window)
            self.paused = now - self._last > longest

    def count(self, now: float, unit: Unit, total: int | None, keep: float) -> None:
        counts = self._counts.setdefault(unit, Series())
        if total and not (counts.last and counts.last[1] == total):
            counts.append(now, (now, total), keep)

    def mean_seconds(self, unit: Unit, since: float) -> tuple[float, int] | None:
        """The time of one, pauses and all, and how many that is the mean of."""
        counts = self._counts[unit].since(since) if unit in self._counts else []
        made = counts[-1][1] - counts[0][1] if counts else 0
        return ((counts[-1][0] - counts[0][0]) / made, made) if made >= _FEWEST_UNITS else None

    def since(self, start: float) -> list[Pause]:
        return [pause for pause in self.pauses if pause.end > start]

    def paused_share(self, start: float, end: float) -> float:
        """Of that time, with a pause that is not yet over."""
        spans = [pause[:2] for pause in self.since(start)] + [(self._last, end)] * self.paused
        return sum(max(min(to, end) - max(at, start), 0) for at, to in spans) / (end - start)

    def lost_share(self, since: float) -> float:
        """Of the time from then to its last advance. A lone pause counts as none."""
        if len(self.pauses) < 2 or self.first is None:
            return 0.0
        start = max(since, self.first)
        pauses = [pause for pause in self.pauses if pause.start >= start]
        return sum(p.idle_seconds for p in pauses) / (self._last - start) if pauses[1:] else 0.0
