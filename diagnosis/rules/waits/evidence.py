"""The lines of evidence that findings about a wait share."""

from collections.abc import Sequence

from gpuwhy.diagnosis.history.activity import nvlink_rate, pcie_rate, power_ratio
from gpuwhy.diagnosis.history.job import JobTrack
from gpuwhy.diagnosis.history.series import mean
from gpuwhy.diagnosis.history.view import View, culprits_of, ranks_and_gpus
from gpuwhy.diagnosis.job.graph import distinct_edges
from gpuwhy.diagnosis.job.observations import is_working
from gpuwhy.diagnosis.rules.hardware.links import links_down
from gpuwhy.diagnosis.rules.hardware.network import describe_down, ports_down
from gpuwhy.diagnosis.rules.waits import wording
from gpuwhy.diagnosis.rules.waits.wording import MOST_DESCRIBED, names
from gpuwhy.diagnosis.sources import unread_remedy, unrecorded_remedy
from gpuwhy.diagnosis.topology import (
    behind_acs,
    behind_iommu,
    claim_false_p2p,
    gpu_names,
    p2p_setting,
)
from gpuwhy.model.findings import RANK_STATES
from gpuwhy.model.jobs import Worker
from gpuwhy.model.ranks import JobAnalysis, Mismatch, RankStatus
from gpuwhy.model.stacks import ProcessStack
from gpuwhy.text import agreeing, byte_rate, duration, named

_LONGEST_EDGES = 320  # characters; the drawing of the wait has the rest


def describe(job: JobTrack, workers: Sequence[Worker], seconds: float) -> list[str]:
    """A line on what each of these ranks is doing."""
    lines, blocked = [], {r.worker.pid for r in job.analysis.ranks if r.state == "blocked"}
    for worker in workers[:MOST_DESCRIBED]:
        if worker not in job.job.workers:
            doing = "has exited"
        elif not job.share(worker, seconds, *RANK_STATES):
            doing = "may or may not be working: its GPU's utilisation cannot be read"
        elif (computing := job.share(worker, seconds, "computing")) >= 0.3:
            does = "is on a GPU that others use" if worker.pid in blocked else "computes on its GPU"
            doing = f"{does} {computing:.0%} of the time"
        elif job.spins(worker, seconds):
            doing = "keeps its GPU busy, but is only waiting"
        else:
            working = is_working(job, worker, seconds)
            doing = "is busy on the CPU or disk" if working else "is idle"
            if worker.cpu_cores is not None:
                cores = worker.cpu_cores + (worker.children_cpu_cores or 0)
                doing += f": CPU {cores:.0%}"
                doing += f", disk {byte_rate(worker.io_rate)}" if worker.io_rate else ""
                doing += ", waiting for the disk" if worker.in_disk_wait else ""
        lines.append(f"{ranks_and_gpus(culprits_of([worker]))}, PID {worker.pid}, {doing}")
    return lines


def host_causes(view: View, job: JobTrack) -> dict[str, str]:
    """What on this host could hang the job's transfers: evidence by cause, the likeliest first."""
    snapshot, indexes = view.snapshot, job.job.gpus
    job_log = view.job_logs.get(job.job.job_id)
    causes = {}
    if ports := ports_down(view, job):
        causes["port_down"] = "; ".join(map(describe_down, ports[:MOST_DESCRIBED]))
    if broken := [gpu.index for gpu in view.gpus_of(job) if links_down(view, gpu)]:
        causes["link_down"] = f"an NVLink of {named('GPU', broken)} is down"
    if p2p_setting(job.job) or (job_log and job_log.p2p_disabled):
        return causes
    for cause, gpus, through in (
        ("iommu", behind_iommu(snapshot, indexes), "through a translating IOMMU"),
        ("acs", behind_acs(snapshot, indexes), "through a bridge with ACS redirect on"),
        ("false_p2p", claim_false_p2p(snapshot, indexes), "that GeForce cards usually lack"),
    ):
        if gpus:
            causes[cause] = f"{gpu_names(gpus)} use PCIe P2P {through}"
    return causes


def why_no_groups(job: JobTrack, found: JobAnalysis) -> list[str]:
    """Where every rank waits, only PyTorch's records can tell for which."""
    doubtful = found.source != "records" and all(r.state == "in_collective" for r in found.ranks)
    if not doubtful or found.unheard:
        return []
    remedy = unrecorded_remedy(job.records.values())
    return ["which ranks share a group is unknown" + (remedy and f": {remedy}")]


def of_numbering(job: JobTrack, found: JobAnalysis) -> list[str]:
    """Where the job has ranks on other nodes, and its launcher does not say so."""
    if job.job.world_size or not found.unheard or any(r.rank is not None for r in found.ranks):
        return []
    return ["its ranks' numbers are unknown; set `RANK` and `WORLD_SIZE` in the script for them"]


def of_records(found: JobAnalysis) -> list[str]:
    """The edges of the wait-for graph."""
    if found.root == "mismatch" and found.mismatch:
        return list(of_mismatch(found.mismatch))
    alike: dict[str, list[RankStatus]] = {}
    late = {key: named("rank", ranks) for key, ranks in distinct_edges(found.waits_for).items()}
    groups: dict[object, str] = {}  # naming one takes as long as it has members
    for rank in found.ranks:
        if (call := rank.collective) and rank.rank is not None and rank.rank in found.waits_for:
            missing = found.waits_for[rank.rank]
            whom = f"for {late[id(missing)]}" if missing else "which all its ranks have joined"
            group = rank.group_of(call)
            number = "" if call.point_to_point else f" number {call.sequence}"
            if number and not (group and group.default):
                if (key := (call.key, group and group.first)) not in groups:
                    groups[key] = wording.group_name(rank, call)
                number += f" of {groups[key]},"
            text = f"waits in `{call.operation}`{number}{',' * (not missing)} {whom}".replace(
                ",,", ","
            )
            alike.setdefault(text, []).append(rank)
    edges = [f"{names(ranks)} {agreeing(len(ranks), text)}" for text, ranks in alike.items()]
    shown = edges[:MOST_DESCRIBED]
    while len(shown) > 1 and sum(map(len, shown)) > _LONGEST_EDGES:
        shown.pop()
    more = f"; and {len(edges) - len(shown)} more" * (len(edges) > len(shown))
    return [f"by PyTorch's records, {'; '.join(shown)}{more}"] if edges else []


def of_mismatch(found: Mismatch) -> tuple[str, ...]:
    first, sides = found.sides[0][0], found.sides[:MOST_DESCRIBED]
    calls = "; ".join(f"{names(ranks)} {wording.called(found, call)}" for call, ranks in sides)
    counts: dict[int, list[RankStatus]] = {}
    for rank in (rank for _, ranks in found.sides for rank in ranks):
        counts.setdefault(rank.backward_passes or 0, []).append(rank)
    passes = ", ".join(f"{n} on {names(r)}" for n, r in list(counts.items())[:MOST_DESCRIBED])
    differ = found.kind == "operation" and len(counts) > 1
    return (
        f"by PyTorch's records, at collective number {first.sequence} of their group: {calls}",
        *([f"backward passes: {passes}"] if differ else []),
    )


def of_timeout(found: JobAnalysis) -> str:
    """When PyTorch will end the job, where it has recorded that."""
    if not (timeout := found.timeout_seconds) or timeout <= found.seconds:
        return ""
    return f"the job times out in {duration(timeout - found.seconds)}"


def of_log(view: View, job: JobTrack, stalled_for: float) -> str:
    if not job.log:
        return "gpuwhy cannot see the job's output"
    recent = view.now - job.last_progress < min(view.window, stalled_for) / 2
    if recent and job.last_progress > job.first_seen:
        return "its log still grows, but shows no new step"
    return f"its log has been silent for {job.time_since(job.last_progress, view.window)}"


def of_spinning(view: View, job: JobTrack, ranks: Sequence[RankStatus], span: float) -> list[str]:
    spinning = [rank.worker for rank in ranks if job.spins(rank.worker, span)]
    pairs = [
        (gpu.card, sample.reading)
        for gpu, samples in view.job_samples(job, span / view.window).items()
        if any(gpu.index in worker.gpus for worker in spinning)
        for sample in samples
    ]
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
    who = ranks_and_gpus(culprits_of(spinning))
    return [f"GPUs look busy but only wait: {who}, with {', '.join(parts)}"] if parts else []


def why_no_line(job: JobTrack, ranks: Sequence[RankStatus]) -> list[str]:
    """What would get the line, where there is none."""
    if any(rank.frames for rank in ranks) or not ranks:
        return []
    return [why_unread(job, [rank.stack for rank in ranks if rank.stack])]


def why_unread(job: JobTrack, stacks: Sequence[ProcessStack]) -> str:
    if not job.stacks.enabled:
        return (
            "the line of code is unknown because `stacks.enabled` is off; `sudo gpuwhy stacks` "
            "shows it"
        )
    pid = job.job.workers[0].pid
    stack = next((stack for stack in stacks if stack.unread), ProcessStack(pid, pid, (), "failed"))
    return f"the line of code is unknown: {unread_remedy(stack)}"
