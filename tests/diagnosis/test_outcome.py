"""One answer to how a job ended, be it asked of the agent, of `report`, of `scan` or of `watch`."""

from dataclasses import replace

import pytest

from gpuwhy.diagnosis.catalogue import CAUSES, retry
from gpuwhy.diagnosis.outcome.decide import of_command
from gpuwhy.diagnosis.postmortem import diagnose_log
from gpuwhy.model.jobs import Exit
from tests.diagnosis.scene import Scene, fault, timeout
from tests.diagnosis.test_first_exit import end
from tests.diagnosis.test_job_failed import parse, raised, training
from tests.incidents.support import Kept
from tests.rig.cards import H100, IDLE, TRAINING


def outcome(scene):
    (status,) = scene.diagnosis.jobs
    return status.outcome


@pytest.mark.parametrize("status", [1, 129, 130, 131, 132, 134, 135, 136, 137, 139, 140, 143, 255])
def test_an_exit_code_means_the_same_to_all(tmp_path, status):
    scene = Kept(tmp_path, count=1).job(log=False).load([0], TRAINING).run(3)
    agents = outcome(end(scene, {0: status}).run(2))
    log = f"failed (exitcode: {status}) local_rank: 0 (pid: 1000) of binary: python\n"
    scans, watchs = diagnose_log(parse(log), None)[1], of_command(Exit(1, None, 0, status))
    assert len({(one.result, one.cause) for one in (agents, scans, watchs)}) == 1
    assert scene.job_report()["jobs"][0]["outcome"] == agents.result
    assert (agents.cause == "crash") == (status in (132, 134, 136, 139))


@pytest.mark.parametrize(
    ("events", "result"),
    [
        (raised(0), "failed"),
        (raised(0, "KeyboardInterrupt"), "cancelled"),
        ([timeout(0)], "failed"),
    ],
)
def test_it_holds_for_as_long_as_the_job_is_known(tmp_path, events, result):
    scene = Kept(tmp_path).train()
    assert outcome(scene).result == "running"
    scene.say(*events)
    end(scene.steps(None).load(scene.all, IDLE).run(1.5), {0: 1, 1: 1}).run(1)
    while scene.diagnosis.jobs:
        assert outcome(scene).result == result
        scene.run(0)
    assert scene.job_report()["jobs"][0]["outcome"] == result


@pytest.mark.parametrize(
    ("status", "computes", "said"),
    [(1, False, "ValueError"), (None, False, "ValueError"), (0, False, ""), (1, True, "code 1")],
)
def test_an_exception_before_any_step_outlasts_work_on_the_cpu(status, computes, said):
    scene = Scene(H100, 1).job().run(1)
    scene.say(*raised(0))
    scene.load([0], IDLE).rank(0, cpu_cores=0.9)
    assert scene.run(12).alarms() in ([], ["job_idle"])
    if computes:
        scene.load([0], TRAINING).run(2)
    deaths = [one for one in end(scene, {0: status}).run(2).raised if one.code == "job_failed"]
    assert [said in death.summary for death in deaths] == [True] * bool(said)


def test_nccls_warnings_as_a_finished_job_exits_raise_nothing():
    scene = training()
    scene.logs["train"] = replace(scene.logs["train"], stage="own_word")
    scene.run(0.1).say(*parse("a:1:1 [0] misc/a.cc:1 NCCL WARN Connection closed by remote peer\n"))
    end(scene, dict.fromkeys(range(4), 0)).stays_quiet(3)
    assert outcome(scene).result == "finished"


def test_a_node_whose_ranks_only_lost_a_peer_says_so_by_a_trait():
    (finding,), ended = diagnose_log([fault("peer_closed", 8)], None)
    assert "echo" in CAUSES[finding.cause].traits and ended.cause == finding.cause
    assert retry(finding) == "same"
