"""Draws a job's curve of pace and loss, in a fixed amount of room."""

import math
from functools import reduce
from itertools import groupby

from gpuwhy.model.progress import Curve, CurvePoint, Pace

MAX_POINTS = 120  # past this, neighbours are joined


def extended(curve: Curve, now: float, pace: Pace) -> Curve:
    """Takes a point only when the job shows something new, so a silent job draws no line."""
    by_passes = pace.step_seconds is None and pace.backward_pass_seconds is not None
    if (shown := f"{pace.step} {pace.loss} {by_passes and pace.backward_passes}") == curve.shown:
        return curve
    if (pace.step, pace.loss) == (None, None) and not by_passes:
        return curve
    diverged = pace.loss is not None and not math.isfinite(pace.loss)
    pass_seconds = pace.backward_pass_seconds if by_passes else None
    loss = None if diverged else pace.loss
    point = CurvePoint(now, pace.step, pace.step_seconds, pass_seconds, loss, diverged)
    spacing = curve.spacing
    points = curve.points[:-1] + _thinned((*curve.points[-1:], point), spacing)
    while len(points) > MAX_POINTS:
        spacing *= 2
        points = _thinned(points, spacing)
    waits = curve.waits if curve.shown_at is None else (*curve.waits[-4:], now - curve.shown_at)
    return Curve(points, spacing, shown, now, waits)


def _thinned(points: tuple[CurvePoint, ...], spacing: float) -> tuple[CurvePoint, ...]:
    """The last of each span. A divergence is never thinned away."""
    spans = (span for _, span in groupby(points, lambda point: point.time // spacing))
    # From a list: tuples made from a generator pile up in CPython's free lists, by 0.1 MiB.
    return tuple([reduce(_joined, span) for span in spans])


def _joined(earlier: CurvePoint, later: CurvePoint) -> CurvePoint:
    return later._replace(diverged=earlier.diverged or later.diverged)
