"""Where Python processes stand."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import takewhile
from typing import Literal

_PACKAGE = re.compile(r".*/(?:site|dist)-packages/([^/.]+)")
_STANDARD = re.compile(r"^<(?!stdin>|ipython)|/lib(?:64)?/python\d[\d.]*t?/|/usr/local/lib/python")
_INSTALLED = re.compile(r".*(/(?:site|dist)-packages/.*)|.*(/lib(?:64)?/python\d.*)|^(<.*)")
# Code that torch generates, the launchers' console scripts, and the Cython in compiled packages.
_GENERATED = re.compile(r"/torchinductor_|/\.triton/|/bin/[\w-]+$|^\w+/.*\.(?:pyx|px[id])$")
_PYTHON_C = ("<string>", "<module>")


@lru_cache(maxsize=4096)
def _package(file: str) -> str | None:
    if installed := _PACKAGE.match(file):
        return installed[1]
    return "stdlib" if _STANDARD.search(file) or _GENERATED.search(file) else None


@dataclass(frozen=True, slots=True)
class Frame:
    """One line of code on a stack."""

    file: str
    line: int
    function: str

    @property
    def package(self) -> str | None:
        """The installed package that it is in; `stdlib`; or None for the user's own code."""
        return _package(self.file)

    @property
    def place(self) -> str:
        """`data.py:88`."""
        return f"{self.file.rpartition('/')[2]}:{self.line}"

    def without_folders(self) -> "Frame":
        """With only as much of its path as says whose code it is."""
        if self.package is None:
            return Frame(self.file.rpartition("/")[2], self.line, self.function)
        inner = _INSTALLED.search(self.file)
        return Frame(
            "".join(inner.groups("")) if inner else "<generated>", self.line, self.function
        )

    def __str__(self) -> str:
        return f"{self.place} (`{self.function}`)" if self.function else self.place


# What a thread sleeps in, by its system call. Empty while it runs, or where that is not known.
Sleep = Literal[
    "", "lock", "file_lock", "file", "flush", "pipe", "socket", "accept", "terminal", "child",
    "timer", "poll",
]  # fmt: skip
# Why a thread is taken for the awaited one: it is joined or has the future's task; it holds the
# lock; or it is the likeliest to wake the other.
Role = Literal["joined", "holder", "likely"]
# Why a process has no frames.
Unread = Literal[
    "", "not_python", "no_permission", "too_new", "no_py_spy", "namespace", "free_threaded",
    "replaced", "many_threads", "timed_out", "failed",
]  # fmt: skip


@dataclass(frozen=True, slots=True)
class AwaitedThread:
    """The thread that a process's own waits for. Its fields are as those of `ProcessStack`."""

    frames: tuple[Frame, ...] = ()
    sleep: Sleep = ""
    wakeups: int = 0
    role: Role = "joined"
    file: str = ""
    mount: str = ""
    deadline: float | None = None
    timeout: float | None = None
    peers: tuple[int, ...] = ()
    remote: bool = False
    cpu_seconds: float = 0.0


@dataclass(frozen=True, slots=True)
class ProcessStack:
    """The thread that does a process's work, at one moment."""

    pid: int
    worker: int  # the PID of the job's process that this is, descends from, or is a peer of
    frames: tuple[Frame, ...] = ()  # innermost first
    unread: Unread = ""
    program: str = ""  # of a child that is not Python
    state: str = ""  # as /proc gives it: R, S, D, T and so on
    sleep: Sleep = ""
    file: str = ""  # that it sleeps on
    mount: str = ""  # where that file is, and of what kind
    deadline: float | None = None  # monotonic: when its sleep ends at the latest
    timeout: float | None = None  # the sleep's length, where only that can be read; 0 if unknown
    # The PIDs that could wake it: the child, the other end of its pipe or local socket, or the
    # holder of its file lock. The same sample has each. Its own, if it alone has both ends.
    peers: tuple[int, ...] = ()
    remote: bool = False  # its socket leads to another host
    holds_gil: bool = False  # so it runs Python, not a library's native code
    others_run: bool = False  # another Python thread is at work, and is no monitor or logger
    others_listen: bool = False  # another Python thread awaits requests
    thread: AwaitedThread | None = None
    uses_mpi: bool = False
    gloo_waits: bool = False  # for other ranks: in Gloo, a request's `wait()` or the store
    ran_backward: bool = False  # it has made a backward pass, at some time
    # Counters since the process began. Unless it is a worker, they cover all of its threads, and
    # `cpu_seconds` and `io_bytes` its descendants too.
    cpu_seconds: float = 0.0  # of this thread
    wakeups: int = 0  # of this thread
    io_bytes: int = 0  # read and written by the process, in any way but recv and send
    count: int = 1  # in a profile, how many samples were like this
    position: int = 0  # in a profile, its place in the order in which the code is written
    feeds: bool = False  # in a profile: `pid` is a thread, which fills the worker's queue


@dataclass(frozen=True, slots=True)
class JobStacks:
    """One sample of a job's processes, or a profile: many samples, within a few steps."""

    time: float  # monotonic, when it was asked for
    processes: tuple[ProcessStack, ...]
    seconds: float = 0.0  # for which a profile ran


@dataclass(frozen=True, slots=True)
class StackRequest:
    """The diagnosis has a question about a job. Nothing else makes the agent sample."""

    job_id: str
    due: float  # monotonic; an answer from then on will do
    children_of: tuple[int, ...] = ()  # the workers whose children matter too, in one sample
    profile_seconds: float = 0.0  # 0 for one sample
    routine: bool = False  # a healthy job's profile, which yields to the others


@dataclass(frozen=True, slots=True)
class StackGroup:
    """Processes of one job that stand on the same stack."""

    ranks: tuple[int, ...]
    pids: tuple[int, ...]
    waiting: bool  # for other ranks
    frames: tuple[Frame, ...]  # innermost first


def callees(frames: Iterable[Frame]) -> list[Frame]:
    """What the user's deepest line has called."""
    return list(takewhile(lambda frame: frame.package is not None, frames))


def own_frame(frames: Sequence[Frame]) -> Frame | None:
    """The deepest frame of the user's own code. `frames` are innermost first.

    A job may be wholly a library's, such as a framework's command line; then that stands in.
    """
    own = (frame for frame in frames if frame.package is None)
    borrowed = (frame for frame in frames if frame.package not in ("stdlib", "torch"))
    # Dataclasses and multiprocessing make code from a string too, but only `python -c` a script.
    typed = (frame for frame in frames[-1:] if (frame.file, frame.function) == _PYTHON_C)
    in_a_child = any("/multiprocessing/" in frame.file for frame in frames)
    return next(own, None) or next(borrowed, None) or (None if in_a_child else next(typed, None))
