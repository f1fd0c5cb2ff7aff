"""A job as it is kept: its speed over time, how it used its GPUs, and how its ranks ended."""

from collections import Counter
from typing import Any

from gpuwhy.daemon.outputs.clock import Clock
from gpuwhy.daemon.outputs.incidents.dates import redated, stamp
from gpuwhy.daemon.outputs.report import Json
from gpuwhy.daemon.outputs.state import State
from gpuwhy.diagnosis.history.series import mean
from gpuwhy.model.findings import JobStatus

MAX_PERIODS = 16  # past this, neighbours are joined, so a long job takes no more room
_MAX_PIDS = 64


def new_job(state: State, status: JobStatus, first_seen: Clock) -> Json:
    """The collector dates a job's start once, by the clock at which it was `first_seen`."""
    job, clock = status.job, Clock.of(state)
    now, step = clock.wall_time, clock.step_since(first_seen.boot_id, first_seen.booted)
    started = [file.job_started for file in state.snapshot.job_files if file.job_id == job.job_id]
    return {
        "job_id": job.job_id,
        **stamp(clock),
        "since": min([now, *(start + step for start in started)]),
        "last_seen": now,
        "until": None,
        "interrupted": False,
        "gpus": [],
        "gpu_hours": 0.0,
        "peak_memory_ratio": None,
        "rank_seconds": {},
        "period_seconds": state.settings.window,
        "periods": [],
        "progress": None,
    }


def is_same_run(record: Json, status: JobStatus) -> bool:
    """A job that is launched again the same way gets the same id."""
    return any(worker.pid in record["pids"] for worker in status.job.workers)


def follow_job(record: Json, state: State, status: JobStatus) -> None:
    job, now, clock = status.job, state.snapshot.wall_time, Clock.of(state)
    record.update(stamp(clock) | redated(record, clock))
    record.update(
        name=job.name,
        user=job.user,
        launcher=job.launcher,
        size=job.size,
        gpus=sorted({*record["gpus"], *job.gpus}),
        pids=[worker.pid for worker in job.workers[:_MAX_PIDS]],
        exits=[{"rank": one.rank, "status": one.status} for one in job.exits[:_MAX_PIDS]],
        finish=status.finish,
    )
    if pace := status.pace:
        record["progress"] = {"step": pace.step, "total": pace.total}
    if not status.running:
        record["until"] = record["last_seen"]
        return
    seconds = max(now - record["last_seen"], 0)
    record["last_seen"] = now
    record["gpu_hours"] += len(job.gpus) * seconds / 3600
    if 0 < seconds <= state.settings.window:  # nothing is known of a longer absence
        _add_sample(record, state, status, seconds)


def _add_sample(record: Json, state: State, status: JobStatus, seconds: float) -> None:
    rank_seconds = record["rank_seconds"]
    doing = ("waiting" if pid in status.waiting else one for pid, one in status.states.items())
    for name, ranks in Counter(one.replace("spinning", "waiting") for one in doing).items():
        rank_seconds[name] = rank_seconds.get(name, 0) + ranks * seconds
    own, uses = status.job.gpus, []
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
    periods = record["periods"]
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
