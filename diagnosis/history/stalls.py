"""How a logged stall begins and ends. No library says when a wait is over."""

from collections.abc import Collection

from gpuwhy.diagnosis.history.job import JobTrack
from gpuwhy.diagnosis.history.log_history import LogHistory, Stall
from gpuwhy.model.settings import AFTERMATH

_MISSED_REPEATS = 2.5
_SHORTEST_STALL = 2  # windows; long enough for a scrape to see it
_RESUMED_FOR = 1.5  # windows


def note_who_waits(stall: Stall, job: JobTrack) -> None:
    """Keep this now: after a fatal timeout, the ranks are soon gone."""
    found = job.analysis
    if waiting := [*found.waiters, *(rank for rank in found.ranks if rank.unsettled)]:
        others = (rank for rank in found.ranks if rank not in waiting)
        stall.bystanders = tuple(rank.worker for rank in found.culprits or others)
        stall.all_waiting = not stall.bystanders


def follow_stall(job_log: LogHistory, job: JobTrack | None, now: float, window: float) -> None:
    if (stall := job_log.stall) is None:
        return
    quiet_for = now - stall.last
    if stall.fatal:
        if quiet_for > AFTERMATH * window:
            job_log.end_stall(stall.last)
    elif quiet_for > expiry(stall, window) or (job and now - job.last_seen > AFTERMATH * window):
        job_log.end_stall(stall.last)
    elif job and job.running:
        span = _RESUMED_FOR * window
        if not waiters_compute(job, stall.incidents[-1].event.missing_ranks, window):
            stall.seen_waiting = True
        # If their GPUs never stopped, only the log can show that the wait is over.
        elif quiet_for >= span and (stall.seen_waiting or job.last_progress > stall.last):
            job_log.end_stall(now - span)


def expiry(stall: Stall, window: float) -> float:
    """How long after its last warning it ends."""
    repeats = stall.incidents[-1].event.repeat_seconds
    if repeats is None or stall.fatal:
        return AFTERMATH * window
    return max(_MISSED_REPEATS * repeats, _SHORTEST_STALL * window)


def waiters_compute(job: JobTrack, missing: Collection[int], window: float) -> bool:
    seconds = _RESUMED_FOR * window
    waiters = [worker for worker in job.job.workers if worker.rank not in missing]
    return bool(waiters) and all(job.share(w, seconds, "computing") >= 0.7 for w in waiters)
