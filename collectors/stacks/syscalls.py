"""What a sleeping thread waits for, by the system call that /proc shows it in."""

import os
from contextlib import suppress
from typing import NamedTuple

from gpuwhy.collectors.jobs.procfs import link, read
from gpuwhy.model.stacks import Sleep
from gpuwhy.text import printable

_LONGEST_PATH = 240
_AT_FDCWD = -100 & 0xFFFFFFFF
_FIFO_WAITS = (b"pipe", b"fifo", b"wait_for_partner")  # in wchan

# By kind: the numbers on x86_64, and on aarch64. `descriptor`, `path` and `path_at` say which
# arguments name the thing that is waited for.
_CALLS: dict[str, tuple[tuple[int, ...], tuple[int, ...]]] = {
    "lock": ((202, 449), (98, 449)),  # futex, futex_waitv
    "file_lock": ((72, 73), (25, 32)),  # fcntl, flock
    "flush": ((3, 74, 75, 162, 277, 306), (57, 81, 82, 83, 84, 267)),  # close and the syncs
    "socket": ((42, 44, 45, 46, 47), (203, 206, 207, 211, 212)),  # connect, send, recv
    "accept": ((43, 288), (202, 242)),
    "child": ((61, 247), (95, 260)),  # wait4, waitid
    "timer": ((34, 35, 230), (101, 115)),  # pause, the sleeps
    "poll": ((7, 23, 232, 270, 271, 281, 441), (22, 72, 73, 441)),
    "descriptor": ((0, 1, 5, 17, 18, 19, 20, 217), (61, 63, 64, 65, 66, 67, 68, 80)),
    "path": ((2, 4, 6, 21, 82, 83, 87, 89, 137), (43,)),  # open, stat, rename and so on
    "path_at": ((257, 258, 262, 263, 264, 269, 332, 439), (34, 35, 38, 48, 56, 79, 291, 439)),
}
_COLUMN = {"x86_64": 0, "aarch64": 1}.get(os.uname().machine)
_KINDS = {n: kind for kind, row in _CALLS.items() if _COLUMN is not None for n in row[_COLUMN]}
_SELECTS = (23, 270) if _COLUMN == 0 else (72,)
_EPOLLS = (232, 281) if _COLUMN == 0 else (22,)
_LONG_WAIT_MS = 10_000
_PLAIN: dict[str, Sleep] = {
    kind: kind for kind in ("lock", "flush", "socket", "accept", "child", "timer", "poll")
}  # fmt: skip


class Wait(NamedTuple):
    """What a thread sleeps in, and on which file."""

    sleep: Sleep = ""
    file: str = ""
    mount: str = ""


def read_wait(thread: str, state: str) -> Wait:
    """`thread` is its folder in /proc."""
    number, arguments = _call(thread)
    if number is None:
        return Wait()
    kind = _KINDS.get(number)
    if number in _SELECTS and arguments[0] == 0:
        return Wait("timer")  # how Python before 3.11 sleeps
    if number in _EPOLLS and arguments[3] & 0xFFFFFFFF >= _LONG_WAIT_MS:
        return Wait("socket")  # an event loop with no timer due, which only data can wake
    if kind in _PLAIN:
        return Wait(_PLAIN[kind])
    if kind is None:  # a page of a mapped file, if anything; the GPU driver's calls are ioctls
        return Wait("file" if number == -1 and state == "D" else "")
    target = _target(thread, kind, arguments)
    if target.startswith(("socket:", "pipe:")):
        return Wait("socket" if target.startswith("socket:") else "pipe")
    if target.startswith(("/dev/pts/", "/dev/tty")):
        return Wait("terminal")
    if target.startswith(("/dev/nvidia", "anon_inode:")):
        return Wait()
    sleep: Sleep = "file_lock" if kind == "file_lock" else "file"
    if any(name in (read(f"{thread}/wchan") or b"") for name in _FIFO_WAITS):
        sleep = "pipe"
    return Wait(sleep, printable(target, _LONGEST_PATH), _mount_of(thread, target))


def awaits_lock_until_timeout(thread: str) -> bool:
    number, arguments = _call(thread)
    return number is not None and _KINDS.get(number) == "lock" and arguments[3] != 0


def stack_pointer(thread: str) -> int:
    """0 while it runs."""
    arguments = _call(thread)[1]
    return arguments[-2] if arguments else 0


def _call(thread: str) -> tuple[int | None, list[int]]:
    try:
        number, *arguments = (int(word, 0) for word in (read(f"{thread}/syscall") or b"").split())
    except ValueError:  # it runs, has ended, or is not ours to see
        return None, []
    return number, arguments


def _target(thread: str, kind: str, arguments: list[int]) -> str:
    if kind in ("descriptor", "file_lock"):
        return link(f"{thread}/fd/{arguments[0]}") or ""
    folder, address = (_AT_FDCWD, arguments[0]) if kind == "path" else arguments[:2]
    folder &= 0xFFFFFFFF
    base = link(f"{thread}/cwd" if folder == _AT_FDCWD else f"{thread}/fd/{folder}") or ""
    # A file that is not open yet is named only by the call's argument.
    with suppress(OSError, OverflowError), open(f"{thread}/mem", "rb", buffering=0) as memory:
        name = os.pread(memory.fileno(), _LONGEST_PATH, address).partition(b"\0")[0]
        return os.path.normpath(os.path.join(base, os.fsdecode(name)))
    return ""


def _mount_of(thread: str, path: str) -> str:
    """From the table alone: a look at the file itself would block us too."""
    table = os.fsdecode(read(f"{thread}/mounts", 1 << 20) or b"")
    mounts = {row[1]: row[2] for line in table.splitlines() if len(row := line.split()) > 2}
    above = [point for point in mounts if f"{path}/".startswith(point.rstrip("/") + "/")]
    point = max(above, key=len, default="") if path else ""
    return point and printable(f"{point} ({mounts[point]})", _LONGEST_PATH)
