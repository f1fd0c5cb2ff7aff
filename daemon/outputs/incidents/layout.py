"""The pieces that a report's text is set from."""

import time
from collections.abc import Sequence

from gpuwhy.daemon.outputs.report import Json
from gpuwhy.daemon.outputs.terminal import paragraph
from gpuwhy.text import duration, printable


def table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    """Without the columns that are empty."""
    columns = [list(map(printable, c)) for c in zip(headings, *rows, strict=True) if any(c[1:])]
    padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in columns]
    return [f"  {'  '.join(row)}".rstrip() for row in zip(*padded, strict=True)]


def moment(unix_time: float) -> str:
    return time.strftime("%b %d %H:%M:%S", time.localtime(unix_time))


def hours(count: float) -> str:
    return f"{count:.1f}" if count >= 1 else f"{count:.2g}" if count >= 0.0001 else "0"


def began(record: Json) -> str:
    """Of an incident or a job."""
    return "before " * bool(record.get("found_at_start")) + moment(record["since"])


def goes_on(record: Json) -> bool:
    """As far as is known. A dead job's incident stays open for a while, though it is over."""
    return record["until"] is None and not (record.get("job_ended") or record["interrupted"])


def length(record: Json) -> str:
    unsure = bool(record["interrupted"] or record.get("found_at_start"))
    text = "at least " * unsure + duration(record["last_seen"] - record["since"])
    return text + " so far" * goes_on(record)


def line(text: str) -> str:
    return paragraph(text, "  ", "  ")


def sections(*parts: Sequence[str]) -> str:
    return "\n\n".join("\n".join(lines) for lines in parts if lines)
