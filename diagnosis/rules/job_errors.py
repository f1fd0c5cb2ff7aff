"""A job's log reports a fault."""

from collections.abc import Iterator

from gpuwhy.diagnosis.history.job import JobTrack
from gpuwhy.diagnosis.history.journal import Journal
from gpuwhy.diagnosis.history.view import View, culprits_named, ranks_and_gpus
from gpuwhy.diagnosis.rules.first_failure import first_failure, is_settling, is_undecided
from gpuwhy.diagnosis.rules.messages import exception_of, message_of, place_of
from gpuwhy.diagnosis.rules.rule import Cause, Rule
from gpuwhy.diagnosis.rules.suspects import VICTIMS_FAULTS
from gpuwhy.model.events import Event
from gpuwhy.model.findings import Finding
from gpuwhy.model.settings import AFTERMATH
from gpuwhy.text import byte_size, capitalized, named

_CAUSES = {"mismatched_collective": "mismatched_calls", "custom": "custom_pattern"}


def job_error(view: View) -> Iterator[Finding]:
    for journal in view.journals.values():
        faults = [fault.event for fault in journal.faults]
        job = view.tracks.get(journal.job_id)
        failure = first_failure(view, journal.clues, job) if faults else None
        reason = failure.reason if failure else ""
        # Ranks write in any order, so an echo may precede the fault that it echoes.
        first = min(faults, key=lambda e: (e.code != reason, e.code == "peer_closed"), default=None)
        teardown = journal.stall and journal.stall.fatal and not journal.stall.after_fault
        if first is None or (teardown and first.code in VICTIMS_FAULTS):
            continue
        if _may_be_explained(view, journal, job, first):
            continue
        reporters = {rank for f in faults if f.code == first.code for rank in f.reporting_ranks}
        own = failure if first.code == reason and reason not in VICTIMS_FAULTS else None
        ranks = () if first.code in VICTIMS_FAULTS else sorted(reporters)
        culprits = culprits_named(ranks or (own.ranks if own else ()), job, alone=not reporters)
        location = own.location if own else None

        evidence = [f"{message_of(first)}{place_of(first)}"]
        if location:
            evidence.append(f"raised at {location}")
        if reporters:
            evidence.append(f"reported by {named('rank', reporters)}")
        if len(faults) > 1:
            evidence.append(f"{len(faults) - 1} more in the log, probably caused by it")
        if first.code == "shared_memory" and job and job.job.setup.shm_bytes is not None:
            evidence.append(
                f"the size of the job's /dev/shm is {byte_size(job.job.setup.shm_bytes)}"
            )
        where = f", on {ranks_and_gpus(culprits)}" if culprits else ""
        raised = own.raised if own and first.code != "out_of_memory" else None
        where += f": {exception_of(raised)}" if raised else ""
        # It takes the place of its victims' timeouts, and so their urgency too.
        stall = journal.stall if own and first.code == "out_of_memory" else None
        timed_out = bool(stall and stall.fatal and stall.after_fault)
        if timed_out:
            evidence.append("the other ranks then timed out waiting")
        yield Finding(
            "job_error",
            "critical" if timed_out else "warning",
            capitalized(message_of(first) + where),
            tuple(evidence),
            _CAUSES.get(first.code, first.code),
            journal.job_id,
            culprits,
            affected_gpus=job.job.gpus if job and job.running else (),
            variant=journal.file,
            location=location,
            ends_at=max(fault.last for fault in journal.faults) + AFTERMATH * view.window,
        )


def _may_be_explained(view: View, journal: Journal, job: JobTrack | None, fault: Event) -> bool:
    """Whether the next moments may show that the job caught it, or that it is only an echo."""
    if fault.code == "out_of_memory":
        serving = bool(job and job.serves and not journal.clues.lost_a_process(job))
        return serving or is_undecided(view, journal.clues, job)
    if fault.code == "peer_closed" and job and job.all_ranks_local:
        return is_undecided(view, journal.clues, job)  # the rank that left may take a while to end
    return fault.code in VICTIMS_FAULTS and is_settling(view, journal.clues, job)


RULES = (
    Rule(
        job_error,
        order=70,
        title="A job's log reports an error",
        severities=("warning", "critical"),
        raised_when="A job's log shows that GPU memory ran out, or a CUDA, NCCL or network error. "
        "Stays 5 minutes.",
        quiet_when="Harmless warnings; errors that follow a timeout; an out-of-memory error that "
        "the job catches.",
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
        "A CUDA call failed: usually a bug in the job, unless the driver logged a GPU error (Xid) "
        "at the same time.",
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
        "A network connection between ranks failed (InfiniBand, RoCE or Ethernet). The fault may "
        "be at either end, or between them.",
        "Check that the peer's ranks are alive, then the ports (`ibstat`, `ip link`) and the "
        "firewall.",
    ),
    "peer_closed": Cause(
        "unknown",
        "Another rank ended first. The rank that reports this error is not the cause.",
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
