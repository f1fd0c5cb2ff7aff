"""Follows the configured globs and the jobs' own outputs."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from gpuwhy.collectors.jobs.port_holder import with_port_holders
from gpuwhy.collectors.log_formats.progress_tracker import ProgressTracker
from gpuwhy.collectors.log_formats.turns import Turns
from gpuwhy.collectors.logs.files import FollowedFile, FollowedFiles
from gpuwhy.collectors.logs.follower import ReadResult
from gpuwhy.collectors.logs.glob_finder import GlobFinder
from gpuwhy.collectors.logs.opening import Refused
from gpuwhy.collectors.logs.output_finder import OutputFinder
from gpuwhy.collectors.logs.positions import Cursor, LogPosition, Moment
from gpuwhy.collectors.protocol import Context, Poll, Position
from gpuwhy.decoding import decode, encode
from gpuwhy.model.events import Event, UserPattern
from gpuwhy.model.jobs import JobFile, JobLog
from gpuwhy.model.snapshot import Unchecked
from gpuwhy.text import printable

MAX_EVENTS = 512  # from one file in one poll; as many again are kept if they say something new
MAX_NAMES_SHOWN = 3
TURN_SECONDS = 0.02  # for one busy file, before the next
LOST_POLLS = 8  # for how long a lost position is reported
LIMITS = ("line_length", "events", "files", "folders", "job_files", "state_file")
NEVER_REACHED = {"unacknowledged_events": 0}  # a released series, which users' queries may name


class LogCollector:
    """Gives the logs' events, and the account of each job whose output is in view."""

    def __init__(
        self,
        paths: Sequence[str],
        patterns: Sequence[UserPattern],
        interval: float,
        procfs: str = "/proc",
    ) -> None:
        self._arguments, self._procfs = (paths, patterns, interval), procfs
        self._tailer: Tailer | None = None

    def poll(self, context: Context) -> Poll:
        if self._tailer is None:
            position = decode(LogPosition, context.position or {}, limited=False)
            self._tailer = Tailer(*self._arguments, position, context.now)
        files = context.snapshot.job_files
        poll = self._tailer.poll(context.now, files)
        if not any(event.port for event in poll.events):
            return poll
        owners = {file.job_id: file.uid for file in files}
        return replace(poll, events=with_port_holders(poll.events, self._procfs, owners))

    def close(self) -> None:
        if self._tailer:
            self._tailer.close()


@dataclass(slots=True)
class _JobOutput:
    """What a file that jobs write to has gained, until the poll's end."""

    turns: Turns
    spent: Cursor | None  # another one shows that the file was rewritten
    tail: bytes = b""


class Tailer:
    """Finds files and reads them. With `kernel` it gives only the kernel's events, else none."""

    def __init__(
        self,
        paths: Sequence[str],
        patterns: Sequence[UserPattern],
        interval: float,
        position: LogPosition,
        now: float,
        kernel: bool = False,
    ) -> None:
        self._interval, self._kernel = interval, kernel
        self._first_start = position.first_start or Moment.now()
        self._files = FollowedFiles(patterns, interval, self._take)
        self._files.restore(position, set(paths), now)
        self._files.dropped["state_file"] += bool(position.lost)
        self._globs = GlobFinder(paths, position.globs, self._files, interval)
        self._outputs = OutputFinder(self._files, self._first_start, interval)
        self._lost, self._lost_until = position.lost, now + LOST_POLLS * interval
        self._events = list(position.undelivered)
        self._unassigned: dict[FollowedFile, list[Event]] = {}
        self._job_outputs: dict[FollowedFile, _JobOutput] = {}
        self._event_counts: Counter[FollowedFile] = Counter()
        self._gists: dict[FollowedFile, set[object]] = {}
        self._trackers: dict[str, ProgressTracker] = defaultdict(lambda: ProgressTracker(patterns))

    def poll(self, now: float, outputs: Sequence[JobFile] = ()) -> Poll:
        files, interval, start = self._files, self._interval, time.monotonic()
        self._outputs.update(outputs, now, start + 0.15 * interval)
        self._globs.update(now, start + 0.35 * interval)
        deadline = start + 0.8 * interval
        # One block from each first, so that no flood comes before a quiet file.
        behind = files.read(files.due(now), 0, now, deadline)
        if successors := self._globs.adopt(now, deadline):
            behind += files.read(successors, 0, now, deadline)
        while behind and time.monotonic() < deadline:
            behind = files.read(behind, min(TURN_SECONDS, interval / 20), now, deadline)
        self._assign(now)
        poll = self._report(now)
        self._events, self._event_counts, self._gists = [], Counter(), {}
        return poll

    def close(self) -> None:
        for part in (self._globs, self._outputs, self._files):
            part.close()

    def _take(self, file: FollowedFile, result: ReadResult) -> None:
        self._files.dropped["line_length"] += result.overlong_lines
        self._outputs.progress.update(dict.fromkeys(file.jobs(), result.ordinary_bytes))
        if file.writers:
            if file not in self._job_outputs:
                self._job_outputs[file] = _JobOutput(Turns(file.name, self._trackers), file.spent)
            self._job_outputs[file].tail += result.tail
        self._globs.look_again(file, result.vacated, result.rotations)
        for event in result.events:
            if (event.library == "kernel") == self._kernel and self._has_room(file, event):
                self._unassigned.setdefault(file, []).append(event)

    def _assign(self, now: float) -> None:
        """Gives this poll's lines and events to the jobs that wrote them."""
        for file, output in self._job_outputs.items():
            if not file.behind:
                writers = [job_id for job_id, one in file.writers.items() if one.seen == now]
                output.turns.feed(output.tail, writers, rewritten=file.spent is not output.spent)
                output.tail, output.spent = b"", file.spent
        for file, found in self._unassigned.items():
            events = [_with_job(event, file) for event in found]
            if file in self._job_outputs and not file.behind:
                living = {pid for job_id in file.jobs() for pid in file.writers[job_id].pids}
                events = self._job_outputs[file].turns.sort_out(events, living)
            self._events += events
        self._unassigned = {}
        for file in list(self._job_outputs):
            if not file.writers or self._files.by_identity.get(file.identity) is not file:
                del self._job_outputs[file]

    def _has_room(self, file: FollowedFile, event: Event) -> bool:
        self._event_counts[file] += 1
        if self._event_counts[file] <= MAX_EVENTS:
            return True
        gists = self._gists.setdefault(file, set())
        ranks = (event.missing_ranks, event.reporting_ranks)
        gist = (event.code, event.detail, ranks, event.xid, event.pci_bus_id)
        if gist in gists or len(gists) >= MAX_EVENTS * (2 if event.kind == "stall" else 1):
            self._files.dropped["events"] += 1
            return False
        gists.add(gist)
        return True

    def _position(self) -> Position | None:
        if (files := self._files.position()) is None:
            return None
        return {
            "first_start": encode(self._first_start),
            "globs": encode(self._globs.positions()),
            **files,
        }

    def _job_logs(self, now: float) -> dict[str, JobLog]:
        logs = self._outputs.job_logs(now)
        for job_id, tracker in list(self._trackers.items()):
            if job_id in logs:
                logs[job_id] = replace(
                    logs[job_id], progress=tracker.progress(), stage=tracker.stage
                )
            elif job_id not in self._outputs.progress:  # the job and its files are gone
                del self._trackers[job_id]
        return logs

    def _report(self, now: float) -> Poll:
        errors = [(one.name, one.error) for one in self._files.by_identity.values() if one.error]
        errors += self._globs.trouble()
        # A user's odd file, or an unprivileged agent's kernel log, is no reason to wake anyone.
        expected = (Refused, PermissionError) if self._kernel else Refused
        failed = [one for one in errors if not isinstance(one[1], expected)]
        skipped = [one for one in errors if isinstance(one[1], expected)]
        unchecked = tuple(
            Unchecked(f"the log {names}", reason, job_id)
            for job_id, files in {"": skipped, **self._outputs.trouble()}.items()
            for reason, names in _by_reason(files)
        )
        problems = [f"can't read {names}: {reason}" for reason, names in _by_reason(failed)]
        parts = (self._files, self._globs, self._outputs)
        if blocked := {name for part in parts for name in part.blocked(now)}:
            problems.append(f"reading {_listed(blocked)} is blocked, as on a dead network mount")
        if self._lost and now < self._lost_until:
            problems.append(self._lost)
        return Poll(
            {"logs": self._job_logs(now)},
            tuple(self._events),
            "; ".join(problems),
            unchecked,
            {limit: self._files.dropped[limit] for limit in LIMITS} | NEVER_REACHED,
            self._position(),
        )


def _with_job(event: Event, file: FollowedFile) -> Event:
    """In a file that jobs share, only a PID tells whose a message is. No job beats a wrong one."""
    jobs = file.jobs()
    if len(jobs) > 1:
        # An error that a pool's parent raises ends all its trials, and is told of the first.
        pools = {file.writers[job_id].output.pool for job_id in jobs}
        first = (
            [min(jobs)] if len(pools) == 1 and None not in pools and event.kind != "stall" else []
        )
        jobs = [job_id for job_id in jobs if event.pid in file.writers[job_id].pids] or first
    return replace(event, job_id=jobs[0]) if len(jobs) == 1 else event


def _by_reason(troubles: Iterable[tuple[str, Exception]]) -> list[tuple[str, str]]:
    """A few lines, which stay the same while the trouble does."""
    paths: dict[str, set[str]] = defaultdict(set)
    for path, error in troubles:
        reason = error.strerror if isinstance(error, OSError) else None
        paths[reason or f"an internal error ({type(error).__name__})"].add(path)
    return [(printable(reason), _listed(names)) for reason, names in sorted(paths.items())]


def _listed(names: set[str]) -> str:
    shown = ", ".join(map(printable, sorted(names)[:MAX_NAMES_SHOWN]))
    hidden = len(names) - MAX_NAMES_SHOWN
    return f"{shown} and {hidden} more" if hidden > 0 else shown
