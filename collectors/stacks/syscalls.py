"""The system call that /proc shows a sleeping thread in, and what its arguments point to."""

import os
import struct
from contextlib import suppress
from typing import NamedTuple

from gpuwhy.collectors.jobs.procfs import read

_MOST_POLLED = 256  # descriptors
_POINTER = 1 << 16  # nothing is mapped below
_FUTEX_WAITS = (0, 9)  # plain, and with a bit set
FUTEX_COMMAND = 0x7F

# The numbers on x86_64, and on aarch64. Calls that are read alike share a name. `path` and
# `path_at` say which arguments name the file.
_CALLS: dict[str, tuple[tuple[int, ...], tuple[int, ...]]] = {
    "fault": ((-1,), (-1,)),  # in no call
    "restart": ((219,), (128,)),
    "futex": ((202,), (98,)),
    "futex_waitv": ((449,), (449,)),
    "file_lock": ((72, 73), (25, 32)),  # fcntl, flock
    "flush": ((3, 74, 75, 162, 277, 306), (57, 81, 82, 83, 84, 267)),  # close and the syncs
    "connect": ((42,), (203,)),
    "socket": ((44, 45, 46, 47, 299, 307), (206, 207, 211, 212, 243, 269)),  # send, recv
    "accept": ((43, 288), (202, 242)),
    "wait4": ((61,), (260,)),
    "waitid": ((247,), (95,)),
    "pause": ((34,), ()),
    "sigsuspend": ((130,), (133,)),
    "nanosleep": ((35,), (101,)),
    "clock_nanosleep": ((230,), (115,)),
    "poll": ((7,), ()),
    "ppoll": ((271,), (73,)),
    "select": ((23,), ()),
    "pselect": ((270,), (72,)),
    "epoll_wait": ((232, 281), (22,)),
    "epoll_pwait2": ((441,), (441,)),
    "descriptor": (
        (0, 1, 5, 17, 18, 19, 20, 217, 295, 296, 327, 328),
        (61, 63, 64, 65, 66, 67, 68, 69, 70, 80, 286, 287),
    ),
    "path": ((2, 4, 6, 21, 82, 83, 87, 89, 137), (43,)),  # open, stat, rename and so on
    "path_at": ((257, 258, 262, 263, 264, 269, 332, 439), (34, 35, 38, 48, 56, 79, 291, 439)),
}
_COLUMN = {"x86_64": 0, "aarch64": 1}.get(os.uname().machine)
_NAMES = {n: name for name, row in _CALLS.items() if _COLUMN is not None for n in row[_COLUMN]}


class Call(NamedTuple):
    """One thread's system call."""

    task: str  # the thread's folder in /proc
    name: str = ""  # empty while it runs, or in a call that is not listed
    arguments: tuple[int, ...] = (0,) * 6
    stack_pointer: int = 0  # 0 while it runs

    def integer(self, index: int) -> int:
        """An argument that is a C `int`: its register's upper half may hold anything."""
        return (self.arguments[index] + (1 << 31)) % (1 << 32) - (1 << 31)

    def memory(self, address: int, size: int) -> bytes:
        """As much of it as can be read."""
        with suppress(OSError, OverflowError), open(f"{self.task}/mem", "rb", 0) as memory:
            return os.pread(memory.fileno(), size, address)
        return b""

    def descriptors(self) -> list[int]:
        """Those that it waits on."""
        if self.name in ("descriptor", "socket", "connect", "file_lock"):
            return [self.integer(0)]
        if self.name in ("poll", "ppoll"):
            entries = self.memory(self.arguments[0], 8 * min(self.arguments[1], _MOST_POLLED))
            polled = struct.iter_unpack("i4x", entries[: len(entries) // 8 * 8])
            return [descriptor for (descriptor,) in polled if descriptor >= 0]
        if self.name in ("select", "pselect"):
            count = min(max(self.integer(0), 0), 1024)
            sets = (self.memory(at, (count + 7) // 8) for at in self.arguments[1:3] if at)
            masks = [int.from_bytes(one, "little") for one in sets]
            return [n for n in range(count) if any(mask >> n & 1 for mask in masks)]
        if self.name.startswith("epoll"):
            rows = (read(f"{self.task}/fdinfo/{self.integer(0)}", 32 << 10) or b"").split(b"\n")
            return [int(row.split()[1]) for row in rows[:-1] if row.startswith(b"tfd:")]
        return []


def read_call(task: str) -> Call:
    try:
        words = [int(word, 0) for word in (read(f"{task}/syscall") or b"").split()]
        number, *arguments, stack_pointer, _ = words
    except ValueError:  # it runs, has ended, or is not ours to see
        return Call(task)
    call = Call(task, _NAMES.get(number, ""), (*arguments, *(0,) * 6)[:6], stack_pointer)
    return call._replace(name=_restarted(call)) if call.name == "restart" else call


def _restarted(call: Call) -> str:
    """The call that `restart_syscall` goes on with after a stop. Only four are resumed so.

    It keeps their arguments. Where those fit two, the kernel function that it sleeps in decides.
    """
    first, second, _, fourth, *_ = call.arguments
    function = read(f"{call.task}/wchan") or b""
    if b"poll" in function:
        return "poll"
    if first < _POINTER:
        return "clock_nanosleep"
    is_futex = second < 0x200 and second & FUTEX_COMMAND in _FUTEX_WAITS and fourth >= _POINTER
    if is_futex and b"nanosleep" not in function:
        return "futex"
    return "poll" if 0 < second < _POINTER else "nanosleep"
