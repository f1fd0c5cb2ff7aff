"""One sample of a job: its workers, and the processes that some of them wait for."""

import time
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from gpuwhy.collectors.jobs.procfs import TICKS_PER_SECOND, link
from gpuwhy.collectors.stacks.deadlines import read_ending
from gpuwhy.collectors.stacks.peers import PeerFinder
from gpuwhy.collectors.stacks.process import io_bytes, read_activity, read_process
from gpuwhy.collectors.stacks.syscalls import read_call
from gpuwhy.collectors.stacks.table import ProcessTable
from gpuwhy.model.stacks import ProcessStack

MAX_PROCESSES = 96  # in one sample
LONGEST_SAMPLE = 15.0  # seconds; the rest of its processes are left out
_DEEPEST = 4  # peers of peers
_SHARES = (6, 32)  # the fewest and the most processes that are read for one worker
_MOST_ALIKE = 8
_MOST_COMPARED = 1024


def sample_job(
    procfs: str,
    workers: Sequence[int],
    follow: Collection[int] = (),
    known: Iterable[int] = (),
    table: ProcessTable | None = None,
) -> tuple[ProcessStack, ...]:
    """The workers first; then the descendants and peers of those in `follow`.

    `known` are the PIDs of an earlier sample, among which peers are looked for first. Jobs that
    are sampled at one moment can share a `table`.
    """
    sample = _Sample(table or ProcessTable(procfs), workers, known)
    followed = [pid for pid in workers if pid in follow]
    for pid in workers[:MAX_PROCESSES]:
        sample.read(pid, pid, follow=pid in followed)
    for done, pid in enumerate(followed):
        share = (MAX_PROCESSES - len(sample.stacks)) // (len(followed) - done)
        sample.follow(pid, min(max(share, _SHARES[0]), _SHARES[1]))
    return sample.result()


class _Sample:
    def __init__(self, table: ProcessTable, workers: Sequence[int], known: Iterable[int]) -> None:
        self.stacks: dict[int, ProcessStack] = {}
        self._workers, self._table = workers, table
        self._finder = PeerFinder(self._table, dict.fromkeys([*workers, *known]))
        self._deadline = time.monotonic() + LONGEST_SAMPLE
        self._followed: set[int] = set()
        self._signs: dict[int, tuple[object, ...]] = {}

    def read(self, pid: int, worker: int, follow: bool) -> None:
        if time.monotonic() > self._deadline:
            return
        procfs = self._table.procfs
        if pid == worker or self._table.may_see(worker, pid):
            stack = read_process(procfs, pid, worker, self._finder if follow else None)
        else:
            stack = read_activity(procfs, pid, worker)
        if follow:
            self._followed.add(pid)
        if stack:
            self.stacks[pid] = stack if pid == worker else self._with_all_its_work(stack)

    def follow(self, worker: int, share: int) -> None:
        """Reads up to `share` processes for it: its peers, then its descendants."""
        family = self._table.descendants(worker)
        queue = deque((pid, 1) for pid in self._chosen(self._peers(worker)) + self._chosen(family))
        most = min(len(self.stacks) + share, MAX_PROCESSES)
        while queue and len(self.stacks) < most:
            pid, depth = queue.popleft()
            if pid in self._followed:
                continue
            line = [pid, *self._table.ancestors(pid)]
            self.read(pid, next((p for p in line if p in self._workers), worker), follow=True)
            if depth < _DEEPEST:
                # A chain is followed to its end, but siblings that share a pipe wait their turn.
                siblings = self._table.children(line[1]) if pid in family else ()
                for peer in reversed(self._chosen(self._peers(pid))):
                    (queue.append if peer in siblings else queue.appendleft)((peer, depth + 1))

    def result(self) -> tuple[ProcessStack, ...]:
        """With only those peers that have been read."""

        def read(peers: Iterable[int]) -> tuple[int, ...]:
            return tuple(sorted(pid for pid in peers if pid in self.stacks))

        return tuple(
            replace(
                stack,
                peers=read(stack.peers),
                thread=stack.thread and replace(stack.thread, peers=read(stack.thread.peers)),
            )
            for stack in self.stacks.values()
        )

    def _peers(self, pid: int) -> tuple[int, ...]:
        stack = self.stacks.get(pid)
        return stack.peers + (stack.thread.peers if stack.thread else ()) if stack else ()

    def _chosen(self, pids: Iterable[int]) -> list[int]:
        """One of each kind in turn, the rarest kind first, and of each kind the youngest.

        A loader's idle workers all sleep alike, so the one that is stuck is a kind of its own.
        """
        stats, kinds = self._table.stats, defaultdict(list)
        living = sorted(stats.keys() & pids, key=lambda p: (stats[p].started, p), reverse=True)
        for pid in living[:_MOST_COMPARED]:
            kinds[self._sign(pid)].append(pid)
        rarest = sorted(kinds.values(), key=len)
        return [kind[turn] for turn in range(_MOST_ALIKE) for kind in rarest if turn < len(kind)]

    def _sign(self, pid: int) -> tuple[object, ...]:
        """How it sleeps, from a few small reads."""
        if pid not in self._signs:
            stat, call = self._table.stats[pid], read_call(f"{self._table.procfs}/{pid}/task/{pid}")
            targets = (link(f"{call.task}/fd/{one}") or "" for one in call.descriptors()[:1])
            deadline, timeout = read_ending(call)
            self._signs[pid] = (
                stat.state,
                call.name,
                call.stack_pointer and stat.image - call.stack_pointer,
                deadline is None,
                timeout and round(timeout),
                *(target[:4] for target in targets),  # a pipe, a socket or a file
            )
        return self._signs[pid]

    def _with_all_its_work(self, stack: ProcessStack) -> ProcessStack:
        """A server or a script may work in any thread, and in children that come and go."""
        table = self._table
        below = table.descendants(stack.pid)
        if any(pid in self._workers for pid in below):  # a launcher, whose children are the job
            below = []
        stats = [table.stats[pid] for pid in [stack.pid, *below] if pid in table.stats]
        ticks = sum(stat.own_ticks + stat.reaped_ticks for stat in stats)
        own = (pid for pid in below[:_MOST_COMPARED] if table.may_see(stack.worker, pid))
        moved = sum(io_bytes(f"{table.procfs}/{pid}") for pid in own)
        return replace(stack, cpu_seconds=ticks / TICKS_PER_SECOND, io_bytes=stack.io_bytes + moved)
