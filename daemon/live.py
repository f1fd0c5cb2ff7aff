"""This node's collectors, joined into snapshots."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gpuwhy.collectors.protocol import Collector, Context, Poll, Position, Readings
from gpuwhy.daemon.config.schema import Config
from gpuwhy.model.events import Event
from gpuwhy.model.findings import NO_DIAGNOSIS, Diagnosis
from gpuwhy.model.snapshot import CollectorStatus, Snapshot, Unchecked
from gpuwhy.runner import Runner, close

_FIRST_WAIT = 0.5  # seconds
_CLOSING_SECONDS = 0.6


@dataclass(frozen=True)
class CollectorRow:
    """One line of the table of collectors."""

    name: str
    build: Callable[..., Collector]
    # What to build it with, or None to leave it out. A reload that changes these builds it anew.
    arguments: Callable[[Config], tuple[Any, ...] | None]
    # What remains true while it is blocked or failing, given the last snapshot and the trouble.
    when_stale: Callable[[Snapshot, str], Readings] = lambda _last, _trouble: {}
    start_windows: float = 0  # how long its first poll may take
    longest_seconds: float = 0  # how long any may, where that is longer than for the others


class _Slot:
    """A collector, and what it last said."""

    def __init__(self, row: CollectorRow, position: Position | None) -> None:
        self.row, self.position = row, position
        self.runner: Runner[Poll] = Runner(row.name)
        self.latest: Poll | None = None
        self.readings: Readings = {}
        self.trouble = ""
        self._last_success: float | None = None
        self._collector: Collector | None = None
        self._arguments: tuple[Any, ...] = ()

    def poll(
        self, config: Config, arguments: tuple[Any, ...], context: Context, wait: float
    ) -> list[Event]:
        """Brings `readings` up to date, and returns the new events."""
        free, snapshot = self.runner.is_free(), context.snapshot
        patience = max(config.stale_after, self.row.longest_seconds)
        events = self._take_results()
        if free:
            context = replace(context, position=self.position)
            self.runner.run(lambda: self._poll(arguments, context), snapshot.time, wait)
            events += self._take_results()
        if self.latest is None:
            patience = max(patience, self.row.start_windows * config.window)
        self.trouble = self.runner.trouble(snapshot.time, patience)
        if self.trouble:
            self.readings = self.row.when_stale(snapshot, self.trouble)
        elif self.latest:
            self.readings = self.latest.readings
        return events

    def status(self) -> CollectorStatus:
        latest = self.latest or Poll()
        problem, seconds = self.trouble or latest.problem, self.runner.duration
        name, success = self.row.name, self._last_success
        return CollectorStatus(name, not problem, problem, success, seconds, latest.dropped)

    def close(self) -> Poll:
        collector, self._collector = self._collector, None
        close(collector)
        return Poll()

    def _poll(self, arguments: tuple[Any, ...], context: Context) -> Poll:
        if self._collector is None or arguments != self._arguments:
            self.close()
            self._collector, self._arguments = self.row.build(*arguments), arguments
        return self._collector.poll(context)

    def _take_results(self) -> list[Event]:
        """Events and their position are taken together, so a checkpoint never splits them."""
        events: list[Event] = []
        for poll in self.runner.take_results():
            events += poll.events
            unchecked = tuple(replace(one, collector=self.row.name) for one in poll.unchecked)
            self.latest = replace(poll, unchecked=unchecked) if unchecked else poll
            self.position = poll.position or self.position
            if poll.has_data:
                self._last_success = time.time()
        return events


class LiveFeed:
    """Polls each collector in turn. A late result goes into the next snapshot."""

    def __init__(
        self,
        rows: Sequence[CollectorRow],
        positions: Mapping[str, Position] | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """`positions` are where the collectors stood when the agent last ran."""
        self._rows, self._positions, self._clock = rows, dict(positions or {}), clock
        self._slots: dict[str, _Slot] = {}

    @property
    def positions(self) -> Mapping[str, Position]:
        moved = {name: slot.position for name, slot in self._slots.items() if slot.position}
        return self._positions | moved

    def snapshot(self, config: Config, diagnosis: Diagnosis = NO_DIAGNOSIS) -> Snapshot:
        wait = config.longest_wait if self._slots else _FIRST_WAIT
        # Both clocks at one moment, so that their difference changes only when one is set.
        now, events, slots = (self._clock(), time.time()), list[Event](), []
        for row in self._rows:
            if (arguments := row.arguments(config)) is not None:
                if row.name not in self._slots:
                    self._slots[row.name] = _Slot(row, self._positions.get(row.name))
                slots.append((self._slots[row.name], arguments))
        running = [slot for slot, _ in slots]
        for slot, arguments in slots:  # each builds on what those before it have just read
            context = Context(_joined(now, running), diagnosis=diagnosis)
            events += slot.poll(config, arguments, context, wait)
        statuses = tuple(slot.status() for slot in running)
        unchecked = [
            Unchecked(f"{s.name} collector", s.problem, collector=s.name)
            for s in statuses
            if not s.up
        ]
        unchecked += (one for slot in running if slot.latest for one in slot.latest.unchecked)
        return replace(
            _joined(now, running),
            events=tuple(events),
            collectors=statuses,
            unchecked=tuple(unchecked),
        )

    def wait_for(self, name: str, seconds: float) -> None:
        """Lets that collector finish its poll, so that the next snapshot has the result."""
        if slot := self._slots.get(name):
            slot.runner.is_free(seconds)

    def close(self) -> None:
        for slot in self._slots.values():
            slot.runner.stop(slot.close)
        deadline = time.monotonic() + _CLOSING_SECONDS
        for slot in self._slots.values():
            slot.runner.join(deadline)


def _joined(now: tuple[float, float], slots: Sequence[_Slot]) -> Snapshot:
    readings = {name: value for slot in slots for name, value in slot.readings.items()}
    return Snapshot(*now, **readings)
