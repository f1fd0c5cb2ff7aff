"""The tracebacks that a stream has begun and not yet ended, by the rank that writes each."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from gpuwhy.bounded import remember
from gpuwhy.collectors.log_formats.prefixes import Who
from gpuwhy.model.events import Event
from gpuwhy.model.stacks import Frame, own_frame

MAX_WRITERS = 16384  # every rank of a large job may be in the middle of one


@dataclass(slots=True)
class Traceback:
    """What is kept of one while its lines come in."""

    who: Who
    headings: int = 0  # ranks with no prefix share a writer, so there may be several
    frames: tuple[Frame, ...] = ()  # the innermost, then the deepest of the user's own
    indent: int = 0
    outermost: Frame | None = None
    awaits_outermost: bool = True
    uncaught: bool = False
    in_thread: bool = False
    harmless: bool = False
    boxed: bool = False  # by Rich, which wraps its lines
    place: str = ""  # the start of a frame's heading that Rich has wrapped
    handled: bool = False  # the job has said that it goes on without what failed
    handler: Frame | None = None  # its frame in the function that caught the exception before it

    def add(self, frame: Frame) -> None:
        own = own_frame((frame, *self.frames))
        self.frames = (frame, own) if own else (frame,)


class Raised(NamedTuple):
    """A writer's last exception."""

    event: Event
    caught_in: Frame | None  # the outermost frame of its traceback
    continued: bool  # the next one is raised from it, or carries it
    carried: bool = False  # by an uncaught exception, so the rest of its chain is fatal too
    handled: bool = False  # as in `Traceback`, which holds for the rest of its chain too
    named_as_cause: bool = False  # by `raise … from`


class Unfinished(NamedTuple):
    """An exception whose message may go on in its writer's next line."""

    event: Event
    name: str  # with its module
    words: str
    writer: str
    prefix_length: int
    wrapped: bool = False  # Rich leaves a space where it breaks a line


@dataclass(slots=True)
class Crash:
    """A process whose stacks faulthandler, or a debugger, is printing."""

    event: Event
    thread: str = ""  # the heading of the stack under way
    location: Frame | None = None  # the best in that stack so far


@dataclass(slots=True)
class Tracebacks:
    """Everything is by writer: the prefix that a rank's lines have in common."""

    open: dict[str, Traceback] = field(default_factory=dict)
    source_follows: dict[str, int] = field(default_factory=dict)  # the length of the prefix
    ignored: dict[str, None] = field(default_factory=dict)  # Python goes on after the next one
    crashes: dict[str, Crash] = field(default_factory=dict)
    thrown: dict[str, str] = field(default_factory=dict)  # the type of a C++ exception
    prefix_lengths: dict[int, None] = field(default_factory=dict)
    graph_error: tuple[str, int] | None = None  # TensorFlow's: the type, and its prefix's length
    unfinished: Unfinished | None = None
    # What a launcher or a server has said of the traceback that it is about to print.
    next_rank: Who | None = None
    next_is_fatal: bool = False
    _last: dict[str, Raised] = field(default_factory=dict)
    _frameless: str | None = None

    def expect_source(self, writer: str, prefix_length: int) -> None:
        remember(self.source_follows, writer, prefix_length, MAX_WRITERS)
        remember(self.prefix_lengths, prefix_length, None, 6)

    def begin(self, writer: str, who: Who) -> Traceback:
        traceback = self.open.get(writer)
        if traceback is None or not traceback.headings:
            traceback = Traceback(self.next_rank or who)
            remember(self.open, writer, traceback, MAX_WRITERS)
        traceback.headings += 1
        traceback.awaits_outermost = True
        traceback.uncaught |= self.next_is_fatal
        traceback.harmless = writer in self.ignored
        self.ignored.pop(writer, None)
        self.next_rank, self.next_is_fatal, self._frameless = None, False, writer
        return traceback

    def of(self, writer: str, who: Callable[[], Who]) -> Traceback:
        """The traceback that a frame belongs to."""
        if writer not in self.open:
            # A logger puts its own words before the heading, and none before the frames.
            heading = self._frameless
            adopted = heading is not None and heading.startswith(writer)
            traceback = self.open.pop(heading or "", None) if adopted else None
            remember(self.open, writer, traceback or Traceback(who()), MAX_WRITERS)
        if self._frameless and self._frameless.startswith(writer):
            self._frameless = None
        return self.open[writer]

    def end(self, writer: str) -> None:
        if traceback := self.open.get(writer):
            traceback.headings -= 1
            if traceback.headings <= 0:
                del self.open[writer]

    def remember_last(self, writer: str, raised: Raised) -> None:
        remember(self._last, writer, raised, MAX_WRITERS)

    def reword_last(self, writer: str, event: Event) -> None:
        if writer in self._last:
            self._last[writer] = self._last[writer]._replace(event=event)

    def caught_in(self, writer: str) -> Frame | None:
        last = self._last.get(writer)
        return last.caught_in if last else None

    def chain(self, writer: str, *, direct: bool) -> None:
        if writer in self._last:
            self._last[writer] = self._last[writer]._replace(continued=True, named_as_cause=direct)

    def cause_of(self, writer: str) -> Raised | None:
        """The exception that the writer's next one continues."""
        last = self._last.pop(writer, None)
        return last if last and last.continued else None
