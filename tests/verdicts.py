"""Holds every scene and recording to the findings that it gave when they were last frozen.

A test asserts what it is about. This catches what else a change does: another rank, line or cause,
or a page that comes earlier or later. `make verdicts` freezes them anew; read the diff.
"""

import json
from pathlib import Path

import pytest

from gpuwhy.diagnosis.engine import Engine

FILE = Path(__file__).parent / "data/verdicts.json"
_COVERED = ("tests/diagnosis/", "tests/network/test_findings.py", "tests/demo/test_stories.py")
_frozen = json.loads(FILE.read_text())
_seen = {}


def pytest_addoption(parser):
    parser.addoption("--freeze", action="store_true", help="rewrite tests/data/verdicts.json")


def pytest_sessionfinish(session):
    if session.config.getoption("freeze"):
        FILE.write_text(json.dumps(_seen, indent=0, sort_keys=True) + "\n")


def _verdict(finding):
    line = finding.location.place if finding.location else ""
    ranks = f"ranks {','.join(map(str, finding.ranks))}" if finding.ranks else ""
    return " ".join(filter(None, (finding.code, finding.severity, finding.cause, ranks, line)))


@pytest.fixture(autouse=True)
def frozen_verdicts(request, monkeypatch):
    name = request.node.nodeid
    if not name.startswith(_COVERED):
        yield
        return
    changes, shown, step = [], {}, Engine.step

    def noting(engine, snapshot):
        diagnosis = step(engine, snapshot)
        began, before = shown.get(engine, (snapshot.time, []))
        now = sorted(map(_verdict, diagnosis.findings))
        if now != before:
            changes.append(f"{snapshot.time - began:.0f} s: {'; '.join(now[:8]) or 'clear'}")
        shown[engine] = began, now
        return diagnosis

    monkeypatch.setattr(Engine, "step", noting)
    yield
    if request.config.getoption("freeze"):
        _seen.update({name: changes} if shown else {})
    elif name in _frozen:
        assert changes == _frozen[name], "if this is meant, run `make verdicts`"
