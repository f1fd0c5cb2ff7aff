"""The silent hang: NCCL prints nothing for ten minutes while the GPUs read 100% busy."""

from collections.abc import Iterator, Sequence
from typing import Annotated

from gpuwhy.diagnosis.history.activity import nvlink_rate, pcie_rate, power_ratio
from gpuwhy.diagnosis.history.gpu import GpuTrack, Sample
from gpuwhy.diagnosis.history.job import JobTrack
from gpuwhy.diagnosis.history.series import mean
from gpuwhy.diagnosis.history.view import View, culprits_of, ranks_and_gpus
from gpuwhy.diagnosis.rules.rule import WAITING, Cause, Rule
from gpuwhy.diagnosis.rules.waiting import describe, host_causes, is_working
from gpuwhy.model.findings import Finding
from gpuwhy.model.jobs import Worker
from gpuwhy.model.settings import PATIENCE
from gpuwhy.text import byte_rate, duration


def collective_hang(
    view: View,
    *,
    windows: Annotated[float, "span that is judged, and for which the log must be silent"] = 2,
    spinning_share: Annotated[float, "least share of it that a waiting rank spins"] = 0.85,
    computing_share: Annotated[float, "most share of it that a waiting rank computes"] = 0.02,
) -> Iterator[Finding]:
    span = windows * view.window
    for job in view.jobs:
        workers = job.job.workers
        if job.job.size < 2 or view.now - job.last_progress < span or _is_remnant(job):
            continue
        waiters = [
            worker
            for worker in workers
            if job.share(worker, span, "spinning") >= spinning_share
            and job.share(worker, span, "computing") <= computing_share
        ]
        if not waiters or _awaits_requests(job, waiters):
            continue
        if not (samples := view.job_samples(job, windows)):
            continue
        others = [worker for worker in workers if worker not in waiters]
        # Ranks reach a collective at different moments; wait until each is one thing or the other.
        if any(job.share(worker, view.window, "spinning") >= 0.5 for worker in others):
            continue
        spinning = {g: s for g, s in samples.items() if any(g.index in w.gpus for w in waiters)}
        if others or job.departed or all(_traffic_is_known(*item) for item in spinning.items()):
            yield from _judge(view, job, waiters, others, _readings(spinning))


def _judge(
    view: View, job: JobTrack, waiters: list[Worker], others: list[Worker], readings: str
) -> Iterator[Finding]:
    waited = view.now - max(job.spinning_since.get(worker.pid, view.now) for worker in waiters)
    span = 2 * view.window
    if working := [worker for worker in others if is_working(job, worker, span)]:
        if waited < PATIENCE * view.window:
            return
        awaited, cause = working, "rank_overdue"
    elif job.departed:
        awaited, cause = list(job.departed.values()), "rank_exited"
    else:
        awaited, cause = others, "rank_stuck"
    evidence = [f"spinning: {ranks_and_gpus(culprits_of(waiters))}, with {readings}"]
    evidence += describe(job, awaited, span)
    silence = duration(view.now - job.last_progress)
    evidence.append(f"its log has been silent for {silence}" if job.log else "no log is in view")
    culprits = culprits_of(awaited)
    if awaited:
        summary = f"the other ranks spin, probably waiting for {ranks_and_gpus(culprits)}"
    else:
        fitting = host_causes(view, job)
        evidence += fitting.values()
        cause = next(iter(fitting), "all_waiting" if job.all_ranks_local else "remote_rank")
        summary = f"all {len(waiters)} ranks spin, and no data moves"
        if not job.all_ranks_local:
            summary = f"its ranks on this node ({len(waiters)} of {job.job.size}) all spin"
    yield Finding(
        "collective_hang",
        "critical",
        f"Hung for {duration(max(waited, view.window))}: {summary}",
        tuple(evidence),
        cause,
        job.job.job_id,
        culprits,
        suspect_ranks=tuple(sorted(w.rank for w in awaited if w.rank is not None)),
        affected_gpus=job.job.gpus,
        pids=tuple(worker.pid for worker in awaited or waiters),
    )


def _still_spins(view: View, hang: Finding) -> bool:
    """An overdue rank would pass for a working one for another 20 windows."""
    job = view.tracks.get(hang.job_id)
    if not job or not job.running or job.last_progress > job.first_seen + view.window:
        return False
    return any(job.share(w, 2 * view.window, "spinning") >= 0.5 for w in job.job.workers)


def _is_remnant(job: JobTrack) -> bool:
    """What a dead job left behind: `leftover_process` speaks for it, and wakes nobody."""
    workers = job.job.workers
    return len(workers) < job.job.size and all(worker.orphaned for worker in workers)


def _awaits_requests(job: JobTrack, waiters: Sequence[Worker]) -> bool:
    """Between requests, some servers leave every rank but the first in a collective."""
    first = min(job.job.workers, key=lambda worker: (worker.rank or 0, worker.gpus))
    return job.job.on_demand and not job.departed and (bool(first.rank) or first not in waiters)


def _traffic_is_known(gpu: GpuTrack, samples: Sequence[Sample]) -> bool:
    """A healthy all-reduce loop looks the same but for its traffic."""
    reading = samples[-1].reading
    linked = any(link.state == "up" for link in gpu.links)
    return pcie_rate(reading) is not None and (not linked or nvlink_rate(reading) is not None)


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


RULES = (
    Rule(
        collective_hang,
        order=50,
        title="A job is hung in a collective",
        severities=("critical",),
        raised_when="Ranks of a multi-rank job spin, next to no bytes move on NVLink or PCIe, and "
        "its log shows no progress.",
        quiet_when="Bytes move; the log advances; a single process; a server whose first rank "
        "awaits requests. While the awaited rank is working it is a `straggler`, and a hang after "
        "20 windows.",
        causes=(
            "rank_stuck",
            "rank_overdue",
            "rank_exited",
            "remote_rank",
            "iommu",
            "acs",
            "false_p2p",
            "link_down",
            "all_waiting",
        ),
        hides=(*WAITING, "leftover_process"),
        still_holds=_still_spins,
    ),
)

CAUSES = {
    "all_waiting": Cause(
        "unknown",
        "Every rank is inside a collective and none finishes: they called different collectives, "
        "or the transport is broken.",
        "Compare the ranks' stacks (`py-spy dump --pid PID`). Restart with "
        "`TORCH_DISTRIBUTED_DEBUG=DETAIL` to catch mismatched calls, and `NCCL_DEBUG=INFO`.",
    ),
}
