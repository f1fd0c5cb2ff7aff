"""Replaces the names of people and files with numbers: a recording goes into bug reports."""

from dataclasses import replace

from gpuwhy.model.jobs import Job
from gpuwhy.model.snapshot import Snapshot


class Anonymizer:
    """For one recording, in which each user and each file keeps its number."""

    def __init__(self) -> None:
        self._users: dict[str, str] = {}
        self._files: dict[str, str] = {}

    def snapshot(self, snapshot: Snapshot) -> Snapshot:
        return replace(
            snapshot,
            jobs=tuple(map(self._job, snapshot.jobs)),
            logs={
                job_id: replace(log, files=tuple(map(self._file, log.files)))
                for job_id, log in snapshot.logs.items()
            },
            events=tuple(replace(event, file=self._file(event.file)) for event in snapshot.events),
        )

    def _job(self, job: Job) -> Job:
        user = self._users.setdefault(job.user, f"user-{len(self._users) + 1}")
        return replace(job, user=user)

    def _file(self, path: str) -> str:
        return path and self._files.setdefault(path, f"log-{len(self._files) + 1}")
