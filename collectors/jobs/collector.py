"""The jobs on the GPUs, and the files that they write to."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from gpuwhy.collectors.digest import digest
from gpuwhy.collectors.jobs.activity import Activity
from gpuwhy.collectors.jobs.children import PoolTest
from gpuwhy.collectors.jobs.connector import subscribe
from gpuwhy.collectors.jobs.exits import ExitStatus, supervisor_of
from gpuwhy.collectors.jobs.identity import Identity
from gpuwhy.collectors.jobs.launchers import Identifier
from gpuwhy.collectors.jobs.placement import Placement
from gpuwhy.collectors.jobs.processes import Process, ProcessTable
from gpuwhy.collectors.jobs.procfs import Stat, read_stat
from gpuwhy.collectors.jobs.starting import StartingRanks, starters_of
from gpuwhy.collectors.jobs.streams import Tracer
from gpuwhy.collectors.jobs.tracked import Supervisor, TrackedJob
from gpuwhy.collectors.jobs.unused import UnusedGpus
from gpuwhy.collectors.jobs.workers import Member, memory_held
from gpuwhy.collectors.protocol import Context, Poll, Readings
from gpuwhy.model.jobs import Job, JobLog, JobSetup, Worker
from gpuwhy.model.snapshot import Snapshot, Unchecked
from gpuwhy.text import named

MAX_PROCESSES = 4096
_MAX_PIDFDS = 128
_LONGEST_SAMPLE_SECONDS = 4.0
_LONGEST_ENDING_SECONDS = 5.0
_SAMPLES_A_SLOW_INTERVAL = 4
_SLOW_INTERVALS_A_TRACE = 4
_SLOW_INTERVALS_RESERVED = 80  # longer than a recording spans
_PRIVILEGES = "CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH"


class JobCollector:
    """Groups the GPUs' processes into jobs, samples their activity, and finds their logs."""

    def __init__(
        self,
        procfs: str,
        discover: bool,
        slow_interval: float,
        sysfs: str = "/sys",
        is_pool_worker: PoolTest | None = None,
        within: int | None = None,
    ) -> None:
        """Without `is_pool_worker`, which reads stacks, no process's memory is read at all.

        With `within`, ranks without a GPU are looked for only among that PID's descendants, and
        unused GPUs not at all.
        """
        self._table = ProcessTable(procfs.rstrip("/"), read_memory=is_pool_worker is not None)
        self._identities: dict[int, Identity] = {}
        self._identifier = Identifier(self._table, self._identities, is_pool_worker)
        self._starting = StartingRanks(self._table, self._identifier, slow_interval, within)
        self._unused = None if within else UnusedGpus(self._table.procfs, slow_interval)
        self._gpu_count = 0
        self._discover, self._slow_interval, self._sysfs = discover, slow_interval, sysfs
        period = min(slow_interval / _SAMPLES_A_SLOW_INTERVAL, _LONGEST_SAMPLE_SECONDS)
        self._sample_gap = period * 0.9  # a poll that comes a little early still counts
        self._longest_trace_wait = slow_interval * _SLOW_INTERVALS_A_TRACE
        self._next_sample = float("-inf")
        self._placement = Placement()
        self._jobs: dict[str, TrackedJob] = {}
        self._job_of: dict[int, TrackedJob] = {}
        self._connector = subscribe()
        # Those that have left the GPUs, each with the time at which it is given no more.
        self._ending: dict[TrackedJob, float] = {}
        self._reserved: dict[str, tuple[int | None, float]] = {}  # ended jobs' ids: whose, until
        self._ended: set[int] = set()  # NVML lists a process for a while after its end
        self._absent: dict[int, bool] = {}  # not in /proc; True once that is no passing race
        self._refused: set[int] = set()
        self._dropped: Counter[str] = Counter()
        self._last = self._publish()

    def poll(self, context: Context) -> Poll:
        """Between samples, with the same processes, it reads only where their output goes."""
        now, moved = context.now, self._placement.update(context.snapshot.gpus)
        sampling = now >= self._next_sample and bool(self._placement.memory or self._jobs)
        self._gpu_count = len(context.snapshot.gpus)
        ended = [
            pid for job in self._jobs.values() if self._discover for pid in job.check_streams(now)
        ]
        unsettled = self._absent or self._ending or any(j.leaving for j in self._jobs.values())
        if moved or sampling or ended or unsettled or self._traces_due(now) or self._scan_due(now):
            try:
                self._refresh(now, moved or bool(self._absent), sampling, ended)
                self._drain(now, context.snapshot.logs)
                self._last = self._publish()
            finally:
                self._identifier.end_poll()
                self._table.end_poll(keep_tree=bool(self._jobs))
        readings, gpus = self._last.readings, context.snapshot.gpus
        if self._unused and (unused := self._unused.update(now, gpus, readings["jobs"])):
            return replace(self._last, readings={**readings, "unused": unused})
        return self._last

    def _traces_due(self, now: float) -> bool:
        return self._discover and any(job.trace_due(now) for job in self._jobs.values())

    def _scan_due(self, now: float) -> bool:
        return self._gpu_count > 0 and now >= self._starting.next_scan

    def _refresh(self, now: float, moved: bool, sampling: bool, ended: list[int]) -> None:
        changed = {job for job in self._jobs.values() if job.leaving}
        changed.update(self._release_ended(pid, now) for pid in ended)
        for pid in self._job_of.keys() - self._placement.memory.keys():
            if self._job_of[pid].members[pid].memory:
                changed.add(self._release(pid, now))
        if sampling:
            self._next_sample = now + self._sample_gap
            changed.update(self._jobs.values())
            self._sample(now)
        starting = {pid for pid, member in self._members().items() if not member.memory}
        before = len(self._job_of)
        if moved or sampling:
            self._admit(now)
            changed.update(self._place())
        # A sample has listed /proc already.
        if sampling or self._scan_due(now):
            found = self._starting.scan(now, self._members(), self._gpu_count)
            changed.update(self._job_of[m.process.pid] for m in self._join_all(found, now))
        if len(self._job_of) > before or not starting.isdisjoint(self._placement.memory):
            changed.update(self._renumber(starting))
        changed.update(self._drop_starters(now))
        for job in changed:
            if job.job.had_gpu and not job.holds_gpus:  # it ends when it leaves the GPUs
                for pid in list(job.members):
                    self._release(pid, now)
            if job.members:
                job.note_exits(now)
                job.rebuild(self._table)
                job.review(self._table, now, self._slow_interval)
        if self._discover:
            self._trace(now)

    def _place(self) -> Iterator[TrackedJob]:
        """Gives each member its GPUs. Yields the jobs in which that changes something."""
        for pid, job in self._job_of.items():
            member, memory = job.members[pid], self._placement.memory.get(pid, {})
            if member.memory != memory:
                member.memory = memory
                yield job

    def _members(self) -> dict[int, Member]:
        return {pid: job.members[pid] for pid, job in self._job_of.items()}

    def _renumber(self, pids: Iterable[int]) -> Iterator[TrackedJob]:
        """A child's rank follows from its siblings, which may have started since it was seen."""
        for pid in pids:
            member = self._job_of[pid].members[pid]
            if member.identity.head and (process := self._table.get(pid)):
                identity = self._identifier.identify(process)
                if identity.job_id == member.identity.job_id:
                    member.identity = self._identities[pid] = identity
                    yield self._job_of[pid]

    def _drop_starters(self, now: float) -> Iterator[TrackedJob]:
        """One that was taken for a rank may go on to start the real ones. Yields its job."""
        members = self._members().values()
        if starting := {member.process.pid for member in members if not member.memory}:
            starters = (pid for m in members for pid in starters_of(m.identity, m.ancestors))
            for pid in starting.intersection(starters):
                yield self._release(pid, now, is_worker=False)

    def _drain(self, now: float, logs: Mapping[str, JobLog]) -> None:
        """A job is given until its statuses are in and its log is read, or it starts again."""
        first_trials: dict[int, TrackedJob] = {}  # by pool; its log goes to the same one
        for job in sorted(self._ending, key=lambda job: job.job.job_id):
            if job.pool and first_trials.setdefault(job.pool, job) is not job:
                job.answers_for_parent = False
        for job, until in list(self._ending.items()):
            moved_on = any(left.worker.pid in self._job_of for left in job.leaving)  # by exec
            if now >= until or moved_on or job.job.job_id in self._jobs:
                del self._ending[job]
            elif not job.drain(now, logs.get(job.job.job_id)):
                self._ending[job] = now

    def _sample(self, now: float) -> None:
        for pid, job in list(self._job_of.items()):
            member = job.members[pid]
            stat, before = read_stat(self._table.procfs, pid), member.process.stat
            if stat is None or stat.dead or stat.started != before.started:
                self._release_ended(pid, now)
            elif stat.image not in (0, before.image):
                # It now runs another program, and is admitted afresh.
                self._release(pid, now, is_worker=bool(member.memory))
                if not member.memory:
                    self._starting.look_again(pid)
            else:
                job.cpu_seconds += member.activity.sample(now, stat, self._table, self._job_of)
                member.orphaned = member.orphaned or self._lost_parent(member, stat)

    def _lost_parent(self, member: Member, stat: Stat) -> bool:
        identity = member.identity
        if not identity.is_rank:
            return False
        if stat.parent != member.process.stat.parent:
            return True
        top = (
            stat
            if identity.top.pid == stat.pid
            else read_stat(self._table.procfs, identity.top.pid)
        )
        return top is not None and top.parent != identity.top.parent

    def _release(self, pid: int, now: float, is_worker: bool = True) -> TrackedJob:
        job = self._job_of.pop(pid)
        del self._identities[pid]
        job.remove(pid, now, is_worker)
        self._starting.pass_over(pid)
        if not job.members:
            del self._jobs[job.job.job_id]
            self._reserved = {name: held for name, held in self._reserved.items() if held[1] > now}
            until = now + _SLOW_INTERVALS_RESERVED * self._slow_interval
            self._reserved[job.job.job_id] = job.uid, until
            self._ending[job] = now + min(self._slow_interval, _LONGEST_ENDING_SECONDS)
        return job

    def _release_ended(self, pid: int, now: float) -> TrackedJob:
        self._ended.add(pid)
        if pid in self._placement.memory:
            self._placement.forget(pid)
        return self._release(pid, now)

    def _admit(self, now: float) -> None:
        listed = self._placement.memory
        self._ended.intersection_update(listed)
        new = sorted(listed.keys() - self._job_of.keys())
        room = MAX_PROCESSES - len(self._job_of)
        new, refused = new[:room], set(new[room:])
        if passed := len(refused - self._refused):
            self._dropped["gpu_processes"] += passed
        self._refused = refused

        was_absent, self._absent = self._absent, {}
        processes = []
        for pid in new:
            if process := self._table.get(pid):
                processes.append(process)
            elif self._placement.is_remembered(pid):
                self._placement.forget(pid)
            elif pid not in self._ended and read_stat(self._table.procfs, pid) is None:
                self._absent[pid] = pid in was_absent
        jobs = set(self._jobs)
        for member in self._join_all([(process, None) for process in processes], now):
            if member.identity.job_id not in jobs and member.identity.rank is not None:
                self._starting.expect_more()

    def _join_all(
        self, found: Sequence[tuple[Process, Identity | None]], now: float
    ) -> list[Member]:
        # The oldest first, so that after a restart the same job wins a contested id.
        members = [self._join(*one, now) for one in sorted(found, key=lambda f: f[0].key[::-1])]
        for member in members:
            member.activity.sample(now, member.process.stat, self._table, self._job_of)
        return members

    def _join(self, process: Process, known: Identity | None, now: float) -> Member:
        self._ended.discard(process.pid)
        identity = self._identities[process.pid] = known or self._identifier.identify(process)
        ancestors = tuple(ancestor.pid for ancestor in self._table.ancestors(process))
        status = self._exit_status(process)
        member = Member(process, identity, Activity(process), status, ancestors, identity.orphaned)
        job_id = identity.job_id
        if rival := self._jobs.get(job_id):
            variant = f"{job_id}-{digest(process.uid, identity.top.parent)[:4]}"
            if not rival.launched_with(member) and (
                variant in self._jobs or not rival.has_room_for(member)
            ):
                job_id = variant
        while self._is_another_users(job_id, process.uid):
            job_id += f"-{digest(process.uid)[:4]}"
        if job_id not in self._jobs:
            self._jobs[job_id] = TrackedJob(job_id, member, now, self._sysfs)
        job = self._job_of[process.pid] = self._jobs[job_id]
        job.add(member, now)
        found = None if job.supervisor else supervisor_of(process, identity)
        if found and (parent := self._table.get(found[0])):
            job.supervisor = Supervisor(self._exit_status(parent), found[1])
        return member

    def _is_another_users(self, job_id: str, uid: int | None) -> bool:
        """A user can choose a job's id, and must not get with it what is known of another's job."""
        if job := self._jobs.get(job_id):
            return job.uid != uid
        return job_id in self._reserved and self._reserved[job_id][0] != uid

    def _exit_status(self, process: Process) -> ExitStatus:
        hold = len(self._job_of) < _MAX_PIDFDS
        return ExitStatus(self._table.procfs, process, self._connector, hold)

    def _trace(self, now: float) -> None:
        tracer = Tracer(self._table, self._serves_many_jobs)
        for job in self._jobs.values():
            if job.trace_due(now):
                before = job.found.dropped
                job.trace(self._table, tracer, now, self._longest_trace_wait)
                if job.found.dropped > before:
                    self._dropped["job_outputs"] += job.found.dropped - before

    def _serves_many_jobs(self, pid: int) -> bool:
        jobs = self._jobs.values()
        return sum(any(pid in m.ancestors for m in job.members.values()) for job in jobs) > 1

    def _publish(self) -> Poll:
        unseen = [pid for pid, lasting in self._absent.items() if lasting]
        jobs = [job.job for job in self._jobs.values()] + [self._unseen_job(p) for p in unseen]
        jobs += (job.job for job in self._ending)
        outputs = tuple(output for job in self._jobs.values() for output in job.found.outputs)
        return Poll(
            {"jobs": tuple(jobs), "job_files": outputs},
            unchecked=tuple(self._unchecked(unseen)),
            dropped=dict(self._dropped),
        )

    def _unseen_job(self, pid: int) -> Job:
        memory = self._placement.memory[pid]
        worker = Worker(pid, None, tuple(sorted(memory)), memory_held([memory]))
        job_id = self._identifier.unseen_id(pid)
        return Job(job_id, "unknown", "unknown", (worker,), setup=JobSetup(nccl_settings=None))

    def _unchecked(self, unseen: list[int]) -> Iterator[Unchecked]:
        if unseen:
            gpus = (gpu for pid in unseen for gpu in self._placement.memory[pid])
            yield Unchecked(
                f"jobs on {named('GPU', gpus)}",
                f"{self._table.procfs} does not show their processes, so each counts as a job of"
                " its own; run the agent in the host's PID namespace (docker --pid=host, hostPID),"
                " and with CAP_SYS_PTRACE where /proc has hidepid",
            )
        if self._refused:
            yield Unchecked(
                f"{len(self._refused)} GPU processes", f"the limit is {MAX_PROCESSES} on a node"
            )
        for job_id, job in self._jobs.items():
            if job.job.setup.nccl_settings is None:
                yield Unchecked(
                    f"ranks and settings of job {job_id}",
                    f"reading another user's environment needs {_PRIVILEGES}",
                    job_id,
                )
            if job.found.missing:
                yield Unchecked(f"output of job {job_id}", job.found.missing, job_id)


def stale_jobs(last: Snapshot, _trouble: str) -> Readings:
    """The jobs that are known, without what their processes were doing."""
    jobs = tuple(
        replace(job, workers=tuple(Worker(w.pid, w.rank, w.gpus) for w in job.workers))
        for job in last.jobs
    )
    return {"jobs": jobs, "job_files": last.job_files}
