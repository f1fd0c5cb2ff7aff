"""What is said of a hang: its summary, cause and evidence."""

from collections.abc import Sequence
from dataclasses import replace

from gpuwhy.diagnosis.history import signs
from gpuwhy.diagnosis.history.activity import nvlink_rate, pcie_rate, power_ratio
from gpuwhy.diagnosis.history.gpu import GpuTrack, Sample
from gpuwhy.diagnosis.history.job import JobTrack
from gpuwhy.diagnosis.history.series import mean
from gpuwhy.diagnosis.history.view import View, culprits_of, ranks_and_gpus
from gpuwhy.diagnosis.rules.waits.blockages import blockage
from gpuwhy.diagnosis.rules.waits.holdup import Holdup, how_long, smallest
from gpuwhy.diagnosis.rules.waits.lines import (
    doing_where,
    names,
    stack_evidence,
    stack_groups,
    why_no_line,
)
from gpuwhy.diagnosis.rules.waits.standing import Standing
from gpuwhy.diagnosis.rules.waits.waiting import describe, host_causes
from gpuwhy.model.findings import Finding
from gpuwhy.model.jobs import Worker
from gpuwhy.text import agreeing, byte_rate, duration


def samples_of(
    view: View, job: JobTrack, workers: Sequence[Worker], span: float
) -> dict[GpuTrack, list[Sample]]:
    samples = view.job_samples(job, span / view.window)
    return {gpu: own for gpu, own in samples.items() if any(gpu.index in w.gpus for w in workers)}


def hang_finding(view: View, job: JobTrack, held: Holdup, span: float) -> Finding:
    awaited, waiters, fitting = list(map(_by_last_look, held.awaited)), held.waiters, {}
    if not awaited and not job.departed:
        fitting = host_causes(view, job)
        awaited = [] if fitting or not job.all_ranks_local else _odd_call(waiters)
        waiters = [rank for rank in waiters if rank not in awaited]
    cause, summary = _conclusion(job, awaited, waiters, list(fitting))
    # Where none waits and nothing is known of any, none is more to blame than the others.
    unknown = not waiters and not any(rank.frames for rank in awaited)
    workers = [] if unknown else [rank.worker for rank in awaited] or list(job.departed.values())
    span = min(span, held.seconds)
    evidence = [*stack_evidence([*awaited, *waiters]), *describe(job, workers, span)]
    if spinning := [r.worker for r in waiters if job.spins(r.worker, span)]:
        readings = _readings(samples_of(view, job, spinning, span))
        evidence.append(
            f"GPUs look busy but only wait: {ranks_and_gpus(culprits_of(spinning))}, with "
            f"{readings}"
        )
    evidence += [_log_evidence(view, job), *fitting.values(), *why_no_line(job, awaited or waiters)]
    stopped = [s.pid for r in awaited for s in (r.child, r.stack) if s and s.state == "T"]
    return Finding(
        "collective_hang",
        "critical",
        f"Hung for {how_long(view, job, held.seconds)}: {summary}",
        tuple(evidence),
        cause,
        job.job.job_id,
        culprits_of(workers),
        suspect_ranks=tuple(sorted(w.rank for w in workers if w.rank is not None)),
        affected_gpus=job.job.gpus,
        pids=tuple(stopped or [w.pid for w in workers] or [w.pid for w in job.job.workers]),
        location=awaited[0].location if awaited else None,
        stacks=stack_groups(awaited, waiters),
        lost_share=1.0,
        began_at=view.now - held.seconds,
    )


def _by_last_look(rank: Standing) -> Standing:
    """On a busy node the GPUs can show a hang before enough stacks are in. One is then evidence."""
    if rank.phrase or rank.doing != "blocked" or not (rank.stack and rank.frames):
        return rank
    cause, phrase = blockage(rank.stack)
    return replace(rank, cause=cause, phrase=phrase)


def _conclusion(
    job: JobTrack, awaited: Sequence[Standing], waiters: Sequence[Standing], fitting: Sequence[str]
) -> tuple[str, str]:
    """The cause, and the summary's end."""
    count = len(waiters)
    here = "" if job.all_ranks_local else " here"
    wait = f"{names(waiters)} waits" if count == 1 else f"{count} ranks{here} wait"
    if awaited:
        first = awaited[0]
        cause = {"rank_working": "rank_overdue", "all_waiting": "mismatched_calls"}.get(
            first.cause, first.cause
        )
        if not first.phrase:
            if not waiters:
                return "silent_stall", "no rank makes a step or does any work"
            who = ranks_and_gpus(culprits_of(rank.worker for rank in awaited))
            cause = "rank_overdue" if first.doing == "working" else cause
            return cause, f"the other ranks are probably waiting for {who}"
        alike = [rank for rank in awaited if doing_where(rank) == doing_where(first)]
        doing = doing_where(first, len(alike))
        if cause == "mismatched_calls":
            others = f"{names(waiters)} {doing_where(waiters[0], count)}"
            return (
                cause,
                f"the ranks made different calls: {names(awaited)} {doing}, while {others}",
            )
        if not waiters:
            rest = [rank for rank in awaited if rank not in alike][:1]
            other = "".join(f", and {names([rank])} {doing_where(rank)}" for rank in rest)
            return cause, f"{names(alike)} {doing}{other}"
        which = "which" if len(alike) == len(awaited) else f"of which {names(alike)}"
        return cause, f"{wait} for {names(awaited)}, {which} {doing}"
    if job.departed:
        who = ranks_and_gpus(culprits_of(job.departed.values()))
        return "rank_exited", f"{wait} for {who}, which {agreeing(len(job.departed), 'has exited')}"
    if not job.all_ranks_local:
        return next(
            iter(fitting), "remote_rank"
        ), f"its ranks on this node ({count} of {job.job.size}) all wait"
    if not fitting and len(calls := _calls(waiters)) > 1:
        both = ", while ".join(f"{names(g)} {doing_where(g[0], len(g))}" for g in calls[:2])
        return "mismatched_calls", f"the ranks made different calls: {both}"
    return next(iter(fitting), "all_waiting"), f"all {count} ranks wait, and no data moves"


def _calls(waiters: Sequence[Standing]) -> list[list[Standing]]:
    """The ranks by the collective that they are in. Those at a later sync count as one group."""
    groups: dict[object, list[Standing]] = {}
    for rank in waiters:
        groups.setdefault(rank.call and (rank.call, rank.location), []).append(rank)
    return list(groups.values())


def _odd_call(waiters: Sequence[Standing]) -> list[Standing]:
    """The ranks that went their own way, where that can be told."""
    groups = _calls(waiters)
    if len(groups) != 2:
        return smallest(groups)
    private = [group for group in groups if signs.is_point_to_point(group[0].call)]
    explicit = [group for group in groups if group[0].call]
    return smallest(groups) or next((only[0] for only in (private, explicit) if len(only) == 1), [])


def _log_evidence(view: View, job: JobTrack) -> str:
    if not job.log:
        return "gpuwhy cannot see the job's output"
    silence = view.now - job.last_progress
    if silence < view.window / 2:
        return "its log still grows, but shows no new step"
    return f"its log has been silent for {duration(silence)}"


def _readings(spinning: dict[GpuTrack, list[Sample]]) -> str:
    pairs = [(gpu.card, sample.reading) for gpu, samples in spinning.items() for sample in samples]
    ratios = {
        "utilisation": mean(reading.utilization for _, reading in pairs),
        "memory utilisation": mean(reading.memory_utilization for _, reading in pairs),
        "SM activity": mean(reading.sm_active for _, reading in pairs),
        "power": mean(power_ratio(card, reading) for card, reading in pairs),
    }
    rates = {
        "PCIe": mean(pcie_rate(reading) for _, reading in pairs),
        "NVLink": mean(nvlink_rate(reading) for _, reading in pairs),
    }
    parts = [f"{name} {ratio:.0%}" for name, ratio in ratios.items() if ratio is not None]
    parts += [f"{name} {byte_rate(rate)}" for name, rate in rates.items() if rate is not None]
    return ", ".join(parts)
