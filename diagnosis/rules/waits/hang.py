"""The silent hang: ranks wait for one another, and nothing says so for ten minutes or more."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Annotated

from gpuwhy.diagnosis.history import signs
from gpuwhy.diagnosis.history.activity import nvlink_rate, pcie_rate
from gpuwhy.diagnosis.history.gpu import GpuTrack, Sample
from gpuwhy.diagnosis.history.job import JobTrack
from gpuwhy.diagnosis.history.view import View
from gpuwhy.diagnosis.rules.registry import still_holds
from gpuwhy.diagnosis.rules.waits.hang_finding import hang_finding, samples_of
from gpuwhy.diagnosis.rules.waits.holdup import FIRST_LOOK, Holdup, holdup, usual_pause
from gpuwhy.diagnosis.rules.waits.waiting import is_working
from gpuwhy.model.findings import Finding
from gpuwhy.model.jobs import Worker
from gpuwhy.model.settings import PATIENCE

# These do not end by themselves, as a sleep, a slow server or a slow disk may.
_DEADLOCKS = ("blocked_on_lock", "rank_stopped", "rank_at_prompt", "rank_left")


def collective_hang(
    view: View,
    *,
    windows: Annotated[float, "how long the job makes no step"] = 2,
    deadlock_ratio: Annotated[
        float, "share of that time that is enough if a stack shows a deadlock"
    ] = 0.375,
    spinning_share: Annotated[
        float, "least share of it that a waiting rank's GPU busy-waits"
    ] = 0.85,
    computing_share: Annotated[float, "largest share of it that a waiting rank computes"] = 0.02,
) -> Iterator[Finding]:
    span = windows * view.window
    for job in view.jobs:
        if job.job.size < 2 or _is_remnant(job):
            continue
        spinning = [
            worker
            for worker in job.job.workers
            if view.now - (job.progress.last_advance or float("-inf")) >= span
            and job.share(worker, span, "spinning") >= spinning_share
            and job.share(worker, span, "computing") <= computing_share
        ]
        if not job.observed(span):
            spinning = []
        if job.job.on_demand and (not spinning or _awaits_requests(job, spinning)):
            continue
        if not (held := holdup(view, job, windows, spinning)):
            continue
        if spinning:  # a stray sample of compute does not end a wait
            held = replace(held, seconds=max(held.seconds, span))
        if _is_hung(view, job, held, span, deadlock_ratio):
            yield hang_finding(view, job, held, span)


def _is_hung(view: View, job: JobTrack, held: Holdup, span: float, deadlock_ratio: float) -> bool:
    waiting = [rank for rank in held.waiters if rank.doing in ("waiting", "unsure")]
    spinning = [r.worker for r in waiting if job.spins(r.worker, span)]
    steps_known, patience = job.progress.step_seconds is not None, PATIENCE * view.window
    if job.serves and (not waiting or _awaits_requests(job, [rank.worker for rank in waiting])):
        return False
    # Without stacks or steps, a rank that only ever ran tiny kernels looks like one that spins.
    log_moves = not steps_known and view.now - job.last_progress < span
    if log_moves and job.last_computed is None and not held.by_stacks:
        return False
    if held.working:
        needed = patience if spinning or len(waiting) >= len(held.awaited) else float("inf")
    elif not waiting:
        needed = 2 * span if _all_stand(job, held) else float("inf")
    elif held.awaited or job.departed:
        deadlock = held.awaited and all(rank.cause in _DEADLOCKS for rank in held.awaited)
        needed = span * deadlock_ratio if deadlock and steps_known else span
    elif not job.all_ranks_local and view.network_moves(span / view.window):
        return False
    elif spinning:
        unsure = log_moves and not any(rank.call for rank in waiting)
        needed = float("inf") if unsure or not _no_data_moves(view, job, spinning, span) else span
    else:
        # Gloo's own threads may be busy with a large exchange; at the start, nodes come late.
        busy = any(is_working(job, rank.worker, span) for rank in waiting)
        starting = job.last_computed is None and not job.all_ranks_local
        needed = patience if busy or starting else span
    needed = max(needed, usual_pause(view, job, held))
    # A stack is first seen a little after it has stopped.
    stood = [
        r.seconds + 2 * FIRST_LOOK * view.window
        for r in held.awaited
        if r.seconds and not held.working
    ]
    return held.seconds >= needed and all(seconds >= min(needed, 2 * span) for seconds in stood)


def _all_stand(job: JobTrack, held: Holdup) -> bool:
    """No rank here waits for another, and yet none goes on. A scheduler may have suspended them."""
    ranks = [*held.waiters, *held.awaited]
    stacks = [rank.stack for rank in ranks if rank.stack]
    if all(rank.stopped or rank.doing == "exiting" for rank in ranks):
        return False
    known = held.by_stacks or job.progress.step_seconds is not None
    return known and job.last_computed is not None and not any(map(signs.is_idle_actor, stacks))


def _no_data_moves(view: View, job: JobTrack, spinning: Sequence[Worker], span: float) -> bool:
    """A healthy all-reduce loop looks the same but for its traffic."""
    samples = samples_of(view, job, spinning, span)
    return bool(samples) and all(_traffic_is_known(*item) for item in samples.items())


@still_holds("collective_hang")
def _still_waits(view: View, hang: Finding) -> bool:
    """An overdue rank would pass for a working one for another 20 windows."""
    job = view.tracks.get(hang.job_id)
    return bool(job and job.running and job.pauses.since <= job.first_seen + view.window)


def _is_remnant(job: JobTrack) -> bool:
    """What a dead job left behind: `leftover_process` speaks for it, and wakes nobody."""
    workers = job.job.workers
    return len(workers) < job.job.size and all(worker.orphaned for worker in workers)


def _awaits_requests(job: JobTrack, waiters: Sequence[Worker]) -> bool:
    """Between requests, some servers leave every rank but the first in a collective."""
    first = min(job.job.workers, key=lambda worker: (worker.rank or 0, worker.gpus))
    return not job.departed and (bool(first.rank) or first not in waiters)


def _traffic_is_known(gpu: GpuTrack, samples: Sequence[Sample]) -> bool:
    reading = samples[-1].reading
    linked = any(link.state == "up" for link in gpu.links)
    return pcie_rate(reading) is not None and (not linked or nvlink_rate(reading) is not None)
