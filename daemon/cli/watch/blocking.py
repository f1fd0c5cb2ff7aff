"""Files and streams that may never answer, as on a dead mount.

That is when a job hangs, and so when the diagnosis must go on: to page, and to stop it.
"""

import sys
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from errno import ETIMEDOUT
from typing import Any, TypeVar

from gpuwhy.runner import Runner

Result = TypeVar("Result")
_PRINT_SECONDS = 1


class Disk:
    """Makes calls that use files, in a thread, and waits so many `seconds` for each."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._runner: Runner[Any] = Runner("disk")

    def call(self, call: Callable[[], Result]) -> Result:
        """Raises what it does, or TimeoutError: at once, while an earlier call still blocks."""
        if self._runner.is_free():
            self._runner.take_results()  # of a call that came back too late
            self._runner.run(call, time.monotonic(), self._seconds)
            if self._runner.is_free():
                if self._runner.error:
                    raise self._runner.error
                result: Result = self._runner.take_results()[0]
                return result
        raise TimeoutError(ETIMEDOUT, "its file system does not answer")


class Printer:
    """Writes to standard error, in order. What is held up there is written before the exit."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "printer")
        self._last: Future[None] | None = None

    def __call__(self, text: str) -> None:
        is_behind = self._last and not self._last.done()
        self._last = self._thread.submit(_write, text)
        wait([self._last], 0 if is_behind else _PRINT_SECONDS)


def _write(text: str) -> None:
    with suppress(OSError):  # the terminal has gone; notifications still matter
        print(text, file=sys.stderr, flush=True)
