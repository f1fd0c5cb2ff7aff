"""GPUs that mostly wait for their data loader, or for other work on the host."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise, takewhile
from typing import Annotated

from gpuwhy.diagnosis.history.gpu import Sample
from gpuwhy.diagnosis.history.job import JobTrack
from gpuwhy.diagnosis.history.series import mean
from gpuwhy.diagnosis.history.view import View
from gpuwhy.diagnosis.rules.profiled import fresh_breakdown, is_coming, profile_request, with_line
from gpuwhy.model.breakdown import Breakdown
from gpuwhy.model.findings import Finding
from gpuwhy.model.stacks import StackRequest
from gpuwhy.text import duration, named

_REAL_WORK = 0.05  # memory utilisation or SM activity that a burst of training reaches


def input_starved(
    view: View,
    *,
    windows: Annotated[float, "the period that is checked"] = 3,
    busy_ratio: Annotated[float, "highest mean utilisation of a starved GPU"] = 0.45,
    pause_share: Annotated[float, "longest gap between bursts, as a share of `duration`"] = 0.5,
) -> Iterator[Finding | StackRequest]:
    span = windows * view.window
    for job in view.jobs:
        if job.serves or job.last_computed is None:
            continue
        samples = list(view.job_samples(job, windows).values())
        lazily = (mean(map(_use, own)) or 0 for own in samples)
        uses = list(takewhile(lambda use: use <= busy_ratio, lazily))
        # One process may pass a model's layers from GPU to GPU, so that each waits its turn.
        use = sum(uses) if len(job.job.workers) == 1 else max(uses, default=0)
        if not samples or len(uses) < len(samples) or use > busy_ratio:
            continue
        gaps = [_gaps(own, view.now, span) for own in samples]
        if any(own[-1] > pause_share * span for own in gaps):
            continue
        # A gap that dwarfs the others is a checkpoint or a slow start, not the job's rhythm.
        pause = min(max(own[-1] - 2 * own[-2], 0) for own in gaps)
        if use > busy_ratio * (1 - pause / span):
            continue
        if _always_worked_on_host(job, busy_ratio):
            continue
        yield profile_request(view, job)
        if not is_coming(view, job):  # the profile may show that it is a server
            yield _explained(
                job, _starved(job, mean(uses) or 0, samples, span), fresh_breakdown(view, job)
            )


def _always_worked_on_host(job: JobTrack, busy_ratio: float) -> bool:
    """Outside its loader, as in rollouts. That is advice, and no finding."""
    found, began_busy = job.breakdown, (job.profiles.first_busy or 0) > busy_ratio
    return bool(
        found and found.lines and job.stacks.seen_training and not (began_busy or _loads(found))
    )


def _loads(found: Breakdown) -> bool:
    return found.shares["input"] >= max(
        share for part, share in found.shares.items() if part != "gpu"
    )


def _explained(job: JobTrack, finding: Finding, found: Breakdown | None) -> Finding:
    if not (found and found.lines):
        return finding
    lines = [line for line in found.lines if line.part == "input" or not _loads(found)]
    cause = finding.cause if _loads(found) else "busy_host"
    return with_line(replace(finding, cause=cause, advice=found.advice.change), job, lines)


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
