"""From a job's history to its `JobReport`: whether it has stalled, and what each rank does."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from gpuwhy.diagnosis.history.activity import nvlink_rate, pcie_rate
from gpuwhy.diagnosis.history.exchange_route import crosses_read_ports
from gpuwhy.diagnosis.history.job import JobTrack
from gpuwhy.diagnosis.history.series import share
from gpuwhy.diagnosis.history.trials import follow_trials, stand_apart
from gpuwhy.diagnosis.history.view import View
from gpuwhy.diagnosis.job import frames
from gpuwhy.diagnosis.job.classify import classify, with_records
from gpuwhy.diagnosis.job.graph import analyse
from gpuwhy.diagnosis.job.observations import Observations, awaits_requests, is_working
from gpuwhy.diagnosis.job.sampling import FIRST_SAMPLE, next_notebook_sample, next_sample
from gpuwhy.model.collectives import world_size
from gpuwhy.model.findings import RankState
from gpuwhy.model.jobs import Worker
from gpuwhy.model.ranks import Background, JobAnalysis, JobReport, RankStatus, State
from gpuwhy.model.stacks import StackRequest

_WHILE_MOVING: dict[RankState | None, State] = {"computing": "computing", "host_busy": "on_host"}


class Reported(NamedTuple):
    """A job's report, and the sample of its stacks that the next one needs."""

    report: JobReport
    request: StackRequest | None = None


def analyse_jobs(view: View) -> list[StackRequest]:
    """Renews each running job's analysis. Returns the samples that the next ones need."""
    requests = []
    for job in view.jobs:
        follow_trials(job, view.now, view.window)
        report, request = _report_job(view, job)
        found = job.analysis = analyse([report])
        if found.pauses(view.window):
            job.pausing_at = view.now
        requests += [request] if request else []
        log = view.job_logs.get(job.job.job_id)
        falls_apart = job.departed or (log and log.stall and log.stall.fatal)
        if found.waiters and found.culprits and found.source != "gpu" and not falls_apart:
            job.last_wait = view.now, found
    return requests


def analyse_at_once(view: View, job: JobTrack) -> JobAnalysis:
    """From a single sample of its stacks, for a person who has asked where it stands."""
    moved_at = dict.fromkeys((worker.pid for worker in job.job.workers), view.now)
    return analyse([_report_stalled(view, job, moved_at, fewest_samples=1)])


def _report_job(view: View, job: JobTrack) -> Reported:
    spinning = _spinning(view, job)
    moved_at = {w.pid: _moved_at(view, job, w, w.pid in spinning) for w in job.job.workers}
    stalled_at, job_id = min(moved_at.values(), default=view.now), job.job.job_id
    if not _has_stalled(view, job, view.now - stalled_at, spinning):
        return Reported(_report_moving(view, job))
    last = job.stacks.latest
    if job.job.size == 1 and job.job.on_demand and not job.stacks.runs_a_cell:
        may_be_one = job.stacks.seen_notebook or not last
        request = next_notebook_sample(job_id, view.window, stalled_at, last)
        return Reported(_report_moving(view, job), request if may_be_one else None)
    report = _report_stalled(view, job, moved_at, spinning)
    return Reported(report, next_sample(job_id, view.now, view.window, stalled_at, last))


def _report_stalled(
    view: View,
    job: JobTrack,
    moved_at: dict[int, float],
    spinning: frozenset[int] = frozenset(),
    fewest_samples: int = 3,
) -> JobReport:
    """`moved_at` is when each worker last made progress."""
    stalled_at, workers = min(moved_at.values()), job.job.workers
    span = min(max(view.now - stalled_at, view.window / 2), view.limits.windows * view.window)
    users = Counter(gpu for each in view.jobs for w in each.job.workers for gpu in w.gpus)
    seen = Observations(
        view.now,
        view.window,
        span,
        job.job.size,
        workers,
        job,
        moved_at,
        job.stacks.by_process(min(stalled_at, view.now - span)),
        job.records,
        spinning,
        frozenset(w.pid for w in workers if _runs_kernels(view, w, span)),
        frozenset(w.pid for w in workers if any(users[gpu] > 1 for gpu in w.gpus)),
        fewest_samples,
    )
    ranks = [_with_past(view, job, classify(seen, worker)) for worker in workers]
    return _report(view, job, ranks, True)


def _with_past(view: View, job: JobTrack, rank: RankStatus) -> RankStatus:
    span = view.limits.windows * view.window
    return replace(
        rank,
        spins=job.spins(rank.worker, span),
        busy=is_working(job, rank.worker, span),
        paused_seconds=job.pauses.longest(rank.location),
    )


def _report_moving(view: View, job: JobTrack) -> JobReport:
    return _report(view, job, [_moving(job, worker) for worker in job.job.workers], False)


def latest_report(view: View, job: JobTrack) -> JobReport | None:
    """Also once it has ended here, as its ranks on other nodes may still wait for these."""
    if job.running:
        return next(iter(job.analysis.reports), None)
    return _report(view, job, [RankStatus(worker, "exited") for worker in job.job.workers], False)


def _report(view: View, job: JobTrack, ranks: list[RankStatus], stalled: bool) -> JobReport:
    ranks += (RankStatus(worker, "exited") for worker in job.departed.values())
    limits, job_id = view.limits, job.job.job_id
    stood = view.now - view.stopped_at.get(job_id, view.now) if job.found_running else 0.0
    background = Background(
        watched_seconds=view.now - job.first_seen,
        unit_seconds=job.unit_seconds,
        paused_seconds=job.pauses.longest(None),
        stood_seconds=None if job.seen_working else stood,
        found_running=job.found_running,
        apart=job.apart or (stalled and stand_apart(job, view.job_logs.get(job_id), ranks)),
        uncounted=job.numbering.uncounted,
        computed=job.last_computed is not None,
        serves=job.serves,
        awaits_task=any(rank.stack and frames.awaits_a_task(rank.stack) for rank in ranks),
        finished=bool(job.logged_finish(view.window)),
        exit_statuses=frozenset(each.status for each in job.job.exits),
        log_grows=view.now - job.last_progress < limits.windows * view.window,
        network_moves=stalled and view.network_moves(limits.windows),
        network_read=stalled and crosses_read_ports(view, job),
        traffic_known=not stalled or _traffic_is_known(view, job),
    )
    size = max(_recorded_size(job), job.numbering.least_size) if stalled else job.job.size
    return JobReport(job_id, job.job.user, size, tuple(ranks), stalled, background)


def _recorded_size(job: JobTrack) -> int:
    """`mp.spawn` does not tell of ranks on other nodes, but NCCL's default group does."""
    groups = (group for records in job.records.values() for group in records.groups or ())
    return job.job.size if job.job.world_size else max(job.job.size, world_size(groups))


def _traffic_is_known(view: View, job: JobTrack) -> bool:
    """A healthy all-reduce loop looks like a hang but for its traffic."""
    samples = view.job_samples(job, view.limits.windows)
    return bool(samples) and all(
        pcie_rate(own[-1].reading) is not None
        and (nvlink_rate(own[-1].reading) is not None or all(k.state != "up" for k in gpu.links))
        for gpu, own in samples.items()
    )


def _moving(job: JobTrack, worker: Worker) -> RankStatus:
    state = _WHILE_MOVING.get(job.state_of(worker), "unknown")
    return with_records(RankStatus(worker, state, "gpu"), job.records.get(worker.pid))


def _moved_at(view: View, job: JobTrack, worker: Worker, spins: bool) -> float:
    """A GPU's counters can pass a wait off as work: for a moment, or for good if it is shared."""
    moved_at = job.pauses.moved_at(worker.pid)
    if spins:
        moved_at = min(moved_at, view.now - view.limits.windows * view.window)
    call = job.records[worker.pid].oldest_open if worker.pid in job.records else None
    if call is None:
        return moved_at
    began = max(call.queued_at, job.pauses.advanced_at(worker.pid) or call.queued_at)
    return max(min(moved_at, began), job.drained_at.get(worker.pid, float("-inf")))


def _spinning(view: View, job: JobTrack) -> frozenset[int]:
    limits, span = view.limits, view.limits.windows * view.window
    if view.now - (job.last_advance or float("-inf")) < span or not job.observed(span):
        return frozenset()
    return frozenset(
        worker.pid
        for worker in job.job.workers
        if job.share(worker, span, "spinning") >= limits.spinning_share
        and job.share(worker, span, "computing") <= limits.computing_share
    )


def _has_stalled(view: View, job: JobTrack, seconds: float, spinning: Collection[int]) -> bool:
    window, workers = view.window, job.job.workers
    if job.job.size == 1:
        # It takes long to be sure, so a brief pause is not worth a sample.
        if seconds < window or not (job.has_computed or job.found_running):
            return False
    elif job.job.on_demand:
        waiting = [worker for worker in workers if worker.pid in spinning]
        if not waiting or (not job.departed and awaits_requests(workers, waiting)):
            return False
    if spinning:
        return True
    recorded = any(records.oldest_open for records in job.records.values())
    if seconds < max(FIRST_SAMPLE * window / (1 + recorded), 2 * job.unit_seconds):
        return _has_an_open_mismatch(job)
    if recorded:
        return True
    span = min(max(seconds, window / 2), view.limits.windows * window)
    if not job.observed(span):
        return False
    # Some jobs log seldom, and use their GPUs too lightly to show that they go on.
    on_time = seconds < 2 * (job.usual_gap or 0)
    return not on_time or any(job.share(w, span, "spinning") >= 0.85 for w in workers)


def _has_an_open_mismatch(job: JobTrack) -> bool:
    """However long its steps are, that one will not end."""
    return bool(job.analysis.mismatch and job.analysis.mismatch.open)


def _runs_kernels(view: View, worker: Worker, seconds: float) -> bool:
    gpus = [view.by_index[index] for index in worker.gpus if index in view.by_index]
    samples = (gpu.samples.since(view.now - seconds) for gpu in gpus)
    return any(share(own, lambda s: s.activity == "computing") >= 0.3 for own in samples)
