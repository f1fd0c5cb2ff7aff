"""How a job's data travels between its GPUs."""

from collections.abc import Iterator, Sequence
from typing import Annotated

from gpuwhy.diagnosis.history.activity import nvlink_rate, pcie_rate, power_ratio
from gpuwhy.diagnosis.history.exchange import exchange_of
from gpuwhy.diagnosis.history.exchange_route import detour
from gpuwhy.diagnosis.history.series import mean, share
from gpuwhy.diagnosis.history.trials import may_be_trials
from gpuwhy.diagnosis.history.view import View
from gpuwhy.diagnosis.job.frames import grouped
from gpuwhy.diagnosis.job.lost_time import Sampled, read_samples
from gpuwhy.diagnosis.rules.profiled import (
    fresh_breakdown,
    fresh_stacks,
    is_coming,
    profile_request,
)
from gpuwhy.diagnosis.topology import nvlinked
from gpuwhy.model.findings import Finding
from gpuwhy.model.stacks import StackRequest
from gpuwhy.text import byte_rate, duration, named

# With these, the job is on the best path that it has, so the advice is to send less.
_NO_DETOUR = ("no_p2p", "network_path", "heavy_exchange")
_LEAST_SHARE = 0.2  # of a step, by an estimate that errs low


def nvlink_unused(
    view: View,
    *,
    windows: Annotated[float, "the period that is checked"] = 2,
    busy_share: Annotated[float, "least share of it that the GPUs compute or exchange"] = 0.7,
    idle_link_rate: Annotated[float, "an NVLink is unused below this many bytes a second"] = 2e6,
    detour_rate: Annotated[float, "PCIe bytes a second that show the data goes that way"] = 3e8,
) -> Iterator[Finding]:
    for job in view.jobs:
        if job.serves or len(job.job.gpus) < 2:
            continue
        samples = view.job_samples(job, windows)
        busy = [
            gpu.gpu
            for gpu, own in samples.items()
            if share(own, lambda s: s.activity in ("computing", "exchanging")) >= busy_share
        ]
        joined = [view.by_index[gpu.card.index] for gpu in nvlinked(busy)]
        links = min((sum(link.works for link in g.links) for g in joined), default=0)
        # One reading of a link in use mostly settles it, as it alone lifts the mean that far.
        lifts = ((nvlink_rate(samples[g][-1].reading) or 0) / len(samples[g]) for g in joined)
        if any(lift > idle_link_rate * links for lift in lifts):
            continue
        readings = [sample.reading for gpu in joined for sample in samples[gpu]]
        if not links or share(readings, lambda reading: nvlink_rate(reading) is None) > 0.5:
            continue
        carried = max(mean(nvlink_rate(s.reading) for s in samples[gpu]) or 0 for gpu in joined)
        leaving = mean(reading.pcie_transmit_rate for reading in readings) or 0
        no_group = job.analysis.independent or (may_be_trials(job) and not job.job.links)
        if no_group and leaving < detour_rate:
            continue  # trials have nothing to exchange
        found = detour(view, job)
        # Idle links carry a trickle each. So does a job that has little to exchange, or is in a
        # phase without exchange; only a sign of a detour tells it from those.
        if found or leaving >= detour_rate:
            unused = carried <= idle_link_rate * links
        else:
            unused = carried <= idle_link_rate and not job.used_nvlink
        if unused:
            gpus = named("GPU", (gpu.index for gpu in joined))
            pcie = mean(map(pcie_rate, readings))
            evidence = (
                f"NVLink carried {byte_rate(carried)} a GPU in {duration(windows * view.window)}, "
                f"over {links} working links each",
                *([] if pcie is None else [f"PCIe carried {byte_rate(pcie)} a GPU"]),
                found.reason if found else "no NCCL setting in its environment or log explains it",
            )
            yield Finding(
                "nvlink_unused",
                "warning",
                f"The job is busy on {gpus}, but the NVLinks between them carry nothing",
                evidence,
                found.cause if found else "other_backend",
                job.job.job_id,
                affected_gpus=job.job.gpus,
                began_at=view.now - windows * view.window,
            )


def communication_bound(
    view: View,
    *,
    windows: Annotated[float, "the period that is checked"] = 3,
    exchanging_share: Annotated[float, "least share of it that the GPUs exchange data"] = 0.6,
) -> Iterator[Finding | StackRequest]:
    for job in view.jobs:
        if job.job.size < 2 and len(job.job.gpus) < 2:
            continue
        if job.analysis.source == "records" and job.analysis.culprits:
            continue  # GPUs that poll for a rank that has not come move data too
        samples = view.job_samples(job, windows)
        # A checkpoint's copies cross PCIe while the other ranks spin, which reads as an exchange.
        aside = set(job.interruptions.since(view.now - windows * view.window))
        shares = [
            sum(s.activity == "exchanging" and s.time not in aside for s in own) / len(own)
            for own in samples.values()
        ]
        # With one GPU that computes on, the rest are waiting for it: that is a straggler.
        if not shares or min(shares) < exchanging_share:
            continue
        yield profile_request(view, job)
        found = fresh_breakdown(view, job)
        stacks = fresh_stacks(view, job)
        ranks = [read_samples(stacks, worker.pid) for worker in job.job.workers]
        if is_coming(view, job) or any(map(_saves, ranks)):
            continue
        # Where no profile comes, the counters alone must do.
        span = windows * view.window
        exchange = found.exchange if found else exchange_of(view, job, span, (), 0, 0)
        # A light model reads as exchanging too, as soon as any bytes move.
        if not exchange or exchange.share < _LEAST_SHARE:
            continue
        pairs = [(gpu.card, sample.reading) for gpu, own in samples.items() for sample in own]
        memory = mean(reading.memory_utilization for _, reading in pairs) or 0
        power = mean(power_ratio(card, reading) for card, reading in pairs) or 0
        exchanges = [s.time for own in samples.values() for s in own if s.activity == "exchanging"]
        waits = (one for one in ranks[0] if one.kind != "host")
        waiting, advice = max(waits, key=lambda one: one.share, default=None), exchange.advice
        most = "most" if exchange.share > 0.5 else "much"
        evidence = (
            advice.problem[0].lower() + advice.problem[1:-1],
            *filter(None, [exchange.reason]),
            f"the GPUs read as fully utilised, but at {memory:.0%} memory utilisation and "
            f"{power:.0%} of the power limit",
        )
        yield Finding(
            "communication_bound",
            "warning",
            f"The job's GPUs spend {most} of their time exchanging data {exchange.way}",
            evidence,
            advice.cause,
            job.job.job_id,
            affected_gpus=job.job.gpus,
            advice=advice.change if advice.cause in _NO_DETOUR else "",
            location=waiting.location if waiting else None,
            stacks=grouped([(job.job.workers[0].rank, waiting.stack, True)] if waiting else []),
            lost_share=exchange.share,
            began_at=min(exchanges, default=None),
            last_seen_at=max(exchanges, default=None),
        )


def _saves(samples: Sequence[Sampled]) -> bool:
    return sum(one.share for one in samples if one.cause == "checkpoints") > 0.3
