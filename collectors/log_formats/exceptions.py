"""What a Python exception means for the job, going by its type, its words and where it arose."""

import re
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from typing import Any

from gpuwhy.collectors.log_formats.figures import port_in
from gpuwhy.collectors.log_formats.masking import masked
from gpuwhy.collectors.log_formats.regex_set import RegexSet
from gpuwhy.collectors.log_formats.tables import read_table
from gpuwhy.model.events import Event
from gpuwhy.model.stacks import Frame

# It only carries another exception, which follows it.
WRAPPER = "wrapper"
# The launcher's own report that its child failed.
LAUNCHER = "launcher"

# By section and meaning: each regex, with its example.
TABLE = read_table("exceptions.yaml", dict[str, dict[str, list[tuple[str, str]]]])

_OF_LAUNCHERS = re.compile(
    r"^[\w.]*(?:ChildFailedError|ProcessExitedException)|Horovod detected that one or more"
    r"|^RuntimeError: mpirun failed"
)
_LOST_PIPE = re.compile(r"^(?:EOFError|BrokenPipeError|Connection\w+Error)\b")
_BETWEEN_PROCESSES = re.compile(r"/multiprocess(?:ing)?/|/torch/distributed/")
_SIGNAL_HANDLER = re.compile(r"(?i)sigterm|sigusr|term_handler|signal_handler|handle_signal")


@cache
def _compiled(section: str) -> tuple[Sequence[str], RegexSet]:
    """Not before the first exception, which most agents never see."""
    rows = [(name, row[0]) for name, own in TABLE[section].items() for row in own]
    return [name for name, _ in rows], RegexSet([regex for _, regex in rows])


@lru_cache(maxsize=16)  # ranks, and steps, raise the same again
def meaning(section: str, text: str) -> str:
    names, regexes = _compiled(section)
    return "" if (index := regexes.first_match(text)) is None else names[index]


def reason_of(text: str, frames: Sequence[Frame], events: Sequence[Event]) -> str:
    """Empty for an ordinary bug. `events` are those that its line gave as a stall or a fault."""
    own = any(frame.package is None for frame in frames)
    if _OF_LAUNCHERS.search(text) or (text.startswith("subprocess.CalledProcess") and not own):
        return LAUNCHER
    if reason := meaning("first", text):
        return reason
    for event in events:
        if event.kind in ("stall", "error") and event.code != "custom":
            return "timeout" if event.kind == "stall" else event.code
    if reason := meaning("then", text):
        return reason
    if frames and _SIGNAL_HANDLER.search(frames[0].function):
        return "terminated"
    between = frames and _BETWEEN_PROCESSES.search(frames[0].file)
    # A loader's worker hands its batch over through a socket, which goes when the worker does.
    gone = between and text.startswith("FileNotFoundError") and frames[0].function == "SocketClient"
    return "peer_closed" if gone or (between and _LOST_PIPE.match(text)) else ""


def described(name: str, words: str) -> Mapping[str, Any]:
    """The fields of an event that an exception's own text gives."""
    mistake = meaning("mistakes", f"{name}: {words}")
    port = port_in(words) if mistake == "port_in_use" else None
    return {"message": masked(words), "mistake": mistake, "port": port}


def adds_nothing(reason: str, events: Sequence[Event]) -> bool:
    """Whether an exception with no frames only repeats a stall or a fault."""
    return reason in ("timeout", "peer_closed", "nccl_error", *(event.code for event in events))
