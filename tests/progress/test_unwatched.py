"""What is not checked includes the speed or the loss of a training job that shows none."""

import pytest

from gpuwhy.daemon.outputs.report import report
from gpuwhy.daemon.outputs.unwatched import unwatched
from gpuwhy.daemon.outputs.web.caller import Caller
from gpuwhy.daemon.outputs.web.visibility import visible_to
from tests.daemon.test_metrics import state_after
from tests.diagnosis.scene import WINDOW, Scene
from tests.rig.cards import H100, IDLE, TRAINING


def busy(**fields):
    return Scene(H100, 2).job(**fields).load([0, 1], TRAINING)


def said(scene, discover=True):
    found = unwatched(scene.diagnosis.jobs, WINDOW, discover)
    return [f"{one.subject}: {one.reason}" for one in found]


def test_what_is_missing_why_and_what_would_give_it():
    scene = busy().run(4)
    assert said(scene) == [
        "speed and loss of job train: neither seen in the output, and no backward passes to count; "
        "print lines such as `step 5 loss 2.1`, and flush them"
    ]
    assert said(scene.passes(0.1).run(1))[0].startswith("loss of job train: none seen in the")
    assert said(scene.steps(0.1).run(1)) == []
    assert said(busy().prints("loss: 2.5\n").run(4))[0].startswith("speed of job train: no steps")


@pytest.mark.parametrize(("discover", "remedy"), [(True, "gpuwhy watch"), (False, "logs.discover")])
def test_output_that_is_out_of_view(discover, remedy):
    (line,) = said(busy(log=False).passes(0.1).run(4), discover)
    assert line.startswith("loss of job train: ") and remedy in line


def test_a_diverged_loss_is_watched():
    assert said(busy().steps(1, loss="nan").run(4)) == []


def test_not_a_job_that_has_just_begun_to_train_or_has_ended():
    scene = busy().load([0, 1], IDLE).run(8).load([0, 1], TRAINING).run(2)
    assert said(scene) == [] and said(scene.run(2))
    scene.jobs.clear()
    assert said(scene.run(0)) == []


@pytest.mark.parametrize("fields", [{"on_demand": True}, {"listens": True}])
def test_not_a_server(fields):
    assert said(busy(**fields).run(4)) == []


def test_not_pytorch_that_only_infers():
    assert said(busy().passes(None).run(4)) == []


def test_a_notebook_only_while_it_trains():
    scene = busy(on_demand=True).passes(0.1).run(4)
    assert said(scene)
    assert said(scene.passes(None).load([0, 1], IDLE).run(2)) == []


@pytest.mark.parametrize("first_rank", [0, 2])
def test_of_several_nodes_only_that_of_the_first_rank_says_so(first_rank):
    assert len(said(busy(first_rank=first_rank, world_size=4).run(4))) == (first_rank == 0)


def test_one_line_for_many_jobs_which_only_their_owner_reads():
    scene = Scene(H100, 8).load(range(8), TRAINING)
    for gpu in scene.all:
        scene.job([gpu], f"trial-{gpu}")
    state = state_after(scene, 140)

    def subjects(user):
        answer = visible_to(Caller(user=user), state, report(state))
        return [one["subject"] for one in answer["unchecked"]]

    assert subjects("ada") == ["speed and loss of jobs trial-0, trial-1, trial-2 and 5 more"]
    assert subjects("bob") == ["part of job trial-0"]
