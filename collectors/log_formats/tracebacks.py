"""Python tracebacks, put together again from the interleaved lines of many ranks."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpuwhy.bounded import remember
from gpuwhy.collectors.log_formats import crashes, prefixes
from gpuwhy.collectors.log_formats.exceptions import (
    LAUNCHER,
    WRAPPER,
    adds_nothing,
    described,
    reason_of,
)
from gpuwhy.collectors.log_formats.prefixes import Line
from gpuwhy.collectors.log_formats.rules import MAX_PREFIX, RANK, Context, Message, Rules, one
from gpuwhy.collectors.log_formats.traceback_state import MAX_WRITERS, Raised, Traceback
from gpuwhy.model.events import SIGNALS, STOP_SIGNALS, Event, Library
from gpuwhy.model.stacks import Frame, own_frame
from gpuwhy.text import printable

rules = Rules()

_NAME = re.compile(r"(?<![\w.])[A-Za-z_][\w.]{2,160}(?:\(\w{1,80}\))?(?=: |:?\s*$)", re.ASCII)
_MOST_NAMES = 6  # on one line: its prefixes end in colons too
_USUAL_NAME = re.compile(
    r"(?:Error|Exception|Interrupt|Exit|Quit|Iteration|Traceback)(?:\(\w+\))?$"
)
_CLASS_NAME = re.compile(r"[a-z_][\w.]*\.(?:[A-Z]\w+|\w*error|timeout)|(?:[A-Z]+[a-z\d]+){2,}")
_RANK_PREFIXES = re.compile(r"(?:\s|\[\w{1,40}\]:|\d{1,6}: |\([^()]{0,80}pid=[^()]{1,60}\)){0,12}")
_FOLDED = re.compile(r" ?\[repeated \d{1,9}x across cluster\].*")
_EXIT = re.compile(r"exit (?:status|code) (\d{1,3})|signal (SIG[A-Z]+)|<Signals\.(SIG[A-Z]+)")
_SPAWNED = re.compile(rf"process ({RANK}) terminated")
_GOT_SIGNAL = re.compile(r"^Process \d{1,9} got signal: (\d{1,2})")
_OPERATION_ERROR = re.compile(r' {0,3}(?!File "|Node: |\d+ root error|Detected at)\S.*')
_REPEATED = re.compile(r"(.{5,}?)\1+")  # by ranks that write to one file at the same moment
_STOPS = (*STOP_SIGNALS.values(), "debugger_quit")
_NO_NEWS = ("StopIteration", "Empty")  # raised and caught in the ordinary course of things

# Where a traceback begins when nothing has caught the exception, and when it ends only a thread.
_OUTERMOST = ("<module>", "_run_module_as_main", "_bootstrap", "")
_AS_A_WARNING = re.compile(r"\bW\d{4} [\d:. ]{8,40}\S{0,200}torch/_")  # torch.compile falls back
_HARMLESS = ("_run_finalizers", "_serve")
_TRACKERS = ("wandb", "tqdm", "sentry_sdk", "comet_ml", "neptune", "mlflow", "clearml", "swanlab")


@rules.on(
    "Traceback (most",
    regex=rf"Traceback \(most recent call last\)(?::(?: \(RANK ({RANK})\))?| ─)",
)
def _heading(message: Message) -> tuple[()]:
    state, writer = message.context.tracebacks, message.writer
    state.expect_source(writer, message.match.start())
    if message.prefix.endswith("Original "):
        writer = writer.removesuffix("Original")
    elif message.prefix.endswith("traceback : "):  # quoted in torchrun's table
        writer = writer.removesuffix("traceback:")
        state.next_rank = message.context.table_rank
    traceback = state.begin(writer, message.who)
    traceback.harmless |= bool(_AS_A_WARNING.search(message.prefix))
    if message.match[1]:
        traceback.who = prefixes.Who(int(message.match[1]))
    return ()


@rules.on(
    'File "',
    regex=r'File "([^"\n]{1,400})", line (\d{1,9})(?:(,?) in ([^\s\\]{1,200}))?',
)
def _frame(message: Message) -> Iterator[Event]:
    file, line, comma, function = message.match.groups()
    frame = Frame(printable(file, 400), int(line), printable(function or ""))
    if (function and not comma) or crashes.is_in_backtrace(message):
        yield from crashes.read_frame(message, frame)
    else:
        indent = len(message.prefix) - len(message.prefix.rstrip(" "))
        _add_frame(message, frame, indent)


@rules.after("│ /", regex=r"│ (/[^\s:]{1,400}\.py):(\d{1,9}) in ?([\w<>.]{0,200})")
def _rich_frame(message: Message) -> tuple[()]:
    file, line, function = message.match.groups()
    _add_frame(message, Frame(printable(file, 400), int(line), function or "?"), 0)
    return ()


def _add_frame(message: Message, frame: Frame, indent: int) -> None:
    traceback = message.context.tracebacks.of(message.writer, lambda: message.who)
    if traceback.awaits_outermost:
        traceback.awaits_outermost, traceback.outermost = False, frame
        traceback.uncaught |= frame.function in _OUTERMOST
        traceback.in_thread = frame.function in ("_bootstrap_inner", "_feed")
        traceback.harmless |= frame.function in _HARMLESS
    traceback.add(frame)
    traceback.indent = indent


@rules.after(
    "The above exc",
    "During handling",
    regex=r"The above exception was the direct cause|During handling of the above exception",
)
def _chained(message: Message) -> tuple[()]:
    message.context.tracebacks.chain(message.writer)
    return ()


@rules.on(
    "Exception ignored",
    "Logging error",
    "atexit._run",
    regex=r"Exception ignored (?:in|on|while)|--- Logging error ---|Error in atexit\._run",
)
def _ignored(message: Message) -> tuple[()]:
    remember(message.context.tracebacks.ignored, message.writer, None, MAX_WRITERS)
    return ()


@rules.on("Error: ", regex=r"E(?<=[A-Za-z]E)(?=rror: )", trouble=False)
def _lone_exception(message: Message) -> tuple[()]:
    return ()  # brings the line to `read_exception`


def read_exception(context: Context, line: Line, events: Sequence[Event]) -> Event | None:
    """The exception that ends a traceback. `events` are the others that the line gave."""
    state, text = context.tracebacks, line.text
    if state.wordless and (completed := _with_its_words(context, text, events)):
        return completed
    if not state.open and "Error: " not in text:
        return None
    for _, match in zip(range(_MOST_NAMES), _NAME.finditer(text, 0, MAX_PREFIX), strict=False):
        usual = bool(_USUAL_NAME.search(match[0]))
        if not usual and not _CLASS_NAME.fullmatch(match[0]):
            continue
        message = Message(context, line, match, text[: match.start()])
        traceback = state.open.get(message.writer)
        if traceback is None:
            if not (text.startswith("Error: ", match.end() - 5) and _is_alone(message)):
                continue
            traceback = Traceback(message.who)
        elif not _ends(traceback, message, usual):
            continue
        name, words = _once(match[0], text[match.end() + 1 :])
        event = _exception(message, name, words, traceback, events)
        if event and event.code == "exception" and not event.detail and text.endswith(": "):
            state.wordless = None if event.message else (event, message.prefix)
        return event
    return _failed_operation(context, line, events) if state.graph_error else None


def _once(name: str, words: str) -> tuple[str, str]:
    """Python writes the name, the colon and the words one by one, so two ranks' may alternate."""
    repeated, words = _REPEATED.fullmatch(name), words[:2000].strip()
    name = repeated[1] if repeated else name
    if not repeated and not re.match(rf":|{re.escape(name)}(?! )", words):
        return name, words
    words = re.sub(rf"^(?:{re.escape(name)}|[: ])+", "", words)
    repeated = _REPEATED.fullmatch(words)
    return name, repeated[1] if repeated else words


def _with_its_words(context: Context, text: str, events: Sequence[Event]) -> Event | None:
    """An exception whose message begins with a line break."""
    state = context.tracebacks
    if not state.wordless or not text.startswith(state.wordless[1].rstrip()):
        return None
    event, prefix = state.wordless
    if not (words := text[len(prefix) :][:2000].strip()):
        return None
    state.wordless = None
    if events or "Traceback (" in words or words.startswith(("During handling", "The above")):
        return None
    return replace(event, **described(event.exception, words))


def _failed_operation(context: Context, line: Line, events: Sequence[Event]) -> Event | None:
    """TensorFlow gives the stack that defined the operation, and then what is wrong with it."""
    state = context.tracebacks
    name, prefix_length = state.graph_error or ("", 0)
    if not (match := _OPERATION_ERROR.match(line.text, prefix_length)):
        return None
    message = Message(context, line, match, line.text[:prefix_length])
    traceback = state.open.get(message.writer)
    if traceback is None or not traceback.frames or traceback.headings:
        return None
    state.graph_error = None
    return _exception(message, name, match[0], traceback, events)


def _is_alone(message: Message) -> bool:
    return message.match[0] != "Error" and bool(_RANK_PREFIXES.fullmatch(message.prefix))


def _ends(traceback: Traceback, message: Message, usual_name: bool) -> bool:
    """A line of source code is indented further than its frame, unless a paste lost that."""
    indent = len(message.prefix) - len(message.prefix.rstrip(" "))
    if traceback.indent > 1:
        return indent < traceback.indent + usual_name and (usual_name or traceback.headings > 0)
    return usual_name


def _exception(
    message: Message, name: str, words: str, traceback: Traceback, events: Sequence[Event]
) -> Event | None:
    state, words = message.context.tracebacks, _FOLDED.sub("", words[:2000]).strip()
    state.end(message.writer)
    if words.startswith("Graph execution error"):
        state.graph_error = name, len(message.prefix)
    reason = reason_of(f"{name}: {words}", traceback.frames, events)
    earlier = state.cause_of(message.writer)
    if reason == "peer_closed" and message.context.incidents.is_marked("shutdown"):
        return None
    if reason == LAUNCHER:
        return _launchers_report(message, name, words)
    if not traceback.frames and not earlier and adds_nothing(reason, events):
        return None
    if signal := _GOT_SIGNAL.match(words):
        reason = STOP_SIGNALS.get(int(signal[1]), "terminated")
    if reason in _STOPS:
        told = any(event.code == "stop" for event in events)
        return None if told else message.failure("python", "stop", reason)
    carried = bool(earlier and earlier.carried)
    event = message.failure(
        "python",
        "exception",
        reason or ("in_thread" if traceback.in_thread else ""),
        who=traceback.who,
        fatal=traceback.uncaught or carried,
        exception=name.rpartition(".")[2][:80],
        location=own_frame(traceback.frames),
        **described(name, words),
    )
    if earlier:
        event = _joined(earlier.event, event, _is_reworded(earlier, traceback))
    wraps = reason == WRAPPER
    raised = Raised(event, traceback.outermost, wraps, carried or (wraps and event.fatal))
    state.remember_last(message.writer, raised)
    lesser = reason in ("", "peer_closed") and _is_a_trackers_thread(traceback)
    # A loader's thread loses its workers whenever they are ended, as at a Ctrl-C.
    lesser |= reason == "peer_closed" and traceback.in_thread and not events
    return None if traceback.harmless or lesser else event


def _is_a_trackers_thread(traceback: Traceback) -> bool:
    """A job goes on without the thread that sends its metrics."""
    place = own_frame(traceback.frames)
    return traceback.in_thread and place is not None and place.package in _TRACKERS


def _is_reworded(earlier: Raised, traceback: Traceback) -> bool:
    """Whether a library caught an exception of its own making, and raised another on purpose."""
    caught, raised = earlier.caught_in, next(iter(traceback.frames), None)
    if caught is None or raised is None or _in_own_code(earlier.event):
        return False
    return (caught.file, caught.function) == (raised.file, raised.function)


def _joined(earlier: Event, later: Event, reworded: bool) -> Event:
    """One event for a chain, about the exception that explains the rest."""
    plain = ("", "in_thread")
    vague = (*plain, WRAPPER, "peer_closed", "timeout", "died")
    superseded = (
        earlier.detail == WRAPPER
        or earlier.exception in _NO_NEWS
        or (earlier.detail in vague and later.detail not in vague)
        or (earlier.detail in plain and later.detail not in plain and not _in_own_code(earlier))
    )
    reworded &= not superseded and {earlier.detail, later.detail} <= set(plain)
    reworded &= bool(later.message and (later.mistake or not earlier.mistake))
    main, other = (later, earlier) if superseded or reworded else (earlier, later)
    places = [place for place in (main.location, other.location) if place]
    differs = (other.exception, other.message) != (main.exception, main.message)
    also = other.exception if differs and not superseded and later.detail != WRAPPER else ""
    ranks = later.reporting_ranks or earlier.reporting_ranks
    return replace(
        main,
        incident=earlier.incident,
        reporting_ranks=ranks if earlier.detail == WRAPPER else main.reporting_ranks or ranks,
        fatal=later.fatal,
        location=own_frame(places),
        raised_as="" if reworded else also,
        raised_from=also if reworded else "",
        chained_message=other.message if also else "",
    )


def _in_own_code(event: Event) -> bool:
    return event.location is not None and event.location.package is None


def _launchers_report(message: Message, name: str, words: str) -> Event:
    said, process = _EXIT.search(words), _SPAWNED.search(words)
    code = None
    if said:
        code = int(said[1]) if said[1] else -SIGNALS.get(said[2] or said[3], 0)
    who = prefixes.Who(local_rank=int(process[1]) if process else None)
    library: Library = "pytorch" if name.startswith("torch.") else "launcher"
    return message.failure(library, "exit", who=who, exit_code=code or None, fatal=True)


def unfinished(context: Context) -> Iterator[Event]:
    """At the end of a log: tracebacks whose exception is missing, or unlike any that we know."""
    for traceback in context.tracebacks.open.values():
        location = own_frame(traceback.frames)
        harmless = traceback.harmless or _is_a_trackers_thread(traceback)
        if traceback.headings and location and not harmless:
            yield Event(
                "failure",
                "python",
                "exception",
                context.incidents.new(),
                reporting_ranks=one(traceback.who.rank),
                fatal=traceback.uncaught,
                location=location,
                file=context.file,
                line=context.line_number,
            )
