"""Says which training jobs could slow down or diverge unnoticed, and what would show it."""

from collections.abc import Iterable, Iterator

from gpuwhy.model.findings import JobStatus
from gpuwhy.model.progress import Pace
from gpuwhy.model.snapshot import Unchecked

_PATIENCE = 3  # windows of training; the first lines may be slow to come
_JOBS_NAMED = 3
_NOT_FOUND = {
    "loss": "none seen in the output or in TensorBoard's files",
    "speed": "no steps seen in the output, and no backward passes to count",
    "speed and loss": "neither seen in the output, and no backward passes to count",
}


def unwatched(jobs: Iterable[JobStatus], window: float, discover: bool) -> Iterator[Unchecked]:
    """One for all of a user's jobs that lack the same, as its owner alone may read it."""
    alike: dict[tuple[str, str, str], list[str]] = {}
    for status in jobs:
        if status.training_seconds >= _PATIENCE * window and (what := _missing(status)):
            key = status.job.user, what, _reason(what, status, discover)
            alike.setdefault(key, []).append(status.job.job_id)
    for (_, what, reason), job_ids in alike.items():
        more = len(job_ids) - _JOBS_NAMED
        names = ", ".join(job_ids[:_JOBS_NAMED]) + f" and {more} more" * (more > 0)
        yield Unchecked(f"{what} of job{'s' * (len(job_ids) > 1)} {names}", reason, job_ids[0])


def _missing(status: JobStatus) -> str:
    job, pace = status.job, status.pace or Pace()
    if job.size > len(job.workers) and all(worker.rank for worker in job.workers):
        return ""  # the node of its first rank is the one to know
    speed = pace.step is None and pace.backward_passes is None
    return " and ".join(["speed"] * speed + ["loss"] * (pace.loss is None))


def _reason(what: str, status: JobStatus, discover: bool) -> str:
    if status.log_files:
        return f"{_NOT_FOUND[what]}; print lines such as `step 5 loss 2.1`, and flush them"
    if not discover:
        return "jobs' output is not read; turn on `logs.discover`"
    return "the output is not in view; send it to a file, or start the job under `gpuwhy watch`"
