"""Samples the jobs that the diagnosis asks about, and no others."""

import time
from collections.abc import Iterator

from gpuwhy.collectors.protocol import Context, Poll
from gpuwhy.collectors.stacks.profile import profile_job
from gpuwhy.collectors.stacks.sampling import sample_job
from gpuwhy.model.stacks import JobStacks, StackRequest

# Times as long as the last one took.
_REST = 2  # so that samples take a third of a core at the most
_PROFILE_REST = 1
_ROUTINE_REST = 5  # at most; once for each rank, as that is what a profile costs


class _Answers:
    """The latest for each job."""

    def __init__(self, procfs: str) -> None:
        self._procfs = procfs.rstrip("/")
        self._answers: dict[str, JobStacks] = {}

    def _open(self, context: Context) -> Iterator[tuple[StackRequest, list[int]]]:
        """Each request that has no answer, with its job's workers. Ended jobs are forgotten."""
        jobs = {job.job_id: job for job in context.snapshot.jobs}
        self._answers = {job_id: one for job_id, one in self._answers.items() if job_id in jobs}
        for request in sorted(context.diagnosis.stack_requests, key=lambda r: (r.routine, r.due)):
            last = self._answers.get(request.job_id)
            if request.job_id in jobs and (last is None or last.time < request.due):
                yield request, [worker.pid for worker in jobs[request.job_id].workers]


class StackCollector(_Answers):
    """Answers one request for a sample a poll, the oldest."""

    _rested_at = 0.0

    def poll(self, context: Context) -> Poll:
        for request, pids in self._open(context):
            if not request.profile_seconds and (began := time.monotonic()) >= self._rested_at:
                last = self._answers.get(request.job_id)
                known = [stack.pid for stack in last.processes] if last else []
                processes = sample_job(self._procfs, pids, request.children_of, known)
                self._answers[request.job_id] = JobStacks(context.now, processes)
                self._rested_at = time.monotonic() + _REST * (time.monotonic() - began)
                break
        return Poll({"stacks": self._answers})


class ProfileCollector(_Answers):
    """Takes one profile at a time, with a rest after each. A healthy job's comes last."""

    _ended, _seconds, _ranks = 0.0, 0.0, 0  # of the last one

    def poll(self, context: Context) -> Poll:
        for request, pids in self._open(context):
            rest = self._seconds * (
                min(self._ranks, _ROUTINE_REST) if request.routine else _PROFILE_REST
            )
            if (seconds := request.profile_seconds) and time.monotonic() >= self._ended + rest:
                try:
                    processes = profile_job(self._procfs, pids, seconds)
                finally:
                    self._ended, self._seconds, self._ranks = time.monotonic(), seconds, len(pids)
                self._answers[request.job_id] = JobStacks(context.now, processes, seconds)
                break
        return Poll({"profiles": self._answers})
