"""Runs py-spy. It parses other users' memory, so it is a child with limits."""

import json
import math
import os
import re
import select
import shutil
import subprocess
import sysconfig
import time
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from functools import lru_cache
from itertools import takewhile
from typing import Any, NamedTuple

from gpuwhy.model.stacks import Frame, Unread
from gpuwhy.text import printable

TIMEOUT_SECONDS = 5
_CORE_SECONDS = 120
MAX_FRAMES = 32
_INNER_FRAMES = 16  # always kept; beyond them, the user's own and a loader worker's loop
_LONGEST_PATH = 240
_LONGEST_NAME = 80
_ATTEMPTS = 3  # a read that does not pause the job can tear
_MOST_OUTPUT = 8 << 20
_MOST_KIB = 256 << 10  # and the size of a core file, all of which it reads into memory
# That memory, some seconds of CPU, and no core file. The shell sends it each signal that we
# name, and kills it when its input ends: also when we are killed ourselves.
_LIMITED = """ulimit -d "$KIB" && ulimit -t "$0" && ulimit -c 0 || exit
trap '' INT; "$@" & exec >&- 2>&-
while read -r name; do kill -s "$name" $!; done; kill -s KILL $!; wait"""
_DYING_SECONDS = 0.1  # even SIGKILL waits for a page on a dead mount
# Never --locals, as values hold secrets; never without --nonblocking, which pauses the job.
_OPTIONS = ("--nonblocking", "--full-filenames")
_RECORD = ("record", "--idle", "--format", "speedscope", "--output", "/dev/stdout")
_RECORDED = re.compile(rb"^(\{.*\})\n.* Errors: (\d+)$", re.MULTILINE)
_THREAD_ID = re.compile(r"Thread (0x[0-9A-F]+|\d+)")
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


class Recorded(NamedTuple):
    """A process's samples. Each is a stack, outermost first."""

    threads: dict[int, list[tuple[Frame, ...]]]  # by `PythonThread.id`, or without one `address`
    torn: int = 0  # samples that were lost because a stack changed while it was read


class _Run:
    """A py-spy under way. It must be closed."""

    def __init__(self, target: int | str, arguments: Sequence[str], seconds: float) -> None:
        """`target` is a PID, or the path of a core file."""
        path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)])
        if not (program := shutil.which("py-spy", path=path)):
            raise Unreadable("no_py_spy")
        option = "--pid" if isinstance(target, int) else "--core"
        command = [program, *arguments, *_OPTIONS, option, str(target)]
        kib = _MOST_KIB + (0 if isinstance(target, int) else os.path.getsize(target) >> 10)
        self.output, self.ended = b"", False
        try:
            self._shell = subprocess.Popen(
                ["/bin/sh", "-c", _LIMITED, str(math.ceil(seconds)), *command],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env={"PATH": os.defpath, "KIB": str(kib)},
            )
        except OSError:
            raise Unreadable("failed") from None
        assert self._shell.stdin and self._shell.stdout
        self._signals, self._pipe = self._shell.stdin, self._shell.stdout
        self._poller = select.poll()
        self._poller.register(self._pipe)

    def read(self, deadline: float = 0) -> None:
        """Until it ends, or has nothing more to say by `deadline`."""
        while not self.ended and self._poller.poll(max(deadline - time.monotonic(), 0) * 1000):
            self.output += (more := self._pipe.read(1 << 20))
            if not more or len(self.output) > _MOST_OUTPUT:
                self.close()

    def interrupt(self) -> None:
        with suppress(OSError, ValueError):  # it has ended
            self._signals.write(b"INT\n")

    def close(self) -> None:
        self.ended = True
        self._signals.close()
        self._pipe.close()
        with suppress(subprocess.TimeoutExpired):
            self._shell.wait(_DYING_SECONDS)

    def reason(self) -> Unread:
        if len(self.output) > _MOST_OUTPUT and self.output.startswith(b"["):
            return "many_threads"  # it could read them, and we cut it short
        found = (reason for reason, said in _REASONS.items() if said.search(self.output[:4096]))
        return next(found, "failed")


class Recording(_Run):
    """Samples at random moments, `rate` times a second on average, until it is interrupted."""

    def __init__(self, pid: int, rate: int, seconds: float) -> None:
        super().__init__(pid, [*_RECORD, "--rate", str(rate)], seconds + TIMEOUT_SECONDS)

    def result(self) -> Recorded:
        try:
            ((text, torn),) = _RECORDED.findall(self.output)
            given = json.loads(text)
            frames = [_frame(f["file"], f["line"], f["name"]) for f in given["shared"]["frames"]]
            is_child = any(_starts_a_child(frame) or frame.file == "<string>" for frame in frames)
            threads = {}
            for thread in given["profiles"]:
                paths = [tuple(map(frames.__getitem__, sample)) for sample in thread["samples"]]
                if is_child:
                    paths = [tuple(_its_own(path[::-1])[::-1]) for path in paths]
                threads[int(_THREAD_ID.findall(thread["name"])[0], 0)] = paths
        except (ValueError, LookupError, TypeError):
            raise Unreadable(self.reason()) from None
        return Recorded(threads, int(torn))


def dump(pid: int) -> list[PythonThread]:
    for _ in range(_ATTEMPTS):
        with closing(_Run(pid, ["dump", "--json"], TIMEOUT_SECONDS)) as run:
            run.read(time.monotonic() + TIMEOUT_SECONDS)
            if not run.ended:
                raise Unreadable("timed_out")
        try:
            return [_thread(thread) for thread in json.loads(run.output)]
        except (ValueError, LookupError, TypeError):
            if run.reason() != "failed" or not run.output:
                break
    raise Unreadable(run.reason())


def dump_core(path: str) -> list[PythonThread]:
    with closing(_Run(os.path.abspath(path), ["dump", "--json"], _CORE_SECONDS)) as run:
        run.read(time.monotonic() + _CORE_SECONDS)
    try:
        return [_thread(thread) for thread in json.loads(run.output)]
    except (ValueError, LookupError, TypeError):
        raise Unreadable(run.reason()) from None


def _thread(given: dict[str, Any]) -> PythonThread:
    frames = _its_own(_frame(f["filename"], f["line"], f["name"]) for f in given["frames"])
    outer = [f for f in frames[_INNER_FRAMES:] if f.package is None or f.function == "_worker_loop"]
    del outer[MAX_FRAMES - _INNER_FRAMES - 1 : -1]  # the last is the script's line, or the cell's
    kept = tuple(frames[:_INNER_FRAMES] + outer)
    name, address = given["thread_name"] or "", given.get("thread_id", 0)
    return PythonThread(
        name, given["os_thread_id"], given["owns_gil"], kept, address, tuple(frames[-2:])
    )


def _its_own(every: Iterable[Frame]) -> list[Frame]:
    """A forked child still has its parent's stack beneath its own. Innermost first."""
    frames = list(takewhile(lambda frame: not _starts_a_child(frame), every))
    if len(frames) > 1 and frames[-1].file == "<string>" and "/multiprocessing/" in frames[-2].file:
        frames.pop()  # the `python -c` of its resource tracker or fork server is not the user's
    return frames


def _starts_a_child(frame: Frame) -> bool:
    return frame.function == "_bootstrap" and frame.file.endswith("/multiprocessing/process.py")


@lru_cache(maxsize=1024)  # samples repeat themselves, and the history keeps many
def _frame(path: str, line: int, name: str) -> Frame:
    if len(path) > _LONGEST_PATH:
        path = "…" + path[1 - _LONGEST_PATH :]  # the end names the file
    # Without its class, as tracebacks and older Pythons name it.
    function = printable(name.rpartition(".")[2], _LONGEST_NAME)
    return Frame(printable(path, _LONGEST_PATH), int(line), function)
