"""A job that holds its GPUs and does no work on them."""

from collections.abc import Iterator, Sequence
from typing import Annotated

from gpuwhy.diagnosis.history.job import JobTrack
from gpuwhy.diagnosis.history.view import View, culprits_of, ranks_and_gpus
from gpuwhy.diagnosis.rules.waits.table import is_suspended, stands_alone
from gpuwhy.model.findings import Finding, Severity
from gpuwhy.model.jobs import Worker
from gpuwhy.model.settings import PATIENCE
from gpuwhy.text import byte_size, duration, named

_NO_LAUNCHER = ("process", "docker", "kubernetes", "pool")  # so it may well be idle by design


def job_idle(
    view: View,
    *,
    idle_windows: Annotated[float, "how long the GPUs are idle and the log is silent"] = PATIENCE,
) -> Iterator[Finding]:
    for job in view.jobs:
        idle_for = view.now - job.last_gpu_use
        silent_for = view.now - job.last_progress
        patiences = min(idle_for, silent_for) / (idle_windows * view.window)
        if is_suspended(job.analysis):
            stopped_for = job.analysis.seconds
            yield _suspended(view, job, stopped_for, stopped_for >= idle_windows * view.window)
            continue
        if patiences < 1:
            continue
        workers = job.job.workers
        if job.last_computed is None or job.serves or all(w.orphaned for w in workers):
            continue
        busy = [w for w in workers if job.share(w, 2 * view.window, "host_busy") >= 0.5]
        severity: Severity = "warning"
        # Busy CPUs may be a long phase on the host, or ranks that poll for one another.
        if not stands_alone(job.analysis) and job.log and (not busy or patiences >= 2):
            severity = "critical"
        elif job.job.size == 1 and job.job.launcher in _NO_LAUNCHER:
            severity = "info"
        evidence = (
            f"last used the GPU {duration(view.now - (job.last_computed or 0))} "
            f"ago{memory_held(workers)}",
            f"its log has been silent for {job.time_since(job.last_progress, view.window)}"
            if job.log
            else "gpuwhy cannot see the job's output",
            f"busy on the CPU: {ranks_and_gpus(culprits_of(busy))}"
            if busy
            else "no work on the CPU either",
        )
        yield Finding(
            "job_idle",
            severity,
            f"The job has held {named('GPU', job.job.gpus)} idle for "
            f"{job.time_since(job.last_gpu_use, view.window)}",
            evidence,
            "idle_holder" if stands_alone(job.analysis) else "silent_stall",
            job.job.job_id,
            affected_gpus=job.job.gpus,
            pids=tuple(worker.pid for worker in workers),
            lost_share=1.0,
            began_at=job.last_gpu_use,
        )


def _suspended(view: View, job: JobTrack, seconds: float, overdue: bool) -> Finding:
    """It was probably meant, so it pages nobody; but the job must not pass for a running one."""
    workers = job.job.workers
    pids = tuple(worker.pid for worker in workers)
    unseen = "" if job.seen_working else "at least "
    return Finding(
        "job_idle",
        "warning" if overdue else "info",
        f"The job is suspended, and has made no step for {unseen}{duration(seconds)}",
        (f"stopped by a signal: {named('PID', pids)}{memory_held(workers)}",),
        "job_suspended",
        job.job.job_id,
        affected_gpus=job.job.gpus,
        pids=pids,
        lost_share=1.0,
        began_at=view.now - seconds,
    )


def memory_held(workers: Sequence[Worker]) -> str:
    held = sum(worker.gpu_memory_bytes or 0 for worker in workers)
    return f", holding {byte_size(held)} of GPU memory" if held else ""
