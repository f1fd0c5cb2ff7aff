"""`gpuwhy scan`, as a person runs it."""

import argparse
import gzip
import json
import os
import pty
import re
import subprocess
import sys

import pytest

from gpuwhy.daemon.cli.commands import scan, timeline
from gpuwhy.errors import UserError
from tests.log_formats.support import CASES, EXPECTED, case, horovod_stall, parse, watchdog

COMMAND = [sys.executable, "-m", "gpuwhy", "scan"]
XID = "[{}.000000] NVRM: Xid (PCI:0000:4b:00): {}, pid=1\n"


@pytest.fixture
def run(capsys):
    def run(*files, as_json=False, config=None):
        code = scan.main(argparse.Namespace(files=[*map(str, files)], json=as_json, config=config))
        out = capsys.readouterr().out
        return code, json.loads(out) if as_json else out

    return run


@pytest.fixture
def write(tmp_path):
    def write(name, data):
        (tmp_path / name).write_bytes(data.encode() if isinstance(data, str) else data)
        return tmp_path / name

    return write


def test_every_case_gives_its_events_and_exit_code(run):
    for name, want in EXPECTED.items():
        code, result = run(CASES / f"{name}.log", as_json=True)
        missing = {rank for event in result["events"] for rank in event["missing_ranks"]}
        assert sorted(missing) == want["missing_ranks"], name
        assert code == int(want["stall"] or want["error"]), name
        assert run(CASES / f"{name}.log")[0] == code, name


def test_a_real_hang_points_to_the_rank_that_torchrun_does_not_blame(run):
    assert run(CASES / "real_nccl_hang.log", as_json=True)[1]["findings"][0]["ranks"] == [1]
    text = run(CASES / "real_nccl_hang.log")[1]
    assert "12-25 05:49:29  line 86" in text
    assert "probably for rank 1" in text


def test_gzip_on_standard_input():
    data = gzip.compress(horovod_stall(3).encode())
    done = subprocess.run([*COMMAND, "--json", "-"], input=data, capture_output=True, check=False)
    assert (done.returncode, done.stderr) == (1, b"")
    assert json.loads(done.stdout)["findings"][0]["ranks"] == [3]


def test_a_truncated_archive_is_reported_with_what_it_held(run, write, capsys):
    data = gzip.compress(horovod_stall(3).encode() + os.urandom(5000))
    with pytest.raises(UserError, match="cut short"):
        run(write("a.log.gz", data[:-2000]))
    assert "rank 3" in capsys.readouterr().out


def test_what_cannot_be_read_is_named(run, write, tmp_path):
    with pytest.raises(UserError, match=r"gone\.log: No such file"):
        run(tmp_path / "gone.log")
    with pytest.raises(UserError, match="no file named like a log"):
        run(tmp_path)
    with pytest.raises(UserError, match="zstdcat"):
        run(write("a.zst", b"\x28\xb5\x2f\xfd..."))


def test_an_empty_log(run, write):
    log = write("a.log", "")
    ending = {"file": str(log), "ending": "empty", "last_lines": [], "progress": None}
    answer = {"events": [], "findings": [], "endings": [ending], "outcome": "unknown"}
    assert run(log, as_json=True) == (0, answer)


def test_files_are_ordered_by_time(run, write):
    fault = case("pt_watchdog_cuda_error")
    _, result = run(write("0.log", watchdog(0)), write("2.log", fault), as_json=True)
    assert [finding["code"] for finding in result["findings"]] == ["job_error", "collective_stall"]


def test_a_file_name_cannot_drive_the_terminal(run, write):
    assert "\x1b" not in run(write("\x1b[2J.log", watchdog(0)), write("b.log", watchdog(1)))[1]


def test_patterns_from_the_configuration(run, write):
    config = write("c.yaml", "logs: {patterns: [{name: nan, kind: error, contains: is NaN}]}")
    log = write("a.log", "loss is NaN\n")
    assert (run(log)[0], run(log, config=str(config))[0]) == (0, 1)


def test_progress_shows_only_on_a_terminal(write):
    log = write("big.log", b"step 1 loss 2.0\n" * (scan.PROGRESS_EVERY // 8))
    ours, theirs = pty.openpty()
    with open(ours, "rb", 0) as terminal, open(theirs, "wb", 0) as stderr:
        subprocess.run([*COMMAND, log], stdout=subprocess.DEVNULL, stderr=stderr, check=True)
        assert re.search(rb"Reading big\.log: \d+ MiB, \d+%", terminal.read(4096))
    assert subprocess.run([*COMMAND, log], capture_output=True, check=True).stderr == b""


def test_a_flood_keeps_its_ends_and_the_rare_fault_between(monkeypatch):
    monkeypatch.setattr(timeline, "BATCH", 50)
    monkeypatch.setattr(timeline, "KEPT_AT_EACH_END", 10)
    kept = timeline.KeptEvents()
    for event in parse("".join(XID.format(n * 10, 79 if n == 400 else 13) for n in range(1000))):
        kept.add(event)
    assert [event.line for event in kept.events()] == [*range(1, 11), 401, *range(991, 1001)]
    assert kept.left_out == 979


def test_the_timeline_stays_short():
    events = parse(horovod_stall(0) * 5 + "".join(map(horovod_stall, range(1, 100))))
    rows = timeline.timeline(events, several_files=False)
    assert len(rows) == 13
    assert rows[0].endswith("rank 0 missing (5 times)")
    assert rows[8] == "… 88 more …"
    assert rows[-1].endswith("rank 99 missing")


STEPS = "".join(f"step {n} | loss 2.{n}\n" for n in range(9))
TRACEBACK = """Traceback (most recent call last):
  File "/srv/train.py", line 9, in <module>
    main()
KeyError: 'answer'
"""


@pytest.mark.parametrize(
    ("last", "ending", "words"),
    [
        ("Training completed.\nwandb: Synced 5 files\n", "finished", "the job finished"),
        ("step 9 | lo", "cut_off", "stops without"),
        ("an error, retrying\n" + STEPS, "cut_off", "stops without"),
        ("FATAL shard index is corrupt\n" + "bye\n" * 9, "unknown_error", "FATAL shard index"),
        ("login failed with password=QWERTY\n", "unknown_error", "password=***"),
    ],
)
def test_with_no_cause_it_says_how_the_log_ends(run, write, last, ending, words):
    log = write("a.log", STEPS + last)
    assert run(log, as_json=True)[1]["endings"][0]["ending"] == ending
    code, text = run(log)
    assert code == 0 and "No cause of a failure found" in text and words in text


def test_an_exit_with_no_cause_shows_the_last_lines(run, write):
    log = write("a.log", "no such split: dev\nsrun: error: oak-01: task 2: Exited with exit code 4")
    code, text = run(log)
    assert code == 1 and "Rank 2 exited with code 4" in text and "| no such split: dev" in text


@pytest.mark.parametrize("layout", ["rank{}.log", "none_4k/attempt_0/{}/stderr.log"])
def test_a_folder_is_one_job(run, tmp_path, layout):
    victim = TRACEBACK.replace("KeyError: 'answer'", case("gloo_connection_closed").decode())
    for rank in range(4):
        log = tmp_path / layout.format(rank)
        log.parent.mkdir(parents=True, exist_ok=True)
        log.write_text(STEPS + (TRACEBACK if rank == 2 else victim))
    (tmp_path / "stdout.log").write_text(STEPS)
    (tmp_path / "model.pt").write_bytes(b"PK\x03\x04")
    (tmp_path / "train.py").write_text("Fatal Python error: Segmentation fault")
    (finding,) = run(tmp_path, as_json=True)[1]["findings"]
    assert (finding["code"], finding["ranks"]) == ("job_failed", [2])
    assert finding["location"] == {"file": "/srv/train.py", "line": 9, "function": "<module>"}


@pytest.mark.parametrize(
    ("last", "status"),
    [("FATAL: the licence server refused us", 1), ("Mean Absolute Error: 0.3", 0)],
)
def test_an_unknown_error_at_the_end_is_no_all_clear(tmp_path, last, status):
    (log := tmp_path / "job.log").write_text(f"step 1 loss 2.0\n{last}\n")
    assert scan.main(argparse.Namespace(files=[str(log)], json=False, config=None)) == status


@pytest.mark.parametrize(("epoch", "sure"), [("", False), ("epoch 3/3 ", True)])
def test_a_last_step_may_be_an_epochs_where_none_is_named(run, write, epoch, sure):
    log = write("log", "".join(f"{epoch}step {n}/600 loss 0.5\n" for n in (598, 599, 600)))
    report, text = run(log, as_json=True)[1], " ".join(run(log)[1].split())
    said = report["outcome"], report["endings"][0]["ending"]
    assert said == (("finished", "finished") if sure else ("unknown", "at_total"))
    assert ("shows that the job finished" in text, "only an epoch" in text) == (sure, not sure)
