"""How a log ends. With no cause found, that is all that `scan` can honestly say."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import filterfalse, islice
from typing import Literal

from gpuwhy.collectors.log_formats.framing import Unframer
from gpuwhy.collectors.log_formats.last_progress import last_progress
from gpuwhy.collectors.log_formats.lines import LineCutter
from gpuwhy.collectors.log_formats.masking import masked
from gpuwhy.collectors.log_formats.parser import LogParser
from gpuwhy.collectors.log_formats.prefixes import split_writers
from gpuwhy.collectors.log_formats.survival import shows_progress
from gpuwhy.model.events import Event, UserPattern, signal_of_status
from gpuwhy.model.outcome import Finish
from gpuwhy.model.progress import AT_THE_TOTAL, Pace
from gpuwhy.text import step_time

TAIL_BYTES = 2 * 2**20  # in which its last step is looked for
QUOTED_BYTES = 32 * 1024
LINES_READ = 60
LINES_SHOWN = 5

_ERROR = re.compile(
    r"(?i)(?<![\w-])(?<!no )(?<!0 )(?:error|fatal|fail(?:ed|ure)?|abort(?:ed|ing)?|panic(?:ked)?"
    r"|killed|terminated|denied|not found|cannot|can't|could not|exception)(?![\w=-])"
    r"|(?-i:[a-z](?:Error|Exception)\b)"
)
_NOISE = re.compile(
    # Printed as a process exits, however it ends.
    r"wandb: |resource_tracker|warnings\.warn\(|destroy_process_group|NOT been destroyed"
    r"|NCCL (?:INFO|WARN \[(?:Service|Proxy))|^(?: ?\d{1,6}:)?[\s=*#-]*$"
    # Errors in name only, after which a job goes on.
    r"|(?i:pmix)|OPAL ERROR|UCX  WARN|pip's dependency resolver|from LD_PRELOAD cannot"
    r"|Unable to register cu|couldn't chdir to `|: W \S{1,200}\.cc:\d{1,5}\] "
    r"|(?:slurmstepd\S{0,80}|^\[[\dT:.-]{19,30}\]) (?:error: )?"
    r"(?:.{0,40}(?:TMPDIR|cgroup|_is_a_lwp|container_[gp]_)|Exceeded \w+ memory limit at some)"
    # vLLM's, where the parser has found them to be part of a clean stop.
    r"|(?:Engine core|Worker) proc \S{1,40} died|Worker \w{1,40} pid \d{1,9} died"
)
_SHUT_DOWN = re.compile(  # by uvicorn, gunicorn or Triton
    r"Application shutdown complete|Finished server process|\] Worker exiting|Shutting down: Master"
    r"|All models are stopped"
)
_PLAIN_ERROR = re.compile(r"\b(?:FATAL|CRITICAL|ERROR)\b|(?i:\b(?:error|fatal): [a-z])|panicked at")
_OF_THE_SYSTEM = re.compile(
    # /dev/kmsg, and dmesg's ways to give a level or a time.
    r"^(?:\d{1,4},\d+,\d+,[^;]{1,40};|kern  :|(?:<\d+>)?\[ *\+?\d+\.\d{6}\] |\S{19},\d{6}[+-]\d\d:)"
    # In syslog: the kernel, NVIDIA's services, and the daemons that write most.
    r"| kernel: \[|^\S.{0,40}:\d\d\S* \S+ (?:kernel"
    r"|(?:nv(?:idia)?-[\w.-]{1,40}|nvlsm|sshd|CRON|kubelet|containerd|dockerd)\[\d+\]): "
    # Fabric Manager's own log.
    r"|^\[[A-Z][a-z]{2} \d\d \d{4} [\d:]{8}\] \[[A-Z]{4,8}\] \[tid \d+\] "
    # With any prefix: NVIDIA's modules, a device's driver, and common others.
    r"|nvidia-peermem |NVRM: |nvidia-fabricmanager\.service: |(?:^|\] )(?:\[drm[]:]"
    r"|(?:\w{1,32} [0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]|audit"
    r"|ACPI(?: \w{1,12}){0,2}(?: \(bug\))?"
    r"|IPv6|Lustre\w*|nvidia[-_](?:modeset|uvm|drm|nvlink|nvswitch)|usb \d[\d.-]*|docker\d"
    r"|(?:EXT4-fs|XFS)[ a-z]{0,8} \([\w -]{1,40}\)): )"
)
_CTIME = re.compile(r"\[\w{3} \w{3} [ \d]\d [\d:]{8} \d{4}\] ")  # `dmesg -T`, and some jobs
_IN_TRACEBACK = re.compile(r'Traceback \(|File "')


# `at_total` is a last step that may be only an epoch's, as no epoch is named.
Kind = Literal[
    "finished", "at_total", "shut_down", "cut_off", "known_error", "unknown_error", "empty",
    "system_log",
]  # fmt: skip


@dataclass(frozen=True)
class Ending:
    """The end of one file."""

    file: str
    ending: Kind
    last_lines: tuple[str, ...]  # cut short, and with secrets masked
    finish: Finish | None = None
    pace: Pace | None = None


def ending_of(
    file: str, tail: bytes, patterns: Sequence[UserPattern] = (), brief: bool = False
) -> Ending:
    """`tail` is the end of the file, at most TAIL_BYTES of it."""
    stage, pace = last_progress(tail.replace(b"\0", b""), patterns, brief)
    lines = _lines(tail[-QUOTED_BYTES:])[1 if len(tail) > QUOTED_BYTES else 0 :]
    told = list(islice(filterfalse(_NOISE.search, reversed(lines)), LINES_READ))[::-1]
    shown = (told or lines)[-LINES_SHOWN:]
    if _is_the_systems(told or lines):
        return Ending(file, "system_log", tuple(map(masked, shown)))
    last_step = next((at for at in reversed(range(len(told))) if shows_progress(told[at])), -1)
    errors = [at for at in range(last_step + 1, len(told)) if _ERROR.search(told[at])]
    errors, known = _not_survived(told, errors) if errors else ([], False)
    kind: Kind = "cut_off" if lines else "empty"
    finish: Finish | None = None
    # After its last step a job still saves its work, and may fail at that.
    if stage == "own_word" or (stage in AT_THE_TOTAL and not (errors and _is_error(told[-1]))):
        kind = "at_total" if stage == "last_count" else "finished"
        finish = "own_word" if stage == "own_word" else "last_step"
    elif any(map(_SHUT_DOWN.search, shown)):
        kind = "shut_down"
    elif errors:
        start = min(errors[0], max(len(told) - LINES_SHOWN, 0))
        kind, shown = "known_error" if known else "unknown_error", told[start : start + LINES_SHOWN]
    return Ending(file, kind, tuple(map(masked, shown)), finish, pace)


def _not_survived(lines: list[str], errors: list[int]) -> tuple[list[int], bool]:
    """Those of the `errors` that the job did not outlive, and whether the parser explains them."""
    parser = LogParser(file="", stream="")
    standing: list[Event] = []
    read: set[int] = set()  # as trouble
    for at, line in enumerate(lines):
        before = parser.ordinary_bytes
        events = parser.feed(f"{line}\n".encode(errors="replace"))
        standing += (event for event in events if event.kind != "notice")
        if parser.ordinary_bytes == before:
            read.add(at)
        if any(event.code == "went_on" for event in events):
            errors, standing = [one for one in errors if one not in read], []
    return errors, any(map(_is_a_cause, standing)) or bool(standing and read.issuperset(errors))


def _is_a_cause(event: Event) -> bool:
    """An exit code, or a lost peer, follows from any error."""
    if event.code == "exit":
        return signal_of_status(event.exit_code) is not None
    return event.code != "rank_exit" and "peer_closed" not in (event.code, event.detail)


def _is_the_systems(lines: list[str]) -> bool:
    """An error at the end of the kernel's log, or of Fabric Manager's, is no job's last word."""
    if all(map(_CTIME.match, lines)):
        return any(map(_OF_THE_SYSTEM.search, lines))
    half = (len(lines) + 1) // 2
    return len(list(islice(filterfalse(_OF_THE_SYSTEM.search, lines), half))) < half


def _lines(tail: bytes) -> list[str]:
    unframer = Unframer()
    records = b"".join(LineCutter().cut(tail + b"\n")).splitlines(keepends=True)
    lines = [line for record in records for line in unframer.unframe(record, 0)]
    texts = (own.text for line in (*lines, *unframer.flush()) for own in split_writers(line))
    return [text[:1000] for text in texts if text.strip()]


def _is_error(line: str) -> bool:
    return bool(_PLAIN_ERROR.search(line))


def last_error(ending: Ending) -> str | None:
    """The very last line, if it plainly is an error. A traceback there was judged harmless."""
    if ending.ending != "unknown_error" or any(map(_IN_TRACEBACK.search, ending.last_lines)):
        return None
    last = ending.last_lines[-1]
    return last if _is_error(last) and not _OF_THE_SYSTEM.search(last) else None


def progress_text(pace: Pace) -> str:
    """`Last step 900 of 2400, loss 2.114, 0.41 s a step.`"""
    total = f" of {pace.total}" if pace.total else ""
    loss = "NaN" if math.isnan(pace.loss or 0) else f"{pace.loss or 0:.4g}"
    parts = (
        "" if pace.step is None else f"step {pace.step}{total}",
        "" if pace.loss is None else f"loss {loss}",
        f"{step_time(pace.step_seconds)} a step" if pace.step_seconds else "",
    )
    return f"Last {', '.join(filter(None, parts))}."
