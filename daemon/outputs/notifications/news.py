"""Compares each state with what the destinations have been told, and queues the difference."""

import math
import secrets
from collections.abc import Iterable
from dataclasses import replace

from gpuwhy.daemon.config.destinations import Destination
from gpuwhy.daemon.outputs.notifications import messages
from gpuwhy.daemon.outputs.notifications.outbox import Incident, Kind, Message, Outbox, SeenJob
from gpuwhy.daemon.outputs.notifications.plain_text import plain
from gpuwhy.daemon.outputs.report import true_start, unseen_since
from gpuwhy.daemon.outputs.state import State
from gpuwhy.diagnosis.catalogue import CAUSES, FINDINGS
from gpuwhy.diagnosis.deaths import is_hardware_fault
from gpuwhy.model.findings import SEVERITIES, Finding, JobStatus, Severity

_ENDED_KEPT = 256
_BAD_ENDS = ("job_failed", "job_error", "collective_hang", "job_stuck", "loss_diverged")


def _key(finding: Finding) -> str:
    """Not its id: a restart that has lost the finding raises it again under another."""
    return " ".join(finding.key)


def _worse(severity: Severity, than: Severity) -> bool:
    return SEVERITIES.index(severity) < SEVERITIES.index(than)


def _is_for(destination: Destination, user: str | None) -> bool:
    return not destination.users or user in destination.users


def _wants(destination: Destination, finding: Finding, user: str | None) -> bool:
    blamed = not destination.blame or CAUSES[finding.cause].blame in destination.blame
    grave = not _worse(destination.severity, finding.severity)
    return blamed and grave and _is_for(destination, user)


def _takes_over(finding: Finding, old: Incident) -> bool:
    """The same trouble under another finding, as when a hang ends in the job's death."""
    same_job = bool(old.job_id) and finding.job_id == old.job_id
    same_gpus = not (old.job_id and finding.job_id) and bool(set(old.gpus) & set(finding.gpus))
    explains = old.code in (finding.code, *FINDINGS[finding.code].hides)
    explains |= old.code in _BAD_ENDS and is_hardware_fault(finding)
    milder = any(_worse(severity, finding.severity) for severity in old.told.values())
    return (same_job or same_gpus) and explains and not milder and not finding.muted_until


class News:
    """Keeps an outbox up to date."""

    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self._ended_at: dict[str, float] = {}  # by job_id
        self._started = math.inf  # by the wall's clock

    def update(self, state: State, closing: bool = False) -> None:
        diagnosis, outbox = state.diagnosis, self._outbox
        self._started = min(self._started, state.snapshot.wall_time)
        jobs = {status.job.job_id: status for status in diagnosis.jobs}
        active = {_key(f): f for f in diagnosis.findings if f.id not in outbox.ended}
        cleared = {_key(finding): finding for finding in diagnosis.cleared}
        inherited: dict[str, list[Incident]] = {}
        for key, old in list(outbox.incidents.items()):
            if key in active or (diagnosis.warming_up and key not in cleared):
                continue
            del outbox.incidents[key]
            outbox.ended = [*outbox.ended[-_ENDED_KEPT:], old.finding_id]
            heir = next((f for f in diagnosis.raised if _takes_over(f, old)), None)
            if heir:
                inherited.setdefault(_key(heir), []).append(old)
            elif not old.muted:
                last = cleared.get(key)
                seen_to_end = last and not unseen_since(state, last, self._started)
                end = messages.ended(
                    state, old, jobs.get(old.job_id), last if seen_to_end else None
                )
                self._queue(end, old.told)
        for key, finding in active.items():
            self._tell(state, finding, jobs.get(finding.job_id), inherited.get(key, []))
        self._follow_jobs(state, jobs, closing)

    def _tell(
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
        user = job.user if job else None
        due |= {d.key for d in state.config.notify if _wants(d, finding, user)} - told.keys()
        if not due and not earlier:
            return
        first = known or next(iter(earlier), None)
        self._outbox.incidents[key] = incident = Incident(
            (first or finding).id,
            finding.id,
            finding.code,
            finding.job_id,
            tuple(finding.gpus),
            messages.headline(state, finding, job),
            plain(finding.summary),
            first.since if first else true_start(state, finding),
            told=told | dict.fromkeys(due, finding.severity),
        )
        for name in sorted(due):
            kind: Kind = "worse" if name in told else "opened"
            self._queue(messages.opened(state, kind, incident, finding, job), [name])

    def _follow_jobs(self, state: State, jobs: dict[str, JobStatus], closing: bool) -> None:
        seen, now = self._outbox.jobs, state.snapshot.time
        asking = [destination for destination in state.config.notify if destination.finished]
        troubled = {
            finding.job_id
            for finding in state.diagnosis.findings
            if finding.code in _BAD_ENDS or finding.fatal or is_hardware_fault(finding)
        }
        for job_id, running in jobs.items():
            job = running.job
            if running.running and not job.on_demand and any(_is_for(d, job.user) for d in asking):
                seen[job_id] = SeenJob(messages.job_label(job), job.user, job_id in troubled)
                self._ended_at.pop(job_id, None)
        for job_id, one in list(seen.items()):
            status = jobs.get(job_id)
            if status.running if status else state.diagnosis.warming_up:
                continue
            one.troubled |= job_id in troubled
            # Its last words, and the verdict on them, come a little after its end.
            waited = now - self._ended_at.setdefault(job_id, now) >= state.settings.window
            if not (closing or waited):
                continue
            del seen[job_id], self._ended_at[job_id]
            if not one.troubled and not (status and any(end.status for end in status.job.exits)):
                names = {d.key for d in asking if _is_for(d, one.user)}
                self._queue(messages.finished(state, job_id, one, status), names)

    def _queue(self, message: Message, destinations: Iterable[str]) -> None:
        self._outbox.pending += (
            replace(message, destination=name, id=secrets.token_hex(6)) for name in destinations
        )
