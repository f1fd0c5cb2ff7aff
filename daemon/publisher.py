"""Hands each state to the outputs."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gpuwhy.daemon.config.schema import Config
from gpuwhy.daemon.outputs.protocol import Output, OutputError
from gpuwhy.daemon.outputs.state import State, Unsaved
from gpuwhy.errors import internal_error
from gpuwhy.model.settings import AFTERMATH
from gpuwhy.model.snapshot import CollectorStatus
from gpuwhy.runner import Runner, close

MAX_WAITING = 120  # states kept for an output that is blocked; those with no news go first
_CLOSING_SECONDS = 0.6


@dataclass(frozen=True)
class OutputRow:
    """One line of the table of outputs."""

    name: str
    build: Callable[[], Output]
    fails_as: str = ""  # the collector that is shown as down when it fails; by default its name
    stops_on: tuple[type[Exception], ...] = ()  # errors of its that end the program


class _Slot:
    """An output, and the states that it has yet to take."""

    def __init__(self, row: OutputRow) -> None:
        self.row, self.output = row, row.build()
        self.runner: Runner[None] = Runner(row.name)
        self._waiting: deque[State] = deque()
        self._lock = threading.Lock()
        self._last_bug = -math.inf, ""  # when, and what

    def add(self, state: State) -> None:
        with self._lock:
            if state.snapshot.fleet:  # each may hold its own reports of thousands of nodes
                self._waiting = deque(filter(_has_news, self._waiting))
            if len(self._waiting) >= MAX_WAITING:
                quiet = (n for n, old in enumerate(self._waiting) if not _has_news(old))
                del self._waiting[next(quiet, 0)]
            self._waiting.append(state)

    def publish(self) -> None:
        """A state that it fails on holds up no later one. Raises what the last one raised."""
        while self._waiting:
            with self._lock:
                state = self._waiting.popleft()
            try:
                self.output.publish(state)
            except Exception as error:
                if not isinstance(error, OutputError):
                    self._last_bug = time.monotonic(), internal_error(error)
                if not self._waiting:
                    raise

    def problem(self, config: Config) -> str:
        """A bug may strike on one state in many, so it is shown until a scrape has seen it."""
        now, error, (when, bug) = time.monotonic(), self.runner.error, self._last_bug
        if trouble := self.runner.trouble(now, config.stale_after):
            return str(error) if isinstance(error, OutputError) else trouble
        return bug if now - when < AFTERMATH * config.window else ""

    def close(self) -> None:
        try:
            self.publish()
        finally:
            close(self.output)


def _has_news(state: State) -> bool:
    return bool(state.diagnosis.raised or state.diagnosis.cleared)


class Publisher:
    """Runs each output apart, so that a full disk or a dead receiver stops only that one."""

    def __init__(self, rows: Sequence[OutputRow]) -> None:
        self._slots = [_Slot(row) for row in rows]
        self._config = Config()

    def publish(self, state: State) -> None:
        self._config = state.config
        for slot in self._slots:
            slot.add(state)
            if slot.runner.is_free():
                slot.runner.take_results()
                slot.runner.run(slot.publish, time.monotonic(), state.config.longest_wait)
            if isinstance(slot.runner.error, slot.row.stops_on):
                raise slot.runner.error

    def durations(self) -> dict[str, float]:
        return {slot.row.name: slot.runner.duration for slot in self._slots}

    def counts(self) -> dict[str, dict[str, int]]:
        return {slot.row.name: dict(getattr(slot.output, "counts", {})) for slot in self._slots}

    def sent(self) -> frozenset[str]:
        held = (getattr(slot.output, "sent", None) for slot in self._slots)
        return next(filter(None, held), frozenset())

    def cannot_send(self) -> bool:
        return any(getattr(slot.output, "cannot_send", False) for slot in self._slots)

    def unsaved(self) -> Unsaved | None:
        """Any thread may ask."""
        held = (getattr(slot.output, "unsaved", None) for slot in self._slots)
        return next(filter(None, held), None)

    def failures(self) -> list[CollectorStatus]:
        return [
            CollectorStatus(slot.row.fails_as or slot.row.name, False, problem)
            for slot in self._slots
            if (problem := slot.problem(self._config))
        ]

    def close(self) -> None:
        for slot in self._slots:
            slot.runner.stop(slot.close)
        deadline = time.monotonic() + _CLOSING_SECONDS
        for slot in self._slots:
            slot.runner.join(deadline)
