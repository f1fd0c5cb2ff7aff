"""Python tracebacks, put together again from the interleaved lines of many ranks."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpuwhy.bounded import remember
from gpuwhy.collectors.log_formats import chains, crashes, prefixes
from gpuwhy.collectors.log_formats.exceptions import (
    LAUNCHER,
    WRAPPER,
    adds_nothing,
    described,
    reason_of,
)
from gpuwhy.collectors.log_formats.masking import MAX_MESSAGE, masked
from gpuwhy.collectors.log_formats.prefixes import Line
from gpuwhy.collectors.log_formats.progress import read_progress
from gpuwhy.collectors.log_formats.rules import MAX_PREFIX, RANK, Context, Message, Rules, one
from gpuwhy.collectors.log_formats.traceback_state import MAX_WRITERS, Raised, Traceback, Unfinished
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
_RICH_PLACE = re.compile(r"(/[^:]{1,400}\.py):(\d{1,9})in([\w<>.]{1,200})")
_LONGEST_PLACE = 600
_REPEATED = re.compile(r"(.{5,}?)\1+")  # by ranks that write to one file at the same moment
_STOPS = (*STOP_SIGNALS.values(), "debugger_quit")
_BEGINS_ANOTHER = ("Traceback (", 'File "', "During handling", "The above", "warnings.warn")
_MORE_WORDS = re.compile(r"""\s{0,16}(?:[-*] )?["'`A-Za-z]""")
# What `logging.exception` prints first. Its level alone says little: an error is often logged, and
# then raised.
_GOES_ON = re.compile(
    rb"(?:ERROR|WARN)[^\r\n]*(?i:\b(?:ignor(?:ing|ed)|continuing|carrying on|non-?fatal)\b"
    rb"|(?:fail|could not|cannot|unable)[^\r\n]*\b(?:skipping|falling back))[^\r\n]*\Z"
)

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
    traceback.handled = bool(_GOES_ON.search(message.context.just_before))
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


@rules.after("│ ", regex=r"│ ([^\s│❱]{1,400}(?: [\w<>.]{1,200}){0,2}) {0,400}(?:│|$)")
def _rich_frame(message: Message) -> tuple[()]:
    """Rich breaks a long heading anywhere, even inside its line number."""
    state, piece = message.context.tracebacks, message.match[1]
    begun = state.open.get(message.writer)
    if not (piece.startswith("/") or (begun and begun.place)):
        return ()
    traceback = state.of(message.writer, lambda: message.who)
    place = traceback.place + piece.replace(" ", "")
    found = _RICH_PLACE.fullmatch(place)
    # Only a heading that fills its line, or has its line number, can go on in the next.
    full = message.match[0].endswith(f"{piece} │")
    numbered = place.rstrip("in0123456789").endswith(".py:")
    goes_on = len(place) < _LONGEST_PLACE and (full or numbered)
    traceback.boxed, traceback.place = True, place if goes_on and not found else ""
    if found:
        _add_frame(message, Frame(printable(found[1], 400), int(found[2]), found[3]), 0)
    return ()


def _add_frame(message: Message, frame: Frame, indent: int) -> None:
    state = message.context.tracebacks
    traceback = state.of(message.writer, lambda: message.who)
    caught = state.caught_in(message.writer)
    if caught and (caught.file, caught.function) == (frame.file, frame.function):
        traceback.handler = frame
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
    message.context.tracebacks.chain(message.writer, direct="direct cause" in message.match[0])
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
    if state.unfinished and (completed := _with_more_words(context, line, events)):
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
        state.unfinished = None
        plain = event and event.code == "exception" and not event.detail and not event.raised_as
        if event and plain and event.message == masked(words) and (words or text.endswith(": ")):
            wrapped = traceback.boxed and text.endswith(" ")
            state.unfinished = Unfinished(
                event, name, words, message.writer, match.start(), wrapped
            )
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


def _with_more_words(context: Context, line: Line, events: Sequence[Event]) -> Event | None:
    """A message goes on in lines that are indented, or that follow a colon."""
    state, begun = context.tracebacks, context.tracebacks.unfinished
    if not begun or prefixes.writer(line, begun.prefix_length) != begun.writer:
        return None
    rest = line.text[begun.prefix_length :][:2000]
    if not rest.strip() and not begun.words:
        return None
    state.unfinished = None
    if events or begun.writer in state.open or rest.lstrip().startswith(_BEGINS_ANOTHER):
        return None
    goes_on = _MORE_WORDS.match(rest) and (rest[0].isspace() or begun.words.endswith(":"))
    if begun.words and not begun.wrapped and (not goes_on or read_progress(rest)):
        return None
    words = f"{begun.words} {rest.strip()}".lstrip()
    event = replace(begun.event, **described(begun.name, words))
    if begun.event.mistake and begun.words:
        event = replace(begun.event, message=event.message)
    state.reword_last(begun.writer, event)
    if len(words) < MAX_MESSAGE:
        state.unfinished = begun._replace(
            event=event, words=words, wrapped=begun.wrapped and rest.endswith(" ")
        )
    return event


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
    handled = traceback.handled or bool(earlier and earlier.handled)
    event = message.failure(
        "python",
        "exception",
        reason or ("in_thread" if traceback.in_thread else ""),
        who=traceback.who,
        fatal=(traceback.uncaught and not handled) or carried,
        exception=name.rpartition(".")[2][:80],
        location=own_frame(traceback.frames),
        **described(name, words),
    )
    if earlier:
        event = chains.joined(earlier, event, traceback)
    wraps = reason == WRAPPER
    raised = Raised(event, traceback.outermost, wraps, carried or (wraps and event.fatal), handled)
    state.remember_last(message.writer, raised)
    lesser = reason in ("", "peer_closed") and _is_a_trackers_thread(traceback)
    # A loader's thread loses its workers whenever they are ended, as at a Ctrl-C.
    lesser |= reason == "peer_closed" and traceback.in_thread and not events
    return None if traceback.harmless or lesser else event


def _is_a_trackers_thread(traceback: Traceback) -> bool:
    """A job goes on without the thread that sends its metrics."""
    place = own_frame(traceback.frames)
    return traceback.in_thread and place is not None and place.package in _TRACKERS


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
