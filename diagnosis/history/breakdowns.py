"""From a job's history and a profile of its stacks to the facts of its breakdown."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean

from gpuwhy.diagnosis.history.activity import is_asleep
from gpuwhy.diagnosis.history.exchange import exchange_of, remarks_on
from gpuwhy.diagnosis.history.gpu import Sample
from gpuwhy.diagnosis.history.job import JobTrack
from gpuwhy.diagnosis.history.series import mean, share
from gpuwhy.diagnosis.history.view import View
from gpuwhy.diagnosis.job import frames
from gpuwhy.diagnosis.job.advice import Facts
from gpuwhy.diagnosis.job.breakdown import (
    Losses,
    Watched,
    by_cause,
    find_losses,
    lost_lines,
    mean_shares,
    rank_time,
)
from gpuwhy.diagnosis.job.lost_time import HostWork, host_work, read_samples, share_of
from gpuwhy.diagnosis.sources import unread_remedy
from gpuwhy.model.breakdown import Neighbour
from gpuwhy.model.jobs import Worker
from gpuwhy.model.progress import UnitTime
from gpuwhy.model.stacks import JobStacks, ProcessStack
from gpuwhy.text import duration

_STOPPED = 0.25  # of a profile, for which a job must have stood at its end to have stopped
_WHOLE = 0.9  # of a step, that a profile must cover
_MOST_NEIGHBOURS = 8


def break_down(
    view: View, job: JobTrack, profile: JobStacks, span: float, added: float = 0.0
) -> tuple[Facts, dict[int, HostWork]] | None:
    """With each rank's work on the host. None if neither stacks nor counters were read.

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
        view.snapshot.wall_time,
        profile.seconds or span,
        step,
        mean_shares(ranks),
        lost_lines(losses),
        by_cause(max(losses, key=lambda one: one.own).lines),
        exchange,
        neighbours_of(view, job),
        remarks_on(view, job, span, stacks),
        _stopped_seconds(view, job, span),
        mean(reading.sm_active for reading in readings),
        ranks,
        tuple(_limits(view, job, span, losses, step, whole)),
    )
    return facts, {one.seen.worker.pid: host_work(one.samples) for one in losses}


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
    if job.job.size == 1:  # a wait of PyTorch's own looks like one of Gloo's
        stacks = [replace(stack, gloo_waits=False) for stack in stacks]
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
        usual.host.get(worker.pid) if usual else None,
    )


def _step(view: View, job: JobTrack, span: float) -> UnitTime | None:
    """The job's usual time leaves a lone pause out, but a share of these seconds does not."""
    usual = job.unit_time
    if not (usual and (counted := job.advances.mean_seconds(usual.unit, view.now - span))):
        return usual
    seconds, count = counted
    # A log's lines may come in bursts, so there it takes a pause to overrule the usual time.
    sure = usual.unit != "step" or job.advances.since(view.now - span)
    differs = abs(seconds / usual.seconds - 1) > 2 / count
    return usual._replace(seconds=seconds) if sure and differs else usual


def _stopped_seconds(view: View, job: JobTrack, span: float) -> float:
    """0 unless it has stood for longer than in the pauses that it came back from."""
    silence = view.now - (job.last_advance or job.first_seen)
    if job.last_advance is None:
        return silence if job.passes.total and silence >= _WHOLE * span else 0.0
    longest = max((one.end - one.start for one in job.advances.pauses), default=0)
    stands = job.advances.paused and silence >= max(_STOPPED * span, 1.5 * longest)
    return silence if stands else 0.0


def _lone_gap(view: View, job: JobTrack, span: float) -> float:
    """A long one, which the profile may have begun or ended in, and so may over-count."""
    start, advances = view.now - span, job.advances
    edges = (advances.first or start) - start, view.now - (job.last_advance or view.now)
    gap = max(*edges, *(pause.end - pause.start for pause in advances.since(start)))
    unusual = job.usual_gap and gap >= max(_STOPPED * span, 2 * job.usual_gap)
    return gap if unusual and len(advances.pauses) < 2 else 0.0


def _limits(
    view: View,
    job: JobTrack,
    span: float,
    losses: Sequence[Losses],
    step: UnitTime | None,
    whole: bool,
) -> Iterator[str]:
    if not any(one.samples for one in losses):
        unread = (s for one in losses for s in one.seen.stacks if s.unread)
        why = next(map(unread_remedy, unread), "it gave no sample")
        yield f"its lines of code: {why if job.stacks.enabled else '`stacks.enabled` is off'}"
    if any(one.seen.busy is None for one in losses):
        yield "its GPU's use, so work on the CPU counts as lost even where the GPU works meanwhile"
    if step is None and not job.passes.total:
        yield "its step time: no printed step was seen, and no backward pass of PyTorch's"
    if step and not whole:
        yield f"a whole step; `gpuwhy profile --for {2 * step.seconds:.0f}s` sees two"
    if (gap := _lone_gap(view, job, span)) and not _stopped_seconds(view, job, span):
        more = "`gpuwhy profile --for 2m` may say"
        yield f"how often it goes {duration(gap)} without a step, as it did once; {more}"
    if not job.all_ranks_local:
        yield f"the {job.job.size - len(job.job.workers)} of its ranks that are on other nodes"
