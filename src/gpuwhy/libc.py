"""Calls of Linux that conda's Pythons lack, as they are built against an old C library."""

import ctypes
import os
from typing import IO

_LIBC = ctypes.CDLL(None, use_errno=True)
_SYS_PIDFD_OPEN = 434  # on x86, Arm and POWER alike
_MFD_CLOEXEC = 1


def pidfd_open(pid: int) -> int:
    return _descriptor(_LIBC.syscall(*map(ctypes.c_long, (_SYS_PIDFD_OPEN, pid, 0))))


def memory_file(name: str) -> IO[bytes]:
    """On no disk, so it can hold a secret, and works when the disk is full."""
    return open(_descriptor(_LIBC.memfd_create(name.encode(), _MFD_CLOEXEC)), "w+b")


def _descriptor(result: int) -> int:
    if result < 0:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    return result
