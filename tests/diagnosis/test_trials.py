"""Independent trials that were started as ranks are, with no records of PyTorch's to say so."""

from dataclasses import replace

import pytest

from gpuwhy.model.jobs import Exit
from gpuwhy.model.stacks import Frame, ProcessStack
from tests.diagnosis.scene import notice
from tests.diagnosis.stacks import ITEM, LOCK, QUEUE, StackScene, at, calling
from tests.diagnosis.test_doubts import doubt
from tests.rig.cards import H100, IDLE, RTX3080, SPINNING, TRAINING, WAITING


def two(launcher="slurm"):
    scene = StackScene(H100, 2).job(launcher=launcher, world_size=2).steps(1)
    return scene.load([0, 1], TRAINING).run(3)


@pytest.mark.parametrize(("load", "stack"), [(WAITING, QUEUE), (SPINNING, ITEM)])
def test_one_that_stalls_while_the_steps_go_on_is_in_doubt_and_holds_up_none(load, stack):
    scene = two().load([1], load).stand([1], stack)
    scene.stays_quiet(4)
    assert "no work is seen of PID 1001" in doubt(scene)


def test_one_that_has_long_ended_is_not_what_the_other_waits_for():
    scene = two().load([1], IDLE)
    scene.exit(1)
    scene.jobs["train"] = replace(scene.jobs["train"], exits=(Exit(1001, 1, scene.time, 0),))
    stuck = scene.run(3).steps(None).load([0], WAITING).stand([0], LOCK).raises_only("job_stuck", 6)
    assert stuck.ranks == [0]


@pytest.mark.parametrize(
    ("launcher", "stack", "unsure"),
    [("slurm", ITEM, True), ("slurm", calling("barrier", 7), False), ("torchrun", ITEM, False)],
)
def test_a_wait_with_no_sign_of_a_group_is_told_as_unsure(launcher, stack, unsure):
    scene = two(launcher).steps(None).load([0], SPINNING).stand([0], stack)
    hang = scene.load([1], WAITING).stand([1], QUEUE).raises_only("collective_hang")
    assert hang.ranks == [1] and ("unless they are independent trials" in hang.summary) == unsure


def test_ranks_that_slow_down_with_one_are_no_trials():
    scene = two().steps(8).load([0], SPINNING).run(4)
    assert scene.finding("straggler").ranks == [1]


IN_TENSORFLOW = at(Frame("/opt/site-packages/tensorflow/execute.py", 5, "run"), sleep="lock")
UNREAD = ProcessStack(0, 0, unread="no_permission")


def both_stand(first, second=QUEUE, launcher="slurm", **job):
    scene = StackScene(RTX3080, 2).job(launcher=launcher, world_size=2, **job).steps(1)
    scene.load([0, 1], TRAINING).run(3).steps(None).load([0, 1], WAITING)
    return scene.stand([0], first).stand([1], second)


@pytest.mark.parametrize("launcher", ["slurm", "spawn"])
@pytest.mark.parametrize("stack", [QUEUE, LOCK])
def test_those_that_stand_with_no_sign_of_a_group_are_stuck_and_do_not_page(launcher, stack):
    assert both_stand(stack, launcher=launcher).raises_only("job_stuck", 25).severity == "warning"


@pytest.mark.parametrize(
    "scene",
    [
        lambda: both_stand(UNREAD, UNREAD),
        lambda: both_stand(IN_TENSORFLOW),
        lambda: both_stand(replace(LOCK, uses_mpi=True)),
        lambda: both_stand(replace(LOCK, gloo_waits=True)),
        lambda: both_stand(LOCK, links="local"),
        lambda: both_stand(LOCK, launcher="torchrun"),
    ],
    ids=["unread", "library", "mpi", "gloo", "linked", "torchrun"],
)
def test_those_that_may_wait_for_one_another_page(scene):
    assert scene().raises_only("collective_hang", 6).severity == "critical"


def test_a_log_that_shows_a_group_makes_it_a_hang():
    scene = both_stand(LOCK)
    scene.say(notice("rank_identity", 1, world_size=2))
    assert scene.raises_only("collective_hang", 6).severity == "critical"
