"""Trouble that fades before it clears is told as it was at its worst."""

from dataclasses import replace

import pytest

from tests.incidents.support import HOT, Kept
from tests.rig.cards import H100, TRAINING


def load(gpus, base, field, values, **others):
    return [
        lambda scene, value=value: scene.load(gpus, base, **{field: value}, **others)
        for value in values
    ]


def link_errors(rate):
    def stage(scene):
        scene.link(0, 1, errors={"crc": scene.healths[0].links[1].errors["crc"] + rate})

    return stage


def links_down(count):
    def stage(scene):
        for index in range(3):
            scene.link(0, index, state="down" if index < count else "up")

    return stage


STAGES = {  # the worst, a milder one, and health
    "thermal_throttle": [*load([1], HOT, "clock", (0.12, 0.6)), *load([1], TRAINING, "temp", [50])],
    "power_brake": load([1], TRAINING, "clock", (0.12, 0.6), reasons=0x80)
    + load([1], TRAINING, "temp", [50]),
    "clocks_limited": load([0, 1], TRAINING, "clock", (0.2, 0.55, 0.95), reasons=0),
    "straggler": load([1], TRAINING, "clock", (0.2, 0.6, TRAINING.clock), reasons=0),
    "job_slowdown": [lambda scene, pace=pace: scene.steps(pace) for pace in (4.0, 1.5, 1.0)],
    "nvlink_errors": [link_errors(rate) for rate in (1000, 10, 0)],
    "nvlink_down": [links_down(count) for count in (3, 1, 0)],
    "pcie_degraded": [lambda scene, x=x: scene.health(0, pcie_width=x) for x in (1, 8, 16)],
}


def hold(scene, stage, windows):
    for _ in range(2 * windows):
        stage(scene)
        scene.run(0.5)


@pytest.mark.parametrize("code", STAGES)
def test_the_figures_are_those_of_the_worst(tmp_path, code):
    scene = Kept(tmp_path, H100).train().run(6)
    worst, milder, healthy = STAGES[code]
    hold(scene, worst, 6)
    at_worst = scene.finding(code)
    hold(scene, milder, 5)
    mild = scene.finding(code)
    assert (mild.id, mild.severity) == (at_worst.id, at_worst.severity)
    assert mild.evidence != at_worst.evidence
    hold(scene, healthy, 8)
    (incident,) = (one for one in scene.incidents() if one["id"] == mild.id)
    (cleared,) = (one for one in scene.diagnosis.recent if one.id == mild.id)
    assert incident["summary"] == cleared.summary == at_worst.summary
    assert incident["until"] - incident["since"] > 240
    assert incident["evidence"] == list(cleared.evidence)
    if code == "nvlink_errors":  # a window holds three rises, or four
        assert "4000 new crc errors" in cleared.evidence[0]
    elif code != "job_slowdown":  # whose evidence is its cost so far
        assert cleared.evidence == at_worst.evidence


def test_the_worst_outlasts_a_restart(tmp_path):
    scene = Kept(tmp_path).train().load([1], HOT).run(3)
    at_worst = scene.finding("thermal_throttle")
    scene.load([1], replace(HOT, clock=0.6)).run(4).kill().run(4).load([1], TRAINING).run(4)
    (incident,) = scene.incidents()
    assert incident["until"] and incident["evidence"] == list(at_worst.evidence)
