"""Each job's step time and loss since the agent first saw it, for the status page's charts."""

import math
from dataclasses import dataclass, replace
from functools import reduce
from itertools import groupby
from statistics import median

from gpuwhy.daemon.outputs.report import Json
from gpuwhy.daemon.outputs.state import State
from gpuwhy.model.findings import JobStatus
from gpuwhy.model.progress import Pace

MAX_POINTS = 120  # past this, neighbours are joined, so a long job takes no more room
_SERIES = ("step", "step_seconds", "loss", "diverged")


@dataclass(frozen=True, slots=True)
class _Point:
    time: float  # monotonic
    step: int | None
    step_seconds: float | None
    loss: float | None
    diverged: bool  # the loss was NaN or infinite, here or since the point before


@dataclass(frozen=True, slots=True)
class _Curve:
    pids: frozenset[int]  # a job that is launched again the same way gets the same id
    spacing: float = 1.0  # seconds
    points: tuple[_Point, ...] = ()
    printed: str = ""  # the last step and loss, as text since NaN equals nothing
    waits: tuple[float, ...] = ()  # the last few between two of those, which thinning hides


class JobCurves:
    """Takes a point only when a job prints something new, so a silent job draws no line."""

    def __init__(self) -> None:
        self._curves: dict[str, _Curve] = {}  # replaced whole, as another thread reads it
        self._jobs: tuple[JobStatus, ...] = ()

    def follow(self, state: State) -> None:
        if state.diagnosis.jobs is self._jobs:  # made anew only when the engine has judged
            return
        self._jobs, curves = state.diagnosis.jobs, {}
        for status in self._jobs:
            if status.pace:
                pids = frozenset(worker.pid for worker in status.job.workers)
                old = self._curves.get(status.job.job_id)
                curve = replace(old, pids=pids) if old and old.pids & pids else _Curve(pids)
                curves[status.job.job_id] = _extended(curve, state.snapshot.time, status.pace)
        self._curves = curves

    def json(self, now: float) -> Json:
        return {
            job_id: {"seconds_ago": [round(max(now - p.time, 0), 2) for p in curve.points]}
            | {name: [getattr(p, name) for p in curve.points] for name in _SERIES}
            | {"usual_wait_seconds": median(curve.waits) if curve.waits else None}
            for job_id, curve in self._curves.items()
        }


def _extended(curve: _Curve, now: float, pace: Pace) -> _Curve:
    if (printed := f"{pace.step} {pace.loss}") == curve.printed:
        return curve
    diverged = pace.loss is not None and not math.isfinite(pace.loss)
    point = _Point(now, pace.step, pace.step_seconds, None if diverged else pace.loss, diverged)
    spacing = curve.spacing
    points = curve.points[:-1] + _thinned((*curve.points[-1:], point), spacing)
    while len(points) > MAX_POINTS:
        spacing *= 2
        points = _thinned(points, spacing)
    waits = (*curve.waits[-4:], *(now - last.time for last in curve.points[-1:]))
    return _Curve(curve.pids, spacing, points, printed, waits)


def _thinned(points: tuple[_Point, ...], spacing: float) -> tuple[_Point, ...]:
    """The last of each span. A divergence is never thinned away."""
    spans = (span for _, span in groupby(points, lambda point: point.time // spacing))
    # From a list: tuples made from a generator pile up in CPython's free lists, by 0.1 MiB.
    return tuple([reduce(_joined, span) for span in spans])


def _joined(earlier: _Point, later: _Point) -> _Point:
    return replace(later, diverged=earlier.diverged or later.diverged)
