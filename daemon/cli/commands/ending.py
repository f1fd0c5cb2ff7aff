"""How a log ends. With no cause found, that is all that `scan` can honestly say."""

import re
from dataclasses import dataclass
from typing import Literal

from gpuwhy.collectors.log_formats.framing import Unframer
from gpuwhy.collectors.log_formats.lines import LineCutter
from gpuwhy.collectors.log_formats.masking import masked
from gpuwhy.collectors.log_formats.prefixes import split_writers
from gpuwhy.collectors.log_formats.survival import FINISHED, shows_progress

TAIL_BYTES = 32 * 1024
LINES_READ = 60
LINES_SHOWN = 5

_ERROR = re.compile(
    r"(?i)(?<![\w-])(?<!no )(?<!0 )(?:error|fatal|fail(?:ed|ure)?|abort(?:ed|ing)?|panic(?:ked)?"
    r"|killed|terminated|denied|not found|cannot|can't|could not|exception)(?![\w=-])"
    r"|(?-i:[a-z](?:Error|Exception)\b)"
)
# Printed as a process exits, however it ends.
_EXIT_NOISE = re.compile(
    r"wandb: |resource_tracker|warnings\.warn\(|destroy_process_group|NOT been destroyed"
    r"|NCCL INFO|^[\s=*#-]*$"
)
_PLAIN_ERROR = re.compile(r"\b(?:FATAL|CRITICAL|ERROR)\b|(?i:\b(?:error|fatal): [a-z])|panicked at")
_IN_TRACEBACK = re.compile(r'Traceback \(|File "')


@dataclass(frozen=True)
class Ending:
    """The end of one file."""

    file: str
    ending: Literal["finished", "cut_off", "unknown_error", "empty"]
    last_lines: tuple[str, ...]  # cut short, and with secrets masked


def ending_of(file: str, tail: bytes) -> Ending:
    """`tail` is the end of the file, at most TAIL_BYTES of it."""
    lines = _lines(tail)[1 if len(tail) >= TAIL_BYTES else 0 :]
    lines = [line for line in lines if not _EXIT_NOISE.search(line)][-LINES_READ:] or lines
    last_step = max((at for at, line in enumerate(lines) if _is_step(line)), default=-1)
    finish = max((at for at, line in enumerate(lines) if FINISHED.search(line)), default=-1)
    errors = [at for at in range(max(last_step, 0), len(lines)) if _ERROR.search(lines[at])]
    errors = [at for at in errors if at > finish and not _is_step(lines[at])]
    if errors and finish <= last_step:
        start = min(errors[0], max(len(lines) - LINES_SHOWN, 0))
        shown = lines[start : start + LINES_SHOWN]
        return Ending(file, "unknown_error", tuple(map(masked, shown)))
    shown = lines[-LINES_SHOWN:]
    finished = finish >= max(last_step, 0)
    ending: Literal["finished", "cut_off"] = "finished" if finished else "cut_off"
    return Ending(file, ending if lines else "empty", tuple(map(masked, shown)))


def _is_step(line: str) -> bool:
    """A bar that has reached its end is drawn once more after the last words."""
    return shows_progress(line) and "100%" not in line


def _lines(tail: bytes) -> list[str]:
    unframer = Unframer()
    records = b"".join(LineCutter().cut(tail + b"\n")).splitlines(keepends=True)
    lines = [line for record in records for line in unframer.unframe(record, 0)]
    texts = (own.text for line in (*lines, *unframer.flush()) for own in split_writers(line))
    return [text[:1000] for text in texts if text.strip()]


def last_error(ending: Ending) -> str | None:
    """The very last line, if it plainly is an error. A traceback there was judged harmless."""
    if ending.ending != "unknown_error" or any(map(_IN_TRACEBACK.search, ending.last_lines)):
        return None
    return next(filter(_PLAIN_ERROR.search, ending.last_lines[-1:]), None)
