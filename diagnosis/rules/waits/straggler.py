"""One rank is slower than the rest, and a synchronous job moves at its pace."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Annotated, NamedTuple

from gpuwhy.diagnosis.history.breakdowns import neighbours_of
from gpuwhy.diagnosis.history.gpu import GpuTrack, Sample
from gpuwhy.diagnosis.history.job import WORKING, JobTrack
from gpuwhy.diagnosis.history.series import mean, quantile, share
from gpuwhy.diagnosis.history.trials import hedged
from gpuwhy.diagnosis.history.view import View, culprits_of, ranks_and_gpus
from gpuwhy.diagnosis.job.advice import sharing
from gpuwhy.diagnosis.job.observations import is_working
from gpuwhy.diagnosis.rules.hardware.clocks import (
    clock_limit,
    clock_of,
    limit_ratio,
    megahertz,
    steadily_loaded,
)
from gpuwhy.diagnosis.rules.profiled import (
    fresh_breakdown,
    profile_request,
    with_busiest_line,
    with_line,
)
from gpuwhy.diagnosis.rules.waits.evidence import describe, of_numbering
from gpuwhy.diagnosis.rules.waits.pause import pause_finding
from gpuwhy.diagnosis.rules.waits.table import STRAGGLER, case_of, warns
from gpuwhy.model.breakdown import Breakdown, LostLine
from gpuwhy.model.findings import Finding
from gpuwhy.model.jobs import Worker
from gpuwhy.model.ranks import PAUSES
from gpuwhy.model.stacks import StackRequest
from gpuwhy.text import agreeing, capitalized, duration, exact_time

Samples = Mapping[GpuTrack, Sequence[Sample]]
_MAY_USE_MPI = ("slurm", "mpirun", "horovodrun")  # whose groups PyTorch knows nothing of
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
    windows: Annotated[float, "the period that is checked"] = STRAGGLER,
    clock_ratio: Annotated[
        float, "a GPU is slow below this share of the job's fastest clock"
    ] = 0.8,
    waiting_share: Annotated[float, "least share of the time that the others wait"] = 0.8,
    effort_ratio: Annotated[
        float, "most work that the others do, as a share of the slow GPU's"
    ] = 0.35,
    shared_effort_ratio: Annotated[float, "the same, when another job shares that GPU"] = 0.75,
    late_share: Annotated[float, "least share of each step that they wait for a late rank"] = 0.5,
) -> Iterator[Finding | StackRequest]:
    for job in view.jobs:
        found, span = job.analysis, windows * view.window
        if job.serves or job.apart or (found.independent and job.job.launcher not in _MAY_USE_MPI):
            continue
        # What the records and stacks show outranks the GPUs' states.
        read = job.job.size > 1 and found.source != "gpu" and found.root != "unsettled"
        due = (read or found.root == "elsewhere") and warns(case_of(view, job), windows)
        if due or (read and found.seconds >= span):
            if due and (pause := pause_finding(found, view.now)):
                yield hedged(job, _with_local_evidence(view, job, pause, span))
            continue
        several = len(job.job.workers) > 1 or len(job.job.gpus) > 1
        if not several or not (samples := view.job_samples(job, windows)):
            continue
        lag = (
            _slow_clock(job, samples, clock_ratio)
            or _awaited(view, job, span, waiting_share)
            or _overworked(view, job, samples, effort_ratio, shared_effort_ratio)
        )
        if lag:
            finding = replace(_finding(job, lag), began_at=view.now - waiting_share * span)
            if lag.cause in ("rank_working", "uneven_work"):
                yield profile_request(view, job)
                finding = with_busiest_line(view, job, finding, lag.workers[0])
                finding = with_line(finding, job, _lines_of(fresh_breakdown(view, job), lag))
            yield hedged(job, finding)
        elif lag := _late(view, job, span, late_share):
            finding = replace(_finding(job, lag), began_at=min(job.profiles.late_since.values()))
            yield with_line(finding, job, _lines_of(job.breakdown, lag))


def _lines_of(found: Breakdown | None, lag: Lag) -> list[LostLine]:
    ranks = {worker.rank for worker in lag.workers}
    return [line for line in found.lines if ranks.intersection(line.ranks)] if found else []


def _late(view: View, job: JobTrack, span: float, late_share: float) -> Lag | None:
    """A late host alone proves nothing: it may be the only one that waits for its GPU."""
    latest, late_since = job.profiles.latest, job.profiles.late_since
    late = {pid for pid, since in late_since.items() if since <= view.now - span}
    if not latest or not late or min(late_since[pid] for pid in late) > latest.time + view.window:
        return None
    ranks = latest.breakdown.ranks
    waited = max(rank.shares["waiting"] for rank in ranks)
    slow = [rank for rank in ranks if rank.pid in late and rank.shares["waiting"] < waited / 4]
    if waited < late_share or not slow:
        return None
    workers = [worker for worker in job.job.workers if any(worker.pid == r.pid for r in slow)]
    seconds = exact_time(max(rank.late_seconds or 0 for rank in slow))
    evidence = [f"by PyTorch's records, {seconds} after the first rank at its collectives"]
    summary = f"is late in every step, and the other ranks wait {waited:.0%} of the time"
    return Lag(workers, "slow_rank", summary, evidence, waited)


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


def _with_local_evidence(view: View, job: JobTrack, pause: Finding, span: float) -> Finding:
    found = job.analysis
    workers = [worker for worker in job.job.workers if worker.pid in pause.pids]
    doing = describe(job, workers, min(span, found.seconds))
    evidence = (*pause.evidence, *of_numbering(job, found), *doing)
    intruders = _intruders(view, job, _computed_on(view, job, workers, span))
    if intruders and found.root not in PAUSES:
        return replace(pause, cause="shared_gpu", evidence=(*evidence, *intruders))
    return replace(pause, evidence=evidence)


def _computed_on(
    view: View, job: JobTrack, workers: Sequence[Worker], span: float
) -> list[GpuTrack]:
    in_use = {i for w in workers if job.share(w, span, "computing") >= 0.5 for i in w.gpus}
    return [gpu for gpu in view.gpus_of(job) if gpu.index in in_use]


def _slow_clock(job: JobTrack, samples: Samples, clock_ratio: float) -> Lag | None:
    seen = [
        clock / top
        for gpu, own in samples.items()
        if (top := gpu.card.max_sm_clock_hertz)
        for clock in {sample.reading.sm_clock_hertz for sample in own}
        if clock is not None
    ]
    if not seen or min(seen) > clock_ratio * max(seen):
        return None  # so no mean of them can be that far below another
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
    workers, states = job.job.workers, job.recent_states(span)
    if share(states, lambda own: set(own.values()) - {"computing"}) < waiting_share:
        return None  # so no rank can have waited that long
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
        read = attrgetter(f"reading.{signal}")
        efforts = {gpu: mean(map(read, own)) for gpu, own in samples.items()}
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
    indexes = [gpu.index for gpu in gpus]
    neighbours = [one for one in neighbours_of(view, job) if one.gpu in indexes]
    return [sharing(neighbours)] if neighbours else []


def _on(job: JobTrack, gpus: Sequence[GpuTrack]) -> list[Worker]:
    """The job's workers on these GPUs, each narrowed to them."""
    indexes = {gpu.index for gpu in gpus}
    return [
        replace(worker, gpus=tuple(index for index in worker.gpus if index in indexes))
        for worker in job.job.workers
        if indexes.intersection(worker.gpus)
    ]
