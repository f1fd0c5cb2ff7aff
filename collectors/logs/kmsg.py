"""Reads /dev/kmsg: one record a read, numbered from the boot, in a ring that may overtake us."""

import os
import re
import time
from collections.abc import Iterable
from dataclasses import dataclass

from gpuwhy.collectors.boot import boot_id
from gpuwhy.collectors.logs.opening import Descriptor
from gpuwhy.collectors.logs.outbox import Outbox
from gpuwhy.collectors.logs.reader import new_parser
from gpuwhy.collectors.logs.store import ACKNOWLEDGE_SECONDS, CLOSE_SECONDS, Store
from gpuwhy.collectors.protocol import Poll
from gpuwhy.model.events import Event
from gpuwhy.model.snapshot import Unchecked
from gpuwhy.text import printable

RECORD_BYTES = 8192  # a smaller buffer than the record gives EINVAL
MAX_EVENTS = 512  # in one poll; the rest wait in the ring
RETRY_POLLS = 10

# priority,sequence,microseconds,flags;text. Lines after the first are the record's properties.
_RECORD = re.compile(rb"(\d+,(\d+),\d+,[^;]*;)(.*)")
_REMEDIES = {
    PermissionError: "no permission: run the agent as root, or grant it CAP_SYSLOG",
    FileNotFoundError: "it does not exist: in a container, pass the device in",
}


@dataclass(frozen=True, slots=True)
class RingPosition:
    boot: str
    next_sequence: int
    unacknowledged: tuple[Event, ...] = ()


def open_ring(path: str) -> Descriptor:
    return Descriptor(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY))


class Ring:
    def __init__(self, path: str, store: Store[RingPosition], interval: float) -> None:
        self._path, self._store, self._interval = path, store, interval
        state = store.load()
        self._in_history = state is None
        # After a reboot the whole ring is newer than the first start.
        self._next = state.next_sequence if state and state.boot == boot_id() else 0
        self._events: list[Event] = []
        self._outbox = Outbox(state.unacknowledged if state else ())
        self._parser = new_parser(path, ())
        self._descriptor: Descriptor | None = None
        self._error: OSError | None = None
        self._retry_at = -1.0
        self._overwritten = 0
        self._saved_next: int | None = self._next if state else None

    def poll(self, now: float) -> Poll:
        if self._error is None or now >= self._retry_at:
            try:
                self._read(time.monotonic() + 0.8 * self._interval)
                self._error = None
            except OSError as error:
                self._descriptor, self._error = None, error.with_traceback(None)
                self._retry_at = now + RETRY_POLLS * self._interval
        events, self._events = self._outbox.hand_over(self._events), []
        if not self._in_history:
            self._store.dirty |= bool(events) or self._saved_next is None
            self._store.save_in_poll(self._state, now)
        return self._report(events)

    def acknowledge(self, events: Iterable[Event]) -> None:
        if self._outbox.remove(events):
            self._store.save(self._state, ACKNOWLEDGE_SECONDS)

    def close(self) -> None:
        if not self._in_history and (self._store.dirty or self._next != self._saved_next):
            self._store.save(self._state, CLOSE_SECONDS)
        self._descriptor = None

    def _read(self, deadline: float) -> None:
        self._descriptor = self._descriptor or open_ring(self._path)
        while len(self._events) < MAX_EVENTS and time.monotonic() < deadline:
            try:
                record = os.read(self._descriptor.number, RECORD_BYTES)
            except BrokenPipeError:  # overtaken: the next read gives the oldest that is left
                continue
            except BlockingIOError:
                record = b""
            if not record:
                self._in_history = False
                return
            self._take(record)

    def _take(self, record: bytes) -> None:
        match = _RECORD.match(record)
        if match is None:
            raise OSError(0, "it does not give kernel log records")
        header, sequence, text = match[1], int(match[2]), match[3]
        if sequence < self._next:
            return
        if not self._in_history:
            self._overwritten += sequence - self._next
            lines = b"".join(header + line + b"\n" for line in text.split(rb"\x0a"))
            self._events += [one for one in self._parser.feed(lines) if one.library == "kernel"]
        self._next = sequence + 1

    def _state(self) -> RingPosition:
        self._saved_next = self._next
        return RingPosition(boot_id(), self._next, tuple(self._outbox))

    def _report(self, events: tuple[Event, ...]) -> Poll:
        problems, unchecked = self._store.report(), []
        if self._error is not None:
            if remedy := _REMEDIES.get(type(self._error)):
                unchecked.append(Unchecked(f"the kernel log {printable(self._path)}", remedy))
            else:
                problems.append(f"can't read {printable(self._path)}: {self._error.strerror}")
        dropped = {
            "kernel_records": self._overwritten,
            "unacknowledged_events": self._outbox.overflowed,
            "state_file": self._store.set_aside,
        }
        return Poll({}, events, "; ".join(problems), tuple(unchecked), dropped)
