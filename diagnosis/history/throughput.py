"""Whether a job whose steps have lengthened still does as much work a second, by its own account.

In a curriculum the sequences or batches grow, so a step takes longer and nothing is lost.
"""

import math
from collections import deque
from collections.abc import Sequence
from itertools import pairwise, takewhile
from statistics import fmean, harmonic_mean
from typing import Literal, NamedTuple

from gpuwhy.diagnosis.history.timing import SLOWER, Timing
from gpuwhy.model.progress import Load, Slowdown, Throughput

Verdict = Literal["unchanged", "fell", "awaited"]

_REPORTS_KEPT = 256
_PARTS = 6
_JITTER = 0.25  # how far from a mean, as a share of it, the rate would have to be to move it so
_LONGEST_WAIT = 10  # windows, for a job that prints its throughput more rarely than its steps


class _Report(NamedTuple):
    time: float
    value: float
    utilization: float | None  # since the report before


class ThroughputHistory:
    """The throughput that a job has printed of late, beside the use of its GPUs."""

    def __init__(self) -> None:
        self.load: Load | None = None  # in the last half window
        self.is_awaited = False  # a slowdown is not to be told until the job prints it again
        self._fell_in: dict[Timing, Slowdown] = {}  # so as not to judge it in each poll
        self._latest: Throughput | None = None
        self._reports: deque[_Report] = deque(maxlen=_REPORTS_KEPT)
        self._busy, self._polls = 0.0, 0  # since the last report

    def update(
        self, now: float, printed: Throughput | None, utilization: float | None, window: float
    ) -> None:
        if utilization is not None:
            self._busy, self._polls = self._busy + utilization, self._polls + 1
        if printed is None or printed == self._latest:
            return
        if self._latest and printed.kind != self._latest.kind:
            self._reports.clear()
        used = self._busy / self._polls if self._polls else None
        self._reports.append(_Report(now, printed.value, used))
        self._latest, self._busy, self._polls = printed, 0.0, 0
        self.load = Load(printed.kind, *_means(self._since(now - window / 2)))

    def review(self, timings: Sequence[Timing], now: float, age: float, window: float) -> None:
        """Has each timing accept a pace that costs nothing. The job has trained for `age`."""
        self.is_awaited, judged, self._fell_in = False, self._fell_in, {}
        for timing in timings:
            timing.load, slowdown = self.load, timing.slowdown(0, window)
            if slowdown is None:
                continue
            usual = None if judged.get(timing) is slowdown else timing.usual_load
            verdict = self._judge(now, slowdown, usual, age, window)
            if verdict == "unchanged":
                timing.accept_pace()
            elif verdict == "fell":
                self._fell_in[timing] = slowdown
            else:
                self.is_awaited = True
        self.is_awaited &= not self._fell_in

    def _judge(
        self, now: float, slowdown: Slowdown, usual: Load | None, age: float, window: float
    ) -> Verdict:
        if self._latest is None or usual is None:
            return "fell"
        # A fall that would be a slowdown in itself, or that is much of this one.
        least = 1 / min(SLOWER, math.sqrt(slowdown.now / slowdown.before))
        after = self._since(slowdown.since + window / 2)
        if not after:
            return self._wait(now, slowdown, window)
        value, utilization = _means(after)
        # Some trainers time only the model, so a slow loader leaves their figure as it was.
        idler = utilization is not None and utilization < least * (usual.utilization or 0)
        if idler or value < least * usual.throughput:
            return "fell"
        if len(parts := _in_parts(after)) > 1:
            # It may be a mean since the start. Then only its slope shows the present rate.
            before = _in_parts([one for one in self._reports if one.time <= slowdown.since])
            was = _behind_a_mean(before, age - (now - slowdown.since), self._latest.resolution)
            present = _behind_a_mean(parts, age, self._latest.resolution)
            if _jitters(parts, age) or present >= least * max(usual.throughput, was):
                return "unchanged"
        return self._wait(now, slowdown, window) if len(after) < _PARTS else "fell"

    def _wait(self, now: float, slowdown: Slowdown, window: float) -> Verdict:
        still_prints = self._reports[-1].time > slowdown.since - _LONGEST_WAIT * window
        soon = now - slowdown.since < _LONGEST_WAIT * window
        return "awaited" if still_prints and soon else "fell"

    def _since(self, time: float) -> list[_Report]:
        return list(takewhile(lambda one: one.time > time, reversed(self._reports)))[::-1]


def _means(reports: Sequence[_Report]) -> tuple[float, float | None]:
    used = [one.utilization for one in reports if one.utilization is not None]
    return harmonic_mean([one.value for one in reports]), fmean(used) if used else None


def _in_parts(reports: Sequence[_Report]) -> list[_Report]:
    """The means of a few parts of them, in which one slow step counts for little."""
    size = max(len(reports) // _PARTS, 1)
    parts = (reports[end - size : end] for end in range(len(reports), size - 1, -size))
    return [_Report(fmean(one.time for one in part), *_means(part)) for part in parts][::-1]


def _jitters(reports: Sequence[_Report], age: float) -> bool:
    """It has both risen and fallen, as a mean over `age` seconds does not once the pace is set."""
    moves = [(b.value / a.value - 1) * age / (b.time - a.time) for a, b in pairwise(reports)]
    return min(moves) < -_JITTER and max(moves) > _JITTER


def _behind_a_mean(reports: Sequence[_Report], age: float, resolution: float) -> float:
    """The least rate that would have moved a mean over `age` seconds as these reports moved."""
    if len(reports) < 2:
        return 0.0
    first, last = reports[0], reports[-1]
    return first.value + (last.value - first.value - resolution) * age / (last.time - first.time)
