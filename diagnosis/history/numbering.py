"""Whether the rank numbers that a launcher gives are the job's, or only this node's."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from gpuwhy.model.collectives import TorchRecords, world_size
from gpuwhy.model.jobs import Job


class Numbering:
    """A number that may be another node's rank is worse than none, so it is dropped."""

    def __init__(self) -> None:
        self._here = self._recorded = 0  # the most ranks seen, which outlast the job's processes
        self.least_size = 0  # on all nodes; 0 unless there are more than its launcher tells of

    @property
    def uncounted(self) -> bool:
        """It has ranks on other nodes, and nothing says how many."""
        return bool(self.least_size) and not self._recorded

    def checked(self, job: Job, records: Mapping[str, Sequence[TorchRecords]], logged: int) -> Job:
        """Without its numbers, once more ranks are seen than were counted here.

        PyTorch's records count them. Its links, and the `logged` ranks, only show that some exist.
        """
        if not job.may_have_unknown_ranks:
            self.least_size = 0
            return job
        groups = (group for one in records.get(job.job_id, ()) for group in one.groups)
        self._recorded = world_size(groups) or self._recorded
        self._here = max(self._here, len(job.workers))
        size = self._recorded or max(logged, self._here + (job.links == "remote"))
        self.least_size = size if size > self._here else 0
        if not self.least_size or any((w.rank or 0) >= self._here for w in job.workers):
            return job
        workers = tuple(replace(worker, rank=None) for worker in job.workers)
        return replace(job, workers=workers, exits=tuple(replace(e, rank=None) for e in job.exits))
