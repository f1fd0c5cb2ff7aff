"""What launchers and loggers put around a message: colours, tags, ranks and times."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from gpuwhy.model.events import SIGNALS

_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_MONTH = "|".join(_MONTHS)

# rsyslog and the journal spell the escape byte out.
_COLOUR = re.compile(r"(?:\x1b|#033|\\x1b|\\u001b)\[[0-9;?]{0,32}[A-Za-z]")
_MPI_TAG_MARK = "]<std"
_SECOND_MPI_TAG = re.compile(rb"\]<std...>:[^\n\r]*?\]<std[^\n\r]*")
_ALL_BUT_TAG_ENDS = bytes(set(range(256)) - set(b">\n\r"))
_MPI_TAG = re.compile(r"\[(?:[\w.@-]{1,80},)?(\d{1,7})\](?:\[[\w.:-]{1,80}\])?<(std...)>:", re.A)
_CTIME_AT_END = re.compile(r"[A-Z]\w\w [A-Z]\w\w [ \d]\d \d\d:\d\d:\d\d \d{4}", re.A)
_CTIME_LENGTH = 24
_GLOBAL_RANK = re.compile(r"\[rank(\d{1,7})\]:", re.A)
_GROUP_RANK = re.compile(r"\[(?:PG (?:ID )?(\d{1,7})[^\[\]]{0,200} )?Rank (\d{1,7})\]", re.A)
# vLLM, SGLang, and loggers. With several pipeline stages or replicas, TP2 is no global rank.
_STATED_RANK = re.compile(
    r"(?:Worker[ _]|\[(?:[\d: .-]{1,30} )?)TP(\d{1,7})(?:[ _]EP\d{1,7})?(?: pid=|\])"
    r"|Worker rank=(\d{1,7})|\[(?i:rank):? ?(\d{1,7})\]",
    re.A,
)
_LOCAL_RANK = re.compile(r"\[default(\d{1,7})\]:", re.A)
_TASK = re.compile(r" {0,7}(\d{1,7}): ", re.A)
# What srun, torchrun, `kubectl logs --timestamps` and Compose put before each line; and pdsh.
LABEL = (
    r" {0,7}\d{1,7}: |\[(?:default|rank)\d{1,7}\]: ?|\d{4}-[\d-]{5}[Tt][\d:.]{8,18}[Zz] "
    r"|[\w.-]{1,64}[-_]\d{1,4} {1,40}\| "
)
HOST_LABEL = r"[a-z\d.]{1,32}[-\d][a-z\d.-]{0,32}: "
_LABELS = re.compile(rf"(?:{LABEL}|{HOST_LABEL}|\([^()]{{0,80}}pid=[^()]{{1,60}}\) ){{0,4}}", re.A)

# As strsignal(3) puts them.
_SIGNALS_IN_WORDS = {
    "Hangup": "SIGHUP",
    "Interrupt": "SIGINT",
    "Illegal instruction": "SIGILL",
    "Aborted": "SIGABRT",
    "Bus error": "SIGBUS",
    "Floating point exception": "SIGFPE",
    "Floating-point exception": "SIGFPE",
    "Killed": "SIGKILL",
    "Segmentation fault": "SIGSEGV",
    "Terminated": "SIGTERM",
    "User defined signal 1": "SIGUSR1",
    "User defined signal 2": "SIGUSR2",
}

_TIME = r"(\d\d):(\d\d):(\d\d)"
_TORCH_TIME = re.compile(rf"\b[IWEF](\d\d?)(\d\d) {_TIME}\.\d", re.A)
_ISO_TIME = re.compile(rf"(\d{{4}}-\d\d-\d\d)[ T_]{_TIME}(?:\.([ \d]{{5}}\d): )?", re.A)
_NAMED_TIME = re.compile(rf"({_MONTH}) ([ \d]?\d) {_TIME}", re.A)
_US_TIME = re.compile(rf"(\d\d)/(\d\d)/\d{{4}} {_TIME}", re.A)
_UPTIME = re.compile(r"\[ {0,8}(\d{1,9}\.\d{6})\]|^\d{1,4},\d{1,20},(\d{1,18}),", re.A)
_TIME_OR_BAR = re.compile(
    r"^.*(?:it/s|s/it)[^\]]{0,200}\]"
    rf"|(?:[A-Z]\w\w )?(?:{_MONTH}) [ \d]?\d|\d{{2,4}}[-/]\d\d[-/]\d{{2,4}}|[IWEF]\d{{3,4}} "
    r"|\d\d?:\d\d:\d\d(?:[.,]\d{1,9})?|\d{1,10}\.\d{3,9}|\^C|\s",
    re.A,
)


class Line(NamedTuple):
    """A line of a log, without its wrappers."""

    text: str
    tag: str = ""  # the stream, and the MPI rank, that wrote it
    mpi_rank: int | None = None
    outer_time: str = ""


class Who(NamedTuple):
    """What a prefix says of the rank behind it."""

    rank: int | None = None
    local_rank: int | None = None
    tasks: tuple[int, ...] = ()


class Time(NamedTuple):
    """The time that a line gives."""

    text: str
    seconds: float | None  # since midnight or boot: only for telling near from far


def without_colours(text: str) -> str:
    return _COLOUR.sub("", text) if "\x1b" in text or "#033" in text or "1b[" in text else text


def without_mpi_tags(text: str) -> str:
    return _MPI_TAG.sub("", text) if _MPI_TAG_MARK in text else text


def without_labels(text: str) -> str:
    """The line as its process wrote it."""
    return _LABELS.sub("", without_mpi_tags(text), count=1)


def retagged_lines(lines: bytes) -> Iterator[tuple[int, str]]:
    """The place and plain text of lines with a second MPI tag, which may have split a word."""
    tagged = b">" in lines and _MPI_TAG_MARK.encode() in lines  # one byte is found far faster
    if tagged and b">>" in lines.translate(None, _ALL_BUT_TAG_ENDS):
        for match in _SECOND_MPI_TAG.finditer(lines):
            yield match.start(), without_mpi_tags(match[0].decode(errors="replace"))


def split_writers(line: Line) -> list[Line]:
    """One line for each MPI rank that wrote part of `text`, without colours or tags."""
    text, time = without_colours(line.text), line.outer_time
    if len(text) != len(line.text):
        line = line._replace(text=text)
    if _MPI_TAG_MARK not in text:
        return [line]
    before, *parts = _MPI_TAG.split(text)
    if not parts:
        return [line]
    if _CTIME_AT_END.fullmatch(before[-_CTIME_LENGTH:]):
        before, time = before[:-_CTIME_LENGTH], before[-_CTIME_LENGTH:]
    written: dict[tuple[str, str], list[str]] = {(parts[0], parts[1]): [before]}
    for index in range(0, len(parts), 3):
        rank, stream, part = parts[index : index + 3]
        if index + 3 < len(parts) and _CTIME_AT_END.fullmatch(part[-_CTIME_LENGTH:]):
            part = part[:-_CTIME_LENGTH]
        written.setdefault((rank, stream), []).append(part)
    return [
        Line("".join(pieces), rank + stream, int(rank), time)
        for (rank, stream), pieces in written.items()
    ]


def writer(line: Line, end: int) -> str:
    """Who wrote `line`, whose prefix stops at `end`: that prefix, less times and a bar."""
    return f"{line.tag}|{_without_times(line.text[: min(end, 400)])}"


@lru_cache(maxsize=256)  # each line of a traceback is asked for its writer several times
def _without_times(prefix: str) -> str:
    return _TIME_OR_BAR.sub("", prefix)


def global_rank(prefix: str, line: Line) -> int | None:
    ranks = _GLOBAL_RANK.findall(prefix)
    return int(ranks[-1]) if ranks else line.mpi_rank


def who(prefix: str, line: Line) -> Who:
    rank, local, task = global_rank(prefix, line), _LOCAL_RANK.search(prefix), _TASK.match(prefix)
    if rank is None and (stated := _STATED_RANK.search(prefix)):
        rank = int(stated[stated.lastindex or 0])
    return Who(rank, int(local[1]) if local else None, (int(task[1]),) if task else ())


def signal_number(words: str) -> int | None:
    words = words.capitalize()  # zsh writes them in lower case
    names = (name for start, name in _SIGNALS_IN_WORDS.items() if words.startswith(start))
    return SIGNALS.get(next(names, ""))


def group_rank(prefix: str) -> tuple[int | None, bool]:
    """PyTorch's rank within a process group, and whether that is not the default group."""
    found = _GROUP_RANK.findall(prefix)
    if not found:
        return None, False
    return int(found[-1][1]), any(group not in ("", "0") for group, _ in found)


def torch_time(prefix: str) -> Time | None:
    match = _TORCH_TIME.search(prefix)
    return _time(f"{match[1]:0>2}-{match[2]}", *match.groups()[2:]) if match else None


def any_time(prefix: str) -> Time | None:
    """The message's own time, or else a wrapper's."""
    if time := torch_time(prefix):
        return time
    if found := _ISO_TIME.findall(prefix):
        date, hour, minute, second, microseconds = found[-1]
        time = _time(date, hour, minute, second)
        # Horovod pads these with spaces.
        fraction = f".{microseconds.replace(' ', '0')}" if microseconds else ""
        return Time(time.text + fraction, time.seconds)
    if match := _NAMED_TIME.search(prefix):
        month = _MONTHS.index(match[1]) + 1
        return _time(f"{month:02}-{int(match[2]):02}", *match.groups()[2:])
    if match := _US_TIME.search(prefix):
        return _time(f"{match[1]}-{match[2]}", *match.groups()[2:])
    if match := _UPTIME.search(prefix):
        seconds = float(match[1]) if match[1] else int(match[2]) / 1e6
        return Time(f"{seconds:.6f}", seconds)
    return None


def _time(date: str, *clock: str) -> Time:
    hour, minute, second = map(int, clock)
    return Time(f"{date} {':'.join(clock)}", hour * 3600 + minute * 60 + second)
