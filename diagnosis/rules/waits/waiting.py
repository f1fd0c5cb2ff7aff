"""What the hang, stall and straggler rules share: who waits, for whom, and what could be why."""

from collections.abc import Sequence

from gpuwhy.diagnosis.hardware.topology import (
    behind_acs,
    behind_iommu,
    claim_false_p2p,
    gpu_names,
    p2p_setting,
)
from gpuwhy.diagnosis.history.job import WORKING, JobTrack
from gpuwhy.diagnosis.history.view import View, culprits_of, ranks_and_gpus
from gpuwhy.diagnosis.rules.hardware.links import links_down
from gpuwhy.diagnosis.rules.hardware.network import describe_down, ports_down
from gpuwhy.model.findings import RANK_STATES
from gpuwhy.model.jobs import Worker
from gpuwhy.text import byte_rate, named

# A checkpoint alternates between copying, writing and waiting for the disk.
_WORKING_SHARE = 0.3
_MOST_DESCRIBED = 4


def is_working(job: JobTrack, worker: Worker, seconds: float) -> bool:
    return job.share(worker, seconds, *WORKING) >= _WORKING_SHARE


def describe(job: JobTrack, workers: Sequence[Worker], seconds: float) -> list[str]:
    """A line on what each of these ranks is doing."""
    lines = []
    for worker in workers[:_MOST_DESCRIBED]:
        if worker not in job.job.workers:
            doing = "has exited"
        elif not job.share(worker, seconds, *RANK_STATES):
            doing = "may or may not be working: its GPU's utilisation cannot be read"
        elif (computing := job.share(worker, seconds, "computing")) >= _WORKING_SHARE:
            doing = f"computes on its GPU {computing:.0%} of the time"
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
        causes["port_down"] = "; ".join(map(describe_down, ports[:_MOST_DESCRIBED]))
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
