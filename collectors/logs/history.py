"""Tells a job's own output from what its file held before the job, or the agent, started.

Linux does not record how long a file was when a job opened it. So in an appended log with no dated
line, a fault from before the job reached its GPU is missed, unless it is the last line.
"""

import calendar
import ctypes
import math
import os
import re
import struct
import time
from collections.abc import Iterator
from typing import NamedTuple

from gpuwhy.collectors.log_formats.parser import LogParser
from gpuwhy.collectors.log_formats.prefixes import any_time
from gpuwhy.collectors.log_formats.progress_tracker import TAIL_BYTES, TAIL_LINES, ProgressTracker
from gpuwhy.model.events import Event

SAMPLE_BYTES = 2 << 20  # read from each end of a file's past
STANDING_NOTICES = ("rank_identity", "transport", "p2p_disabled")

_BLOCK_BYTES = 256 << 10
_LAST_LINES_BYTES = 256 << 10
_MAX_LAST_LINES = 2000
_DATE_BYTES = 80  # further into a line, a date is more likely its subject than its time
_REDIRECT_SECONDS = 0.1  # a launcher creates the file just before it starts the job
_SHORTEST_RUN_SECONDS = 2  # no earlier run has set up NCCL in less
_DAY = 86400
_TICK_SECONDS = 0.01  # a process's start is rounded down to this
_STATX = getattr(ctypes.CDLL(None), "statx", None)
_AT_EMPTY_PATH, _STATX_BTIME, _STATX_SIZE = 0x1000, 0x800, 256
_STATX_MASK_AND_BTIME = struct.Struct("=I76xqI")
_TIMESTAMP = re.compile(r"(?:(\d{4})-)?(\d\d)-(\d\d) (\d\d):(\d\d):(\d\d)")


class JobStart(NamedTuple):
    """What is known of a job when it is first found to write to a file."""

    started: float  # Unix time
    first_start: float  # the agent's, in Unix time
    reused: bool  # the file was opened for appending, so it may hold an earlier run
    pids: frozenset[int]
    unwatched: bool  # the file was not being followed, so what is unread may be anyone's


def recall(
    descriptor: int, status: os.stat_result, parser: LogParser, read_to: int, job: JobStart
) -> tuple[list[Event], int]:
    """The job's events in a file's past, and the offset from which all of it is news.

    Bytes before `read_to` were dealt with, and give only the notices that describe the job.
    """
    created = _creation_time(descriptor) or -math.inf
    made_for_job = created >= max(job.started - _REDIRECT_SECONDS, job.first_start)
    written_by_job = status.st_mtime >= job.started + _TICK_SECONDS
    if not job.unwatched:
        news = read_to
    elif not written_by_job or status.st_mtime < job.first_start:
        news = read_to = status.st_size
    elif made_for_job and not job.reused:
        news = read_to
    else:
        news = max(read_to, _start_of_own_lines(descriptor, status, job))

    old = _parse(descriptor, parser, 0, read_to) + parser.finish()
    in_doubt = _parse(descriptor, parser, read_to, news)
    notices = [event for event in old + in_doubt if event.code in STANDING_NOTICES]
    inherited = created < job.started - _SHORTEST_RUN_SECONDS and (job.reused or not written_by_job)
    if inherited:
        notices = _of_this_run(notices, job.pids)
    if written_by_job and _shows_steps(descriptor, news, 1 if inherited else TAIL_LINES):
        notices.append(Event("notice", "python", "made_steps"))
    messages = [event for event in in_doubt if event.code not in STANDING_NOTICES]
    if made_for_job:
        return notices + [event for event in messages if not _from_another_day(event, job)], news
    return notices + list(_since_start(messages, job, status.st_mtime)), news


def _parse(descriptor: int, parser: LogParser, start: int, end: int) -> list[Event]:
    if end - start > 2 * SAMPLE_BYTES:
        first = _parse(descriptor, parser, start, start + SAMPLE_BYTES) + parser.feed(b"\n")
        return first + _parse(descriptor, parser, end - SAMPLE_BYTES, end)
    events = []
    for offset in range(start, end, _BLOCK_BYTES):
        events += parser.feed(os.pread(descriptor, min(_BLOCK_BYTES, end - offset), offset))
    return events


def _shows_steps(descriptor: int, end: int, last_lines: int) -> bool:
    """A job that hung before the agent started has left no other sign that it once trained."""
    start, tracker = max(0, end - TAIL_BYTES), ProgressTracker()
    tracker.read_lines("", os.pread(descriptor, end - start, start).splitlines()[-last_lines:])
    return bool((progress := tracker.progress()) and progress.step)


def _start_of_own_lines(descriptor: int, status: os.stat_result, job: JobStart) -> int:
    """Where the lines begin that are surely new. What comes before them is in doubt.

    The last write came after the start, so the last line did. So did all that follows a line
    which is dated since then, such as a launcher's or a logger's.
    """
    start = max(0, status.st_size - _LAST_LINES_BYTES)
    lines = os.pread(descriptor, status.st_size - start, start).splitlines(keepends=True)
    offset = start + sum(map(len, lines))
    own = offset - len(lines[-1]) if lines else offset
    since = max(job.started, job.first_start)
    for line in reversed(lines[-_MAX_LAST_LINES:]):
        offset -= len(line)
        dated = any_time(line[:_DATE_BYTES].decode(errors="replace"))
        if dated and (readings := _unix_times(dated.text, status.st_mtime)):
            if not any(since <= reading <= status.st_mtime + 2 for reading in readings):
                break
            own = offset
    return own


def _of_this_run(notices: list[Event], pids: frozenset[int]) -> list[Event]:
    """Those that carry one of the job's PIDs, or carry none and come just before one that does."""
    kept, own = [], False
    for event in reversed(notices):
        own = own if event.pid is None else event.pid in pids
        if own:
            kept.append(event)
    return kept[::-1]


def _since_start(events: list[Event], job: JobStart, modified: float) -> Iterator[Event]:
    """Go by the log's own times. A message without one goes with the message before it."""
    seen_to_start = job.started >= job.first_start
    start = math.floor(job.started) if seen_to_start else job.first_start
    own = seen_to_start and not job.reused
    for event in events:
        if readings := _unix_times(event.timestamp, modified):
            own = any(start <= reading <= modified + 2 for reading in readings)
        if own:
            yield event


def _from_another_day(event: Event, job: JobStart) -> bool:
    """Dated, with a year, too long before the job for any time zone to explain it."""
    readings = _unix_times(event.timestamp, job.started)
    return event.timestamp[4:5] == "-" and any(one < job.started - _DAY for one in readings)


def _unix_times(timestamp: str, near: float) -> list[float]:
    """Logs name no zone and often no year: try the node's zone and UTC, in the likely years."""
    match = _TIMESTAMP.match(timestamp)
    if match is None:
        return []
    this_year = time.gmtime(near).tm_year
    month, day, hour, minute, second = map(int, match.groups()[1:])
    readings: list[float] = []
    for year in [int(match[1])] if match[1] else range(this_year - 1, this_year + 2):
        fields = (year, month, day, hour, minute, second, 0, 0, -1)
        try:
            readings += [calendar.timegm(fields), time.mktime(fields)]
        except (ValueError, OverflowError):
            return []
    return readings


def _creation_time(descriptor: int) -> float | None:
    """When a file was created, where the file system records it. `os.stat` does not say."""
    answer = ctypes.create_string_buffer(_STATX_SIZE)
    if _STATX is None or _STATX(descriptor, b"", _AT_EMPTY_PATH, _STATX_BTIME, answer) != 0:
        return None
    mask, seconds, nanoseconds = _STATX_MASK_AND_BTIME.unpack_from(answer)
    return seconds + nanoseconds / 1e9 if mask & _STATX_BTIME and seconds else None
