import pytest

from gpuwhy.model.jobs import Worker
from tests.diagnosis.scene import NODES, Scene, node_id, timeout, words, xid
from tests.rig.cards import (
    A6000,
    B200,
    EXCHANGING,
    H100,
    RTX3080,
    SPINNING,
    TRAINING,
    V100,
    WAITING,
)

every_node = pytest.mark.parametrize(("card", "count"), NODES, ids=node_id)


def waiting_for_rank_1(card=H100, count=4, **job):
    scene = Scene(card, count).job(**job)
    scene.load(scene.all, TRAINING).run(3)
    return scene.load(scene.all, SPINNING, pcie=7.5e7).load([1], WAITING)


def states(scene):
    (status,) = scene.diagnosis.jobs
    return [status.states[worker.pid] for worker in status.job.workers]


@every_node
def test_a_hang_names_the_rank_that_is_not_spinning(card, count):
    scene = waiting_for_rank_1(card, count)
    finding = scene.raises_only("collective_hang", 2.5)
    assert (finding.severity, finding.gpus, finding.ranks) == ("critical", [1], [1])
    assert (finding.suspect_ranks, finding.missing_ranks) == ((1,), ())
    assert "probably" in finding.summary
    assert f"`sudo gpuwhy stacks {finding.job_id}`" in words(finding)
    assert states(scene)[:2] == ["spinning", "idle"]
    scene.load(scene.all, TRAINING).clears()


def test_rank_is_not_gpu_index():
    scene = Scene(V100, 8).job([7, 6, 5]).load([5, 7], SPINNING).load([6], WAITING)
    finding = scene.raises_only("collective_hang")
    assert (finding.ranks, finding.gpus) == ([1], [6])


def test_a_hang_is_found_without_a_log():
    assert "cannot see the job's output" in words(
        waiting_for_rank_1(log=False).raises_only("collective_hang")
    )


@pytest.mark.parametrize(
    "work",
    [{"cpu_cores": 1.0}, {"io_rate": 2e8}, {"children_cpu_cores": 8.0}, {"in_disk_wait": True}, {}],
)
def test_a_working_rank_is_a_straggler_for_twenty_windows(work):
    scene = waiting_for_rank_1()
    scene.rank(1, **work)
    if not work:
        scene.load([1], TRAINING, nvlink=0)
    finding = scene.raises_only("straggler", 19)
    assert (finding.ranks, finding.cause) == ([1], "rank_working")
    assert states(scene)[1] == ("host_busy" if work else "computing")
    finding = scene.raises_only("collective_hang", 2)
    assert (finding.ranks, finding.cause) == ([1], "rank_overdue")


def test_checkpoints_that_end_never_page():
    scene = waiting_for_rank_1()
    for _ in range(5):
        scene.rank(1, io_rate=2e8)
        scene.load(scene.all, SPINNING).load([1], WAITING).run(8)
        scene.rank(1, io_rate=0)
        scene.run(0.2).load(scene.all, TRAINING).run(1)
    assert {finding.severity for finding in scene.raised} == {"warning"}


def test_ranks_that_share_a_gpu_are_told_apart_by_cpu():
    scene = Scene(H100, 1).job([0, 0]).load([0], SPINNING)
    scene.rank(0, cpu_cores=2.0)
    assert scene.raises_only("collective_hang").ranks == [1]
    assert states(scene) == ["spinning", "idle"]


def test_a_rank_that_exited_is_the_culprit():
    scene = waiting_for_rank_1()
    scene.exit(1)
    finding = scene.raises_only("collective_hang")
    assert (finding.ranks, finding.gpus, finding.cause) == ([1], [1], "rank_exited")


@pytest.mark.parametrize("count", [1, 8])
def test_a_node_whose_ranks_all_spin_points_to_the_other_nodes(count):
    scene = Scene(H100, count).job(world_size=32, first_rank=8).load(range(count), SPINNING)
    assert scene.raises_only("straggler").cause == "remote_rank"
    assert scene.run(14).alarms() == ["straggler"]  # the others may be evaluating
    finding = scene.run(4).finding("collective_hang")
    assert (finding.cause, finding.ranks) == ("remote_rank", [])


@pytest.mark.parametrize(
    ("gpus", "iommu", "nccl", "cause"),
    [
        ([0, 1, 2], "translated", {}, "iommu"),
        ([0, 1], "translated", {}, "all_waiting"),
        ([0, 1, 2], "translated", {"NCCL_P2P_DISABLE": "1"}, "all_waiting"),
        ([0, 1, 2], "passthrough", {}, "all_waiting"),
    ],
)
def test_a_hang_cites_only_host_causes_that_fit(gpus, iommu, nccl, cause):
    scene = Scene(A6000, 8, iommu).job(gpus, nccl=nccl).load(gpus, SPINNING, power=0.3).run(4)
    finding = scene.finding("collective_hang")
    assert finding.cause == cause
    assert ("IOMMU" in words(finding)) == (cause == "iommu")


@every_node
def test_moving_bytes_are_no_hang(card, count):
    scene = Scene(card, count).job()
    scene.load(scene.all, EXCHANGING, nvlink=1e9).run(25)
    assert [finding.code for finding in scene.raised] == ["communication_bound"]


def test_steps_in_the_log_are_no_hang_but_other_output_hides_none():
    waiting_for_rank_1().steps(5).stays_quiet(25)
    scene = waiting_for_rank_1()
    scene.chatty.add("train")
    assert scene.raises_only("collective_hang").ranks == [1]


def test_tiny_kernels_with_an_advancing_log_are_no_hang():
    scene = Scene(H100, 4).job().load(range(4), SPINNING).load([1], WAITING)
    scene.chatty.add("train")
    scene.stays_quiet(25)


def test_a_step_now_and_then_is_no_hang():
    scene = Scene(H100, 2).job()
    for _ in range(12):
        scene.load(scene.all, SPINNING).run(1.5).load(scene.all, TRAINING).run(0)
    assert "collective_hang" not in {finding.code for finding in scene.raised}


def test_one_process_of_tiny_kernels_is_no_hang_even_on_several_gpus():
    scene = Scene(H100, 2).job(workers=(Worker(1, None, (0, 1)),), launcher="process")
    scene.load(scene.all, SPINNING, sm_active=2.3).stays_quiet()


def test_unreadable_traffic_is_not_taken_for_none():
    scene = Scene(V100, 4).job().load(range(4), SPINNING)
    scene.read(scene.all, nvlink_receive_rate=None, nvlink_transmit_rate=None)
    scene.stays_quiet()


def test_a_stray_sample_does_not_end_a_hang():
    scene = waiting_for_rank_1()
    for _ in range(6):
        scene.run(2).load([0], WAITING).run(0).load([0], SPINNING)
    assert (len(scene.raised), scene.cleared) == (1, [])


def test_the_timeout_takes_over_from_the_hang_and_keeps_its_suspect():
    scene = waiting_for_rank_1(count=8).run(4)
    scene.say(timeout(0))
    scene.run(0.2).jobs.clear()
    assert scene.raises_only("collective_stall").ranks == [1]


def test_a_fatal_xid_explains_the_hang():
    scene = waiting_for_rank_1()
    scene.events.append(xid(79, 1))
    assert scene.raises_only("xid_error").job_id == "train"


@pytest.mark.parametrize(
    ("card", "changes"), [(RTX3080, {"power": 0.55}), (B200, {"sm_active": 43, "power": 0.2})]
)
def test_a_hang_that_draws_more_power_or_holds_more_sms(card, changes):
    scene = Scene(card, 4).job().load(range(4), SPINNING, **changes).load([1], WAITING)
    assert scene.raises_only("collective_hang").ranks == [1]


@pytest.mark.parametrize(
    ("card", "changes"),
    [
        (RTX3080, {"power": 0.9}),
        (RTX3080, {"power": 0.55, "mem_util": 2}),
        (H100, {"sm_active": 50, "power": 0.4, "nvlink": 5e5}),
    ],
)
def test_compute_that_stays_in_the_cache_is_no_hang(card, changes):
    Scene(card, 2).job().load([0, 1], SPINNING, **changes).stays_quiet()


def test_a_server_between_requests_is_no_hang_until_its_first_rank_spins():
    scene = Scene(H100, 4).job(on_demand=True).load(range(4), SPINNING).load([0], WAITING)
    scene.stays_quiet(25)
    assert scene.load([0], SPINNING).load([2], WAITING).raises_only("collective_hang").ranks == [2]
    later_stage = Scene(H100, 2).job(on_demand=True, first_rank=2, world_size=4)
    later_stage.load([0, 1], SPINNING).stays_quiet()


def test_ranks_that_an_elastic_restart_dropped_are_not_blamed():
    scene = Scene(H100, 4).job(world_size=4).load(range(4), TRAINING).run(3)
    scene.job([0, 1, 2], world_size=3).load([3], WAITING).run(3)
    finding = scene.load([0, 2], SPINNING).load([1], WAITING).raises_only("collective_hang")
    assert (finding.ranks, finding.cause) == ([1], "rank_stuck")


def test_a_log_that_drops_out_of_view_has_not_advanced():
    scene = waiting_for_rank_1().run(4)
    log = scene.logs.pop("train")
    scene.run(1).logs["train"] = log
    assert (len(scene.run(4).raised), scene.cleared) == (1, [])
