"""The processes that could wake a sleeping thread."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from gpuwhy.collectors.jobs.procfs import field, link, number, read, read_descriptor_info
from gpuwhy.collectors.stacks.sockets import Sockets
from gpuwhy.collectors.stacks.syscalls import Call
from gpuwhy.collectors.stacks.table import ProcessTable
from gpuwhy.collectors.stacks.waits import Wait, named_file
from gpuwhy.model.stacks import Frame, callees

_P_PID, _P_PIDFD = 1, 3
_COMPILERS = re.compile(
    r"nvcc|hipcc|cicc|ptxas|cc1(plus)?|(.*-)?(g?cc|[cg]\+\+|clang(\+\+)?)(-\d+)?"
)
_RESOLVERS = ("getaddrinfo", "getfqdn")
# A row of /proc/locks: whether it only waits, its kind, its PID, and its file's device and inode.
_LOCK = re.compile(rb"^\d+: +(-> +)?(FLOCK|POSIX|OFDLCK) +\S+ +\S+ +(-?\d+) (\S+:(\d+)) ", re.M)


class Peers(NamedTuple):
    """Who could wake a thread. Its own process may be among them."""

    pids: tuple[int, ...] = ()
    remote: bool = False

    def without(self, pid: int) -> "Peers":
        return Peers(tuple(peer for peer in self.pids if peer != pid), self.remote)


class _Lock(NamedTuple):
    waits: bool
    kind: bytes
    pid: int
    file: bytes
    inode: int


class PeerFinder:
    """For one sample. `near` are the likeliest peers, for whom the node need not be searched."""

    def __init__(self, table: ProcessTable, near: Collection[int]) -> None:
        self._table, self._near, self._sockets = table, near, Sockets(table)

    def find(self, pid: int, call: Call, wait: Wait, frames: Sequence[Frame]) -> Peers:
        inside = callees(frames)
        if any(frame.file.endswith("/torch/utils/file_baton.py") for frame in inside):
            return Peers(self._builders(pid))
        if wait.sleep == "file_lock":
            return self._lock_holders(pid, call)
        if any(frame.package == "filelock" for frame in inside):
            return Peers(self._lock_file_holders(pid))
        if inside and inside[0].function in _RESOLVERS:
            return Peers(remote=True)
        if wait.sleep == "child":
            return Peers(self._awaited_children(pid, call))
        if inside and inside[0].file.endswith("/subprocess.py") and wait.sleep in ("timer", ""):
            return Peers(self._programs(pid))  # with a timeout, it polls for its child's end
        if wait.sleep in ("pipe", "socket", "poll"):
            return self._far_ends(pid, call, wait)
        return Peers()

    def _awaited_children(self, pid: int, call: Call) -> tuple[int, ...]:
        children, wanted = self._table.children(pid), 0
        if call.name == "wait4":
            wanted = call.integer(0)
        elif call.name == "waitid" and call.integer(0) == _P_PID:
            wanted = call.integer(1)
        elif call.name == "waitid" and call.integer(0) == _P_PIDFD:
            return _process_of(call, call.integer(1))
        if wanted <= 0:
            return tuple(children)
        level = len(self._ids(pid)) - 1  # the argument is a PID in the caller's namespace
        return tuple(one for one in children if self._ids(one)[level : level + 1] == [wanted])

    def _ids(self, pid: int) -> list[int]:
        status = read(f"{self._table.procfs}/{pid}/status", 64 << 10)
        return list(map(int, field(status, b"NSpid"))) or [pid]

    def _programs(self, pid: int) -> tuple[int, ...]:
        """Its youngest child that is no fork of itself."""
        stats = self._table.stats
        own = stats[pid].image if pid in stats else None
        return tuple(one for one in self._table.children(pid) if stats[one].image != own)[:1]

    def _builders(self, pid: int) -> tuple[int, ...]:
        """PyTorch's build lock is a bare file, so any build of this user may be its holder."""
        stats = self._table.stats.values()
        builders = [s for s in stats if s.name == "ninja" or _COMPILERS.fullmatch(s.name)]
        pids = {stat.pid for stat in builders if self._table.same_user(pid, stat.pid)}
        return tuple(sorted(one for one in pids if pids.isdisjoint(self._table.ancestors(one))))

    def _far_ends(self, pid: int, call: Call, wait: Wait) -> Peers:
        pids: list[int] = []
        sockets: set[str] = set()
        remote = False
        for descriptor in call.descriptors():
            target = link(f"{call.task}/fd/{descriptor}") or ""
            if target.startswith("socket:["):
                end = self._sockets.far_end(pid, descriptor, int(target[8:-1]))
                sockets.update(f"socket:[{inode}]" for inode in end.inodes)
                remote |= end.remote
            elif target.endswith("[pidfd]") or target.startswith("pidfd:"):
                pids += _process_of(call, descriptor)
            elif target.startswith(("pipe:", "/")) and not target.startswith("/dev/pts/"):
                pids += self._pipe_ends(pid, descriptor, target)
        if wait.sleep == "pipe" and call.name.startswith("path"):
            # Nobody has the other end of this FIFO open, but a child may be about to open it.
            pids += self._holders(pid, [named_file(call)]) or self._programs(pid)
        return Peers(tuple(dict.fromkeys([*pids, *self._holders(pid, sockets)])), remote)

    def _pipe_ends(self, pid: int, descriptor: int, target: str) -> list[int]:
        def mode(holder: int, held: int) -> int | None:
            info = read_descriptor_info(f"{self._table.procfs}/{holder}/fdinfo/{held}")
            return info and info.flags & os.O_ACCMODE

        ours = mode(pid, descriptor)
        return self._holders(pid, [target], lambda *end: ours == os.O_RDWR or mode(*end) != ours)

    def _holders(
        self,
        pid: int,
        targets: Collection[str],
        counts: Callable[[int, int], bool] = lambda pid, descriptor: True,
    ) -> list[int]:
        """Who has one of `targets` open, in a descriptor that `counts`."""

        def among(pids: Iterable[int]) -> list[int]:
            ends = self._table.holders(targets, pids)
            return list(dict.fromkeys(end[0] for end in ends if counts(*end)))

        if not targets:
            return []
        found = among(dict.fromkeys([pid, *self._table.descendants(pid), *self._near]))
        if found and found != [pid]:
            return found
        others = self._table.nearest_first(pid)
        if found and pid in (stats := self._table.stats):
            # It made both ends, so only a process that it has started can have inherited one.
            others = [one for one in others if stats[one].started >= stats[pid].started]
        return list(dict.fromkeys(found + among(others)))

    @cached_property
    def _locks(self) -> list[_Lock]:
        rows = _LOCK.findall(read(f"{self._table.procfs}/locks", 1 << 20) or b"")
        return [_Lock(bool(w), kind, int(pid), file, int(n)) for w, kind, pid, file, n in rows]

    def _lock_holders(self, pid: int, call: Call) -> Peers:
        info = read_descriptor_info(f"{call.task}/fdinfo/{call.integer(0)}")
        inode = info and info.inode
        waiting = (one for one in self._locks if one.waits and one.pid in (pid, -1))
        files = {one.file for one in waiting if inode in (None, one.inode)}
        held = {one.pid for one in self._locks if not one.waits and one.file in files}
        if living := tuple(sorted(held & self._table.stats.keys())):
            return Peers(living)
        # A lock that belongs to an open file names no process, or one that has passed it on.
        heirs = self._holders(pid, [named_file(call)], self._has_lock)
        # A file server keeps the locks of other hosts.
        return Peers(tuple(heirs), remote=not held and not heirs)

    def _lock_file_holders(self, pid: int) -> tuple[int, ...]:
        """`filelock` closes its file between tries: so the holders of any, the job's own first."""
        held = {one.pid for one in self._locks if one.kind == b"FLOCK" and not one.waits}
        holders = [holder for holder in sorted(held) if self._table.same_user(pid, holder)]
        near = {*self._near, *self._table.descendants(pid)} - {pid}
        return tuple([h for h in holders if h in near] or filter(self._has_a_lock_file, holders))

    def _has_a_lock_file(self, pid: int) -> bool:
        """By `filelock`'s usual ending. An agent has a lock of that name too."""
        return any(
            target.endswith(".lock")
            and not target.endswith("/agent.lock")
            and self._has_lock(pid, held[0])
            for target, held in self._table.descriptors(pid).items()
        )

    def _has_lock(self, pid: int, descriptor: int) -> bool:
        return bool(field(read(f"{self._table.procfs}/{pid}/fdinfo/{descriptor}"), b"lock"))


def _process_of(call: Call, pidfd: int) -> tuple[int, ...]:
    pid = number(read(f"{call.task}/fdinfo/{pidfd}"), b"Pid") or 0
    return (pid,) if pid > 0 else ()
