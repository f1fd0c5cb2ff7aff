"""How long a job's steps or backward passes take, from the times at which they arrive.

Printed rates do not set it, because some average over a whole epoch.
"""

import math
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import accumulate
from statistics import median

from gpuwhy.model.progress import Load, Slowdown, Span, Unit, UnitTime
from gpuwhy.model.saved import SavedTiming

SLOWER = 1.25  # times the usual time
_SLIGHTLY_SLOWER = 1.1
_PAUSE = 1.5  # times the time around it

# In windows.
_RECENT = 2  # what the recent time is taken over
_STRETCH = 0.5  # at least; a slowdown must last for several
_STOPPED = 4  # of silence, and as many of the job's recent gaps
_BECOMES_USUAL = 480

_BRIEF_SECONDS, _WELL_TIMED_SECONDS = 12, 60
_EXACT, _ROUGH = 0.025, 0.05  # errors

_SEVERAL = 4
_GAPS_KEPT = 32
_ARRIVALS_KEPT = 512
_STRETCHES_KEPT = 2048
_SAVED = 8  # of the last gaps and stretches
_OLDER_SAVED = 24


def is_pause(silence: float, usual_gap: float | None, window: float) -> bool:
    """Whether the job has gone without an advance for much longer than it usually does."""
    return bool(usual_gap and silence > max(2 * usual_gap, window / 4))


class Timing:
    """The time that one step or backward pass takes, now and as a rule."""

    def __init__(self, unit: Unit, saved: SavedTiming | None = None) -> None:
        saved = saved or SavedTiming()
        self.last_arrival: float | None = None
        self.load: Load | None = None  # the job's present one, which is kept with its pace
        self._gaps = deque(saved.gaps, maxlen=_GAPS_KEPT)
        self._interrupted_in_a_row = 0
        self._arrivals = deque(saved.arrivals, maxlen=_ARRIVALS_KEPT)
        self._stretches = _Stretches(unit, saved)
        self._window = 0.0
        self._timed = _WELL_TIMED_SECONDS if saved.normal else 0.0
        self._saved: SavedTiming | None = saved  # None once it is out of date

    @property
    def usual_gap(self) -> float | None:
        """Between two arrivals: long for a buffered or a sparse log."""
        return median(self._gaps) if len(self._gaps) >= _SEVERAL - 1 else None

    @property
    def seconds(self) -> float | None:
        recent = self._recent()
        return _without_a_pause(recent) if recent else None

    @property
    def usual_seconds(self) -> float | None:
        return self._stretches.usual

    @property
    def usual_load(self) -> Load | None:
        """At the usual pace, if the job printed its throughput then as it does now."""
        return self.load and _median_load(self._stretches.loads(self.load.kind))

    def knew_usual_by(self, time: float) -> bool:
        since = self._stretches.usual_since
        return since is not None and since <= time

    def estimate(self, poll_seconds: float) -> tuple[float, float] | None:
        """The recent time, and by what share it may be wrong: arrivals are seen late, in bursts."""
        recent = list(self._arrivals) if self._timed < _BRIEF_SECONDS else self._recent()
        if not recent:
            return None
        spans = _but_a_pause(recent, poll_seconds)
        whole = _joined(spans)
        seconds = whole.unit_seconds
        if self._timed >= _WELL_TIMED_SECONDS:
            return seconds, 0.0
        if len(spans) == 1 and whole.units > 1:  # a buffer may have held any number back
            return seconds, math.inf
        lateness = [0.0, *accumulate(_lost([span], seconds) for span in spans)]
        return seconds, max(max(lateness) - min(lateness), poll_seconds) / whole.seconds

    def is_prompt(self, poll_seconds: float) -> bool:
        """Whether each is seen about as soon as it is made, and not in bursts."""
        spans = self._recent()
        prompt = sum(span.units == 1 or span.seconds < 2.5 * poll_seconds for span in spans)
        return prompt >= max(0.75 * len(spans), 1) and (prompt > 1 or spans[0].units == 1)

    def slowdown(self, silence: float, window: float) -> Slowdown | None:
        """None too once the job has stopped, which is not slowness."""
        if self._stretches.slowdown is None:
            return None
        patience = _STOPPED * max([window, *list(self._gaps)[-_SEVERAL:]])
        return self._stretches.slowdown if silence < patience else None

    def accept_pace(self) -> None:
        """Ends the slowdown, if there is one, and takes the present pace for the usual one."""
        self._stretches.accept_pace()
        self._saved = None

    def arrive(self, now: float) -> None:
        if self.last_arrival is not None:
            self._gaps.append(now - self.last_arrival)
        self.last_arrival = now

    def add(self, span: Span, interrupted: bool, window: float) -> None:
        """A span that was `interrupted` by other work says nothing of the pace."""
        self._interrupted_in_a_row = self._interrupted_in_a_row + 1 if interrupted else 0
        # Work that comes with every arrival can't be told from the training.
        if not interrupted or self._interrupted_in_a_row > _SEVERAL:
            self._window, self._timed = window, self._timed + span.seconds
            self._arrivals.append(span)
            if self._stretches.add(span, self.load, window) or len(self._arrivals) == 1:
                self._saved = None

    def save(self) -> SavedTiming:
        """As of the last whole stretch, and of one size however long the job has run."""
        if self._saved is None:
            self._saved = replace(
                self._stretches.save(),
                gaps=tuple(self._gaps)[-_SAVED:],
                arrivals=tuple(self._recent()[-_SAVED:]),
            )
        return self._saved

    def _recent(self) -> list[Span]:
        if not self._window:  # there is only what was saved
            return list(self._arrivals)
        return _last(self._arrivals, _RECENT * self._window)


def unit_time(steps: Timing, passes: Timing, poll_seconds: float) -> UnitTime | None:
    """A step's time; or a backward pass's, where the log has shown too little to be sure of it."""
    step, error = steps.estimate(poll_seconds) or (0.0, math.inf)
    if error <= _EXACT:
        return UnitTime(step, "step")
    if not (timed := passes.estimate(poll_seconds)):
        return UnitTime(step, "step") if error <= _ROUGH or steps.is_prompt(poll_seconds) else None
    ratio = step / timed[0]  # a rough time may still tell how many passes a step has
    if (count := round(ratio)) and abs(ratio - count) <= error * ratio <= 0.4:
        return UnitTime(count * timed[0], "step")
    return UnitTime(timed[0], "backward pass")


class _Stretches:
    """Spans in stretches of half a window or more. A pause spoils one; a slowdown, each."""

    def __init__(self, unit: Unit, saved: SavedTiming) -> None:
        self.usual: float | None = None
        self.usual_since: float | None = None
        self.slowdown = saved.slowdown
        self._unit = unit
        self._longest_window = saved.window  # the doctor's is shorter than the agent's
        self._open: list[Span] = []
        self._warm = bool(saved.normal)
        weight = min(saved.older_weight, _STRETCHES_KEPT)
        self._normal = [*(one for one in saved.older for _ in range(weight)), *saved.normal]
        self._slow = deque(saved.slow, maxlen=_STRETCHES_KEPT)
        self._find_usual()

    def save(self) -> SavedTiming:
        older = self._normal[:-_SAVED]
        weight = math.ceil(len(older) / _OLDER_SAVED) or 1
        return SavedTiming(
            normal=tuple(self._normal[-_SAVED:]),
            older=tuple(older[::weight]),
            older_weight=weight,
            slow=tuple(self._slow)[-_SAVED:],
            slowdown=self.slowdown,
            window=self._longest_window,
        )

    def loads(self, kind: int) -> list[Load]:
        return [one.load for one in self._normal if one.load and one.load.kind == kind]

    def add(self, span: Span, load: Load | None, window: float) -> bool:
        """Returns whether it completed a stretch."""
        self._longest_window = max(self._longest_window, window)
        self._open.append(span)
        stretch = _joined(self._open)
        self._open = [stretch] if stretch.seconds < _STRETCH * window else []
        if self._open:
            return False
        stretch = stretch._replace(load=load)
        if not self._warm:
            self._warm = True
        elif self.slowdown:
            self._follow(self.slowdown, stretch)
        else:
            self._normal = [*self._normal[-_STRETCHES_KEPT:], stretch]
            self._judge()
        self._find_usual()
        return True

    def accept_pace(self) -> None:
        if self.slowdown:
            self.slowdown, self._normal = None, list(self._slow)[-_SEVERAL:]
            self._slow.clear()
            self._find_usual()

    def _find_usual(self) -> None:
        if len(self._normal) >= _SEVERAL:
            self.usual = self.slowdown.before if self.slowdown else _median(self._normal)
            if self.usual_since is None:
                self.usual_since = self._normal[_SEVERAL - 1].start

    def _judge(self) -> None:
        past, recent = self._normal[:-_SEVERAL], self._normal[-_SEVERAL:]
        if len(past) < _SEVERAL:
            return
        times = sorted(stretch.unit_seconds for stretch in past)
        # A job whose pace varies, or that pauses often, must be slower than it often is.
        usual, often = median(times), times[(len(times) - 1) * 3 // 4]
        now = _without_a_pause(recent)
        throughout = all(one.unit_seconds >= _SLIGHTLY_SLOWER * usual for one in recent)
        if throughout and now >= max(SLOWER * usual, _SLIGHTLY_SLOWER * often):
            while len(past) > _SEVERAL and past[-1].unit_seconds >= SLOWER * usual:
                recent.insert(0, past.pop())
            self._normal = past
            self._slow.extend(recent)
            self.slowdown = Slowdown(usual, now, recent[0].start, _lost(recent, usual), self._unit)

    def _follow(self, slowdown: Slowdown, stretch: Span) -> None:
        self._slow.append(stretch)
        recent = list(self._slow)[-_SEVERAL:]
        now = _without_a_pause(recent)
        recovered = _SLIGHTLY_SLOWER * slowdown.before
        if now < recovered or all(one.unit_seconds < recovered for one in recent[-2:]):
            self.slowdown = None
        elif stretch.start - slowdown.since > _BECOMES_USUAL * self._longest_window:
            self.slowdown, self._normal = None, list(self._slow)
        else:
            lost = slowdown.lost_seconds + _lost([stretch], slowdown.before)
            self.slowdown = replace(slowdown, now=now, lost_seconds=lost)
            return
        self._slow.clear()


def _last(spans: Sequence[Span], seconds: float) -> list[Span]:
    """The last spans that cover `seconds`. A long one counts only in part, so there are several."""
    found: list[Span] = []
    covered = 0.0
    for span in reversed(spans):
        found.append(span)
        covered += min(span.seconds / seconds, 1 / _SEVERAL)
        if covered >= 1:
            break
    return found[::-1]


def _joined(spans: Sequence[Span]) -> Span:
    return Span(spans[0].start, sum(s.seconds for s in spans), sum(s.units for s in spans))


def _lost(spans: Sequence[Span], usual: float) -> float:
    return sum(span.seconds - span.units * usual for span in spans)


def _median(spans: Iterable[Span]) -> float:
    return median(span.unit_seconds for span in spans)


def _median_load(loads: Sequence[Load]) -> Load | None:
    if not loads:
        return None
    used = [one.utilization for one in loads if one.utilization is not None]
    throughput = median(one.throughput for one in loads)
    return Load(loads[0].kind, throughput, median(used) if used else None)


def _but_a_pause(spans: Sequence[Span], poll_seconds: float = 0) -> Sequence[Span]:
    """Leaves out a span that is far slower than every other, even if it was seen a poll late."""
    *rest, slowest = sorted(spans, key=lambda span: span.unit_seconds)
    least = (slowest.seconds - poll_seconds) / slowest.units
    lone = rest and least > _PAUSE * rest[-1].unit_seconds
    return [span for span in spans if span is not slowest] if lone else spans


def _without_a_pause(spans: Sequence[Span]) -> float:
    return _joined(_but_a_pause(spans)).unit_seconds
