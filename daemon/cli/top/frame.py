"""One screen of `top`: its title, the findings, the GPUs, the jobs, and what was left out."""

import time
from collections.abc import Iterator

from rich.cells import cell_len
from rich.console import Console
from rich.segment import Segment
from rich.style import Style
from rich.table import Table
from rich.text import Text

from gpuwhy.daemon.cli.top.findings import findings, notes, verdict, waits
from gpuwhy.daemon.cli.top.layout import DETAILS, Line, Need, Part, fit, lines, plain
from gpuwhy.daemon.cli.top.tables import gpu_parts, job_parts, model
from gpuwhy.daemon.cli.top.view import View
from gpuwhy.text import capitalized, duration

_ASCII = {"…": "~", "■": "#", "·": ".", "°": " ", "←": "<", "─": "-", "│": "|"}
_ASCII |= dict.fromkeys("┌├└", "+")


def frame(console: Console, view: View, height: int | None = None) -> list[Line]:
    """Without a height, nothing is left out."""
    sections = [
        [*verdict(console, view), *findings(console, view, height), *waits(console, view)],
        list(gpu_parts(console, view)),
        list(job_parts(console, view, height)),
        list(notes(console, view)),
    ]
    parts = []
    for n, section in enumerate(filter(None, sections)):
        parts += [Part([[]], Need.GAP if n else Need.NOTES), *section]
    if not view.live:
        for part in parts:
            part.lines = [_faded(line) for line in part.lines]
    parts = [*_title(console, view), *parts]
    if height is None:
        return [line for part in parts for line in part.lines]
    for reserved in (1, 2, 3):
        shown, missing = fit(parts, console.width, max(height - reserved, 1))
        if len(footer := _footer(console, missing)) <= reserved:
            break
    return [*shown, *[[]] * (height - len(shown) - len(footer)), *footer][:height]


def _title(console: Console, view: View) -> Iterator[Part]:
    status = view.status
    clock = time.strftime("%H:%M:%S", time.localtime(status["time"]))
    source = "from the agent" if view.from_agent else "by itself"
    models = set(map(model, status["gpus"]))
    if view.hub:
        counts = {"node": status["coverage"]["node_count"], "job": status["job_count"]}
        source = f"from {view.hub}"
        about = [f"{n} {noun}{'s' * (n != 1)}" for noun, n in counts.items()]
    else:
        about = [
            "" if status["simulated"] else status["hostname"],
            f"{len(status['gpus'])} x {min(models)}" if len(models) == 1 else "",
        ]
    if console.width >= 100 and status["driver"]["version"]:
        about.append(f"driver {status['driver']['version']}")
    left = Text.assemble(("gpuwhy top", "bold"), "  ", plain("  ".join(filter(None, about))))
    if status["simulated"]:
        left = Text.assemble(("SIMULATED", "bold reverse magenta"), " ", left)
    right = Text(f"  {source}, {clock}")
    grid = Table.grid(expand=True)
    grid.add_column(no_wrap=True, ratio=1)
    grid.add_column(no_wrap=True)
    grid.add_row(left, right)
    yield Part(lines(console, grid), Need.TITLE)
    if not view.live:
        why = view.trouble or "it has stopped reading the node"
        text = f" All below is {duration(view.age)} old. "
        if view.hub:
            text += f"{capitalized(view.trouble or 'the hub has stopped judging')}."
        else:
            text += f"Waiting for the agent: {why}." if view.from_agent else f"This command: {why}."
        banner = Text.assemble(("NOT LIVE", "bold reverse red"), plain(text, "bold red"))
        yield Part(lines(console, banner), Need.TITLE, DETAILS, most=2)


def _footer(console: Console, missing: list[str]) -> list[Line]:
    text = f"Not shown: {', '.join(missing)} (--once shows all). " if missing else ""
    return lines(console, Text.assemble(text, ("q quits", "dim")))


def _faded(line: Line) -> Line:
    return [Segment(segment.text, Style(dim=True)) for segment in line]


def in_ascii(line: Line) -> Line:
    """Each character keeps its width, so that the columns hold."""

    def spelt(text: str) -> str:
        return "".join(c if c.isascii() else _ASCII.get(c, "?" * cell_len(c)) for c in text)

    return [Segment(spelt(segment.text), segment.style) for segment in line]
