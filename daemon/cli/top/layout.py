"""Fits a frame's parts into the terminal, the most needed first, and names those left out."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum, auto

from rich.console import Console, RenderableType
from rich.segment import Segment
from rich.text import Text

from gpuwhy.text import printable

Line = list[Segment]
COLOURS = {"critical": "red", "warning": "yellow", "info": "blue"}
DETAILS = "details"
_LONGEST_TEXT = 2000
_WIDEST_TEXT = 140


class Need(IntEnum):
    """The order in which parts get room."""

    TITLE = auto()
    VERDICT = auto()  # or the worst finding
    FIRST_FINDING = auto()  # where it is, whose problem, and what to do
    FIRST_JOB = auto()
    FIRST_GPUS = auto()
    FIRST_UNCHECKED = auto()
    FINDINGS = auto()
    FIRST_WAITS = auto()  # who waits for whom, in the worst finding
    GPUS = auto()
    FIRST_JOBS = auto()
    GAP = auto()
    JOBS = auto()
    LOSSES = auto()  # where the other jobs lose time
    REMEDIES = auto()
    MIG = auto()
    UNCHECKED = auto()
    CAUSES = auto()
    NOTES = auto()
    EVIDENCE = auto()


@dataclass(eq=False)
class Part:
    """Lines that are shown together."""

    lines: list[Line]
    need: Need
    noun: str = ""  # what to call it when it is left out
    parent: "Part | None" = None  # it makes no sense without that one
    most: int | None = None  # lines that it gets at first; it may be cut


def plain(text: str, style: str = "") -> Text:
    """Never markup, and never a control character."""
    return Text.assemble((printable(text, _LONGEST_TEXT), style))


def lines(console: Console, drawn: RenderableType) -> list[Line]:
    return console.render_lines(drawn, pad=False)


def labelled(console: Console, label: Text, text: Text, indent: Text | None = None) -> list[Line]:
    """`text`, wrapped in a column to the right of `label`. `indent` goes before its later lines."""
    indent = indent or Text(" " * label.cell_len)
    width = max(min(console.width, _WIDEST_TEXT) - max(label.cell_len, indent.cell_len), 1)
    wrapped = [(indent if n else label) + line for n, line in enumerate(text.wrap(console, width))]
    return [
        Segment.adjust_line_length(list(line.render(console)), console.width, pad=False)
        for line in wrapped
    ]


def fit(parts: Sequence[Part], width: int, height: int) -> tuple[list[Line], list[str]]:
    """The lines that fit, in the parts' order, and what was left out."""
    given: dict[Part, int] = {}
    closed: set[tuple[Need, str]] = set()  # so that a short part does not overtake a long one
    by_need = sorted(parts, key=lambda part: part.need)
    for part in by_need:
        if part.need >= Need.JOBS:
            _lengthen(given, height)
        if part in given or (part.need, part.noun) in closed:
            continue
        parent = part.parent if part.parent not in given else None
        if parent and parent.noun:
            continue  # a heading comes with its first row, but nothing brings in a finding
        room = height - sum(given.values()) - len(parent.lines if parent else ())
        size = min(len(part.lines), part.most, max(room, 1)) if part.most else len(part.lines)
        if size <= room:
            given |= {part: size} | ({parent: len(parent.lines)} if parent else {})
        else:
            closed.add((part.need, part.noun))
    _lengthen(given, height)
    shown: list[Line] = []
    missing: Counter[str] = Counter()
    for part in parts:
        size = given.get(part, 0)
        shown += part.lines[:size]
        if 0 < size < len(part.lines):
            shown[-1] = _cut(shown[-1], width)
        if size < len(part.lines) and part.noun:
            missing[DETAILS if size else part.noun] += 1
    details = [DETAILS] * bool(missing.pop(DETAILS, 0))
    return shown, [*(f"{n} {noun}{'s' * (n > 1)}" for noun, n in missing.items()), *details]


def _lengthen(given: dict[Part, int], height: int) -> None:
    for part, size in given.items():
        if size < len(part.lines):
            given[part] = min(len(part.lines), size + height - sum(given.values()))


def _cut(line: Line, width: int) -> Line:
    return [*Segment.adjust_line_length(line, width - 1, pad=False), Segment("…")]
