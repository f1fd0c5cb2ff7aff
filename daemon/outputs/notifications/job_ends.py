"""Tells each destination with `finished` of each job's end, once, however the job ended."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from gpuwhy.collectors.digest import digest
from gpuwhy.daemon.outputs.index import node_names, parts_of
from gpuwhy.daemon.outputs.notifications import messages
from gpuwhy.daemon.outputs.notifications.outbox import Message, SeenJob
from gpuwhy.daemon.outputs.restart import may_yet_be_listed
from gpuwhy.daemon.outputs.state import State
from gpuwhy.diagnosis.deaths import is_hardware_fault
from gpuwhy.model.findings import Finding, JobStatus

_VERDICT = 2  # windows, within which the rules have said whether a job died
_LAST_WORDS = 1 / 3  # windows, to read the log of a job that ended while the agent was not running


def is_death(finding: Finding) -> bool:
    """It says that its job has died. A GPU's fault does once it quotes the death that it caused."""
    caused = is_hardware_fault(finding) and any(e.startswith("then: ") for e in finding.evidence)
    return finding.code == "job_failed" or caused


class _Run(NamedTuple):
    """How long a job has run, in monotonic times, so that setting the clock changes nothing."""

    started: float | None  # as its node tells it, which sets it apart from the next run
    began: float
    last_seen: float


def _still_running(state: State, status: JobStatus, known: _Run | None) -> _Run:
    now = state.snapshot
    started = min(filter(None, (part.job.started for part in parts_of(status))), default=None)
    if known and known.started == started:
        return known._replace(last_seen=now.time)
    age = max(now.wall_time - started, 0) if started else 0
    return _Run(started, now.time - age, now.time)


class JobEnds:
    """Follows the outbox's jobs."""

    def __init__(self, seen: dict[str, SeenJob]) -> None:
        self._seen = seen
        self._ended_at: dict[str, float] = {}  # by job_id
        self._runs: dict[str, _Run] = {}  # likewise
        self._finished: set[str] = set()  # the ids whose drafted end rests on evidence of a finish
        self._earlier: list[tuple[str, SeenJob]] = []  # runs whose id the next one has taken

    def follow(self, state: State, jobs: Mapping[str, JobStatus]) -> None:
        """Notes new jobs, and drafts what to say of those that have ended."""
        asking = [destination for destination in state.config.notify if destination.finished]
        for status in state.diagnosis.jobs_on_record if asking else ():
            job, job_id = status.job, status.job.job_id
            if status.running and any(destination.is_for(job.user) for destination in asking):
                self._make_way(state, status)
                one = self._seen.setdefault(job_id, SeenJob("", job.user))
                one.label = messages.job_label(job)
                if state.snapshot.fleet:
                    one.nodes = tuple(node_names(status))
                else:
                    one.pids = tuple(worker.pid for worker in job.workers)
                self._ended_at.pop(job_id, None)
                self._runs[job_id] = _still_running(state, status, self._runs.get(job_id))
        self._runs = {job_id: run for job_id, run in self._runs.items() if job_id in self._seen}
        found: dict[tuple[str, str], list[Finding]] = {}
        for finding in state.diagnosis.findings:
            found.setdefault((finding.job_id, finding.user), []).append(finding)
        for job_id, one in self._seen.items():
            self._draft(state, job_id, one, jobs.get(job_id), found.get((job_id, one.user), []))

    def _make_way(self, state: State, status: JobStatus) -> None:
        """No launcher restarts a job that has finished, so this is the next run of a loop."""
        if (job_id := status.job.job_id) in self._finished:
            self._finished.remove(job_id)
            known = self._runs.get(job_id)
            if known and known.started != _still_running(state, status, known).started:
                self._earlier.append((job_id, self._seen.pop(job_id)))

    def _draft(
        self, state: State, job_id: str, one: SeenJob, status: JobStatus | None, own: list[Finding]
    ) -> None:
        running = bool(status and status.running)
        if death := next(filter(is_death, own), None):
            if not (one.died and running):
                one.end, one.died = messages.died(state, one, death), True
        elif running:
            if not state.diagnosis.warming_up:  # its launcher may have restarted it
                one.end, one.died, one.told = None, False, []
        elif status and not one.died:
            run = self._runs.get(job_id)
            span = (run.began, run.last_seen) if run else None
            one.end = messages.job_ended(state, job_id, one, status, own, span)
            if status.outcome.finish:
                self._finished.add(job_id)

    def told(self, finding: Finding, destinations: Iterable[str]) -> None:
        """Whoever is sent a death as an incident has heard of the job's end."""
        if is_death(finding) and (one := self._seen.get(finding.job_id)):
            one.told = sorted({*one.told, *destinations})

    def due(
        self, state: State, jobs: Mapping[str, JobStatus], closing: bool
    ) -> Iterator[tuple[Message, set[str]]]:
        """Each end that is to be told now, and to whom."""
        while self._earlier:
            yield _addressed(state, *self._earlier.pop(0))
        now, fleet = state.snapshot.time, state.snapshot.fleet
        nodes = fleet.nodes if fleet and self._seen.keys() - jobs.keys() else ()
        unread = {job_id for node in nodes if node.silent_since is None for job_id in node.job_ids}
        for job_id, one in list(self._seen.items()):
            status = jobs.get(job_id)
            if status.running if status else job_id in unread or may_yet_be_listed(state, one.pids):
                continue
            # Its last words, and the verdict on them, come a little after its end.
            windows: float = 1 if one.died or (status and status.outcome.finish) else _VERDICT
            windows = windows if status else _LAST_WORDS
            waited = now - self._ended_at.setdefault(job_id, now)
            if closing or waited >= windows * state.settings.window:
                del self._seen[job_id], self._ended_at[job_id]
                self._finished.discard(job_id)
                yield _addressed(state, job_id, one)


def _addressed(state: State, job_id: str, one: SeenJob) -> tuple[Message, set[str]]:
    asking = {d.key for d in state.config.notify if d.finished and d.is_for(one.user)}
    end = one.end or messages.job_ended(state, job_id, one, None, ())
    subject = digest("end", job_id, one.user) if state.snapshot.fleet else ""
    return replace(end, subject=subject), asking - set(one.told)
