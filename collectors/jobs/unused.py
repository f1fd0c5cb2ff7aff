"""For how long each GPU has been somebody's without doing any work."""

from collections.abc import Iterator, Sequence

from gpuwhy.collectors.jobs.allocations import Allocations
from gpuwhy.model.gpus import Gpu
from gpuwhy.model.jobs import Holder, Job, UnusedGpu, UnusedKind

# In slow intervals. Allocations are read oftener than a spell counts, so an ended one never does.
_SHORTEST_SPELL, _READ_EVERY = 8, 2

_Spell = tuple[int, UnusedKind, Holder]


class UnusedGpus:
    """A spell counts from its start, once it has lasted longer than a job takes to begin."""

    def __init__(self, procfs: str, slow_interval: float) -> None:
        self._allocations, self._slow_interval = Allocations(procfs), slow_interval
        self._allocated: dict[int, Holder] = {}
        self._next_read = float("-inf")
        self._since: dict[_Spell, float] = {}

    def update(self, now: float, gpus: Sequence[Gpu], jobs: Sequence[Job]) -> tuple[UnusedGpu, ...]:
        self._since = {spell: self._since.get(spell, now) for spell in self._now(now, gpus, jobs)}
        return tuple(
            UnusedGpu(*spell, now - since)
            for spell, since in self._since.items()
            if now - since >= _SHORTEST_SPELL * self._slow_interval
        )

    def _now(self, now: float, gpus: Sequence[Gpu], jobs: Sequence[Job]) -> Iterator[_Spell]:
        """A GPU that can't be read is not known to be unused. Of jobs that share one, the first."""
        idle = [gpu.card.index for gpu in gpus if _is_idle(gpu)]
        held = {index: job for job in reversed(jobs) for index in job.gpus} if idle else {}
        if held.keys() >= set(idle):
            self._allocated, self._next_read = {}, min(self._next_read, now + self._slow_interval)
        elif now >= self._next_read:
            self._allocated = self._allocations.read([gpu.card for gpu in gpus])
            self._next_read = now + _READ_EVERY * self._slow_interval
        yield from ((index, "held", held[index].holder) for index in idle if index in held)
        for allocation in dict.fromkeys(self._allocated.values()):
            given = {index for index, one in self._allocated.items() if one == allocation}
            own = [job for job in jobs if _runs_in(job, allocation)]
            # Slurm may number the GPUs in another order, so one in use elsewhere is one of these.
            elsewhere = {index for job in own for index in job.gpus} - given
            for index in sorted(given.intersection(idle) - held.keys())[len(elsewhere) :]:
                yield index, "allocated", own[0].holder if own else allocation


def _is_idle(gpu: Gpu) -> bool:
    return gpu.reading is not None and gpu.reading.utilization == 0 and gpu.processes is not None


def _runs_in(job: Job, allocation: Holder) -> bool:
    if allocation.labels.pod:
        return job.labels == allocation.labels
    of_it = job.job_id.startswith((f"{allocation.job_id}.", f"{allocation.job_id}-"))
    return of_it and job.user == allocation.user
