"""Replaces the names of people, files and groups: a recording goes into bug reports."""

from collections.abc import Mapping
from dataclasses import replace

from gpuwhy.daemon.recording.fleet_privacy import FleetAnonymizer
from gpuwhy.daemon.recording.names import Names, without_folders
from gpuwhy.model.collectives import TorchRecords
from gpuwhy.model.events import Event
from gpuwhy.model.jobs import Job
from gpuwhy.model.snapshot import Snapshot
from gpuwhy.model.stacks import JobStacks


class Anonymizer:
    """For one recording."""

    def __init__(self) -> None:
        self._names = Names()
        self._hub = FleetAnonymizer(self._names)
        self._stacks: dict[int, JobStacks] = {}  # by the original's id, as snapshots repeat them

    def snapshot(self, snapshot: Snapshot) -> Snapshot:
        return replace(
            snapshot,
            stacks=snapshot.stacks and self._answers(snapshot.stacks),
            profiles=self._answers(snapshot.profiles),
            records={
                job_id: tuple(map(self._records, records))
                for job_id, records in snapshot.records.items()
            },
            jobs=tuple(map(self._job, snapshot.jobs)),
            logs={
                job_id: replace(log, files=tuple(map(self._file, log.files)))
                for job_id, log in snapshot.logs.items()
            },
            events=tuple(map(self._event, snapshot.events)),
            fleet=snapshot.fleet and self._hub.fleet(snapshot.fleet),
        )

    def _event(self, event: Event) -> Event:
        location = event.location and event.location.without_folders()
        return replace(event, file=self._file(event.file), location=location)

    def _job(self, job: Job) -> Job:
        return replace(job, user=self._names.of("user", job.user))

    def _answers(self, answers: Mapping[str, JobStacks]) -> dict[str, JobStacks]:
        for answer in answers.values():
            if id(answer) not in self._stacks:
                processes = tuple(map(without_folders, answer.processes))
                self._stacks[id(answer)] = replace(answer, processes=processes)
        return {job_id: self._stacks[id(answer)] for job_id, answer in answers.items()}

    def _records(self, records: TorchRecords) -> TorchRecords:
        groups = tuple(map(self._names.group, records.groups))
        collectives = tuple(map(self._names.collective, records.collectives))
        return replace(records, groups=groups, collectives=collectives)

    def _file(self, path: str) -> str:
        return self._names.of("log", path)
