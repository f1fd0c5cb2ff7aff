"""The followed files, each once: which to read next, when to let one go, and their positions."""

import math
import resource
import time
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from operator import attrgetter

from gpuwhy.bounded import remember
from gpuwhy.collectors.logs.follower import Follower, ReadRequest, ReadResult
from gpuwhy.collectors.logs.history import JobStart
from gpuwhy.collectors.logs.opening import Identity
from gpuwhy.collectors.logs.pool import Pool
from gpuwhy.collectors.logs.positions import Cursor, FilePosition, LogPosition
from gpuwhy.collectors.logs.splitter import Splitter
from gpuwhy.collectors.protocol import Position
from gpuwhy.decoding import encode
from gpuwhy.model.events import UserPattern
from gpuwhy.model.jobs import JobFile

MAX_OPEN_FILES = 1024
MAX_OPEN_GLOBBED = 256
MAX_REMEMBERED = 1024
QUIET_FILES_A_POLL = 512

# In polls, each counted as no less than a quarter of a second and no more than two seconds.
LINE_POLLS = 8  # an unfinished last line waits this long for its end
LINGER_POLLS = 15  # of silence, after which an ended job's or a deleted file is let go
MAX_LINGER_POLLS = 60
QUIET_POLLS = 30
CLOSE_POLLS = 600

_CLOSING_SECONDS = 0.4
_OPEN, _CLOSED = ReadRequest(), ReadRequest(keep_open=False)
_LAST_LOOK = attrgetter("looked")


def descriptor_allowance() -> int:
    """How many files of one kind may be open, so that half the limit is left for scrapes."""
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return MAX_OPEN_FILES if limit < 0 else min(limit // 4, MAX_OPEN_FILES)


@dataclass(slots=True)
class Writer:
    """A job that writes, or wrote, to a file."""

    output: JobFile
    seen: float  # the last poll that listed it
    pids: frozenset[int] = frozenset()
    restored: bool = False  # it is from a stored position, and no poll has listed it yet


@dataclass(eq=False, slots=True)
class FollowedFile:
    """The polling thread's view of a file, as of the last read whose events it has taken."""

    follower: Follower
    identity: Identity
    name: str
    cursor: Cursor
    found: float
    grew: float  # the last poll at which it had something new
    spent: Cursor | None = None
    pattern: str | None = None  # the glob that found it
    writers: dict[str, Writer] = field(default_factory=dict)  # by job_id
    joining: JobStart | None = None
    looked: float = -math.inf
    unnamed_since: float = math.inf  # since when no glob or job leads to it
    behind: bool = False
    line_tried: bool = False
    may_be_copy: bool = False
    error: Exception | None = None

    @property
    def path(self) -> str | None:
        return self.follower.path

    def jobs(self) -> list[str]:
        """Those that write to it now or, if none does, those that did last."""
        latest = max((writer.seen for writer in self.writers.values()), default=0.0)
        return [job_id for job_id, writer in self.writers.items() if writer.seen == latest]

    def position(self) -> FilePosition | None:
        """None until its history is skipped: the cursor would have all of that read again."""
        if self.may_be_copy or (self.joining and self.joining.unwatched):
            return None
        outputs = tuple(writer.output for writer in self.writers.values())
        return FilePosition(
            *self.identity, self.name, self.cursor, self.spent, self.path, self.pattern, outputs
        )


class FollowedFiles:
    """Shares a poll's time among the files. The finders add them; `on_read` gets their news."""

    def __init__(
        self,
        patterns: Sequence[UserPattern],
        interval: float,
        on_read: Callable[[FollowedFile, ReadResult], None],
    ) -> None:
        self.by_identity: dict[Identity, FollowedFile] = {}
        self.dropped: Counter[str] = Counter()
        self.touched: set[FollowedFile] = set()  # whose position may have changed
        self.moved = True  # since `position` last gave one
        self._positions: dict[FollowedFile, Position] = {}  # encoded, so idle files cost nothing
        self._remembered: dict[str, Cursor] = {}  # by name, oldest first
        self._patterns, self._on_read = patterns, on_read
        self._poll = min(max(interval, 0.25), 2.0)
        self._open_globbed = min(MAX_OPEN_GLOBBED, descriptor_allowance())
        self._kept_open: set[FollowedFile] = set()
        self._pool: Pool[FollowedFile, ReadResult | None] = Pool(
            "log-reader", interval, lambda file: file.identity[0]
        )

    def add(self, identity: Identity, name: str, cursor: Cursor, now: float) -> FollowedFile:
        follower = Follower(identity, Splitter(name, cursor, self._patterns))
        file = self.by_identity[identity] = FollowedFile(follower, identity, name, cursor, now, now)
        self.touched.add(file)
        return file

    def remove(self, file: FollowedFile) -> None:
        del self.by_identity[file.identity]
        self.touched.discard(file)
        self._positions.pop(file, None)
        self.moved = True

    def remember(self, name: str, cursor: Cursor) -> None:
        self._remembered.pop(name, None)
        if cursor.offset and cursor.head is not None:
            remember(self._remembered, name, cursor, MAX_REMEMBERED)
        self.moved = True

    def earlier_cursor(self, name: str, size: int, modified: float) -> Cursor:
        """Where a file of this name was left, if this may be that file or a longer copy of it."""
        cursor = self._remembered.pop(name, None)
        if cursor is not None and (size > cursor.offset or modified == cursor.modified):
            return cursor
        return Cursor(modified=modified)

    def restore(self, position: LogPosition, globs: Collection[str], now: float) -> None:
        self._remembered = dict(position.remembered)
        for one in position.files:
            if one.pattern not in globs and not one.outputs:
                self.remember(one.path or one.name, one.cursor)
                continue
            file = self.add((one.device, one.inode), one.name, one.cursor, now)
            file.spent = file.follower.splitter.spent = one.spent
            file.follower.splitter.interrupted = True
            if one.pattern in globs:
                file.follower.path, file.pattern = one.path, one.pattern
            for output in one.outputs:
                file.writers[output.job_id] = Writer(output, now, restored=True)
                file.follower.output = output

    def position(self) -> Position | None:
        """The files' part of a `LogPosition`, or None if nothing has moved."""
        while self.touched:
            file = self.touched.pop()
            position = encode(file.position())
            self.moved |= position != self._positions.pop(file, None)
            if position:
                self._positions[file] = position
        if not self.moved:
            return None
        self.moved = False
        remembered = {name: list(cursor) for name, cursor in self._remembered.items()}
        return {"files": list(self._positions.values()), "remembered": remembered}

    def due(self, now: float) -> list[FollowedFile]:
        """Every active file, and those quiet ones that were looked at longest ago."""
        self._kept_open = self._keep_open(now)
        active: list[FollowedFile] = []
        quiet: list[FollowedFile] = []
        quiet_since = now - QUIET_POLLS * self._poll
        for file in self.by_identity.values():
            is_quiet = file.grew < quiet_since and not file.writers and file.cursor.head is not None
            (quiet if is_quiet else active).append(file)
        quiet.sort(key=_LAST_LOOK)
        return sorted(active + quiet[:QUIET_FILES_A_POLL], key=_LAST_LOOK)

    def read(
        self, files: list[FollowedFile], seconds: float, now: float, deadline: float
    ) -> list[FollowedFile]:
        """One block of each, and more for `seconds`. Returns those that have more still."""
        requests = {file: self._request(file, seconds, now) for file in files}
        outcomes = self._pool.run(
            lambda file: file.follower.read(requests[file]), files, now, deadline, seconds > 0
        )
        for file in files[: len(files) - self._pool.left_over]:
            file.looked = now
        behind = []
        for file, result in outcomes.items():
            if result is None or isinstance(result, Exception):
                file.error = result
            elif self.by_identity.get(file.identity) is file:
                self._take(file, result, now)
                behind += [file] if result.more else []
        return behind

    def in_view(self, file: FollowedFile, now: float) -> bool:
        """Whether silence from this file means that nothing was written."""
        blocked = file in self._pool.blocked(now) or self._pool.refuses(file)
        return not (blocked or file.error)

    def blocked(self, now: float) -> list[str]:
        return [file.name for file in self._pool.blocked(now)]

    def close(self) -> None:
        """Closing can block too, so it is left to the pool."""
        files = [file for file in self.by_identity.values() if file.follower.descriptor]
        deadline = time.monotonic() + _CLOSING_SECONDS
        self._pool.run(lambda file: file.follower.close(), files, 0.0, deadline)
        self._pool.close()

    def _keep_open(self, now: float) -> set[FollowedFile]:
        """An open file can be read after its deletion; but descriptors are few, and pin mounts."""
        since = now - CLOSE_POLLS * self._poll
        files = self.by_identity.values()
        recent = [file for file in files if file.grew > since or file.found > since]
        if len(recent) > self._open_globbed:
            recent.sort(key=lambda file: (file.grew, file.cursor.modified), reverse=True)
        return set(recent[: self._open_globbed])

    def _request(self, file: FollowedFile, seconds: float, now: float) -> ReadRequest:
        unnamed, last = file.path is None, False
        if file.writers:
            writers = file.writers.items()
            left = {job: one for job, one in writers if not self._lingered(file, one.seen, now)}
            last = unnamed and not left
            if len(left) < len(writers) and not last and not file.behind:
                file.writers = left
                self.touched.add(file)
        elif unnamed:
            file.unnamed_since = min(file.unnamed_since, now)
            last = self._lingered(file, file.unnamed_since, now)
        keep_open = unnamed or bool(file.writers) or file in self._kept_open
        unfinished = file.cursor.held > 0 and not file.line_tried
        line = unfinished and now - file.grew >= LINE_POLLS * self._poll
        if seconds or file.joining or line or last:
            return ReadRequest(seconds, keep_open, file.joining, line, last)
        return _OPEN if keep_open else _CLOSED

    def _lingered(self, file: FollowedFile, since: float, now: float) -> bool:
        silent = now - max(since, file.grew) >= LINGER_POLLS * self._poll
        return silent or now - since >= MAX_LINGER_POLLS * self._poll

    def _take(self, file: FollowedFile, result: ReadResult, now: float) -> None:
        file.line_tried |= result.request.finish_line
        if result.cursor.offset != file.cursor.offset or result.spent is not file.spent:
            file.grew, file.line_tried = now, False
        if file.joining and result.request.job is file.joining and not result.error:
            file.joining = None
        file.cursor, file.spent, file.may_be_copy = result.cursor, result.spent, result.may_be_copy
        file.error, file.behind = result.error, result.more
        self.touched.add(file)
        self._on_read(file, result)
        if result.vacated is not None:
            self.remember(result.vacated, file.cursor)
        revived = file.path is not None or any(one.seen == now for one in file.writers.values())
        if result.request.last and not result.more and not revived:
            self.remove(file)
            if file.writers:  # the next job may append to it
                self.remember(file.name, file.cursor)
