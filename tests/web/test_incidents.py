"""What the status page asks for: incidents, their recordings, and each job's curves."""

import math
from dataclasses import replace
from pathlib import Path

import pytest

from gpuwhy.daemon.cli.doctor.examination import Examination
from gpuwhy.daemon.cli.doctor.page import page
from gpuwhy.daemon.outputs.report import report
from gpuwhy.daemon.outputs.web.curves import curves_json
from gpuwhy.daemon.outputs.web.recordings import file_name
from gpuwhy.diagnosis.history.curve import MAX_POINTS, extended
from gpuwhy.model.progress import Curve, Pace
from tests.web.site import START, kept, played, playing, store_copies


@pytest.fixture(scope="module")
def cooled(tmp_path_factory):
    """One incident that has just ended, and nine from the hours before."""
    folder = tmp_path_factory.mktemp("state")
    *_, state = kept(folder, playing("thermal", 300, lasts=100))
    return state, [state.diagnosis.recent[0].id, *store_copies(folder, 9)]


def test_incidents_are_looked_up(site, cooled):
    state, ids = cooled
    site.publish(state)
    for query, expected in {
        "last=3": ids[:3],
        f"id={ids[7]}": [ids[7]],
        "id=nothing": [],
        "code=thermal_throttle&job=demo-thermal&gpu=2&at=": ids,
        "code=straggler": [],
        "job=another": [],
        "gpu=0": [],
        f"at={START - 2 * 3600 + 400}": [ids[2]],  # an alert, some minutes after its last sign
        f"at={START - 1800}": [],
    }.items():
        found = site.json(f"/api/v1/incidents?{query}")["incidents"]
        assert [one["id"] for one in found] == expected, query
    for query in ("last=-1", "gpu=x", "at=nan"):
        assert site.get(f"/api/v1/incidents?{query}").status == 422


def test_one_that_the_store_could_not_take_is_still_found(site, cooled, tmp_path):
    state, ids = cooled
    site.publish(replace(state, config=replace(state.config, state_dir=tmp_path)))
    (found,) = site.json("/api/v1/incidents")["incidents"]
    assert found["id"] == ids[0] and found["until"] < state.diagnosis.recent[0].until


def test_an_incidents_recording_is_served_under_its_name(site, cooled):
    state, ids = cooled
    site.publish(state)
    saved, without = site.json("/api/v1/incidents?last=2")["incidents"]
    reply = site.get(f"/api/v1/recording?id={ids[0]}")
    assert reply.body == Path(saved["recording"]).read_bytes()
    assert saved["recording_name"] in reply.getheader("Content-Disposition")
    assert without["recording_name"] is None
    assert [site.get(f"/api/v1/recording?id={one}").status for one in (ids[1], "x")] == [404, 404]


def test_trouble_that_is_back_is_not_told_as_cleared():
    told = {}  # by whether it is active again
    for state in playing("stall", 240):
        if state.diagnosis.recent:
            told[bool(state.diagnosis.findings)] = state
    for active, state in told.items():
        text = page(Examination("agent", report(state), state.history, state.settings))
        assert ("Cleared earlier" in text) != active
    assert len(told) == 2


def test_a_file_name_holds_nothing_that_a_header_or_a_shell_would_read(hang):
    name = file_name(hang, START, "job_failed", '../a "b"\r\n$(ü)' + "x" * 99)
    assert name == f"gpuwhy-job_failed-.._a_b_{'x' * 33}-simulated-node-2027-01-15T0800Z.jsonl.gz"


def test_a_long_jobs_curve_is_bounded_and_keeps_a_brief_nan():
    state, drawn = played("healthy", 10), [Curve()]
    (status,) = state.diagnosis.jobs

    def follow(time, pace):
        drawn.append(extended(drawn.pop(), time, pace))
        diagnosis = replace(state.diagnosis, jobs=(replace(status, curve=drawn[0]),))
        snapshot = replace(state.snapshot, time=time)
        return curves_json(replace(state, snapshot=snapshot, diagnosis=diagnosis))[
            status.job.job_id
        ]

    for step in range(1000):
        follow(3 * step, Pace(step, None, math.nan if step == 300 else 1.0, 3.0))
    curve = follow(3600, Pace(999, None, 1.0, 3.0))  # it has printed nothing more
    assert MAX_POINTS / 2 <= len(curve["step"]) <= MAX_POINTS and curve["step"][0] < 20
    assert (curve["seconds_ago"][-1], curve["usual_wait_seconds"]) == (603, 3)
    assert curve["diverged"].count(True) == 1
