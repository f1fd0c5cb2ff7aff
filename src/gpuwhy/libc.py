"""Calls of Linux that Python lacks, or conda's does, as it is built against an old C library."""

import ctypes
import os
from typing import IO

_LIBC = ctypes.CDLL(None, use_errno=True)
_SYS_PIDFD_OPEN = 434  # on x86, Arm and POWER alike
_MFD_CLOEXEC = 1
_CAPABILITY_VERSION_3, _CAP_NET_ADMIN = 0x20080522, 12


def pidfd_open(pid: int) -> int:
    return _checked(_LIBC.syscall(*map(ctypes.c_long, (_SYS_PIDFD_OPEN, pid, 0))))


def memory_file(name: str) -> IO[bytes]:
    """On no disk, so it can hold a secret, and works when the disk is full."""
    return open(_checked(_LIBC.memfd_create(name.encode(), _MFD_CLOEXEC)), "w+b")


def tee(source: int, destination: int, most: int) -> int:
    """Copies bytes from one pipe to another, and leaves them in the first. Returns how many."""
    return _checked(_LIBC.tee(source, destination, ctypes.c_size_t(most), 0))


def drop_net_admin() -> None:
    """From this thread, and so from the threads and programs that it starts from here on."""
    header = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3, 0)
    sets = (ctypes.c_uint32 * 6)()  # effective, permitted and inheritable; then their upper halves
    _checked(_LIBC.capget(header, sets))
    if sets[1] >> _CAP_NET_ADMIN & 1:
        for index in range(3):
            sets[index] &= ~(1 << _CAP_NET_ADMIN)
        _checked(_LIBC.capset(header, sets))


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    return result
