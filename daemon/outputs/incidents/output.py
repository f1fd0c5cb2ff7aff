"""The output that keeps the store up to date."""

import math
import sqlite3
from collections.abc import Callable
from itertools import islice
from pathlib import Path

from gpuwhy.daemon.outputs.clock import Clock
from gpuwhy.daemon.outputs.incidents import store
from gpuwhy.daemon.outputs.incidents.dates import is_of_another_boot, redated
from gpuwhy.daemon.outputs.incidents.fleet_jobs import FleetJobs
from gpuwhy.daemon.outputs.incidents.incident import incident_json, interrupted, start_of
from gpuwhy.daemon.outputs.incidents.lost_time import LostTime
from gpuwhy.daemon.outputs.incidents.node_jobs import NodeJobs
from gpuwhy.daemon.outputs.incidents.past_jobs import settle_outcomes
from gpuwhy.daemon.outputs.incidents.recall import Recall
from gpuwhy.daemon.outputs.incidents.recordings import AwaitedRecordings
from gpuwhy.daemon.outputs.incidents.unsaved import mark_lost, mark_saved, mark_waiting
from gpuwhy.daemon.outputs.incidents.unused import UnusedRecords
from gpuwhy.daemon.outputs.index import Index
from gpuwhy.daemon.outputs.protocol import OutputError
from gpuwhy.daemon.outputs.report import Json, unseen_since
from gpuwhy.daemon.outputs.state import State, Unsaved
from gpuwhy.log import log
from gpuwhy.model.findings import Finding
from gpuwhy.model.settings import AFTERMATH

REFRESH = 2  # windows between writes while nothing begins or ends
_SECONDS_A_RECORD = 0.03  # between those writes, which makes them rarer on a large fleet's hub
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
        self._findings: dict[str, Finding] = {}  # as those last took them in
        self._jobs: NodeJobs | FleetJobs = NodeJobs()
        # Those that have ended. On the hub, which writes only the news at once, also the new.
        self._unsaved_incidents: dict[object, Json] = {}
        self._unsaved_jobs: dict[object, Json] = {}
        self._unsaved_unused: dict[object, Json] = {}
        self._recordings = AwaitedRecordings()
        self._lost_time = LostTime()
        self._unused = UnusedRecords(self._lost_time)
        self._latest: State | None = None
        self._started = math.inf  # monotonic
        self._clock = Clock("", 0, 0)  # of the latest state
        self._news = False
        self._due = self._retry = self._set_aside_until = -math.inf
        self._problem = self._set_aside = ""

    def publish(self, state: State) -> None:
        last, self._latest = self._latest, state
        now, index = state.snapshot.time, Index(state)
        if index.on_hub and not last:
            self._jobs = FleetJobs()
        self._started = min(self._started, now)
        before, self._clock = self._clock, Clock.of(state)
        self._news |= bool(self._clock.step_since(before.boot_id, before.booted))
        path = store.NOWHERE if self._in_memory else state.config.state_dir / store.FILE
        if path.parent != self._folder:
            self._folder = path.parent
            mark_lost(path)  # it went with the agent that held it
        if path != self._path and now >= self._retry and not self._in_memory:
            self._attempt(state, path, self._take_over)
        with Recall(path) as recall:
            self._follow(index, last, recall)
        if path == self._path and now >= self._retry and (self._news or now >= self._due):
            self._attempt(state, path, self._write)
        self.unsaved = self._waiting(path) if self._problem or self._in_memory else None
        if problem := self._problem or (self._set_aside if now < self._set_aside_until else ""):
            raise OutputError(problem)

    def close(self) -> None:
        if self._latest and self._path:
            self._due = -math.inf
            self._attempt(self._latest, self._path, self._write)

    def _waiting(self, path: Path) -> Unsaved:
        """All that it holds, once the oldest of too many have been let go."""
        held = self._held(everything=True)
        if any(held):
            mark_waiting(path)
        for unsaved in (self._unsaved_incidents, self._unsaved_jobs, self._unsaved_unused):
            for oldest in list(islice(unsaved, max(len(unsaved) - self._most, 0))):
                del unsaved[oldest]
                mark_lost(path)
        return Unsaved(self._problem, *([redated(r, self._clock) for r in all_] for all_ in held))

    def _held(self, everything: bool) -> list[list[Json]]:
        """Incidents, jobs and unused GPUs: the news, and with `everything` what goes on."""
        news = (self._unsaved_incidents, self._unsaved_jobs, self._unsaved_unused)
        if not everything:
            return [list(unsaved.values()) for unsaved in news]
        open_ = (self._incidents.values(), self._jobs.running, self._unused.current)
        return [[*one.values(), *more] for one, more in zip(news, open_, strict=True)]

    def _follow(self, index: Index, last: State | None, recall: Recall) -> None:
        state, diagnosis, old = index.state, index.state.diagnosis, last and last.diagnosis
        # The engine makes these anew only when it has judged, which is not at every poll.
        same = old and old.jobs is diagnosis.jobs and old.findings is diagnosis.findings
        if not same or self._jobs.awaits_any(state):
            self._note_jobs(self._jobs.follow(index, self._clock, recall), index.on_hub)
        if not same or diagnosis.cleared or len(self._incidents) != len(diagnosis.findings):
            self._follow_findings(index, recall)
        for record in self._unused.follow(state, self._clock, recall):
            self._unsaved_unused[record["id"]], self._news = record, True

    def _note_jobs(self, news: list[Json], on_hub: bool = False) -> None:
        self._news |= bool(news)
        for job in (job for job in news if job["until"] or on_hub):
            first_node = next(iter(job.get("nodes", ())), "")
            start = round(job["since"] - job.get("booted", 0), 1)  # whatever the clock is set to
            self._unsaved_jobs[job["job_id"], job["user"], start, first_node] = job

    def _follow_findings(self, index: Index, recall: Recall) -> None:
        state = index.state
        active = sorted(state.diagnosis.findings, key=lambda finding: -finding.lost_share)
        before, self._incidents = self._incidents, {}
        taken_in, self._findings = self._findings, {finding.id: finding for finding in active}
        for finding in (*state.diagnosis.cleared, *active):
            earlier = known = before.pop(finding.id, None)
            if index.on_hub and not known:  # as when its node was out of sight for a while
                earlier = self._unsaved_incidents.pop(finding.id, None)
                earlier = earlier or recall.latest("incidents", id=[finding.id])
            elif index.on_hub and known and taken_in.get(finding.id) is finding:
                self._incidents[finding.id] = known
                continue
            incident = incident_json(index, finding, earlier)
            start = redated(earlier, self._clock)["last_seen"] if earlier else incident["since"]
            if index.on_hub and not earlier:
                start = max(start, self._counted_until(finding, recall))
            span = start - incident["booted"], incident["last_seen"] - incident["booted"]
            incident["lost_gpu_hours"] += self._lost_time.charge(index, finding, *span)
            worse = earlier is None or earlier["severity"] != incident["severity"]
            if worse:
                self._recordings.expect(state, incident, state.snapshot.wall_time)
            ended = finding.until is not None
            if ended and unseen_since(state, finding, self._started):
                incident = interrupted(incident)
            if not ended:
                self._incidents[finding.id] = incident
            if ended or (index.on_hub and (worse or not known)):
                self._unsaved_incidents[finding.id], self._news = incident, True
            self._recordings.follow(incident)
            self._news |= worse
        for name, incident in before.items():
            self._unsaved_incidents[name], self._news = interrupted(incident), True
            self._recordings.follow(self._unsaved_incidents[name])

    def _counted_until(self, finding: Finding, recall: Recall) -> float:
        """Of its job, before the hub's restart, after which one trouble can have another id."""
        of_job = {"job_id": [finding.job_id], "user": [finding.user]}
        last = recall.latest("incidents", **of_job) if finding.job_id else None
        if not (last and self._latest):
            return -math.inf
        started = self._clock.wall_time - (self._latest.snapshot.time - self._started)
        return float(min(redated(last, self._clock)["last_seen"], started))

    def _take_over(self, state: State, path: Path, database: sqlite3.Connection) -> None:
        """What was open goes on if the diagnosis still has it, and else ends when last seen."""
        store.check(database)
        for record in store.left_open(database, "incidents"):
            if (name := record["id"]) in self._unsaved_incidents:
                continue
            if is_of_another_boot(record, self._clock) and not state.snapshot.fleet:
                self._unsaved_incidents[name] = interrupted(record)
            elif name in self._incidents:  # it could not be read at the start
                self._incidents[name] |= start_of(redated(record, self._clock))
            else:
                self._incidents[name] = record
        for record in store.left_open(database, "jobs"):
            self._note_jobs(self._jobs.adopt(record, self._clock))
        # A recording may have been saved as the agent stopped, after the store was.
        newer = self._incidents | self._unsaved_incidents
        for record in store.last_seen(database, _LINKED_AT_START):
            if not record["recording"]:
                self._recordings.expect(state, newer.get(record["id"], record), record["raised"])
        self._path, self._news = path, True

    def _write(self, state: State, path: Path, database: sqlite3.Connection) -> None:
        linked = self._recordings.link(state)
        self._unsaved_incidents |= {
            i["id"]: i for i in linked if i["until"] or state.snapshot.fleet
        }
        now = state.snapshot.time
        everything = not state.snapshot.fleet or now >= self._due
        held = self._held(everything)
        store.save(database, *held)
        settle_outcomes(database, self._clock.wall_time)
        store.prune(database, self._clock, state.config.history)
        database.commit()
        mark_saved(path)
        self._unsaved_incidents, self._unsaved_jobs, self._unsaved_unused = {}, {}, {}
        self._news = False
        if everything:
            count = len(self._incidents) + len(self._jobs.running) + len(self._unused.current)
            idle = not (count or self._recordings or state.snapshot.fleet)
            wait = max(REFRESH * state.settings.window, _SECONDS_A_RECORD * count)
            self._due = now + (3600 if idle else wait)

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
