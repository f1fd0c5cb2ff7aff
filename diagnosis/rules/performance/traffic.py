"""How a job's data travels between its GPUs."""

from collections.abc import Iterator, Sequence
from typing import Annotated

from gpuwhy.diagnosis.history.activity import nvlink_rate, pcie_rate, power_ratio
from gpuwhy.diagnosis.history.gpu import GpuTrack
from gpuwhy.diagnosis.history.job import JobTrack
from gpuwhy.diagnosis.history.series import mean, share
from gpuwhy.diagnosis.history.view import View
from gpuwhy.diagnosis.job import frames
from gpuwhy.diagnosis.rules.hotspots import (
    Profile,
    commonest_wait,
    groups,
    is_coming,
    profile,
    profile_request,
    waits_at,
)
from gpuwhy.diagnosis.topology import lack_p2p, nvlinked, p2p_setting
from gpuwhy.model.findings import Finding
from gpuwhy.model.stacks import StackRequest
from gpuwhy.text import byte_rate, duration, named

_HOST_PATHS = {"shm": "shared_memory_path", "socket": "socket_path"}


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
        readings = [sample.reading for gpu in joined for sample in samples[gpu]]
        if not links or share(readings, lambda reading: nvlink_rate(reading) is None) > 0.5:
            continue
        carried = max(mean(nvlink_rate(s.reading) for s in samples[gpu]) or 0 for gpu in joined)
        leaving = mean(reading.pcie_transmit_rate for reading in readings) or 0
        cause, reason = _host_path(view, job)
        # Idle links carry a trickle each. So does a job that has little to exchange, or is in a
        # phase without exchange; only a sign of a detour tells it from those.
        if cause or leaving >= detour_rate:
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
                reason or "no NCCL setting in its environment or log explains it",
            )
            yield Finding(
                "nvlink_unused",
                "warning",
                f"The job is busy on {gpus}, but the NVLinks between them carry nothing",
                evidence,
                cause or "other_backend",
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
        yield profile_request(view, job, found := profile(view, job))
        if is_coming(view, job, found) or _saves(job, found):
            continue
        pairs = [(gpu.card, sample.reading) for gpu, own in samples.items() for sample in own]
        pcie = mean(pcie_rate(reading) for _, reading in pairs) or 0
        nvlink = mean(nvlink_rate(reading) for _, reading in pairs) or 0
        cause, path, reason = _path(view, job, list(samples), over_nvlink=nvlink > pcie)
        memory = mean(reading.memory_utilization for _, reading in pairs) or 0
        power = mean(power_ratio(card, reading) for card, reading in pairs) or 0
        exchanges = [s.time for own in samples.values() for s in own if s.activity == "exchanging"]
        waiting = found and commonest_wait(found)
        traffic = f"PCIe carries {byte_rate(pcie)} a GPU{_pcie_links(list(samples))}"
        evidence = (
            f"exchanging data for {min(shares):.0%} of {duration(windows * view.window)}: fully "
            f"utilised, but at {memory:.0%} memory utilisation and {power:.0%} of the power limit",
            traffic + (f"; NVLink {byte_rate(nvlink)}" if nvlink else ""),
            *filter(None, [reason]),
            *([waits_at(waiting)] if waiting else []),
        )
        yield Finding(
            "communication_bound",
            "warning",
            f"The job's GPUs spend most of their time exchanging data {path}",
            evidence,
            cause,
            job.job.job_id,
            affected_gpus=job.job.gpus,
            location=waiting.location if waiting else None,
            stacks=groups(found, waiting) if found and waiting else (),
            # A reading counts as an exchange even if part of it is compute.
            lost_share=min([*shares, waiting.share] if waiting else shares),
            began_at=min(exchanges, default=None),
            last_seen_at=max(exchanges, default=None),
        )


def _saves(job: JobTrack, found: Profile | None) -> bool:
    return bool(found and any(found.share(w, frames.saves) > 0.3 for w in job.job.workers))


def _host_path(view: View, job: JobTrack) -> tuple[str, str]:
    """Why the job's data crosses the host, by its environment or its log: cause and evidence."""
    job_log = view.job_logs.get(job.job.job_id)
    if setting := p2p_setting(job.job):
        return "p2p_disabled", f"the job runs with {setting}"
    if job_log and job_log.p2p_disabled:
        return "p2p_disabled", "NCCL's log says that NCCL_P2P_DISABLE or NCCL_P2P_LEVEL is set"
    if job_log and "p2p" not in job_log.transports:
        for transport, cause in _HOST_PATHS.items():
            if transport in job_log.transports:
                name = "shared memory (SHM)" if transport == "shm" else "sockets"
                return cause, f"NCCL's log says that it connects the ranks by {name}"
    return "", ""


def _path(
    view: View, job: JobTrack, gpus: Sequence[GpuTrack], over_nvlink: bool
) -> tuple[str, str, str]:
    """The cause, the path in words, and its evidence."""
    job_log = view.job_logs.get(job.job.job_id)
    cause, reason = _host_path(view, job)
    if job_log and "socket" in job_log.transports and not over_nvlink:
        return "socket_path", "over sockets", "NCCL's log says that it uses sockets"
    if lack_p2p([gpu.gpu for gpu in gpus]):
        evidence = "; ".join(filter(None, ["the driver reports no P2P between them", reason]))
        return "no_p2p", "through host memory, with no P2P", evidence
    if cause and not over_nvlink:
        return cause, "through shared memory on the host", reason
    if not job.all_ranks_local:
        here = f"this node has {len(job.job.workers)} of its {job.job.size} ranks"
        return "network_path", "with other nodes", here
    return "heavy_exchange", "over NVLink" if over_nvlink else "over PCIe", ""


def _pcie_links(gpus: Sequence[GpuTrack]) -> str:
    healths = [gpu.gpu.health for gpu in gpus if gpu.gpu.health]
    links = [(h.pcie_width, h.pcie_generation) for h in healths if h.pcie_width]
    if not links:
        return ""
    width, generation = min(links, key=lambda link: link[0])
    return f"; the narrowest link is x{width}" + (f" Gen{generation}" if generation else "")
