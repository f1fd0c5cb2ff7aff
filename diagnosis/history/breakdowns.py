"""From a job's history and a profile of its stacks to its `Breakdown`."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from gpuwhy.diagnosis.history.activity import is_asleep
from gpuwhy.diagnosis.history.exchange import exchange_of, remarks_on
from gpuwhy.diagnosis.history.gpu import Sample
from gpuwhy.diagnosis.history.job import JobTrack
from gpuwhy.diagnosis.history.series import mean, share
from gpuwhy.diagnosis.history.view import View
from gpuwhy.diagnosis.job import frames
from gpuwhy.diagnosis.job.advice import FAST, Facts, advise, best_speedup
from gpuwhy.diagnosis.job.breakdown import (
    MOST_LINES,
    Losses,
    Watched,
    by_cause,
    find_losses,
    lost_lines,
    mean_shares,
    rank_time,
)
from gpuwhy.diagnosis.job.lost_time import read_samples, share_of
from gpuwhy.diagnosis.sources import unread_remedy
from gpuwhy.model.breakdown import Breakdown, Neighbour
from gpuwhy.model.jobs import Worker
from gpuwhy.model.progress import UnitTime
from gpuwhy.model.stacks import JobStacks, ProcessStack

_FEWEST_PASSES = 5  # that are timed by themselves
_WHOLE = 0.9  # of a step, that a profile must cover
_MOST_NEIGHBOURS = 8


def break_down(
    view: View, job: JobTrack, profile: JobStacks, span: float, added: float = 0.0
) -> tuple[Breakdown, dict[int, float]] | None:
    """With each rank's share of work on the host. None if neither stacks nor counters were read.

    `span` is the last seconds that the profile covers, and `added` the share of a step by which
    the job has slowed.
    """
    stacks, step = profile.processes, _step(view, job, span)
    watched = [_watched(view, job, worker, stacks, span, added) for worker in job.job.workers]
    watched = [one for one in watched if one.busy is not None or any(s.frames for s in one.stacks)]
    if not watched:
        return None
    whole = not (step and 0 < profile.seconds < _WHOLE * step.seconds)
    in_step = job.job.size > 1 and not job.analysis.independent
    losses = find_losses(watched, added, in_step, whole)
    on_host = min(share_of(one.samples, "collective") for one in losses)
    exchange = exchange_of(view, job, span, stacks, fmean(one.waiting for one in losses), on_host)
    ranks = tuple(rank_time(one, exchange) for one in losses)
    readings = [s.reading for gpu in view.gpus_of(job) for s in gpu.samples.since(view.now - span)]
    facts = Facts(
        profile.seconds or span,
        step,
        mean_shares(ranks),
        lost_lines(losses),
        by_cause(max(losses, key=lambda one: one.own).lines),
        exchange,
        neighbours_of(view, job),
        remarks_on(view, job, span, stacks),
        _has_stopped(view, job, span),
        mean(reading.sm_active for reading in readings),
    )
    verdict, advice, remarks = advise(facts)
    breakdown = Breakdown(
        view.snapshot.wall_time,
        facts.seconds,
        None if facts.stopped else step,
        facts.shares,
        best_speedup(facts),
        verdict,
        advice,
        tuple(facts.lines[: MOST_LINES * (facts.shares["gpu"] < FAST)]),
        ranks,
        exchange,
        tuple(facts.neighbours),
        remarks,
        tuple(_limits(job, losses, step, whole)),
    )
    return breakdown, {one.seen.worker.pid: share_of(one.samples, "host") for one in losses}


def neighbours_of(view: View, job: JobTrack) -> list[Neighbour]:
    """Other jobs on its GPUs, but not a forgotten notebook, which only holds memory."""
    cpu_tells = not all(map(is_asleep, job.job.workers))
    return [
        Neighbour(gpu.index, other.job.job_id, other.job.user)
        for gpu in view.gpus_of(job)
        for other in ([] if gpu.card.mig else view.jobs_on(gpu))
        if other is not job and not (cpu_tells and all(map(is_asleep, other.job.workers)))
    ][:_MOST_NEIGHBOURS]


def lateness(job: JobTrack) -> dict[int, float]:
    """By PID, as a share of a step: how long after its group's first rank each one joins."""
    late = {
        pid: one.late_seconds for pid, one in job.records.items() if one.late_seconds is not None
    }
    period = late and (job.passes.timing.seconds or job.unit_seconds)
    return {pid: min(seconds / period, 1.0) for pid, seconds in late.items()} if period else {}


def busy_share(samples: Sequence[Sample]) -> float | None:
    """Utilisation is of a moment, and may miss bursts that SM activity, a true mean, catches."""
    readings = [sample.reading for sample in samples]
    used = mean(
        r.utilization if r.mean_utilization is None else r.mean_utilization for r in readings
    )
    return None if used is None else max(used, mean(r.sm_active for r in readings) or 0)


def _watched(
    view: View,
    job: JobTrack,
    worker: Worker,
    profile: Sequence[ProcessStack],
    span: float,
    added: float,
) -> Watched:
    stacks = [stack for stack in profile if stack.worker == worker.pid]
    gpus = [view.by_index[index] for index in worker.gpus if index in view.by_index]
    by_gpu = [gpu.samples.since(view.now - span) for gpu in gpus]
    samples = [sample for own in by_gpu for sample in own]
    uses = [use for own in by_gpu if (use := busy_share(own)) is not None] or [
        use
        for gpu in gpus
        for instance in gpu.gpu.instances
        if worker.pid in (instance.pids or ())
        and (use := instance.graphics_active or instance.sm_active) is not None
    ]
    busy = mean(uses)
    if len(uses) > 1 and not any(map(frames.in_data_parallel, stacks)):
        # Its GPUs may take turns, as a model's layers do. All are idle only while the host works.
        host = share_of(read_samples(stacks, worker.pid), "host")
        busy = max(*uses, min(sum(uses), 1 - host))
    others = (w for each in view.jobs for w in each.job.workers if w is not worker)
    effort = mean(sample.reading.sm_active for sample in samples)
    usual = job.profiles.usual if added else None
    return Watched(
        worker,
        stacks,
        busy,
        any(set(other.gpus) & set(worker.gpus) for other in others),
        mean(sample.reading.memory_utilization for sample in samples) if effort is None else effort,
        share(samples, lambda sample: sample.activity == "spinning"),
        job.records[worker.pid].late_seconds if worker.pid in job.records else None,
        lateness(job).get(worker.pid),
        usual and usual.host.get(worker.pid),
    )


def _step(view: View, job: JobTrack, span: float) -> UnitTime | None:
    """The job's usual time leaves a lone pause out, but a share of these seconds does not."""
    usual, counts = job.unit_time, job.profiles.passes.since(view.now - span)
    each = job.passes.timing.seconds
    if not (usual and each) or len(counts) < 2 or counts[-1][1] - counts[0][1] < _FEWEST_PASSES:
        return usual
    seconds, passes = counts[-1][0] - counts[0][0], counts[-1][1] - counts[0][1]
    ratio = seconds / passes / each
    return usual._replace(seconds=usual.seconds * ratio) if abs(ratio - 1) > 2 / passes else usual


def _has_stopped(view: View, job: JobTrack, span: float) -> bool:
    silence = view.now - (job.last_advance or job.first_seen)
    return bool(job.passes.total) and silence >= max(0.9 * span, 2 * job.unit_seconds)


def _limits(
    job: JobTrack, losses: Sequence[Losses], step: UnitTime | None, whole: bool
) -> Iterator[str]:
    if not any(one.samples for one in losses):
        unread = (s for one in losses for s in one.seen.stacks if s.unread)
        why = next(map(unread_remedy, unread), "it gave no sample")
        yield f"its lines of code: {why if job.stacks.enabled else '`stacks.enabled` is off'}"
    if any(one.seen.busy is None for one in losses):
        yield "its GPU's use, so work on the CPU counts as lost even where the GPU works meanwhile"
    if step is None and not job.passes.total:
        yield "its step time: it printed no steps, and PyTorch counted no backward pass"
    if step and not whole:
        yield f"a whole step; `gpuwhy profile --for {2 * step.seconds:.0f}s` sees two"
    if not job.all_ranks_local:
        yield f"the {job.job.size - len(job.job.workers)} of its ranks that are on other nodes"
