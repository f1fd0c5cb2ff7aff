"""`mp.spawn` on several nodes, with no records of NCCL's to say so."""

import pytest

from tests.diagnosis.scene import notice, words
from tests.diagnosis.stacks import QUEUE, StackScene, calling
from tests.rig.cards import H100, TRAINING, WAITING

BARRIER = calling("barrier", 7)


def spawned(sign, second):
    links = "remote" if sign == "links" else "local"
    scene = StackScene(H100, 2).job(launcher="spawn", links=links).steps(1)
    scene.say(*[notice("transport", 5)] * (sign == "log"))
    scene.load([0, 1], TRAINING).run(3).steps(None).load([0, 1], WAITING)
    return scene.stand([0], BARRIER).stand([1], second)


@pytest.mark.parametrize("sign", ["links", "log"])
def test_ranks_that_all_wait_here_may_wait_for_another_node(sign):
    found = spawned(sign, BARRIER).raises_only("straggler", 6)
    assert found.cause == "remote_rank"
    assert found.summary.startswith("Its ranks on this node have waited")


@pytest.mark.parametrize("sign", ["links", "log"])
def test_a_rank_whose_number_is_unknown_is_named_by_its_pid(sign):
    hang = spawned(sign, QUEUE).raises_only("collective_hang")
    assert (hang.ranks, hang.gpus) == ([], [1]) and "PID 1001" in hang.summary
    assert "numbers are unknown" in words(hang)


def test_on_one_node_the_numbers_are_the_ranks():
    assert spawned("", QUEUE).raises_only("collective_hang").ranks == [1]
    assert spawned("", BARRIER).raises_only("collective_hang").cause == "all_waiting"
