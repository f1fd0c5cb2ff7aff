"""Runs py-spy. It parses other users' memory, so it is a child with limits."""

import json
import os
import re
import shutil
import subprocess
import sysconfig
from functools import lru_cache
from itertools import takewhile
from typing import Any, NamedTuple

from gpuwhy.model.stacks import Frame, Unread
from gpuwhy.text import printable

TIMEOUT_SECONDS = 5
MAX_FRAMES = 32
_INNER_FRAMES = 16  # always kept; beyond them, the user's own and a loader worker's loop
_LONGEST_PATH = 240
_LONGEST_NAME = 80
_ATTEMPTS = 3  # a read that does not pause the job can tear
# 256 MiB of memory, 5 s of CPU, no core file, and 8 MiB of output.
_LIMITED = (
    'ulimit -d 262144 && ulimit -t 5 && ulimit -c 0 && timeout -s KILL "$@" 2>&1 | head -c 8388608'
)
# Never --locals, as values hold secrets; never without --nonblocking, which pauses the job.
_DUMP = ("dump", "--json", "--nonblocking", "--full-filenames", "--pid")
_REASONS: dict[Unread, re.Pattern[bytes]] = {
    "no_permission": re.compile(rb"(?i)permission denied|not permitted"),
    "too_new": re.compile(rb"(?i)unsupported version"),
    "not_python": re.compile(rb"(?i)failed to find python version"),
}


class PythonThread(NamedTuple):
    """One Python thread."""

    name: str
    id: int | None  # as the process knows it, which differs in a container
    holds_gil: bool
    frames: tuple[Frame, ...]
    address: int = 0  # of its pthread
    outermost: tuple[Frame, ...] = ()  # its first two calls, which `frames` may leave out


class Unreadable(Exception):
    """py-spy gave no stacks."""

    def __init__(self, reason: Unread) -> None:
        self.reason = reason


def dump(pid: int) -> list[PythonThread]:
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)])
    if not (program := shutil.which("py-spy", path=path)):
        raise Unreadable("no_py_spy")
    for _ in range(_ATTEMPTS):
        if not (output := _run([program, *_DUMP, str(pid)])):
            break
        try:
            return [_thread(thread) for thread in json.loads(output)]
        except (ValueError, LookupError, TypeError):
            for reason, pattern in _REASONS.items():
                if pattern.search(output[:4096]):
                    raise Unreadable(reason) from None
    raise Unreadable("failed")


def _run(command: list[str]) -> bytes:
    """Empty if it was killed for taking too long."""
    try:
        return subprocess.run(
            ["/bin/sh", "-c", _LIMITED, "py-spy", str(TIMEOUT_SECONDS), *command],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={"PATH": os.defpath},
            timeout=TIMEOUT_SECONDS + 1,  # even SIGKILL waits for a page on a dead mount
            check=False,
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        return b""


def _thread(given: dict[str, Any]) -> PythonThread:
    every = (_frame(f["filename"], f["line"], f["name"]) for f in given["frames"])
    # A forked child still has its parent's stack beneath its own.
    frames = list(takewhile(lambda frame: not _starts_a_child(frame), every))
    if len(frames) > 1 and frames[-1].file == "<string>" and "/multiprocessing/" in frames[-2].file:
        frames.pop()  # the `python -c` of its resource tracker or fork server is not the user's
    outer = [f for f in frames[_INNER_FRAMES:] if f.package is None or f.function == "_worker_loop"]
    del outer[MAX_FRAMES - _INNER_FRAMES - 1 : -1]  # the last is the script's line, or the cell's
    kept = tuple(frames[:_INNER_FRAMES] + outer)
    name, address = given["thread_name"] or "", given.get("thread_id", 0)
    return PythonThread(
        name, given["os_thread_id"], given["owns_gil"], kept, address, tuple(frames[-2:])
    )


def _starts_a_child(frame: Frame) -> bool:
    return frame.function == "_bootstrap" and frame.file.endswith("/multiprocessing/process.py")


@lru_cache(maxsize=1024)  # samples repeat themselves, and the history keeps many
def _frame(path: str, line: int, name: str) -> Frame:
    if len(path) > _LONGEST_PATH:
        path = "…" + path[1 - _LONGEST_PATH :]  # the end names the file
    # Without its class, as tracebacks and older Pythons name it.
    function = printable(name.rpartition(".")[2], _LONGEST_NAME)
    return Frame(printable(path, _LONGEST_PATH), int(line), function)
