"""Cuts a stream of bytes at line ends, in bounded memory, wherever the reads fell.

UTF-16 is read by dropping NULs, so there a pattern that is not ASCII never matches, and some
non-Latin characters shift the line numbers.
"""

import re
from collections.abc import Iterator

MAX_LINE = 64 * 1024
_LINE_END = re.compile(rb"[\r\n]")
_HALF = MAX_LINE // 2


def line_end(data: bytes, start: int) -> int:
    """The index just past the line that holds `start`. A progress bar's `\\r` ends one too."""
    newline = data.find(b"\n", start, start + 512)
    if newline >= 0:
        return (data.find(b"\r", start, newline) + 1) or newline + 1
    found = _LINE_END.search(data, start)
    return found.end() if found else len(data)


def line_start(data: bytes, earliest: int, index: int) -> int:
    start = max(earliest, data.rfind(b"\n", earliest, index) + 1)
    return max(start, data.rfind(b"\r", start, index) + 1)


class LineCutter:
    """Cuts blocks into lines. Of an overlong one it keeps both ends, where messages are."""

    def __init__(self) -> None:
        self.held_bytes = 0
        self.overlong_lines = 0
        self.skipped_bytes = 0
        self._open_line = bytearray()
        self._overlong = False

    def cut(self, block: bytes) -> Iterator[bytes]:
        """Runs of whole lines."""
        # No line inside a slice of this size can be overlong, so only the open one is measured.
        for offset in range(0, len(block), MAX_LINE):
            piece = block[offset : offset + MAX_LINE]
            last = line_start(piece, 0, len(piece))
            if last:
                first = line_end(piece, 0)
                self._extend(piece[: first - 1])
                lines = b"".join((self._open_line, memoryview(piece)[first - 1 : last]))
                self.discard_open_line()
                yield _plain(lines)
            self._extend(piece[last:])

    def release_open_line(self) -> bytes:
        """The unterminated line. It stays, in case its end is still to come."""
        self.held_bytes = 0
        return _plain(bytes(self._open_line))

    def discard_open_line(self) -> None:
        self._open_line = bytearray()
        self._overlong = False
        self.held_bytes = 0

    def _extend(self, data: bytes) -> None:
        self._open_line += data
        self.held_bytes += len(data)
        excess = len(self._open_line) - MAX_LINE
        if excess > 0:
            self._open_line[_HALF - 1 : _HALF + excess] = b" "
            self.skipped_bytes += excess
            self.overlong_lines += not self._overlong
            self._overlong = True


def _plain(data: bytes) -> bytes:
    # Every message is ASCII, so this reads UTF-16 from any offset, and skips holes in a file.
    if b"\0" in data:
        data = data.translate(None, b"\0")
    # A log that was pasted from a web page or a chat has no-break spaces.
    return data.replace(b"\xc2\xa0", b" ") if b"\xa0" in data else data
