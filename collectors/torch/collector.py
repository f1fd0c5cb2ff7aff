"""Reads the records of every worker that has loaded PyTorch."""

from gpuwhy.collectors.protocol import Context, Poll
from gpuwhy.collectors.torch.job import JobRecords
from gpuwhy.collectors.torch.libraries import Symbols
from gpuwhy.collectors.torch.process import Process, Torch
from gpuwhy.model.collectives import TorchRecords
from gpuwhy.model.jobs import Job
from gpuwhy.model.snapshot import Snapshot, Unchecked

_ENTRIES = 2048  # that are read in a poll, of all processes together
_FEWEST_ENTRIES = 32  # of one
_LONGEST_AGE = 1.0  # seconds
_REFUSED = "no permission to read its memory or its PyTorch; that takes root, or the service"


class TorchCollector:
    """It reads memory through /proc, which neither pauses a process nor changes it."""

    def __init__(self, procfs: str, interval: float) -> None:
        self._procfs, self._age = procfs.rstrip("/"), min(interval, _LONGEST_AGE)
        self._symbols = Symbols()
        self._processes: dict[tuple[str, int], Process] = {}  # by job_id and PID
        self._jobs: dict[str, JobRecords] = {}

    def poll(self, context: Context) -> Poll:
        snapshot = context.snapshot
        self._update(snapshot)
        jobs = snapshot.jobs
        self._jobs = {j.job_id: self._jobs.get(j.job_id) or JobRecords(self._age) for j in jobs}
        for job in context.profiled_jobs:
            self._jobs[job.job_id].measure(self._torches(job), job.size, snapshot.wall_time)
        records = {job.job_id: found for job in jobs if (found := self._records(job))}
        unchecked = tuple(
            Unchecked(f"collectives of job {job_id}", _REFUSED, job_id)
            for job_id, found in records.items()
            if any(record.unrecorded == "no_permission" for record in found)
        )
        return Poll({"records": records}, unchecked=unchecked)

    def close(self) -> None:
        while self._processes:
            self._processes.popitem()[1].close()

    def _update(self, snapshot: Snapshot) -> None:
        keys = [(job.job_id, worker.pid) for job in snapshot.jobs for worker in job.workers]
        for key in self._processes.keys() - keys:
            self._processes.pop(key).close()
        for key in keys:
            if key not in self._processes:
                self._processes[key] = Process(self._procfs, key[1], snapshot.time)
        processes = self._processes.values()
        busy = sum(bool(process.torch and process.torch.histories) for process in processes)
        budget = max(_ENTRIES // (busy or len(processes) or 1), _FEWEST_ENTRIES)
        for process in processes:
            process.update(self._symbols, budget, snapshot.time, snapshot.wall_time)

    def _torches(self, job: Job) -> dict[int, Torch]:
        """By PID."""
        processes = (self._processes[job.job_id, worker.pid] for worker in job.workers)
        return {process.pid: process.torch for process in processes if process.torch}

    def _records(self, job: Job) -> tuple[TorchRecords, ...]:
        processes = [self._processes[job.job_id, worker.pid] for worker in job.workers]
        torches, ranks = self._torches(job), {worker.pid: worker.rank for worker in job.workers}
        records = self._jobs[job.job_id].read(torches, ranks) if torches else []
        refused = (process.pid for process in processes if process.refused)
        return (*records, *(TorchRecords(pid, unrecorded="no_permission") for pid in refused))
