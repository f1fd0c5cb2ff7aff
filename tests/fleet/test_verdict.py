"""One finding for a job on many nodes, whichever node has the cause."""

from dataclasses import replace

import pytest

from gpuwhy.daemon.outputs.report import node_of
from gpuwhy.daemon.outputs.state import State
from gpuwhy.diagnosis.fleet.engine import FleetEngine
from gpuwhy.model.events import Event
from gpuwhy.model.settings import Settings
from gpuwhy.model.snapshot import Snapshot
from tests.diagnosis.scene import WINDOW, fault, horovod, timeout, words, xid
from tests.diagnosis.stacks import BACKWARD, ITEM, LOCK, QUEUE, SLEEP, at, calling, own
from tests.diagnosis.test_job_failed import raised
from tests.fleet.scene import Cluster, labels
from tests.rig.cards import TRAINING, WAITING

either_view = pytest.mark.parametrize(
    "public",
    [pytest.param(False, id="full", marks=pytest.mark.slow), pytest.param(True, id="public")],
)
either_backend = pytest.mark.parametrize("backend", ["nccl", "gloo"])


def blocked(cluster, *ranks, stack=QUEUE):
    return cluster.wait(cluster.others(*ranks)).stand(ranks, WAITING, stack)


def agents_pages(cluster):
    return [n for n, s in cluster.scenes.items() for f in s.raised if f.severity == "critical"]


@either_view
@either_backend
@pytest.mark.parametrize("ranks", [[3], [2, 3]], ids=["rank", "node"])
def test_a_hang_names_the_node_the_rank_and_the_line(public, backend, ranks):
    cluster = blocked(Cluster(public=public, backend=backend), *ranks)
    page = cluster.verdict_within(36)
    assert labels(page) == ("collective_hang", "critical", "blocked_on_lock", "node2", ranks)
    assert page.location.place == "train.py:9" and " on node2, which " in page.summary
    assert bool(page.pids) is not public
    assert agents_pages(cluster) == ["node2"]  # which is the page where there is no hub
    cluster.keeps(page, 6)
    assert agents_pages(cluster) == ["node2"]
    assert cluster.train().run(5).alarms() == []


def test_a_deadlock_of_every_rank_is_no_one_nodes():
    page = blocked(Cluster(), *range(6)).verdict_within(36)
    assert (page.cause, page.node, page.location.line) == ("blocked_on_lock", "", 9)


def test_anyone_is_told_no_folder_function_or_pid():
    cluster = blocked(Cluster(public=True), 5, stack=replace(LOCK, file="/home/ada/cache.lock"))
    cluster.scenes["node3"].say(*raised(5))
    cluster.run(2)
    assert b"data.py" in cluster.sent
    for secret in ("/home", "cached", "cache.lock", "4471", "1001", "/data/"):
        assert secret.encode() not in cluster.sent.replace(b".1001", b"")


@either_view
def test_a_hang_that_times_out_is_still_that_hang(public):
    cluster = blocked(Cluster(public=public), 3)
    page = cluster.verdict_within(36)
    cluster.keeps(page, 3)
    for scene, ranks in cluster.on(cluster.others(3)):
        scene.say(*map(timeout, ranks))
    last = cluster.end().keeps(page, 8)
    assert last.id == page.id and last.evidence[-1].startswith("then: ")
    assert cluster.run(6).alarms() == []


@either_view
def test_the_end_of_a_chain_of_waits_is_found_on_the_last_node(public):
    cluster = Cluster(3, 2, (0, 1), (2, 3), (4, 5), public=public)
    for rank in range(4):
        cluster.wait([rank], "recv", peer=rank + 2)
    page = cluster.wait([4], group=3).stand([5], WAITING, QUEUE).verdict_within(36)
    assert (page.node, page.ranks, page.location.line) == ("node3", [5], 9)


@either_view
def test_calls_that_differ_between_nodes_are_a_mismatch_that_no_node_can_see(public):
    cluster = Cluster(public=public).wait([0, 1, 2, 3])
    page = cluster.wait([4, 5], "barrier", location=own("main", 83)).verdict_within(20)
    assert labels(page) == ("collective_hang", "critical", "mismatched_calls", "node3", [4, 5])
    assert page.location.line == 83 and agents_pages(cluster) == []


def test_groups_that_wait_for_one_another_across_nodes_are_a_cycle():
    cluster = Cluster(2, 1, (0, 1), (0, 1)).wait([0], group=1).wait([1], group=2)
    page = cluster.verdict_within(20)
    assert page.cause == "mismatched_calls" and "wait for one another" in page.summary


@either_view
def test_with_every_rank_in_one_collective_no_node_is_blamed(public):
    cluster = Cluster(public=public)
    page = cluster.wait(cluster.others()).verdict_within(70)
    assert labels(page) == ("collective_hang", "critical", "all_waiting", "", [])
    assert agents_pages(cluster) == []


@either_view
@either_backend
@pytest.mark.parametrize("ranks", [[0], [0, 1]], ids=["rank", "node"])
def test_an_evaluation_warns_of_its_rank_and_pages_nobody(public, backend, ranks):
    cluster = Cluster(public=public, backend=backend)
    cluster.wait(cluster.others(*ranks)).stand(ranks, TRAINING, ITEM)
    warning = cluster.verdict_within(90)
    assert labels(warning) == ("straggler", "warning", "rank_working", "node1", ranks)
    cluster.keeps(warning, 10)
    assert cluster.train().run(5).alarms() == []
    assert (len(cluster.raised), agents_pages(cluster)) == (1, [])


def test_a_rank_that_sleeps_until_the_others_time_out_is_named_by_their_timeout():
    cluster = blocked(Cluster(), 2, 3, stack=replace(SLEEP, deadline=90_400))
    assert labels(cluster.verdict_within(45))[:4] == (
        "straggler",
        "warning",
        "rank_sleeping",
        "node2",
    )
    for scene, ranks in cluster.run(2).on([0, 1, 4, 5]):
        scene.say(*map(timeout, ranks))
    (page,) = cluster.end().run(3).alarms()
    assert (page.severity, page.node, page.ranks) == ("critical", "node2", [2, 3])


def test_a_rank_that_a_log_names_is_placed_on_its_node():
    cluster = Cluster().stand([4], TRAINING, ITEM)
    cluster.stand(cluster.others(4), WAITING, BACKWARD).scenes["node1"].say(horovod(4))
    verdict = cluster.verdict_within(100)
    assert (verdict.severity, verdict.node, verdict.ranks) == ("warning", "node3", [4])
    assert agents_pages(cluster) == []


@either_view
@pytest.mark.parametrize("delay", [0, 0.7])
def test_a_death_is_the_first_rank_s_however_late_its_node_tells(public, delay):
    cluster = Cluster(public=public)
    for scene, ranks in cluster.on(range(4)):
        scene.say(*(fault("peer_closed", rank) for rank in ranks))
    cluster.end("node1", "node2").run(delay).scenes["node3"].say(*raised(5))
    death = cluster.end("node3").verdict_within(20)
    assert labels(death) == ("job_failed", "warning", "exception", "node3", [5])
    assert ("4471" in words(death.in_full())) is not public and "4471" not in words(death)
    cluster.keeps(death, 8)
    assert len(cluster.raised) == 1
    assert cluster.diagnosis.jobs[0].outcome.cause == "exception"


def test_ranks_that_wait_for_a_dead_one_are_no_second_finding():
    cluster = Cluster().wait([0, 1, 2, 3])
    cluster.scenes["node3"].say(*raised(5))
    death = cluster.end("node3").verdict_within(20)
    assert (death.code, death.node) == ("job_failed", "node3")
    for _ in range(16):  # long after its own node has forgotten it
        assert [f.node for f in cluster.run(1).alarms()] == ["node3"]
    assert len(cluster.raised) == 1


def test_a_mistake_that_every_node_makes_is_no_node_s():
    cluster = Cluster()
    for scene, ranks in cluster.on(cluster.others()):
        scene.say(*raised(ranks[0]))
    death = cluster.end().verdict_within(20)
    assert (death.node, death.location.line, death.evidence[0]) == ("", 47, "the same on 3 nodes")


def test_a_cancelled_job_raises_nothing_on_the_nodes_that_only_lost_their_peers():
    cluster = Cluster()
    cluster.scenes["node1"].say(Event("failure", "slurm", "stop", "1", detail="cancelled"))
    cluster.scenes["node2"].say(fault("peer_closed", 2))
    assert cluster.end().run(6).raised == []


def test_a_broken_gpu_is_the_only_finding_of_the_job_that_it_stops():
    cluster = Cluster().wait([0, 1, 4, 5])
    cluster.scenes["node2"].events.append(xid(79, 1))
    cluster.stand([2, 3], WAITING, ITEM).run(5)
    assert [(f.node, f.cause) for f in cluster.raised] == [("node2", cluster.alarms()[0].cause)]
    assert cluster.alarms()[0].signs


@either_view
@pytest.mark.parametrize("others", ["wait", "die"])
def test_a_silent_node_is_the_finding_with_the_ranks_that_it_ran(public, others):
    cluster = Cluster(public=public).silence("node2").wait([0, 1, 4, 5])
    if others == "die":
        cluster.scenes["node1"].say(fault("peer_closed", 0))
        cluster.end("node1", "node3")
    page = cluster.verdict_within(70)
    assert labels(page) == ("node_silent", "critical", "node_down", "node2", [2, 3])
    cluster.keeps(page, 3)
    cluster.end().keeps(page, 24)
    assert len(cluster.raised) == 1
    cluster.silent.clear()
    assert cluster.run(3).alarms() == []


def test_an_agent_that_restarts_under_a_healthy_job_is_nothing_and_one_that_stays_away_is_told():
    cluster = Cluster().silence("node2").run(4)
    cluster.silent.clear()
    assert cluster.run(2).raised == []
    page = cluster.silence("node2").verdict_within(200)
    assert (page.code, page.node, page.job_id) == ("node_silent", "node2", "")


def test_the_hub_does_not_speak_for_an_agent_that_it_cannot_read():
    cluster = Cluster()
    assert len(cluster.diagnosis.judged) == 3
    cluster.unread.add("node2")
    blocked(cluster, 3).run(4)
    assert [agent for agent, _ in cluster.diagnosis.judged] == ["node1:19473", "node3:19473"]
    assert [labels(f) for f in cluster.raised] == [("straggler", "warning", "remote_rank", "", [])]


@pytest.mark.parametrize("ever_read", [False, True])
def test_a_long_hang_waits_for_the_answer_of_a_node_that_is_slow_to_give_it(ever_read):
    cluster = Cluster()
    earlier = cluster.nodes["node2"]
    blocked(cluster, 3).run(22)
    cluster.engine = FleetEngine(Settings(WINDOW))
    cluster.slow["node2"] = earlier if ever_read else replace(earlier, report=None, heard_at=None)
    assert cluster.run(0.3).alarms() == []
    cluster.slow.clear()
    assert cluster.verdict_within(6).ranks == [3]


@either_view
def test_a_death_that_only_sruns_node_can_read_is_placed_on_the_ranks_node(public):
    cluster = Cluster(public=public)
    first = cluster.scenes["node1"]
    first.say(*raised(5))
    page = cluster.end().verdict_within(36)
    assert (page.cause, page.node, page.ranks) == ("exception", "node3", [5])
    state = State(Snapshot(first.time, 0), first.diagnosis, first.settings, ())
    assert node_of(state, first.finding("job_failed")) is None


def test_a_waiting_node_that_goes_silent_does_not_repeat_its_last_findings():
    cluster = blocked(Cluster(), 3)
    page = cluster.verdict_within(36)
    cluster.keeps(page, 3)
    assert cluster.scenes["node3"].alarms() == ["straggler"]
    cluster.silence("node3").keeps(page, 5)
    (status,) = cluster.diagnosis.jobs
    assert [len(part.states) for part in status.parts] == [2, 2, 0]


def test_a_node_that_comes_back_pages_for_no_hang_while_the_job_goes_on():
    cluster = Cluster().wait([0, 1, 2, 3]).silence("node3").run(4)
    assert [finding.code for finding in cluster.raised] == ["node_silent"]
    cluster.wait([4, 5]).silent.clear()  # they have just joined
    cluster.run(0.5).train().run(5)
    assert len(cluster.raised) == 1 and cluster.alarms() == []


def test_a_restart_of_the_hub_raises_nothing_anew():
    cluster = blocked(Cluster(), 3)
    page = cluster.verdict_within(36)
    assert cluster.restart().keeps(page, 2).id == page.id


def test_another_user_s_job_with_the_same_id_is_another_job():
    cluster = Cluster()
    scene = cluster.scenes["node3"]
    scene.jobs["train"] = replace(scene.jobs["train"], user="eve")
    sizes = {one.job.user: len(one.job.workers) for one in cluster.run(1).diagnosis.jobs}
    assert sizes == {"ada": 4, "eve": 2}


def slowed(cluster, late, *stacks, load=WAITING):
    """It has run steadily for a while. Now the `late` take three times as long."""
    for scene, _ in cluster.on(cluster.others()):
        scene.steps(1)
    cluster.run(6)
    for scene, _ in cluster.on(cluster.others()):
        scene.steps(3)
    waits = replace(calling("all_reduce", 55), count=2)
    third = replace(TRAINING, util=33, mem_util=20, sm_active=28)
    cluster.stand(cluster.others(*late), third, BACKWARD, waits)
    return cluster.stand(late, third if load is WAITING else load, *stacks)


@either_view
@pytest.mark.parametrize("late", [[3], [2, 3]], ids=["rank", "node"])
def test_a_slow_rank_is_named_with_its_line_though_every_node_slows_down(public, late):
    augment = at(own("augment", 31), own("main", 42), state="R", holds_gil=True, count=2)
    cluster = slowed(Cluster(public=public), late, BACKWARD, augment)
    warning = cluster.verdict_within(150)
    assert (warning.node, warning.ranks, warning.location.line) == ("node2", late, 31)
    assert warning.cause == "slow_rank"
    cluster.keeps(warning, 8)


@either_view
def test_a_node_whose_gpus_have_more_to_do_is_named_by_the_others_waits(public):
    cluster = slowed(Cluster(public=public), [4, 5], BACKWARD, load=TRAINING)
    warning = cluster.verdict_within(150)
    assert (warning.node, warning.ranks) == ("node3", [4, 5])
    whole = cluster.diagnosis.jobs[0].breakdown
    assert len(whole.ranks) == 6 and "waiting for ranks 4, 5" in whole.verdict


def test_a_job_that_slows_down_alike_everywhere_blames_no_node():
    augment = at(own("augment", 31), own("main", 42), state="R", holds_gil=True, count=2)
    warning = slowed(Cluster(), range(6), BACKWARD, augment).verdict_within(150)
    assert (warning.node, warning.ranks, warning.location.line) == ("", [], 31)
