"""Findings and text for a person at a terminal."""

import re
import shutil
import sys
import textwrap
from collections.abc import Sequence

from gpuwhy.colour import wants_colour
from gpuwhy.daemon.outputs.clock import moment
from gpuwhy.daemon.outputs.report import Json, finding_json
from gpuwhy.model.findings import Finding
from gpuwhy.model.stacks import Frame, own_frame
from gpuwhy.text import agreeing, capitalized, named, on_nodes, printable

_COLOURS = {"critical": "1;31", "warning": "1;33", "info": "1;34"}
_WIDEST, _NARROWEST = 100, 40
_LONGEST_TEXT = 2000
_COMMAND = re.compile("`[^`]*`")
_MOST_GROUPS = 3  # of a finding's stacks
_DEATHS = ("job_failed", "job_error")
_RETRY = {
    "same": "  Retry: running it again as it is may help.",
    "elsewhere": "  Retry: running it again may help, on another node.",
    "no": "  Retry: running it again will not help until that is done.",
}


def format_finding(finding: Finding, colour: bool, *, ended_job: bool = False) -> str:
    """`ended_job`: the job died of it, as it can of a timeout."""
    return format_finding_json(finding_json(finding), colour, ended_job=ended_job)


def format_finding_json(finding: Json, colour: bool, *, ended_job: bool = False) -> str:
    """As `format_finding`, for a finding that came from a running agent."""
    severity = printable(finding["severity"])
    label = severity.upper()
    if colour:
        label = f"\033[{_COLOURS.get(severity, '1')}m{label}\033[0m"
    job = f"  job {finding['job_id']}" if finding["job_id"] else ""
    node = f"  node {name}" if (name := finding.get("shown_node")) else ""
    blame = f"  blame: {finding['blame']}" if finding["blame"] != "unknown" else ""
    muted = f"  muted until {moment(end)}" if (end := finding["muted_until"]) else ""
    lines = [
        f"{label}  {printable(finding['code'] + job + node + blame + muted)}",
        _wrapped("", finding["summary"]),
    ]
    lines += [_wrapped("- ", line) for line in finding["evidence"]]
    if location := finding["location"]:
        lines.append(_wrapped("Line: ", "{file}:{line} {function}".format_map(location)))
    lines += _short_stacks(finding["stacks"], location)
    lines += [_wrapped("Why:  ", finding["cause"]), _wrapped("Next: ", finding["remedy"])]
    if (ended_job or finding["code"] in _DEATHS) and finding["severity"] != "info":
        lines.append(_RETRY.get(finding.get("retry", ""), ""))
    return "\n".join(filter(None, lines))


def heading(text: str) -> str:
    text = printable(text)
    return f"\033[1m{text}\033[0m" if wants_colour(sys.stdout) else text


def paragraph(text: str, first: str = "", rest: str = "") -> str:
    """`first` goes before the first line, and `rest` before the others.

    A command stays on one line, so that it can be pasted.
    """
    return textwrap.fill(
        _COMMAND.sub(lambda found: found[0].replace(" ", "\0"), printable(text, _LONGEST_TEXT)),
        max(min(shutil.get_terminal_size((_WIDEST, 0)).columns, _WIDEST), _NARROWEST),
        initial_indent=first,
        subsequent_indent=rest,
        break_long_words=False,
        break_on_hyphens=False,
    ).replace("\0", " ")


def _wrapped(label: str, text: str) -> str:
    return paragraph(text, f"  {label}", " " * (2 + len(label)))


def _short_stacks(groups: Sequence[Json], location: Json | None) -> list[str]:
    """A line a group: its innermost frame, and the next of the user's own or else its caller."""
    lines, marked = [], location and Frame(**location)
    for group in groups[:_MOST_GROUPS]:
        frames = [Frame(**frame) for frame in group["frames"]]
        own = own_frame(frames)
        second = (own and frames.index(own)) or 1
        shown = [
            f"{'> ' * (frame == marked)}{frame.place} {frame.function}"
            for index, frame in enumerate(frames)
            if index in (0, second)
        ]
        pids = _pids(group)
        who = _ranks(group) if group["ranks"] else pids or "a process"
        if group["waiting"]:
            who += ", waiting"
        elif group["ranks"] and pids:
            who += f", {pids}"
        calls = (" ← " if second == 1 else " ← … ← ").join(shown)
        lines.append(paragraph(f"{who}: {calls}", " " * 4, " " * 6))
    if len(groups) > _MOST_GROUPS:
        lines.append(f"    … and {len(groups) - _MOST_GROUPS} more; --json lists them")
    return ["  Stacks, innermost call first:", *lines] if lines else []


def _ranks(group: Json) -> str:
    return f"{'a child of ' * group.get('child', False)}{named('rank', group['ranks'])}"


def _pids(group: Json) -> str:
    """They mean nothing across nodes, and the public view has only negative stand-ins."""
    pids = [pid for pid in group["pids"] if pid > 0]
    return named("PID", pids) if pids and len(group.get("nodes", ())) < 2 else ""


def format_stacks(groups: Sequence[Json], location: Json | None = None) -> str:
    """Groups of like stacks, innermost frame first, with the line to read marked."""
    lines = []
    for group in groups:
        pids, nodes = _pids(group), on_nodes(group.get("nodes", ()))
        who, count = (pids or "a process") + nodes, len(group["pids"] or group["ranks"])
        if group["ranks"]:
            who = f"{_ranks(group)}{nodes}{pids and f' ({pids})'}"
        doing = "waits for other ranks" if group["waiting"] else group.get("doing", "")
        lines.append(
            paragraph(
                capitalized(f"{who} {agreeing(count, doing) if doing else ''}"),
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
