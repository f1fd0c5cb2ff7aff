"""Every output shows a pace in backward passes as such, and never as steps."""

import json
from dataclasses import replace

import pytest

from gpuwhy.daemon.cli.doctor.tables import progress_text
from gpuwhy.daemon.outputs.incidents.text import job_text
from gpuwhy.daemon.outputs.report import report
from gpuwhy.daemon.outputs.web.caller import Caller
from gpuwhy.daemon.outputs.web.curves import curves_json
from gpuwhy.daemon.outputs.web.visibility import visible_to
from gpuwhy.model.progress import Pace
from tests.daemon.test_metrics import samples
from tests.incidents.support import Kept
from tests.notifications.receivers import ENDED
from tests.notifications.test_planner import teller
from tests.rig.cards import TRAINING
from tests.top.test_frame import drawn, words
from tests.web.site import played


@pytest.fixture(scope="module")
def silent(tmp_path_factory):
    scene = Kept(tmp_path_factory.mktemp("state")).job(log=False).load(range(2), TRAINING)
    return scene.passes(0.25).run(4).passes(None).run(3)


def job_series(state, *names):
    found = (s for s in samples(state) if s.name.removeprefix("gpuwhy_") in names)
    return {(s.name.removeprefix("gpuwhy_"), s.labels.get("rank")): s.value for s in found}


def test_the_api_and_the_metrics_keep_passes_apart_from_steps(silent):
    progress = visible_to(Caller(), silent.state, report(silent.state))["jobs"][0]["progress"]
    assert (progress["backward_passes"], progress["backward_pass_seconds"]) == (480, 0.25)
    assert (progress["step"], progress["step_seconds"], progress["seconds_left"]) == (None,) * 3
    curve = curves_json(silent.state)["train"]
    assert (set(curve["backward_pass_seconds"]), set(curve["step_seconds"])) == ({0.25}, {None})
    names = "job_backward_passes_total", "job_step", "job_step_seconds", "rank_late_seconds"
    assert job_series(silent.state, *names) == {("job_backward_passes_total", None): 480}


def test_each_ranks_lateness_is_a_series_where_it_is_known():
    def one_late(snapshot):
        ((job_id, records),) = snapshot.records.items()
        late = (replace(r, late_seconds=0.1 if n == 2 else None) for n, r in enumerate(records))
        return replace(snapshot, records={job_id: tuple(late)})

    state = played("healthy", 10, edit=one_late)
    assert job_series(state, "rank_late_seconds") == {("rank_late_seconds", "2"): 0.1}


def test_top_and_doctor(silent):
    status = json.loads(json.dumps(report(silent.state) | {"hostname": "n", "interval_seconds": 1}))
    assert "Backward pass" in drawn(status) and " - 0.25 s" in words(drawn(status))
    stood = words(drawn(status, standing={"train": 90}))
    assert "was 0.25 s" in stood and "has made no backward pass for" in stood
    text = progress_text(status["jobs"][0]["progress"], stopped=False)
    assert text == "backward pass 480, 0.25 s a backward pass"


def test_the_report(silent):
    silent.output.close()
    speed = job_text(silent.job_report()).partition("Speed")[2].partition("Use of")[0]
    assert all(part in speed for part in ("A backward pass", "0.25 s", "480", "no backward pass"))
    assert "step" not in speed.lower()


def test_the_message_at_its_end():
    (tell := teller(finished=True))()
    tell(jobs=(replace(ENDED, pace=Pace(backward_passes=480)),), closing=True)
    (message,) = tell.outbox.pending
    assert "Its last backward pass was number 480." in message.body and "step" not in message.body
    assert message.particulars.endswith("backward pass 480")
