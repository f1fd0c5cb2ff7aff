"""The figures of one run that can be set beside another's."""

from collections.abc import Sequence
from itertools import accumulate

from gpuwhy.daemon.outputs.incidents.job import MAX_PIDS, paces
from gpuwhy.daemon.outputs.report import Json
from gpuwhy.model.progress import Unit

_COPIED = """
    job_id name user launcher since until outcome gpu_models nccl_settings torch_version unprofiled
    backward_passes step_restarts advice why_no_advice progress
"""
_SURELY_MORE = 1.05


def run_json(job: Json, incidents: Sequence[Json]) -> Json:
    """`job` and `incidents` are a report's. GPUs and their hours are those of all its nodes."""
    profile, progress = job["profile"] or {}, job["progress"] or {}
    here = len(job["pids"])
    nodes = job["size"] / here if 0 < here < MAX_PIDS and not job.get("nodes") else 1
    gpus, ran = (
        round(job.get("gpu_count", len(job["gpus"])) * nodes),
        job["last_seen"] - job["since"],
    )
    finished, step_seconds = job["outcome"] == "finished", _typical(job, "step")
    step, total = _in_run(job) or (0, None)
    projection = max(total - step, 0) * step_seconds if total and step_seconds else None
    left = 0 if finished else projection
    earlier = _earlier_seconds(job, step, step_seconds, ran)
    # The agent may have found it running, and has counted GPU-hours only since then.
    gpu_hours = job["gpu_hours"] * nodes
    own = (one for one in incidents if one["id"] in job["incident_ids"])
    return {name: job[name] for name in _COPIED.split()} | {
        "gpu_count": gpus,
        "ranks": job["size"],
        "step_seconds": step_seconds,
        "backward_pass_seconds": _typical(job, "backward pass"),
        "total_steps": progress.get("total"),
        "run_steps": total,
        "last_step": progress.get("step"),
        "ran_seconds": ran,
        "finish_seconds": None if left is None else earlier + ran + left,
        "projected": left is not None and (not finished or earlier > 0),
        "gpu_hours": gpu_hours,
        "finish_gpu_hours": None if left is None else gpu_hours + gpus * (earlier + left) / 3600,
        "shares": profile.get("shares"),
        "exchanged_bytes": profile.get("exchanged_bytes"),
        "exchange_path": (profile.get("exchange") or {}).get("path"),
        "lines": profile.get("lines", []),
        "profile_unit": profile.get("unit"),
        "incidents": _by_code([one for one in own if one["severity"] != "info"]),
    }


def _earlier_seconds(job: Json, step: int, step_seconds: float | None, ran: float) -> float:
    """What a resumed run's earlier steps would have taken. It has more than it had time for."""
    step = step or (job["progress"] or {}).get("step") or 0
    quickest = min(filter(None, paces(job["periods"], "step")), default=0)
    if not step_seconds or step * quickest <= _SURELY_MORE * ran:
        return 0.0
    return max(step * step_seconds - ran, 0)


def _typical(job: Json, unit: Unit) -> float | None:
    """The median over the run's time, which neither its start nor a pause moves."""
    lengths = (period["seconds"] for period in job["periods"])
    timed = sorted(p for p in zip(paces(job["periods"], unit), lengths, strict=True) if p[0])
    half = sum(seconds for _, seconds in timed) / 2
    so_far = accumulate(seconds for _, seconds in timed)
    profile = job["profile"] or {}
    return next(
        (pace for (pace, _), seconds in zip(timed, so_far, strict=True) if seconds >= half),
        profile["step_seconds"] if profile.get("unit") == unit else None,
    )


def _in_run(job: Json) -> tuple[int, int] | None:
    """Its step and total over all its epochs. A count that was seen to begin again is not that."""
    step, total, printed = map((job["progress"] or {}).get, ("run_step", "run_total", "total"))
    if step is None or not total or (job["step_restarts"] and total == printed):
        return None
    return step, total


def _by_code(incidents: Sequence[Json]) -> list[Json]:
    """With the summary of the costliest of each."""
    found: dict[str, Json] = {}
    for one in sorted(incidents, key=lambda one: -one["lost_gpu_hours"]):
        first = {"code": one["code"], "summary": one["summary"], "count": 0, "lost_gpu_hours": 0}
        row = found.setdefault(one["code"], first)
        row["count"] += 1
        row["lost_gpu_hours"] += one["lost_gpu_hours"]
    return list(found.values())
