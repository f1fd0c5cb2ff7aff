"""Processes that hold a GPU after their job has ended."""

from collections.abc import Iterator
from typing import Annotated

from gpuwhy.diagnosis.history.view import View, culprits_of, ranks_and_gpus
from gpuwhy.diagnosis.rules.waits.idleness import memory_held
from gpuwhy.model.findings import Finding
from gpuwhy.text import capitalized, duration, named


def leftover_process(
    view: View, *, windows: Annotated[float, "how long none of the job's ranks computes"] = 2
) -> Iterator[Finding]:
    span = windows * view.window
    for job in view.jobs:
        workers = job.job.workers
        orphans = [worker for worker in workers if worker.orphaned]
        if not orphans or job.serves or not job.observed(span):
            continue
        if view.now - job.last_progress < span:
            continue
        if any(job.share(worker, span, "computing") > 0 for worker in workers):
            continue
        culprits = culprits_of(orphans)
        pids = tuple(worker.pid for worker in orphans)
        yield Finding(
            "leftover_process",
            "warning",
            capitalized(
                f"{ranks_and_gpus(culprits)} kept running after the launcher "
                f"exited{memory_held(orphans)}"
            ),
            (f"{named('PID', pids)}: the parent has exited", f"no GPU work for {duration(span)}"),
            "orphaned_rank",
            job.job.job_id,
            culprits,
            affected_gpus=job.job.gpus,
            pids=pids,
            harm=len(orphans),
            began_at=view.now - span,
        )
