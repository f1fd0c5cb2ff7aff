"""Runs a collector, an output or file operations in a thread, so that each harms only itself."""

import threading
import time
from collections import deque
from collections.abc import Callable
from queue import SimpleQueue
from typing import Generic, TypeVar

from gpuwhy.errors import internal_error
from gpuwhy.text import duration

Result = TypeVar("Result")


class Runner(Generic[Result]):
    """Times each call, keeps its failure, and never waits long for it.

    At most one call is under way, so one that blocks leaves no pile of threads.
    """

    def __init__(self, name: str) -> None:
        self.duration = 0.0  # of the last call
        self.error: Exception | None = None  # that it raised
        self._busy_since: float | None = None
        self._results: deque[Result] = deque()
        self._calls: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        # The thread releases it after each call. A Queue costs several times as much, and a
        # SimpleQueue's `get` can block for ever if its timeout is tiny, or 0 on Python 3.10.
        self._finished = threading.Lock()
        self._finished.acquire()
        self._thread = threading.Thread(target=self._work, name=name, daemon=True)
        self._thread.start()

    def is_free(self, wait: float = 0) -> bool:
        if self._busy_since is not None and self._finished.acquire(timeout=wait):
            self._busy_since = None
        return self._busy_since is None

    def run(self, call: Callable[[], Result], now: float, wait: float) -> None:
        """Only while it is free. A result that takes longer than `wait` is there later."""
        self._busy_since = now
        self._calls.put(lambda: self._attempt(call))
        self._calls.put(self._finished.release)
        self.is_free(wait)

    def take_results(self) -> list[Result]:
        return [self._results.popleft() for _ in range(len(self._results))]

    def trouble(self, now: float, patience: float) -> str:
        """Why its last result is not to be trusted, if it isn't."""
        if self._busy_since is not None and now - self._busy_since > patience:
            return f"a call has blocked for {duration(now - self._busy_since)}"
        return internal_error(self.error) if self.error else ""

    def stop(self, last_call: Callable[[], Result]) -> None:
        self._calls.put(lambda: self._attempt(last_call))
        self._calls.put(None)

    def join(self, deadline: float) -> None:
        self._thread.join(max(deadline - time.monotonic(), 0))

    def _work(self) -> None:
        while call := self._calls.get():
            call()

    def _attempt(self, call: Callable[[], Result]) -> None:
        started = time.monotonic()
        try:
            self._results.append(call())
            self.error = None
        except Exception as error:  # a bug in one part must not take the others with it
            self.error = error
        self.duration = time.monotonic() - started


def call_within(seconds: float, call: Callable[[], Result]) -> Result:
    """Raises what `call` does, or TimeoutError if it has not returned by then."""
    runner: Runner[Result] = Runner("single-call")
    runner.stop(call)
    runner.join(time.monotonic() + seconds)
    if results := runner.take_results():
        return results[0]
    raise runner.error or TimeoutError


def close(part: object) -> None:
    """Collectors and outputs that hold nothing need no `close`."""
    if method := getattr(part, "close", None):
        method()
