"""The checkpoint file: what goes into it, and what comes of a damaged or an older one."""

import json
import os
import re
import resource
import shutil
import subprocess
import threading
import time
from dataclasses import replace
from pathlib import Path

import pytest

from gpuwhy.collectors.boot import boot_id
from gpuwhy.collectors.logs import kernel
from gpuwhy.daemon.config.schema import Config
from gpuwhy.daemon.outputs import checkpoint
from gpuwhy.daemon.outputs.checkpoint import Checkpoint, CheckpointOutput, load_checkpoint
from gpuwhy.daemon.outputs.protocol import OutputError
from gpuwhy.daemon.outputs.state import State
from gpuwhy.decoding import encode
from gpuwhy.model.events import Event
from gpuwhy.model.findings import Culprit, Diagnosis, Finding
from gpuwhy.model.snapshot import Snapshot
from gpuwhy.model.stacks import Frame, StackGroup
from tests.diagnosis.scene import Scene
from tests.logs.support import Node, append, stall, xid
from tests.logs.test_kernel import DEVICE, FakeRing
from tests.rig.cards import H100, TRAINING

# Written by the collectors of commit d02adba, with the logs that they were following.
VERSION_1 = Path(__file__).parents[1] / "data/state-version-1"
WINDOW = 30
WARNING = Event("stall", "horovod", "horovod_stall")
FRAME = Frame("/home/ada/\udcff.py", 88, "load")
FINDING = Finding(
    "collective_hang", "critical", "x" * 5000, ("é\n",), "a_cause", "job", (Culprit(None, 3),),
    location=FRAME, stacks=(StackGroup((3,), (7,), False, (FRAME, FRAME)),), since=1.5,
)  # fmt: skip


def at(offset):
    file = {"device": 1, "inode": 2, "name": "a.log", "cursor": [offset, 0, 3, 4, 5.0]}
    return {"logs": {"files": [file]}}


def state(folder, positions, later=0, events=(), **diagnosis):
    config = Config(state_dir=folder, interval=1)
    snapshot = Snapshot(time.monotonic() + later, time.time(), events=events)
    return State(snapshot, Diagnosis(**diagnosis), config.settings, (), config, positions)


def written(folder, positions=None, **options):
    output = CheckpointOutput(Checkpoint())
    output.publish(state(folder, positions or at(1), **options))
    return output


def load(folder):
    return load_checkpoint(folder, WINDOW)


def test_a_finding_comes_back_whole_and_no_nearer_to_its_end(tmp_path):
    written(tmp_path, later=-100, findings=(replace(FINDING, ends_at=7.0),))
    (finding,) = load(tmp_path).findings
    assert replace(finding, age_seconds=0, ends_at=None) == FINDING
    assert 100 <= finding.age_seconds == pytest.approx(finding.ends_at - 7)


@pytest.mark.parametrize("gap", ["a reboot", "a day"])
def test_after_a_long_gap_only_the_positions_come_back(tmp_path, monkeypatch, gap):
    written(tmp_path, later=-86400 * (gap == "a day"), findings=(FINDING,))
    if gap == "a reboot":
        monkeypatch.setattr(checkpoint, "boot_id", lambda _: "another boot")
    assert (load(tmp_path).positions, load(tmp_path).findings) == (at(1), ())


def test_ordinary_output_is_stored_now_and_then_and_a_warning_at_once(tmp_path):
    output = written(tmp_path, later=-10)
    for offset, later, events, stored in [(2, -9, (), 1), (3, -8, (WARNING,), 3), (4, -1, (), 4)]:
        output.publish(state(tmp_path, at(offset), later, events))
        assert load(tmp_path).positions == at(stored)
    output.publish(state(tmp_path, at(5)))
    output.close()
    assert load(tmp_path).positions == at(5)


def test_a_newly_followed_file_is_stored_at_once(tmp_path):
    written(tmp_path, {"logs": {"files": []}}).publish(state(tmp_path, at(1)))
    assert load(tmp_path).positions == at(1)


def test_a_warning_that_is_not_judged_yet_stays_unread_through_restarts(tmp_path):
    output = written(tmp_path)
    for _ in range(2):
        output.publish(state(tmp_path, at(2), events=(WARNING,), unjudged_events=True))
        output.close()
        assert load(tmp_path).positions == at(1)
        output = CheckpointOutput(load(tmp_path))
    output.publish(state(tmp_path, at(2), findings=(FINDING,), raised=(FINDING,)))
    assert load(tmp_path).positions == at(2)


def test_a_full_disk_leaves_the_last_checkpoint_and_is_tried_again(tmp_path):
    output, limits = written(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50, limits[1]))
    try:
        with pytest.raises(OutputError, match=r"can't write .*checkpoint\.json: File too large"):
            output.publish(state(tmp_path, at(2), events=(WARNING,)))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (load(tmp_path).positions, os.listdir(tmp_path)) == (at(1), ["checkpoint.json"])
    output.publish(state(tmp_path, at(2)))
    assert load(tmp_path).positions == at(2)


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda text: "", "is corrupt"),
        (lambda text: text[:-20], "is corrupt"),
        (lambda text: "[" * 100_000, "is corrupt"),
        (lambda text: "[]", "is corrupt"),
        (lambda text: text.replace('"cursor":[', '"cursor":[-'), "is corrupt"),
        (lambda text: text.replace('"cursor":[', '"cursor":[0,'), "is corrupt"),
        (lambda text: text.replace('"inode":', '"inode":"x","was":'), "is corrupt"),
        (lambda text: text.replace('"logs":', '"kernel":{"ring":{}},"logs":'), "is corrupt"),
        (lambda text: text.replace('"line":88', '"line":null'), "is corrupt"),
        (lambda text: text.replace('"since":1.5', '"since":NaN'), "is corrupt"),
        (lambda text: text.replace('"version":5', '"version":"5"'), "is corrupt"),
        (lambda text: text.replace('"version":5', '"version":6'), "is from a newer gpuwhy"),
        (lambda text: text + " " * checkpoint.MAX_BYTES, "is larger than 32 MiB"),
    ],
)
def test_a_bad_checkpoint_is_set_aside_and_the_log_collector_says_so(node, damage, reason):
    written(node.logs, findings=(FINDING,))
    path = node.logs / "checkpoint.json"
    damaged = damage(path.read_text())
    path.write_text(damaged)
    loaded = load(node.logs)
    assert loaded.findings == () and not path.exists()
    assert (node.logs / "checkpoint.set-aside").read_text() == damaged
    append(node.log, stall(1))
    node.position = loaded.positions["logs"]
    agent = node.start("*.log")
    assert f"{path} {reason} and was set aside" in agent.last.problem
    assert agent.last.dropped["state_file"] == 1
    append(node.log, stall(2))
    agent.expect(2)
    agent.until(lambda: not agent.last.problem)
    assert "lost" not in agent.position


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir])
def test_a_checkpoint_that_is_no_file_is_set_aside(tmp_path, make):
    make(tmp_path / "checkpoint.json")
    assert "was set aside" in load(tmp_path).positions["logs"]["lost"]
    written(tmp_path)
    assert load(tmp_path).positions == at(1)


def test_a_state_folder_that_blocks_does_not_hold_up_the_start(tmp_path, monkeypatch):
    recovered, real = threading.Event(), os.open
    monkeypatch.setattr(checkpoint, "LOADING_SECONDS", 0.1)
    monkeypatch.setattr(os, "open", lambda *arguments: recovered.wait() and real(*arguments))
    try:
        assert f"{tmp_path}: it is blocked" in load(tmp_path).positions["logs"]["lost"]
    finally:
        recovered.set()


@pytest.fixture
def node(tmp_path):
    node = Node(tmp_path)
    yield node
    node.close()


@pytest.fixture
def old_state(node, tmp_path):
    """The files as they were written, but for what is particular to a machine and a boot."""
    folder = tmp_path / "state"
    folder.mkdir()
    for name in ("train.log", "job.out", "kern.txt"):
        shutil.copy(VERSION_1 / name, node.logs)
    with subprocess.Popen(["true"]) as ended_job:
        pass

    def identity(match):
        status = os.stat(match[1])
        return f'"device":{status.st_dev},"inode":{status.st_ino},"name":"{match[1]}"'

    for path in VERSION_1.glob("*.json"):
        text = path.read_text().replace("/tmp/example-node", str(tmp_path))
        text = re.sub(r'"device":\d+,"inode":\d+,"name":"(.*?)"', identity, text)
        text = re.sub(r'"boot":".*?"', f'"boot":"{boot_id()}"', text)
        text = re.sub(r"\b17044\b", str(ended_job.pid), text)
        (folder / path.name).write_text(text.replace('"uid":0', f'"uid":{os.getuid()}'))
    return folder


@pytest.mark.parametrize("rewritten", [False, True], ids=["at once", "from the next checkpoint"])
def test_the_state_of_version_1_is_taken_over_whole(node, old_state, monkeypatch, rewritten):
    loaded = load(old_state)
    if rewritten:
        CheckpointOutput(loaded).publish(state(old_state, loaded.positions))
        assert os.listdir(old_state) == ["checkpoint.json"]
        loaded = load(old_state)
    append(node.log, stall(3))
    append(node.logs / "job.out", stall(4))
    append(node.logs / "new.log", stall(5))
    node.position = loaded.positions["logs"]
    agent = node.start("*.log")
    agent.expect(2, 3, 4, 5)  # 9 was history, 1 was served, and 2's file is gone
    assert [one.job_id for one in agent.events if one.missing_ranks == (4,)] == ["train"]
    assert agent.last.problem == "" and str(node.logs / "gone.log") in agent.position["remembered"]
    node.kill(agent)
    node.start("*.log").expect()

    node.position = loaded.positions["kernel"]
    append(node.logs / "kern.txt", xid(79) + "\n")
    agent = node.start_kernel(node.logs / "kern.txt")
    agent.until(lambda: agent.xids == [48, 79])

    ring = FakeRing()
    monkeypatch.setattr(kernel, "open_ring", ring.open)
    for number in (13, 31, 74):
        ring.print(xid(number))
    assert node.start_kernel(DEVICE).xids == [31, 74]
    ring.close()


def test_one_corrupt_file_of_version_1_costs_only_itself(old_state):
    (old_state / "kmsg.json").write_text(json.dumps({"version": 1, "state": {"boot": 1}}))
    positions = load(old_state).positions
    assert "kmsg.json is corrupt and was set aside" in positions["logs"]["lost"]
    assert len(positions["logs"]["files"]) == 2 and positions["kernel"]["file"]["undelivered"]


def test_a_checkpoint_of_version_1_opens_with_its_exception_made_private(tmp_path):
    """As commit 7eee85d wrote it, but for the boot and the time."""
    stored = json.loads((VERSION_1.parent / "checkpoint-version-1.json").read_text())
    today = {"boot_id": boot_id(), "time": time.monotonic()}
    (tmp_path / checkpoint.FILE).write_text(json.dumps(stored | today))
    loaded = load(tmp_path)
    (death,), (before,) = loaded.findings, stored["findings"]
    assert loaded.positions == stored["positions"] and death.id == before["id"]
    assert death.user == "root" and "QWERTY" not in repr(replace(death, private=None))
    whole = death.in_full()
    assert (whole.summary, list(whole.evidence)) == (before["summary"], before["evidence"])


def test_a_checkpoint_of_version_2_opens_whole(tmp_path):
    """As commit f92567f wrote it, but for the folder, the boot and the time."""
    stored = json.loads((VERSION_1.parent / "checkpoint-version-2.json").read_text())
    today = {"boot_id": boot_id(), "time": time.monotonic()}
    (tmp_path / checkpoint.FILE).write_text(json.dumps(stored | today))
    loaded = load(tmp_path)
    assert (loaded.positions, loaded.jobs) == (stored["positions"], ())
    assert [finding.code for finding in loaded.findings] == ["loss_diverged", "job_slowdown"]
    for finding, before in zip(loaded.findings, stored["findings"], strict=True):
        kept = json.loads(json.dumps(encode(replace(finding, age_seconds=before["age_seconds"]))))
        assert {name: kept[name] for name in before} == before


def test_a_checkpoint_of_version_3_opens_with_its_jobs_pace(tmp_path):
    """As commit ad5c2dd wrote it, but for the boot and the time."""
    stored = json.loads((VERSION_1.parent / "checkpoint-version-3.json").read_text())
    today = {"boot_id": boot_id(), "time": time.monotonic()}
    (tmp_path / checkpoint.FILE).write_text(json.dumps(stored | today))
    loaded = load(tmp_path)
    assert loaded.positions == stored["positions"]
    assert [finding.id for finding in loaded.findings] == [one["id"] for one in stored["findings"]]
    (job,), (before,) = loaded.jobs, stored["jobs"]
    assert [list(span[:3]) for span in job.passes.normal] == before["passes"]["normal"]
    assert encode(job.progress.timing.slowdown) == before["progress"]["timing"]["slowdown"]
    assert (job.progress.latest.step, job.progress.divergence.reports) == (560, 80)


def test_a_checkpoint_of_version_4_opens_with_its_findings_whole(tmp_path):
    stored = json.loads((VERSION_1.parent / "checkpoint-version-4.json").read_text())
    today = {"boot_id": boot_id(), "time": time.monotonic()}
    (tmp_path / checkpoint.FILE).write_text(json.dumps(stored | today))
    (finding,), (before,) = load(tmp_path).findings, stored["findings"]
    kept = encode(replace(finding, age_seconds=before["age_seconds"]))
    assert kept == before | {"found_at_start": False, "job_ended": False, "wait_graph": None}


@pytest.fixture(scope="module")
def slow_job():
    """As if this process were its one rank."""
    scene = Scene(H100, 1).job().load([0], TRAINING).steps(0.5).run(8).steps(3, loss="nan").run(8)
    (job,) = scene.diagnosis.saved_jobs
    return replace(job, pids=(os.getpid(),), pauses=((FRAME, 40.0), (None, 9.0)))


def test_a_job_comes_back_whole_but_not_after_a_reboot(tmp_path, monkeypatch, slow_job):
    written(tmp_path, saved_jobs=(slow_job,))
    assert load(tmp_path).jobs == (slow_job,)
    monkeypatch.setattr(checkpoint, "boot_id", lambda _: "another boot")
    assert load(tmp_path).jobs == ()


def test_a_pid_that_was_given_out_again_is_no_longer_the_jobs(tmp_path, slow_job):
    written(tmp_path, saved_jobs=(slow_job,))
    stored = json.loads((path := tmp_path / checkpoint.FILE).read_text())
    stored["started"][str(os.getpid())] -= 1
    path.write_text(json.dumps(stored))
    assert load(tmp_path).jobs == (replace(slow_job, pids=()),)


def test_after_a_long_gap_a_job_keeps_its_usual_pace_but_is_not_called_slow(tmp_path, slow_job):
    written(tmp_path, later=-86400, saved_jobs=(slow_job,))
    kept, before = load(tmp_path).jobs[0].progress, slow_job.progress
    assert before.timing.slowdown and (kept.timing.slowdown, kept.latest) == (None, None)
    assert (kept.timing.normal, kept.divergence) == (before.timing.normal, before.divergence)


def test_a_job_with_an_impossible_pace_makes_the_checkpoint_corrupt(tmp_path, slow_job):
    written(tmp_path, saved_jobs=(slow_job,))
    stored = json.loads((path := tmp_path / checkpoint.FILE).read_text())
    stored["jobs"][0]["progress"]["timing"]["normal"][0][2] = 0
    path.write_text(json.dumps(stored))
    assert "is corrupt and was set aside" in load(tmp_path).positions["logs"]["lost"]


@pytest.mark.parametrize(("prints", "works"), [(True, True), (False, True), (False, False)])
def test_a_healthy_job_is_stored_once_a_minute_and_an_idle_one_once(
    tmp_path, slow_job, prints, works
):
    output, times = CheckpointOutput(Checkpoint()), set()
    for second in range(150):
        job = replace(slow_job, last_computed=float(second * works))
        output.publish(state(tmp_path, at(1 + second * prints), second, saved_jobs=(job,)))
        times.add(re.search(r'"time":([^,]+)', (tmp_path / checkpoint.FILE).read_text())[1])
    assert len(times) == (3 if works else 1)
