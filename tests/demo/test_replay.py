import json
from dataclasses import replace
from typing import get_args

import pytest

from gpuwhy.daemon.cli import main
from gpuwhy.daemon.config.schema import parse_config
from gpuwhy.daemon.demo import loads
from gpuwhy.daemon.demo.stories import STORIES, Scene, find_story
from gpuwhy.daemon.outputs.recorder import SAVED_AFTER
from gpuwhy.daemon.outputs.report import finding_json
from gpuwhy.daemon.recording import encode_recording
from gpuwhy.model.events import Event, EventCode, EventKind
from gpuwhy.model.settings import Settings
from tests.demo.support import VERSION_1, lines_of, packed, play, states


@pytest.fixture
def replay(tmp_path, capsys):
    def run(data, *options):
        (tmp_path / "saved").write_bytes(data)
        status = main(["replay", str(tmp_path / "saved"), *map(str, options)])
        out, err = capsys.readouterr()
        return status, json.loads(out) if "--json" in options and out else out, err

    return run


@pytest.mark.parametrize("story", STORIES, ids=lambda story: story.name)
def test_replay_raises_and_clears_what_the_agent_did_when_it_did(story, replay):
    snapshots = play(story, story.lead + story.told + 5, step=10, lasts=story.told + 1)
    live = [state.diagnosis for state in states(snapshots)]
    status, said, _ = replay(encode_recording(snapshots, Settings()), "--json")
    assert status == bool(story.finding) and said["simulated"] and not said["truncated"]
    ends = {(f.code, f.since): f.until for diagnosis in live for f in diagnosis.cleared}
    raised = [replace(f, until=ends[f.code, f.since]) for d in live for f in d.raised]
    expected = json.dumps([finding_json(finding) for finding in raised])
    found = sorted(said["findings"], key=lambda finding: finding["since"])
    expected = expected.replace("/home/demo/project/", "")  # a recording keeps no folders
    expected = expected.replace("/opt/conda/lib/python3.12/site-", "/site-").replace(
        "/opt/conda", ""
    )
    expected = expected.replace('"user": "demo"', '"user": "user-1"')
    assert found == json.loads(expected.replace("/home/demo/train.log", "log-1"))
    assert len(said["timeline"]) == 2 * len(raised)


@pytest.mark.parametrize(
    ("scene", "code", "cause"),
    [
        (Scene(loads.ASLEEP), "job_idle", "silent_stall"),
        (Scene(loads.SPINNING, {1: loads.EVALUATING}), "collective_hang", "rank_overdue"),
        (None, "collective_stall", "rank_overdue"),
    ],
)
def test_a_finding_of_twenty_windows_survives_the_thinned_history(scene, code, cause, replay):
    def trouble(age, _):
        return scene or Scene(loads.POLLING_ON_CPU, {0: loads.EVALUATING}, age)

    silent = Scene(replace(loads.TRAINING, step_seconds=None))  # with steps, a hang comes sooner
    story = replace(find_story("communication"), before=silent, trouble=trouble)
    snapshots = play(story, 31, step=2, lead=8 * 30)
    state, live = next(
        (s, f) for s in states(snapshots) for f in s.diagnosis.raised if f.severity == "critical"
    )
    assert (live.code, live.cause) == (code, cause)
    assert state.history[0].time > snapshots[0].time and len(state.history) < 26 * 15 / 2
    settled = state.snapshot.time + SAVED_AFTER[1] * 30
    following = [s for s in snapshots if state.snapshot.time < s.time <= settled]
    _, said, _ = replay(encode_recording([*state.history, *following], state.settings), "--json")
    worst = said["findings"][0]
    assert (worst["code"], worst["severity"], worst["cause_code"]) == (code, "critical", cause)
    assert worst["ranks"] == live.ranks and worst["since"] == pytest.approx(live.since, abs=10)


def test_a_recording_of_version_1_always_opens(replay):
    status, out, err = replay(VERSION_1.read_bytes())
    assert (status, err) == (1, "") and "SIMULATED" in out
    assert "raised    collective_stall (warning)" in out and "cleared   collective_stall" in out
    assert "waiting for rank 0 (GPU 0)" in out


def test_a_truncated_one_says_so_and_still_gives_its_findings(replay):
    data = VERSION_1.read_bytes()
    status, said, err = replay(data[: len(data) * 9 // 10], "--json")
    assert status == 1 and said["truncated"] and said["findings"][0]["ranks"] == [0]
    assert "is truncated" in err


def test_a_cut_before_the_finding_is_not_passed_off_as_health(replay):
    data = VERSION_1.read_bytes()
    status, out, _ = replay(packed(lines_of(data)[:2]))
    assert status == 0 and "No finding was raised in the part that could be read" in out


@pytest.mark.parametrize("options", [(), ("--json",)])
def test_a_recording_with_no_snapshot_exits_2(replay, options):
    data = VERSION_1.read_bytes()
    header = lines_of(data)[0]
    for empty in (data[:600], packed([header]), packed([header | {"snapshots": 0}])):
        status, out, err = replay(empty, *options)
        assert (status, out) == (2, "") and "holds no snapshot" in err


def test_a_configuration_replaces_the_recorded_settings(replay, tmp_path):
    quiet = encode_recording(play("hang", 4), Settings(disable=("collective_hang", "gone_code")))
    status, out, _ = replay(quiet)
    assert status == 0 and "No finding" in out
    (tmp_path / "empty.yaml").touch()
    assert replay(quiet, "--config", tmp_path / "empty.yaml")[0] == 1


def test_a_duration_in_the_configuration_delays_the_finding_and_is_recorded(replay):
    for duration, status in (("90s", 1), ("5m", 0)):
        rules = f"{{collective_hang: {{duration: {duration}}}, job_idle: {{duration: 8h}}}}"
        settings = parse_config(f"diagnosis: {{thresholds: {rules}}}".encode(), "").settings
        assert replay(encode_recording(play("hang", 4), settings))[0] == status


def test_recorded_thresholds_apply_and_unknown_ones_are_skipped(replay):
    thresholds = {"collective_hang": {"windows": 9, "later": 1}, "later": {"windows": 1}}
    assert replay(encode_recording(play("hang", 4), Settings(thresholds=thresholds)))[0] == 0


@pytest.mark.parametrize(
    ("change", "says"),
    [({"version": 99}, "upgrade gpuwhy"), ({"settings": {"window": 0}}, "diagnosis.window")],
)
def test_what_cannot_be_replayed_exits_2_with_one_line(replay, change, says):
    header, *rest = lines_of(VERSION_1.read_bytes())
    status, out, err = replay(packed([header | change, *rest]))
    assert (status, out, err.count("\n")) == (2, "", 1) and says in err


@pytest.mark.parametrize("kind", get_args(EventKind))
def test_an_event_of_any_kind_and_code_is_diagnosed_or_refused(replay, kind):
    [snapshot] = play("communication", 0)
    for code in get_args(EventCode):
        event = Event(kind, "nccl", code, fatal=True)
        status, _, err = replay(encode_recording([replace(snapshot, events=(event,))], Settings()))
        assert (status == 2) == ("does not fit its kind" in err)
