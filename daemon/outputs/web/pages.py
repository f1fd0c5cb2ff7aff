"""The files that ship in the package: the status page, and the runbooks as HTML."""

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


def page(path: str, on_hub: bool = False) -> Page | None:
    """A path is only ever looked up in a listing, never joined to a folder."""
    file = _STATIC / "hub.html" if on_hub and path == "/" else _files().get(path)
    return _load(file) if file else None


@cache
def _files() -> dict[str, Path]:
    static = {f"/static/{file.name}": file for file in _STATIC.iterdir() if file.suffix in _TYPES}
    runbooks = {f"/runbooks/{n}": f for f in _RUNBOOKS.glob("*.md") for n in (f.stem, f.name)}
    return {"/": _STATIC / "index.html", "/runbooks/": _RUNBOOKS, **static, **runbooks}


@cache
def _load(file: Path) -> Page:
    if file == _RUNBOOKS:
        titles = {one.stem: _title(one.read_text("utf-8")) for one in sorted(file.glob("*.md"))}
        rows = [f"| [`{name}`]({name}) | {title} |" for name, title in titles.items()]
        return _rendered("\n".join(["# Runbooks", "", "| Code | Title |", "|---|---|", *rows]))
    text = file.read_text("utf-8")
    if file.suffix == ".md":
        return _rendered(text)
    return Page(text, _TYPES.get(file.suffix, "text/html"))


def _title(markdown: str) -> str:
    heading = re.search(r"^# (.+)", markdown, re.MULTILINE)
    return heading[1] if heading else "Runbook"


def _rendered(markdown: str) -> Page:
    from markdown_it import MarkdownIt  # most agents never show a runbook

    body = MarkdownIt("commonmark", {"html": False}).enable("table").render(markdown)
    template = (_STATIC / "runbook.html").read_text("utf-8")
    return Page(template.format(title=escape(_title(markdown)), body=body), "text/html")
