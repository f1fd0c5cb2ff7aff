"""Replaces the names of people, files and groups: a recording goes into bug reports."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TypeVar

from gpuwhy.model.collectives import Collective, TorchRecords
from gpuwhy.model.events import Event
from gpuwhy.model.jobs import Job
from gpuwhy.model.snapshot import Snapshot
from gpuwhy.model.stacks import AwaitedThread, JobStacks, ProcessStack

_Stack = TypeVar("_Stack", ProcessStack, AwaitedThread)

_LONGEST_GROUP_NUMBER = 4  # digits


class Anonymizer:
    """For one recording, in which each user, file and process group keeps its number."""

    def __init__(self) -> None:
        self._users: dict[str, str] = {}
        self._files: dict[str, str] = {}
        self._groups: dict[str, str] = {}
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
        )

    def _event(self, event: Event) -> Event:
        location = event.location and event.location.without_folders()
        return replace(event, file=self._file(event.file), location=location)

    def _job(self, job: Job) -> Job:
        user = self._users.setdefault(job.user, f"user-{len(self._users) + 1}")
        return replace(job, user=user)

    def _answers(self, answers: Mapping[str, JobStacks]) -> dict[str, JobStacks]:
        for answer in answers.values():
            if id(answer) not in self._stacks:
                processes = tuple(map(_without_folders, answer.processes))
                self._stacks[id(answer)] = replace(answer, processes=processes)
        return {job_id: self._stacks[id(answer)] for job_id, answer in answers.items()}

    def _records(self, records: TorchRecords) -> TorchRecords:
        groups = tuple(replace(group, name=self._group(group.name)) for group in records.groups)
        collectives = tuple(map(self._collective, records.collectives))
        return replace(records, groups=groups, collectives=collectives)

    def _collective(self, call: Collective) -> Collective:
        location = call.location and call.location.without_folders()
        return replace(call, group=self._group(call.group), location=location)

    def _group(self, name: str) -> str:
        """PyTorch numbers its groups, but a job may name them."""
        if len(name) <= _LONGEST_GROUP_NUMBER and name.isdecimal():
            return name
        return self._groups.setdefault(name, f"group-{len(self._groups) + 1}")

    def _file(self, path: str) -> str:
        return path and self._files.setdefault(path, f"log-{len(self._files) + 1}")


def _without_folders(stack: ProcessStack) -> ProcessStack:
    return replace(_without_paths(stack), thread=stack.thread and _without_paths(stack.thread))


def _without_paths(stack: _Stack) -> _Stack:
    """The line is the point of a recording, so files and functions keep their names."""
    kind = stack.mount.rpartition(" ")[2]
    return replace(
        stack,
        frames=tuple(frame.without_folders() for frame in stack.frames),
        file=stack.file.rpartition("/")[2],
        mount=kind and f"a mount {kind}",
    )
