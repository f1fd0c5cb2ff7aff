"""When a sleep ends by itself, from its system call's timeout."""

import signal
import struct
import time
from typing import NamedTuple

from gpuwhy.collectors.jobs.procfs import number, read
from gpuwhy.collectors.stacks.syscalls import FUTEX_COMMAND, Call

_TIMER_ABSTIME, _FUTEX_CLOCK_REALTIME = 1, 0x100
_FUTEX_WAIT, _FUTEX_LOCK_PI = 0, 6
_MILLISECONDS = {"poll": 2, "epoll_wait": 3}  # which argument is the length
_LENGTHS = {"nanosleep": 0, "ppoll": 2, "select": 4, "pselect": 4, "epoll_pwait2": 3}
# The clocks that a time namespace shifts, and how `timens_offsets` names them.
_SHIFTED = {time.CLOCK_MONOTONIC: (b"monotonic", b"1"), time.CLOCK_BOOTTIME: (b"boottime", b"7")}


class Ending(NamedTuple):
    """As in `ProcessStack`."""

    deadline: float | None = None
    timeout: float | None = None


_NEVER, _SOME_TIME = Ending(), Ending(timeout=0.0)


def read_ending(call: Call) -> Ending:
    name, arguments = call.name, call.arguments
    if name in _MILLISECONDS:
        length = call.integer(_MILLISECONDS[name])
        return Ending(timeout=length / 1000) if length >= 0 else _NEVER
    if name == "pause" or (name == "ppoll" and not any(arguments[1:3])):  # Arm's pause
        caught = number(read(f"{call.task}/status", 64 << 10), b"SigCgt", 16) or 0
        return _SOME_TIME if caught >> (signal.SIGALRM - 1) & 1 else _NEVER
    if name in _LENGTHS:
        return _ending(call, arguments[_LENGTHS[name]])
    if name == "clock_nanosleep":
        return _ending(call, arguments[2], arguments[0] if arguments[1] & _TIMER_ABSTIME else None)
    if name == "futex_waitv":
        return _ending(call, arguments[3], call.integer(4))
    if name == "futex":
        command = arguments[1] & FUTEX_COMMAND
        real = arguments[1] & _FUTEX_CLOCK_REALTIME or command == _FUTEX_LOCK_PI
        clock = time.CLOCK_REALTIME if real else time.CLOCK_MONOTONIC
        return _ending(call, arguments[3], None if command == _FUTEX_WAIT else clock)
    return _NEVER


def _ending(call: Call, address: int, clock: int | None = None) -> Ending:
    """`address` holds a time on `clock`, or without one a length."""
    if not address:
        return _NEVER
    parts = 10**6 if call.name == "select" else 10**9
    try:
        whole, part = struct.unpack("qq", call.memory(address, 16))
    except struct.error:
        return _SOME_TIME
    if whole < 0 or not 0 <= part < parts:  # it has woken, and the memory is used again
        return _SOME_TIME
    seconds = whole + part / parts
    if clock is None:
        return Ending(timeout=seconds)
    if clock in _SHIFTED:
        seconds += _shift("/proc/self", clock) - _shift(f"{call.task}/../..", clock)
    elif clock != time.CLOCK_REALTIME:
        return _SOME_TIME
    if clock != time.CLOCK_MONOTONIC:
        seconds += time.monotonic() - time.clock_gettime(clock)
    return Ending(deadline=seconds)


def _shift(process: str, clock: int) -> float:
    rows = map(bytes.split, (read(f"{process}/timens_offsets") or b"").splitlines())
    return sum(int(row[1]) + int(row[2]) / 1e9 for row in rows if row[0] in _SHIFTED[clock])
