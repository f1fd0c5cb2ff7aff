"""Rules only read: turning one off changes no other's finding, but for no longer hiding it."""

from dataclasses import replace

import pytest

from gpuwhy.diagnosis.catalogue import FINDINGS
from tests.diagnosis.scene import horovod, timeout
from tests.diagnosis.stacks import ITEM, LOADER, QUEUE, SLEEP, StackScene, at, own
from tests.rig.cards import EXCHANGING, H100, SPINNING, TRAINING, WAITING


def hangs(scene):
    scene.steps(None).load([0], SPINNING).load([1], WAITING).stand([1], QUEUE).run(1.5)


def times_out(scene):
    hangs(scene)
    scene.say(timeout(0))
    scene.run(0.2).jobs.clear()


def pauses_under_horovod(scene):
    scene.steps(None).load([0], SPINNING).load([1], WAITING)
    scene.stand([1], replace(SLEEP, deadline=300)).run(1.5).say(horovod(1))


def slows_by_one_rank(scene):
    scene.run(2).steps(3).stand([1], at(own("augment", 31), state="R", holds_gil=True)).run(3)


def starves(scene):
    scene.run(2).steps(3).stand([0, 1], LOADER, LOADER, ITEM)
    for _ in range(12):
        scene.load([0, 1], TRAINING).run(0).load([0, 1], WAITING).run(0.25)


def exchanges(scene):
    scene.load([0, 1], EXCHANGING).run(3)


def played(story, *disabled):
    """The findings at its end, and every request for stacks on the way."""
    scene, requests = StackScene(H100, 2, disable=disabled).job().steps(1), []
    step = scene.engine.step

    def noting(snapshot):
        diagnosis = step(snapshot)
        requests.append(diagnosis.stack_requests)
        return diagnosis

    scene.engine.step = noting
    story(scene.load([0, 1], TRAINING).run(3))
    found = scene.run(0.5).diagnosis.findings
    return {f.code: replace(f, id="", since=0, age_seconds=0) for f in found}, requests


@pytest.mark.parametrize(
    "story", [hangs, times_out, pauses_under_horovod, slows_by_one_rank, starves, exchanges]
)
def test_disabling_a_rule_only_shows_what_it_hid(story, monkeypatch):
    monkeypatch.undo()  # these runs are compared with one another, not with frozen ones
    usual, requests = played(story)
    assert usual and any(requests)
    silent = [code for code in FINDINGS if code not in usual]
    for disabled in (silent, *([code] for code in usual)):
        found, asked = played(story, *disabled)
        hidden = {code for one in disabled if one in usual for code in FINDINGS[one].hides}
        kept = {code: finding for code, finding in usual.items() if code not in disabled}
        assert {code: f for code, f in found.items() if code not in hidden - set(usual)} == kept
        assert asked == requests
