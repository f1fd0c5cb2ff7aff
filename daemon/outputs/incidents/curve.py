"""A job's step time and loss over its whole run, as its record keeps them.

The record draws its own curve, so that this outlasts a lost checkpoint, and exists at the hub too.
Times are seconds since the run began, which setting the clock does not change.
"""

from dataclasses import replace

from gpuwhy.daemon.outputs.report import Json
from gpuwhy.diagnosis.history.curve import extended
from gpuwhy.model.progress import Curve, CurvePoint, Pace

_SERIES = ("seconds", *CurvePoint._fields[1:])


def new_curve(earlier: Json | None = None) -> Json:
    """`earlier` is that of the last run with the same id, whose figures may still be in view."""
    return {"points": [], "spacing": 1.0, "shown": earlier["shown"] if earlier else ""}


def shows_earlier_run(curve: Json) -> bool:
    """The job has shown nothing but the last figures of the run before."""
    return bool(curve["shown"] and not curve["points"])


def drawn(kept: Json, seconds: float, pace: Pace) -> Json:
    """With the job's pace `seconds` into its run. The same object if that is no news."""
    points = tuple(p if isinstance(p, CurvePoint) else CurvePoint(*p) for p in kept["points"])
    if len(points) == 1 and pace.step is not None and pace.step < (points[0].step or 0):
        points = ()  # that was the last line of an earlier run, in the same log
    pace = replace(
        pace,
        loss=_rounded(pace.loss),
        step_seconds=_rounded(pace.step_seconds),
        backward_pass_seconds=_rounded(pace.backward_pass_seconds),
    )
    before = Curve(points, kept["spacing"], kept["shown"])
    if (after := extended(before, round(seconds, 1), pace)) is before:
        return kept
    return {"points": list(after.points), "spacing": after.spacing, "shown": after.shown}


def curve_json(points: list[CurvePoint]) -> Json:
    """A list for each series."""
    return {name: [point[at] for point in points] for at, name in enumerate(_SERIES)}


def _rounded(figure: float | None) -> float | None:
    return None if figure is None else float(f"{figure:.5g}")
