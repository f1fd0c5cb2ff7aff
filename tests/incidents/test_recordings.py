"""Every incident above info gets a recording that holds it, and one start everywhere."""

from dataclasses import replace
from functools import cache
from pathlib import Path

from gpuwhy.daemon.config.schema import Config, parse_config
from gpuwhy.daemon.outputs.clock import moment
from gpuwhy.daemon.outputs.incidents import queries, store
from gpuwhy.daemon.outputs.incidents.output import IncidentOutput
from gpuwhy.daemon.outputs.notifications.outbox import Outbox
from gpuwhy.daemon.outputs.notifications.planner import NotificationPlanner
from gpuwhy.daemon.outputs.recorder import RecorderOutput
from gpuwhy.daemon.outputs.report import report
from gpuwhy.daemon.recording import load_recording
from gpuwhy.text import duration
from tests.web.site import kept, playing


@cache
def flapping():
    """A warning for 10 s in every 30, for 5 minutes, and then 7 quiet minutes."""
    states = list(playing("communication", 900, step=10))
    finding, flaps = states[-1].diagnosis.findings[0], []
    for n, state in enumerate(states[18:]):
        now, diagnosis = state.snapshot, replace(state.diagnosis, findings=(), raised=(), jobs=())
        if n < 30 and n % 3 == 0:
            times = {"since": now.wall_time, "began_at": now.time, "last_seen_at": now.time}
            finding = replace(finding, id=f"{n:010x}", **times)
            diagnosis = replace(diagnosis, findings=(finding,), raised=(finding,))
        elif n < 30 and n % 3 == 1:
            diagnosis = replace(diagnosis, cleared=(replace(finding, until=now.wall_time),))
        flaps.append(replace(state, diagnosis=diagnosis))
    return flaps


def test_a_flapping_warning_is_saved_seldom_and_each_spell_is_in_its_file(tmp_path):
    list(kept(tmp_path, flapping()))
    incidents = queries.incidents(tmp_path / store.FILE)
    files = {file: load_recording(file).snapshots for file in (tmp_path / "recordings").iterdir()}
    assert (len(incidents), len(files)) == (10, 2)
    for incident in incidents:
        snapshots = files[Path(incident["recording"])]
        assert snapshots[0].wall_time < incident["since"] - 120
        assert snapshots[-1].wall_time > incident["raised"]
    min(files).unlink()
    *rest, first = queries.incidents(tmp_path / store.FILE)
    assert first["recording_removed"] and not first["recording"]
    assert all(one["recording"] and "recording_removed" not in one for one in rest)


def test_one_that_waits_is_saved_as_the_agent_stops_and_found_when_it_starts(tmp_path):
    states = [replace(state, config=Config(state_dir=tmp_path)) for state in flapping()]
    outputs = IncidentOutput(), RecorderOutput()
    for state in states[:9]:
        for output in outputs:
            output.publish(state)
    for output in outputs:
        output.close()
    IncidentOutput().publish(states[-1])
    recordings = [one["recording"] for one in queries.incidents(tmp_path / store.FILE)]
    assert len(recordings) == 3 and all(recordings) and len(set(recordings)) == 2


def test_messages_tell_the_start_and_the_length_that_the_store_does(tmp_path):
    planner = NotificationPlanner(outbox := Outbox())
    config = parse_config(b"notify: [{url: 'json://127.0.0.1/'}]", "test")
    for state in kept(tmp_path, playing("hang", 400, step=10, lead=100, lasts=150)):
        planner.update(replace(state, config=config))
    (told,) = report(state)["recent_findings"]
    (incident,), (opened, ended) = queries.incidents(tmp_path / store.FILE), outbox.pending
    assert (told["began"], told["last_seen"]) == (incident["since"], incident["until"])
    assert moment(incident["since"]) != moment(incident["raised"])
    assert f"since {moment(incident['since'])}" in opened.body
    assert f"after {duration(incident['until'] - incident['since'])}." in ended.body
