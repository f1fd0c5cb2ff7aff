"""What a format is made of: a literal anchor to find it, a regex to read it, and a reader.

To add one, write a row in `messages.yaml`; or, if it needs earlier lines, a rule in a module here.
Reuse an anchor where you can: the fast search takes only so many. Put a harmless look-alike in
tests/log_formats/test_messages.py, or a dead job's log in tests/data/failure-cases.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from gpuwhy.bounded import remember
from gpuwhy.collectors.log_formats import prefixes
from gpuwhy.collectors.log_formats.incidents import Incidents
from gpuwhy.collectors.log_formats.prefixes import Line, Who
from gpuwhy.collectors.log_formats.traceback_state import Tracebacks
from gpuwhy.model.events import Event, EventCode, EventKind, Library

# Every repetition in a rule is bounded or cannot backtrack, so a line costs linear time.
NUMBER = r"\d{1,18}"
RANK = r"\d{1,7}"
RANKS = rf"{RANK}(?:, ?{RANK})*"
MAX_PREFIX = 512

_FOLDED_BY_RAY = re.compile(r"\[repeated \d{1,9}x across cluster\]")


@dataclass(slots=True)
class HorovodBlock:
    """A stall warning, whose rows may still be coming."""

    incident: str
    threshold: float | None = None
    fatal: bool = False
    timestamp: str = ""
    writer: str | None = None  # set while rows are expected
    last_rank: int = -1
    strays: int = 0  # the writer's other lines since the last row


@dataclass(slots=True)
class Context:
    """What earlier lines of a stream said that later ones need."""

    file: str
    incidents: Incidents
    line_number: int | None = None
    just_before: bytes = b""  # the end of the output before this line, as it was written
    horovod: HorovodBlock | None = None
    nccl_ranks: dict[str, tuple[int, int]] = field(default_factory=dict)  # host:pid: rank, world
    transports: dict[tuple[str, str], None] = field(default_factory=dict)
    last_error_writer: str | None = None  # whose next line is NCCL's "Last error"
    table_ranks: dict[str, int] = field(default_factory=dict)  # torchrun's entry, by writer
    root_causes: dict[str, None] = field(default_factory=dict)  # writers past that heading
    table_rank: Who | None = None  # the last entry's
    tracebacks: Tracebacks = field(default_factory=Tracebacks)
    exiting_rank: int | None = None  # whose exit code is on the next line
    hung_task: Event | None = None  # whose stack is being printed
    port_error: Event | None = None  # reported only if a timeout soon follows
    ports_never_up: dict[str, None] = field(default_factory=dict)
    outages: dict[str, str] = field(default_factory=dict)  # the incident, by what is out
    named_gpu: str = ""  # in the first of the driver's three lines about a lost GPU

    def outage(self, name: str) -> str:
        if name not in self.outages:
            remember(self.outages, name, self.incidents.new(), 256)
        return self.outages[name]


@dataclass
class Message:
    """A rule's match in a line, as its reader receives it."""

    context: Context
    line: Line
    match: re.Match[str]
    prefix: str  # what stands between the match and the previous message on the line

    @cached_property
    def global_rank(self) -> int | None:
        return prefixes.global_rank(self.prefix, self.line)

    @cached_property
    def group_rank(self) -> tuple[int | None, bool]:
        return prefixes.group_rank(self.prefix)

    @property
    def rank(self) -> int | None:
        local, other_group = self.group_rank
        return local if self.global_rank is None and not other_group else self.global_rank

    def rank_or(self, stated: str) -> int:
        """The writer of a message that states its own rank, which may be local to a group."""
        return int(stated) if self.global_rank is None else self.global_rank

    @property
    def subgroup(self) -> bool:
        local, other_group = self.group_rank
        return other_group or (local is not None and self.global_rank not in (None, local))

    @cached_property
    def time(self) -> prefixes.Time:
        found = prefixes.any_time(self.prefix) or prefixes.any_time(self.line.outer_time[:64])
        return found or prefixes.Time("", None)

    @property
    def torch_seconds(self) -> float | None:
        """Only PyTorch's own time: a wrapper's may be in another time zone."""
        time = prefixes.torch_time(self.prefix)
        return time.seconds if time else None

    @cached_property
    def writer(self) -> str:
        return prefixes.writer(self.line, self.match.start())

    @property
    def who(self) -> Who:
        return prefixes.who(self.prefix, self.line)

    def failure(
        self,
        library: Library,
        code: EventCode,
        reason: str = "",
        *,
        who: Who | None = None,
        **fields: Any,
    ) -> Event:
        """About the line's writer, unless `who` says otherwise. A stop is about the whole job."""
        who = Who() if code == "stop" else who or self.who
        fields.setdefault("incident", self.context.incidents.new())
        fields.setdefault("fatal", code == "stop")
        fields.update(reporting_ranks=one(who.rank), local_rank=who.local_rank, tasks=who.tasks)
        return self.event("failure", library, code, detail=reason, **fields)

    def recovered(self, library: Library, outage: str) -> Iterator[Event]:
        if incident := self.context.outages.pop(outage, ""):
            yield self.event("notice", library, "recovered", incident=incident)

    def event(self, kind: EventKind, library: Library, code: EventCode, **fields: Any) -> Event:
        if "reporting_ranks" not in fields:
            fields["reporting_ranks"] = one(self.rank)
        if not fields.get("timestamp"):
            fields["timestamp"] = self.time.text
        text, end = self.line.text, self.match.start()
        return Event(
            kind,
            library,
            code,
            reporters_hidden=text.find("x across cluster]", end) > 0
            and bool(_FOLDED_BY_RAY.search(text, end)),
            file=self.context.file,
            line=self.context.line_number,
            **fields,
        )


Reader = Callable[[Message], Iterable[Event]]


@dataclass(frozen=True, eq=False)
class Rule:
    """How to find and read one kind of message."""

    anchors: tuple[str, ...]
    regex: re.Pattern[str]
    read: Reader
    trouble: bool  # a matching line is no sign of progress, even where it gives no event
    follows: bool = False  # it only ever comes shortly after trouble, where every line is read


class Rules(list[Rule]):
    """A module's rules, which `on` adds to."""

    def on(self, *anchors: str, regex: str, trouble: bool = True) -> Callable[[Reader], Reader]:
        return self._adder(anchors, regex, trouble=trouble, follows=False)

    def after(self, *anchors: str, regex: str) -> Callable[[Reader], Reader]:
        """For the later lines of a message. Ordinary output is not searched for these anchors."""
        return self._adder(anchors, regex, trouble=False, follows=True)

    def _adder(
        self, anchors: tuple[str, ...], regex: str, *, trouble: bool, follows: bool
    ) -> Callable[[Reader], Reader]:
        def add(read: Reader) -> Reader:
            compiled = re.compile(regex, re.ASCII | re.MULTILINE)
            self.append(Rule(anchors, compiled, read, trouble, follows))
            return read

        return add


def one(rank: int | None) -> tuple[int, ...]:
    return () if rank is None else (rank,)


def rank_list(text: str) -> tuple[int, ...]:
    return tuple(sorted({int(rank) for rank in text.split(",")}))


def optional_int(text: str | None) -> int | None:
    return int(text) if text else None
