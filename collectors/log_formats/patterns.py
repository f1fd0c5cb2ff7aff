"""Makes a rule of each row of `messages.yaml`, the table of messages that need no memory."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from gpuwhy.collectors.log_formats.faults import fault
from gpuwhy.collectors.log_formats.figures import port_in
from gpuwhy.collectors.log_formats.masking import masked
from gpuwhy.collectors.log_formats.prefixes import HOST_LABEL, LABEL, Who, signal_number
from gpuwhy.collectors.log_formats.rules import Message, Rules, optional_int
from gpuwhy.collectors.log_formats.tables import read_table
from gpuwhy.collectors.log_formats.timeouts import timed_out
from gpuwhy.model.events import SIGNALS, STOP_SIGNALS, Event, EventCode, EventKind, Library

_LINE_START = re.compile(r"(?<![\[\\])\^")


class Row(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One message.

    Its regex may capture `rank`, `local_rank`, `pid`, `world`, `sequence`, `seconds` or
    `milliseconds`, an exit `status` or a `signal`, a `subject`, and an exception's `words`.
    Its `^` is the start of the line as the process wrote it, after a launcher's labels.
    """

    example: str
    anchors: tuple[str, ...]  # every such line holds one of them
    regex: str
    event: str = ""  # its kind, library and code, and perhaps a detail
    exception: str = ""
    mistake: str = ""
    fatal: bool = False  # an exit, a crash, a stop and a timeout always are
    fatal_for: str = ""  # or only where `words` match this
    startup: bool = False
    of_writer: bool = False  # the rank in the line's prefix is the one that failed
    unless_prefix: str = ""  # a regex for what precedes a look-alike
    marks: str = ""  # a name for what the line shows…
    not_after: tuple[str, ...] = ()  # …shortly after which this message means nothing
    only_after: str = ""  # …or without which it does
    trouble: bool = True  # as in `Rule`
    follows: bool = False

    @property
    def gives(self) -> tuple[EventKind, Library, EventCode, str]:
        parts: _Gives = msgspec.convert([*self.event.split(), ""][:4], _Gives)
        return parts

    @property
    def labelled_regex(self) -> str:
        # `env-3: Terminated` is more likely a job's own word than a host's.
        labels = f"{LABEL}|{HOST_LABEL}" if self.exception else LABEL
        return _LINE_START.sub(lambda _: f"^(?:{labels}){{0,3}}", self.regex)

    def read(self, message: Message) -> Iterator[Event]:
        incidents = message.context.incidents
        if self.marks:
            incidents.mark(self.marks)
        if not self.event or any(map(incidents.is_marked, self.not_after)):
            return
        if self.only_after and not incidents.is_marked(self.only_after):
            return
        if self.unless_prefix and re.search(self.unless_prefix, message.prefix):
            return
        kind, library, code, detail = self.gives
        said = {name: text for name, text in message.match.groupdict().items() if text}
        rank = message.rank_or(said["rank"]) if "rank" in said else None
        if kind == "error":
            yield from fault(message, library, code, rank=rank)
        elif kind == "stall":
            fields = _fields(said)
            if rank is not None:
                fields["reporting_ranks"] = (rank,)
            yield timed_out(message, library, code, startup=self.startup, **fields)
        elif kind == "notice":
            yield message.event(kind, library, code, detail=detail, **_fields(said))
        elif said.get("status") != "0":
            yield self._failure(message, said)

    def _failure(self, message: Message, said: dict[str, str]) -> Event:
        _, library, code, detail = self.gives
        fields, words = _fields(said), said.get("words", "")
        if code == "stop" and not detail:
            detail = STOP_SIGNALS.get(-fields.pop("exit_code"), "terminated")
        named = Who(optional_int(said.get("rank")), optional_int(said.get("local_rank")))
        final = code in ("exit", "crash", "stop")
        return message.failure(
            library,
            code,
            detail,
            who=None if self.of_writer else named,
            fatal=self.fatal or final or bool(self.fatal_for and re.search(self.fatal_for, words)),
            exception=self.exception,
            mistake=self.mistake,
            port=port_in(words) if self.mistake == "port_in_use" else None,
            message=masked(words),
            **fields,
        )


_Gives = tuple[EventKind, Library, EventCode, str]


def _fields(said: dict[str, str]) -> dict[str, Any]:
    """The event's fields that a row's groups give."""
    fields: dict[str, Any] = {}
    for name, text in said.items():
        if name == "subject":
            fields[name] = text
        elif name in ("pid", "sequence"):
            fields[name] = int(text) or (None if name == "pid" else 0)
        elif name == "world":
            fields["world_size"] = int(text)
        elif name.endswith("seconds"):
            fields["waited_seconds"] = int(text) / (1 if name == "seconds" else 1000)
        elif name == "status":
            fields["exit_code"] = int(text)
        elif name == "signal":
            number = int(text) if text.isdigit() else SIGNALS.get(text) or signal_number(text)
            fields["exit_code"] = -(number or 0)
    return fields


ROWS = read_table("messages.yaml", tuple[Row, ...])
rules = Rules()
for row in ROWS:
    if row.follows:
        rules.after(*row.anchors, regex=row.labelled_regex)(row.read)
    else:
        rules.on(*row.anchors, regex=row.labelled_regex, trouble=row.trouble)(row.read)
