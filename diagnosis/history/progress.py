"""How fast a job goes, from its steps and the times at which they arrive."""

import math
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import median
from typing import NamedTuple

from gpuwhy.model.progress import Pace, Progress

SLOWER = 1.25  # times the usual step time
_SLIGHTLY_SLOWER = 1.1
_PAUSE = 1.5  # times the step time around it

# In windows.
_RECENT = 2  # what the step time is taken over
_STRETCH = 0.5  # at least; a slowdown must last for several
_STOPPED = 4  # of silence, and as many of the job's recent gaps
_BECOMES_USUAL = 480

_SEVERAL = 4
_GAPS_KEPT = 32
_ARRIVALS_KEPT = 512
_STRETCHES_KEPT = 2048


@dataclass(frozen=True)
class Slowdown:
    """Steps have stayed slower than the job's usual."""

    before: float  # seconds a step
    now: float
    since: float
    lost_seconds: float  # beyond what those steps would have taken before


class _Span(NamedTuple):
    """Some steps, and the time that they took."""

    start: float
    seconds: float
    steps: int

    @property
    def step_seconds(self) -> float:
        return self.seconds / self.steps


class ProgressHistory:
    """A job's step time, now and as a rule. Times are the snapshots'."""

    def __init__(self) -> None:
        self.latest: Progress | None = None
        self.last_advance: float | None = None  # of training, or of any other real work
        self.diverged_since: float | None = None
        self._now = self._window = 0.0
        self._gaps: deque[float] = deque(maxlen=_GAPS_KEPT)
        self._last_arrival: float | None = None
        self._anchor: tuple[float, Progress] | None = None  # the arrival that the next is timed by
        self._interrupted_in_a_row = 0
        self._arrivals: deque[_Span] = deque(maxlen=_ARRIVALS_KEPT)
        self._stretches = _Stretches()

    @property
    def usual_gap(self) -> float | None:
        """Between two arrivals of new steps: long for a buffered or a sparse log."""
        return median(self._gaps) if len(self._gaps) >= _SEVERAL - 1 else None

    @property
    def step_seconds(self) -> float | None:
        recent = _last(self._arrivals, _RECENT * self._window)
        return _without_a_pause(recent) if recent else None

    @property
    def usual_step_seconds(self) -> float | None:
        return self._stretches.usual

    @property
    def slowdown(self) -> Slowdown | None:
        """None too once the job has stopped, which is not slowness."""
        if self._stretches.slowdown is None or self.last_advance is None:
            return None
        patience = _STOPPED * max([self._window, *list(self._gaps)[-_SEVERAL:]])
        return self._stretches.slowdown if self._now - self.last_advance < patience else None

    def pace(self) -> Pace | None:
        latest = self.latest
        if latest is None or (latest.step, latest.loss, latest.divergence) == (None, None, None):
            return None
        loss = math.nan if latest.divergence else latest.loss
        return Pace(latest.step, latest.total, loss, self.step_seconds)

    def update(self, now: float, progress: Progress | None, window: float) -> None:
        self._now, self._window, old = now, window, self.latest
        if progress is None or progress is old:
            return
        self.latest = progress
        if progress.divergence is None:
            self.diverged_since = None
        elif self.diverged_since is None:
            self.diverged_since = now
        if old is None or progress.moves < old.moves:  # the log is being followed afresh
            self._anchor = None
            return
        if progress.moves > old.moves:
            self.last_advance = now
        if progress.step is not None and progress.counter != old.counter:
            self._anchor = self._last_arrival = None
            self._gaps.clear()
            self._arrivals.clear()
            self._stretches = _Stretches()
        if (progress.steps_made, progress.jumps) != (old.steps_made, old.jumps):
            self._arrive(now, progress)

    def _arrive(self, now: float, progress: Progress) -> None:
        if self._last_arrival is not None:
            self._gaps.append(now - self._last_arrival)
        anchor, self._anchor, self._last_arrival = self._anchor, (now, progress), now
        if anchor is None:
            return
        then, before = anchor
        span = _Span(then, now - then, progress.steps_made - before.steps_made)
        if progress.jumps != before.jumps or span.steps <= 0 or span.seconds <= 0:
            return
        interrupted = progress.interruptions != before.interruptions
        self._interrupted_in_a_row = self._interrupted_in_a_row + 1 if interrupted else 0
        # Work that comes with every arrival can't be told from the steps.
        if not interrupted or self._interrupted_in_a_row > _SEVERAL:
            self._arrivals.append(span)
            self._stretches.add(span, self._window)


class _Stretches:
    """Steps in stretches of half a window or more. A pause spoils one; a slowdown, each."""

    def __init__(self) -> None:
        self.usual: float | None = None
        self.slowdown: Slowdown | None = None
        self._open: list[_Span] = []
        self._warm = False
        self._normal: list[_Span] = []
        self._slow: deque[_Span] = deque(maxlen=_STRETCHES_KEPT)

    def add(self, span: _Span, window: float) -> None:
        self._open.append(span)
        stretch = _joined(self._open)
        self._open = [stretch] if stretch.seconds < _STRETCH * window else []
        if self._open:
            return
        if not self._warm:
            self._warm = True
        elif self.slowdown:
            self._follow(self.slowdown, stretch, window)
        else:
            self._normal = [*self._normal[-_STRETCHES_KEPT:], stretch]
            self._judge()
        if len(self._normal) >= _SEVERAL:
            self.usual = self.slowdown.before if self.slowdown else _median(self._normal)

    def _judge(self) -> None:
        past, recent = self._normal[:-_SEVERAL], self._normal[-_SEVERAL:]
        if len(past) < _SEVERAL:
            return
        times = sorted(stretch.step_seconds for stretch in past)
        # A job whose pace varies, or that pauses often, must be slower than it often is.
        usual, often = median(times), times[(len(times) - 1) * 3 // 4]
        now = _without_a_pause(recent)
        throughout = all(one.step_seconds >= _SLIGHTLY_SLOWER * usual for one in recent)
        if throughout and now >= max(SLOWER * usual, _SLIGHTLY_SLOWER * often):
            while len(past) > _SEVERAL and past[-1].step_seconds >= SLOWER * usual:
                recent.insert(0, past.pop())
            self._normal = past
            self._slow.extend(recent)
            self.slowdown = Slowdown(usual, now, recent[0].start, _lost(recent, usual))

    def _follow(self, slowdown: Slowdown, stretch: _Span, window: float) -> None:
        self._slow.append(stretch)
        recent = list(self._slow)[-_SEVERAL:]
        now = _without_a_pause(recent)
        recovered = _SLIGHTLY_SLOWER * slowdown.before
        if now < recovered or all(one.step_seconds < recovered for one in recent[-2:]):
            self.slowdown = None
        elif stretch.start - slowdown.since > _BECOMES_USUAL * window:
            self.slowdown, self._normal = None, list(self._slow)
        else:
            lost = slowdown.lost_seconds + _lost([stretch], slowdown.before)
            self.slowdown = Slowdown(slowdown.before, now, slowdown.since, lost)
            return
        self._slow.clear()


def _last(spans: Sequence[_Span], seconds: float) -> list[_Span]:
    """The last spans that cover `seconds`. A long one counts only in part, so there are several."""
    found: list[_Span] = []
    covered = 0.0
    for span in reversed(spans):
        found.append(span)
        covered += min(span.seconds / seconds, 1 / _SEVERAL)
        if covered >= 1:
            break
    return found[::-1]


def _joined(spans: Sequence[_Span]) -> _Span:
    return _Span(spans[0].start, sum(s.seconds for s in spans), sum(s.steps for s in spans))


def _lost(spans: Sequence[_Span], usual: float) -> float:
    return sum(span.seconds - span.steps * usual for span in spans)


def _median(spans: Iterable[_Span]) -> float:
    return median(span.step_seconds for span in spans)


def _without_a_pause(spans: Sequence[_Span]) -> float:
    """The mean time a step, leaving out a span that is far slower than every other."""
    *rest, slowest = sorted(spans, key=lambda span: span.step_seconds)
    lone = rest and slowest.step_seconds > _PAUSE * rest[-1].step_seconds
    return _joined(rest if lone else spans).step_seconds
