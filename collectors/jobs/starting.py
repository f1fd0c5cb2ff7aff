"""Finds the ranks that are not on a GPU yet, and which the driver therefore does not list.

A job that hangs in its rendezvous may never get further, and the rank that the others wait for is
often the one without a GPU.
"""

import os
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import takewhile

from gpuwhy.collectors.jobs.environment import local_size
from gpuwhy.collectors.jobs.identity import LAUNCHERS, Identity
from gpuwhy.collectors.jobs.inherited import restore_environment
from gpuwhy.collectors.jobs.launchers import Identifier
from gpuwhy.collectors.jobs.processes import Process, ProcessTable, is_python
from gpuwhy.collectors.jobs.procfs import TICKS_PER_SECOND, Stat, link, read, read_stat
from gpuwhy.collectors.jobs.workers import Member

MAX_STARTING = 512  # processes that are followed without a GPU
_ASLEEP_CORES = 0.1
_LONG_WAIT = 2  # slow intervals, which nodes that were started together do not need to meet
_RENDEZVOUS = {"MASTER_ADDR", "MASTER_PORT"}
_MAPS_BYTES = 1 << 20
_CONTROL_DEVICE = "/dev/nvidiactl"


@dataclass(eq=False)
class _Rank:
    """A process that was launched as a rank, and is in no job."""

    process: Process
    identity: Identity
    ancestors: tuple[int, ...]
    has_rendezvous: bool
    stat: Stat  # the latest
    time: float  # of that
    asleep: bool | None = None


class StartingRanks:
    """Scans /proc. A process costs one `readlink`, when it is new and then ever more rarely."""

    def __init__(
        self, table: ProcessTable, identifier: Identifier, slow_interval: float, within: int | None
    ) -> None:
        """With `within`, only the descendants of that process are found."""
        self._table, self._identifier, self._within = table, identifier, within
        self._slow_interval = slow_interval
        self._scans = 0
        self._listed: set[int] = set()
        self._first_listed: dict[int, set[int]] = {}  # the PIDs, by the number of the scan
        self._passed: set[int] = set()
        self._ranks: dict[int, _Rank] = {}
        self._expected = False
        self.next_scan = float("-inf")

    def expect_more(self) -> None:
        """Has the next scan look at every process, as for the peers of a rank that got its GPU."""
        self._expected, self.next_scan = True, float("-inf")

    def pass_over(self, pid: int) -> None:
        """It has had its part in a job. It may live on, but is not thereby starting again."""
        self._passed.add(pid)

    def look_again(self, pid: int) -> None:
        """It runs another program, and so counts as new."""
        self._passed.discard(pid)
        self._listed = self._listed - {pid}

    def scan(
        self, now: float, members: Mapping[int, Member], gpus: int
    ) -> list[tuple[Process, Identity]]:
        """The peers of `members`, and the PyTorch launches of which half has gone to sleep."""
        due = self._due()
        self._measure(now, members)
        peers = {member.process.executable for member in members.values()} - {""}
        for pid in sorted(due - members.keys() - self._passed):
            executable = link(f"{self._table.procfs}/{pid}/exe") or ""
            if is_python(executable) or executable in peers:
                self._examine(now, pid, members, gpus)
        unmeasured = any(rank.asleep is None for rank in self._ranks.values())
        self.next_scan = now if unmeasured else now + self._slow_interval

        running = {member.identity.job_id: member for member in members.values()}
        room = MAX_STARTING - sum(not member.memory for member in members.values())
        found = []
        for job_id, ranks in self._launches(members).items():
            if job_id in running:
                found += [rank for rank in ranks if self._is_peer(rank, running[job_id])]
            elif _waits_to_meet(ranks):
                found += ranks
        return [(rank.process, rank.identity) for rank in found[:room]]

    def _is_peer(self, rank: _Rank, member: Member) -> bool:
        """A script may start anything with a job's variables, so its children must also fit."""
        ours, theirs = rank.identity, member.identity
        parent = self._table.get(ours.top.parent)
        if ours.head or theirs.head or (parent and parent.program in LAUNCHERS):
            return True
        size = local_size(member.process.env)
        if size and ours.top.parent == theirs.top.parent:
            return (ours.rank or 0) // size == (theirs.rank or 0) // size
        return rank.process.is_python

    def _due(self) -> set[int]:
        """The PIDs that are 0, 1, 2, 4, ... scans old. A script may `exec` its rank at any time."""
        listed, self._scans = self._table.listing(), self._scans + 1
        if gone := self._listed - listed:
            left = ((scan, pids - gone) for scan, pids in self._first_listed.items())
            self._first_listed = {scan: pids for scan, pids in left if pids}
        if new := listed - self._listed:
            self._first_listed[self._scans] = new
        self._listed = listed
        self._passed &= listed
        if self._expected:
            self._expected = False
            return listed
        ages = ((self._scans - scan, pids) for scan, pids in self._first_listed.items())
        return {pid for age, pids in ages if age & (age - 1) == 0 for pid in pids}

    def _measure(self, now: float, members: Collection[int]) -> None:
        for pid, rank in list(self._ranks.items()):
            taken = pid in members or pid in self._passed
            stat, before = None if taken else read_stat(self._table.procfs, pid), rank.stat
            if stat is None or stat.dead or _run_of(stat) != _run_of(before):
                del self._ranks[pid]
            elif now > rank.time:
                seconds = (stat.own_ticks - before.own_ticks) / TICKS_PER_SECOND
                rank.asleep = stat.state != "R" and seconds <= _ASLEEP_CORES * (now - rank.time)
                rank.stat, rank.time = stat, now

    def _examine(self, now: float, pid: int, members: Collection[int], gpus: int) -> None:
        process = self._table.get(pid)
        # Reading the arguments of a process that is stuck in the kernel can block.
        if process is None or process.stat.state == "D" or len(self._ranks) >= MAX_STARTING:
            return
        parent = self._table.parent(process)
        if parent and process.stat.image == parent.stat.image:
            return  # a fork, such as a data loader
        ancestors = tuple(each.pid for each in self._table.ancestors(process))
        if self._within is not None and self._within not in ancestors:
            return
        if process.listed_variables is None or process.title.startswith("ray::IDLE"):
            return
        restore_environment(self._table, process)
        if not _may_use_gpus(process):
            return
        if process.program in LAUNCHERS:
            visible = process.env.get("CUDA_VISIBLE_DEVICES")
            identity = self._identifier.waiting_torchrun(
                process, len(visible.split(",")) if visible else gpus
            )
            has_rendezvous = True
        else:
            identity = self._as_rank(process, members)
            has_rendezvous = identity is not None and process.is_python and _has_rendezvous(process)
        if identity is None:
            self._ranks.pop(pid, None)
            return
        self._keep(_Rank(process, identity, ancestors, has_rendezvous, process.stat, now))
        head = parent if identity.head_rank is not None else None
        if head and head.pid not in members and head.pid not in self._passed:
            first = self._identifier.identify(head)  # Lightning's, which has no variables itself
            self._keep(_Rank(head, first, ancestors[1:], True, head.stat, now))

    def _keep(self, rank: _Rank) -> None:
        if known := self._ranks.get(rank.process.pid):
            rank.stat, rank.time, rank.asleep = known.stat, known.time, known.asleep
        self._ranks[rank.process.pid] = rank

    def _as_rank(self, process: Process, members: Collection[int]) -> Identity | None:
        """None for a data loader, or any other program that has only inherited a rank."""
        parent = self._table.parent(process)
        if parent and process.spawned:
            # Only a rendezvous tells the ranks of mp.spawn from any other children.
            loader = parent.pid in members or "LOCAL_RANK" in parent.env
            spawned = (each for each in self._table.children(parent) if each.spawned)
            if loader or not any(map(_has_rendezvous, spawned)):
                return None
        identity = self._identifier.identify(process)
        if identity.orphaned or not identity.is_rank:
            return None
        if identity.head_rank is not None:
            return identity
        if identity.head is None:
            launched = (identity.world_size or 0) > 1
            return identity if launched and self._is_outermost(process, identity.top) else None
        return identity if process.spawned and identity.launcher == "spawn" else None

    def _is_outermost(self, process: Process, top: Stat) -> bool:
        """Of the processes of its kind from `top` down, which all have one rank."""
        ancestors = self._table.ancestors(process)
        wrappers = takewhile(lambda each: each.pid != top.parent, ancestors)
        return all(each.executable != process.executable for each in wrappers)

    def _launches(self, members: Mapping[int, Member]) -> dict[str, list[_Rank]]:
        """By job_id, and without the processes that only start ranks."""
        everyone: list[Member | _Rank] = [*members.values(), *self._ranks.values()]
        starters = {pid for one in everyone for pid in starters_of(one.identity, one.ancestors)}
        launches: dict[str, list[_Rank]] = {}
        long_wait = _LONG_WAIT * self._slow_interval
        for pid, rank in self._ranks.items():
            if pid in starters:
                self._passed.add(pid)
            elif rank.process.program not in LAUNCHERS or rank.process.age() >= long_wait:
                launches.setdefault(rank.identity.job_id, []).append(rank)
        return launches


def starters_of(identity: Identity, ancestors: tuple[int, ...]) -> Iterator[int]:
    """The ancestors of a rank that are therefore no ranks: all but Lightning's first process."""
    first = identity.head if identity.head_rank is not None else None
    return (pid for pid in ancestors if pid != first)


def _waits_to_meet(ranks: Collection[_Rank]) -> bool:
    if sum(bool(rank.asleep) for rank in ranks) * 2 < len(ranks):
        return False
    maps = (read(f"{r.process.folder}/maps", _MAPS_BYTES) for r in ranks if r.has_rendezvous)
    return any(b"/libtorch" in (text or b"") for text in maps)


def _run_of(stat: Stat) -> tuple[int, int, int]:
    return stat.started, stat.image, stat.parent


def _has_rendezvous(process: Process) -> bool:
    return not _RENDEZVOUS.isdisjoint(process.env) or not _RENDEZVOUS.isdisjoint(process.live_env)


def _may_use_gpus(process: Process) -> bool:
    """Not where they were hidden from it, or left out of its container."""
    if process.env.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles"):  # the last is Slurm's
        return False
    return not os.path.exists(_CONTROL_DEVICE) or os.path.exists(
        f"{process.folder}/root{_CONTROL_DEVICE}"
    )
