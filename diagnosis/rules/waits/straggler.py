"""One rank is slower than the rest, and a synchronous job moves at its pace."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Annotated, NamedTuple

from gpuwhy.diagnosis.history.activity import is_asleep
from gpuwhy.diagnosis.history.gpu import GpuTrack, Sample
from gpuwhy.diagnosis.history.job import WORKING, JobTrack
from gpuwhy.diagnosis.history.series import mean, quantile
from gpuwhy.diagnosis.history.view import View, culprits_of, ranks_and_gpus
from gpuwhy.diagnosis.rules.hardware.clocks import (
    clock_limit,
    clock_of,
    limit_ratio,
    megahertz,
    steadily_loaded,
)
from gpuwhy.diagnosis.rules.waits.holdup import Holdup, holdup
from gpuwhy.diagnosis.rules.waits.hotspots import profile, with_hotspot
from gpuwhy.diagnosis.rules.waits.lines import (
    doing_where,
    names,
    stack_evidence,
    stack_groups,
    under,
)
from gpuwhy.diagnosis.rules.waits.waiting import describe, is_working
from gpuwhy.model.findings import Finding
from gpuwhy.model.jobs import Worker
from gpuwhy.text import agreeing, capitalized, duration, printable

Samples = Mapping[GpuTrack, Sequence[Sample]]
_LEAST_EFFORT = 0.15  # below this, a ratio of two efforts is noise


class Lag(NamedTuple):
    """Which ranks are slow, and why."""

    workers: list[Worker]
    cause: str
    summary: str  # follows the ranks' name
    evidence: list[str]
    lost_share: float


def straggler(
    view: View,
    *,
    windows: Annotated[float, "the period that is checked"] = 2.5,
    clock_ratio: Annotated[
        float, "a GPU is slow below this share of the job's fastest clock"
    ] = 0.8,
    waiting_share: Annotated[float, "least share of the time that the others wait"] = 0.8,
    effort_ratio: Annotated[
        float, "most work that the others do, as a share of the slow GPU's"
    ] = 0.35,
    shared_effort_ratio: Annotated[float, "the same, when another job shares that GPU"] = 0.75,
) -> Iterator[Finding]:
    for job in view.jobs:
        several = len(job.job.workers) > 1 or len(job.job.gpus) > 1
        if not several or job.serves or not (samples := view.job_samples(job, windows)):
            continue
        span = windows * view.window
        held = (
            holdup(view, job) if job.job.size > 1 and view.now - job.pauses.since >= span else None
        )
        if held and held.by_stacks and held.seconds >= span:
            # What the stacks show outranks the GPUs' states. A rank that is blocked is a hang's.
            yield from _held_by_work(view, job, held, span)
            continue
        lag = (
            _slow_clock(job, samples, clock_ratio)
            or _awaited(view, job, span, waiting_share)
            or _overworked(view, job, samples, effort_ratio, shared_effort_ratio)
        )
        if lag:
            finding = replace(_finding(job, lag), began_at=view.now - waiting_share * span)
            on_host = lag.cause in ("rank_working", "uneven_work")
            yield with_hotspot(finding, profile(view, job), lag.workers) if on_host else finding


def _finding(job: JobTrack, lag: Lag) -> Finding:
    culprits = culprits_of(lag.workers)
    summary = agreeing(len({culprit.rank for culprit in culprits}), lag.summary)
    return Finding(
        "straggler",
        "warning",
        capitalized(f"{ranks_and_gpus(culprits)} {summary}"),
        tuple(lag.evidence),
        lag.cause,
        job.job.job_id,
        culprits,
        affected_gpus=job.job.gpus,
        lost_share=lag.lost_share,
        pids=tuple(worker.pid for worker in lag.workers),
    )


def _held_by_work(view: View, job: JobTrack, held: Holdup, span: float) -> Iterator[Finding]:
    if not held.working or len(held.waiters) < len(held.awaited):
        return
    first, workers = held.awaited[0], [rank.worker for rank in held.awaited]
    waiting = f"waiting for {duration(held.seconds)}: {names(held.waiters)}"
    evidence = [*describe(job, workers, span), waiting, *stack_evidence(held.waiters)]
    summary = f"{doing_where(first)}{under(first, held.waiters)} while the other ranks wait"
    lag = Lag(workers, first.cause, summary, evidence, len(held.waiters) / len(job.job.workers))
    if intruders := _intruders(view, job, _computed_on(view, job, workers, span)):
        lag = lag._replace(cause="shared_gpu", evidence=evidence + intruders)
    stacks = stack_groups(held.awaited, held.waiters)
    yield replace(
        _finding(job, lag), location=first.location, stacks=stacks, began_at=view.now - held.seconds
    )


def _computed_on(
    view: View, job: JobTrack, workers: Sequence[Worker], span: float
) -> list[GpuTrack]:
    in_use = {i for w in workers if job.share(w, span, "computing") >= 0.5 for i in w.gpus}
    return [gpu for gpu in view.gpus_of(job) if gpu.index in in_use]


def _slow_clock(job: JobTrack, samples: Samples, clock_ratio: float) -> Lag | None:
    loaded = {gpu: steadily_loaded(own) for gpu, own in samples.items()}
    # The others may well read idle as they wait for the slow one, but they keep their clocks.
    clocks = {gpu: clock_of(loaded[gpu] or own) for gpu, own in samples.items()}
    speeds = {
        gpu: clock / gpu.card.max_sm_clock_hertz
        for gpu, clock in clocks.items()
        if clock and gpu.card.max_sm_clock_hertz
    }
    fastest = max(speeds, key=speeds.__getitem__, default=None)
    slow, evidence, cause = [], [], ""
    for gpu in speeds:
        if fastest is None or not loaded[gpu] or speeds[gpu] > clock_ratio * speeds[fastest]:
            continue
        limit = clock_limit(gpu, loaded[gpu])
        capped = limit.cause in ("default_cap", "power_limit")
        # A GPU that waits needs little power, so it outruns those at the same cap that compute.
        if limit.cause == "default_cap" or (capped and limit_ratio(gpu) >= limit_ratio(fastest)):
            continue
        slow.append(gpu)
        cause = cause or limit.cause
        evidence.append(
            f"GPU {gpu.index}: SM clock {megahertz(clocks[gpu])}, against "
            f"{megahertz(clocks[fastest])} on GPU {fastest.index}; {limit.evidence}"
        )
    if not slow or fastest is None:
        return None
    lost = 1 - min(speeds[gpu] for gpu in slow) / speeds[fastest]
    return Lag(
        _on(job, slow),
        cause,
        f"slows the job down, with a {lost:.0%} lower clock speed",
        evidence,
        lost,
    )


def _awaited(view: View, job: JobTrack, span: float, waiting_share: float) -> Lag | None:
    workers = job.job.workers
    spinning = [w for w in workers if job.share(w, span, "spinning") >= waiting_share]
    # Ranks that wait on the CPU, as Horovod's do, leave their GPUs idle and may poll.
    resting = [w for w in workers if job.share(w, span, "idle", "host_busy") >= waiting_share]
    if spinning:
        awaited = [w for w in workers if w not in spinning and is_working(job, w, span)]
    else:
        awaited = [w for w in workers if job.share(w, span, "computing") >= waiting_share]
    waiters = [worker for worker in spinning or resting if worker not in awaited]
    # One that has just stopped working, or just begun to spin, is not what the others wait for.
    awaited = [w for w in awaited if job.share(w, view.window / 2, *WORKING) > 0]
    if not awaited or len(waiters) < len(awaited):
        return None
    evidence = describe(job, awaited, span)
    how = "spinning" if spinning else "with idle GPUs"
    evidence.append(f"waiting for {duration(span)}, {how}: {ranks_and_gpus(culprits_of(waiters))}")
    lost = len(waiters) / len(workers)
    if intruders := _intruders(view, job, _computed_on(view, job, awaited, span)):
        return Lag(
            awaited, "shared_gpu", "shares a GPU; the others wait", evidence + intruders, lost
        )
    return Lag(awaited, "rank_working", "is working while the other ranks wait", evidence, lost)


def _overworked(
    view: View, job: JobTrack, samples: Samples, effort_ratio: float, shared_effort_ratio: float
) -> Lag | None:
    """The others finish each step early: their GPUs read busy, but get less done."""
    if len(job.job.workers) < 2 or len(samples) < 2:
        return None
    for signal, name in (
        ("sm_active", "SM activity"),
        ("memory_utilization", "memory utilisation"),
    ):
        efforts = {g: mean(getattr(s.reading, signal) for s in own) for g, own in samples.items()}
        busiest = max(efforts, key=lambda gpu: efforts[gpu] or 0)
        effort = efforts[busiest] or 0
        usual = quantile((value for gpu, value in efforts.items() if gpu is not busiest), 0.5)
        intruders = _intruders(view, job, [busiest])
        most = shared_effort_ratio if intruders else effort_ratio
        steady = all(sample.activity == "computing" for sample in samples[busiest][-3:])
        if steady and effort >= _LEAST_EFFORT and usual is not None and usual <= most * effort:
            evidence = [f"GPU {busiest.index}: {name} {effort:.0%}, the others {usual:.0%}"]
            cause = "shared_gpu" if intruders else "uneven_work"
            summary = "is busy while the other ranks mostly wait"
            return Lag(
                _on(job, [busiest]), cause, summary, evidence + intruders, 1 - usual / effort
            )
    return None


def _intruders(view: View, job: JobTrack, gpus: Sequence[GpuTrack]) -> list[str]:
    """Other jobs on these GPUs, but not a forgotten notebook, which only holds memory."""
    cpu_tells = not all(map(is_asleep, job.job.workers))
    return [
        f"GPU {gpu.index} also runs another process: job {other.job.job_id} of "
        f"{printable(other.job.user, 40)}"
        for gpu in gpus
        for other in view.jobs_on(gpu)
        if other is not job and not (cpu_tells and all(map(is_asleep, other.job.workers)))
    ][:4]


def _on(job: JobTrack, gpus: Sequence[GpuTrack]) -> list[Worker]:
    """The job's workers on these GPUs, each narrowed to them."""
    indexes = {gpu.index for gpu in gpus}
    return [
        replace(worker, gpus=tuple(index for index in worker.gpus if index in indexes))
        for worker in job.job.workers
        if indexes.intersection(worker.gpus)
    ]
