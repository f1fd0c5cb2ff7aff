"""A job's step time and loss over its whole run, as its record keeps them.

The record draws its own curve, so that this outlasts a lost checkpoint, and exists at the hub too.
Times are seconds since the run began, which setting the clock does not change. The points are
one text with a line of JSON each, which takes a sixth of the memory: a hub has thousands of curves.
"""

import json
from collections.abc import Iterable
from dataclasses import replace

from gpuwhy.daemon.outputs.report import Json
from gpuwhy.diagnosis.history.curve import MAX_POINTS, extended
from gpuwhy.model.progress import Curve, CurvePoint, Pace

_SERIES = ("seconds", *CurvePoint._fields[1:])


def new_curve(earlier: Json | None = None) -> Json:
    """`earlier` is that of the last run with the same id, whose figures may still be in view."""
    return {"points": "", "spacing": 1.0, "shown": earlier["shown"] if earlier else ""}


def shows_earlier_run(curve: Json) -> bool:
    """The job has shown nothing but the last figures of the run before."""
    return bool(curve["shown"] and not curve["points"])


def drawn(kept: Json, seconds: float, pace: Pace) -> Json:
    """With the job's pace `seconds` into its run. The same object if that is no news."""
    lines = kept["points"].splitlines()
    settled = lines[:-1] if len(lines) < MAX_POINTS else []  # until all of them are thinned
    points = tuple(CurvePoint(*json.loads(line)) for line in lines[len(settled) :])
    if len(lines) == 1 and pace.step is not None and pace.step < (points[0].step or 0):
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
    text = "\n".join([*settled, points_text(after.points)])
    return {"points": text, "spacing": after.spacing, "shown": after.shown}


def points_text(points: Iterable[CurvePoint]) -> str:
    return "\n".join(json.dumps(point, separators=(",", ":")) for point in points)


def curve_json(kept: Json) -> Json:
    """A list for each series."""
    points = json.loads(f"[{','.join(kept['points'].splitlines())}]")
    return {name: [point[at] for point in points] for at, name in enumerate(_SERIES)}


def _rounded(figure: float | None) -> float | None:
    return None if figure is None else float(f"{figure:.5g}")
