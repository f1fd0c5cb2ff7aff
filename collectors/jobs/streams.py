"""Following a descriptor, through pipes and terminals, to the files in which its bytes end up.

Only links and fdinfo are read. No pipe or terminal is opened, so none loses a byte, and no log
is touched, so a dead file server cannot keep the jobs from being seen.
"""

import os
import re
import stat
from collections.abc import Callable, Iterator
from itertools import chain
from typing import NamedTuple

from gpuwhy.collectors.jobs.identity import LAUNCHERS
from gpuwhy.collectors.jobs.processes import SHELLS, Process, ProcessTable
from gpuwhy.collectors.jobs.procfs import (
    MAX_DESCRIPTORS,
    DescriptorInfo,
    is_file,
    link,
    listening_sockets,
    numbers,
    read_descriptor_info,
    remote_ports,
)

MAX_HOPS = 8
_SLURMD_LOG = re.compile(r"slurmd.*\.log")
_TERMINAL_MASTERS = ("/dev/ptmx", "/dev/pts/ptmx")
# They copy a terminal to a file, even when a shell runs in it.
_RECORDERS = frozenset(
    {"conmon", "expect", "mpiexec", "mpirun", "orted", "orterun", "prted", "prterun", "screen"}
    | {"gpuwhy", "script", "slurmstepd", "sudo", "tclsh", "tclsh8.6", "unbuffer"}
)
# They read the pipes of unrelated programs, and what they write is not those programs' output.
_SERVERS = ("sshd", "systemd", "containerd", "dockerd", "tmux", "cron", "node", "code")


class Sink(NamedTuple):
    """A file, as one process holds it."""

    holder: Process
    descriptor: int
    name: str
    info: DescriptorInfo


class Route(NamedTuple):
    """What became of one stream."""

    sinks: list[Sink]
    passed: set[str]  # the pipes and terminals on the way
    dead_end: str  # where it goes, if that is no file


class Tracer:
    """Follows streams to their files. What it learns about processes is valid for one poll."""

    def __init__(self, table: ProcessTable, serves_many: Callable[[int], bool]) -> None:
        self._table = table
        self._serves_many = serves_many  # whether a PID is an ancestor of more than one job
        self._files: dict[int, list[int]] = {}
        self._descriptors: dict[int, dict[str, list[int]]] = {}
        self._by_input: dict[str, list[int]] | None = None
        self._by_name: dict[str, list[Process]] = {}

    def trace(self, worker: Process, stream: int) -> Route:
        sinks: list[Sink] = []
        passed: set[str] = set()
        dead_end = "to a pipe that no process writes to a file"
        pending = [(worker, stream, 0)]
        while pending:
            holder, number, hops = pending.pop()
            target = link(f"{holder.folder}/fd/{number}")
            if target is None or target in passed or hops > MAX_HOPS:
                dead_end = "to a closed descriptor" if holder is worker else dead_end
                continue
            if is_file(target):
                info = read_descriptor_info(f"{holder.folder}/fdinfo/{number}")
                if info is None or not info.writable:
                    dead_end = "to a descriptor that is not open for writing"
                    continue
                if not (info.position == 0 and self._is_named_pipe(holder, number, target)):
                    # A reader's deleted file is its own scratch space.
                    if holder is worker or not target.endswith(" (deleted)"):
                        sinks.append(Sink(holder, number, target, info))
                    continue
            passed.add(target)
            if reader := self._reader(worker, holder, target):
                if reader.program == "slurmstepd":
                    dead_end = "to srun, which is not on this node"
                exits = self._exits(worker, reader, target, stream)
                pending += [(*each, hops + 1) for each in exits]
            else:
                dead_end = _describe(target) or dead_end
        return Route(sinks, passed, dead_end)

    def srun_messages(self, worker: Process) -> list[Sink]:
        """Where srun says how its tasks ended, even if they write to files of their own."""
        if "SLURM_SRUN_COMM_PORT" not in worker.env or "SLURM_PTY_PORT" in worker.env:
            return []
        steps = (each for each in self._table.ancestors(worker) if each.program == "slurmstepd")
        sruns = (srun for step in steps for srun in self._sruns(worker, step))
        return [sink for srun in sruns for sink in self.trace(srun, 2).sinks]

    def _is_named_pipe(self, holder: Process, number: int, target: str) -> bool:
        try:
            is_read = target in self._inputs()
            return is_read and stat.S_ISFIFO(os.stat(f"{holder.folder}/fd/{number}").st_mode)
        except OSError:
            return False

    def _reader(self, worker: Process, writer: Process, target: str) -> Process | None:
        if target.startswith("/dev/pts/"):
            found = self._terminal_readers(writer, target.removeprefix("/dev/pts/"))
        elif target.startswith("pipe:") or is_file(target):
            found = self._pipe_readers(writer, target)
        else:
            return None
        for reader in found:
            # What leaves a container is the runtime's business, and found by the container's id.
            inside = reader.container == worker.container
            trusted = worker.uid in (0, reader.uid) or reader.program in ("slurmstepd", "sudo")
            if inside and trusted and not reader.stat.name.startswith(_SERVERS):
                return reader
        return None

    def _pipe_readers(self, writer: Process, target: str) -> Iterator[Process]:
        """A filter has the pipe as its input; a launcher is an ancestor, and has it anywhere."""
        filters = (self._table.get(pid) for pid in self._inputs().get(target, ()))
        # The youngest is the one that reads, if a shell around it holds the pipe too.
        youngest = sorted(filter(None, filters), key=lambda p: (-p.stat.started, -p.pid))
        for candidate in chain(youngest, self._table.ancestors(writer)):
            for number in self._open(candidate).get(target, ()):
                info = read_descriptor_info(f"{candidate.folder}/fdinfo/{number}")
                if info and not info.writable:
                    yield candidate
                    break

    def _terminal_readers(self, writer: Process, index: str) -> Iterator[Process]:
        child = writer
        for ancestor in self._table.ancestors(writer):
            held = self._open(ancestor)
            for number in chain.from_iterable(held.get(name, ()) for name in _TERMINAL_MASTERS):
                info = read_descriptor_info(f"{ancestor.folder}/fdinfo/{number}")
                if info and str(info.terminal) == index:
                    # A terminal window or a notebook server shows a shell, and logs other things.
                    if ancestor.program in _RECORDERS or child.program not in SHELLS:
                        yield ancestor
                    return
            child = ancestor

    def _exits(
        self, worker: Process, reader: Process, target: str, stream: int
    ) -> list[tuple[Process, int]]:
        """The descriptors through which a reader may pass on what it reads."""
        exits = [(reader, number) for number in self._own_files(reader)]
        if reader.program == "slurmstepd":
            # `srun --output=FILE` writes the file itself, and its own messages where it did before.
            for srun in self._sruns(worker, reader):
                exits += [(srun, number) for number in (*self._own_files(srun), stream)]
            return exits
        if 0 in self._open(reader).get(target, ()):  # a filter
            return [*exits, (reader, 1)]
        if reader.program in LAUNCHERS:
            return [*exits, (reader, stream)]
        return [*exits, (reader, 1), (reader, stream)]

    def _own_files(self, reader: Process) -> list[int]:
        if reader.pid not in self._files:
            files = self._files[reader.pid] = []
            for name, held in self._open(reader).items():
                if is_file(name) and held[-1] > 2 and not self._is_slurmd_log(reader, name):
                    info = read_descriptor_info(f"{reader.folder}/fdinfo/{held[-1]}")
                    # Databases and scratch files are open for reading as well.
                    if info and info.flags & os.O_ACCMODE == os.O_WRONLY:
                        files.append(held[-1])
            # A sweep keeps a log for each of its runs, and nothing says which is whose.
            if len(files) > 1 and reader.program != "slurmstepd" and self._serves_many(reader.pid):
                files.clear()
        return self._files[reader.pid]

    def _sruns(self, worker: Process, slurmstepd: Process) -> list[Process]:
        """slurmstepd sends a step's output to its srun, at a port that the tasks are told."""
        sruns = [srun for srun in self._named("srun") if srun.uid == worker.uid]
        if "SLURM_SRUN_COMM_PORT" in worker.env:
            ports = {int(worker.env["SLURM_SRUN_COMM_PORT"])}
        else:  # the task's environment was wiped
            ports = remote_ports(slurmstepd.folder, self._open(slurmstepd)) if sruns else set()
        return [
            srun
            for srun in sruns
            if not ports.isdisjoint(map(listening_sockets(srun.folder).get, self._open(srun)))
        ]

    def _is_slurmd_log(self, reader: Process, name: str) -> bool:
        """slurmstepd holds it too. It may have any name, and covers every job on the node."""
        if reader.program != "slurmstepd":
            return False
        held = any(name in self._open(slurmd) for slurmd in self._named("slurmd"))
        return held or bool(_SLURMD_LOG.match(os.path.basename(name)))  # slurmd may be restarting

    def _named(self, name: str) -> list[Process]:
        if name not in self._by_name:
            everyone = filter(None, map(self._table.get, self._table.pids()))
            self._by_name[name] = [process for process in everyone if process.stat.name == name]
        return self._by_name[name]

    def _inputs(self) -> dict[str, list[int]]:
        if self._by_input is None:
            self._by_input = {}
            for pid in self._table.pids():
                if target := link(f"{self._table.procfs}/{pid}/fd/0"):
                    self._by_input.setdefault(target, []).append(pid)
        return self._by_input

    def _open(self, process: Process) -> dict[str, list[int]]:
        """A process's descriptors, by what they lead to."""
        if process.pid not in self._descriptors:
            held = self._descriptors[process.pid] = {}
            for number in sorted(numbers(f"{process.folder}/fd"))[:MAX_DESCRIPTORS]:
                if target := link(f"{process.folder}/fd/{number}"):
                    held.setdefault(target, []).append(number)
        return self._descriptors[process.pid]


def _describe(target: str) -> str | None:
    if target.startswith(("/dev/pts/", "/dev/tty", "/dev/console")):
        return "to a terminal"
    if target.startswith("socket:"):
        return "to a socket, such as the journal"
    return "to /dev/null" if target == "/dev/null" else None
