"""Runs file operations so that one which never returns, as on dead NFS, stops only itself."""

import threading
import time
from collections import deque
from collections.abc import Callable, Hashable, Iterable
from typing import Any, Generic, NamedTuple, TypeVar

MAX_BLOCKED = 12
MAX_BLOCKED_IN_GROUP = 3

Key = TypeVar("Key", bound=Hashable)
Result = TypeVar("Result")


class _Running(NamedTuple):
    key: Any
    group: Hashable
    started: float
    poll_time: float


class Pool(Generic[Key, Result]):
    """One thread runs tasks in order. If a task overstays, a new thread takes over the rest.

    One task a key runs at a time. Keys of one `group`, such as a mount, tend to block together.
    """

    def __init__(self, name: str, interval: float, group: Callable[[Key], Hashable]) -> None:
        self._name, self._group = name, group
        self._patience = min(interval / 5, 1.0)
        self._report_after = max(3 * interval, 2.0)
        self._changed = threading.Condition(threading.Lock())
        self._current: threading.Thread | None = None
        self._queue: deque[tuple[Key, Callable[[], Result]]] = deque()
        self._running: dict[threading.Thread, _Running] = {}
        self._taken: set[Key] = set()  # running, or finished and not yet handed back
        self._finished: list[tuple[Key, Result | Exception]] = []
        self._poll_time = 0.0
        self.left_over = 0  # how many of the last run's tasks, from the end, never got their turn

    def run(
        self,
        work: Iterable[tuple[Key, Callable[[], Result]]],
        now: float,
        deadline: float,
        patient: bool = False,
    ) -> list[tuple[Key, Result | Exception]]:
        """Outcomes of the tasks that ran by `deadline`, and of earlier ones that ended late.

        `patient` is for tasks known to be slow: none is given up on before the deadline.
        """
        with self._changed:
            self._poll_time = now
            self._queue.extend(work)
            self.left_over = 0
            if self._queue:
                self._supervise(deadline, patient)
                self._drop_queue()
            finished, self._finished = self._finished, []
            self._taken = {running.key for running in self._running.values()}
            return finished

    def blocked(self, now: float) -> list[Key]:
        """The keys whose tasks have run for too long to be merely slow."""
        with self._changed:
            running = self._running.values()
            return [one.key for one in running if now - one.poll_time >= self._report_after]

    def refuses(self, group: Hashable) -> bool:
        """Whether so many tasks are blocked that none of this group is started."""
        running = list(self._running.values())
        in_group = sum(one.group == group for one in running)
        return len(running) >= MAX_BLOCKED or in_group >= MAX_BLOCKED_IN_GROUP

    def close(self) -> None:
        with self._changed:
            self._current = None
            self._finished.clear()
            self._changed.notify_all()

    def _supervise(self, deadline: float, patient: bool) -> None:
        # Whatever the steps before it took, each gets a moment.
        deadline = max(deadline, time.monotonic() + self._patience / 4)
        self._changed.notify_all()
        while True:
            if self._current is None:
                if not self._queue or len(self._running) >= MAX_BLOCKED:
                    return
                thread = threading.Thread(target=self._serve, name=self._name, daemon=True)
                thread.start()
                self._current = thread
            running = self._running.get(self._current)
            if running is None and not self._queue:
                return
            clock = time.monotonic()
            overdue = (running.started if running else clock) + self._patience
            overdue = max(overdue, deadline) if patient else overdue
            if clock >= overdue:
                self._current = None
            else:
                wake = min(overdue, deadline) if clock < deadline else overdue
                self._changed.wait(wake - clock)
            if time.monotonic() >= deadline:
                self._drop_queue()

    def _drop_queue(self) -> None:
        self.left_over += len(self._queue)
        self._queue.clear()

    def _serve(self) -> None:
        thread = threading.current_thread()
        with self._changed:
            while self._current is thread:
                if self._queue:
                    self._perform(thread, *self._queue.popleft())
                else:
                    self._changed.notify_all()
                    self._changed.wait()

    def _perform(self, thread: threading.Thread, key: Key, call: Callable[[], Result]) -> None:
        if key in self._taken or (self._running and self.refuses(self._group(key))):
            return
        self._taken.add(key)
        self._running[thread] = _Running(key, self._group(key), time.monotonic(), self._poll_time)
        self._changed.release()
        outcome: Result | Exception
        try:
            outcome = call()
        except Exception as error:
            outcome = error.with_traceback(None)  # its frames would keep descriptors open
        self._changed.acquire()
        del self._running[thread]
        self._finished.append((key, outcome))
