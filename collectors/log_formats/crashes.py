"""A process's last words when native code fails: faulthandler's stacks, and C++ exceptions."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpuwhy.bounded import remember
from gpuwhy.collectors.log_formats import prefixes
from gpuwhy.collectors.log_formats.exceptions import adds_nothing, reason_of
from gpuwhy.collectors.log_formats.masking import masked
from gpuwhy.collectors.log_formats.prefixes import Line
from gpuwhy.collectors.log_formats.rules import MAX_PREFIX, Context, Message, Rules
from gpuwhy.collectors.log_formats.traceback_state import MAX_WRITERS
from gpuwhy.model.events import SIGNALS, Event
from gpuwhy.model.stacks import Frame

rules = Rules()

_WHAT = re.compile(r"what\(\): ")


@rules.on("Fatal Python", regex=r"Fatal Python error: (.{1,300})")
def _crash(message: Message) -> Iterator[Event]:
    words = message.match[1].strip()
    signal = prefixes.signal_number(words)
    event = message.failure(
        "python",
        "crash",
        exit_code=-(signal or SIGNALS["SIGABRT"]),
        message="" if signal else masked(words),
        fatal=True,
    )
    remember(message.context.tracebacks.crashes, message.writer, (event, False), MAX_WRITERS)
    yield event


@rules.after(
    "recent call first",
    regex=r"(?:(Current thread|Thread) 0x[0-9a-f]{1,16}(?: \[[^\]]{0,40}\])?|Stack)"
    r" \(most recent call f",
)
def _crashed_thread(message: Message) -> tuple[()]:
    crashes = message.context.tracebacks.crashes
    if message.writer in crashes:
        crashes[message.writer] = crashes[message.writer][0], message.match[1] != "Thread"
    return ()


def read_frame(message: Message, frame: Frame) -> Iterator[Event]:
    """faulthandler prints every thread, each innermost frame first."""
    crashes = message.context.tracebacks.crashes
    event, crashed_here = crashes.get(message.writer, (None, False))
    if event and crashed_here and frame.package is None:
        del crashes[message.writer]
        yield replace(event, location=frame)


@rules.on(
    "terminate called", regex=r"terminate called after throwing an instance of '([\w:]{1,80})"
)
def _uncaught_in_cpp(message: Message) -> tuple[()]:
    remember(message.context.tracebacks.thrown, message.writer, message.match[1], MAX_WRITERS)
    return ()


def read_what(context: Context, line: Line, events: Sequence[Event]) -> Event | None:
    """The message of a C++ exception that ended its process."""
    if not context.tracebacks.thrown or not (match := _WHAT.search(line.text, 0, MAX_PREFIX)):
        return None
    message = Message(context, line, match, line.text[: match.start()])
    name = context.tracebacks.thrown.pop(message.writer, None)
    if name is None:
        return None
    words = line.text[match.end() :][:2000]
    reason = reason_of(f"{name}: {words}", (), events)
    echo = not reason and ("watchdog" in words or name.startswith("c10::Dist"))
    if echo or adds_nothing(reason, events):
        return None
    return message.failure(
        "python", "exception", reason, fatal=True, exception=name, message=masked(words)
    )
