"""`gpuwhy profile` on real processes, with the real py-spy and the stand-in driver."""

import json
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from tests.rig.node import H100, TRAINING, Node, executable, until
from tests.stacks.support import ranks

SOURCE = Path(__file__).with_name("wasteful.py").read_text().replace("\\033", "\033")
LINE = next(n for n, text in enumerate(SOURCE.split("\n"), 1) if "the wasteful line" in text)


@contextmanager
def wasteful(folder, case=""):
    """Saved as Windows saves it."""
    script = folder / "train.py"
    script.write_bytes(SOURCE.replace("\n", "\r\n").encode("utf-8-sig"))
    os.utime(script, (1e9, 1e9))
    with ranks(case, script=script) as (node, (process,)):
        node.load([0], replace(TRAINING, util=40, sm_active=35))
        until("it trains", (node.dir / "ready").exists)
        yield node, process


def profile(node, *words):
    (config := node.dir / "profile.yaml").write_text("{}")
    command = [executable(), "profile", "--config", config, "--for", "3s", *map(str, words)]
    return subprocess.run(command, env=node.env, capture_output=True, text=True, check=False)


@pytest.mark.slow
@pytest.mark.parametrize("case", ["", "prefetches"])
def test_json_names_the_line_and_holds_no_source(tmp_path, case):
    with wasteful(tmp_path, case) as (node, process):
        done = profile(node, process.pid, "--json")
    (found,) = json.loads(done.stdout)["jobs"]
    assert (found["lines"][0]["line"], found["lines"][0]["function"]) == (LINE, "log_statistics")
    assert found["shares"]["gpu"] == pytest.approx(0.4) and found["best_speedup"] == 2.5
    assert sum(found["shares"].values()) == pytest.approx(1, abs=0.01)
    assert "wasteful line" not in done.stdout and done.returncode == 0


def test_the_verdict_comes_first_and_the_source_stays_text(tmp_path):
    with wasteful(tmp_path) as (node, process):
        text = profile(node, process.pid).stdout
    assert text.startswith("The GPU computes 40% of the time. Up to 2.5 times faster")
    assert "# ?[2J the wasteful line" in text and "\033" not in text
    assert "Try: " in text and "Not seen: its step time" in text


@pytest.mark.slow
def test_a_file_that_was_edited_since_is_not_quoted(tmp_path):
    with wasteful(tmp_path) as (node, process):
        os.utime(tmp_path / "train.py", (4e9, 4e9))
        text = profile(node, process.pid).stdout
    assert f"train.py:{LINE}" in text and "wasteful line" not in text


@pytest.mark.parametrize(
    ("words", "says"),
    [
        (["no-such-job"], "no job or process 'no-such-job'"),
        (["--for", "1h"], "--for: "),
        (["--for", "soon"], "--for: "),
    ],
)
def test_bad_input_is_refused(words, says):
    with Node(H100, 1) as node:
        done = profile(node, *words)
    assert done.returncode == 2 and says in done.stderr and not done.stdout


def is_read(path):
    with suppress(psutil.Error):
        files = (file for child in psutil.Process().children() for file in child.open_files())
        return any(file.path == path and file.mode == "r" for file in files)


def test_a_job_that_stops_meanwhile_gets_no_tuning_advice():
    with Node(H100, 1) as node, ThreadPoolExecutor() as pool:
        step = f"echo step $n/9000 loss 0.5; sleep 0.05; test -e {node.dir}/stop && break"
        node.job([0], command=("sh", "-c", f"for n in $(seq 9000); do {step}; done; exec sleep 60"))
        node.load([0], replace(TRAINING, util=40, sm_active=35))
        pid, log = node.children[-1].pid, os.readlink(f"/proc/{node.children[-1].pid}/fd/1")
        asked = pool.submit(profile, node, pid, "--for", "9s")
        until("the command reads the log", lambda: is_read(log), 60)
        time.sleep(1.5)
        (node.dir / "stop").touch()
        told = asked.result().stdout
    assert told.startswith("It has made no step for at least") and "faster" not in told


def test_a_profile_that_began_in_a_long_gap_says_so():
    steps = "sleep 3.5; for n in $(seq 900); do echo step $n/900 loss 0.5; sleep 0.05; done"
    with Node(H100, 1) as node:
        node.job([0], command=("sh", "-c", steps))
        node.load([0], TRAINING)
        done = profile(node, node.children[-1].pid, "--for", "5s", "--json")
    assert any("how often it goes" in one for one in json.loads(done.stdout)["jobs"][0]["limits"])


def test_a_job_that_ends_meanwhile_says_so():
    with Node(H100, 1) as node:
        process = node.spawn(["sleep", "2.5"])
        node.set(0, pid0=process.pid, mem_used=40 << 30)
        node.load([0], TRAINING)
        done = profile(node, process.pid, "--for", "20s")
    assert done.returncode == 2 and ("has ended" in done.stderr or "no job" in done.stderr)
