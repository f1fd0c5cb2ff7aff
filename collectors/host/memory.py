"""The host memory that each job holds, and how much more it can take. All in the slow tier.

Only anonymous and shared memory count. The kernel drops a file's pages, mapped or not, as needed.
"""

import re
from collections import Counter
from collections.abc import Callable, Collection, Container, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from gpuwhy.collectors.host.cgroups import MemoryRoom, cgroup_folders, read_memory_room
from gpuwhy.collectors.host.forks import PAGE_BYTES, PageSample
from gpuwhy.collectors.jobs.activity import descendants_of
from gpuwhy.collectors.jobs.processes import ProcessTable
from gpuwhy.collectors.jobs.procfs import Stat, number, read, read_stat
from gpuwhy.collectors.protocol import Context, Poll
from gpuwhy.model.jobs import Job
from gpuwhy.model.memory import HostMemory, RankMemory

_SAMPLED_FORKS = 8  # on the node, or else one for each process that has forked
_SMALL_FORK_BYTES = 32 << 20  # one that inherits less is not worth a sample
_STATUS_BYTES = 16 << 10
_MAPS_BYTES = 8 << 20  # Linux allows a process 65,530 mappings
_SLIGHT_BYTES = 16 << 20
_TENSOR = re.compile(rb"^([0-9a-f]+)-([0-9a-f]+) ...s [^/\n]*/dev/shm/torch_", re.MULTILINE)


class _Resident(NamedTuple):
    """The kernel's running counts for one process, which cost nothing to read."""

    stat: Stat
    anonymous: int  # with what is in swap, and with what it shares with a parent or a fork
    shared: int  # that it has touched
    mapped: int  # address space that is not its private data, such as files and shared memory


@dataclass
class _Fork:
    """A process that runs on in a copy of its parent, as a loader worker does."""

    inherited: int
    copied: int = 0  # of that
    sample: PageSample | None = None


class MemoryCollector:
    """Gives each job's `HostMemory`."""

    def __init__(self, procfs: str, sysfs: str, slow_interval: float) -> None:
        self._procfs, self._sysfs, self._slow_interval = procfs, sysfs, slow_interval
        self._table = ProcessTable(procfs)
        self._forks: dict[tuple[int, int], _Fork] = {}  # by PID and start
        self._shared: dict[str, _SharedMemory] = {}  # by job_id
        self._tensors: dict[tuple[int, int], _SharedTensors] = {}  # by worker
        self._next_look = float("-inf")
        self._last = Poll()

    def poll(self, context: Context) -> Poll:
        now, jobs = context.now, context.snapshot.jobs
        if now < self._next_look or not (jobs or self._shared):
            return self._last
        self._next_look = now + self._slow_interval
        if (node := self._node_room()) is None:
            self._last = Poll()
            return self._last
        workers = {worker.pid for job in jobs for worker in job.workers}
        try:
            families = {pid: one for pid in workers if (one := self._family(pid, workers))}
        finally:
            self._table.end_poll(keep_tree=bool(jobs))
        processes = {one.stat.pid: one for family in families.values() for one in family}
        origins = {pid: self._origin(family[0], processes) for pid, family in families.items()}
        processes |= {one.stat.pid: one for one in origins.values() if one}
        self._follow_forks(processes)
        keys = (_key(family[0]) for family in families.values())
        self._tensors = {k: self._tensors.get(k) or _SharedTensors(self._procfs) for k in keys}
        self._shared = {j.job_id: self._shared.get(j.job_id) or _SharedMemory() for j in jobs}
        room_in, found = cache(read_memory_room), {}
        members = {j.job_id: [families[pid] for pid in _pids(j) if pid in families] for j in jobs}
        groups = {name: self._cgroups(own[0][0], room_in) for name, own in members.items() if own}
        tenants = Counter(folder for rooms in groups.values() for folder in rooms)
        for job_id, rooms in groups.items():
            own = members[job_id]
            scripts = {origin for family in own if (origin := origins[family[0].stat.pid])}
            alone = any(tenants[folder] == 1 for folder in rooms)
            found[job_id] = self._measure(now, job_id, own, scripts, [*rooms.values(), node], alone)
        self._last = Poll({"memory": found})
        return self._last

    def _measure(
        self,
        now: float,
        job_id: str,
        families: Sequence[Sequence[_Resident]],
        scripts: Iterable[_Resident],
        rooms: Sequence[MemoryRoom],
        alone: bool,
    ) -> HostMemory:
        """`rooms` go from its own cgroup out to the node. `alone`: the first holds no other job."""
        ranks = tuple(
            RankMemory(rank.stat.pid, self._own(rank), sum(map(self._own, children)))
            for rank, *children in families
        )
        mapped = [
            max(self._tensors[_key(family[0])].size(family[0]), *(one.shared for one in family))
            for family in families
        ]
        shared = self._shared[job_id].update(mapped, rooms[0].shared)
        if alone:  # which also tells of what it has not touched, such as files in /dev/shm
            shared = rooms[0].shared
        used = sum(rank.own + rank.children for rank in ranks) + sum(map(self._own, scripts))
        room = min(rooms, key=lambda room: room.free)
        in_cgroup = room is not rooms[-1]
        return HostMemory(now, used + shared, room.free, room.size, in_cgroup, shared, ranks)

    def _cgroups(
        self, worker: _Resident, room_in: Callable[[str], MemoryRoom | None]
    ) -> dict[str, MemoryRoom]:
        """Those with a limit, by folder, the innermost first."""
        folders = cgroup_folders(self._procfs, self._sysfs, worker.stat.pid, "memory")
        return {folder: room for folder in folders if (room := room_in(folder))}

    def _node_room(self) -> MemoryRoom | None:
        text = read(f"{self._procfs}/meminfo")
        total, available = number(text, b"MemTotal"), number(text, b"MemAvailable")
        if total is None or available is None:
            return None
        return MemoryRoom(total << 10, available << 10, (number(text, b"Shmem") or 0) << 10)

    def _resident(self, stat: Stat | None) -> _Resident | None:
        text = stat and read(f"{self._procfs}/{stat.pid}/status", _STATUS_BYTES)
        if stat is None or (anonymous := number(text, b"RssAnon")) is None:
            return None
        swapped, shared = number(text, b"VmSwap") or 0, number(text, b"RssShmem") or 0
        mapped = (number(text, b"VmSize") or 0) - (number(text, b"VmData") or 0)
        return _Resident(stat, (anonymous + swapped) << 10, shared << 10, mapped << 10)

    def _family(self, pid: int, workers: Container[int]) -> list[_Resident]:
        """A worker, and then its descendants that are no workers themselves."""
        if (worker := self._resident(read_stat(self._procfs, pid))) is None:
            return []
        descendants = map(self._resident, descendants_of(self._table, pid, workers))
        return [worker, *filter(None, descendants)]

    def _origin(self, worker: _Resident, counted: Container[int]) -> _Resident | None:
        """The script that forked a worker holds the pages that it shares, though it has no GPU."""
        if not worker.stat.forked or worker.stat.parent in counted:
            return None
        parent = self._resident(read_stat(self._procfs, worker.stat.parent))
        return parent if parent and parent.stat.image == worker.stat.image else None

    def _follow_forks(self, processes: dict[int, _Resident]) -> None:
        known, self._forks = self._forks, {}
        siblings: dict[int, list[_Resident]] = {}
        for one in processes.values():
            if one.stat.forked and (parent := processes.get(one.stat.parent)):
                fork = known.get(_key(one)) or _Fork(min(one.anonymous, parent.anonymous))
                self._forks[_key(one)] = fork
                if fork.inherited >= _SMALL_FORK_BYTES:
                    siblings.setdefault(one.stat.parent, []).append(one)
        for group in siblings.values():
            self._estimate_copies(group, max(_SAMPLED_FORKS // len(siblings), 1))

    def _estimate_copies(self, siblings: Collection[_Resident], samples: int) -> None:
        """Each copy takes a page fault. Those with the most are sampled, and stand for the rest."""
        forks = {one: self._forks[_key(one)] for one in siblings}
        busiest = sorted(
            forks, key=lambda one: -one.stat.minor_faults * (2 if forks[one].sample else 1)
        )
        copies = {}
        for one in busiest[:samples]:
            fork = forks[one]
            fork.sample = fork.sample or PageSample(f"{self._procfs}/{one.stat.pid}", one.anonymous)
            if (shared := fork.sample.shared_bytes()) is not None:
                copies[one] = max(fork.inherited - shared, 0)
        usual = sum(copies.values()) // (len(copies) or 1)
        for one, fork in forks.items():
            fork.copied = min(copies.get(one, usual), one.stat.minor_faults * PAGE_BYTES)
        for one in busiest[samples:]:
            forks[one].sample = None

    def _own(self, process: _Resident) -> int:
        if (fork := self._forks.get(_key(process))) is None:
            return process.anonymous
        return max(process.anonymous - fork.inherited + fork.copied, 0)


class _SharedTensors:
    """PyTorch's tensors in /dev/shm that a worker maps, such as its loader's batches.

    Those that it has not read are in no process's counts. Its list of mappings is long, so that is
    read only when they reach a new height, or have fallen by more than these tensors.
    """

    def __init__(self, procfs: str) -> None:
        self._procfs = procfs
        self._mapped = self._size = 0  # at the last reading

    def size(self, worker: _Resident) -> int:
        change = worker.mapped - self._mapped
        if -self._size - _SLIGHT_BYTES <= change <= _SLIGHT_BYTES:
            return max(self._size + min(change, 0), 0)
        maps = read(f"{self._procfs}/{worker.stat.pid}/maps", _MAPS_BYTES) or b""
        spans = _TENSOR.findall(maps)
        self._mapped = worker.mapped
        self._size = sum(int(end, 16) - int(start, 16) for start, end in spans)
        return self._size


class _SharedMemory:
    """A job's: what its ranks have mapped, but no more than exists.

    Ranks may each have their own, as with batches, or all map the same dataset. What was there
    before the job mapped it is not the job's, so reading through it is no growth.
    """

    def __init__(self) -> None:
        self._others: int | None = None
        self._counted_twice = 0

    def update(self, mapped: Sequence[int], existing: int) -> int:
        total = sum(mapped)
        before = max(existing - total, 0) if self._others is None else self._others
        self._others = min(before, existing)
        twice = max(self._counted_twice, total - (existing - self._others))
        self._counted_twice = min(twice, total - max(mapped))
        return min(total - self._counted_twice, existing - self._others)


def _key(process: _Resident) -> tuple[int, int]:
    return process.stat.pid, process.stat.started


def _pids(job: Job) -> list[int]:
    return [worker.pid for worker in job.workers]
