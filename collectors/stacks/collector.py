"""Samples the jobs that the diagnosis asks about, and no others."""

import random
import time
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from gpuwhy.collectors.protocol import Context, Poll
from gpuwhy.collectors.stacks.process import read_process
from gpuwhy.collectors.stacks.sampling import LONGEST_SAMPLE, MAX_PROCESSES, sample_job
from gpuwhy.collectors.stacks.table import ProcessTable
from gpuwhy.model.jobs import Job
from gpuwhy.model.stacks import JobStacks, ProcessStack, StackRequest

_PROFILED_CHILDREN = 2
_PROFILE_SAMPLES = 40
_FEWEST_SAMPLES = 6
_REST = 2  # times as long as a sample took, so that samples take a third of a core at the most


class StackCollector:
    """Answers one request a poll, the oldest."""

    def __init__(self, procfs: str) -> None:
        self._procfs = procfs.rstrip("/")
        self._samples: dict[str, JobStacks] = {}
        self._profiles: dict[str, JobStacks] = {}
        self._rested_at = 0.0

    def poll(self, context: Context) -> Poll:
        jobs = {job.job_id: job for job in context.snapshot.jobs}
        self._samples, self._profiles = _of(jobs, self._samples), _of(jobs, self._profiles)
        requests = [r for r in context.diagnosis.stack_requests if r.job_id in jobs]
        request = min(filter(self._is_open, requests), key=lambda r: r.due, default=None)
        if request and time.monotonic() >= self._rested_at:
            self._answer(jobs[request.job_id], request, context.now)
        return Poll({"stacks": self._samples, "profiles": self._profiles})

    def _is_open(self, request: StackRequest) -> bool:
        last = (self._profiles if request.profile_seconds else self._samples).get(request.job_id)
        return last is None or last.time < request.due

    def _answer(self, job: Job, request: StackRequest, now: float) -> None:
        pids = [worker.pid for worker in job.workers]
        if request.profile_seconds:
            self._profiles[job.job_id] = JobStacks(now, self._profile(pids, request))
        else:
            began = time.monotonic()
            last = self._samples.get(job.job_id)
            known = [stack.pid for stack in last.processes] if last else []
            processes = sample_job(self._procfs, pids, request.children_of, known)
            self._samples[job.job_id] = JobStacks(now, processes)
            self._rested_at = time.monotonic() + _REST * (time.monotonic() - began)

    def _profile(self, pids: Sequence[int], request: StackRequest) -> tuple[ProcessStack, ...]:
        members = _profiled(self._procfs, pids, request.children_of)
        counts = Counter[ProcessStack]()
        began, gap = time.monotonic(), request.profile_seconds / _PROFILE_SAMPLES
        deadline = began + request.profile_seconds + LONGEST_SAMPLE
        for done in range(_PROFILE_SAMPLES):
            # At random moments, so as not to fall in step with the job.
            time.sleep(max(began + (done + random.random()) * gap - time.monotonic(), 0))
            timely = (member for member in members.items() if time.monotonic() < deadline)
            seen = list(filter(None, (read_process(self._procfs, *member) for member in timely)))
            counts.update(map(_without_counters, seen))
            members = {s.pid: s.worker for s in seen if s.unread in ("", "failed")}
            spent = time.monotonic() - began
            enough = done >= _FEWEST_SAMPLES and spent > 1.5 * request.profile_seconds
            if not members or enough or time.monotonic() > deadline:
                break
        return tuple(replace(stack, count=count) for stack, count in counts.most_common())


def _profiled(procfs: str, pids: Sequence[int], children_of: Collection[int]) -> dict[int, int]:
    """PIDs, each with the worker that it is or descends from."""
    members, table = {pid: pid for pid in pids}, ProcessTable(procfs)
    for pid in children_of:
        # The youngest: a loader's workers and a subprocess come after a logger's helpers.
        for child in sorted(table.descendants(pid))[-_PROFILED_CHILDREN:]:
            members.setdefault(child, pid)
    return dict(list(members.items())[:MAX_PROCESSES])


def _without_counters(stack: ProcessStack) -> ProcessStack:
    """So that samples on the same line are equal."""
    return replace(
        stack, cpu_seconds=0.0, wakeups=0, io_bytes=0, thread=None, deadline=None, timeout=None
    )


def _of(jobs: Collection[str], stacks: Mapping[str, JobStacks]) -> dict[str, JobStacks]:
    return {job_id: answer for job_id, answer in stacks.items() if job_id in jobs}
