"""`gpuwhy scan`: the post-mortem of log files, on any machine."""

import argparse
import json
import os
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import fields

from gpuwhy.collectors.log_formats.files import LogFile, check_readable
from gpuwhy.collectors.log_formats.lines import MAX_LINE
from gpuwhy.collectors.log_formats.parser import LogParser
from gpuwhy.colour import wants_colour
from gpuwhy.daemon.cli.commands.timeline import KeptEvents, timeline
from gpuwhy.daemon.config.schema import load_config
from gpuwhy.daemon.outputs.report import finding_json
from gpuwhy.daemon.outputs.terminal import format_finding
from gpuwhy.diagnosis.postmortem import diagnose_events
from gpuwhy.errors import UserError
from gpuwhy.model.events import Event, UserPattern
from gpuwhy.model.findings import Finding
from gpuwhy.text import byte_size, printable

PROGRESS_EVERY = 16 * 2**20  # bytes; or a second, if that comes first
MAX_FINDINGS_SHOWN = 10
_JSON_FIELDS = [field.name for field in fields(Event) if field.name != "job_id"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files",
        nargs="+",
        metavar="FILE",
        help="one job's logs: text, .gz, or - for standard input",
    )
    parser.add_argument("--json", action="store_true", help="print every event, and the findings")
    parser.add_argument("--config", metavar="FILE", help="also look for its logs.patterns")


def main(arguments: argparse.Namespace) -> int:
    patterns = load_config(arguments.config).logs.patterns if arguments.config else ()
    names = list(dict.fromkeys(arguments.files))
    for name in names:
        check_readable(name)

    kept = KeptEvents()
    damage: list[str] = []
    # Events are written as they are found: a log can hold millions.
    opening = '{"events": ['
    for event in _events(names, patterns, damage):
        kept.add(event)
        if arguments.json:
            record = {name: getattr(event, name) for name in _JSON_FIELDS}
            print(opening or ",", json.dumps(record), sep="\n", end="")
            opening = ""
    events = kept.events()
    findings = diagnose_events(events)
    if arguments.json and not (damage and opening):
        listed = json.dumps([finding_json(finding) for finding in findings], indent=1)
        print(f'{opening}\n], "findings": {listed}}}')
    elif findings or not damage:  # no finding in what could not be read is no all-clear
        print(_report(events, findings, kept.left_out, several_files=len(names) > 1))
    if damage:
        raise UserError("; ".join(damage))
    return int(any(finding.severity != "info" for finding in findings))


def _events(
    names: Sequence[str], patterns: Sequence[UserPattern], damage: list[str]
) -> Iterator[Event]:
    """A file that breaks off is noted in `damage`, and what it held until then still counts."""
    for name in names:
        log = LogFile(name)
        parser = LogParser(file=log.label, stream=name, patterns=patterns, count_lines=True)
        try:
            for block in _with_progress(log):
                events = parser.feed(block)
                log.holds_events |= bool(events)
                yield from events
        except UserError as error:
            damage.append(str(error))
        yield from parser.finish()
        if parser.overlong_lines and not damage:
            print(
                f"{printable(log.label)}: of {parser.overlong_lines} line(s) over "
                f"{MAX_LINE // 1024} KiB, only the start and the end were read",
                file=sys.stderr,
            )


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
    events: Sequence[Event], findings: Sequence[Finding], left_out: int, *, several_files: bool
) -> str:
    rows = timeline(events, several_files=several_files)
    if not rows:
        return (
            "No stall or fault found.\n"
            "A hang often prints nothing until its timeout. "
            "If the job is still stuck, run `gpuwhy doctor` on its node."
        )
    if left_out:
        rows.append(f"Counts leave out {left_out:,} repeats from the middle of the log.")
    colour = wants_colour(sys.stdout)
    parts = ["\n  ".join(["Timeline", *rows])]
    parts += [format_finding(finding, colour) for finding in findings[:MAX_FINDINGS_SHOWN]]
    if len(findings) > MAX_FINDINGS_SHOWN:
        parts.append(f"{len(findings) - MAX_FINDINGS_SHOWN} more findings; --json lists them all.")
    return "\n\n".join(parts)
