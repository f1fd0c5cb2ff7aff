"""Finds the files behind the outputs that job discovery names."""

import math
import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from gpuwhy.collectors.jobs.access import open_output
from gpuwhy.collectors.logs.files import FollowedFile, FollowedFiles, Writer, descriptor_allowance
from gpuwhy.collectors.logs.history import JobStart
from gpuwhy.collectors.logs.opening import Descriptor, Identity, identity_of
from gpuwhy.collectors.logs.pool import Pool
from gpuwhy.collectors.logs.positions import Moment
from gpuwhy.model.jobs import JobFile, JobLog

MAX_FILES_A_JOB = 128
# A name can come to mean another file. A descriptor that does so mostly changes its Output too.
RECHECK_POLLS = {"descriptor": 8, "named": 2, "container": 2}

_TOO_MANY = OSError(0, "too many files are followed already")

_Opened = tuple[Descriptor | None, os.stat_result]


@dataclass(eq=False, slots=True)
class _Link:
    """An output, and the file that it led to."""

    output: JobFile
    file: FollowedFile | None = None
    error: Exception | None = None
    due: float = -math.inf


class OutputFinder:
    """Has each job's outputs followed, and keeps the account of what each job writes."""

    def __init__(self, files: FollowedFiles, first_start: Moment, interval: float) -> None:
        self._files = files
        self._first_start = first_start
        self._interval = interval
        self._allowance = descriptor_allowance()
        self._links: dict[tuple[str, str, str], _Link] = {}
        self._opener: Pool[_Link, _Opened] = Pool(
            "log-outputs", interval, lambda link: link.output.job_id
        )
        self.progress: Counter[str] = Counter()  # bytes of ordinary output, by job

    def update(self, outputs: Sequence[JobFile], now: float, deadline: float) -> None:
        earlier, self._links = self._links, {}
        for output in outputs:
            key = (output.job_id, output.path, output.name)
            link = self._links[key] = earlier.get(key) or _Link(output)
            link.output = output
        due = (link for link in self._links.values() if now >= link.due)
        outcomes = self._opener.run(partial(self._open, in_hand=set()), due, now, deadline)
        for link, outcome in outcomes.items():
            self._take(link, outcome, now)
        for link in self._links.values():
            if link.file and (writer := link.file.writers.get(link.output.job_id)):
                writer.seen = now

    def job_logs(self, now: float) -> dict[str, JobLog]:
        """A job whose files can't be read has no entry: its silence would be taken for a hang."""
        files: dict[str, list[FollowedFile]] = {job_id: [] for job_id, _, _ in self._links}
        for file in self._files.by_identity.values():
            for job_id in file.writers:
                files.setdefault(job_id, []).extend([file] * self._files.in_view(file, now))
        for job_id in self.progress.keys() - files.keys():
            del self.progress[job_id]
        pids: dict[str, set[int]] = defaultdict(set)
        for (job_id, _, _), link in self._links.items():
            # A file that another job shares proves no rank's silence.
            if link.file in files[job_id] and len(link.file.jobs()) == 1:
                pids[job_id].update(link.output.stderr_of)
        return {
            job_id: JobLog(
                tuple(sorted({file.name for file in own})),
                self.progress[job_id],
                stderr_of=tuple(sorted(pids[job_id])),
            )
            for job_id, own in files.items()
            if own
        }

    def trouble(self) -> dict[str, list[tuple[str, Exception]]]:
        """The files that could not be opened, by job_id."""
        found: dict[str, list[tuple[str, Exception]]] = {}
        for link in self._links.values():
            if link.file is None and link.error and not isinstance(link.error, FileNotFoundError):
                found.setdefault(link.output.job_id, []).append((link.output.name, link.error))
        return found

    def blocked(self, now: float) -> list[str]:
        return [link.output.name for link in self._opener.blocked(now)]

    def close(self) -> None:
        self._opener.close()
        self._links.clear()

    def _open(self, link: _Link, in_hand: set[Identity]) -> _Opened:
        """May block. Keeps one descriptor for a file, however many ranks write to it."""
        descriptor = Descriptor(open_output(link.output))
        status = os.fstat(descriptor.number)
        identity = identity_of(status)
        file = self._files.by_identity.get(identity)
        held = identity in in_hand or (file and file.follower.descriptor)
        if held or len(in_hand) >= self._allowance:
            return None, status
        in_hand.add(identity)
        return descriptor, status

    def _take(self, link: _Link, outcome: _Opened | Exception, now: float) -> None:
        output = link.output
        if isinstance(outcome, Exception):
            link.error, link.due = outcome, now + 1.5 * self._interval
            return
        descriptor, status = outcome
        earlier_error, link.error = link.error, None
        link.due = now + (RECHECK_POLLS[output.kind] - 0.5) * self._interval
        file = self._files.by_identity.get(identity_of(status))
        new = file is None
        if file is None:
            if descriptor is None or not self._has_room(output.job_id):
                self._files.dropped["job_files"] += earlier_error is not _TOO_MANY
                link.file, link.error = None, _TOO_MANY
                return
            cursor = self._files.earlier_cursor(output.name, status.st_size, status.st_mtime)
            file = self._files.add(identity_of(status), output.name, cursor, now)
        if descriptor is not None:
            file.follower.descriptor = descriptor
        link.file = file
        writer = file.writers.get(output.job_id)
        if writer is None or writer.restored:
            unwatched = new or bool(file.joining and file.joining.unwatched)
            file.joining = self._job_start(output, unwatched)
            file.follower.output = output
            file.writers[output.job_id] = Writer(output, now, file.joining.pids)
            self._files.touched.add(file)

    def _has_room(self, job_id: str) -> bool:
        written = [file for file in self._files.by_identity.values() if file.writers]
        own = sum(job_id in file.writers for file in written)
        return len(written) < self._allowance and own < MAX_FILES_A_JOB

    def _job_start(self, output: JobFile, unwatched: bool) -> JobStart:
        outputs = [one.output for one in self._links.values() if one.output.job_id == output.job_id]
        return JobStart(
            started=output.job_started,
            first_start=self._first_start.earliest(),
            reused=output.appending and output.kind != "container",
            pids=frozenset(pid for one in outputs for pid in (one.pid, *one.stderr_of)),
            unwatched=unwatched,
        )
