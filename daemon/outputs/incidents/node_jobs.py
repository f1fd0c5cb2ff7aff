"""Follows the jobs of an agent's node, each run in a record of its own."""

from gpuwhy.daemon.outputs.clock import Clock
from gpuwhy.daemon.outputs.incidents.dates import is_of_another_boot, redated
from gpuwhy.daemon.outputs.incidents.incident import interrupted
from gpuwhy.daemon.outputs.incidents.job import followed, new_job
from gpuwhy.daemon.outputs.incidents.recall import Recall
from gpuwhy.daemon.outputs.incidents.store import SAME_START
from gpuwhy.daemon.outputs.index import Index
from gpuwhy.daemon.outputs.report import Json
from gpuwhy.daemon.outputs.restart import may_yet_be_listed
from gpuwhy.daemon.outputs.state import State
from gpuwhy.model.findings import JobStatus


class NodeJobs:
    """Runs are told apart by their PIDs."""

    def __init__(self) -> None:
        self._running: dict[str, Json] = {}  # by job_id
        self._ended: dict[str, Json] = {}  # while the diagnosis may still learn how they ended
        self._first_seen: dict[str, Clock] = {}

    @property
    def running(self) -> list[Json]:
        return list(self._running.values())

    def adopt(self, record: Json, clock: Clock) -> list[Json]:
        """One that the store has as running. Returns it if it has ended."""
        if is_of_another_boot(record, clock):
            return [interrupted(record)]
        if known := self._running.get(record["job_id"]):  # it could not be read at the start
            known["since"] = redated(record, clock)["since"]
        else:
            self._running[record["job_id"]] = record
        return []

    def awaits_any(self, state: State) -> bool:
        return bool(self._running.keys() - {status.job.job_id for status in state.diagnosis.jobs})

    def follow(self, index: Index, clock: Clock, _recall: Recall) -> list[Json]:
        """Returns the records that have begun or ended."""
        state, news = index.state, []
        before, self._running = self._running, {}
        ended, self._ended = self._ended, {}
        ids = (status.job.job_id for status in state.diagnosis.jobs if status.running)
        self._first_seen = {name: self._first_seen.get(name, clock) for name in ids}
        for status in state.diagnosis.jobs_on_record:
            job_id, begins = status.job.job_id, False
            last = before.get(job_id) or ended.get(job_id)
            if job_id in before and _is_same_run(before[job_id], status):
                record = before.pop(job_id)
            elif status.running:
                record, begins = (
                    new_job(state, status, self._start(state, status, clock), last),
                    True,
                )
                if last and abs(redated(last, clock)["since"] - record["since"]) < SAME_START:
                    record = before.pop(job_id, last)  # its launcher has replaced all its workers
            elif job_id in ended and _is_same_run(ended[job_id], status):
                record = ended[job_id]
            else:
                continue
            record = followed(record, index, status, clock)
            (self._running if status.running else self._ended)[job_id] = record
            if begins or not (status.running or record == ended.get(job_id)):
                news.append(record)
        for job_id, record in before.items():
            if job_id not in self._running and may_yet_be_listed(state, record["pids"]):
                self._running[job_id] = record
            else:
                news.append(interrupted(record))
        return news

    def _start(self, state: State, status: JobStatus, clock: Clock) -> float:
        """The collector dates a job's start once, by the clock at which it was first seen."""
        job, first = status.job, self._first_seen[status.job.job_id]
        step = clock.step_since(first.boot_id, first.booted)
        of_files = (one.job_started for one in state.snapshot.job_files if one.job_id == job.job_id)
        starts = (start + step for start in (job.started, *of_files) if start is not None)
        return min([clock.wall_time, *starts])


def _is_same_run(record: Json, status: JobStatus) -> bool:
    """A job that is launched again the same way gets the same id."""
    return any(worker.pid in record["pids"] for worker in status.job.workers)
