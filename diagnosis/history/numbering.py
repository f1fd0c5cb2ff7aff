"""Whether the rank numbers that a launcher gives are the job's, or only this node's."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from gpuwhy.model.collectives import TorchRecords, world_size
from gpuwhy.model.jobs import Job


class Numbering:
    """A number that may be another node's rank is worse than none, so it is dropped."""

    def __init__(self) -> None:
        self._here = self._in_all = 0  # the most ranks seen, which outlast the job's processes

    def checked(self, job: Job, records: Mapping[str, Sequence[TorchRecords]]) -> Job:
        """Without its numbers, once PyTorch's records show more ranks than were counted here."""
        if not job.may_have_unknown_ranks:
            return job
        groups = (group for one in records.get(job.job_id, ()) for group in one.groups)
        self._in_all = world_size(groups) or self._in_all
        self._here = max(self._here, len(job.workers))
        if self._in_all <= self._here or any((w.rank or 0) >= self._here for w in job.workers):
            return job
        workers = tuple(replace(worker, rank=None) for worker in job.workers)
        return replace(job, workers=workers, exits=tuple(replace(e, rank=None) for e in job.exits))
