"""One process while it is profiled, and which of its threads trains."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Executor, Future
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from itertools import pairwise
from operator import attrgetter

from gpuwhy.collectors.jobs.procfs import Stat
from gpuwhy.collectors.stacks.activity import ActivityLog
from gpuwhy.collectors.stacks.folding import Path, Sample, untorn, with_activities, with_torn
from gpuwhy.collectors.stacks.memory_map import read_maps
from gpuwhy.collectors.stacks.process import ran_backward, why_it_failed, why_unreadable
from gpuwhy.collectors.stacks.pyspy import PythonThread, Recorded, Recording, Unreadable, dump
from gpuwhy.collectors.stacks.roles import idle_mains_trainer
from gpuwhy.collectors.stacks.threads import Thread, Threads
from gpuwhy.collectors.torch.memory import Gone, Memory
from gpuwhy.model.stacks import ProcessStack, callees, own_frame
from gpuwhy.text import printable

_MOST_CANDIDATES = 3  # threads that may train, beside the main one
_STEPS = re.compile(r"/torch/(autograd/__init__\.py|optim/)")  # `backward`, and an optimizer's step
_TORCHS_WORK = re.compile(r"/torch/(autograd|nn|optim|utils/data)/")
_LOADERS = re.compile(r"/torch/utils/data/")
_AWAITING_SHARE = 0.05  # of the trainer's samples
_IDLE_SHARE = 0.9  # of a thread's samples, on one line


class Subject:
    """`opened` closes what it opens."""

    def __init__(self, procfs: str, process: Stat, worker: int, opened: ExitStack) -> None:
        self.pid, self._folder, self._opened = process.pid, f"{procfs}/{process.pid}", opened
        self._maps = read_maps(self._folder)
        unread = why_unreadable(self._folder, process, self._maps)
        program = printable(process.name) if unread == "not_python" else ""
        # What is the same in all its stacks.
        self.like = ProcessStack(self.pid, worker, unread=unread, program=program)
        self.recording: Recording | None = None
        self._dump: Future[list[PythonThread]] | None = None
        self._logs: dict[int, ActivityLog] = {}  # as `Recorded.threads`; the main thread's first
        self._likeliest = 0  # to train, if the main thread only waits
        self._host_ids: dict[int, int] = {}  # as `Recorded.threads` too
        self.feeder: list[Sample] = []  # of the thread that the trainer waits for, once it is read
        self.feeder_id = 0
        self.tasks = [self.pid]  # the threads that may have started children

    @property
    def running(self) -> bool:
        return bool(self.recording and not self.recording.ended)

    @property
    def awaiting(self) -> tuple[int, int]:
        """How many looks found it waiting on a queue or the like, and how many there were."""
        log = self._logs.get(self._likeliest)
        return (log.awaiting, log.looks) if log else (0, 0)

    def record(self, rate: int, seconds: float, pool: Executor) -> None:
        """One dump tells its threads. It runs in `pool`, so as not to hold up the looks."""
        if self.like.unread:
            return
        try:
            self.recording = self._opened.enter_context(closing(Recording(self.pid, rate, seconds)))
            self._dump = pool.submit(dump, self.pid)
        except Unreadable as error:
            self.like = replace(self.like, unread=error.reason)

    def look(self) -> None:
        if self.recording:
            self.recording.read()
        if self._dump and self._dump.done():
            with suppress(Unreadable, OSError):
                self._learn(self._dump.result())
            self._dump = None
        with suppress(Gone):
            for log in self._logs.values() if self.running else ():
                if log.look().state == "R":
                    break  # a main thread that runs has not handed its work to another

    def samples(self) -> list[Sample]:
        """Those of the thread that trains. With none, `like` says why."""
        try:
            recorded = self.recording.result() if self.recording else Recorded({})
        except Unreadable as error:
            recorded, self.like = Recorded({}), replace(self.like, unread=error.reason)
        threads = {key: list(filter(None, paths)) for key, paths in recorded.threads.items()}
        if not (threads := {key: paths for key, paths in threads.items() if paths}):
            reason = why_it_failed(self.like.unread or "failed", self._folder, self._maps)
            self.like = replace(self.like, unread=reason)
            return []
        trainer = self._trainer(threads)
        if feeder := self.pid == self.like.worker and _feeder(threads, trainer):
            self.feeder = self._samples_of(feeder, threads, recorded.torn)
            self.feeder_id = self._host_ids.get(feeder, 0)
        return self._samples_of(trainer, threads, recorded.torn)

    def _samples_of(self, key: int, threads: dict[int, list[Path]], torn: int) -> list[Sample]:
        paths, log = untorn(threads[key]), self._logs.get(key)
        moves = {key: sum(a != b for a, b in pairwise(one)) for key, one in threads.items()}
        torn = torn * moves[key] // max(sum(moves.values()), 1)
        samples = with_activities(paths, log.on if log else lambda _: [])
        return with_torn(samples, torn + len(threads[key]) - len(paths))

    def _learn(self, dumped: Sequence[PythonThread]) -> None:
        if not dumped:
            return
        threads = Threads(self._folder, self.pid, dumped)
        keys = {thread.address: thread.id or thread.address for thread in dumped}
        is_worker = self.pid == self.like.worker
        likeliest = idle_mains_trainer(threads) if is_worker else threads.main
        self._likeliest = keys[likeliest.address]
        self._host_ids = {keys[thread.address]: thread.host_id for thread in threads.python}
        self.tasks = [thread.host_id for thread in threads.python]
        listens = any(thread.listens for thread in threads.python if thread is not likeliest)
        self.like = replace(self.like, ran_backward=ran_backward(threads), others_listen=listens)
        descriptor = os.open(f"{self._folder}/mem", os.O_RDONLY)
        self._opened.callback(os.close, descriptor)
        for thread in [threads.main, *(_candidates(threads, likeliest) if is_worker else ())]:
            log = ActivityLog(self._folder, thread, Memory.of(descriptor), self._maps)
            self._logs[keys[thread.address]] = log

    def _trainer(self, threads: dict[int, list[Path]]) -> int:
        """The thread that makes the backward passes; else the main one, unless it only waits.

        Autograd's own thread does not begin in `threading`, and DataParallel's do not last.
        """
        if len(threads) == 1:
            return next(iter(threads))
        most = max(map(len, threads.values()))
        lasting = [key for key, paths in threads.items() if 2 * len(paths) >= most]
        started = [key for key in lasting if threads[key][-1][0].file.endswith("/threading.py")]
        mains = [key for key in [*self._logs][:1] if key in threads]
        main = [*mains, *(key for key in lasting if key not in started), *lasting][0]
        if self.pid != self.like.worker or _count(threads[main], _STEPS):
            return main
        stepping = max(started, key=lambda key: _count(threads[key], _STEPS), default=main)
        if _count(threads[stepping], _STEPS):
            return stepping
        lines = Counter(own_frame(path[::-1]) for path in threads[main])
        idle = max(lines.values()) >= _IDLE_SHARE * len(threads[main])
        if idle and self._likeliest in lasting and not _count(threads[main], _TORCHS_WORK):
            return self._likeliest
        return main


def _candidates(threads: Threads, likeliest: Thread) -> list[Thread]:
    working = [
        thread
        for thread in threads.others
        if thread is likeliest or (thread.is_in(None) and not thread.in_background)
    ]
    working.sort(key=lambda thread: (thread is not likeliest, -thread.cpu_seconds))
    return working[:_MOST_CANDIDATES]


def _feeder(threads: dict[int, list[Path]], trainer: int) -> int | None:
    """The user's own thread that prefetches, if the trainer waits on a queue of the user's."""
    waits = [path for path in threads[trainer] if _waits_on_a_queue(path, "get")]
    if len(waits) < _AWAITING_SHARE * len(threads[trainer]) or _count(waits, _LOADERS):
        return None
    at_work = {
        key: [p for p in paths if own_frame(p[::-1]) and not _waits_on_a_queue(p, "get", "put")]
        for key, paths in threads.items()
        if key != trainer
        and not Thread("", 0, PythonThread("", None, False, paths[-1][::-1])).in_background
    }
    # A queue's putter is seldom caught at it, so the busiest stands in.
    return max(
        at_work, key=lambda key: (_count(at_work[key], _LOADERS), len(at_work[key])), default=None
    )


def _waits_on_a_queue(path: Path, *calls: str) -> bool:
    called = callees(path[::-1])
    return bool(called) and called[-1].file.endswith("/queue.py") and called[-1].function in calls


def _count(paths: Sequence[Path], files: re.Pattern[str]) -> int:
    named = [set(map(attrgetter("file"), path)) for path in paths]
    fitting = set(filter(files.search, set().union(*named)))
    return sum(not fitting.isdisjoint(one) for one in named)
