import errno
import os
from dataclasses import replace

import pytest
from structlog.testing import capture_logs

from gpuwhy.daemon.config.schema import Config, Recordings
from gpuwhy.daemon.demo import loads
from gpuwhy.daemon.demo.stories import Scene, find_story
from gpuwhy.daemon.outputs.recorder import RecorderOutput
from gpuwhy.daemon.recording import load_recording
from tests.demo.support import START, WINDOW, play, states


def flapping(age, _):
    """Each hang is much longer than the last, or it would pass for the job's usual pause."""
    hung = age < 3 or 8 <= age < 15 or age >= 20
    return Scene(loads.SPINNING, {1: loads.ASLEEP}) if hung else Scene(loads.TRAINING)


STORY = replace(find_story("communication"), trouble=flapping)
STATES = list(states(play(STORY, 33, step=10)))
RAISED = [n for n, state in enumerate(STATES) if state.diagnosis.raised]


def of_another_job(number):
    snapshots = play(STORY, 7, step=10, job_id=f"job-{number}")
    later = number * 1000
    return states(replace(s, time=s.time + later, wall_time=s.wall_time + later) for s in snapshots)


def warned(number):
    return states(play("communication", 8, step=10, start=START + number * 1000))


class Run:
    def __init__(self, state_dir, log):
        self.recorder, self.config, self.log = RecorderOutput(), Config(state_dir=state_dir), log
        self.folder = state_dir / "recordings"

    def observe(self, states):
        for state in states:
            self.recorder.publish(replace(state, config=self.config))

    def cap(self, max_bytes):
        self.config = replace(self.config, recordings=Recordings(max_bytes))

    @property
    def files(self):
        return sorted(self.folder.iterdir()) if self.folder.is_dir() else []

    @property
    def events(self):
        return [entry["event"] for entry in self.log]


@pytest.fixture
def run(tmp_path):
    with capture_logs() as log:
        yield Run(tmp_path / "state", log)


def test_it_saves_at_once_and_then_with_what_followed(run):
    first = RAISED[0]
    assert len(RAISED) == 3
    run.observe(STATES[:first])
    assert not run.files
    run.observe(STATES[first : first + 1])
    [path] = run.files
    assert path.name.endswith("Z-collective_hang.jsonl.gz")
    assert len(load_recording(path).snapshots) == first + 1
    run.observe(STATES[first + 1 :])
    times = [snapshot.time for snapshot in load_recording(path).snapshots]
    assert times == [s.snapshot.time for s in STATES[: first + 1 + 4 * WINDOW // 10]]
    assert [entry["path"] for entry in run.log] == list(map(str, run.files))
    assert len(run.files) == 3  # the repeats, minutes apart, are saved too, and as critical
    assert all(file.name.endswith("Z-collective_hang.jsonl.gz") for file in run.files)


def test_warnings_go_before_critical_findings_and_the_first_releases_files_are_those(run):
    run.observe(of_another_job(0))
    released = run.files[0].rename(run.folder / "19700101T000000Z-xid_error.jsonl.gz")
    os.utime(released, (0, 0))
    run.observe(warned(1))
    run.cap(sum(path.stat().st_size for path in run.files) + 200)
    (first,) = set(run.files) - {released}
    run.observe(warned(2))
    (second,) = set(run.files) - {released}
    assert released.exists() and second > first
    assert second.name.endswith("Z-communication_bound.warning.jsonl.gz")


def test_the_oldest_go_to_keep_the_cap_and_other_files_stay(run):
    run.observe(of_another_job(0))
    [oldest] = run.files
    run.cap(cap := int(2.5 * oldest.stat().st_size))
    (theirs := run.folder / "kept.jsonl.gz").write_bytes(bytes(cap))
    for number in (1, 2, 3):
        run.observe(of_another_job(number))
        assert sum(path.stat().st_size for path in run.files if path != theirs) <= cap
    jobs = [load_recording(path).snapshots[0].jobs[0].job_id for path in run.files[:-1]]
    assert jobs == ["job-2", "job-3"] and theirs.exists()


@pytest.mark.parametrize(("cap", "events"), [(0, []), (100, ["recording not saved"])])
def test_a_cap_too_small_for_one_saves_none(run, cap, events):
    run.cap(cap)
    run.observe(STATES)
    assert not run.files and run.events == events


@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EROFS])
def test_a_failing_disk_is_logged_once_loses_nothing_and_recovers(run, monkeypatch, number):
    def fail(_):
        raise OSError(number, os.strerror(number))

    run.observe(of_another_job(0))
    before = {path: path.read_bytes() for path in run.files}
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fail)
        run.observe([*of_another_job(1), *of_another_job(2)])
    assert {path: path.read_bytes() for path in run.files} == before
    run.observe(of_another_job(3))
    assert run.events == ["recording saved", "recording not saved", "recording saved"]
    assert run.log[1]["problem"] == os.strerror(number)


def test_a_state_folder_that_cannot_be_made_is_logged_once(run):
    run.config.state_dir.touch()
    run.observe([*of_another_job(1), *of_another_job(2)])
    assert run.events == ["recording not saved"]
