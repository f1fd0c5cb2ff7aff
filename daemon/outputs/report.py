"""State as JSON, for the API, the status page and the commands."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from gpuwhy import __version__
from gpuwhy.daemon.outputs.breakdown import breakdown_json, real_pid
from gpuwhy.daemon.outputs.index import is_reduced, node_names, parts_of
from gpuwhy.daemon.outputs.state import State
from gpuwhy.daemon.outputs.unwatched import unwatched
from gpuwhy.daemon.outputs.wait_graph import wait_graph_json
from gpuwhy.diagnosis.catalogue import CAUSES, causes_with, remedy, retry
from gpuwhy.diagnosis.checks import host_checks
from gpuwhy.hostname import own_hostname
from gpuwhy.model.findings import Diagnosis, Finding, JobStatus
from gpuwhy.model.gpus import Gpu
from gpuwhy.model.progress import Pace
from gpuwhy.model.snapshot import Unchecked
from gpuwhy.model.stacks import StackGroup
from gpuwhy.text import duration

Json = dict[str, Any]
WITHHELD = "its agent gives the details only to the job's owner and to operators, not to this hub"


def finding_json(finding: Finding) -> Json:
    """All of it, as its job's owner may see it."""
    finding = finding.in_full()
    return {
        "id": finding.id,
        "code": finding.code,
        "severity": finding.severity,
        "summary": finding.summary,
        "evidence": list(finding.evidence),
        "cause": CAUSES[finding.cause].explanation,
        "cause_code": finding.cause,
        "blame": CAUSES[finding.cause].blame,
        "location": finding.location and asdict(finding.location),
        "stacks": with_children_marked(list(map(_stack_json, finding.stacks))),
        "wait_graph": wait_graph_json(finding.wait_graph),
        "remedy": remedy(finding),
        "retry": retry(finding),
        "since": finding.since or None,
        "until": finding.until,
        "found_at_start": finding.found_at_start,
        "job_ended": finding.job_ended,
        "muted_until": finding.muted_until,
        "job_id": finding.job_id,
        "node": finding.node or None,
        "user": finding.user,
        "gpus": finding.gpus,
        "ranks": finding.ranks,
        "missing_ranks": list(finding.missing_ranks),
        "suspect_ranks": list(finding.suspect_ranks),
    }


def _stack_json(group: StackGroup) -> Json:
    return asdict(group) | {"pids": list(filter(real_pid, group.pids))}


def with_children_marked(groups: Sequence[Json]) -> list[Json]:
    """A rank has two stacks only when the line is in its child, whose stack comes first."""
    return [
        group | {"child": any(set(group["ranks"]) & set(g["ranks"]) for g in groups[after:])}
        for after, group in enumerate(groups, 1)
    ]


def wall_time(state: State, monotonic: float) -> float:
    return state.snapshot.wall_time - (state.snapshot.time - monotonic)


def _wall_time(state: State, monotonic: float | None, otherwise: float) -> float:
    return otherwise if monotonic is None else wall_time(state, monotonic)


def true_start(state: State, finding: Finding) -> float:
    """When its trouble began, which is before it became a finding."""
    return _wall_time(state, finding.began_at, finding.since)


def last_sign(state: State, finding: Finding) -> float:
    """When its trouble was last seen, which is before it clears."""
    return _wall_time(state, finding.last_seen_at, finding.until or state.snapshot.wall_time)


def unseen_since(state: State, finding: Finding, started: float) -> bool:
    """Restored at `started` (monotonic) and never seen again. An event has no end to miss."""
    raised = state.snapshot.time - finding.age_seconds
    seen = state.snapshot.time if finding.last_seen_at is None else finding.last_seen_at
    unseen = max(raised, seen) < started - 0.01
    return unseen and finding.ends_at is None and not finding.signs


def timed_json(state: State, finding: Finding) -> Json:
    """With the times that its incident has: `since` and `until` are those of the finding."""
    times = {"began": true_start(state, finding), "last_seen": last_sign(state, finding)}
    return finding_json(finding) | times | {"node": node_of(state, finding)}


def node_of(state: State, finding: Finding) -> str | None:
    """The culprit's. An agent knows only whether that is its own."""
    if state.snapshot.fleet:
        return finding.node or None
    if finding.cause in causes_with("second_hand") or _names_others_ranks(state, finding):
        return None
    return hostname(state)


def _names_others_ranks(state: State, finding: Finding) -> bool:
    """As from srun's output, which holds what every node's ranks print."""
    jobs = (status.job for status in state.diagnosis.jobs if status.job.job_id == finding.job_id)
    if not (finding.ranks and (job := next(jobs, None))):
        return False
    here = {worker.rank for worker in job.workers} | {each.rank for each in job.exits}
    return None not in here and len(here) < job.size and here.isdisjoint(finding.ranks)


def hostname(state: State) -> str:
    return "simulated-node" if state.snapshot.simulated else own_hostname()


def report(state: State) -> Json:
    """Everything that is known now. `null` means unknown."""
    snapshot, diagnosis = state.snapshot, state.diagnosis
    return {
        "version": __version__,
        "time": snapshot.wall_time,
        "simulated": snapshot.simulated,
        "window_seconds": state.settings.window,
        "warming_up": diagnosis.warming_up,
        "driver": asdict(snapshot.driver),
        "findings": [timed_json(state, finding) for finding in diagnosis.findings],
        "recent_findings": [timed_json(state, finding) for finding in diagnosis.recent],
        "gpus": [_gpu_json(gpu) for gpu in snapshot.gpus],
        "ports": [asdict(port) | {"up": port.up} for port in snapshot.ports],
        "jobs": [job_json(status, snapshot.gpus) for status in diagnosis.jobs],
        "checks": [asdict(check) for check in (() if snapshot.fleet else host_checks(snapshot))],
        "unchecked": [asdict(one) for one in all_unchecked(state)],
        "collectors": [asdict(collector) for collector in snapshot.collectors],
    }


def all_unchecked(state: State) -> Iterator[Unchecked]:
    """The most pressing first, as a screen shows only so many."""
    window = state.settings.window
    yield from _maybe_stuck(state.diagnosis, window)
    yield from state.snapshot.unchecked
    if not state.snapshot.fleet:  # the hub is not told of jobs' logs, or how its agents are set
        yield from unwatched(state.diagnosis.jobs, window, state.config.logs.discover)


def _maybe_stuck(diagnosis: Diagnosis, window: float) -> Iterator[Unchecked]:
    judged = {finding.job_id for finding in diagnosis.findings}
    for status in diagnosis.jobs:
        if status.job.job_id in judged:
            continue
        subject = f"whether job {status.job.job_id} is stuck"
        if (stall := status.stalled_at) and stall.seconds >= window:
            where = f" at {stall.location.place}" if stall.location else ""
            yield Unchecked(
                subject,
                f"it has stood{where} for at least {duration(stall.seconds)}, and may only pause",
                status.job.job_id,
            )
        elif status.idle_since_start:
            yield Unchecked(
                subject,
                "idle since gpuwhy started; `sudo gpuwhy stacks` shows on which line",
                status.job.job_id,
            )
        elif status.maybe_stuck:
            yield Unchecked(subject, status.maybe_stuck, status.job.job_id)


def over_findings(status: Json) -> list[Json]:
    """Of a report's cleared findings, those that are not active again."""
    active = [(finding["code"], finding["job_id"]) for finding in status["findings"]]
    return [f for f in status["recent_findings"] if (f["code"], f["job_id"]) not in active]


def _gpu_json(gpu: Gpu) -> Json:
    reading = asdict(gpu.reading) if gpu.reading else None
    if reading and reading["throttle_reasons"] is not None:
        reading["throttle_reasons"] = sorted(reading["throttle_reasons"])
    health = asdict(gpu.health) if gpu.health and gpu.reading else None
    return asdict(gpu.card) | {
        "lost": gpu.lost,
        "reading": reading,
        "health": health,
        "instances": list(map(asdict, gpu.instances)),
    }


def pace_json(pace: Pace) -> Json:
    diverged = pace.loss is not None and math.isnan(pace.loss)  # which JSON can't hold
    loss = None if diverged else pace.loss
    left = {"seconds_left": pace.seconds_left, "run_seconds_left": pace.run_seconds_left}
    return asdict(pace) | {"loss": loss, "diverged": diverged} | left


def _mig_instances(pid: int, gpus: Sequence[Gpu]) -> list[Json]:
    return [
        {"gpu": gpu.card.index, "id": instance.id, "profile": instance.profile}
        for gpu in gpus
        for instance in gpu.instances
        if pid in (instance.pids or ())
    ]


def job_json(status: JobStatus, gpus: Sequence[Gpu]) -> Json:
    job = status.job
    return {
        "job_id": job.job_id,
        "name": job.name,
        "user": job.user,
        "launcher": job.launcher,
        "labels": asdict(job.labels),
        "size": job.size,
        "nodes": node_names(status),
        "gpu_count": job.gpu_count,
        "reduced": is_reduced(status),
        "running": status.running,
        "outcome": status.outcome.result,
        "log_files": list(status.log_files),
        "progress": status.pace and pace_json(status.pace),
        "host_memory_bytes": status.host_memory and status.host_memory.used_bytes,
        "host_memory_free_bytes": status.host_memory and status.host_memory.free_bytes,
        "memory_seconds_left": status.memory_seconds_left,
        "profile": status.breakdown and breakdown_json(status.breakdown),
        "unprofiled": status.unprofiled,
        "waits_for": status.waits_for and asdict(status.waits_for),
        "stalled_at": status.stalled_at and asdict(status.stalled_at),
        "source": status.source,
        "source_remedy": status.source_remedy,
        "idle_since_start": status.idle_since_start,
        "ranks": [
            asdict(w)
            | {"pid": real_pid(w.pid), "waiting": w.pid in part.waiting}
            | {"state": part.states.get(w.pid), "mig_instances": _mig_instances(w.pid, gpus)}
            for part in parts_of(status)
            for w in part.job.workers
        ],
    }
