"""Runs file operations so that one which never returns, as on dead NFS, stops only itself."""

import threading
import time
from collections import deque
from collections.abc import Callable, Hashable, Iterable
from functools import partial
from typing import Generic, TypeVar

from gpuwhy.runner import Runner

MAX_BLOCKED = 12
MAX_BLOCKED_IN_GROUP = 3

Key = TypeVar("Key", bound=Hashable)
Result = TypeVar("Result")


class Pool(Generic[Key, Result]):
    """One `Runner` does a task for each key. If a task overstays, a new one takes over the rest.

    One task a key runs at a time. Keys of one `group`, such as a mount, tend to block together.
    """

    def __init__(self, name: str, interval: float, group: Callable[[Key], Hashable]) -> None:
        self._name, self._group = name, group
        self._patience = min(interval / 5, 1.0)
        self._report_after = max(3 * interval, 2.0)
        self._lock = threading.Lock()
        self._runner: Runner[None] | None = None
        self._task_started = 0.0
        self._queue: deque[Key] = deque()
        self._running: dict[Key, float] = {}  # with the time of the poll that started each
        self._finished: dict[Key, Result | Exception] = {}  # and not yet handed back
        self.left_over = 0  # how many of the last run's keys, from the end, never got their turn

    def run(
        self,
        task: Callable[[Key], Result],
        keys: Iterable[Key],
        now: float,
        deadline: float,
        patient: bool = False,
    ) -> dict[Key, Result | Exception]:
        """Outcomes of the tasks that ran by `deadline`, and of earlier ones that ended late.

        `patient` is for tasks known to be slow: none is given up on before the deadline.
        """
        # Whatever the steps before it took, each gets a moment.
        deadline = max(deadline, time.monotonic() + self._patience / 4)
        self._queue.extend(keys)
        while self._queue and time.monotonic() < deadline:
            runner = self._runner = self._runner or Runner(self._name)
            self._task_started = time.monotonic()
            runner.run(partial(self._serve, runner, task, now, deadline), now, wait=0)
            self._wait(runner, deadline if patient else 0)
        with self._lock:
            self.left_over = len(self._queue)
            self._queue.clear()
            finished, self._finished = self._finished, {}
        return finished

    def blocked(self, now: float) -> list[Key]:
        """The keys whose tasks have run for too long to be merely slow."""
        running = self._running.copy()
        return [key for key in running if now - running[key] >= self._report_after]

    def refuses(self, key: Key) -> bool:
        """Whether so many tasks are blocked that none of this key's group is started."""
        groups = [self._group(one) for one in self._running.copy()]
        return len(groups) >= MAX_BLOCKED or groups.count(self._group(key)) >= MAX_BLOCKED_IN_GROUP

    def close(self) -> None:
        """The runner's thread ends when its task does. A later run starts another."""
        if runner := self._runner:
            self._runner = None
            runner.stop(lambda: None)

    def _wait(self, runner: Runner[None], at_least_until: float) -> None:
        left = 0.0
        while not runner.is_free(left):
            left = max(self._task_started + self._patience, at_least_until) - time.monotonic()
            if left <= 0:
                self.close()
                return
        runner.take_results()

    def _serve(
        self, runner: Runner[None], task: Callable[[Key], Result], now: float, deadline: float
    ) -> None:
        while True:
            with self._lock:
                if self._runner is not runner or not self._queue or time.monotonic() >= deadline:
                    return
                key = self._queue.popleft()
                taken = key in self._running or key in self._finished
                if taken or (self._running and self.refuses(key)):
                    continue
                self._running[key], self._task_started = now, time.monotonic()
            outcome: Result | Exception
            try:
                outcome = task(key)
            except Exception as error:
                outcome = error.with_traceback(None)  # its frames would keep descriptors open
            with self._lock:
                del self._running[key]
                self._finished[key] = outcome
