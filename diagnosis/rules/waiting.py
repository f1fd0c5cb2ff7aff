"""What the hang, stall and straggler rules share: who waits, for whom, and what could be why."""

from collections.abc import Sequence

from gpuwhy.diagnosis.history.job import WORKING, JobTrack
from gpuwhy.diagnosis.history.view import View, culprits_of, ranks_and_gpus
from gpuwhy.diagnosis.rules.links import links_down
from gpuwhy.diagnosis.rules.network import describe_down, ports_down
from gpuwhy.diagnosis.rules.rule import GET_STACK, Cause
from gpuwhy.diagnosis.rules.topology import (
    behind_acs,
    behind_iommu,
    claim_false_p2p,
    gpu_names,
    p2p_setting,
)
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
    journal = view.journals.get(job.job.job_id)
    causes = {}
    if ports := ports_down(view, job):
        causes["port_down"] = "; ".join(map(describe_down, ports[:_MOST_DESCRIBED]))
    if broken := [gpu.index for gpu in view.gpus_of(job) if links_down(view, gpu)]:
        causes["link_down"] = f"an NVLink of {named('GPU', broken)} is down"
    if p2p_setting(job.job) or (journal and journal.p2p_disabled):
        return causes
    for cause, gpus, through in (
        ("iommu", behind_iommu(snapshot, indexes), "through a translating IOMMU"),
        ("acs", behind_acs(snapshot, indexes), "through a bridge with ACS redirect on"),
        ("false_p2p", claim_false_p2p(snapshot, indexes), "that GeForce cards usually lack"),
    ):
        if gpus:
            causes[cause] = f"{gpu_names(gpus)} use PCIe P2P {through}"
    return causes


CAUSES = {
    "rank_stuck": Cause(
        "job",
        "One rank has not joined the collective: probably it is blocked in data loading or on a "
        "lock, or took a different branch. The ranks that report a timeout were only waiting for "
        "it.",
        f"{GET_STACK}; if it has ended, read the last lines that it wrote. Then restart the job "
        "from its last checkpoint.",
    ),
    "rank_working": Cause(
        "job",
        "The late rank is working: it is probably evaluating, saving a checkpoint or compiling "
        "while the others wait.",
        "Nothing is broken yet. To win the time back, spread evaluation over all ranks and save "
        "checkpoints in the background.",
    ),
    "rank_overdue": Cause(
        "job",
        "The late rank is still busy, but for longer than evaluation or a checkpoint should take. "
        "It may be in an endless loop or on very slow storage.",
        f"{GET_STACK}, twice. If it moves on, let it finish; if not, restart the job.",
    ),
    "rank_exited": Cause(
        "unknown",
        "A rank has exited or was killed, and the others wait for it.",
        "Read the end of that rank's log, and `sudo dmesg -T | grep -i 'killed process'` for the "
        "kernel's out-of-memory killer. Then restart the job.",
    ),
    "remote_rank": Cause(
        "unknown",
        "The stuck rank is probably on another node, or the network between the nodes is down.",
        "Find the rank that is not waiting, on the Job dashboard or with `gpuwhy doctor` on the "
        "job's other nodes. If all are waiting, check the network (`ibstat`).",
    ),
    "mismatched_calls": Cause(
        "job",
        "Ranks called different collectives, or with different sizes, at the same step.",
        "Look for code that only some ranks run, or uneven numbers of batches. "
        "`TORCH_DISTRIBUTED_DEBUG=DETAIL` names the first mismatch.",
    ),
}
