"""The output that keeps the store up to date."""

import math
import sqlite3
from collections.abc import Callable
from copy import deepcopy
from itertools import islice
from pathlib import Path

from gpuwhy.daemon.outputs.clock import Clock
from gpuwhy.daemon.outputs.incidents import store
from gpuwhy.daemon.outputs.incidents.dates import is_of_another_boot, redated
from gpuwhy.daemon.outputs.incidents.incident import LostTime, incident_json, interrupted
from gpuwhy.daemon.outputs.incidents.job import follow_job, is_same_run, new_job
from gpuwhy.daemon.outputs.incidents.recordings import AwaitedRecordings
from gpuwhy.daemon.outputs.incidents.unsaved import mark_lost, mark_saved, mark_waiting
from gpuwhy.daemon.outputs.protocol import OutputError
from gpuwhy.daemon.outputs.report import Json, unseen_since
from gpuwhy.daemon.outputs.restart import may_yet_be_listed
from gpuwhy.daemon.outputs.state import State, Unsaved
from gpuwhy.log import log
from gpuwhy.model.settings import AFTERMATH

REFRESH = 2  # windows between writes while nothing begins or ends
MAX_UNSAVED = 1000  # incidents, and as many jobs, wait in memory for a full disk
_LINKED_AT_START = 100  # incidents


class IncidentOutput:
    """Writes at once when an incident or a job begins or ends, and else every few windows."""

    def __init__(self, in_memory: bool = False, most: int = MAX_UNSAVED) -> None:
        """`in_memory`, it writes nothing, and `unsaved` has its last `most` of each kind."""
        self._in_memory, self._most = in_memory, most
        self.unsaved: Unsaved | None = None  # read by other threads, so only ever replaced
        self._folder: Path | None = None  # the last that it was given
        self._path: Path | None = None  # once what it held open has been taken over
        self._incidents: dict[str, Json] = {}  # open, by id
        self._jobs: dict[str, Json] = {}  # running, by job_id
        self._ended_jobs: dict[str, Json] = {}  # while the diagnosis may still learn how they ended
        self._unsaved_incidents: dict[object, Json] = {}  # ended
        self._unsaved_jobs: dict[object, Json] = {}
        self._recordings = AwaitedRecordings()
        self._lost_time = LostTime()
        self._latest: State | None = None
        self._started = math.inf  # monotonic
        self._clock = Clock("", 0, 0)  # of the latest state
        self._first_seen: dict[str, Clock] = {}  # by job_id
        self._news = False
        self._due = self._retry = self._set_aside_until = -math.inf
        self._problem = self._set_aside = ""

    def publish(self, state: State) -> None:
        last, self._latest = self._latest, state
        now, diagnosis = state.snapshot.time, state.diagnosis
        self._started = min(self._started, now)
        before, self._clock = self._clock, Clock.of(state)
        self._news |= bool(self._clock.step_since(before.boot_id, before.booted))
        path = store.NOWHERE if self._in_memory else state.config.state_dir / store.FILE
        if path.parent != self._folder:
            self._folder = path.parent
            mark_lost(path)  # it went with the agent that held it
        if path != self._path and now >= self._retry and not self._in_memory:
            self._attempt(state, path, self._take_over)
        # The engine makes these anew only when it has judged, which is not at every poll.
        old = last and last.diagnosis
        same = old and old.jobs is diagnosis.jobs and old.findings is diagnosis.findings
        if not same or self._jobs.keys() - {status.job.job_id for status in diagnosis.jobs}:
            self._follow_jobs(state)
        if not same or diagnosis.cleared or len(self._incidents) != len(diagnosis.findings):
            self._follow_findings(state)
        if path == self._path and now >= self._retry and (self._news or now >= self._due):
            self._attempt(state, path, self._write)
        self.unsaved = self._waiting(path) if self._problem or self._in_memory else None
        if problem := self._problem or (self._set_aside if now < self._set_aside_until else ""):
            raise OutputError(problem)

    def close(self) -> None:
        if self._latest and self._path:
            self._attempt(self._latest, self._path, self._write)

    def _waiting(self, path: Path) -> Unsaved:
        """All that it holds, once the oldest of too many have been let go."""
        incidents = [*self._unsaved_incidents.values(), *self._incidents.values()]
        jobs = [*self._unsaved_jobs.values(), *deepcopy(self._jobs).values()]
        if incidents or jobs:
            mark_waiting(path)
        for unsaved in (self._unsaved_incidents, self._unsaved_jobs):
            for oldest in list(islice(unsaved, max(len(unsaved) - self._most, 0))):
                del unsaved[oldest]
                mark_lost(path)
        incidents, jobs = (
            [redated(one, self._clock) for one in all_] for all_ in (incidents, jobs)
        )
        return Unsaved(self._problem, incidents, jobs)

    def _follow_findings(self, state: State) -> None:
        active = sorted(state.diagnosis.findings, key=lambda finding: -finding.lost_share)
        before, self._incidents = self._incidents, {}
        for finding in (*state.diagnosis.cleared, *active):
            earlier = before.pop(finding.id, None)
            incident = incident_json(state, finding, earlier)
            start = redated(earlier, self._clock)["last_seen"] if earlier else incident["since"]
            span = start - incident["booted"], incident["last_seen"] - incident["booted"]
            incident["lost_gpu_hours"] += self._lost_time.charge(state, finding, *span)
            worse = earlier is None or earlier["severity"] != incident["severity"]
            if worse:
                self._recordings.expect(state, incident, state.snapshot.wall_time)
            ended = finding.until is not None
            if ended and unseen_since(state, finding, self._started):
                incident = interrupted(incident)
            (self._unsaved_incidents if ended else self._incidents)[finding.id] = incident
            self._recordings.follow(incident)
            self._news |= worse or ended
        for name, incident in before.items():
            self._unsaved_incidents[name], self._news = interrupted(incident), True
            self._recordings.follow(self._unsaved_incidents[name])

    def _follow_jobs(self, state: State) -> None:
        before, self._jobs = self._jobs, {}
        ended, self._ended_jobs = self._ended_jobs, {}
        ids = (status.job.job_id for status in state.diagnosis.jobs if status.running)
        self._first_seen = {name: self._first_seen.get(name, self._clock) for name in ids}
        for status in state.diagnosis.jobs_on_record:
            job_id = status.job.job_id
            if job_id in before and is_same_run(before[job_id], status):
                record = before.pop(job_id)
            elif status.running:
                record, self._news = new_job(state, status, self._first_seen[job_id]), True
            elif job_id in ended and is_same_run(ended[job_id], status):
                record = dict(ended[job_id])
            else:
                continue
            follow_job(record, state, status)
            if status.running:
                self._jobs[job_id] = record
                continue
            self._ended_jobs[job_id] = record
            if record != ended.get(job_id):
                self._unsaved_jobs[job_id, record["since"]], self._news = record, True
        for job_id, record in before.items():
            if job_id not in self._jobs and may_yet_be_listed(state, record["pids"]):
                self._jobs[job_id] = record
            else:
                self._unsaved_jobs[job_id, record["since"]] = interrupted(record)
                self._news = True

    def _take_over(self, state: State, path: Path, database: sqlite3.Connection) -> None:
        """What was open goes on if the diagnosis still has it, and else ends when last seen."""
        store.check(database)
        for table, key, known, unsaved in (
            ("incidents", "id", self._incidents, self._unsaved_incidents),
            ("jobs", "job_id", self._jobs, self._unsaved_jobs),
        ):
            for record in store.left_open(database, table):
                if record[key] in unsaved:
                    continue
                if is_of_another_boot(record, self._clock):
                    unsaved[record[key]] = interrupted(record)
                elif record[key] in known:  # it could not be read at the start
                    known[record[key]]["since"] = redated(record, self._clock)["since"]
                else:
                    known[record[key]] = record
        # A recording may have been saved as the agent stopped, after the store was.
        newer = self._incidents | self._unsaved_incidents
        for record in store.last_seen(database, _LINKED_AT_START):
            if not record["recording"]:
                self._recordings.expect(state, newer.get(record["id"], record), record["raised"])
        self._path, self._news = path, True

    def _write(self, state: State, path: Path, database: sqlite3.Connection) -> None:
        linked = self._recordings.link(state)
        self._unsaved_incidents |= {one["id"]: one for one in linked if one["until"]}
        incidents = [*self._unsaved_incidents.values(), *self._incidents.values()]
        store.save(database, incidents, [*self._unsaved_jobs.values(), *self._jobs.values()])
        store.prune(database, self._clock, state.config.history)
        database.commit()
        mark_saved(path)
        self._unsaved_incidents, self._unsaved_jobs, self._news = {}, {}, False
        idle = not (self._incidents or self._jobs or self._recordings)
        self._due = state.snapshot.time + (3600 if idle else REFRESH * state.settings.window)

    def _attempt(
        self, state: State, path: Path, work: Callable[[State, Path, sqlite3.Connection], None]
    ) -> None:
        now, window = state.snapshot.time, state.settings.window
        try:
            try:
                store.create(path)
                with store.opened(path) as database:
                    work(state, path, database)
            except store.Unusable as error:
                self._set_aside = (
                    f"{path} {error}, and was set aside as {store.set_aside(path).name}"
                )
                self._set_aside_until, self._news = now + AFTERMATH * window, True
                log.warning("history starts empty", problem=self._set_aside)
            self._problem = ""
        except (OSError, sqlite3.OperationalError) as error:
            cause = getattr(error, "strerror", None) or error
            self._problem = f"can't write {path}: {cause}; incidents wait in memory"
            self._retry = now + window / 2
