"""What a process and its descendants do on the CPU and on disk."""

import os
from collections.abc import Container, Iterator
from typing import NamedTuple

from gpuwhy.collectors.jobs.processes import Process, ProcessTable
from gpuwhy.collectors.jobs.procfs import (
    TICKS_PER_SECOND,
    UNREADABLE,
    Stat,
    is_file,
    link,
    numbers,
    read,
    read_descriptor_info,
    read_stat,
)

MAX_DESCENDANTS = 512  # of one process
_BULK_WRITE_BYTES = 128 << 10
_DRIVER_WAITS = (b"os_", b"nv", b"_nv", b"rm_", b"uvm_")


class _Io(NamedTuple):
    stored: int  # read from or written to storage: no pipe, socket or terminal counts
    written: int  # by write(), to anything
    writes: int


class _DescendantIo(NamedTuple):
    process: Process
    ticks: int  # the CPU time that it had used when it was read
    stored: int


class Activity:
    """A process's CPU and I/O rates between the last two samples; None until there are two."""

    def __init__(self, process: Process) -> None:
        self._process = process
        self._time: float | None = None
        self._own_ticks = self._descendant_ticks = 0
        self._io: _Io | None = None
        self._descendant_io: dict[tuple[int, int], _DescendantIo] = {}
        self._stored = 0
        self.cpu_cores: float | None = None
        self.children_cpu_cores: float | None = None
        self.io_rate: float | None = None
        self.in_disk_wait = False

    def sample(self, now: float, stat: Stat, table: ProcessTable, others: Container[int]) -> float:
        """Returns the CPU seconds used since the last sample. `others` are counted elsewhere."""
        procfs = table.procfs
        descendants = list(descendants_of(table, stat.pid, others))
        # When a child ends, its time and its bytes move to its parent, so the sums carry on.
        ticks = stat.reaped_ticks + sum(d.own_ticks + d.reaped_ticks for d in descendants)
        io = _read_io(self._process)
        stored = self._descendants_stored(procfs, descendants) + (io.stored if io else 0)
        self.in_disk_wait = any(_waits_for_disk(procfs, each) for each in (stat, *descendants))

        own = children = 0.0
        if self._time is not None and (elapsed := now - self._time) > 0:
            own = max(0, stat.own_ticks - self._own_ticks) / TICKS_PER_SECOND
            children = max(0, ticks - self._descendant_ticks) / TICKS_PER_SECOND
            self.cpu_cores, self.children_cpu_cores = own / elapsed, children / elapsed
            self.io_rate = None
            if io and self._io:
                self.io_rate = max(stored - self._stored, self._bulk(self._io, io)) / elapsed
        self._time, self._own_ticks, self._descendant_ticks = now, stat.own_ticks, ticks
        self._io, self._stored = io, stored
        return own + children

    def _descendants_stored(self, procfs: str, descendants: list[Stat]) -> int:
        before, self._descendant_io = self._descendant_io, {}
        for each in descendants:
            key, ticks = (each.pid, each.started), each.own_ticks + each.reaped_ticks
            known = before.get(key)
            if known is None or known.ticks != ticks or each.state == "D":  # else it only slept
                process = known.process if known else Process(procfs, each)
                io = _read_io(process)
                known = _DescendantIo(process, ticks, io.stored if io else 0)
            self._descendant_io[key] = known
        return sum(known.stored for known in self._descendant_io.values())

    def _bulk(self, before: _Io, after: _Io) -> int:
        """Large writes to a file that the kernel does not count as storage: FUSE, or tmpfs."""
        written = after.written - before.written
        large = written >= _BULK_WRITE_BYTES * max(1, after.writes - before.writes)
        return written if large and _writes_a_file(self._process.folder) else 0


def descendants_of(table: ProcessTable, pid: int, others: Container[int]) -> Iterator[Stat]:
    """Without `others`, and without what those have started."""
    parents, room = [pid], MAX_DESCENDANTS
    while parents:
        parent = parents.pop()
        for child in table.child_pids(parent):
            stat = None if child in others else read_stat(table.procfs, child)
            if stat and stat.parent == parent:
                yield stat
                parents.append(child)
                if (room := room - 1) == 0:
                    return


def _read_io(process: Process) -> _Io | None:
    try:
        io = process.handle.io_counters()
    except UNREADABLE:
        return None
    return _Io(io.read_bytes + io.write_bytes, io.write_chars, io.write_count)


def _waits_for_disk(procfs: str, stat: Stat) -> bool:
    if stat.state != "D":
        return False
    # A process that waits for one of the GPU driver's locks is in state D too.
    where = read(f"{procfs}/{stat.pid}/wchan") or b""
    return where.startswith(b"nvme") or not where.startswith(_DRIVER_WAITS)


def _writes_a_file(folder: str) -> bool:
    for descriptor in numbers(f"{folder}/fd"):
        target = link(f"{folder}/fd/{descriptor}") or ""
        if descriptor > 2 and is_file(target):
            info = read_descriptor_info(f"{folder}/fdinfo/{descriptor}")
            if info and info.flags & os.O_ACCMODE == os.O_WRONLY:
                return True
    return False
