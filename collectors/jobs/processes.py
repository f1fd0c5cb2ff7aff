"""What is fixed about a process, and who is whose parent."""

import pwd
import re
import time
from collections.abc import Iterator, Mapping
from functools import cached_property, lru_cache
from typing import NamedTuple

import psutil

from gpuwhy.collectors.jobs import environment
from gpuwhy.collectors.jobs.containers import CGROUP_BYTES, Container, parse_container
from gpuwhy.collectors.jobs.live_environment import read_live_environment
from gpuwhy.collectors.jobs.procfs import (
    TICKS_PER_SECOND,
    UNREADABLE,
    Stat,
    field,
    link,
    numbers,
    psutil_process,
    read,
    read_stat,
)

MAX_ANCESTORS = 32
SHELLS = frozenset({"ash", "bash", "csh", "dash", "fish", "ksh", "sh", "tcsh", "zsh"})
_SPAWNED = "multiprocessing"
_PYTHON = re.compile(r"(python|pypy)[\d.]*t?")
_SAFE_PROGRAM = re.compile(r"[\w.+-]{1,63}", re.ASCII)
_PYTHON_LAUNCHERS = ("accelerate", "deepspeed", "horovodrun", "torchrun")
# Arguments hold secrets, so no more than this is kept of them.
_SUBCOMMANDS = ("", "dev", "edit", "run", "serve", "vllm-serve")
_TITLE = re.compile(r"^[\w.:+-]{1,32} ?", re.ASCII)


class _Command(NamedTuple):
    program: str
    python: bool
    entry: str
    subcommand: str
    title: str
    name: str


class Process:
    """One process. Each fact is read when it is first asked for, and once."""

    def __init__(self, procfs: str, stat: Stat, read_memory: bool = False) -> None:
        self.folder = f"{procfs}/{stat.pid}"
        self.stat = stat
        self.pid = stat.pid
        self.key = (stat.pid, stat.started)  # a PID alone is reused
        self._procfs, self._read_memory = procfs, read_memory

    @cached_property
    def handle(self) -> psutil.Process:
        """Raises one of `UNREADABLE`, as its methods do."""
        return psutil_process(self._procfs, self.pid)

    @cached_property
    def uid(self) -> int | None:
        try:
            return self.handle.uids().real
        except UNREADABLE:
            return None

    @cached_property
    def executable(self) -> str:
        return link(f"{self.folder}/exe") or ""

    def age(self) -> float:
        """Seconds since it was started."""
        return time.clock_gettime(time.CLOCK_BOOTTIME) - self.stat.started / TICKS_PER_SECOND

    @cached_property
    def own_pid(self) -> int:
        """What getpid() tells it, which differs in a container."""
        nested = field(read(f"{self.folder}/status", 64 << 10), b"NSpid")
        return int(nested[-1]) if nested else self.pid

    @cached_property
    def _environment(self) -> tuple[Mapping[str, str] | None, bool]:
        block = read(f"{self.folder}/environ", environment.MAX_BYTES)
        if block is None:
            return None, False
        overwritten = block.endswith(b"\0\0")  # no intact environment has an empty entry
        return {} if overwritten else environment.parse_environment(block), overwritten

    @cached_property
    def listed_variables(self) -> Mapping[str, str] | None:
        """None without the privilege to read them. `restore_environment` may replace them."""
        return self._environment[0]

    @cached_property
    def live_variables(self) -> Mapping[str, str] | None:
        """With what it has set since its start. None where its memory is not, or can't be, read."""
        return read_live_environment(self.folder, self.executable) if self._read_memory else None

    @property
    def live_env(self) -> Mapping[str, str]:
        return self.live_variables or self.env

    @property
    def environ_overwritten(self) -> bool:
        """setproctitle has overwritten its environment."""
        return self._environment[1]

    @property
    def env(self) -> Mapping[str, str]:
        return self.listed_variables or {}

    @cached_property
    def container(self) -> Container | None:
        return parse_container(read(f"{self.folder}/cgroup", CGROUP_BYTES))

    @cached_property
    def _command(self) -> _Command:
        words = (read(f"{self.folder}/cmdline") or b"").decode(errors="replace").split("\0")
        entry, rest, title = words[0].rpartition("/")[2], words[1:], ""
        program, python = "", bool(_PYTHON.fullmatch(entry))
        if python:
            program, entry, rest = _python_program(rest)
        elif not any(rest):  # a title is one word, whatever spaces it holds
            python = is_python(self.executable)
            title = "".join(_TITLE.findall(words[0])) if python or "::" in words[0] else ""
        if not _SAFE_PROGRAM.fullmatch(program):
            program = re.sub(r"[^\w.+-]", "_", self.stat.name, flags=re.ASCII)
        first = rest[0] if rest else ""
        subcommand = first if first in _SUBCOMMANDS else "other"
        name = _as_a_word(entry) if python and entry and any(words[1:]) else program
        entry = entry if _SAFE_PROGRAM.fullmatch(entry) else ""
        return _Command(program, python, entry, subcommand, title, name)

    @property
    def program(self) -> str:
        """The executable, or the script or module that Python runs."""
        return self._command.program

    @property
    def name(self) -> str:
        """The same for people to read, whatever the script is called."""
        return self._command.name

    @property
    def command(self) -> tuple[str, str]:
        """The module, script or executable in full, and its subcommand: `other` if not listed."""
        return self._command.entry, self._command.subcommand

    @property
    def title(self) -> str:
        """The start of what it has put in place of its command line, as with setproctitle."""
        return self._command.title

    @property
    def is_python(self) -> bool:
        return self._command.python

    @property
    def spawned(self) -> bool:
        """Started by multiprocessing's `spawn` method."""
        return self.is_python and self.program == _SPAWNED

    @property
    def is_ray_worker(self) -> bool:
        return self.title.startswith("ray::")

    @property
    def is_joblib_worker(self) -> bool:
        return self.program.endswith("popen_loky_posix")

    def forked_from(self, parent: "Process") -> bool:
        same_image = self.stat.image == parent.stat.image != 0
        return same_image and parent.is_python and self.program == parent.program

    def is_part_of(self, parent: "Process") -> bool:
        """Whether it runs its parent's program. Under a title, only the session hints at that."""
        titled = bool(self.title) and self.stat.session == parent.stat.session
        return self.forked_from(parent) or (parent.is_python and (self.spawned or titled))


def is_python(executable: str) -> bool:
    return bool(_PYTHON.match(executable.rpartition("/")[2]))


def _as_a_word(script: str) -> str:
    return re.sub(r"[^\w.+-]", "_", script[:63])


def _python_program(arguments: list[str]) -> tuple[str, str, list[str]]:
    """The name that may be shown, the module or script, and its arguments."""
    words = iter(arguments)
    for word in words:
        if word == "-c":
            spawned = next(words, "").startswith("from multiprocessing.spawn ")
            return _SPAWNED if spawned else "", "", []
        if re.fullmatch(r"-[BbEIOPqSsuv]*m", word):
            module = next(words, "")
            return module, module, list(words)
        if word in ("-W", "-X"):
            next(words, "")
        elif not word.startswith("-"):
            script = word.rstrip("/").rpartition("/")[2]
            shown = script.endswith(".py") or script in _PYTHON_LAUNCHERS
            return script if shown else "", script, list(words)
        elif not re.fullmatch(r"-[BbEIOPqSsuv]+|-[WX].+", word):
            break  # what follows may be an argument
    return "", "", []


@lru_cache(maxsize=256)
def user_name(uid: int | None) -> str:
    if uid is None:
        return "unknown"
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


class ProcessTable:
    """The processes of the node. Only the parent of each is remembered from poll to poll."""

    def __init__(self, procfs: str, read_memory: bool = False) -> None:
        self.procfs, self._read_memory = procfs, read_memory
        self._parents: dict[int, int] = {}
        self._children: dict[int, list[int]] = {}
        self._listing: set[int] | None = None
        self._listed = False
        self._seen: dict[int, Process | None] = {}

    def end_poll(self, keep_tree: bool) -> None:
        self._seen.clear()
        self._listing, self._listed = None, False
        if not keep_tree:  # PIDs may be reused before the next look
            self._parents.clear()
            self._children.clear()

    def get(self, pid: int) -> Process | None:
        if pid not in self._seen:
            stat = read_stat(self.procfs, pid)
            alive = stat and not stat.dead
            self._seen[pid] = (
                Process(self.procfs, stat, self._read_memory) if stat and alive else None
            )
        return self._seen[pid]

    def parent(self, process: Process) -> Process | None:
        return self.get(process.stat.parent)

    def ancestors(self, process: Process) -> Iterator[Process]:
        for _ in range(MAX_ANCESTORS):
            if (parent := self.parent(process)) is None:
                return
            yield (process := parent)

    def listing(self) -> set[int]:
        """Every PID, with nothing read of any."""
        if self._listing is None:
            self._listing = set(numbers(self.procfs))
        return self._listing

    def pids(self) -> list[int]:
        """Every process that is not a thread of the kernel."""
        self._list()
        return [pid for pid, parent in self._parents.items() if parent != self._kernel]

    def child_pids(self, pid: int) -> list[int]:
        """May hold a process that has since been given another parent."""
        self._list()
        return self._children.get(pid, [])

    def children(self, process: Process) -> list[Process]:
        """The oldest first."""
        found = (self.get(pid) for pid in self.child_pids(process.pid))
        own = (child for child in found if child and child.stat.parent == process.pid)
        return sorted(own, key=lambda child: (child.stat.started, child.pid))

    @cached_property
    def _kernel(self) -> int | None:
        second = read_stat(self.procfs, 2)
        return 2 if second and second.name == "kthreadd" else None

    def _list(self) -> None:
        if self._listed:
            return
        self._listed = True
        present = self.listing()
        if present == self._parents.keys():
            return
        known = self._parents
        self._parents, self._children = {}, {}
        for pid in present:
            parent = known.get(pid)
            if parent is None or (parent and parent not in present and parent in known):
                stat = read_stat(self.procfs, pid)
                if stat is None:
                    continue
                parent = stat.parent
            self._parents[pid] = parent
            self._children.setdefault(parent, []).append(pid)
