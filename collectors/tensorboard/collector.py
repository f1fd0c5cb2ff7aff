"""Gives the loss of each job that prints none, but writes it for TensorBoard."""

import os
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from heapq import nsmallest
from math import inf
from typing import TYPE_CHECKING

from gpuwhy.collectors.jobs.access import open_output
from gpuwhy.collectors.jobs.processes import Process
from gpuwhy.collectors.jobs.procfs import read_stat
from gpuwhy.collectors.logs.opening import Descriptor
from gpuwhy.collectors.logs.pool import Pool
from gpuwhy.collectors.protocol import Context, Poll
from gpuwhy.collectors.tensorboard import search
from gpuwhy.model.jobs import Job, JobFile, JobLog
from gpuwhy.model.progress import StoredLoss
from gpuwhy.model.snapshot import Unchecked
from gpuwhy.text import printable

if TYPE_CHECKING:
    from gpuwhy.collectors.tensorboard.loss import EventLoss

MAX_FILES = 8  # of a job; the newest are followed
_READS_A_SLOW_INTERVAL = 3
_LONGEST_BACKOFF = 64  # reads between two searches
_MOST_SEARCHES = 16  # at once. After those, the node's jobs share one for each read
_ALONG_SECONDS = 60
# Keras and `add_scalars` give each split a folder, and the same tags. A run may be named `test`.
_VALIDATION = re.compile(r"(?<![a-z])(?:e?val|valid|validation|evaluation)(?:_loss)?$")
_TEST = re.compile(r"(?<![a-z])test(?:_loss)?$")
_BLOCKED = "looking for it is blocked, as on a dead network mount"


class TensorBoardCollector:
    """Each job's files are read in a pool, so that one dead mount costs no other job its loss."""

    def __init__(self, procfs: str, interval: float, slow_interval: float) -> None:
        self._procfs, self._interval = procfs, interval
        self._period = slow_interval / _READS_A_SLOW_INTERVAL
        self._watches: dict[str, _Watch] = {}
        self._searches, self._polled_at = float(_MOST_SEARCHES), -inf  # that may begin now
        self._pool: Pool[_Watch, StoredLoss | None] = Pool(
            "tensorboard", interval, lambda watch: watch.job.user
        )

    def poll(self, context: Context) -> Poll:
        now, jobs, known = context.now, context.snapshot.jobs, self._watches
        self._watches = watches = {}
        for job in jobs:
            if job.gpus and not _prints_loss(context.snapshot.logs.get(job.job_id)):
                watch = known.get(job.job_id)
                if not (watch and watch.is_of(job)):
                    watch = _Watch(job, self._procfs, now + self._period)
                watches[job.job_id], watch.job = watch, job
        self._share_searches(now)
        due = [watch for watch in watches.values() if now >= watch.due]
        deadline = time.monotonic() + self._interval / 2
        outcomes = self._pool.run(partial(_Watch.look, jobs=jobs), due, now, deadline)
        for watch, outcome in outcomes.items():
            watch.due = now + self._period
            if isinstance(outcome, Exception):
                raise outcome
            watch.loss = outcome or watch.loss
        blocked = {watch.job.job_id for watch in self._pool.blocked(now)} & watches.keys()
        return Poll(
            {"losses": {job_id: watch.loss for job_id, watch in watches.items() if watch.loss}},
            unchecked=tuple(
                Unchecked(f"TensorBoard's file of job {job_id}", _BLOCKED, job_id)
                for job_id in sorted(blocked)
            ),
        )

    def _share_searches(self, now: float) -> None:
        """A search is dear, so a node with many jobs begins with those that are newest to it."""
        earned = (now - self._polled_at) / self._period
        self._searches, self._polled_at = min(self._searches + earned, _MOST_SEARCHES), now
        waiting = (watch for watch in self._watches.values() if watch.awaits_search)
        for watch in nsmallest(int(self._searches), waiting, key=lambda one: one.next_search):
            watch.may_search, self._searches = True, self._searches - 1

    def close(self) -> None:
        self._pool.close()


class _Watch:
    """One run of a job, and the event files that it was found to write."""

    def __init__(self, job: Job, procfs: str, due: float) -> None:
        self.job, self.due = job, due
        self.loss: StoredLoss | None = None
        self._procfs = procfs
        self._files: dict[str, tuple[JobFile, EventLoss]] = {}  # by name, oldest first
        self._idle_reads, self.next_search = 0, 0
        self.may_search = False

    @property
    def awaits_search(self) -> bool:
        return self._idle_reads >= self.next_search and not self.may_search

    def is_of(self, job: Job) -> bool:
        pids = {worker.pid for worker in self.job.workers}
        return any(worker.pid in pids for worker in job.workers)

    def look(self, jobs: Sequence[Job]) -> StoredLoss | None:
        """Searches ever less often while no loss comes, as a new trial writes a new file."""
        before = self._best()
        reports = before and before[1].losses.count
        if self.may_search:
            self.may_search = False
            self.next_search = self._idle_reads + min(self._idle_reads + 1, _LONGEST_BACKOFF)
            self._search(jobs)
        for file, loss in self._files.values():
            with suppress(OSError):  # it is gone, or is not the job's to show
                descriptor = Descriptor(open_output(file))
                loss.read(descriptor.number)
        best = self._best()
        if best != before or (best and best[1].losses.count != reports):
            self._idle_reads, self.next_search = 0, 1
        else:
            self._idle_reads += 1
        return best and _stored(*best)

    def _search(self, jobs: Sequence[Job]) -> None:
        job = self.job
        others = [one for one in jobs if one.user == job.user and one.job_id != job.job_id]
        found = search.find(job.job_id, self._processes([job]), self._processes(others))
        if found := [one for one in found if not _VALIDATION.search(_folder(one))][-MAX_FILES:]:
            # With protobuf it takes 5 MiB, which most nodes never need.
            from gpuwhy.collectors.tensorboard.loss import EventLoss

            known = {name: loss for name, (_, loss) in self._files.items()}
            self._files = {one.name: (one, known.get(one.name) or EventLoss()) for one in found}

    def _processes(self, jobs: Sequence[Job]) -> list[Process]:
        stats = (read_stat(self._procfs, worker.pid) for job in jobs for worker in job.workers)
        return [Process(self._procfs, stat) for stat in stats if stat]

    def _best(self) -> "tuple[JobFile, EventLoss] | None":
        """The newest with a loss; or one with a likelier tag that was begun along with it."""
        with_loss = [one for one in reversed(self._files.values()) if one[1].rank]
        untested = [one for one in with_loss if not _TEST.search(_folder(one[0]))] or with_loss
        if not untested:
            return None
        since = search.created(untested[0][0])[0] - _ALONG_SECONDS
        peers = (one for one in untested if search.created(one[0])[0] >= since)
        return min(peers, key=lambda one: one[1].rank or ())


def _prints_loss(log: JobLog | None) -> bool:
    return bool(log and log.progress and log.progress.has_loss)


def _folder(file: JobFile) -> str:
    return os.path.basename(os.path.dirname(file.name)).lower()


def _stored(file: JobFile, loss: "EventLoss") -> StoredLoss:
    source = f"TensorBoard's `{printable(loss.tag)}`, in {printable(file.name, 400)}"
    divergence = loss.losses.divergence
    return StoredLoss(loss.losses.value, divergence and replace(divergence, source=source))
