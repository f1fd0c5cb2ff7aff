"""Moments that can be compared with file times although the wall clock may step."""

import ctypes
import struct
import time
from dataclasses import dataclass
from functools import cache

from gpuwhy.collectors.boot import boot_id

_AT_EMPTY_PATH = 0x1000
_STATX_BTIME = 0x800
_STATX_SIZE = 256
_STATX_MASK_AND_BTIME = struct.Struct("=I76xqI")


def _uptime() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)


@dataclass(frozen=True, slots=True)
class Moment:
    wall: float
    uptime: float
    boot: str

    @staticmethod
    def now() -> "Moment":
        return Moment(time.time(), _uptime(), boot_id())

    def earliest(self) -> float:
        """A Unix time that nothing written since this moment is stamped before.

        A step forward leaves the reading taken then as the lower; a step back, today's reading
        less the time that has really passed.
        """
        passed = _uptime() - (self.uptime if self.boot == boot_id() else 0.0)
        return min(self.wall, time.time() - passed)


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


def creation_time(descriptor: int) -> float | None:
    """When a file was created, where the file system records it. `os.stat` does not say."""
    statx = getattr(_libc(), "statx", None)
    answer = ctypes.create_string_buffer(_STATX_SIZE)
    if statx is None or statx(descriptor, b"", _AT_EMPTY_PATH, _STATX_BTIME, answer) != 0:
        return None
    mask, seconds, nanoseconds = _STATX_MASK_AND_BTIME.unpack_from(answer)
    return seconds + nanoseconds / 1e9 if mask & _STATX_BTIME and seconds else None
