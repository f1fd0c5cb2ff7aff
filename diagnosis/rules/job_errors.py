"""A job's log reports a fault."""

from collections.abc import Iterator

from gpuwhy.diagnosis.history.view import View, culprits_of, ranks_and_gpus
from gpuwhy.diagnosis.rules.messages import message_of, place_of
from gpuwhy.diagnosis.rules.suspects import VICTIMS_FAULTS
from gpuwhy.model.findings import Culprit, Finding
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
        )
