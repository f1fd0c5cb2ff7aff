"""The process's own limits, for an agent or a hub."""

import ctypes
import resource
from contextlib import suppress

_M_ARENA_MAX = -8
_ENOUGH_DESCRIPTORS = 16384  # each followed log holds one, and so does each request of a hub


def set_limits() -> None:
    with suppress(AttributeError):  # glibc would keep a heap for each of the agent's threads
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(OSError, ValueError):
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (max(soft, min(hard, _ENOUGH_DESCRIPTORS)), hard)
        )
