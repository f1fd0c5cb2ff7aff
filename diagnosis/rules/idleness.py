"""GPUs that are held, but not kept busy."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Annotated

from gpuwhy.diagnosis.history.gpu import Sample
from gpuwhy.diagnosis.history.job import JobTrack
from gpuwhy.diagnosis.history.series import mean
from gpuwhy.diagnosis.history.view import View, culprits_of, ranks_and_gpus
from gpuwhy.diagnosis.rules.hotspots import is_coming, profile, with_hotspot
from gpuwhy.diagnosis.rules.rule import Cause, Rule
from gpuwhy.model.findings import Finding, Severity
from gpuwhy.model.jobs import Worker
from gpuwhy.model.settings import PATIENCE
from gpuwhy.text import byte_size, capitalized, duration, named

_NO_LAUNCHER = ("process", "docker", "kubernetes")  # so it may well be a notebook or a server
_REAL_WORK = 0.05  # memory utilisation or SM activity that a burst of training reaches


def job_idle(
    view: View,
    *,
    idle_windows: Annotated[float, "how long the GPUs are idle and the log is silent"] = PATIENCE,
) -> Iterator[Finding]:
    for job in view.jobs:
        idle_for = view.now - job.last_gpu_use
        silent_for = view.now - job.last_progress
        patiences = min(idle_for, silent_for) / (idle_windows * view.window)
        if (stopped_for := _suspended_for(view, job)) is not None:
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
        if job.job.size > 1 and job.log and (not busy or patiences >= 2):
            severity = "critical"
        elif job.job.size == 1 and job.job.launcher in _NO_LAUNCHER:
            severity = "info"
        evidence = (
            f"last used the GPU {duration(view.now - (job.last_computed or 0))} "
            f"ago{_holding(workers)}",
            f"its log has been silent for {duration(silent_for)}"
            if job.log
            else "gpuwhy cannot see the job's output",
            f"busy on the CPU: {ranks_and_gpus(culprits_of(busy))}"
            if busy
            else "no work on the CPU either",
        )
        yield Finding(
            "job_idle",
            severity,
            f"The job has held {named('GPU', job.job.gpus)} idle for {duration(idle_for)}",
            evidence,
            "silent_stall" if job.job.size > 1 else "idle_holder",
            job.job.job_id,
            affected_gpus=job.job.gpus,
            pids=tuple(worker.pid for worker in workers),
            lost_share=1.0,
            began_at=job.last_gpu_use,
        )


def _suspended_for(view: View, job: JobTrack) -> float | None:
    """None unless a signal has stopped every rank here. One process alone is `job_stuck`'s."""
    if job.job.size < 2 or not job.job.workers:
        return None
    for worker in job.job.workers:
        if [stack.state for _, stack in job.stacks.of(worker.pid, job.pauses.since)[-2:]] != [
            "T"
        ] * 2:
            return None
    return view.now - job.pauses.since


def _suspended(view: View, job: JobTrack, seconds: float, overdue: bool) -> Finding:
    """It was probably meant, so it pages nobody; but the job must not pass for a running one."""
    workers = job.job.workers
    pids = tuple(worker.pid for worker in workers)
    unseen = "at least " if job.last_computed is None else ""
    return Finding(
        "job_idle",
        "warning" if overdue else "info",
        f"The job is suspended, and has made no step for {unseen}{duration(seconds)}",
        (f"stopped by a signal: {named('PID', pids)}{_holding(workers)}",),
        "job_suspended",
        job.job.job_id,
        affected_gpus=job.job.gpus,
        pids=pids,
        lost_share=1.0,
        began_at=view.now - seconds,
    )


def has_not_computed(view: View, finding: Finding) -> bool:
    job = view.tracks.get(finding.job_id)
    return bool(job and job.running and job.pauses.since <= job.first_seen + view.window)


def input_starved(
    view: View,
    *,
    windows: Annotated[float, "the period that is checked"] = 3,
    busy_ratio: Annotated[float, "highest mean utilisation of a starved GPU"] = 0.45,
    pause_share: Annotated[float, "longest gap between bursts, as a share of `duration`"] = 0.5,
) -> Iterator[Finding]:
    span = windows * view.window
    for job in view.jobs:
        if job.serves or job.last_computed is None:
            continue
        samples = list(view.job_samples(job, windows).values())
        uses = [mean(_use(sample) for sample in own) or 0 for own in samples]
        # One process may pass a model's layers from GPU to GPU, so that each waits its turn.
        use = sum(uses) if len(job.job.workers) == 1 else max(uses, default=0)
        if not samples or use > busy_ratio:
            continue
        gaps = [_gaps(own, view.now, span) for own in samples]
        if any(own[-1] > pause_share * span for own in gaps):
            continue
        # A gap that dwarfs the others is a checkpoint or a slow start, not the job's rhythm.
        pause = min(max(own[-1] - 2 * own[-2], 0) for own in gaps)
        # The profile may show that it is a server.
        if use <= busy_ratio * (1 - pause / span) and not is_coming(view, job):
            yield with_hotspot(_starved(job, mean(uses) or 0, samples, span), profile(view, job))


def leftover_process(
    view: View, *, windows: Annotated[float, "how long none of the job's ranks computes"] = 2
) -> Iterator[Finding]:
    span = windows * view.window
    for job in view.jobs:
        workers = job.job.workers
        orphans = [worker for worker in workers if worker.orphaned]
        if not orphans or job.serves or not job.observed(span):
            continue
        if view.now - job.last_progress < span:
            continue
        if any(job.share(worker, span, "computing") > 0 for worker in workers):
            continue
        culprits = culprits_of(orphans)
        pids = tuple(worker.pid for worker in orphans)
        yield Finding(
            "leftover_process",
            "warning",
            capitalized(
                f"{ranks_and_gpus(culprits)} kept running after the launcher "
                f"exited{_holding(orphans)}"
            ),
            (f"{named('PID', pids)}: the parent has exited", f"no GPU work for {duration(span)}"),
            "orphaned_rank",
            job.job.job_id,
            culprits,
            affected_gpus=job.job.gpus,
            pids=pids,
            harm=len(orphans),
            began_at=view.now - span,
        )


def _holding(workers: Sequence[Worker]) -> str:
    held = sum(worker.gpu_memory_bytes or 0 for worker in workers)
    return f", holding {byte_size(held)} of GPU memory" if held else ""


def _use(sample: Sample) -> float:
    """Utilisation is a short sample; SM activity, a true mean, catches bursts that it misses."""
    return max(sample.reading.utilization or 0, sample.reading.sm_active or 0)


def _gaps(samples: Sequence[Sample], now: float, span: float) -> list[float]:
    """The times between bursts of real work, the longest last. There are at least two."""
    bursts = [
        sample.time
        for sample in samples
        if max(sample.reading.memory_utilization or 0, sample.reading.sm_active or 0) >= _REAL_WORK
    ]
    return sorted(later - earlier for earlier, later in pairwise([now - span, *bursts, now, now]))


def _starved(job: JobTrack, use: float, samples: list[list[Sample]], span: float) -> Finding:
    peak = max(_use(sample) for own in samples for sample in own)
    evidence = [f"mean utilisation {use:.0%} in {duration(span)}, with peaks of {peak:.0%}"]
    workers = job.job.workers
    if (own := mean(worker.cpu_cores for worker in workers)) is not None:
        loaders = mean(worker.children_cpu_cores for worker in workers) or 0
        evidence.append(
            f"each rank uses {own:.1f} CPU cores, and its child processes {loaders:.1f}"
        )
    return Finding(
        "input_starved",
        "warning",
        f"The job computes in bursts, and leaves {named('GPU', job.job.gpus)} waiting "
        f"{1 - use:.0%} of the time",
        tuple(evidence),
        "slow_input",
        job.job.job_id,
        lost_share=1 - use,
        began_at=job.last_seen - span,
        affected_gpus=job.job.gpus,
        pids=tuple(worker.pid for worker in workers),
    )


RULES = (
    Rule(
        job_idle,
        order=60,
        title="A job holds GPUs and does nothing",
        severities=("warning", "critical", "info"),
        raised_when="A job that had used its GPUs leaves them idle, and logs nothing, for 10 "
        "minutes. A suspended job is `info` until then.",
        quiet_when="Notebooks and servers between requests. A single process without a launcher is "
        "`info`.",
        causes=("silent_stall", "idle_holder", "job_suspended"),
        still_holds=has_not_computed,
    ),
    Rule(
        input_starved,
        order=110,
        title="A job's GPUs wait for input",
        severities=("warning",),
        raised_when="A job's GPUs compute in short bursts, and mostly wait.",
        quiet_when="A hang or a brief pause; a job that is still starting; notebooks and servers.",
        causes=("slow_input",),
        hides=("job_slowdown",),
    ),
    Rule(
        leftover_process,
        order=210,
        title="A dead job's rank still holds GPU memory",
        severities=("warning",),
        raised_when="A rank's launcher has exited, and the idle rank still holds GPU memory.",
        quiet_when="Daemons, and detached jobs that still compute.",
        causes=("orphaned_rank",),
        hides=("job_idle",),
    ),
)

CAUSES = {
    "silent_stall": Cause(
        "job",
        "The ranks are probably waiting for one another on the CPU, which Gloo does silently, or "
        "the job has finished and does not exit.",
        "Compare the ranks' stacks (`sudo gpuwhy stacks`), then restart or end the job.",
    ),
    "idle_holder": Cause(
        "job",
        "The job has finished, waits for something, or is in a long phase without the GPU.",
        "Ask its user, or look with `sudo gpuwhy stacks`. Ending it frees the GPU.",
    ),
    "job_suspended": Cause(
        "unknown",
        "A person or the scheduler has stopped every rank, with a signal such as SIGSTOP or with "
        "`scontrol suspend`. The job keeps its GPUs, which may still look busy.",
        "Resume it in the way that it was stopped: `fg` in its terminal, `scontrol resume`, or "
        "`kill -CONT PID`.",
    ),
    "orphaned_rank": Cause(
        "job",
        "The launcher has exited and left this rank behind.",
        "Check with its user, then end it (`kill PID`) to free the memory.",
    ),
    "slow_input": Cause(
        "job",
        "The GPU probably waits for the data loader, the storage or other work on the CPU.",
        "Add data-loader workers and pin memory; move the data to a local disk. Run "
        "`sudo gpuwhy stacks` a few times to see where the time goes.",
    ),
}
