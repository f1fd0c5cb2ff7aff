"""The files that ship in the package: the status page, and the runbooks as HTML."""

import os
import re
from functools import cache
from html import escape
from pathlib import Path
from typing import NamedTuple

from gpuwhy import deploy

_STATIC = Path(__file__).parent / "static"
_RUNBOOKS = Path(deploy.__file__).parent / "prometheus" / "runbooks"
_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


class Page(NamedTuple):
    """A file, ready to be served."""

    text: str
    content_type: str


def page(path: str) -> Page | None:
    """A name is only ever looked up in a listing, never joined to a folder unchecked."""
    folder, _, name = path.rpartition("/")
    if path == "/":
        return _static("index.html")
    if folder == "/static" and name in _names(_STATIC) and Path(name).suffix in _TYPES:
        return _static(name)
    if path == "/runbooks/":
        return _runbook_index()
    if folder == "/runbooks" and (file := name.removesuffix(".md") + ".md") in _names(_RUNBOOKS):
        return _runbook(file)
    return None


@cache
def _names(folder: Path) -> list[str]:
    return sorted(os.listdir(folder))


@cache
def _static(name: str) -> Page:
    file = _STATIC / name
    return Page(file.read_text("utf-8"), _TYPES.get(file.suffix, "text/html"))


@cache
def _runbook(name: str) -> Page:
    return _rendered(_markdown(name))


@cache
def _runbook_index() -> Page:
    names = [name.removesuffix(".md") for name in _names(_RUNBOOKS) if name.endswith(".md")]
    rows = [f"| [`{name}`]({name}) | {_title(_markdown(name + '.md'))} |" for name in names]
    return _rendered("\n".join(["# Runbooks", "", "| Code | Title |", "|---|---|", *rows]))


def _markdown(name: str) -> str:
    return (_RUNBOOKS / name).read_text("utf-8")


def _title(markdown: str) -> str:
    heading = re.search(r"^# (.+)", markdown, re.MULTILINE)
    return heading[1] if heading else "Runbook"


def _rendered(markdown: str) -> Page:
    from markdown_it import MarkdownIt  # most agents never show a runbook

    body = MarkdownIt("commonmark", {"html": False}).enable("table").render(markdown)
    template = (_STATIC / "runbook.html").read_text("utf-8")
    return Page(template.format(title=escape(_title(markdown)), body=body), "text/html")
