"""The files that are being followed, each once, and where recent ones were left."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from gpuwhy.collectors.logs.follower import Follower
from gpuwhy.collectors.logs.history import JobStart
from gpuwhy.collectors.logs.marks import Mark
from gpuwhy.collectors.logs.opening import Identity
from gpuwhy.collectors.logs.workers import Task
from gpuwhy.model.events import UserPattern
from gpuwhy.model.jobs import JobFile

MAX_REMEMBERED = 1024


@dataclass(slots=True)
class Claim:
    """A job writes, or wrote, to a file."""

    output: JobFile
    seen: float  # the last poll that listed it
    pids: frozenset[int] = frozenset()
    restored: bool = False  # it is from the state file, and no poll has listed it yet


@dataclass(eq=False, slots=True)
class Followed:
    """The polling thread's view of a file, as of the last turn that was handed back."""

    follower: Follower
    name: str
    mark: Mark
    found: float
    grew: float  # the last poll at which it had something new
    spent: Mark | None = None
    pattern: str | None = None  # the glob that found it
    claims: dict[str, Claim] = field(default_factory=dict)  # by job_id
    joining: JobStart | None = None
    looked: float = -math.inf
    unnamed_since: float | None = None  # since when no glob or job leads to it
    behind: bool = False
    line_tried: bool = False
    error: Exception | None = None

    @property
    def identity(self) -> Identity:
        return self.follower.handle.identity

    @property
    def task(self) -> Task:
        return Task(self, self.name, self.follower.handle.identity[0])

    @property
    def path(self) -> str | None:
        return self.follower.handle.path


class FollowedFiles:
    def __init__(self, patterns: Sequence[UserPattern]) -> None:
        self.by_identity: dict[Identity, Followed] = {}
        self.remembered: dict[str, Mark] = {}  # by name, oldest first
        self.dropped: Counter[str] = Counter()
        self.changed = False  # in a way that a restart must know of
        self._patterns = patterns

    def add(self, identity: Identity, name: str, mark: Mark, now: float) -> Followed:
        file = Followed(Follower(identity, name, mark, self._patterns), name, mark, now, now)
        self.by_identity[identity] = file
        self.changed = True
        return file

    def remove(self, file: Followed) -> None:
        del self.by_identity[file.identity]
        self.changed = True

    def remember(self, name: str, mark: Mark) -> None:
        self.remembered.pop(name, None)
        if mark.offset and mark.head is not None:
            self.remembered[name] = mark
        if len(self.remembered) > MAX_REMEMBERED:
            del self.remembered[next(iter(self.remembered))]

    def earlier_mark(self, name: str, size: int, modified: float) -> Mark:
        """Where a file of this name was left, if this may be that file or a longer copy of it."""
        mark = self.remembered.pop(name, None)
        if mark is not None and (size > mark.offset or modified == mark.modified):
            return mark
        return Mark(modified=modified)
