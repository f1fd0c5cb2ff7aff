"""`gpuwhy scan`: the post-mortem of log files, on any machine."""

import argparse
import json
import os
import re
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, fields, replace

from gpuwhy.collectors.jobs.port_holder import with_port_holders
from gpuwhy.collectors.log_formats.ending import (
    TAIL_BYTES,
    Ending,
    ending_of,
    last_error,
    progress_text,
)
from gpuwhy.collectors.log_formats.files import LogFile, logs_named
from gpuwhy.collectors.log_formats.lines import MAX_LINE
from gpuwhy.collectors.log_formats.parser import LogParser
from gpuwhy.collectors.log_formats.progress_scan import DivergenceScan
from gpuwhy.collectors.log_formats.stage import is_sign_off
from gpuwhy.collectors.stacks.core import crash_in, is_core
from gpuwhy.colour import wants_colour
from gpuwhy.daemon.cli.commands.timeline import KeptEvents, timeline
from gpuwhy.daemon.config.schema import load_config
from gpuwhy.daemon.outputs.report import Json, finding_json, pace_json
from gpuwhy.daemon.outputs.terminal import format_finding
from gpuwhy.diagnosis.postmortem import diagnose_log, unknown_error
from gpuwhy.diagnosis.rules.failures.loss import divergence_findings
from gpuwhy.errors import UserError
from gpuwhy.model.events import Event, UserPattern
from gpuwhy.model.findings import Finding
from gpuwhy.model.outcome import Outcome
from gpuwhy.text import byte_size, printable

PROGRESS_EVERY = 16 * 2**20  # bytes; or a second, if that comes first
MAX_FINDINGS_SHOWN = 10
MAX_ENDINGS_SHOWN = 3
_THOROUGH_PACES = 64  # files; further ranks print much the same, and there can be thousands
_ENDINGS = {  # the most telling first
    "unknown_error": "ends in an error that gpuwhy does not know",
    "known_error": "ends in errors",
    "finished": "shows that the job finished",
    "at_total": "stops at its last step: the job has finished, unless that ended only an epoch",
    "shut_down": "shows that a server was shut down",
    "cut_off": "stops without an error or a final message: the job is still running, hangs, or was "
    "killed",
    "empty": "is empty",
    "system_log": "is the system's, so it does not say how a job ended",
}
_AT_A_FULL_BAR = (
    "stops at a full progress bar: the job has finished, unless more work was to follow"
)
_AT_A_SIGN_OFF = (
    "stops short of the last step, and then has what a script prints however its job ends: the job "
    "was killed, or stopped early"
)
_WENT_ON = {  # by whether the timeline holds what is mostly a death
    False: " What the timeline shows did not end the job.",
    True: " But the timeline may show a death: the work that follows it may be a retry, or the "
    "script's next command.",
}
# As people name each rank's file, and as torchrun's --log-dir does.
_RANK_FILE = re.compile(
    r"(?<!node[_-])rank[_.-]?(\d{1,7})[^/]*$|/attempt_\d+/(\d{1,7})/std\w+\.log"
)
_JSON_FIELDS = [
    field.name for field in fields(Event) if field.name not in ("job_id", "port_holder")
]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files",
        nargs="+",
        metavar="FILE",
        help="one job's logs: text, .gz, a folder, or - for standard input; also its core file",
    )
    parser.add_argument("--json", action="store_true", help="print every event, and the findings")
    parser.add_argument("--config", metavar="FILE", help="also look for its logs.patterns")


def main(arguments: argparse.Namespace) -> int:
    patterns = load_config(arguments.config).logs.patterns if arguments.config else ()
    names = logs_named(arguments.files)

    kept = KeptEvents()
    damage: list[str] = []
    endings: list[Ending] = []
    diverged: list[Finding] = []
    # Events are written as they are found: a log can hold millions.
    opening = '{"events": ['
    for event in _events(names, patterns, damage, endings, diverged):
        kept.add(event)
        if arguments.json:
            record = {name: getattr(event, name) for name in _JSON_FIELDS}
            print(opening or ",", json.dumps(record, default=asdict), sep="\n", end="")
            opening = ""
    events = with_port_holders(kept.events())
    findings, outcome = diagnose_log(events, next(filter(None, (e.finish for e in endings)), None))
    findings += tuple(diverged[:1])
    if not findings and outcome.result == "running":
        findings = tuple(map(unknown_error, filter(None, map(last_error, endings))))[:1]
        outcome = Outcome("failed") if findings else outcome
    if arguments.json and not (damage and opening):
        listed = json.dumps([finding_json(finding) for finding in findings], indent=1)
        ends = json.dumps(list(map(_ending_json, endings)), indent=1)
        result = _result(outcome, endings)
        print(f'{opening}\n], "findings": {listed}, "endings": {ends}, "outcome": "{result}"}}')
    elif findings or not damage:  # no finding in what could not be read is no all-clear
        print(_report(events, findings, kept.left_out, endings, outcome))
    if damage:
        raise UserError("; ".join(damage))
    return int(any(finding.severity != "info" for finding in findings))


def _result(outcome: Outcome, endings: Sequence[Ending]) -> str:
    """With no exit status, the end of a first epoch and a kill would look the same."""
    unsure = outcome.result == "finished" and all(one.ending != "finished" for one in endings)
    return "unknown" if unsure or outcome.result == "running" else outcome.result


def _ending_json(ending: Ending) -> Json:
    progress = ending.pace and pace_json(ending.pace)
    return {name: getattr(ending, name) for name in ("file", "ending", "last_lines")} | {
        "progress": progress
    }


def _events(
    names: Sequence[str],
    patterns: Sequence[UserPattern],
    damage: list[str],
    endings: list[Ending],
    diverged: list[Finding],
) -> Iterator[Event]:
    """A file that breaks off is noted in `damage`, and what it held until then still counts."""
    paces = 0
    for name in names:
        if is_core(name):
            try:
                yield crash_in(name)
            except UserError as error:
                damage.append(str(error))
            continue
        log = LogFile(name)
        parser = LogParser(file=log.label, stream=name, patterns=patterns, count_lines=True)
        losses = DivergenceScan(patterns)
        tail, rank_file = bytearray(), _RANK_FILE.search(name) if len(names) > 1 else None
        try:
            for block in _with_progress(log):
                tail += block
                del tail[:-TAIL_BYTES]
                events = parser.feed(block)
                losses.feed(block)
                log.holds_events |= bool(events)
                yield from (_ranked(event, rank_file) for event in events)
        except UserError as error:
            damage.append(str(error))
        yield from (_ranked(event, rank_file) for event in parser.end())
        diverged += divergence_findings(losses.finish())
        endings.append(ending_of(log.label, bytes(tail), patterns, brief=paces >= _THOROUGH_PACES))
        paces += endings[-1].pace is not None
        if parser.overlong_lines and not damage:
            print(
                f"{printable(log.label)}: of {parser.overlong_lines} line(s) over "
                f"{MAX_LINE // 1024} KiB, only the start and the end were read",
                file=sys.stderr,
            )


def _ranked(event: Event, rank_file: re.Match[str] | None) -> Event:
    """A traceback with no prefix, in a file that is named for its rank."""
    if not rank_file or event.code not in ("exception", "crash") or event.reporting_ranks:
        return event
    if rank_file[1]:
        return replace(event, reporting_ranks=(int(rank_file[1]),))
    return replace(event, local_rank=int(rank_file[2]))


def _with_progress(log: LogFile) -> Iterator[bytes]:
    on_terminal, read, shown = sys.stderr.isatty(), 0, 0
    due = time.monotonic() + 1
    try:
        for block in log.blocks():
            yield block
            read += len(block)
            if on_terminal and (read - shown >= PROGRESS_EVERY or time.monotonic() >= due):
                shown, due, share = read, time.monotonic() + 1, log.share_read()
                amount = byte_size(read) + ("" if share is None else f", {share:.0%}")
                label = printable(os.path.basename(log.label), 40)
                print(f"\r\x1b[KReading {label}: {amount}", end="", file=sys.stderr, flush=True)
    finally:
        if shown:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)


def _report(
    events: Sequence[Event],
    findings: Sequence[Finding],
    left_out: int,
    endings: Sequence[Ending],
    outcome: Outcome,
) -> str:
    parts = []
    if rows := timeline(events, several_files=len(endings) != 1 or any(not e.line for e in events)):
        if left_out:
            rows.append(f"Counts leave out {left_out:,} repeats from the middle of the log.")
        parts.append("\n  ".join(["Timeline", *rows]))
    paces = [ending.pace for ending in endings if ending.pace]
    if paces:
        parts.append(progress_text(max(paces, key=lambda pace: pace.step or 0)))
    colour = wants_colour(sys.stdout)
    parts += [
        format_finding(finding, colour, ended_job=outcome.result == "failed" and at == 0)
        for at, finding in enumerate(findings[:MAX_FINDINGS_SHOWN])
    ]
    if len(findings) > MAX_FINDINGS_SHOWN:
        parts.append(f"{len(findings) - MAX_FINDINGS_SHOWN} more findings; --json lists them all.")
    if all(finding.cause == "unexplained_exit" for finding in findings):
        went_on = _WENT_ON[any(event.fatal for event in events)] if rows else ""
        parts += _without_a_cause(endings, said_nothing=not findings, went_on=went_on)
    return "\n\n".join(parts)


def _how_it_ends(ending: Ending) -> str:
    last = ending.last_lines[-3:] if ending.ending == "cut_off" else ()  # it may save after its bar
    pace, bars = ending.pace, [line for line in last if "%|" in line]
    short = pace and pace.total and (pace.step or 0) < pace.total
    if short and any(is_sign_off(line.lower()) for line in last):
        return _AT_A_SIGN_OFF
    return _AT_A_FULL_BAR if bars and "100%|" in bars[-1] else _ENDINGS[ending.ending]


def _without_a_cause(endings: Sequence[Ending], *, said_nothing: bool, went_on: str) -> list[str]:
    ordered = sorted(endings, key=lambda ending: list(_ENDINGS).index(ending.ending))
    parts = []
    if said_nothing:
        parts.append(f"No cause of a failure found.{went_on}")
    for ending in ordered[:MAX_ENDINGS_SHOWN]:
        log = printable(ending.file) if len(endings) > 1 else "The log"
        heading = f"{log} {_how_it_ends(ending)}{':' if ending.last_lines else '.'}"
        parts.append("\n  | ".join([heading, *ending.last_lines]))
    if len(ordered) > MAX_ENDINGS_SHOWN:
        parts.append(f"{len(ordered) - MAX_ENDINGS_SHOWN:,} more files; --json says how each ends.")
    if said_nothing and ordered and ordered[0].ending == "cut_off":
        parts.append(
            "A hang often prints nothing until its timeout: if the job is still there, run "
            "`gpuwhy doctor` on its node.\nA kill prints nothing either: if it is gone, run "
            "`sudo dmesg | gpuwhy scan -` there."
        )
    return parts
