"""A process's last words when native code fails: faulthandler's stacks, and C++ exceptions."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpuwhy.bounded import remember
from gpuwhy.collectors.log_formats import prefixes
from gpuwhy.collectors.log_formats.exceptions import adds_nothing, described, reason_of
from gpuwhy.collectors.log_formats.masking import masked
from gpuwhy.collectors.log_formats.prefixes import Line
from gpuwhy.collectors.log_formats.rules import MAX_PREFIX, Context, Message, Rules
from gpuwhy.collectors.log_formats.traceback_state import MAX_WRITERS, Crash
from gpuwhy.model.events import SIGNALS, Event
from gpuwhy.model.stacks import Frame, own_frame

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
    remember(message.context.tracebacks.crashes, message.writer, Crash(event), MAX_WRITERS)
    yield event


@rules.after(
    "recent call first",
    regex=r"(?:(Current thread|Thread) 0x[0-9a-f]{1,16}(?: \[[^\]]{0,40}\])?|Stack|(Traceback))"
    r" \(most recent call f",
)
def _stack_heading(message: Message) -> tuple[()]:
    if crash := message.context.tracebacks.crashes.get(message.writer):
        if crash.thread in ("Current thread", "Traceback") and crash.event.location:
            del message.context.tracebacks.crashes[message.writer]
        crash.thread, crash.location = (
            message.match[1] or message.match[2] or "Current thread",
            None,
        )
    return ()


@rules.on(
    " signal SIG",
    regex=r"(?:Program terminated with|(?:Program|Thread \d{1,6} \S{1,40}) received) signal "
    r"(SIG(?:SEGV|BUS|ILL|FPE|ABRT)), ",
)
def _in_gdb(message: Message) -> Iterator[Event]:
    """Its `py-bt` may follow, on a live process or on a core file."""
    event = message.failure("python", "crash", exit_code=-SIGNALS[message.match[1]], fatal=True)
    remember(message.context.tracebacks.crashes, message.writer, Crash(event), MAX_WRITERS)
    yield event


def is_in_backtrace(message: Message) -> bool:
    """gdb's frames are spelt as a traceback's are."""
    crash = message.context.tracebacks.crashes.get(message.writer)
    return crash is not None and crash.thread == "Traceback"


def read_frame(message: Message, frame: Frame) -> Iterator[Event]:
    """faulthandler prints every thread, each innermost frame first, and the main thread last.

    One with no Python in it, such as autograd's, crashes in the main thread's work.
    """
    crash = message.context.tracebacks.crashes.get(message.writer)
    if crash is None or not crash.thread:
        return
    crash.location = own_frame([crash.location, frame] if crash.location else [frame])
    certain = crash.thread != "Thread" or frame.function == "<module>"
    if certain and crash.location and crash.location != crash.event.location:
        crash.event = replace(crash.event, location=crash.location)
        yield crash.event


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
    # A fault alone does not say that its process has ended, nor that it did so first.
    if echo or (adds_nothing(reason, events) and reason != "mismatched_collective"):
        return None
    return message.failure(
        "python", "exception", reason, fatal=True, exception=name, **described(name, words)
    )
