"""Narrows the node to what the watched command started."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from signal import SIGTERM

import psutil

from gpuwhy.bounded import remember
from gpuwhy.collectors.jobs.children import PoolTest
from gpuwhy.collectors.jobs.collector import JobCollector
from gpuwhy.collectors.jobs.port_holder import with_port_holders
from gpuwhy.collectors.jobs.processes import ProcessTable
from gpuwhy.collectors.jobs.procfs import read_stat
from gpuwhy.collectors.jobs.streams import Tracer
from gpuwhy.collectors.logs.collector import LogCollector
from gpuwhy.collectors.protocol import Context, Poll
from gpuwhy.daemon.cli.options import user_name
from gpuwhy.daemon.cli.watch.answers import STOPPED_ON_HANG
from gpuwhy.daemon.cli.watch.output import is_relayed
from gpuwhy.daemon.cli.watch.tasks import explains_an_end
from gpuwhy.diagnosis.catalogue import FINDINGS
from gpuwhy.diagnosis.outcome.decide import of_command
from gpuwhy.diagnosis.outcome.reasons import death
from gpuwhy.diagnosis.rules.messages import ended_by, how_it_ended
from gpuwhy.model.events import Event
from gpuwhy.model.findings import Diagnosis, Finding, JobStatus, PrivateText
from gpuwhy.model.jobs import Exit, Job, JobFile, Worker
from gpuwhy.model.outcome import Outcome
from gpuwhy.model.snapshot import Snapshot

_JOBS_KEPT = 64


class OwnJobCollector(JobCollector):
    """Leaves out the jobs that do not descend from `gpuwhy watch`, so no log of theirs is read."""

    def __init__(
        self,
        ancestor: int,
        relayed: Mapping[str, str],
        procfs: str,
        slow_interval: float,
        sysfs: str,
        is_pool_worker: PoolTest | None,
    ) -> None:
        """`relayed` has the name of each of `watch`'s pipes or terminals, by its link in /proc."""
        super().__init__(procfs, True, slow_interval, sysfs, is_pool_worker, within=ancestor)
        self._ancestor, self._relayed = ancestor, relayed
        self._streams: dict[tuple[str, int], tuple[JobFile, ...]] = {}  # by job_id and worker
        self._own: set[str] = set()  # kept, as a rank that outlives its launcher loses its descent

    def poll(self, context: Context) -> Poll:
        readings = super().poll(context).readings
        for job in readings["jobs"]:
            if job.job_id not in self._own and any(self._descends(w.pid) for w in job.workers):
                self._own.add(job.job_id)
        own = {
            name: tuple(x for x in all_ if x.job_id in self._own) for name, all_ in readings.items()
        }
        # Its user has asked about it, so it is diagnosed in full even before it has a GPU.
        own["jobs"] = tuple(replace(job, had_gpu=True) for job in own["jobs"])
        workers = [(job.job_id, worker.pid) for job in own["jobs"] for worker in job.workers]
        self._streams = {
            key: self._streams[key] if key in self._streams else tuple(self._trace_relayed(*key))
            for key in workers
        }
        own["job_files"] += tuple(file for files in self._streams.values() for file in files)
        return Poll(own)

    def _trace_relayed(self, job_id: str, pid: int) -> Iterator[JobFile]:
        """The streams that a worker's output reaches, by itself or through its launcher."""
        table = ProcessTable("/proc")
        if not (worker := table.get(pid)):
            return
        tracer = Tracer(table, serves_many=lambda _: False)
        with suppress(psutil.Error):
            started = psutil.Process(pid).create_time()
            blank = JobFile(job_id, "descriptor", "", "", pid, os.getuid(), started)
            for stream, stderr_of in ((1, ()), (2, (pid,))):
                for link in tracer.trace(worker, stream).passed & self._relayed.keys():
                    yield replace(blank, name=self._relayed[link], stderr_of=stderr_of)

    def _descends(self, pid: int) -> bool:
        while pid != self._ancestor and (stat := read_stat("/proc", pid)):
            pid = stat.parent
        return pid == self._ancestor


class OwnLogCollector(LogCollector):
    """Reads the job's files, and leaves its relayed streams to `RelayedOutput`."""

    def poll(self, context: Context) -> Poll:
        files = tuple(file for file in context.snapshot.job_files if not is_relayed(file))
        return super().poll(replace(context, snapshot=replace(context.snapshot, job_files=files)))


class Command:
    """What was typed. It may start several jobs, or none that is ever seen on a GPU."""

    def __init__(self, pid: int, name: str) -> None:
        self.pid = pid
        self.status: int | None = None  # its exit code or minus its signal, once it has ended
        self.told_to_stop = False  # by SIGTERM, shortly before it ended
        self.last_error: str | None = None  # in which its output ends, once it has failed
        self._stopped: Finding | None = None  # its death, if `watch` has ended it
        # Stands in until a real one is seen.
        self._itself = Job(f"watch-{pid}", user_name(), "process", (Worker(pid, None, ()),), name)
        self.job_id = self._itself.job_id  # of the latest
        self._jobs: dict[str, Job] = {}  # the latest few, by id
        self._gpus: set[int] = set()
        self._shown: set[str] = set()  # findings' ids

    def stopped(self, death: Finding) -> None:
        """By `--stop-on-hang`. Whatever the job says as it goes is no cause of its end."""
        self.status, self.job_id = STOPPED_ON_HANG, death.job_id
        self._stopped = replace(death, user=self._itself.user)

    def with_owned_events(self, snapshot: Snapshot) -> Snapshot:
        """Every log that is read is this command's, but for the kernel's."""
        for job in () if self._stopped else snapshot.jobs:
            self.job_id = job.job_id
            self._gpus.update(job.gpus)
            remember(self._jobs, job.job_id, job, _JOBS_KEPT)
        events = [
            e if e.job_id or e.library in ("kernel", "nvml") else replace(e, job_id=self.job_id)
            for e in with_port_holders(snapshot.events)
        ]
        if self.status is None:
            return replace(snapshot, events=tuple(events))
        detail = "" if self.status else "exit_status"
        for job_id in self._jobs or [self.job_id]:
            events.append(Event("notice", "python", "log_ended", detail=detail, job_id=job_id))
        return replace(snapshot, events=tuple(events), jobs=(), job_files=())

    def narrowed(self, diagnosis: Diagnosis, snapshot: Snapshot) -> Diagnosis:
        def own(findings: tuple[Finding, ...]) -> tuple[Finding, ...]:
            kept = map(self._with_last_error, filter(self._is_own, findings))
            return tuple(self._of_its_job(f) if f.job_id else f for f in kept)

        findings, raised, jobs = own(diagnosis.findings), own(diagnosis.raised), diagnosis.jobs
        if self._stopped:
            told = ("job_failed", *FINDINGS["job_failed"].hides)
            findings, raised = tuple(f for f in findings if f.code not in told), ()
        own_ends = [f for f in findings if f.job_id == self.job_id and explains_an_end(f)]
        if self._stopped:
            own_ends = [self._stopped]
            findings, raised = (*own_ends, *findings), (*raised, *own_ends)
        elif (self.status or self._was_cut_short(jobs)) and not own_ends:
            own_ends = [self._with_last_error(self._death(self.status or -SIGTERM, snapshot))]
            findings, raised = (*own_ends, *findings), (*raised, *own_ends)
        # One from before the job was seen on its GPUs, or one that was held back, is news now.
        raised += tuple(f for f in findings if f.id not in {*self._shown, *(r.id for r in raised)})
        self._shown = {finding.id for finding in findings}
        if self.job_id == self._itself.job_id:
            jobs = (JobStatus(self._itself, self.status is None, {}),)
        if self.status is not None:
            jobs = tuple(self._ended(one, snapshot, own_ends) for one in jobs)
        return replace(
            diagnosis, findings=findings, raised=raised, cleared=own(diagnosis.cleared), jobs=jobs
        )

    def _of_its_job(self, finding: Finding) -> Finding:
        """The job began under `watch`, so no trouble of its own is older than the watch."""
        older = finding.found_at_start and bool(finding.signs or finding.uuids)
        return replace(finding, user=self._itself.user, found_at_start=older)

    def _with_last_error(self, finding: Finding) -> Finding:
        unexplained = finding.cause == "unexplained_exit" and finding.job_id == self.job_id
        if not (self.last_error and unexplained):
            return finding
        told, more = finding.in_full(), ", and its output ends in an error"
        private = PrivateText(f"{told.summary}{more}: {self.last_error}", told.evidence)
        return replace(finding, summary=finding.summary + more, private=private)

    def _ended(self, status: JobStatus, snapshot: Snapshot, ends: list[Finding]) -> JobStatus:
        """The command's 0 is a finish, unless the job died: a shell's is of `tee`, or of `echo`."""
        if status.job.job_id != self.job_id:
            return status
        if self.status or any(finding.code == "job_failed" for finding in ends):
            cause = next((finding.cause for finding in ends), "")
            decided = status.outcome.basis is not None
            return status if decided else replace(status, outcome=death("log", cause, ()))
        if any(each.status and not each.expected for each in status.job.exits):
            return status
        job = replace(status.job, exits=(Exit(self.pid, None, snapshot.time, 0),))
        return replace(status, job=job, outcome=Outcome("finished", "exit_status"))

    def _was_cut_short(self, jobs: Iterable[JobStatus]) -> bool:
        """A job that is told to stop may save its work and exit with 0, which is no finish."""
        paces = (one.pace for one in jobs if one.pace and one.job.job_id == self.job_id)
        at_its_end = any(pace.total and (pace.step or 0) >= pace.total for pace in paces)
        return self.told_to_stop and not at_its_end

    def _gives_the_status_of(self, job_id: str) -> bool:
        """It is that job, or its launcher. A shell around a lone process may say anything."""
        job = self._jobs.get(job_id, self._itself)
        return job.size > 1 or any(worker.pid == self.pid for worker in job.workers)

    def _is_own(self, finding: Finding) -> bool:
        guess = finding.cause == "vanished" and finding.id not in self._shown
        if guess and self.status == 0 and self._gives_the_status_of(finding.job_id):
            return False
        if self._is_doubtful(finding):
            return bool(self.status) and finding.job_id == self.job_id and finding.until is None
        gpus = set(finding.gpus)
        # With no job named, a passing trouble that is also on other GPUs is somebody else's.
        of_the_node = finding.signs or FINDINGS[finding.code].standing
        return bool(finding.job_id or (gpus & self._gpus and (of_the_node or gpus <= self._gpus)))

    def _is_doubtful(self, finding: Finding) -> bool:
        """With no GPU to look at, a traceback that was caught reads like a death.

        Nor can the rules wait for the rank that left, so its victims' errors wait here.
        """
        of_a_death = finding.code == "job_failed" or finding.cause == "peer_closed"
        return of_a_death and (finding.job_id == self._itself.job_id or not self._gpus)

    def _death(self, status: int, snapshot: Snapshot) -> Finding:
        """For an end that no log explains."""
        outcome, how = of_command(Exit(self.pid, None, snapshot.time, status)), how_it_ended(status)
        if not self.status:
            how = "was told to stop by SIGTERM, and then exited with status 0"
        interrupted = outcome.result == "cancelled"
        unknown = "" if self.last_error else ", and its output shows no error that gpuwhy knows"
        return Finding(
            "job_failed",
            "info" if interrupted else "warning",
            "The job was interrupted" if interrupted else f"The job {how}",
            (f"its command {how}{unknown}",),
            outcome.cause,
            self.job_id,
            ended_by=ended_by(status),
            id=os.urandom(5).hex(),
            since=snapshot.wall_time,
            user=self._itself.user,
        )
