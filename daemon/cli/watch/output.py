"""Reads the output that the relays have copied, as the log collector reads a file.

Each stream has a parser of its own. Two pipes keep no order between them, so in one log the lines
that came before a traceback could follow it, and pass for a job that has survived it.
"""

import math
import time
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import replace

from gpuwhy.collectors.jobs.procfs import read_stat
from gpuwhy.collectors.log_formats.progress_tracker import TAIL_BYTES, ProgressTracker
from gpuwhy.collectors.log_formats.survival import Survival
from gpuwhy.collectors.log_formats.turns import Turns
from gpuwhy.collectors.logs.collector import MAX_EVENTS
from gpuwhy.collectors.logs.history import STANDING_NOTICES
from gpuwhy.collectors.logs.splitter import new_parser
from gpuwhy.daemon.cli.watch.ring import Ring
from gpuwhy.model.events import Event, UserPattern
from gpuwhy.model.jobs import JobFile, JobLog
from gpuwhy.model.snapshot import Snapshot

_SURELY_LATER_SECONDS = 2  # by which one stream may trail the other
_END_BYTES = 4096


class _Stream:
    """What one ring has given since the last poll."""

    def __init__(self, ring: Ring, patterns: Sequence[UserPattern]) -> None:
        self.ring, self.parser = ring, new_parser(ring.name, patterns)
        self.tail = b""
        self.end = b""  # as `tail`, but kept from poll to poll
        # Of a flood, the first name the cause, and the last are the job's last words.
        self._first: list[Event] = []
        self._last: deque[Event] = deque(maxlen=MAX_EVENTS)
        self._survival, self._trouble_at = Survival(), -math.inf

    def read(self, seconds: float) -> bytes:
        """Returns the last block."""
        end, deadline, last = self.ring.written, time.monotonic() + seconds, b""
        while time.monotonic() < deadline and (block := self.ring.read(end)):
            self.add(self.parser.feed(block))
            self.tail, last = (self.tail + block[-TAIL_BYTES:])[-TAIL_BYTES:], block
            self.end = (self.end + block[-_END_BYTES:])[-_END_BYTES:]
        return last

    def add(self, events: Sequence[Event]) -> None:
        for event in events:
            (self._first if len(self._first) < MAX_EVENTS else self._last).append(event)
        self._survival.note(events)
        if any(event.kind != "notice" for event in events):
            self._trouble_at = time.monotonic()

    def see_beside(self, block: bytes) -> None:
        """Steps in the other stream show that a traceback in this one was caught."""
        if self._survival.needed and time.monotonic() > self._trouble_at + _SURELY_LATER_SECONDS:
            lines = block.decode(errors="replace").splitlines()
            if any(map(self._survival.went_on, lines)):
                self.add([Event("notice", "python", "went_on", file=self.ring.name)])

    def hand_to(self, turns: Turns, live: Sequence[JobFile]) -> list[Event]:
        """Ends the poll, and returns its events. `live` are the files of running workers."""
        own = [file for file in live if file.name == self.ring.name]
        writers = list({file.job_id for file in own})
        turns.feed(self.tail, writers)
        job_id = writers[0] if len(writers) == 1 else ""
        events = [replace(event, job_id=job_id) for event in (*self._first, *self._last)]
        self.tail, self._first = b"", []
        self._last.clear()
        return turns.sort_out(events, {file.pid for file in own})


class RelayedOutput:
    """Is read often, so that the rings do not overflow, and adds what it has read to each poll."""

    def __init__(self, rings: Sequence[Ring], patterns: Sequence[UserPattern]) -> None:
        self._streams = [_Stream(ring, patterns) for ring in rings]
        self._trackers: dict[str, ProgressTracker] = defaultdict(lambda: ProgressTracker(patterns))
        self._turns = [Turns(ring.name, self._trackers) for ring in rings]
        self._writers: set[str] = set()  # the jobs that write to the streams, or did last
        self._files: list[JobFile] = []  # theirs, and those of the jobs just before them
        # NCCL may describe a job before the poll that finds it.
        self._early_notices: deque[Event] = deque(maxlen=MAX_EVENTS)

    def read(self, seconds: float, running: bool) -> None:
        """For at most `seconds` each."""
        for stream in self._streams:
            block = stream.read(seconds)
            for other in self._streams:
                if running and other is not stream:
                    other.see_beside(block)

    @property
    def ends(self) -> list[bytes]:
        return [stream.end for stream in self._streams]

    def read_to_end(self) -> None:
        self.read(math.inf, running=False)
        for stream in self._streams:
            stream.add(stream.parser.end())

    def added_to(self, snapshot: Snapshot, seconds: float, running: bool) -> Snapshot:
        """Reads once more, so that it has the last lines of each job that it finds ended."""
        files = list(filter(is_relayed, snapshot.job_files))
        live = [file for file in files if (stat := read_stat("/proc", file.pid)) and not stat.dead]
        self.read(seconds, running)
        # A job's files are followed for a while after its end, and must not replace its steps.
        leaving = {turns.job_id for turns in self._turns} | snapshot.logs.keys()
        events = [
            event
            for stream, turns in zip(self._streams, self._turns, strict=True)
            for event in stream.hand_to(turns, live)
        ]
        if files:
            self._writers = {file.job_id for file in files}
            self._files = files + [f for f in self._files if f.job_id in leaving - self._writers]
            events = [*self._early_notices, *events]
            self._early_notices.clear()
        else:
            self._early_notices += (event for event in events if event.code in STANDING_NOTICES)
        logs = dict(snapshot.logs)
        job_ids = {file.job_id for file in self._files}
        for job_id in job_ids:
            logs[job_id] = self._log(job_id, logs.get(job_id, JobLog(())))
        for job_id in self._trackers.keys() - job_ids:
            del self._trackers[job_id]
        return replace(snapshot, events=(*snapshot.events, *events), logs=logs)

    def _log(self, job_id: str, in_files: JobLog) -> JobLog:
        """Where jobs share a stream, its silence proves no rank's."""
        own = [file for file in self._files if file.job_id == job_id]
        streams = [one for one in self._streams if any(one.ring.name == f.name for f in own)]
        tracker = self._trackers[job_id]
        log = replace(in_files, progress=tracker.progress(), stage=tracker.stage)
        # The steps of a job that has a log file too may be in either.
        if not (log.progress and log.progress.step is not None) and in_files.progress:
            log = in_files
        stderr_of = [pid for file in own for pid in file.stderr_of if self._writers == {job_id}]
        return replace(
            log,
            files=(*log.files, *(stream.ring.name for stream in streams)),
            progress_bytes=log.progress_bytes + sum(one.parser.ordinary_bytes for one in streams),
            stderr_of=tuple(sorted({*log.stderr_of, *stderr_of})),
        )


def is_relayed(file: JobFile) -> bool:
    """Such a stream has no path by which to open it."""
    return not file.path
