"""One job, from the poll that first sees it to the poll that sees its last process go."""

import time
from collections.abc import Container
from dataclasses import replace
from typing import NamedTuple

from gpuwhy.collectors.jobs.exits import ExitStatus
from gpuwhy.collectors.jobs.job_files import JobOutputs, discover, stream_targets
from gpuwhy.collectors.jobs.links import read_links
from gpuwhy.collectors.jobs.on_demand import listens, works_on_demand
from gpuwhy.collectors.jobs.oom import OomCounter
from gpuwhy.collectors.jobs.processes import ProcessTable, user_name
from gpuwhy.collectors.jobs.procfs import TICKS_PER_SECOND
from gpuwhy.collectors.jobs.setup import read_labels, read_setup
from gpuwhy.collectors.jobs.streams import Tracer
from gpuwhy.collectors.jobs.workers import Member, build_workers
from gpuwhy.model.jobs import Exit, Job, JobLog, Worker
from gpuwhy.text import printable

_SAME_LAUNCH_TICKS = 2 * TICKS_PER_SECOND
_LONGEST_EXIT_SECONDS = 60  # after that it has only let go of its GPU
_MAX_EXITS = 256


class _Leaving(NamedTuple):
    worker: Worker
    status: ExitStatus
    time: float
    asked: bool = False  # for its status, which the connector may give a moment after the end


class Supervisor(NamedTuple):
    """The workers' parent, and those of their statuses that it expects."""

    status: ExitStatus
    expects: Container[int | None]


class TrackedJob:
    """A running job, with its processes and output files."""

    def __init__(self, job_id: str, first: Member, now: float, sysfs: str) -> None:
        self.members: dict[int, Member] = {}
        self.uid = first.process.uid
        self.cpu_seconds = 0.0
        self.found = JobOutputs()
        self._oom = OomCounter(sysfs)
        self.leaving: list[_Leaving] = []
        self._exits: list[Exit] = []
        self.supervisor: Supervisor | None = None
        self.pool = first.process.stat.parent if first.identity.launcher == "pool" else None
        self.answers_for_parent = True  # of a pool's trials that end together, only one does
        self._log: JobLog | None = None
        self._regrouped = True
        self._next_review = now
        user = printable(user_name(self.uid), 64)
        setup, labels = read_setup(first.process), read_labels(first.process)
        self._started = started = time.time() - first.process.age()
        self.job = Job(
            job_id, user, "", (), setup=setup, labels=labels, had_gpu=False, started=started
        )
        self._changed = self._next_trace = self._next_links = now
        self._targets: list[str | None] = []

    def add(self, member: Member, now: float) -> None:
        self.members[member.process.pid] = member
        self._oom.add(member.process)
        self._regrouped, self._next_review = True, now
        if any(each.rank == member.identity.rank for each in self._exits):
            self._exits.clear()  # it has been restarted, or replaces its workers
        self.leaving = [left for left in self.leaving if left.worker.pid != member.process.pid]
        self._changed = self._next_trace = self._next_links = now

    def remove(self, pid: int, now: float, is_worker: bool = True) -> None:
        """One that turns out to be no worker has no exit."""
        member = self.members.pop(pid)
        worker = next((worker for worker in self.job.workers if worker.pid == pid), None)
        if worker and is_worker:  # the exit of one without a GPU is all that shows it has left
            self.leaving.append(_Leaving(worker, member.exit_status, now, asked=not worker.gpus))
        self._oom.update()
        self._next_trace = now

    @property
    def holds_gpus(self) -> bool:
        return any(member.memory for member in self.members.values())

    def launched_with(self, new: Member) -> bool:
        origin = new.identity.top.parent
        return self.uid == new.process.uid and any(
            member.identity.top.parent == origin for member in self.members.values()
        )

    def has_room_for(self, new: Member) -> bool:
        """False when the same variables belong to another run: a rerun beside a leftover rank."""
        return self.uid == new.process.uid and not any(
            _of_another_run(member, new) for member in self.members.values()
        )

    def rebuild(self, table: ProcessTable) -> None:
        members = list(self.members.values())
        workers, world_size = build_workers(members)
        # A first process that starts the other ranks does not know by what they were launched.
        identity = self.members[workers[-1].pid].identity
        self.job = replace(
            self.job,
            launcher=identity.launcher,
            name=identity.name,
            workers=workers,
            world_size=world_size,
            cpu_seconds=self.cpu_seconds,
            oom_kills=self._oom.kills,
            exits=self._judged_exits(),
            had_gpu=self.job.had_gpu or self.holds_gpus,
        )
        # Only when it grows: what is left of a job is still that job.
        if self._regrouped:
            self._regrouped = False
            self.job = replace(self.job, on_demand=works_on_demand(table, members))

    def review(self, table: ProcessTable, now: float, slow_interval: float) -> None:
        """Reads what belongs to the slow tier, if that is due."""
        if now >= self._next_review:
            self._next_review = now + slow_interval
            self._oom.update()
            listening = listens(table, self.job, list(self.members.values()))
            self.job = replace(self.job, listens=listening, oom_kills=self._oom.kills)
            self._review_links(table, now)

    def _review_links(self, table: ProcessTable, now: float) -> None:
        """Ranks meet as they start, so it looks ever more rarely. What it has seen stays true."""
        job = self.job
        settled = job.links == "remote" or (job.links and not job.may_have_unknown_ranks)
        if now < self._next_links or settled or not job.may_be_no_group:
            return
        self._next_links = now + (now - self._changed) / 2
        if workers := [one for worker in job.workers if (one := table.get(worker.pid))]:
            self.job = replace(job, links=read_links(workers) or job.links)

    def drain(self, now: float, log: JobLog | None) -> bool:
        """Once it has left the GPUs. True while a status, or more of its output, may yet come."""
        self.note_exits(now)
        self._oom.update()
        self.job = replace(self.job, oom_kills=self._oom.kills, exits=self._judged_exits())
        written, self._log = log != self._log, log
        parent = self.supervisor
        expected = any(each.expected for each in self.job.exits)
        parent_may_fail = parent is not None and expected and not parent.status.has_ended()
        return bool(self.leaving) or written or parent_may_fail

    def check_streams(self, now: float) -> list[int]:
        """Notices a redirection. Returns the PIDs that have no streams because they have ended."""
        targets = stream_targets([member.process for member in self.members.values()])
        if any(new not in (None, old) for new, old in zip(targets, self._targets, strict=False)):
            self._changed = self._next_trace = now
        if None not in targets or not any(self._targets):
            return []
        return [pid for pid, member in self.members.items() if member.exit_status.has_ended()]

    def note_exits(self, now: float) -> None:
        """A worker leaves its GPU a little before it ends, and then has a status."""
        waiting, self.leaving = self.leaving, []
        for left in waiting:
            if not left.status.has_ended():
                self.leaving += [left] * (now - left.time < _LONGEST_EXIT_SECONDS)
            elif (status := left.status.read()) is None and not left.asked:
                self.leaving.append(left._replace(asked=True))
            else:
                self._exits.append(Exit(left.worker.pid, left.worker.rank, left.time, status))
        del self._exits[_MAX_EXITS // 2 : -_MAX_EXITS // 2]  # the first and the last matter

    def _judged_exits(self) -> tuple[Exit, ...]:
        parent = self.supervisor
        if not (parent and self._exits) or (
            self.answers_for_parent and parent.status.has_ended() and parent.status.read() != 0
        ):
            return tuple(self._exits)
        return tuple(replace(each, expected=each.status in parent.expects) for each in self._exits)

    def trace_due(self, now: float) -> bool:
        return now >= self._next_trace

    def trace(self, table: ProcessTable, tracer: Tracer, now: float, longest_wait: float) -> None:
        processes = [member.process for member in self.members.values()]
        self._targets = stream_targets(processes)
        found = discover(table, tracer, processes, self.job.job_id, self._started)
        self.found = found._replace(
            outputs=tuple(replace(o, pool=self.pool) for o in found.outputs)
        )
        # A reader may open its file late, so look again soon, and then ever more rarely.
        wait = min((now - self._changed) / 2, longest_wait)
        self._next_trace = float("inf") if self.found.direct else now + wait


def _of_another_run(old: Member, new: Member) -> bool:
    ours, theirs = old.identity, new.identity
    if ours.head or theirs.head or ours.top.pid == theirs.top.pid:
        return False
    if ours.rank is not None and ours.rank == theirs.rank:
        return True
    later = theirs.top.started - ours.top.started > _SAME_LAUNCH_TICKS
    return later and old.orphaned and not new.orphaned
