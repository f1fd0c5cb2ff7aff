"""A job as it is kept: what it ran on, its speed, where its time went, and how its ranks ended."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

from gpuwhy.daemon.outputs.clock import Clock
from gpuwhy.daemon.outputs.incidents.curve import drawn, new_curve, points_text, shows_earlier_run
from gpuwhy.daemon.outputs.incidents.dates import in_this_boot, stamp
from gpuwhy.daemon.outputs.incidents.profiles import with_profile
from gpuwhy.daemon.outputs.index import Index, is_reduced, node_name, parts_of
from gpuwhy.daemon.outputs.report import Json
from gpuwhy.daemon.outputs.state import State
from gpuwhy.diagnosis.history.profiles import STEADY
from gpuwhy.diagnosis.history.series import mean
from gpuwhy.model.findings import JobStatus
from gpuwhy.model.progress import CurvePoint, Pace, Unit
from gpuwhy.text import duration

MAX_PERIODS = 16  # past this, neighbours are joined, so a long job takes no more room
# How many it had made by a period's end, and the time that each took.
PERIOD_FIELDS: dict[Unit, tuple[str, str]] = {
    "step": ("step", "step_seconds"),
    "backward pass": ("backward_passes", "backward_pass_seconds"),
}
MAX_PIDS = 64
_HUB_GAP = 4  # windows that may pass between two of a node's reports to a large fleet's hub


def new_job(state: State, status: JobStatus, since: float, earlier: Json | None) -> Json:
    """`earlier` is the record of the last run with its id, if that has only just ended."""
    clock = Clock.of(state)
    return {
        "job_id": status.job.job_id,
        **stamp(clock),
        "since": since,
        "last_seen": clock.wall_time,
        "until": None,
        "interrupted": False,
        "gpus": [],
        "gpu_hours": 0.0,
        "peak_memory_ratio": None,
        "peak_host_memory_bytes": None,
        "rank_seconds": {},
        "period_seconds": state.settings.window,
        "periods": [],
        "progress": None,
        **_since_version_3(),
        **_since_version_4(0),
        "curve_state": new_curve(earlier and earlier.get("curve_state")),
    }


def migrated(record: Json) -> Json:
    """With the fields that earlier versions of the store lack."""
    if "profiles" not in record:
        why = {"unprofiled": "an older version of gpuwhy recorded it"}
        record = record | _since_version_3() | why
    if "nodes" not in record:
        record = record | _since_version_4(len(record["gpus"]))
    return (
        record if "curve_state" in record else record | {"curve_state": _curve_of_periods(record)}
    )


def _curve_of_periods(record: Json) -> Json:
    """Before version 5 a record has only these few times, and no loss."""
    periods, points = record["periods"], []
    for one, step, backward_pass in zip(
        periods, *(paces(periods, unit) for unit in PERIOD_FIELDS), strict=True
    ):
        if step or backward_pass:
            seconds = one["since"] + one["seconds"] - record["since"]
            points.append(
                CurvePoint(round(seconds, 1), one["step"], step, backward_pass, None, False)
            )
    return new_curve() | {"points": points_text(points)}


def _since_version_4(gpu_count: int) -> Json:
    return {
        "account": "",
        "namespace": "",
        "gpu_count": gpu_count,
        # These are the hub's. `gpus` is empty there for a job on several nodes.
        "nodes": [],
        "gpus_by_node": {},
        "starts": {},  # by node, and by that node's clock
        "reduced": False,
    }


def _since_version_3() -> Json:
    return {
        "gpu_models": [],
        "nccl_settings": None,  # unknown
        "torch_version": "",
        "backward_passes": None,
        "first_step": None,
        "step_restarts": 0,  # its steps were counted afresh, as in each epoch
        "profiles": [],
        "unprofiled": "",  # why it has none
    }


def followed(before: Json, index: Index, status: JobStatus, clock: Clock) -> Json:
    """The record as it is now. `before` stays as it is, since another thread may be reading it."""
    state, job, now = index.state, status.job, clock.wall_time
    record = in_this_boot(migrated(before), clock)
    record.update(
        name=job.name,
        user=job.user,
        account=job.labels.account,
        namespace=job.labels.namespace,
        launcher=job.launcher,
        size=job.size,
        pids=[worker.pid for worker in job.workers[:MAX_PIDS] if worker.pid > 0],
        exits=[{"rank": one.rank, "status": one.status} for one in job.exits[:MAX_PIDS]],
        finish=status.outcome.finish,
        outcome=status.outcome.result,
        reduced=is_reduced(status),
    )
    _follow_gpus(record, index, status)
    seconds = max(now - record["last_seen"], 0)
    longest = state.settings.window * (_HUB_GAP if index.on_hub else 1)
    # The hub hears of an end soon, but may have last asked long before it.
    just_ended = index.on_hub and record["until"] is None and seconds <= longest
    if status.running or just_ended:
        running = (part for part in parts_of(status) if part.running or not status.running)
        record["gpu_hours"] += sum(len(part.job.gpus) for part in running) * seconds / 3600
        record.update(last_seen=now, until=None)
    if pace := status.pace:
        record["curve_state"] = drawn(
            record["curve_state"], record["last_seen"] - record["since"], pace
        )
        if not shows_earlier_run(record["curve_state"]):
            _follow_progress(record, pace)
    record["interrupted"] = False
    if not status.running:
        record["until"] = record["last_seen"]
        ran = record["until"] - record["since"]
        if ran < (STEADY + 1) * state.settings.window and not record["profiles"]:
            record["unprofiled"] = f"it ran for {duration(ran)}, which is too short to be profiled"
        return record
    if memory := status.host_memory:
        peak = record.get("peak_host_memory_bytes") or 0
        record["peak_host_memory_bytes"] = max(memory.used_bytes, peak)
    if seconds > longest:  # nothing is known of a longer absence
        seconds = 0
    if seconds:
        _add_sample(record, state, status, seconds)
    _follow_setup(record, state, status)
    findings = index.findings_of(status) if status.breakdown else ()
    profiles = with_profile(record["profiles"], status, findings, seconds)
    record.update(profiles=profiles, unprofiled="" if profiles else status.unprofiled)
    return record


def _follow_gpus(record: Json, index: Index, status: JobStatus) -> None:
    """None is forgotten as its ranks end. `gpu_count` is the most that it had at once."""
    gpus, starts = dict(record["gpus_by_node"]), dict(record["starts"])
    models, count = set(record["gpu_models"]), 0
    for part in parts_of(status):
        node = node_name(part)
        known = gpus.get(node, ()) if node else record["gpus"]
        own = gpus[node] = sorted({*known, *part.job.gpus})
        starts.setdefault(node, part.job.started)
        count += len(own)
        if own != known or not models:
            models.update(card.model for card in index.gpus(node) if card.index in own)
    record.update(gpu_count=max(count, record["gpu_count"]), gpu_models=sorted(models))
    record["gpus"] = next(iter(gpus.values())) if len(gpus) == 1 else []
    if index.on_hub:
        record.update(nodes=list(gpus), gpus_by_node=gpus, starts=starts)


def _follow_progress(record: Json, pace: Pace) -> None:
    step, total = map((record["progress"] or {}).get, ("step", "total"))
    if record["first_step"] is None:
        record["first_step"] = pace.step
    # The first may be an earlier run's last, and another total is of other work, such as loading.
    elif step not in (None, record["first_step"]) and pace.step is not None and pace.total == total:
        record["step_restarts"] += pace.step < step
    finite = math.isfinite(pace.loss or 0)
    record["progress"] = {
        "step": pace.step,
        "total": pace.total,
        "run_step": pace.run_step,
        "run_total": pace.run_total,
        "loss": pace.loss if finite else None,
        "diverged": not finite,
    }
    record["backward_passes"] = pace.backward_passes or record["backward_passes"]


def _follow_setup(record: Json, state: State, status: JobStatus) -> None:
    """What may set it apart from another run. None of it is forgotten as its ranks end."""
    snapshot, job = state.snapshot, status.job
    if job.setup.nccl_settings is not None and not record["reduced"]:
        record["nccl_settings"] = dict(job.setup.nccl_settings)
    versions = (one.version for one in snapshot.records.get(job.job_id, ()))
    record["torch_version"] = next(filter(None, versions), record["torch_version"])


def _add_sample(record: Json, state: State, status: JobStatus, seconds: float) -> None:
    rank_seconds = record["rank_seconds"] = dict(record["rank_seconds"])
    parts = parts_of(status)
    doing = ("waiting" if pid in p.waiting else one for p in parts for pid, one in p.states.items())
    for name, ranks in Counter(one.replace("spinning", "waiting") for one in doing).items():
        rank_seconds[name] = rank_seconds.get(name, 0) + ranks * seconds
    own, uses = () if status.parts else status.job.gpus, []
    for gpu in state.snapshot.gpus:
        if gpu.reading and gpu.card.index in own:
            uses.append(gpu.reading.utilization)
            if gpu.reading.memory_used_bytes is not None and gpu.card.memory_total_bytes:
                ratio = gpu.reading.memory_used_bytes / gpu.card.memory_total_bytes
                record["peak_memory_ratio"] = max(ratio, record["peak_memory_ratio"] or 0)
    sample = {
        "since": record["last_seen"] - seconds,
        "seconds": seconds,
        "step": status.pace and status.pace.step,
        "step_seconds": status.pace and status.pace.step_seconds,
        "utilization": mean(uses),
    }
    if status.pace and status.pace.backward_passes:
        sample["backward_passes"] = status.pace.backward_passes
        sample["backward_pass_seconds"] = status.pace.backward_pass_seconds
    periods = record["periods"] = list(record["periods"])
    if periods and periods[-1]["seconds"] < record["period_seconds"]:
        periods[-1] = joined(periods[-1], sample)
        return
    if len(periods) == MAX_PERIODS:
        periods[:] = map(joined, periods[::2], periods[1::2])
        record["period_seconds"] *= 2
    periods.append(sample)


def joined(first: Json, second: Json) -> Json:
    seconds = first["seconds"] + second["seconds"]

    def weighted(name: str) -> Any:
        if first.get(name) is None or second.get(name) is None:
            return second.get(name) if first.get(name) is None else first[name]
        return (first[name] * first["seconds"] + second[name] * second["seconds"]) / seconds

    period = {
        "since": first["since"],
        "seconds": seconds,
        "step": first["step"] if second["step"] is None else second["step"],
        "step_seconds": weighted("step_seconds"),
        "utilization": weighted("utilization"),
    }
    if passes := second.get("backward_passes") or first.get("backward_passes"):
        period["backward_passes"] = passes
        period["backward_pass_seconds"] = weighted("backward_pass_seconds")
    return period


def paces(periods: Sequence[Json], unit: Unit) -> list[float | None]:
    """The seconds that one took in each period. None where it made none."""
    count, each = PERIOD_FIELDS[unit]
    # The last pace stays in view while a job stands still.
    return [
        None if at and period.get(count) == periods[at - 1].get(count) else period.get(each)
        for at, period in enumerate(periods)
    ]
