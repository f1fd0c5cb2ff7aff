"""A recording that is saved long into a hang replays as that one hang, from its start."""

import pytest

from gpuwhy.daemon.cli.commands.replay import as_text, replay
from gpuwhy.daemon.outputs.web.visibility import only_jobs
from gpuwhy.daemon.pipeline import Pipeline
from gpuwhy.daemon.recording import encode_recording
from gpuwhy.daemon.recording.reader import read_recording
from gpuwhy.model.settings import Settings
from tests.diagnosis.stacks import LOADER, LOCK, StackScene, own, worker_at
from tests.diagnosis.test_graph import idle, retrying, stopped, waiting_for_rank_1
from tests.rig.cards import TRAINING


def loader_locks():
    worker = worker_at(own("__getitem__", 10), sleep="lock")
    return waiting_for_rank_1(LOCK).stand([1], LOADER, children=[worker])


def rank_exits():
    scene = stopped().queue([0, 2], "all_reduce")
    scene.exit(1)
    return scene


def all_lock():
    return idle(stopped(2), 0, 1).stand([0, 1], LOCK)


@pytest.fixture
def agent(monkeypatch):
    """The states of an agent that is given each snapshot of a scene."""
    pipeline, states, snapshot = Pipeline(Settings()), [], StackScene.snapshot

    def seen(scene):
        states.append(pipeline.step(taken := snapshot(scene)))
        return taken

    monkeypatch.setattr(StackScene, "snapshot", seen)
    return states


def replayed(snapshots):
    recording = read_recording(encode_recording(snapshots, Settings()))
    outcome = replay(recording.snapshots, Settings())
    return outcome, " ".join(as_text(recording, Settings(), outcome).split())


@pytest.mark.parametrize(
    ("trouble", "minutes"), [(loader_locks, 15), (rank_exits, 15), (all_lock, 15), (all_lock, 27)]
)
def test_it_is_raised_when_it_was_and_never_cleared(agent, trouble, minutes):
    trouble().run(2 * minutes)
    (live,) = agent[-1].diagnosis.findings
    outcome, text = replayed(agent[-1].to_record)
    (found,) = outcome.findings
    assert (found.code, found.cause, found.ranks) == ("collective_hang", live.cause, live.ranks)
    assert found.until is None and found.since == pytest.approx(live.since, abs=10)
    assert "cleared" not in text and "still on collective_hang" in text
    assert ("in the middle of a hang" in text) == (minutes > 25)


def test_a_pause_that_became_a_hang_stays_one_past_the_gap_in_its_owners_recording(agent):
    waiting_for_rank_1(retrying).run(50)
    outcome, text = replayed(only_jobs(agent[-1].to_record, {"train"}))
    assert [(change.what, change.finding.code) for change in outcome.timeline] == [
        ("raised", "straggler"),
        ("cleared", "straggler"),
        ("raised", "collective_hang"),
    ]
    assert "replaced straggler (by collective_hang)" in text and "WARNING" not in text


def test_its_start_is_let_go_once_the_history_holds_no_more_of_the_hang(agent):
    scene = all_lock().run(30).load(range(2), TRAINING).run(6)
    assert (
        not agent[-1].diagnosis.findings
        and agent[-1].to_record[0].time < 10 + agent[0].snapshot.time
    )
    scene.run(24)
    assert agent[-1].to_record == agent[-1].history
