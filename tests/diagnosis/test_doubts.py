"""A job that may be stuck, where no rule can say so, is listed as not checked."""

import pytest

from gpuwhy.daemon.outputs.report import all_unchecked
from gpuwhy.daemon.outputs.state import State
from tests.diagnosis.scene import Scene
from tests.rig.cards import H100, SPINNING, TRAINING, WAITING


def busy(count=1, **job):
    return Scene(H100, count).job(**job).load(range(count), TRAINING)


def doubt(scene):
    found = all_unchecked(State(scene.snapshot(), scene.diagnosis, scene.settings, ()))
    return "".join(one.reason for one in found if one.subject == "whether job train is stuck")


def test_a_busy_gpu_with_no_steps_is_in_doubt_unless_the_job_has_paused_as_long():
    scene = busy().steps(1).run(2).steps(None)
    assert doubt(scene.run(3)) == ""
    assert "a kernel that never returns" in doubt(scene.run(2))
    assert doubt(scene.steps(1).run(1)) == ""
    assert doubt(scene.steps(None).run(5)) == ""


def test_a_job_that_never_showed_steps_is_not_in_doubt_while_it_computes():
    assert doubt(busy().run(6)) == ""


def test_a_silent_job_whose_gpu_never_rests_may_be_in_one_kernel():
    scene = busy().load([0], TRAINING, util=100)
    assert doubt(scene.run(3)) == ""
    assert "a kernel that never returns" in doubt(scene.run(2))
    scene.chatty.add("train")
    assert doubt(scene.run(1)) == ""


@pytest.mark.parametrize(("job", "said"), [({"listens": True}, True), ({"on_demand": True}, False)])
def test_an_open_port_alone_does_not_prove_a_server(job, said):
    scene = busy(**job).run(1).load([0], WAITING).run(5)
    assert ("may be a server" in doubt(scene)) == said


def test_a_server_whose_ranks_wait_for_its_first():
    scene = busy(2, on_demand=True).run(1).load([0], WAITING).load([1], SPINNING).run(5)
    assert "between requests and in a hang" in doubt(scene)


@pytest.mark.parametrize("cores", [0.0, 1.0], ids=["gloo", "mpi"])
def test_ranks_that_may_wait_on_the_cpu_with_no_stacks_to_show_it(cores):
    scene = busy(2).run(1).load([0, 1], WAITING)
    for rank in (0, 1):
        scene.rank(rank, cpu_cores=cores)
    assert "without its stacks" in doubt(scene.run(5))


@pytest.mark.parametrize(("job", "said"), [({}, True), ({"on_demand": True}, False)])
def test_a_job_on_mig_is_in_doubt_until_it_shows_progress(job, said):
    scene = busy(**job)
    scene.read([0], utilization=None, memory_utilization=None, sm_active=None)
    assert ("MIG" in doubt(scene.run(2))) == said
    assert doubt(scene.steps(1).run(1)) == ""
