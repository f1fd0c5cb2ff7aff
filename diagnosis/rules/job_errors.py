"""A job's log reports a fault."""

from collections.abc import Iterator

from gpuwhy.diagnosis.history.view import View, culprits_of, ranks_and_gpus
from gpuwhy.diagnosis.rules.messages import message_of, place_of
from gpuwhy.diagnosis.rules.rule import Cause, Rule
from gpuwhy.diagnosis.rules.suspects import VICTIMS_FAULTS
from gpuwhy.model.findings import Culprit, Finding
from gpuwhy.model.settings import AFTERMATH
from gpuwhy.text import byte_size, capitalized, named

_CAUSES = {"mismatched_collective": "mismatched_calls", "custom": "custom_pattern"}


def job_error(view: View) -> Iterator[Finding]:
    for journal in view.journals.values():
        faults = [fault.event for fault in journal.faults]
        # Ranks write in any order, so an echo may precede the fault that it echoes.
        first = min(faults, key=lambda event: event.code == "peer_closed", default=None)
        teardown = journal.stall and journal.stall.fatal and not journal.stall.after_fault
        if first is None or (teardown and first.code in VICTIMS_FAULTS):
            continue
        job = view.tracks.get(journal.job_id)
        reporters = {rank for f in faults if f.code == first.code for rank in f.reporting_ranks}
        culprits: list[Culprit] = []
        for rank in () if first.code in VICTIMS_FAULTS else sorted(reporters):
            worker = job.worker(rank) if job else None
            culprits += culprits_of([worker]) if worker else [Culprit(None, rank)]
        if not reporters and job and job.job.size == 1:
            culprits += culprits_of(job.job.workers)

        evidence = [f"{message_of(first)}{place_of(first)}"]
        if reporters:
            evidence.append(f"reported by {named('rank', reporters)}")
        if len(faults) > 1:
            evidence.append(f"{len(faults) - 1} more in the log, probably its echoes")
        if first.code == "shared_memory" and job and job.job.setup.shm_bytes is not None:
            evidence.append(f"the job's /dev/shm holds {byte_size(job.job.setup.shm_bytes)}")
        where = f", on {ranks_and_gpus(culprits)}" if culprits else ""
        yield Finding(
            "job_error",
            "warning",
            capitalized(message_of(first) + where),
            tuple(evidence),
            _CAUSES.get(first.code, first.code),
            journal.job_id,
            tuple(culprits),
            affected_gpus=job.job.gpus if job and job.running else (),
            variant=journal.file,
            ends_at=max(fault.last for fault in journal.faults) + AFTERMATH * view.window,
        )


RULES = (
    Rule(
        job_error,
        order=70,
        title="A job's log reports a fault",
        severities=("warning",),
        raised_when="Out of memory, or a CUDA, NCCL or network fault in a job's log. Stays for 10 "
        "windows.",
        quiet_when="Harmless warnings; the teardown after a timeout.",
        causes=(
            "out_of_memory",
            "cuda_error",
            "nccl_error",
            "network_error",
            "peer_closed",
            "shared_memory",
            "duplicate_gpu",
            "mismatched_calls",
            "custom_pattern",
        ),
        from_events=True,
    ),
)

CAUSES = {
    "out_of_memory": Cause(
        "job",
        "The job ran out of GPU memory.",
        "Check `nvidia-smi` for other processes on the GPU. Otherwise lower the batch size or use "
        "activation checkpointing.",
    ),
    "cuda_error": Cause(
        "job",
        "A CUDA call failed: usually a bug in the job, unless an Xid came with it.",
        "Look for an Xid (`sudo dmesg -T | grep Xid`). Run again with `CUDA_LAUNCH_BLOCKING=1` to "
        "find the failing line.",
    ),
    "nccl_error": Cause(
        "unknown",
        "An NCCL call failed.",
        "Run again with `NCCL_DEBUG=WARN`, and read the first warning of any rank.",
    ),
    "network_error": Cause(
        "network",
        "A connection between ranks failed. The fault may be at either end, or between them.",
        "Check that the peer's ranks are alive, then the ports (`ibstat`, `ip link`) and the "
        "firewall.",
    ),
    "peer_closed": Cause(
        "unknown",
        "Another rank went away first; the rank that reports it is a victim.",
        "Find the rank that ended first: give `gpuwhy scan` the logs of every rank at once.",
    ),
    "shared_memory": Cause(
        "job",
        "NCCL could not create its shared memory; /dev/shm is probably too small.",
        "Give the container more (`--shm-size=1g`, or an `emptyDir` of medium Memory on /dev/shm).",
    ),
    "duplicate_gpu": Cause(
        "job",
        "Two ranks chose the same GPU.",
        "Call `torch.cuda.set_device(LOCAL_RANK)` before the first collective, and start no more "
        "ranks than there are GPUs.",
    ),
    "custom_pattern": Cause(
        "unknown",
        "The log matched a pattern in this node's configuration (logs.patterns).",
        "Read the log at that line.",
    ),
}
