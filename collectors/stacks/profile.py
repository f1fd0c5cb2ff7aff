"""A job's profile: where each rank's training thread stands, over some seconds."""

import math
import random
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace

from gpuwhy.collectors.jobs.procfs import Stat, read_stat
from gpuwhy.collectors.stacks.folding import folded
from gpuwhy.collectors.stacks.helpers import Helpers
from gpuwhy.collectors.stacks.sampling import MAX_PROCESSES
from gpuwhy.collectors.stacks.subject import Subject
from gpuwhy.model.stacks import ProcessStack

# Samples a second. Ranks are much alike, so the more there are, the fewer each needs.
_THOROUGH_RATE, _JOBS_RATE, _LOWEST_RATE, _HIGHEST_RATE = 100, 200, 25, 50
_MOST_SAMPLES, _LONG_RATE = 1500, 10  # a long profile is sampled less often, but at least so
_MOST_AT_ONCE = 16  # ranks; more take turns
_MOST_HELPED, _THOROUGHLY_HELPED = 2, 4  # ranks whose helpers are recorded too
_HELPERS_EACH = 2
_MOST_SUCCESSORS = 16  # of a helper that is replaced in each epoch
_SEARCH_GAP, _SEARCH_REST = 0.2, 200  # seconds between searches for them, and times the last's CPU
_SHORTEST_RECORDING = 0.4  # seconds
_AWAITING_SHARE, _FEWEST_AWAITING = 0.1, 3  # of looks, which make a rank's helpers matter
# py-spy stops at its next sample, which is seldom far off. While it starts, it can't be stopped.
_STOPS, _STOP_SECONDS = 10, 0.1


def profile_job(
    procfs: str, pids: Sequence[int], seconds: float, thorough: bool = False
) -> tuple[ProcessStack, ...]:
    """The commonest first. A process that can't be read has one stack, which says why.

    Stacks of a rank's loader workers or pool workers are there too. `thorough` samples more often.
    """
    stats = (read_stat(procfs, pid) for pid in pids[:MAX_PROCESSES])
    ranks = [stat for stat in stats if stat and not stat.dead]
    turns = math.ceil(len(ranks) / _MOST_AT_ONCE)
    stacks: list[ProcessStack] = []
    for turn in range(turns):
        with ExitStack() as opened:
            profile = _Profile(procfs, pids, seconds / turns, thorough, opened)
            stacks += profile.take(ranks[turn::turns])
    return tuple(sorted(stacks, key=lambda stack: -stack.count))


def _rate(ranks: int, seconds: float, thorough: bool) -> int:
    usual = min(max(_JOBS_RATE // ranks, _LOWEST_RATE), _HIGHEST_RATE)
    return min(_THOROUGH_RATE if thorough else usual, max(int(_MOST_SAMPLES / seconds), _LONG_RATE))


class _Helped:
    """A rank's recorded helpers. Each seat has one, after those that it has replaced."""

    def __init__(self, helpers: Helpers) -> None:
        self.helpers = helpers
        self.seats: list[list[Subject]] = [[] for _ in range(_HELPERS_EACH)]
        self.tried: set[int] = set()
        self.next_search = 0.0


class _Profile:
    """Of ranks that are recorded at once. `opened` closes what it opens."""

    def __init__(
        self, procfs: str, job: Sequence[int], seconds: float, thorough: bool, opened: ExitStack
    ) -> None:
        self._procfs, self._job, self._seconds, self._opened = procfs, job, seconds, opened
        self._rate = _rate(len(job), seconds, thorough)
        self._most_helped = _THOROUGHLY_HELPED if thorough else _MOST_HELPED
        self._end = time.monotonic() + seconds
        self._subjects: list[Subject] = []
        self._helped: dict[int, _Helped] = {}
        self._pool = ThreadPoolExecutor(2, "profile")
        opened.callback(self._pool.shutdown, wait=False, cancel_futures=True)

    def take(self, processes: Sequence[Stat]) -> list[ProcessStack]:
        ranks = [self._start(process, process.pid) for process in processes]
        while any(rank.running for rank in ranks) and (left := self._end - time.monotonic()) > 0:
            # At random moments, so as not to fall in step with the job.
            time.sleep(min(random.uniform(0, 2 / self._rate), left))
            for subject in self._subjects:
                subject.look()
            for rank in ranks:
                self._follow(rank, always=rank is ranks[0])
        self._stop()
        seats = [seat for helped in self._helped.values() for seat in helped.seats if seat]
        stacks = []
        for first, *later in [[rank] for rank in ranks] + seats:
            samples = [sample for subject in (first, *later) for sample in subject.samples()]
            if samples:
                stacks += folded(samples, replace(first.like, unread=""))
            elif first in ranks:
                stacks.append(first.like)
            if first.feeder and first.feeder_id:
                stacks += folded(first.feeder, replace(first.like, pid=first.feeder_id, feeds=True))
        return stacks

    def _start(self, process: Stat, worker: int) -> Subject:
        subject = Subject(self._procfs, process, worker, self._opened)
        subject.record(self._rate, self._seconds, self._pool)
        self._subjects.append(subject)
        return subject

    def _stop(self) -> None:
        recordings = [subject.recording for subject in self._subjects if subject.recording]
        for _ in range(_STOPS):
            deadline = time.monotonic() + _STOP_SECONDS
            for recording in recordings:
                recording.interrupt()
            for recording in recordings:
                recording.read(deadline)

    def _follow(self, rank: Subject, always: bool) -> None:
        """Records its busiest helpers, if it may be waiting for them."""
        if rank.pid not in self._helped:
            awaiting, looks = rank.awaiting
            waits = awaiting >= max(_FEWEST_AWAITING, _AWAITING_SHARE * looks)
            if not (always or waits) or len(self._helped) >= self._most_helped:
                return
            self._helped[rank.pid] = _Helped(Helpers(self._procfs, rank.pid, self._job))
        helped, now, began = self._helped[rank.pid], time.monotonic(), time.thread_time()
        free = [s for s in helped.seats if not (s and s[-1].running) and len(s) < _MOST_SUCCESSORS]
        if not free or not helped.next_search <= now <= self._end - _SHORTEST_RECORDING:
            return
        busiest = helped.helpers.busiest(rank.tasks)
        rest = 0 if busiest else _SEARCH_REST * (time.thread_time() - began)
        helped.next_search = now + max(_SEARCH_GAP, rest)
        for process in busiest:
            if free and process.pid not in helped.tried:
                helped.tried.add(process.pid)
                if (subject := self._start(process, rank.pid)).running:
                    free.pop(0).append(subject)
