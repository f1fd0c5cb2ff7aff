"""Findings and text for a person at a terminal."""

import shutil
import sys
import textwrap
from collections.abc import Sequence

from gpuwhy.colour import wants_colour
from gpuwhy.daemon.outputs.report import Json, finding_json
from gpuwhy.model.findings import Finding
from gpuwhy.text import agreeing, capitalized, named, printable

_COLOURS = {"critical": "1;31", "warning": "1;33", "info": "1;34"}
_WIDEST, _NARROWEST = 100, 40
_LONGEST_TEXT = 2000


def format_finding(finding: Finding, colour: bool) -> str:
    return format_finding_json(finding_json(finding), colour)


def format_finding_json(finding: Json, colour: bool) -> str:
    """As `format_finding`, for a finding that came from a running agent."""
    severity = printable(finding["severity"])
    label = severity.upper()
    if colour:
        label = f"\033[{_COLOURS.get(severity, '1')}m{label}\033[0m"
    job = f"  job {finding['job_id']}" if finding["job_id"] else ""
    lines = [f"{label}  {printable(finding['code'] + job)}", _wrapped("", finding["summary"])]
    lines += [_wrapped("- ", line) for line in finding["evidence"]]
    lines += [_wrapped("Why:  ", finding["cause"]), _wrapped("Next: ", finding["remedy"])]
    return "\n".join(lines)


def heading(text: str) -> str:
    text = printable(text)
    return f"\033[1m{text}\033[0m" if wants_colour(sys.stdout) else text


def paragraph(text: str, first: str = "", rest: str = "") -> str:
    """`first` goes before the first line, and `rest` before the others."""
    return textwrap.fill(
        printable(text, _LONGEST_TEXT),
        max(min(shutil.get_terminal_size((_WIDEST, 0)).columns, _WIDEST), _NARROWEST),
        initial_indent=first,
        subsequent_indent=rest,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _wrapped(label: str, text: str) -> str:
    return paragraph(text, f"  {label}", " " * (2 + len(label)))


def format_stacks(groups: Sequence[Json], location: Json | None = None) -> str:
    """Groups of like stacks, innermost frame first, with the line to read marked."""
    lines = []
    for group in groups:
        who = named("PID", group["pids"])
        if group["ranks"]:
            child = "a child of " if group.get("child") else ""
            who = f"{child}{named('rank', group['ranks'])} ({who})"
        doing = "waits for other ranks" if group["waiting"] else group.get("doing", "")
        lines.append(
            paragraph(
                capitalized(f"{who} {agreeing(len(group['pids']), doing) if doing else ''}"),
                "  ",
                "    ",
            )
        )
        for frame in group["frames"]:
            mark = ">" if frame == group.get("location", location) else " "
            lines.append(
                printable(f"  {mark} {frame['file']}:{frame['line']} {frame['function']}", 400)
            )
    return "\n".join(lines)
