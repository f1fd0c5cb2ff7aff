"""The error in which a watched job's output ends, for a death that nothing else explains."""

import os
from collections.abc import Iterable
from contextlib import suppress

from gpuwhy.collectors.log_formats.ending import QUOTED_BYTES, ending_of, last_error


class LastWords:
    """Is made before the job starts, since what its files hold by then is not its own."""

    def __init__(self, files: Iterable[str]) -> None:
        self._starts: dict[str, int] = {}
        for file in files:
            with suppress(OSError):
                self._starts[file] = os.path.getsize(file)

    def error(self, relayed: Iterable[bytes]) -> str | None:
        """As `scan` would quote it. `relayed` are the ends of the streams that go to no file."""
        tails = (*map(self._tail, self._starts), *relayed)
        endings = (ending_of("", _without_our_notes(tail)) for tail in reversed(tails))
        return next(filter(None, map(last_error, endings)), None)

    def _tail(self, file: str) -> bytes:
        with suppress(OSError), open(file, "rb") as log:
            log.seek(max(self._starts[file], log.seek(0, os.SEEK_END) - QUOTED_BYTES))
            return log.read(QUOTED_BYTES)
        return b""


def _without_our_notes(tail: bytes) -> bytes:
    return b"\n".join(line for line in tail.split(b"\n") if not line.startswith(b"gpuwhy: "))
