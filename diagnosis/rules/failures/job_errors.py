"""A job's log reports a fault."""

from collections.abc import Iterator

from gpuwhy.diagnosis.history.job import JobTrack
from gpuwhy.diagnosis.history.log_history import LogHistory
from gpuwhy.diagnosis.history.view import View, culprits_named, ranks_and_gpus
from gpuwhy.diagnosis.outcome.reasons import cause_of, cause_of_fault
from gpuwhy.diagnosis.outcome.root_cause import is_settling, is_undecided
from gpuwhy.diagnosis.rules.failures.particulars import advice, particulars
from gpuwhy.diagnosis.rules.messages import (
    ANY_TRIAL,
    WHICH_TRIAL,
    exception_of,
    message_of,
    place_of,
)
from gpuwhy.diagnosis.rules.suspects import VICTIMS_FAULTS
from gpuwhy.model.events import Event
from gpuwhy.model.findings import Finding
from gpuwhy.model.settings import AFTERMATH
from gpuwhy.text import byte_size, capitalized, named

_SHORTAGES = {
    "gpu_taken": ": another process holds much of it",
    "memory_fragmented": ": it is fragmented",
}


def job_error(view: View) -> Iterator[Finding]:
    for job_log in view.job_logs.values():
        faults = [fault.event for fault in job_log.faults]
        job = view.tracks.get(job_log.job_id)
        failure = job_log.failure
        reason = failure.reason if failure else ""
        # Ranks write in any order, so a victim's error may precede the fault that caused it.
        first = min(faults, key=lambda e: (e.code != reason, e.code == "peer_closed"), default=None)
        teardown = job_log.stall and job_log.stall.fatal and not job_log.stall.after_fault
        if first is None or (teardown and first.code in VICTIMS_FAULTS):
            continue
        if _may_be_explained(view, job_log, job, first):
            continue
        reporters = {rank for f in faults if f.code == first.code for rank in f.reporting_ranks}
        own = failure if first.code == reason and reason not in VICTIMS_FAULTS else None
        ranks = () if first.code in VICTIMS_FAULTS else sorted(reporters)
        alone = not reporters and not (job and job.job.is_trial)
        culprits = culprits_named(ranks or (own.ranks if own else ()), job, alone)
        location = own.location if own else None

        evidence = [f"{message_of(first)}{place_of(first)}"]
        alike = own.alike if own else [first]
        cause = cause_of(own) if own else cause_of_fault(first)
        evidence += particulars(alike)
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
        if not culprits and view.may_be_any_trials(job_log):
            job, where = None, f", in {ANY_TRIAL}"
            evidence.append(WHICH_TRIAL)
        where += _SHORTAGES.get(cause, "") if first.code == "out_of_memory" else ""
        raised = own.raised if own and first.code != "out_of_memory" else None
        where += f": {exception_of(raised)}" if raised else ""
        # It takes the place of its victims' timeouts, and so their urgency too.
        stall = job_log.stall if own and first.code == "out_of_memory" else None
        timed_out = bool(stall and stall.fatal and stall.after_fault)
        if timed_out:
            evidence.append("the other ranks then timed out waiting")
        yield Finding(
            "job_error",
            "critical" if timed_out else "warning",
            capitalized(message_of(first) + where),
            tuple(evidence),
            cause,
            job_log.job_id,
            culprits,
            affected_gpus=job.job.gpus if job and job.running else (),
            advice=advice(cause, alike),
            variant=job_log.file,
            location=location,
            ends_at=max(fault.last for fault in job_log.faults) + AFTERMATH * view.window,
        )


def _may_be_explained(view: View, job_log: LogHistory, job: JobTrack | None, fault: Event) -> bool:
    """Whether the next moments may show that the job caught it, or that it is a victim's error."""
    if fault.code == "out_of_memory":
        serving = bool(job and job.serves and not job_log.messages.lost_a_process(job))
        return serving or is_undecided(view, job_log.messages, job)
    if fault.code == "peer_closed" and job and job.all_ranks_local:
        # The rank that left may take a while to end.
        return is_undecided(view, job_log.messages, job)
    return fault.code in VICTIMS_FAULTS and is_settling(view, job_log.messages, job)
