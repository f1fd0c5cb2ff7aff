"""The files that ship in the package: the status page, and the runbooks as HTML."""

import os
import re
from functools import cache
from pathlib import Path

from gpuwhy import deploy
from gpuwhy.daemon.outputs.web.response import HTML, Response

_STATIC = Path(__file__).parent / "static"
_RUNBOOKS = Path(deploy.__file__).parent / "prometheus" / "runbooks"
_TYPES = {
    ".css": "text/css; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".svg": "image/svg+xml",
}


def page(path: str) -> Response | None:
    """A name is only ever looked up in a listing, never joined to a folder unchecked."""
    folder, _, name = path.rpartition("/")
    if path == "/":
        return _static("index.html")
    if folder == "/static" and name in _names(_STATIC) and Path(name).suffix in _TYPES:
        return _static(name)
    if path == "/runbooks":
        return Response(b"", status=308, headers={"Location": "runbooks/"})
    if path == "/runbooks/":
        return _runbook_index()
    if folder == "/runbooks" and (file := name.removesuffix(".md") + ".md") in _names(_RUNBOOKS):
        return _runbook(file)
    return None


@cache
def _names(folder: Path) -> list[str]:
    return sorted(os.listdir(folder))


@cache
def _static(name: str) -> Response:
    file = _STATIC / name
    return Response(file.read_bytes(), _TYPES.get(file.suffix, HTML))


@cache
def _runbook(name: str) -> Response:
    return _rendered(_markdown(name))


@cache
def _runbook_index() -> Response:
    names = [name.removesuffix(".md") for name in _names(_RUNBOOKS) if name.endswith(".md")]
    rows = [f"| [`{name}`]({name}) | {_title(_markdown(name + '.md'))} |" for name in names]
    return _rendered("\n".join(["# Runbooks", "", "| Code | Title |", "|---|---|", *rows]))


def _markdown(name: str) -> str:
    return (_RUNBOOKS / name).read_text("utf-8")


def _title(markdown: str) -> str:
    heading = re.search(r"^# (.+)", markdown, re.MULTILINE)
    return heading[1] if heading else "Runbook"


def _rendered(markdown: str) -> Response:
    from html import escape

    from markdown_it import MarkdownIt

    body = MarkdownIt("commonmark", {"html": False}).enable("table").render(markdown)
    template = (_STATIC / "runbook.html").read_text("utf-8")
    return Response(template.format(title=escape(_title(markdown)), body=body).encode(), HTML)
