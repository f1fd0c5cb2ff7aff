"""Work that clients can cause, kept to a share of one core."""

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

CORE_SHARE = 0.1

Result = TypeVar("Result")


class Ration:
    """For one caller at a time: await `rested`, then `run` or `charge`."""

    def __init__(self, burst_seconds: float) -> None:
        """`burst_seconds` of CPU may be spent without a rest."""
        self._burst = burst_seconds / CORE_SHARE
        self._paid_off = 0.0

    async def rested(self) -> None:
        await asyncio.sleep(self._paid_off - self._burst - time.monotonic())

    def charge(self, cpu_seconds: float) -> None:
        self._paid_off = max(self._paid_off, time.monotonic()) + cpu_seconds / CORE_SHARE

    async def run(self, work: Callable[[], Result]) -> Result:
        """Off the event loop."""
        outcome: Future[Result] = Future()
        outcome.set_running_or_notify_cancel()

        def perform() -> None:
            try:
                result = work()
                self.charge(time.thread_time())
                outcome.set_result(result)
            except Exception as error:
                outcome.set_exception(error)

        # Not an executor, whose threads would hold up the agent's exit.
        threading.Thread(target=perform, name="web-work", daemon=True).start()
        return await asyncio.wrap_future(outcome)
