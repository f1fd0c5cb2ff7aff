"""A restart of the agent neither resolves a finding nor raises it again."""

from dataclasses import replace

import pytest

from tests.diagnosis.scene import Scene, fault, horovod, timeout, xid
from tests.rig.cards import H100, RTX4090, SPINNING, TRAINING, WAITING

HOT = replace(TRAINING, power=0.19, clock=0.12, reasons=0x20, temp=52)


def training(card=H100):
    return Scene(card, 4).job().load(range(4), TRAINING).run(3)


def stands(scene, finding, windows):
    scene.restart().run(windows)
    now = scene.finding(finding.code)
    assert (scene.raised, scene.cleared) == ([], [])
    assert (now.since, now.severity, now.ranks) == (finding.since, finding.severity, finding.ranks)
    assert now.age_seconds > finding.age_seconds


def test_heat_stands_until_it_is_mended():
    scene = training(RTX4090).load([2], HOT)
    stands(scene, scene.run(4).finding("thermal_throttle"), 20)
    scene.load([2], TRAINING).clears()


def test_heat_that_was_mended_meanwhile_clears_once_there_has_been_time_to_judge():
    scene = training(RTX4090).load([2], HOT).run(4)
    scene.restart().load([2], TRAINING).run(3)
    assert scene.alarms() == ["thermal_throttle"] and scene.diagnosis.warming_up
    scene.clears(1)
    assert not scene.diagnosis.warming_up


@pytest.mark.parametrize("event", [timeout(1), fault("cuda_error", 1), xid(31, 1)])
def test_a_logged_fault_ends_when_it_would_have(event):
    scene = training()
    scene.say(event)
    (finding,) = scene.run(2).diagnosis.findings
    stands(scene, finding, 7.5)
    scene.clears(1)


def test_a_stall_ends_when_its_job_resumes():
    scene = training().load(range(4), WAITING).run(2)
    scene.say(horovod(1, repeat_seconds=600))
    stands(scene, scene.run(1).finding("collective_stall"), 8)
    scene.load(range(4), TRAINING).clears()


def test_an_overdue_rank_does_not_pass_for_a_working_one():
    scene = training().load([1, 2, 3], SPINNING)
    stands(scene, scene.run(24).finding("collective_hang"), 30)
    scene.load(range(4), TRAINING).clears()


def test_a_stall_that_had_become_a_page_stays_one():
    scene = training().load([1, 2, 3], WAITING)
    for _ in range(12):
        scene.say(horovod(0))
        scene.run(2)
    scene.restart()
    for _ in range(12):
        scene.say(horovod(0))
        assert scene.run(2).finding("collective_stall").severity == "critical"
    assert (scene.raised, scene.cleared) == ([], [])


def test_an_idle_job_stands_until_it_computes():
    scene = training().load(range(4), WAITING)
    stands(scene, scene.run(22).finding("job_idle"), 30)
    scene.load(range(4), TRAINING).clears()


def test_a_lost_gpu_stands_although_the_driver_no_longer_counts_it():
    scene = Scene(H100, 4).run(1)
    scene.lost.add(3)
    finding = scene.run(2).finding("gpu_lost")
    scene.all = range(3)
    stands(scene, finding, 30)
    scene.all, scene.lost = range(4), set()
    scene.clears()


def test_a_finding_that_has_been_disabled_is_not_restored():
    scene = training(RTX4090).load([2], HOT).run(4)
    scene.settings = replace(scene.settings, disable=("thermal_throttle",))
    assert scene.restart().run(0).alarms() == []


@pytest.mark.parametrize("restarts", [False, True])
def test_a_silence_that_began_before_a_restart_is_a_lower_bound(restarts):
    scene = Scene(H100, 2).run(2).job().steps(1).load([0, 1], TRAINING).run(3)
    scene.steps(None).load([0], SPINNING).load([1], WAITING).run(1)
    if restarts:
        scene.restart()
    said = " ".join(scene.run(5).finding("collective_hang").evidence)
    assert "silent for" in said and ("silent for at least" in said) == restarts
