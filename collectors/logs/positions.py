"""Where the logs have been read to: what a restart or a reload needs in order to go on."""

import os
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple
from zlib import crc32

from gpuwhy.collectors.boot import boot_id
from gpuwhy.decoding import Invalid
from gpuwhy.model.events import Event
from gpuwhy.model.jobs import JobFile

HEAD_BYTES = 256
TAIL_BYTES = 1024
MAX_HELD_BYTES = 256 << 10
_MAX_OFFSET = 2**62


class Edges(NamedTuple):
    """The first and last bytes of all that comes before an offset."""

    head: bytes
    tail: bytes

    @staticmethod
    def read(descriptor: int, offset: int) -> "Edges":
        length = min(offset, TAIL_BYTES)
        head = os.pread(descriptor, min(offset, HEAD_BYTES), 0)
        return Edges(head, os.pread(descriptor, length, offset - length))

    def extended(self, block: bytes) -> "Edges":
        head = (self.head + block[:HEAD_BYTES])[:HEAD_BYTES]
        return Edges(head, (self.tail + block[-TAIL_BYTES:])[-TAIL_BYTES:])


class Cursor(NamedTuple):
    """An offset in a file, with checksums that tell whether the file was rewritten."""

    offset: int = 0
    held: int = 0  # bytes before `offset` that are not yet parsed: an unfinished line
    head: int | None = None  # checksums of the edges; None until the file has been read
    tail: int | None = None
    modified: float = 0.0  # the file's time when it was last looked at

    def moved(self, offset: int, edges: Edges) -> "Cursor":
        return Cursor(offset, 0, crc32(edges.head), crc32(edges.tail), self.modified)

    def fits(self, edges: Edges) -> bool:
        """Whether a file with these edges at `offset` is the one that was read."""
        if len(edges.tail) < min(self.offset, TAIL_BYTES):
            return False
        return self.head is None or (self.head, self.tail) == (crc32(edges.head), crc32(edges.tail))

    def copied_to(self, descriptor: int, size: int) -> bool:
        """Whether a file holds the bytes before `offset`, or as many as it has room for."""
        if size < self.offset:
            head = os.pread(descriptor, HEAD_BYTES, 0)
            return size >= HEAD_BYTES and self.head == crc32(head)
        read = self.head is not None and self.offset > 0
        return read and self.fits(Edges.read(descriptor, self.offset))


@dataclass(frozen=True, slots=True)
class Moment:
    """A time that can be compared with files' times although the wall clock may step."""

    wall: float
    uptime: float
    boot: str

    @staticmethod
    def now() -> "Moment":
        return Moment(time.time(), time.clock_gettime(time.CLOCK_BOOTTIME), boot_id())

    def earliest(self) -> float:
        """A Unix time that nothing written since this moment is stamped before.

        A step forward leaves the reading taken then as the lower; a step back, today's reading
        less the time that has really passed.
        """
        passed = Moment.now().uptime - (self.uptime if self.boot == boot_id() else 0.0)
        return min(self.wall, time.time() - passed)


@dataclass(frozen=True, slots=True)
class GlobPosition:
    """What is kept of a glob."""

    since: Moment  # a file last written before this is history
    folders: tuple[str, ...] = ()  # those in which every match was known


@dataclass(frozen=True, slots=True)
class FilePosition:
    """What is kept of a followed file."""

    device: int
    inode: int
    name: str
    cursor: Cursor
    spent: Cursor | None = None  # how far it had been read when it was last rewritten
    path: str | None = None
    pattern: str | None = None  # the glob that found it
    outputs: tuple[JobFile, ...] = ()


@dataclass(frozen=True, slots=True)
class LogPosition:
    """The layout of the log collector's position."""

    first_start: Moment | None = None
    globs: Mapping[str, GlobPosition] = field(default_factory=dict)
    files: tuple[FilePosition, ...] = ()
    remembered: Mapping[str, Cursor] = field(default_factory=dict)  # files let go, by name
    undelivered: tuple[Event, ...] = ()  # read already, and still to be handed over
    lost: str = ""  # why a stored position could not be used

    def __post_init__(self) -> None:
        cursors = [cursor for one in self.files for cursor in (one.cursor, one.spent) if cursor]
        for offset, held, *_ in (*cursors, *self.remembered.values()):
            if not 0 <= held <= offset < _MAX_OFFSET or held > MAX_HELD_BYTES:
                raise Invalid("has an offset that is out of range")


@dataclass(frozen=True, slots=True)
class RingPosition:
    """The next record of /dev/kmsg."""

    boot: str
    next_sequence: int
    undelivered: tuple[Event, ...] = ()


@dataclass(frozen=True, slots=True)
class KernelPosition:
    """The layout of the kernel collector's position: in the device, or in a text file."""

    ring: RingPosition | None = None
    file: LogPosition | None = None
    past_read: bool = False  # the faults that this boot had logged before were handed over
