"""Turns a log's bytes into events.

A SIMD search finds the lines that hold an anchor. Only those, and the lines shortly after
trouble, reach Python. Each decision depends on the bytes alone, never on how they were read.

Such a line takes about 10 microseconds, so a flood of them delays its own file.
"""

from bisect import bisect_left
from collections.abc import Iterable, Sequence

from gpuwhy.collectors.log_formats import aftermath, nccl, tracebacks
from gpuwhy.collectors.log_formats.framing import Unframer, docker_pieces
from gpuwhy.collectors.log_formats.incidents import Incidents
from gpuwhy.collectors.log_formats.lines import LineCutter, line_end, line_start
from gpuwhy.collectors.log_formats.prefixes import Line, split_writers
from gpuwhy.collectors.log_formats.reader import Search, built_in_anchors, custom_rules, read_line
from gpuwhy.collectors.log_formats.rules import Context, Rule
from gpuwhy.collectors.log_formats.survival import Survival, shows_progress
from gpuwhy.collectors.log_formats.traceback_state import Tracebacks
from gpuwhy.model.events import Event, UserPattern

# How far past trouble every line is read, for rows, tracebacks and echoes that have no anchor.
AFTERMATH_BYTES = 16 * 1024
_LOOK_BACK_BYTES = 400


class LogParser:
    """Turns one stream into events. `stream` is unique to it, and seeds incident ids."""

    def __init__(
        self,
        *,
        file: str,
        stream: str,
        patterns: Sequence[UserPattern] = (),
        count_lines: bool = False,
    ) -> None:
        self._cutter = LineCutter()
        self._unframer = Unframer()
        self._incidents = Incidents(stream)
        self._context = Context(file, self._incidents, 1 if count_lines else None)
        self._custom_search: Search | None = None
        self._custom: Sequence[Rule] = ()
        if messages := tuple(one for one in patterns if one.kind != "progress"):
            self._custom_search, self._custom = custom_rules(messages)
        self._survival = Survival()
        self._offset = 0
        self._aftermath_ends = 0
        self._counted_early = 0  # ordinary bytes of a line that `finish` has already seen

    @property
    def held_bytes(self) -> int:
        """How many of the last bytes fed may yet become an event."""
        piece = self._unframer.earliest_offset()
        return self._cutter.held_bytes + (0 if piece is None else self._offset - piece)

    @property
    def ordinary_bytes(self) -> int:
        """Output so far that is no stall, fault or echo of one: the sign that a job goes on."""
        return self._incidents.ordinary_bytes + self._cutter.skipped_bytes

    @property
    def overlong_lines(self) -> int:
        return self._cutter.overlong_lines

    def feed(self, block: bytes) -> list[Event]:
        events: list[Event] = []
        for lines in self._cutter.cut(block):
            self._scan(lines, events)
        return events

    def finish(self) -> list[Event]:
        """Read what is held as if its line had ended. Feeding may go on afterwards."""
        events: list[Event] = []
        if self._cutter.held_bytes:
            line = self._cutter.release_open_line()
            seen_before, just_before = self._counted_early, self._context.just_before
            before = self._incidents.ordinary_bytes
            self._scan(line, events)
            if events or self._unframer.pieces:
                self._cutter.discard_open_line()
            else:  # a buffered writer may have paused in the middle of a message
                self._offset -= len(line)
                self._context.just_before = just_before
                self._counted_early = seen_before + self._incidents.ordinary_bytes - before
        self._read(self._unframer.flush(), events)
        return events

    def end(self) -> list[Event]:
        """As `finish`, for a log to which nothing more will be added."""
        return [*self.finish(), *tracebacks.unfinished(self._context)]

    def _scan(self, data: bytes, events: list[Event]) -> None:
        anchors = built_in_anchors(data) + docker_pieces(data)
        if self._custom_search:
            anchors += [start for _, start, _ in self._custom_search.find(data)]
        anchors.sort()
        context, position, next_anchor = self._context, 0, 0
        while position < len(data):
            start = position
            needed = self._unframer.pieces or self._survival.needed
            if self._offset + position >= self._aftermath_ends and not needed:
                next_anchor = bisect_left(anchors, position, next_anchor)
                done = next_anchor == len(anchors)
                start = len(data) if done else line_start(data, position, anchors[next_anchor])
                if start == position and not (self._aftermath_ends or self._custom):
                    start = nccl.past_known_channels(context, data, start)
                if start > position:
                    self._count_ordinary(start - position)
                    self._passed(data[max(position, start - _LOOK_BACK_BYTES) : start])
                    if context.line_number is not None:
                        context.line_number += data.count(b"\n", position, start)
                    position = start
                    continue
            position = line_end(data, start)
            self._read_record(data[start:position], self._offset + start, events)
        self._offset += len(data)

    def _read_record(self, raw: bytes, offset: int, events: list[Event]) -> None:
        context, after_trouble = self._context, offset < self._aftermath_ends
        if not after_trouble and self._aftermath_ends:
            self._forget_open_messages()
        trouble, ordinary = self._read(self._unframer.unframe(raw, offset), events, after_trouble)
        if trouble:
            self._aftermath_ends = offset + len(raw) + AFTERMATH_BYTES
        if ordinary:
            self._count_ordinary(len(raw))
        self._counted_early = 0
        self._passed(raw[-_LOOK_BACK_BYTES:])
        if context.line_number is not None and raw.endswith(b"\n"):
            context.line_number += 1

    def _read(
        self, lines: Iterable[Line], events: list[Event], after_trouble: bool = False
    ) -> tuple[bool, bool]:
        """Whether any of `lines` is trouble, and whether all are ordinary output."""
        context, any_trouble, any_ordinary = self._context, False, False
        for unframed in lines:
            for line in split_writers(unframed):
                if not line.text:  # such as the second half of a CRLF
                    any_ordinary |= not after_trouble
                    continue
                frame = after_trouble and aftermath.is_frame(context, line)
                found, trouble = read_line(context, line, self._custom)
                if context.port_error and any(e.kind == "stall" and e.fatal for e in found):
                    found, context.port_error = [context.port_error, *found], None
                events += found
                self._survival.note(found)
                if trouble or frame:
                    self._survival.interrupted(line.text)
                    any_trouble = after_trouble = True
                    continue
                if not (after_trouble and aftermath.is_echo(line)):
                    any_ordinary = True
                if context.port_error and shows_progress(line.text[:400]):
                    context.port_error = None
                if not found and self._survival.went_on(line.text):
                    events.append(self._went_on())
        return any_trouble, any_ordinary and not any_trouble

    def _passed(self, end: bytes) -> None:
        self._context.just_before = end.rstrip() or self._context.just_before

    def _went_on(self) -> Event:
        context = self._context
        self._incidents.forget_errors("out_of_memory", "peer_closed")
        return Event("notice", "python", "went_on", file=context.file, line=context.line_number)

    def _count_ordinary(self, size: int) -> None:
        self._incidents.ordinary_bytes += max(0, size - self._counted_early)
        self._counted_early = 0

    def _forget_open_messages(self) -> None:
        context = self._context
        self._aftermath_ends = 0
        context.horovod = context.last_error_writer = None
        context.exiting_rank = context.hung_task = context.port_error = None
        context.tracebacks = Tracebacks()
