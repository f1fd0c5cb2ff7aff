"""Decides which notifications are due: the difference between the findings and what was sent."""

import math
import secrets
from collections.abc import Iterable
from dataclasses import replace

from gpuwhy.collectors.digest import digest
from gpuwhy.daemon.config.destinations import Destination
from gpuwhy.daemon.outputs.clock import Clock
from gpuwhy.daemon.outputs.notifications import messages
from gpuwhy.daemon.outputs.notifications.job_ends import JobEnds, is_death
from gpuwhy.daemon.outputs.notifications.outbox import Incident, Kind, Message, Outbox
from gpuwhy.daemon.outputs.notifications.plain_text import quoted
from gpuwhy.daemon.outputs.report import true_start, unseen_since
from gpuwhy.daemon.outputs.state import State
from gpuwhy.diagnosis.catalogue import CAUSES, FINDINGS, findings_with
from gpuwhy.diagnosis.deaths import is_hardware_fault
from gpuwhy.diagnosis.fleet.verdict import OF_ITS_DATA
from gpuwhy.model.findings import SEVERITIES, WHOLE_JOB, Finding, JobStatus, Severity

_ENDED_KEPT = 256


def _key(finding: Finding) -> str:
    """Not its id: a restart that has lost the finding raises it again under another."""
    return " ".join(finding.fleet_key)


def _subject(state: State, finding: Finding) -> str:
    """Two hubs may come to a job's verdict by different steps, so its code is no part of it."""
    if not state.snapshot.fleet:
        return ""
    if finding.variant == WHOLE_JOB and finding.code not in OF_ITS_DATA:
        return digest(finding.job_id, finding.user)
    return digest(finding.fleet_key)


def _worse(severity: Severity, than: Severity) -> bool:
    return SEVERITIES.index(severity) < SEVERITIES.index(than)


def _users_hit(state: State, finding: Finding) -> set[str | None]:
    """A GPU's fault is booked to one job at most, but hits every job that is on the GPU."""
    broken = set(finding.gpus if is_hardware_fault(finding) else ())
    jobs = (status.job for status in state.diagnosis.jobs if status.running)
    hit = (
        job.user
        for job in (jobs if broken else ())
        if any(w.node == finding.node and broken.intersection(w.gpus) for w in job.workers)
    )
    return {finding.user or None, *hit}


def _wants(destination: Destination, finding: Finding, users: Iterable[str | None]) -> bool:
    blamed = not destination.blame or CAUSES[finding.cause].blame in destination.blame
    severe_enough = not _worse(destination.severity, finding.severity)
    return blamed and severe_enough and any(map(destination.is_for, users))


def _takes_over(finding: Finding, old: Incident) -> bool:
    """The same trouble under another finding, as when a hang ends in the job's death."""
    same_job = bool(old.job_id) and finding.job_id == old.job_id
    same_gpus = not (old.job_id and finding.job_id) and bool(set(old.gpus) & set(finding.gpus))
    same_gpus &= old.node == finding.node
    explains = old.code in (finding.code, *FINDINGS[finding.code].hides)
    explains |= old.code in findings_with("bad_end") and is_hardware_fault(finding)
    milder = any(_worse(severity, finding.severity) for severity in old.told.values())
    return (same_job or same_gpus) and explains and not milder and not finding.muted_until


class NotificationPlanner:
    """Keeps an outbox up to date."""

    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self._job_ends = JobEnds(outbox.jobs)
        self._started = math.inf  # monotonic

    def update(self, state: State, closing: bool = False) -> None:
        diagnosis, outbox = state.diagnosis, self._outbox
        self._started = min(self._started, state.snapshot.time)
        for incident in outbox.incidents.values():  # so that setting the clock changes no length
            step = Clock.of(state).step_since(incident.boot_id, incident.booted)
            incident.since += step
            incident.booted += step
        # At a hub, the nodes of a job that share no group each give it a status.
        running_last = sorted(diagnosis.jobs, key=lambda status: status.running)
        jobs = {status.job.job_id: status for status in running_last}
        if state.snapshot.fleet:  # an agent's finding comes back under its id when a verdict goes
            raised = {finding.id for finding in diagnosis.raised}
            outbox.ended = [name for name in outbox.ended if name not in raised]
        active = {_key(f): f for f in diagnosis.findings if f.id not in outbox.ended}
        cleared = {_key(finding): finding for finding in diagnosis.cleared}
        self._job_ends.follow(state, jobs)
        inherited: dict[str, list[Incident]] = {}
        for key, old in list(outbox.incidents.items()):
            if key in active or (diagnosis.warming_up and key not in cleared):
                continue
            self._close(key)
            successors = (f for f in diagnosis.raised if _key(f) in active and _takes_over(f, old))
            if successor := next(successors, None):
                inherited.setdefault(_key(successor), []).append(old)
            else:
                self._notify_end(state, old, jobs.get(old.job_id), cleared.get(key))
        for key, finding in active.items():
            self._notify(state, finding, jobs.get(finding.job_id), inherited.get(key, []))
        for end, destinations in self._job_ends.due(state, jobs, closing):
            self._queue(end, destinations)

    def leave(self, state: State) -> None:
        """For a process that will not run again, and so could never close its incidents.

        Those that still need a person stay open: the job's death, and a broken GPU.
        """
        for finding in state.diagnosis.findings:
            stays = is_death(finding) or finding.fatal or finding.lasts
            stays |= finding.code == "job_error" or is_hardware_fault(finding)
            if not stays and (incident := self._outbox.incidents.get(_key(finding))):
                self._close(_key(finding))
                end = messages.ended(state, incident, None, finding)
                self._queue(replace(end, trackers_only=True), incident.told)

    def _close(self, key: str) -> None:
        outbox = self._outbox
        outbox.ended = [*outbox.ended[-_ENDED_KEPT:], outbox.incidents.pop(key).finding_id]

    def _notify_end(
        self, state: State, old: Incident, status: JobStatus | None, last: Finding | None
    ) -> None:
        seen_to_end = last and not unseen_since(state, last, self._started)
        end = messages.ended(state, old, status, last if seen_to_end else None)
        # To whoever follows jobs' ends, the close of a death would tell of the same end again.
        follow_ends = {
            d.key for d in state.config.notify if d.finished and old.code == "job_failed"
        }
        for name in old.told:
            self._queue(replace(end, trackers_only=old.muted or name in follow_ends), [name])

    def _notify(
        self, state: State, finding: Finding, status: JobStatus | None, earlier: list[Incident]
    ) -> None:
        job, key = status.job if status else None, _key(finding)
        known = self._outbox.incidents.get(key)
        if known:
            known.muted, known.finding_id = bool(finding.muted_until), finding.id
        if finding.muted_until:
            return
        told = known.told if known else {}
        before = {name: severity for old in earlier for name, severity in old.told.items()}
        # Whoever heard of what this replaces hears how it goes on, whatever their filter.
        due = {name for old in earlier if old.code != finding.code for name in old.told}
        told = before | told
        due |= {name for name, severity in told.items() if _worse(finding.severity, severity)}
        users = _users_hit(state, finding)
        due |= {d.key for d in state.config.notify if _wants(d, finding, users)} - told.keys()
        if not due and not earlier:
            return
        first = known or next(iter(earlier), None)
        merged = [old for old in earlier if old is not first]
        if first:  # a tracker needs it open under the id that goes on
            due |= {name for old in merged for name in old.told} - first.told.keys()
        clock = Clock.of(state)
        self._outbox.incidents[key] = incident = Incident(
            (first or finding).id,
            finding.id,
            finding.code,
            finding.job_id,
            tuple(finding.gpus),
            messages.headline(state, finding, job),
            quoted(finding.summary),
            first.since if first else true_start(state, finding),
            told=told | dict.fromkeys(due, finding.severity),
            owner=finding.user,
            private_summary=quoted(finding.private.summary) if finding.private else "",
            boot_id=clock.boot_id,
            booted=clock.booted,
            node=finding.node,
            subject=first.subject if first else _subject(state, finding),
        )
        for name in sorted(due):
            kind: Kind = "worse" if name in told else "opened"
            more_severe = name in told and _worse(finding.severity, told[name])
            self._queue(messages.opened(state, kind, incident, finding, more_severe), [name])
        for old in merged:
            if not old.subject or old.subject != incident.subject:
                self._queue(messages.continued(old, incident), old.told)
        self._job_ends.told(finding, due)

    def _queue(self, message: Message, destinations: Iterable[str]) -> None:
        self._outbox.pending += (
            replace(message, destination=name, id=secrets.token_hex(6)) for name in destinations
        )
