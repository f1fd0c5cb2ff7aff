"""Follows the kernel log: the /dev/kmsg device, or a text file such as /var/log/kern.log."""

import errno
import glob
import os
import re
import stat
import time
from dataclasses import replace

from gpuwhy.collectors.boot import boot_id
from gpuwhy.collectors.logs.collector import NEVER_REACHED, Tailer
from gpuwhy.collectors.logs.kernel_past import PastFaults, faults_by_boot, identity
from gpuwhy.collectors.logs.opening import Descriptor
from gpuwhy.collectors.logs.positions import KernelPosition, LogPosition, RingPosition
from gpuwhy.collectors.logs.splitter import new_parser
from gpuwhy.collectors.protocol import Context, Poll
from gpuwhy.decoding import decode, encode
from gpuwhy.model.events import Event
from gpuwhy.model.snapshot import Unchecked
from gpuwhy.text import printable

RECORD_BYTES = 8192  # a smaller buffer than the record gives EINVAL
MAX_EVENTS = 512  # in one poll; the rest wait in the ring
RETRY_POLLS = 10
CONTEXT_RECORDS = 8  # before a restart, that may begin a message which ends after it

# priority,sequence,microseconds,flags;text. Lines after the first are the record's properties.
_RECORD = re.compile(rb"(\d+,(\d+),\d+,[^;]*;)(.*)")
_REMEDIES = {
    PermissionError: "no permission: run the agent as root, or grant it CAP_SYSLOG",
    FileNotFoundError: "it does not exist: in a container, pass the device in",
}
_WRAPPED = "its first lines of this boot had been overwritten before they could be read"
_TEXT_REMEDIES = {
    os.strerror(errno.EACCES): "no permission: run the agent as root or in the group that may "
    "read it, often adm"
}


class KernelCollector:
    """Gives the faults that the kernel reports."""

    def __init__(self, path: str, interval: float) -> None:
        self._path, self._interval = path, interval
        self._source: KernelRing | Tailer | None = None
        self._past: tuple[Event, ...] = ()
        self._of_earlier_boots: set[object] = set()

    def poll(self, context: Context) -> Poll:
        source = self._source = self._source or self._start(context)
        poll = source.poll(context.now)
        subject = f"the kernel log {printable(self._path)}"
        reasons = (_TEXT_REMEDIES.get(one.reason, one.reason) for one in poll.unchecked)
        unchecked = tuple(Unchecked(subject, reason) for reason in reasons)
        layout = "file" if isinstance(source, Tailer) else "ring"
        past_read = layout == "ring" or not any(
            one.reason in _TEXT_REMEDIES for one in poll.unchecked
        )
        position = poll.position and {layout: poll.position, "past_read": past_read}
        news = (event for event in poll.events if identity(event) not in self._of_earlier_boots)
        events, self._past = (*self._past, *news), ()
        return replace(poll, readings={}, events=events, unchecked=unchecked, position=position)

    def close(self) -> None:
        if self._source:
            self._source.close()

    def _start(self, context: Context) -> "KernelRing | Tailer":
        position = decode(KernelPosition, context.position or {}, limited=False)
        if _is_device(self._path):
            return KernelRing(self._path, self._interval, position.ring, position.past_read)
        paths, in_file = [glob.escape(self._path)], position.file or LogPosition()
        same_boot = in_file.first_start and in_file.first_start.boot == boot_id()
        if not (same_boot and position.past_read):
            self._of_earlier_boots, past = faults_by_boot(self._path)
            self._past = () if position.past_read else past
        return Tailer(paths, (), self._interval, in_file, context.now, kernel=True)


class KernelRing:
    """Reads /dev/kmsg: one record a read, numbered from boot, in a ring that may overtake us."""

    def __init__(
        self, path: str, interval: float, position: RingPosition | None, past_read: bool
    ) -> None:
        self._path, self._interval = path, interval
        self._in_history = position is None
        self._past = None if past_read and position else PastFaults()
        self._first_record: int | None = None
        # After a reboot the whole ring is newer than the first start.
        self._next = position.next_sequence if position and position.boot == boot_id() else 0
        self._given: int | None = None  # as the last position
        self._events = list(position.undelivered if position else ())
        self._parser = new_parser(path, ())
        self._descriptor: Descriptor | None = None
        self._error: OSError | None = None
        self._retry_at = -1.0
        self._overwritten = 0

    def poll(self, now: float) -> Poll:
        if self._error is None or now >= self._retry_at:
            try:
                self._read(time.monotonic() + 0.8 * self._interval)
                self._error = None
            except OSError as error:
                self._descriptor, self._error = None, error.with_traceback(None)
                self._retry_at = now + RETRY_POLLS * self._interval
        position, problem, unchecked = None, "", []
        if not (self._in_history or self._past) and self._next != self._given:
            position, self._given = encode(RingPosition(boot_id(), self._next)), self._next
        if self._error and (remedy := _REMEDIES.get(type(self._error))):
            unchecked.append(Unchecked(self._path, remedy))
        elif self._error:
            problem = f"can't read {printable(self._path)}: {self._error.strerror}"
        elif self._first_record:
            unchecked.append(Unchecked(self._path, _WRAPPED))
        events: tuple[Event, ...] = ()
        if not self._past:  # which comes first
            events, self._events = tuple(self._events), []
        # A checkpoint that was set aside is counted once, by the log collector.
        dropped = {"kernel_records": self._overwritten, "state_file": 0} | NEVER_REACHED
        reading = self._past and not self._error
        return Poll({}, events, problem, tuple(unchecked), dropped, position, has_data=not reading)

    def close(self) -> None:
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
                self._end_past()
                return
            self._take(record)

    def _end_past(self) -> None:
        if self._past:
            self._events[:0] = self._past.take()
        self._past = None

    def _take(self, record: bytes) -> None:
        match = _RECORD.match(record)
        if match is None:
            raise OSError(0, "it does not give kernel log records")
        header, sequence, text = match[1], int(match[2]), match[3]
        is_news = not self._in_history and sequence >= self._next
        if self._past and self._first_record is None:
            self._first_record = sequence
        if self._past or sequence >= self._next - CONTEXT_RECORDS:
            lines = b"".join(header + line + b"\n" for line in text.split(rb"\x0a"))
            events = [one for one in self._parser.feed(lines) if one.library == "kernel"]
            if is_news:
                self._end_past()
                self._overwritten += sequence - self._next
                self._events += events
            elif self._past:
                self._past.add(events)
        self._next = max(self._next, sequence + 1)


def open_ring(path: str) -> Descriptor:
    return Descriptor(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY))


def _is_device(path: str) -> bool:
    try:
        return stat.S_ISCHR(os.stat(path).st_mode)
    except OSError:
        return os.path.basename(path) == "kmsg"
