"""Splits what has been added to one file into events, and starts over if it was rewritten."""

import os
import time
from collections.abc import Sequence

from gpuwhy.collectors.log_formats.parser import AFTERMATH_BYTES, LogParser
from gpuwhy.collectors.log_formats.progress_tracker import TAIL_BYTES
from gpuwhy.collectors.logs.history import JobStart, recall
from gpuwhy.collectors.logs.positions import MAX_HELD_BYTES, Cursor, Edges
from gpuwhy.model.events import Event, UserPattern

BLOCK_BYTES = 256 << 10

_UNWRITTEN = bytes(64)


def new_parser(file: str, patterns: Sequence[UserPattern]) -> LogParser:
    return LogParser(file=file, stream=os.urandom(6).hex(), patterns=patterns)


class Splitter:
    """Reads one file on from a cursor. Events and counts pile up until the caller takes them."""

    def __init__(self, name: str, cursor: Cursor, patterns: Sequence[UserPattern]) -> None:
        self.name = name
        self.cursor = cursor
        self.spent: Cursor | None = None  # how far it had been read when it was last rewritten
        self.events: list[Event] = []
        self.ordinary_bytes = 0
        self.overlong_lines = 0
        self.tail = b""  # the end of what has been read, for its progress lines
        self.interrupted = False  # by a restart, perhaps in the middle of a message
        self._patterns = patterns
        self._parser: LogParser | None = None  # most globbed files never need one

    def read(self, descriptor: int, status: os.stat_result, until: float) -> bool:
        """Read at least one block, and on until a monotonic time. True if there is more."""
        while True:
            offset = self.cursor.offset
            block = os.pread(descriptor, max(0, min(BLOCK_BYTES, status.st_size - offset)), offset)
            # Checked after the read, so that a rewrite at any moment is caught.
            edges = Edges.read(descriptor, offset)
            if not self.cursor.fits(edges):
                self._start_over()
                continue
            if block.startswith(_UNWRITTEN) and self._skip_hole(descriptor):
                continue
            at_end = len(block) < BLOCK_BYTES or offset + len(block) >= status.st_size
            if at_end and block.endswith(_UNWRITTEN):
                block = block.rstrip(b"\0")  # NFS shows zeros where data is yet to arrive
            if block:
                self._feed(descriptor, block, edges)
            elif self.cursor.head is None:
                self.cursor = self.cursor.moved(offset, edges)
            if at_end or time.monotonic() >= until:
                self.cursor = self.cursor._replace(modified=status.st_mtime)
                return not at_end

    def join(self, descriptor: int, status: os.stat_result, job: JobStart) -> None:
        """A job is found to write here: take from what the file holds only what is the job's."""
        if not self.cursor.fits(Edges.read(descriptor, self.cursor.offset)):
            self._start_over()
        parser = new_parser(self.name, self._patterns)
        read_to = self.cursor.offset - self.cursor.held
        events, offset = recall(descriptor, status, parser, read_to, job)
        self.cursor = self.cursor.moved(offset, Edges.read(descriptor, offset))
        self.events += events
        self._parser = parser

    def finish_line(self, descriptor: int) -> None:
        """Take a last line that has no newline as complete, if it is a message as it is."""
        if events := self._resumed(descriptor).finish():
            self.events += events
            self.cursor = self.cursor._replace(held=0)

    def finish(self) -> None:
        if self._parser is not None:
            self.events += self._parser.finish()
            self._parser = None

    def _start_over(self) -> None:
        self.finish()
        self.spent, self.cursor = self.cursor, Cursor(modified=self.cursor.modified)

    def _skip_hole(self, descriptor: int) -> bool:
        """A writer that keeps its offset leaves a hole as long as the log that was truncated."""
        try:
            data = os.lseek(descriptor, self.cursor.offset, os.SEEK_DATA)
        except OSError:  # there is only hole from here on
            data = os.fstat(descriptor).st_size - len(_UNWRITTEN) + 1
        if data <= self.cursor.offset:
            return False
        self.cursor = self.cursor.moved(data, Edges.read(descriptor, data))
        return True

    def _resumed(self, descriptor: int) -> LogParser:
        if self._parser is None:
            self._parser = new_parser(self.name, self._patterns)
            start = self.cursor.offset - self.cursor.held
            if self.interrupted:  # these events were handed over, but their rows may follow
                length = min(start, AFTERMATH_BYTES)
                self._parser.feed(os.pread(descriptor, length, start - length))
                self._parser.finish()
            self.events += self._parser.feed(os.pread(descriptor, self.cursor.held, start))
        return self._parser

    def _feed(self, descriptor: int, block: bytes, edges: Edges) -> None:
        parser = self._resumed(descriptor)
        ordinary, overlong = parser.ordinary_bytes, parser.overlong_lines
        # Moved first: a block that the parser fails on must not be tried for ever.
        self.cursor = self.cursor.moved(self.cursor.offset + len(block), edges.extended(block))
        self.tail = (self.tail + block[-TAIL_BYTES:])[-TAIL_BYTES:]
        self.events += parser.feed(block)
        self.cursor = self.cursor._replace(
            held=min(parser.held_bytes, self.cursor.offset, MAX_HELD_BYTES)
        )
        self.ordinary_bytes += parser.ordinary_bytes - ordinary
        self.overlong_lines += parser.overlong_lines - overlong
