"""What a sleeping thread waits for, and until when."""

import os
import time
from typing import NamedTuple

from gpuwhy.collectors.jobs.procfs import link, read
from gpuwhy.collectors.stacks.deadlines import read_ending
from gpuwhy.collectors.stacks.memory_map import in_interpreter, read_maps
from gpuwhy.collectors.stacks.syscalls import Call
from gpuwhy.model.stacks import Sleep
from gpuwhy.text import printable

_LONGEST_PATH = 240
_AT_FDCWD = -100
_FIFO_WAITS = (b"pipe", b"fifo", b"wait_for_partner")  # in wchan
_LONG_WAIT = 10.0  # seconds
_LONGEST_SWITCH_INTERVAL = 0.1  # Python's default is 5 ms
_SLEEPS: dict[Sleep, tuple[str, ...]] = {
    "lock": ("futex", "futex_waitv"),
    "flush": ("flush",),
    "socket": ("connect", "socket"),
    "accept": ("accept",),
    "child": ("wait4", "waitid", "sigsuspend"),  # the last in shells and in `timeout`
    "timer": ("pause", "nanosleep", "clock_nanosleep"),
    "poll": ("poll", "ppoll", "select", "pselect", "epoll_wait", "epoll_pwait2"),
}
_SLEEP_OF = {name: sleep for sleep, names in _SLEEPS.items() for name in names}


class Wait(NamedTuple):
    """As in `ProcessStack`."""

    sleep: Sleep = ""
    file: str = ""
    mount: str = ""
    deadline: float | None = None
    timeout: float | None = None


def read_wait(call: Call, state: str) -> Wait:
    if call.name not in _SLEEP_OF:
        return _on_a_file(call, state)
    sleep, (deadline, timeout) = _SLEEP_OF[call.name], read_ending(call)
    if call.name.startswith("epoll"):
        if timeout is None or timeout >= _LONG_WAIT:
            sleep = "socket"  # an event loop with no timer due, which only data can wake
    elif sleep == "poll" and not call.integer(0 if "select" in call.name else 1):
        sleep = "timer"  # on no descriptor: how Python before 3.11 sleeps
    elif sleep == "lock" and deadline is not None and _awaits_gil(call, deadline):
        sleep = ""
    return Wait(sleep, deadline=deadline, timeout=timeout)


def named_file(call: Call) -> str:
    """The path of the file that it works on, or what the descriptor's link says."""
    if call.name in ("descriptor", "file_lock"):
        return link(f"{call.task}/fd/{call.integer(0)}") or ""
    at = call.name == "path_at"
    folder = call.integer(0) if at else _AT_FDCWD
    base = link(f"{call.task}/cwd" if folder == _AT_FDCWD else f"{call.task}/fd/{folder}") or ""
    # A file that is not open yet is named only by the call's argument.
    name = call.memory(call.arguments[at], _LONGEST_PATH)
    path = os.path.join(base, os.fsdecode(name.partition(b"\0")[0]))
    return os.path.normpath(path) if name else ""


def _awaits_gil(call: Call, deadline: float) -> bool:
    """The GIL is part of the interpreter's own data, whereas Python's locks are on the heap."""
    soon = deadline - time.monotonic() < _LONGEST_SWITCH_INTERVAL
    return soon and in_interpreter(read_maps(call.task), call.arguments[0])


def _on_a_file(call: Call, state: str) -> Wait:
    if call.name in ("", "fault"):  # a mapped file, if anything; the GPU driver's calls are ioctls
        return Wait("file" if call.name and state == "D" else "")
    target = named_file(call)
    if target.startswith(("socket:", "pipe:")):
        return Wait("socket" if target.startswith("socket:") else "pipe")
    if target.startswith(("/dev/pts/", "/dev/tty")):
        return Wait("terminal")
    if target.startswith(("/dev/nvidia", "anon_inode:")):
        return Wait()
    sleep: Sleep = "file_lock" if call.name == "file_lock" else "file"
    if any(name in (read(f"{call.task}/wchan") or b"") for name in _FIFO_WAITS):
        sleep = "pipe"
    return Wait(sleep, printable(target, _LONGEST_PATH), _mount_of(call.task, target))


def _mount_of(task: str, path: str) -> str:
    """From the table alone: a look at the file itself would block us too."""
    table = os.fsdecode(read(f"{task}/mounts", 1 << 20) or b"")
    mounts = {row[1]: row[2] for line in table.splitlines() if len(row := line.split()) > 2}
    above = [point for point in mounts if f"{path}/".startswith(point.rstrip("/") + "/")]
    point = max(above, key=len, default="") if path else ""
    return point and printable(f"{point} ({mounts[point]})", _LONGEST_PATH)
