"""Whole log files as people keep them: plain, gzipped, or on standard input."""

import contextlib
import gzip
import io
import os
import stat
import sys
import zlib
from collections.abc import Iterator
from typing import cast

from gpuwhy.errors import UserError
from gpuwhy.text import printable

STANDARD_INPUT = "-"
BLOCK_SIZE = 256 * 1024

_UNREADABLE = {
    b"\xfd7zXZ": "xzcat",
    b"BZh91AY": "bzcat",
    b"\x28\xb5\x2f\xfd": "zstdcat",
    b"PK\x03\x04": "unzip -p",
    b"LPKSHHRH": "journalctl --file",
}


def check_readable(name: str) -> None:
    """Raise UserError now, rather than after the files before it have been read."""
    if name == STANDARD_INPUT:
        if sys.stdin is None:
            raise UserError("standard input is closed")
        return
    try:
        if stat.S_ISDIR(os.stat(name).st_mode):
            example = printable(os.path.join(name, "*.log"))
            raise UserError(f"{printable(name)} is a folder: name its files, such as {example}")
    except OSError as error:
        raise UserError(f"cannot read {printable(name)}: {error.strerror}") from None
    # Not by opening it: closing a named pipe again would end its writer.
    if not os.access(name, os.R_OK):
        raise UserError(f"cannot read {printable(name)}: Permission denied")


class LogFile:
    def __init__(self, name: str) -> None:
        self.label = "standard input" if name == STANDARD_INPUT else name
        self._name = name
        self._descriptor = -1

    def blocks(self) -> Iterator[bytes]:
        try:
            with contextlib.ExitStack() as stack:
                if self._name == STANDARD_INPUT:
                    raw = cast(io.BufferedReader, sys.stdin.buffer)
                else:
                    raw = stack.enter_context(open(self._name, "rb"))
                self._descriptor = raw.fileno()
                source = self._decompressed(raw)
                # read1 hands over all that a truncated archive holds before it fails.
                while block := source.read1(BLOCK_SIZE):
                    yield block
        except (OSError, EOFError, zlib.error) as error:
            reason = getattr(error, "strerror", None) or f"it is cut short or corrupt ({error})"
            raise UserError(
                f"cannot read all of {printable(self.label)}: {printable(reason)}"
            ) from None

    def share_read(self) -> float | None:
        """While `blocks` is running; None for a pipe."""
        status = os.fstat(self._descriptor)
        if not stat.S_ISREG(status.st_mode) or not status.st_size:
            return None
        return os.lseek(self._descriptor, 0, os.SEEK_CUR) / status.st_size

    def _decompressed(self, raw: io.BufferedReader) -> io.BufferedIOBase:
        start = raw.peek(10)
        if start.startswith(b"\x1f\x8b"):
            return gzip.GzipFile(fileobj=raw)
        for magic, command in _UNREADABLE.items():
            if start.startswith(magic):
                label = printable(self.label)
                raise UserError(f"{label} is not text: try `{command} {label} | gpuwhy scan -`")
        return raw
