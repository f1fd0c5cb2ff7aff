"""What the agent has learnt of a job outlasts a restart, and goes to no other run."""

import json
from dataclasses import replace

import pytest

from gpuwhy.decoding import encode
from gpuwhy.model.jobs import Exit
from tests.diagnosis.scene import WINDOW, Scene
from tests.diagnosis.test_passes import pace, replace_ranks, track
from tests.rig.cards import H100, TRAINING, WAITING

either_sign = pytest.mark.parametrize("sign", ["steps", "passes"])


def training(sign="steps", **fields):
    scene = Scene(H100, 2).job(**fields).load(range(2), TRAINING)
    return getattr(scene, sign)(0.5).run(8)


def away(scene, windows=2):
    """The job goes on while no agent runs."""
    for _ in range(round(windows * WINDOW / 2)):
        scene.time += 2
        scene.snapshot()
    return scene.restart()


def read_afresh(scene):
    """As after a reload that changes which logs are followed."""
    engine = scene.engine
    scene.restart().engine = engine
    return scene


@either_sign
def test_a_slowdown_stays_the_same_incident_with_its_start_and_its_loss(sign):
    scene = getattr(training(sign), sign)(3).run(8)
    finding, slowdown = scene.finding("job_slowdown"), track(scene).slowdown
    away(away(scene).run(0.2)).run(12)
    assert (scene.raised, scene.cleared) == ([], [])
    assert scene.finding("job_slowdown").id == finding.id
    after = track(scene).slowdown
    assert (after.since, after.before, after.now) == (
        slowdown.since,
        0.5,
        pytest.approx(3, abs=0.2),
    )
    lost = after.lost_seconds - slowdown.lost_seconds
    assert lost == pytest.approx(12 * WINDOW * 5 / 6, rel=0.1)
    getattr(scene, sign)(0.5).clears()


@either_sign
def test_a_job_that_slows_during_the_restart_is_held_to_its_old_pace(sign):
    scene = away(getattr(training(sign), sign)(3))
    assert "up from 0.5 s" in scene.raises_only("job_slowdown").summary


@either_sign
def test_the_gap_is_neither_a_slow_step_nor_a_pause(sign):
    scene = away(training(sign), 10)
    for _ in range(40):
        assert track(scene.run(0)).unit_time.seconds == pytest.approx(0.5)
    scene.stays_quiet()
    assert track(scene).pauses.longest(None) == 0
    assert max(scene.diagnosis.jobs[0].curve.waits) < 5


def test_a_slowdown_outlasts_a_fresh_readers_wrong_first_guess_at_the_step():
    scene = training().steps(3).run(8)
    away(scene).steps(None).prints("iter 7/50 | loss 2.5\n").run(0)
    scene.steps(3).run(12)
    assert scene.alarms() == ["job_slowdown"] and not scene.raised


@pytest.mark.parametrize("interrupt", [away, read_afresh])
def test_the_first_nan_keeps_its_place(interrupt):
    scene = training().steps(0.5, loss="nan").run(2)
    before = scene.finding("loss_diverged")
    assert "since step 481" in before.summary
    after = interrupt(scene).run(6).finding("loss_diverged")
    assert (after.id, after.summary, after.advice) == (before.id, before.summary, before.advice)
    assert (scene.raised, scene.cleared) == ([], [])
    scene.steps(0.5).clears()


def test_a_nan_that_is_not_yet_a_finding_keeps_its_place():
    scene = away(training().steps(0.5, loss="nan").run(0))
    assert "since step 481" in scene.raises_only("loss_diverged").summary


def test_pauses_and_curves_are_kept():
    scene = training().steps(None).load(range(2), WAITING).run(1.5)
    scene.steps(0.5).load(range(2), TRAINING).run(1)
    longest, points = track(scene).pauses.longest(None), scene.diagnosis.jobs[0].curve.points
    away(scene).run(0)
    assert track(scene).pauses.longest(None) == longest > WINDOW
    assert scene.diagnosis.jobs[0].curve.points[: len(points) - 1] == points[:-1]


def test_a_trainer_that_stops_during_the_restart_is_known_for_one():
    scene = training(listens=True).steps(None).load(range(2), WAITING)
    job = track(away(scene).run(0))
    assert job.has_computed and not job.serves and not job.seen_working
    assert scene.raises_only("collective_hang", 6)


@pytest.mark.parametrize("trains_on", [False, True])
def test_a_job_that_said_it_had_finished_has_unless_it_trains_on(trains_on):
    scene = training().steps(None).run(0.1)
    scene.logs["train"] = replace(scene.logs["train"], stage="last_step")
    away(scene.run(0)).steps(0.5 if trains_on else None).run(0.5)
    scene.jobs["train"] = replace(scene.jobs["train"], exits=(Exit(1000, 0, scene.time),))
    del scene.run(0).jobs["train"]
    assert scene.run(0).diagnosis.jobs[0].outcome.finish == (None if trains_on else "last_step")


@pytest.mark.parametrize("other", ["run", "user"])
def test_another_job_with_the_same_id_is_given_nothing(other):
    scene = training().steps(3, loss="nan").run(8)
    assert sorted(scene.alarms()) == ["job_slowdown", "loss_diverged"]
    if other == "run":
        replace_ranks(scene)
    else:
        scene.jobs["train"] = replace(scene.jobs["train"], user="bob")
    away(scene).steps(None).run(0)
    assert scene.alarms() == [] and pace(scene) is None
    assert scene.diagnosis.jobs[0].curve.points == ()
    scene.steps(3).stays_quiet()


def test_a_job_is_kept_through_a_restart_that_never_saw_it():
    scene = training().steps(3)
    jobs, scene.jobs = scene.jobs, {}
    scene.restart().run(1).restart().jobs = jobs
    scene.raises_only("job_slowdown")
    scene.jobs = {}
    assert scene.restart().run(11).diagnosis.saved_jobs == ()


def test_a_long_job_takes_little_room_and_its_past_keeps_its_weight():
    scene = Scene(H100, 1).job().load([0], TRAINING).steps(4).passes(1).run(60)
    assert len(json.dumps(encode(scene.diagnosis.saved_jobs))) < 12_000
    away(scene).steps(4.4).run(30)
    assert track(scene).progress.usual_step_seconds == 4
