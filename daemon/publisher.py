"""Hands each state to the outputs."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gpuwhy.daemon.outputs.protocol import Output, OutputError
from gpuwhy.daemon.outputs.state import State
from gpuwhy.model.snapshot import CollectorStatus
from gpuwhy.runner import Runner, close

MAX_WAITING = 120  # states kept for an output that is blocked; it misses older ones
_CLOSING_SECONDS = 0.6


@dataclass(frozen=True)
class OutputRow:
    """One line of the table of outputs."""

    name: str
    build: Callable[[], Output]
    fails_as: str = ""  # the collector that is shown as down when it fails; by default its name


class _Slot:
    """An output, and the states that it has yet to take."""

    def __init__(self, row: OutputRow) -> None:
        self.row, self.output = row, row.build()
        self.runner: Runner[None] = Runner(row.name)
        self.waiting: deque[State] = deque(maxlen=MAX_WAITING)

    def publish(self) -> None:
        while self.waiting:
            self.output.publish(self.waiting.popleft())

    def close(self) -> None:
        self.publish()
        close(self.output)


class Publisher:
    """Runs each output apart, so that a full disk or a dead receiver stops only that one."""

    def __init__(self, rows: Sequence[OutputRow]) -> None:
        self._slots = [_Slot(row) for row in rows]
        self._patience = 0.0

    def publish(self, state: State) -> None:
        self._patience = state.config.stale_after
        for slot in self._slots:
            slot.waiting.append(state)
            if slot.runner.is_free():
                slot.runner.take_results()
                slot.runner.run(slot.publish, time.monotonic(), state.config.longest_wait)
            if isinstance(slot.runner.error, BrokenPipeError):  # the demo's reader has gone
                raise slot.runner.error

    def durations(self) -> dict[str, float]:
        return {slot.row.name: slot.runner.duration for slot in self._slots}

    def failures(self) -> list[CollectorStatus]:
        failures = []
        for slot in self._slots:
            if problem := slot.runner.trouble(time.monotonic(), self._patience):
                if isinstance(slot.runner.error, OutputError):
                    problem = str(slot.runner.error)
                failures.append(CollectorStatus(slot.row.fails_as or slot.row.name, False, problem))
        return failures

    def close(self) -> None:
        for slot in self._slots:
            slot.runner.stop(slot.close)
        deadline = time.monotonic() + _CLOSING_SECONDS
        for slot in self._slots:
            slot.runner.join(deadline)
