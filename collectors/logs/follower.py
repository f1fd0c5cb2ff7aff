"""Follows one file, by device and inode, through renames, copies and deletion.

It misses a rotation that is compressed or deleted before its end is read, and a rewrite with the
same bytes. Writers that overwrite one another look like a rewrite, and can repeat a warning. A log
that only a container could reach is not opened again if its job ends while the agent is down.
"""

import errno
import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from gpuwhy.collectors.jobs.access import open_output
from gpuwhy.collectors.logs.history import JobStart
from gpuwhy.collectors.logs.opening import Descriptor, Identity, identity_of, open_regular
from gpuwhy.collectors.logs.positions import HEAD_BYTES, Cursor
from gpuwhy.collectors.logs.splitter import Splitter
from gpuwhy.model.events import Event
from gpuwhy.model.jobs import JobFile

MAX_LOOKS_AT_A_COPY = 30  # a file that grows for longer is a log of its own

_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ESTALE)
_SUFFIX = r"(?:[._-](?:\d[\dT._:-]{0,30}|old|bak|prev)|~)"
_AT_THE_END = re.compile(_SUFFIX + "$")
_BEFORE_THE_EXTENSION = re.compile(_SUFFIX + r"(?=\.[^./]+$)")


class ReadRequest(NamedTuple):
    """What one read of a file is to do."""

    seconds: float = 0.0  # to go on reading after the first block
    keep_open: bool = True
    job: JobStart | None = None  # a job that has just been found to write here
    finish_line: bool = False
    last: bool = False  # read to the end, then let go


class ReadResult(NamedTuple):
    """What a read found, and the cursor that goes with it."""

    request: ReadRequest
    cursor: Cursor
    spent: Cursor | None
    events: list[Event]
    ordinary_bytes: int
    overlong_lines: int
    more: bool  # the end was not reached
    may_be_copy: bool  # so the cursor says nothing yet
    vacated: str | None  # a path that no longer leads to this file
    rotations: list[str]  # files that may hold bytes which never were read here
    error: Exception | None
    tail: bytes  # of what is new; held back until the end is reached, as a backlog has no pace


class Follower:
    """Reads one file. A read may block, so it changes nothing but its own follower."""

    def __init__(self, identity: Identity, splitter: Splitter) -> None:
        self.identity, self.splitter = identity, splitter
        self.descriptor: Descriptor | None = None
        self.path: str | None = None  # where a glob found it, or where it has moved since
        self.output: JobFile | None = None  # the way back to a job's file after a restart
        self.originals: tuple[Follower, ...] = ()  # until it is known whether this copies one
        self._seen: tuple[int, int] | None = None  # the size and time that it was read up to
        self._size = self._looks_at_copy = 0

    def read(self, request: ReadRequest) -> ReadResult | None:
        """None if nothing is new."""
        splitter, path = self.splitter, self.path
        before, spent = splitter.cursor, splitter.spent
        more, error = False, None
        try:
            status = self._status()
            stamp = status and (status.st_size, status.st_mtime_ns)
            special = request.job or request.finish_line or request.last
            if stamp == self._seen and path == self.path and not special:
                return None
            if status is None:
                self._seen = None
            else:
                more = self._read(status, request)
            if request.last and not more:
                splitter.finish()
        except Exception as failure:  # what was read before it must still be handed over
            error = failure.with_traceback(None)
        finally:
            if not request.keep_open or (request.last and not more):
                self.close()
        vacated = path if path != self.path else None
        # A file that was empty has no fingerprint to show that it was copied and truncated.
        was_empty = before.offset == 0 and 0 < before.modified < splitter.cursor.modified
        rotated = vacated or was_empty or splitter.spent is not spent
        rotations = _rotations_of(path, before.modified) if path and rotated else []
        result = ReadResult(
            request, splitter.cursor, splitter.spent, splitter.events, splitter.ordinary_bytes,
            splitter.overlong_lines, more, bool(self.originals), vacated, rotations, error,
            b"" if more else splitter.tail,
        )  # fmt: skip
        splitter.events, splitter.ordinary_bytes, splitter.overlong_lines = [], 0, 0
        if not more:
            splitter.tail = b""
        return result

    def close(self) -> None:
        self.descriptor = None

    def _read(self, status: os.stat_result, request: ReadRequest) -> bool:
        if self.descriptor is None and self.path is not None:
            with suppress(FileNotFoundError):  # it has just moved; the next read finds it
                self.descriptor = self._if_same(open_regular(self.path))
        splitter, descriptor = self.splitter, self.descriptor
        self._seen, self._size = None, status.st_size
        if descriptor is None or not self._placed(descriptor.number, status):
            return False
        if request.job is not None:
            splitter.join(descriptor.number, status, request.job)
        before = splitter.cursor
        more = splitter.read(descriptor.number, status, time.monotonic() + request.seconds)
        # Times are coarse, so only a look that found nothing proves that the stamp is final.
        if splitter.cursor == before:
            self._seen = status.st_size, status.st_mtime_ns
            if request.finish_line and splitter.cursor.held:
                splitter.finish_line(descriptor.number)
        return more

    def _placed(self, descriptor: int, status: os.stat_result) -> bool:
        """In a file named like a rotation of another, skip what has been read from that one."""
        if not self.originals:
            return True
        splitter, size = self.splitter, status.st_size
        spent = (one.splitter.spent for one in self.originals)
        cut = next((one for one in spent if one and one.copied_to(descriptor, size)), None)
        live = next(
            (o for o in self.originals if o.splitter.cursor.copied_to(descriptor, size)), None
        )
        if cut is None and (live or size < HEAD_BYTES):
            # Wait while it is being made, or holds what the original has yet to give or lose.
            growing = self._looks_at_copy == 0 or splitter.cursor.modified != status.st_mtime
            ahead = live and live.splitter.cursor.offset < size <= live._size
            self._looks_at_copy += 1
            if (growing or ahead) and self._looks_at_copy < MAX_LOOKS_AT_A_COPY:
                splitter.cursor = splitter.cursor._replace(modified=status.st_mtime)
                return False
        if cursor := cut or (live and live.splitter.cursor):
            splitter.cursor = cursor if size >= cursor.offset else Cursor(size)
        self.originals = ()
        return True

    def _status(self) -> os.stat_result | None:
        """The file's status, or None if it is out of reach. Updates `path` after a rename."""
        if self.path is not None:
            if status := self._status_at(self.path):
                return status
            self.path = self._new_path(self.path)
            if self.path is not None:
                return self._status_at(self.path)
        self.descriptor = self.descriptor or self._reopened_output()
        if self.descriptor and (status := self._status_at(self.descriptor.number)):
            return status
        self.descriptor = None
        return None

    def _if_same(self, descriptor: Descriptor) -> Descriptor | None:
        return descriptor if self._status_at(descriptor.number) else None

    def _status_at(self, place: str | int) -> os.stat_result | None:
        try:
            status = os.stat(place)
        except OSError as error:
            if error.errno not in _ABSENT:
                raise
            return None
        return status if identity_of(status) == self.identity else None

    def _new_path(self, old: str) -> str | None:
        if self.descriptor is not None:
            candidates = [os.readlink(self.descriptor.link)]
        else:
            try:
                with os.scandir(os.path.dirname(os.path.realpath(old))) as entries:
                    candidates = [one.path for one in entries if one.inode() == self.identity[1]]
            except OSError:
                return None
        for path in candidates:
            # NFS renames a deleted file to .nfsXXXX for as long as it is open.
            if not os.path.basename(path).startswith(".nfs") and self._status_at(path):
                return path
        return None

    def _reopened_output(self) -> Descriptor | None:
        """Through the process if it still runs; else by name, if the job's user owns the file."""
        output = self.output
        if output is None:
            return None
        pid = os.getpid()
        by_name = replace(output, kind="named", pid=pid, path=f"/proc/{pid}/root{output.name}")
        for way in (output, by_name):
            with suppress(OSError):
                if descriptor := self._if_same(Descriptor(open_output(way))):
                    return descriptor
        return None


def original_paths(path: str) -> Iterator[str]:
    """What this would be a rotation of: train.log, for train.log.1 or train-20250101.log."""
    for pattern in (_AT_THE_END, _BEFORE_THE_EXTENSION):
        match = pattern.search(path)
        while match:
            yield path[: match.start()] + path[match.end() :]
            match = pattern.search(path, match.start() + 1)


def _rotations_of(path: str, modified_since: float) -> list[str]:
    """Rotations that may hold what was written to `path` after it was last read."""
    folder, name = os.path.split(path)
    stem = os.path.splitext(name)[0]
    found = []
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if not entry.name.startswith(stem) or name not in original_paths(entry.name):
                continue
            # train.1.log is as likely to be another rank's log as a rotation of train.log.
            if entry.name.startswith(name) and entry.stat().st_mtime >= modified_since:
                found.append(entry.path)
    return found
