"""A process's threads: py-spy's frames joined with what /proc says, and what each is there for."""

import os
import re
import sys
import time
from collections.abc import Sequence
from functools import cached_property

from gpuwhy.collectors.jobs.procfs import (
    TICKS_PER_SECOND,
    Stat,
    field,
    number,
    numbers,
    read,
    read_stat,
)
from gpuwhy.collectors.stacks.pyspy import PythonThread
from gpuwhy.collectors.stacks.syscalls import Call, read_call
from gpuwhy.collectors.stacks.waits import Wait, read_wait
from gpuwhy.model.stacks import Frame, callees

_STATUS_BYTES = 64 << 10
_ID_OFFSET = 720 if os.uname().machine == "x86_64" else 208  # in glibc's `struct pthread`
_SERVER_PACKAGES = ("uvicorn", "hypercorn", "waitress", "gradio")
_BACKGROUND_CODE = re.compile(
    r"-packages/(tqdm/_monitor|rich/live|wandb|tensorboardX?|mlflow|comet_ml|neptune\w*|clearml|aim"
    r"|swanlab|sentry_sdk|opentelemetry|prometheus_client|codecarbon|loguru|ipykernel|IPython"
    r"|debugpy)\b|/multiprocessing/(queues|resource_sharer)\.py$|/logging/handlers\.py$"
)
_BACKGROUND_NAME = re.compile(r"beat|monitor|watchdog|alive|telemetry|progress|spinner")
# Real work has such names too, so these count only for a thread that mostly sleeps.
_LIGHT_NAME = re.compile(
    r"(?<![a-z])(log(s|ger|ging)?|ping(er)?|tick(er)?|stats|status|report(er)?|print)(?![a-z])"
)
_LIGHT_CORES = 0.05


class Thread:
    """One thread. What /proc says of it is read when it is first needed, and once."""

    def __init__(self, process: str, host_id: int, python: PythonThread | None = None) -> None:
        self._tasks, self.host_id = f"{process}/task", host_id
        python = python or PythonThread("", None, False, ())
        self.name, self.frames = python.name, python.frames
        self.holds_gil, self.address = python.holds_gil, python.address

    @cached_property
    def call(self) -> Call:
        return read_call(f"{self._tasks}/{self.host_id}")

    @cached_property
    def wait(self) -> Wait:
        return read_wait(self.call, self.state)

    @cached_property
    def wakeups(self) -> int:
        status = read(f"{self._tasks}/{self.host_id}/status", _STATUS_BYTES)
        return number(status, b"voluntary_ctxt_switches") or 0

    @property
    def state(self) -> str:
        return self._stat.state if self._stat else ""

    @property
    def runs(self) -> bool:
        return self.holds_gil or self.state == "R"

    @property
    def cpu_seconds(self) -> float:
        return self._stat.own_ticks / TICKS_PER_SECOND if self._stat else 0.0

    @property
    def age(self) -> float:
        started = self._stat.started / TICKS_PER_SECOND if self._stat else float("inf")
        return max(time.clock_gettime(time.CLOCK_BOOTTIME) - started, 0.0)

    def is_in(self, package: str | None) -> bool:
        """None is the user's own code."""
        return any(frame.package == package for frame in self.frames)

    def has(self, file: str, *functions: str) -> bool:
        """Whether a frame's path has this in it, and its function is one of these, if any."""
        return _any_of(self.frames, file, functions)

    def calls(self, file: str, *functions: str) -> bool:
        """The same, among what the user's deepest line has called."""
        return _any_of(callees(self.frames), file, functions)

    @property
    def listens(self) -> bool:
        if self.has("/multiprocessing/"):
            return False  # it hands out tensors' descriptors
        return any(
            frame.package in _SERVER_PACKAGES
            or (frame.package == "stdlib" and frame.function in ("accept", "serve_forever"))
            for frame in self.frames
        )

    @cached_property
    def in_background(self) -> bool:
        """A heartbeat, a monitor or a logger: it goes on whether or not the job does."""
        own = [frame for frame in self.frames if frame.package is None]
        # These libraries also wrap the user's threads, or run a sweep's trainer in their own.
        if not own and any(_BACKGROUND_CODE.search(frame.file) for frame in self.frames):
            return True
        names = f"{self.name} {own[-1].function if own else ''}".lower()
        light = _LIGHT_NAME.search(names) and self.cpu_seconds <= _LIGHT_CORES * self.age
        return bool(_BACKGROUND_NAME.search(names) or light)

    @property
    def has_a_timer(self) -> bool:
        return self.wait.deadline is not None or self.wait.timeout is not None

    @cached_property
    def _stat(self) -> Stat | None:
        return read_stat(self._tasks, self.host_id)


class Threads:
    """All of one process's. Without `dumped`, only the main thread and no frames."""

    def __init__(self, folder: str, pid: int, dumped: Sequence[PythonThread] = ()) -> None:
        self._folder, self._pid = folder, pid
        if len(dumped) < 2:
            self.main = Thread(folder, pid, *dumped)
            self.others: list[Thread] = []  # the youngest first
            return
        ids = {one: self._host_ids.get(one.id or self._id_in_memory(one), 0) for one in dumped}
        by_id = (one for one in dumped if ids[one] == pid)
        by_name = (one for one in dumped if one.name == "MainThread")
        main = next(by_id, None) or next(by_name, dumped[-1])
        self.main = Thread(folder, pid, main)
        self.others = [Thread(folder, ids[t], t) for t in dumped if t is not main and t.frames]

    @property
    def python(self) -> list[Thread]:
        return [*self.others, self.main]

    def every(self) -> list[Thread]:
        """With those that Python does not know."""
        known = {thread.host_id: thread for thread in self.python}
        return [known.get(task) or Thread(self._folder, task) for task in self._tasks]

    def named(self, name: str) -> list[Thread]:
        """By the name that the kernel has."""
        return [Thread(self._folder, task) for task, one in self._names.items() if one == name]

    def by_own_id(self, own_id: int) -> Thread | None:
        host_id = self._host_ids.get(own_id)
        return next((thread for thread in self.every() if thread.host_id == host_id), None)

    @cached_property
    def _tasks(self) -> list[int]:
        return numbers(f"{self._folder}/task")

    @cached_property
    def _names(self) -> dict[int, str]:
        names = {task: read(f"{self._folder}/task/{task}/comm") or b"" for task in self._tasks}
        return {task: os.fsdecode(name).rstrip("\n") for task, name in names.items()}

    @cached_property
    def _host_ids(self) -> dict[int, int]:
        """Each thread's id here, by the id that it has in its container."""
        if len(field(read(f"{self._folder}/status", _STATUS_BYTES), b"NSpid")) < 2:
            return {task: task for task in self._tasks}
        files = (read(f"{self._folder}/task/{task}/status", _STATUS_BYTES) for task in self._tasks)
        nested = (field(status, b"NSpid") for status in files)
        return {int(ids[-1]): int(ids[0]) for ids in nested if ids}

    def _id_in_memory(self, thread: PythonThread) -> int:
        """Before Python 3.11, py-spy knows no thread's id unless it pauses the process."""
        memory = Call(f"{self._folder}/task/{self._pid}").memory(thread.address + _ID_OFFSET, 4)
        return int.from_bytes(memory, sys.byteorder)


def _any_of(frames: Sequence[Frame], file: str, functions: Sequence[str]) -> bool:
    return any(file in f.file and (not functions or f.function in functions) for f in frames)
