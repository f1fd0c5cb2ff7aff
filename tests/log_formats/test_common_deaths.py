"""The dull deaths of real jobs, each in several spellings, and the tables that know them."""

import argparse
import json
import os
import resource
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from gpuwhy.collectors.jobs.port_holder import with_port_holders
from gpuwhy.collectors.log_formats.exceptions import TABLE, meaning
from gpuwhy.collectors.log_formats.patterns import ROWS
from gpuwhy.daemon.cli.commands import scan
from gpuwhy.diagnosis.catalogue import FINDINGS, causes_with
from gpuwhy.diagnosis.outcome.reasons import REASONS
from gpuwhy.errors import UserError
from tests.log_formats.failures import place
from tests.log_formats.support import new_parser, parse

CASES = yaml.load(
    (Path(__file__).parents[1] / "data/common-deaths.yaml").read_text(), yaml.CSafeLoader
)
TOP = (
    'Traceback (most recent call last):\n  File "/srv/train.py", line 40, in <module>\n    main()\n'
)


def text_of(case):
    """With `times`, the parts that hold `{n}` are repeated, counting from 1."""
    parts = [case.get("log"), case.get("raises") and TOP + case["raises"], case.get("then")]
    counts = range(1, case.get("times", 0) + 1)
    if counts:
        repeated = 2 if "raises" in case or "{n" not in parts[0] else 0
        parts[repeated] = "".join(parts[repeated].format(n=n) for n in counts)
    return "".join(part.removesuffix("\n") + "\n" for part in parts if part)


@pytest.fixture
def run(tmp_path, capsys):
    def run(text, *more, as_json=True):
        (log := tmp_path / "job.log").write_text(text)
        scan.main(argparse.Namespace(files=[str(log), *map(str, more)], json=as_json, config=None))
        out = capsys.readouterr().out
        return json.loads(out) if as_json else " ".join(out.split())

    return run


@pytest.mark.parametrize("case", CASES, ids=lambda case: (case.get("raises") or case["log"])[:40])
def test_case(case, run):
    answer = run(text_of(case))
    findings = answer["findings"]
    assert (
        [one["cause_code"] for one in findings] == [case["cause"]]
        if "cause" in case
        else not findings
    )
    assert answer["outcome"] == case.get("outcome", "failed" if findings else "unknown")
    assert answer["endings"][0]["ending"] == case.get("ending", answer["endings"][0]["ending"])
    assert case.get("says", "") in run(text_of(case), as_json=False)
    for finding in findings:
        assert finding["cause_code"] in FINDINGS[finding["code"]].causes
        assert place(finding) == case.get("line", "train.py:40" if "raises" in case else None)
        assert finding["retry"] == case.get("retry", finding["retry"])
        assert finding["ranks"] == case.get("ranks", finding["ranks"])
        assert (finding["severity"] == "info") == (answer["outcome"] == "cancelled")


@pytest.mark.parametrize(
    "label", [" 3: ", "[default0]:", "2026-03-01T10:00:00.123456789Z ", "trainer-1  | "]
)
def test_a_launchers_label_changes_no_verdict(label, run):
    def verdict(text):
        answer = run(text)
        return answer["outcome"], [one["cause_code"] for one in answer["findings"]]

    for text in (text_of(case) for case in CASES if "times" not in case):
        labelled = "".join(label + line for line in text.splitlines(keepends=True))
        assert verdict(labelled) == verdict(text), labelled


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.example[:40])
def test_each_row_reads_its_example(row):
    parser = new_parser()
    if row.follows:
        parser.feed(b"Killed\n")
    if row.only_after:
        assert parse(row.example) == []
        parser.feed(next(f"{r.example}\n" for r in ROWS if r.marks == row.only_after).encode())
    events = parse(f"{row.example}\n", parser=parser)
    if row.event:
        event = events[0]
        assert (event.kind, event.library, event.code) == row.gives[:3]
        assert row.gives[3] in ("", event.detail)
        assert row.mistake in ("", event.mistake)
    elif row.marks:
        later = next(r for r in ROWS if row.marks in (*r.not_after, r.only_after)).example
        assert events == [] and bool(parse(f"{later}\n", parser=parser)) != bool(parse(later))
    else:
        assert events == [] and parser.ordinary_bytes == 0


@pytest.mark.parametrize("section", TABLE)
def test_each_exceptions_example_means_what_its_row_says(section):
    known = causes_with("mistake") if section == "mistakes" else REASONS
    for name, rows in TABLE[section].items():
        assert name in known
        assert [meaning(section, example) for _, example in rows] == [name] * len(rows)


@pytest.fixture
def taken_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        yield port, f"{TOP}OSError: cannot bind to 127.0.0.1:{port}: Address already in use\n"


def test_it_says_who_holds_the_port(run, taken_port):
    port, log = taken_port
    assert f"port {port} is now held by PID {os.getpid()} (" in run(log, as_json=False)


def test_another_users_process_is_not_named(taken_port):
    (event,) = with_port_holders(parse(taken_port[1]), owners={"": os.getuid() + 1})
    assert event.port_holder.user and (event.port_holder.pid, event.port_holder.program) == (
        None,
        "",
    )


def test_a_core_file_gives_the_line(run, tmp_path):
    script = "import ctypes\n\ndef gather():\n    ctypes.string_at(0)\n\ngather()\n"
    (tmp_path / "ops.py").write_text(script)
    most = resource.getrlimit(resource.RLIMIT_CORE)[1]
    subprocess.run(
        [sys.executable, "ops.py"],
        cwd=tmp_path,
        check=False,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CORE, (most, most)),
    )
    if not (core := next(tmp_path.glob("core*"), None)):
        pytest.skip("this system writes its core files elsewhere")
    log = "failed (exitcode: -11) local_rank: 2 (pid: 4102) of binary: python\n"
    (finding,) = run(log, core)["findings"]
    assert (finding["cause_code"], finding["ranks"], place(finding)) == ("crash", [2], "ops.py:4")
    os.truncate(core, 20_000)
    with pytest.raises(UserError, match="it must be whole"):
        run(log, core)
