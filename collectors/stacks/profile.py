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
_MOST_AT_ONCE = 16  # ranks; more take turns
_HELPERS_EACH, _MOST_HELPED = 2, 2  # ranks whose helpers are recorded too
_MOST_SUCCESSORS = 16  # of a helper that is replaced in each epoch
_HELPERS_GAP = 0.2  # seconds between two searches for them
_AWAITING_SHARE, _FEWEST_AWAITING = 0.1, 3  # of looks, which make a rank's helpers matter
_LAST_SAMPLE_SECONDS = 1.0  # py-spy stops at its next sample, which is seldom far off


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
        usual = min(max(_JOBS_RATE // len(ranks), _LOWEST_RATE), _HIGHEST_RATE)
        with ExitStack() as opened:
            profile = _Profile(
                procfs, _THOROUGH_RATE if thorough else usual, seconds / turns, opened
            )
            stacks += profile.take(ranks[turn::turns], pids)
    return tuple(sorted(stacks, key=lambda stack: -stack.count))


class _Helped:
    """A rank, and its recorded helpers. Each seat has one, after those that it has replaced."""

    def __init__(self, rank: Subject, helpers: Helpers) -> None:
        self.rank, self.helpers = rank, helpers
        self.seats: list[list[Subject]] = [[] for _ in range(_HELPERS_EACH)]
        self.passed: set[int] = set()
        self.gap, self.searched = 0.0, 0.0


class _Profile:
    def __init__(self, procfs: str, rate: int, seconds: float, opened: ExitStack) -> None:
        self._procfs, self._rate, self._seconds, self._opened = procfs, rate, seconds, opened
        self._end = time.monotonic() + seconds
        self._subjects: list[Subject] = []
        self._helped: dict[int, _Helped] = {}
        self._pool = ThreadPoolExecutor(2, "profile")
        opened.callback(self._pool.shutdown, wait=False, cancel_futures=True)

    def take(self, processes: Sequence[Stat], job: Sequence[int]) -> list[ProcessStack]:
        ranks = [self._start(process, process.pid) for process in processes]
        while any(rank.running for rank in ranks) and (left := self._end - time.monotonic()) > 0:
            # At random moments, so as not to fall in step with the job.
            time.sleep(min(random.uniform(0, 2 / self._rate), left))
            for subject in self._subjects:
                subject.look()
            for rank in ranks:
                self._follow(rank, job, always=rank is ranks[0])
        self._stop()
        seats = [seat for helped in self._helped.values() for seat in helped.seats if seat]
        stacks = []
        for first, *later in [[rank] for rank in ranks] + seats:
            samples = [sample for subject in (first, *later) for sample in subject.samples()]
            if samples:
                stacks += folded(samples, replace(first.like, unread=""))
            elif first in ranks:
                stacks.append(first.like)
        return stacks

    def _start(self, process: Stat, worker: int) -> Subject:
        subject = Subject(self._procfs, process, worker, self._rate, self._seconds, self._opened)
        subject.meet(self._pool)
        self._subjects.append(subject)
        return subject

    def _stop(self) -> None:
        recordings = [subject.recording for subject in self._subjects if subject.recording]
        for recording in recordings:
            recording.interrupt()
        deadline = time.monotonic() + _LAST_SAMPLE_SECONDS
        for recording in recordings:
            recording.read(deadline)

    def _follow(self, rank: Subject, job: Sequence[int], always: bool) -> None:
        """Records its busiest helpers, if it may be waiting for them."""
        if rank.pid not in self._helped:
            awaiting, looks = rank.awaiting
            waits = awaiting >= max(_FEWEST_AWAITING, _AWAITING_SHARE * looks)
            if not (always or waits) or len(self._helped) >= _MOST_HELPED:
                return
            self._helped[rank.pid] = _Helped(rank, Helpers(self._procfs, rank.pid, job))
        helped, now = self._helped[rank.pid], time.monotonic()
        free = [s for s in helped.seats if not (s and s[-1].running) and len(s) < _MOST_SUCCESSORS]
        if not free or now < helped.searched + helped.gap or now > self._end - _HELPERS_GAP:
            return
        helped.searched, helped.gap = now, _HELPERS_GAP
        for process in helped.helpers.busiest(rank.tasks):
            if free and process.pid not in helped.passed:
                helped.passed.add(process.pid)
                if (subject := self._start(process, rank.pid)).running:
                    free.pop(0).append(subject)
