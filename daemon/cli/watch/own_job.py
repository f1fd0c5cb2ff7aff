"""Narrows the node to what the watched command started."""

import os
from dataclasses import replace
from signal import SIGINT, SIGKILL, SIGTERM

from gpuwhy.collectors.jobs.collector import JobCollector
from gpuwhy.collectors.jobs.procfs import read_stat
from gpuwhy.collectors.protocol import Context, Poll
from gpuwhy.daemon.cli.options import user_name
from gpuwhy.diagnosis.catalogue import FINDINGS
from gpuwhy.diagnosis.rules.failure_reasons import REASONS
from gpuwhy.diagnosis.rules.messages import signal_name
from gpuwhy.model.events import Event
from gpuwhy.model.findings import Diagnosis, Finding, JobStatus
from gpuwhy.model.jobs import Exit, Job, Worker
from gpuwhy.model.snapshot import Snapshot

_REASONS = {-SIGKILL: "killed", -SIGTERM: "terminated"}


class OwnJobCollector(JobCollector):
    """Leaves out the jobs that do not descend from `gpuwhy watch`, so no log of theirs is read."""

    def __init__(self, ancestor: int, procfs: str, slow_interval: float, sysfs: str) -> None:
        super().__init__(procfs, True, slow_interval, sysfs)
        self._ancestor = ancestor
        self._own: set[str] = set()  # kept, as a rank that outlives its launcher loses its descent

    def poll(self, context: Context) -> Poll:
        readings = super().poll(context).readings
        for job in readings["jobs"]:
            if job.job_id not in self._own and self._descends(job.workers[0].pid):
                self._own.add(job.job_id)
        return Poll(
            {
                name: tuple(x for x in all_ if x.job_id in self._own)
                for name, all_ in readings.items()
            }
        )

    def _descends(self, pid: int) -> bool:
        while pid != self._ancestor and (stat := read_stat("/proc", pid)):
            pid = stat.parent
        return pid == self._ancestor


class Command:
    """What was typed. It may start several jobs, or none that is ever seen on a GPU."""

    def __init__(self, pid: int, name: str) -> None:
        self.pid = pid
        self.status: int | None = None  # its exit code or minus its signal, once it has ended
        # Stands in until a real one is seen.
        self._itself = Job(f"watch-{pid}", user_name(), "process", (Worker(pid, None, ()),), name)
        self.job_id = self._itself.job_id  # of the latest
        self._gpus: set[int] = set()
        self._shown: set[str] = set()  # findings' ids

    def with_owned_events(self, snapshot: Snapshot) -> Snapshot:
        """Every log that is read is this command's, but for the kernel's."""
        for job in snapshot.jobs:
            self.job_id = job.job_id
            self._gpus.update(job.gpus)
        events = [
            e if e.job_id or e.library in ("kernel", "nvml") else replace(e, job_id=self.job_id)
            for e in snapshot.events
        ]
        if self.status is None:
            return replace(snapshot, events=tuple(events))
        detail = "" if self.status else "finished"
        end = Event("notice", "python", "log_ended", detail=detail, job_id=self.job_id)
        return replace(snapshot, events=(*events, end), jobs=(), job_files=())

    def narrowed(self, diagnosis: Diagnosis, snapshot: Snapshot) -> Diagnosis:
        def own(findings: tuple[Finding, ...]) -> tuple[Finding, ...]:
            return tuple(filter(self._is_own, findings))

        findings, raised, jobs = own(diagnosis.findings), own(diagnosis.raised), diagnosis.jobs
        if self.status and not any(
            _explains_an_end(f) for f in findings if f.job_id == self.job_id
        ):
            death = self._death(self.status, snapshot)
            findings, raised = (death, *findings), (*raised, death)
        # One from before the job was seen on its GPUs, or one that was held back, is news now.
        raised += tuple(f for f in findings if f.id not in {*self._shown, *(r.id for r in raised)})
        self._shown = {finding.id for finding in findings}
        if self.job_id == self._itself.job_id:
            jobs = (JobStatus(self._itself, self.status is None, {}),)
        if self.status == 0:
            end = (Exit(self.pid, None, snapshot.time, 0),)
            jobs = tuple(
                replace(one, job=replace(one.job, exits=end))
                if one.job.job_id == self.job_id
                else one
                for one in jobs
            )
        return replace(
            diagnosis, findings=findings, raised=raised, cleared=own(diagnosis.cleared), jobs=jobs
        )

    def _is_own(self, finding: Finding) -> bool:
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
        return of_a_death and finding.job_id == self._itself.job_id

    def _death(self, status: int, snapshot: Snapshot) -> Finding:
        """For an end that no log explains."""
        how = f"exited with code {status}" if status > 0 else f"died of {signal_name(-status)}"
        cause = REASONS[_REASONS.get(status, "exited" if status > 0 else "crashed")][0]
        interrupted = status in (-SIGINT, 128 + SIGINT)
        return Finding(
            "job_failed",
            "info" if interrupted else "warning",
            "The job was interrupted" if interrupted else f"The job {how}",
            (f"its command {how}, and its output shows no error that gpuwhy knows",),
            "cancelled" if interrupted else cause,
            self.job_id,
            id=os.urandom(5).hex(),
            since=snapshot.wall_time,
        )


def _explains_an_end(finding: Finding) -> bool:
    broke = bool(finding.signs) and finding.severity == "critical"
    return finding.code in ("job_failed", "job_error") or finding.fatal or broke
