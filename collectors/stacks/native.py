"""What a sleeping thread's native stack and futex say, where no Python frame does."""

import os
import struct
from collections.abc import Collection

from gpuwhy.collectors.jobs.procfs import link, read_descriptor_info
from gpuwhy.collectors.stacks.memory_map import library_at
from gpuwhy.collectors.stacks.syscalls import Call

_TOP_BYTES = 512  # of the stack: the C library's frames, and their first few callers
_RUNTIME = ("libc.", "libc-", "libpthread", "libstdc++", "libgcc", "ld-")
_TORCH = ("libtorch_cpu", "libtorch_python", "libc10.")
_LOCKED_WITH_WAITERS = 3  # a PyMutex, from Python 3.13


def is_python_lock(call: Call) -> bool:
    """Python waits on a semaphore, whose value of 0 is followed by its count of waiters.

    C++ waits on a condition variable or a mutex.
    """
    if call.name != "futex" or call.arguments[0] % 8 or call.integer(2):
        return False
    return any(word >> 32 for word in _words(call, call.arguments[0], 1))


def torch_awaits_ranks(call: Call, maps: bytes) -> bool:
    """Whether it sleeps as PyTorch's own code does only for other ranks.

    Gloo waits with the group's timeout. The store waits on its socket, or between tries to connect.
    """
    if call.name == "futex":
        fits = bool(call.arguments[3]) and not is_python_lock(call)
    elif call.name in ("poll", "ppoll", "socket"):
        fits = [_is_blocking_socket(call, one) for one in call.descriptors()] == [True]
    else:  # Python's own sleep is until a time, not for a length
        fits = call.name == "nanosleep" or (call.name == "clock_nanosleep" and not call.integer(1))
    if not fits or b"/libtorch_cpu" not in maps:
        return False
    # Among the return addresses lie stale ones from earlier calls, so the majority decides.
    found = library_at(maps, _words(call, call.stack_pointer, _TOP_BYTES // 8))
    callers = [name for name in found if not name.startswith(_RUNTIME)]
    if call.name == "futex":
        callers = [name for name in callers if name.startswith(_TORCH) or "python" not in name]
    elif call.name == "socket" and not "".join(callers[:1]).startswith(_TORCH):
        return False  # Python's `recv` looks the same in every other way
    return 2 * sum(name.startswith(_TORCH) for name in callers) > len(callers)


def mutex_owner(call: Call) -> int | None:
    """The id of the thread that holds the pthread mutex that it waits for."""
    data = call.memory(call.arguments[0], 16) if call.name == "futex" else b""
    if len(data) < 16 or call.integer(2) != 2:  # locked, and with waiters
        return None
    _, _, owner, users = struct.unpack("iIiI", data)
    return owner if users else None


def rlock_owner(call: Call, threads: Collection[int]) -> int | None:
    """Which of these pthreads holds the `RLock` that it waits for.

    The object's address is on the stack. After its header come its lock, its owner and a count.
    """
    for address in set(_words(call, call.stack_pointer, 2 * _TOP_BYTES // 8)):
        if address % 16 == 0 and len(fields := _words(call, address + 16, 3)) == 3:
            lock, owner, count = fields
            ours = lock in (call.arguments[0], _LOCKED_WITH_WAITERS)
            if ours and owner in threads and count < 1000:
                return owner
    return None


def _words(call: Call, address: int, count: int) -> list[int]:
    data = call.memory(address, 8 * count)
    return memoryview(data[: len(data) // 8 * 8]).cast("Q").tolist()


def _is_blocking_socket(call: Call, descriptor: int) -> bool:
    """One that Python has given a timeout does not block."""
    info = read_descriptor_info(f"{call.task}/fdinfo/{descriptor}")
    is_socket = (link(f"{call.task}/fd/{descriptor}") or "").startswith("socket:")
    return is_socket and info is not None and not info.flags & os.O_NONBLOCK
