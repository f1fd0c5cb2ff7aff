"""The shape of every collector: `poll(context)` reads one part of the world."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from gpuwhy.model.events import Event
from gpuwhy.model.findings import NO_DIAGNOSIS, Diagnosis
from gpuwhy.model.jobs import Job
from gpuwhy.model.snapshot import Snapshot, Unchecked

Readings = Mapping[str, Any]  # fields of `Snapshot`, by name
Position = Mapping[str, Any]  # JSON, in the collector's own layout


@dataclass(frozen=True, slots=True)
class Context:
    """What a collector is given for one poll."""

    snapshot: Snapshot  # with the latest readings of every collector
    position: Position | None = None  # the last that it gave, perhaps before a restart or reload
    diagnosis: Diagnosis = NO_DIAGNOSIS  # of the poll before

    @property
    def now(self) -> float:
        return self.snapshot.time

    @property
    def profiled_jobs(self) -> list[Job]:
        """Those of which a profile has been asked for, and has not yet come."""
        asked = {one.job_id for one in self.diagnosis.stack_requests if one.profile_seconds}
        return [job for job in self.snapshot.jobs if job.job_id in asked]


@dataclass(frozen=True, slots=True)
class Poll:
    """What a collector has read."""

    readings: Readings = field(default_factory=dict)
    events: tuple[Event, ...] = ()  # each is handed over once
    problem: str = ""  # set when the collector is failing, wholly or in part
    unchecked: tuple[Unchecked, ...] = ()
    dropped: Mapping[str, int] = field(default_factory=dict)  # cumulative, by the limit passed
    position: Position | None = None  # where to go on after `events`; None while it has not moved
    has_data: bool = True


class Collector(Protocol):
    """Polled in a thread of its own, so it may block. It may also have a `close()`."""

    def poll(self, context: Context) -> Poll: ...
