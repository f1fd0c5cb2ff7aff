"""Follows the hub's jobs, each run in one record on however many nodes."""

from collections.abc import Iterator
from dataclasses import dataclass

from gpuwhy.daemon.outputs.clock import Clock
from gpuwhy.daemon.outputs.incidents.incident import interrupted
from gpuwhy.daemon.outputs.incidents.job import followed, new_job
from gpuwhy.daemon.outputs.incidents.recall import Recall
from gpuwhy.daemon.outputs.index import Index, node_name, node_names, parts_of
from gpuwhy.daemon.outputs.report import Json
from gpuwhy.daemon.outputs.state import State
from gpuwhy.model.findings import JobStatus

_SAME_START_SECONDS = 2  # an agent that restarts works a job's start out afresh
_Seat = tuple[str, str, str]  # a job's id, its user, and one of its nodes


@dataclass(eq=False)
class _Run:
    record: Json
    status: JobStatus | None = None  # the last that it has taken in

    @property
    def seats(self) -> Iterator[_Seat]:
        return ((self.record["job_id"], self.record["user"], one) for one in self.record["nodes"])


class FleetJobs:
    """Only a status that is new costs anything. A run that drops out of view can come back."""

    def __init__(self) -> None:
        self._runs: set[_Run] = set()
        self._by_seat: dict[_Seat, _Run] = {}
        self._unlisted = False

    @property
    def running(self) -> list[Json]:
        return [run.record for run in self._runs if run.record["until"] is None]

    def adopt(self, record: Json, _clock: Clock) -> list[Json]:
        """One that the store has as running. A reboot of the hub's machine has not ended it."""
        run = _Run(record)
        if not any(seat in self._by_seat for seat in run.seats):
            self._runs.add(run)
            self._by_seat |= dict.fromkeys(run.seats, run)
            self._unlisted = True
        return []

    def awaits_any(self, _state: State) -> bool:
        return self._unlisted

    def follow(self, index: Index, clock: Clock, recall: Recall) -> list[Json]:
        """Returns the records that have begun or ended."""
        diagnosis, news = index.state.diagnosis, []
        unchanged = {id(run.status): run for run in self._runs}
        statuses = diagnosis.jobs_on_record
        listed = {unchanged[id(status)] for status in statuses if id(status) in unchanged}
        for status in (status for status in statuses if id(status) not in unchanged):
            run = self._run_of(status, listed, recall)
            before = run and run.record
            run = run or self._new_run(index.state, status, clock)
            listed.add(run)
            run.status = status
            # An ended job's nodes forget it one by one, and what is left says less.
            if before and before["until"] and _has_shrunk(before, status):
                continue
            run.record = followed(run.record, index, status, clock)
            self._by_seat |= dict.fromkeys(run.seats, run)
            if not before or (run.record != before and (run.record["until"] or before["until"])):
                news.append(run.record)
        unlisted = self._runs - listed
        self._unlisted = diagnosis.warming_up and bool(unlisted)
        self._runs = listed | unlisted if self._unlisted else listed
        for run in () if self._unlisted else unlisted:
            for seat in (seat for seat in run.seats if self._by_seat.get(seat) is run):
                del self._by_seat[seat]
            if run.record["until"] is None:
                news.append(interrupted(run.record))
        return news

    def _new_run(self, state: State, status: JobStatus, clock: Clock) -> _Run:
        job = status.job
        last = self._by_seat.get((job.job_id, job.user, node_name(parts_of(status)[0])))
        return _Run(new_job(state, status, _start(status, clock), last.record if last else None))

    def _run_of(self, status: JobStatus, taken: set[_Run], recall: Recall) -> _Run | None:
        job, nodes = status.job, node_names(status)
        known = (self._by_seat.get((job.job_id, job.user, node)) for node in nodes)
        if runs := [run for run in dict.fromkeys(known) if run]:
            return next((r for r in runs if r not in taken and _is_same(r.record, status)), None)
        record = recall.latest("jobs", job_id=[job.job_id], user=[job.user], node=nodes)
        return _Run(record) if record and _is_same(record, status) else None


def _is_same(record: Json, status: JobStatus) -> bool:
    """It is another run once it has been started anew on all its nodes."""
    for part in parts_of(status):
        if (node := node_name(part)) in record["starts"]:
            first, now = record["starts"][node], part.job.started
            if first is None or now is None:
                return not (status.running and record["until"] and not record["interrupted"])
            if abs(first - now) < _SAME_START_SECONDS:
                return True
    return False


def _has_shrunk(record: Json, status: JobStatus) -> bool:
    ended = not (status.running or record["interrupted"])
    return ended and len(parts_of(status)) < len(record["nodes"])


def _start(status: JobStatus, clock: Clock) -> float:
    return min([clock.wall_time, *filter(None, (part.job.started for part in parts_of(status)))])
