"""The logs of jobs that died, or only look so, and what `scan` must say of each."""

import json
from pathlib import Path

from gpuwhy.collectors.log_formats.ending import TAIL_BYTES, ending_of
from gpuwhy.daemon.cli.commands.timeline import KeptEvents
from gpuwhy.daemon.outputs.report import finding_json
from gpuwhy.diagnosis.postmortem import diagnose_log
from tests.log_formats.support import new_parser

FAILURES = Path(__file__).parent.parent / "data/failure-cases"
ANSWERS = json.loads((FAILURES / "expected.json").read_text())


def failure_case(name):
    return (FAILURES / f"{name}.log").read_text()


def scanned(text):
    """The findings above info, as JSON."""
    data, parser, kept = text.encode(), new_parser(), KeptEvents()
    for event in parser.feed(data) + parser.end():
        kept.add(event)
    findings, _ = diagnose_log(kept.events(), ending_of("", data[-TAIL_BYTES:]).finish)
    return [finding_json(finding) for finding in findings if finding.severity != "info"]


def place(finding):
    location = finding["location"]
    return location and f"{Path(location['file']).name}:{location['line']}"


def listed(value):
    return [value] if isinstance(value, str) else value


def assert_judged(findings, want):
    """The first words must be in the summary or the cause; later ones may be in the evidence."""
    if want is None:
        assert findings == []
        return
    first = findings[0]
    text = f"{first['summary']} {first['cause']} {first['remedy'] * want.get('advice', False)}"
    for words in want["says"]:
        assert any(word.lower() in text.lower() for word in listed(words)), (words, text)
        text += " ".join(first["evidence"])
    assert first["blame"] in listed(want["blame"])
    assert first["ranks"] == want.get("ranks", first["ranks"])
    assert place(first) == want.get("line", place(first))
    assert len(findings) == 1
