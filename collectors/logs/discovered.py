"""Joins the outputs that discovery names to the files that are followed."""

import math
import os
import resource
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from gpuwhy.collectors.jobs.access import open_output
from gpuwhy.collectors.logs.clock import Moment
from gpuwhy.collectors.logs.followed import Claim, Followed, FollowedFiles
from gpuwhy.collectors.logs.history import JobStart
from gpuwhy.collectors.logs.opening import Descriptor, Identity, identity_of
from gpuwhy.collectors.logs.workers import Task, Workers
from gpuwhy.model.jobs import JobFile

MAX_OPEN_FILES = 1024
MAX_FILES_A_JOB = 128
# A name can come to mean another file. A descriptor that does so mostly changes its Output too.
RECHECK_POLLS = {"descriptor": 8, "named": 2, "container": 2}

_TOO_MANY = OSError(0, "too many files are followed already")

_Opened = tuple[Descriptor | None, os.stat_result]


def descriptor_allowance() -> int:
    """How many files of one kind may be open, so that half the limit is left for scrapes."""
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return MAX_OPEN_FILES if limit < 0 else min(limit // 4, MAX_OPEN_FILES)


@dataclass(eq=False, slots=True)
class Link:
    """An output, and the file that it led to."""

    output: JobFile
    file: Followed | None = None
    error: Exception | None = None
    due: float = -math.inf


class DiscoveredFiles:
    def __init__(self, files: FollowedFiles, first_start: Moment, interval: float) -> None:
        self._files = files
        self._first_start = first_start
        self._interval = interval
        self._allowance = descriptor_allowance()
        self._links: dict[tuple[str, str, str], Link] = {}
        self._opener: Workers[_Opened] = Workers("log-outputs", interval)

    def update(self, outputs: Sequence[JobFile], now: float, deadline: float) -> None:
        earlier, self._links = self._links, {}
        for output in outputs:
            key = (output.job_id, output.path, output.name)
            link = self._links[key] = earlier.get(key) or Link(output)
            link.output = output
        in_hand: set[Identity] = set()
        tasks = [
            (Task(link, link.output.name, link.output.job_id), partial(self._open, link, in_hand))
            for link in self._links.values()
            if now >= link.due
        ]
        for task, outcome in self._opener.run(tasks, now, deadline):
            assert isinstance(task.key, Link)
            self._take(task.key, outcome, now)
        for link in self._links.values():
            if link.file and (claim := link.file.claims.get(link.output.job_id)):
                claim.seen = now

    def by_job(self) -> dict[str, list[Link]]:
        links: dict[str, list[Link]] = defaultdict(list)
        for link in self._links.values():
            links[link.output.job_id].append(link)
        return links

    def trouble(self) -> Iterator[tuple[str, Exception]]:
        for link in self._links.values():
            if link.file is None and link.error and not isinstance(link.error, FileNotFoundError):
                yield link.output.name, link.error

    def blocked(self, now: float) -> list[Task]:
        return self._opener.blocked(now)

    def close(self) -> None:
        self._opener.close()
        self._links.clear()

    def _open(self, link: Link, in_hand: set[Identity]) -> _Opened:
        """May block. Keeps one descriptor for a file, however many ranks write to it."""
        descriptor = Descriptor(open_output(link.output))
        status = os.fstat(descriptor.number)
        identity = identity_of(status)
        file = self._files.by_identity.get(identity)
        held = identity in in_hand or (file and file.follower.handle.descriptor)
        if held or len(in_hand) >= self._allowance:
            return None, status
        in_hand.add(identity)
        return descriptor, status

    def _take(self, link: Link, outcome: _Opened | Exception, now: float) -> None:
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
            mark = self._files.earlier_mark(output.name, status.st_size, status.st_mtime)
            file = self._files.add(identity_of(status), output.name, mark, now)
        if descriptor is not None:
            file.follower.handle.descriptor = descriptor
        link.file = file
        claim = file.claims.get(output.job_id)
        if claim is None or claim.restored:
            unwatched = new or bool(file.joining and file.joining.unwatched)
            file.joining = self._job_start(output, unwatched)
            file.follower.handle.output = output
            file.claims[output.job_id] = Claim(output, now, file.joining.pids)
            self._files.changed = True

    def _has_room(self, job_id: str) -> bool:
        claimed = [file for file in self._files.by_identity.values() if file.claims]
        own = sum(job_id in file.claims for file in claimed)
        return len(claimed) < self._allowance and own < MAX_FILES_A_JOB

    def _job_start(self, output: JobFile, unwatched: bool) -> JobStart:
        outputs = [one.output for one in self._links.values() if one.output.job_id == output.job_id]
        return JobStart(
            started=output.job_started,
            first_start=self._first_start.earliest(),
            reused=output.appending and output.kind != "container",
            pids=frozenset(pid for one in outputs for pid in (one.pid, *one.stderr_of)),
            unwatched=unwatched,
        )
