"""Samples the jobs that the diagnosis asks about, and no others."""

import random
import time
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from gpuwhy.collectors.jobs.procfs import UNREADABLE, psutil_process
from gpuwhy.collectors.protocol import Context, Poll
from gpuwhy.collectors.stacks.process import read_process
from gpuwhy.model.jobs import Job
from gpuwhy.model.stacks import JobStacks, ProcessStack, StackRequest

MAX_PROCESSES = 96  # in one look at a job
LONGEST_LOOK = 15.0  # seconds; the rest of its processes are left out
_MAX_CHILDREN = 32  # of one worker
_PROFILED_CHILDREN = 2
_PROFILE_LOOKS = 40
_FEWEST_LOOKS = 6
_REST = 2  # times as long as a look took, so that looks take a third of a core at the most


class StackCollector:
    """Answers one request a poll, the oldest."""

    def __init__(self, procfs: str) -> None:
        self._procfs = procfs.rstrip("/")
        self._looks: dict[str, JobStacks] = {}
        self._profiles: dict[str, JobStacks] = {}
        self._rested_at = 0.0

    def poll(self, context: Context) -> Poll:
        jobs = {job.job_id: job for job in context.snapshot.jobs}
        self._looks, self._profiles = _of(jobs, self._looks), _of(jobs, self._profiles)
        requests = [r for r in context.diagnosis.stack_requests if r.job_id in jobs]
        request = min(filter(self._is_open, requests), key=lambda r: r.due, default=None)
        if request and time.monotonic() >= self._rested_at:
            self._answer(jobs[request.job_id], request, context.now)
        return Poll({"stacks": self._looks, "profiles": self._profiles})

    def _is_open(self, request: StackRequest) -> bool:
        last = (self._profiles if request.profile_seconds else self._looks).get(request.job_id)
        return last is None or last.time < request.due

    def _answer(self, job: Job, request: StackRequest, now: float) -> None:
        pids = [worker.pid for worker in job.workers]
        if request.profile_seconds:
            self._profiles[job.job_id] = JobStacks(now, self._profile(pids, request))
        else:
            began = time.monotonic()
            processes = look(self._procfs, family(self._procfs, pids, request.children_of))
            self._looks[job.job_id] = JobStacks(now, processes)
            self._rested_at = time.monotonic() + _REST * (time.monotonic() - began)

    def _profile(self, pids: Sequence[int], request: StackRequest) -> tuple[ProcessStack, ...]:
        members = family(self._procfs, pids, request.children_of, _PROFILED_CHILDREN)
        counts = Counter[ProcessStack]()
        began, gap = time.monotonic(), request.profile_seconds / _PROFILE_LOOKS
        for done in range(_PROFILE_LOOKS):
            # At random moments, so as not to fall in step with the job.
            time.sleep(max(began + (done + random.random()) * gap - time.monotonic(), 0))
            seen = look(self._procfs, members)
            counts.update(
                replace(s, cpu_seconds=0.0, wakeups=0, io_bytes=0, thread=None) for s in seen
            )
            members = {s.pid: s.worker for s in seen if s.unread in ("", "failed")}
            spent = time.monotonic() - began
            enough = done >= _FEWEST_LOOKS and spent > 1.5 * request.profile_seconds
            if not members or enough or spent > request.profile_seconds + LONGEST_LOOK:
                break
        return tuple(replace(stack, count=count) for stack, count in counts.most_common())


def look(procfs: str, members: Mapping[int, int]) -> tuple[ProcessStack, ...]:
    """`members` are PIDs, each with the worker that it is or descends from."""
    deadline = time.monotonic() + LONGEST_LOOK
    timely = (member for member in members.items() if time.monotonic() < deadline)
    return tuple(filter(None, (read_process(procfs, pid, worker) for pid, worker in timely)))


def family(
    procfs: str, pids: Sequence[int], children_of: Collection[int], most: int = _MAX_CHILDREN
) -> dict[int, int]:
    """The workers first, then the descendants of some of them."""
    members = {pid: pid for pid in pids}
    for pid in children_of:
        try:
            children = psutil_process(procfs, pid).children(recursive=True)
        except UNREADABLE:
            continue
        # The youngest: a loader's workers and a subprocess come after a logger's helpers.
        for child in sorted(children, key=lambda child: child.pid)[-most:]:
            members.setdefault(child.pid, pid)
    return dict(list(members.items())[:MAX_PROCESSES])


def _of(jobs: Collection[str], stacks: Mapping[str, JobStacks]) -> dict[str, JobStacks]:
    return {job_id: answer for job_id, answer in stacks.items() if job_id in jobs}
