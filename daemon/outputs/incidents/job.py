"""A job as it is kept: what it ran on, its speed, where its time went, and how its ranks ended."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from gpuwhy.daemon.outputs.clock import Clock
from gpuwhy.daemon.outputs.incidents.dates import redated, stamp
from gpuwhy.daemon.outputs.incidents.profiles import with_profile
from gpuwhy.daemon.outputs.report import Json
from gpuwhy.daemon.outputs.state import State
from gpuwhy.diagnosis.history.profiles import STEADY
from gpuwhy.diagnosis.history.series import mean
from gpuwhy.model.findings import JobStatus
from gpuwhy.model.jobs import Job
from gpuwhy.model.progress import Pace, Unit
from gpuwhy.text import duration

MAX_PERIODS = 16  # past this, neighbours are joined, so a long job takes no more room
# How many it had made by a period's end, and the time that each took.
PERIOD_FIELDS: dict[Unit, tuple[str, str]] = {
    "step": ("step", "step_seconds"),
    "backward pass": ("backward_passes", "backward_pass_seconds"),
}
MAX_PIDS = 64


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
        "peak_host_memory_bytes": None,
        "rank_seconds": {},
        "period_seconds": state.settings.window,
        "periods": [],
        "progress": None,
        **_since_version_3(),
    }


def migrated(record: Json) -> Json:
    """With the fields that versions 1 and 2 of the store lack."""
    if "profiles" in record:
        return record
    return record | _since_version_3() | {"unprofiled": "an older version of gpuwhy recorded it"}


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


def is_same_run(record: Json, status: JobStatus) -> bool:
    """A job that is launched again the same way gets the same id."""
    return any(worker.pid in record["pids"] for worker in status.job.workers)


def follow_job(record: Json, state: State, status: JobStatus) -> None:
    job, now, clock = status.job, state.snapshot.wall_time, Clock.of(state)
    record.update(stamp(clock) | redated(migrated(record), clock))
    record.update(
        name=job.name,
        user=job.user,
        launcher=job.launcher,
        size=job.size,
        gpus=sorted({*record["gpus"], *job.gpus}),
        pids=[worker.pid for worker in job.workers[:MAX_PIDS]],
        exits=[{"rank": one.rank, "status": one.status} for one in job.exits[:MAX_PIDS]],
        finish=status.outcome.finish,
        outcome=status.outcome.result,
    )
    if pace := status.pace:
        _follow_progress(record, pace)
    if not status.running:
        record["until"] = record["last_seen"]
        ran = record["until"] - record["since"]
        if ran < (STEADY + 1) * state.settings.window and not record["profiles"]:
            record["unprofiled"] = f"it ran for {duration(ran)}, which is too short to be profiled"
        return
    seconds = max(now - record["last_seen"], 0)
    record["last_seen"] = now
    if memory := status.host_memory:
        peak = record.get("peak_host_memory_bytes") or 0
        record["peak_host_memory_bytes"] = max(memory.used_bytes, peak)
    record["gpu_hours"] += len(job.gpus) * seconds / 3600
    if seconds > state.settings.window:  # nothing is known of a longer absence
        seconds = 0
    if seconds:
        _add_sample(record, state, status, seconds)
    _follow_setup(record, state, job)
    profiles = with_profile(record["profiles"], status, state.diagnosis.findings, seconds)
    record.update(profiles=profiles, unprofiled="" if profiles else status.unprofiled)


def _follow_progress(record: Json, pace: Pace) -> None:
    step, total = map((record["progress"] or {}).get, ("step", "total"))
    if record["first_step"] is None:
        record["first_step"] = pace.step
    # The first may be an earlier run's last, and another total is of other work, such as loading.
    elif step not in (None, record["first_step"]) and pace.step is not None and pace.total == total:
        record["step_restarts"] += pace.step < step
    record["progress"] = {
        "step": pace.step,
        "total": pace.total,
        "run_step": pace.run_step,
        "run_total": pace.run_total,
    }
    record["backward_passes"] = pace.backward_passes or record["backward_passes"]


def _follow_setup(record: Json, state: State, job: Job) -> None:
    """What may set it apart from another run. None of it is forgotten as its ranks end."""
    snapshot, settings, own = state.snapshot, job.setup.nccl_settings, record["gpus"]
    if models := sorted({gpu.card.model for gpu in snapshot.gpus if gpu.card.index in own}):
        record["gpu_models"] = models
    if settings is not None:
        record["nccl_settings"] = dict(settings)
    versions = (one.version for one in snapshot.records.get(job.job_id, ()))
    record["torch_version"] = next(filter(None, versions), record["torch_version"])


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


def paces(periods: Sequence[Json], unit: Unit) -> list[float | None]:
    """The seconds that one took in each period. None where it made none."""
    count, each = PERIOD_FIELDS[unit]
    # The last pace stays in view while a job stands still.
    return [
        None if at and period.get(count) == periods[at - 1].get(count) else period.get(each)
        for at, period in enumerate(periods)
    ]
