"""Each job's pace and loss since the agent first saw it, for the status page's charts."""

from statistics import median

from gpuwhy.daemon.outputs.report import Json
from gpuwhy.daemon.outputs.state import State
from gpuwhy.model.progress import Curve

_SERIES = ("step", "step_seconds", "backward_pass_seconds", "loss", "diverged")


def curves_json(state: State) -> Json:
    """By job_id."""
    now, jobs = state.snapshot.time, state.diagnosis.jobs
    return {one.job.job_id: _curve_json(one.curve, now) for one in jobs if one.curve.points}


def _curve_json(curve: Curve, now: float) -> Json:
    return (
        {"seconds_ago": [round(max(now - point.time, 0), 2) for point in curve.points]}
        | {name: [getattr(point, name) for point in curve.points] for name in _SERIES}
        | {"usual_wait_seconds": median(curve.waits) if curve.waits else None}
    )
