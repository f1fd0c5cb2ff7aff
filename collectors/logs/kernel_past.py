"""What the kernel logged in this boot before the agent first looked: a fault may be unmended."""

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from gpuwhy.bounded import remember
from gpuwhy.collectors.logs.splitter import new_parser
from gpuwhy.model.events import Event

MAX_BYTES = 32 << 20  # read from the end of a text file
MAX_KINDS = 1024
_BLOCK_BYTES = 256 << 10
_FIRST_LINE_OF_A_BOOT = b" Linux version "
_GPU_FAULTS = ("xid", "sxid", "gpu_off_bus")


class PastFaults:
    """The last report of each kind of fault, in their order."""

    def __init__(self) -> None:
        self._events: dict[object, Event] = {}

    def add(self, events: Iterable[Event]) -> None:
        for event in (event for event in events if event.code in _GPU_FAULTS):
            kind = (event.pci_bus_id, event.xid, event.sxid, event.fatal, event.detail)
            self._events.pop(kind, None)
            remember(self._events, kind, replace(event, past=True), MAX_KINDS)

    def take(self) -> tuple[Event, ...]:
        events, self._events = tuple(self._events.values()), {}
        return events


def faults_by_boot(path: str) -> tuple[set[object], tuple[Event, ...]]:
    """The `identity` of each fault in a text file from before this boot, and this boot's faults."""
    earlier: set[object] = set()
    faults, marked = PastFaults(), False
    booted = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
    for name in (f"{path}.1", path):  # this boot may have begun before the last rotation
        with suppress(OSError):
            if not os.path.isfile(name):
                continue
            parser = new_parser(path, ())
            with open(name, "rb") as file:
                status = os.fstat(file.fileno())
                file.seek(max(status.st_size - MAX_BYTES, 0))
                for _ in range(MAX_BYTES // _BLOCK_BYTES):
                    block = file.read(_BLOCK_BYTES) + file.readline(_BLOCK_BYTES)
                    before, boot, since = block.rpartition(_FIRST_LINE_OF_A_BOOT)
                    if boot:
                        marked = True
                        earlier.update(map(identity, (*faults.take(), *parser.feed(before))))
                    faults.add(parser.feed(since))
            if status.st_mtime < booted:
                earlier.update(map(identity, faults.take()))
    this_boot = faults.take()
    if not marked:  # a long start-up overflows the kernel's ring, and its first line is lost
        earlier.update(identity(event) for event in this_boot if _is_dated_before(event, booted))
        this_boot = tuple(event for event in this_boot if not _is_dated_before(event, booted))
    return earlier - set(map(identity, this_boot)), this_boot


def _is_dated_before(event: Event, moment: float) -> bool:
    """By more than a time zone, which the date does not keep. One with no year is never."""
    try:
        return time.mktime(time.strptime(event.timestamp, "%Y-%m-%d %H:%M:%S")) < moment - 86400
    except (ValueError, OverflowError):
        return False


def identity(event: Event) -> object:
    return event.timestamp, event.pci_bus_id, event.xid, event.sxid
