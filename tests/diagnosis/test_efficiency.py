import pytest

from gpuwhy.model.jobs import Worker
from tests.diagnosis.scene import NODES, Scene, node_id, notice, words
from tests.rig.cards import (
    A100,
    A6000,
    EXCHANGING,
    H100,
    RTX3080,
    SPINNING,
    TRAINING,
    V100,
    WAITING,
)

every_node = pytest.mark.parametrize(("card", "count"), NODES, ids=node_id)
THROUGH_THE_HOST = {"util": 100, "mem_util": 9, "power": 0.4, "sm_active": 20, "pcie": 5e9}


@pytest.mark.parametrize(("card", "count"), [(V100, 8), (H100, 8), (A100, 2), (A6000, 2)])
@pytest.mark.parametrize(
    ("nccl", "said", "cause"),
    [
        ({"NCCL_P2P_DISABLE": "1"}, [], "p2p_disabled"),
        ({"NCCL_P2P_LEVEL": "LOC"}, [], "p2p_disabled"),
        ({}, [notice("p2p_disabled")], "p2p_disabled"),
        ({}, [notice("transport", detail="shm")], "shared_memory_path"),
        ({"NCCL_P2P_DISABLE": "0"}, [], "other_backend"),
    ],
)
def test_unused_nvlink_and_what_is_behind_it(card, count, nccl, said, cause):
    scene = Scene(card, count).job(nccl=nccl)
    scene.say(*said)
    scene.load(scene.all, TRAINING, nvlink=1.2e6, **THROUGH_THE_HOST)
    assert scene.raises_only("nvlink_unused", 8).cause == cause
    scene.load(scene.all, TRAINING).clears()


def test_nvlink_is_not_expected_of_independent_jobs_or_across_bridges():
    sweep = Scene(V100, 4).load(range(4), TRAINING, nvlink=0)
    for gpu in sweep.all:
        sweep.job([gpu], name=f"sweep{gpu}")
    sweep.stays_quiet()
    Scene(A6000, 4).job([1, 2]).load([1, 2], TRAINING, nvlink=0).stays_quiet()


@pytest.mark.parametrize("launcher", ["slurm", "spawn"])
def test_nvlink_is_expected_of_tasks_only_once_they_are_seen_to_meet(launcher):
    def tasks(**job):
        return Scene(H100, 4).job(launcher=launcher, **job).load(range(4), TRAINING, nvlink=0)

    tasks().stays_quiet()
    tasks(links="local").raises_only("nvlink_unused", 8)


def test_unreadable_counters_are_not_zero():
    scene = Scene(V100, 4).job().load(range(4), TRAINING)
    scene.read(scene.all, nvlink_receive_rate=None, nvlink_transmit_rate=None)
    scene.stays_quiet()


def test_a_phase_without_exchange_and_a_small_exchange_are_quiet():
    scene = Scene(H100, 4).job().load(range(4), TRAINING).run(3)
    scene.load(scene.all, TRAINING, nvlink=0).stays_quiet()
    Scene(H100, 4).job().load(range(4), TRAINING, nvlink=5e5).stays_quiet()


@pytest.mark.parametrize(
    ("card", "gpus", "job", "said", "cause", "path"),
    [
        (RTX3080, [0, 1], {}, [], "no_p2p", "P2P"),
        (A6000, [1, 2], {}, [], "heavy_exchange", "PCIe"),
        (A6000, [1, 2], {}, ["shm"], "shared_memory_path", "shared memory"),
        (H100, [0], {"world_size": 4}, ["socket"], "socket_path", "sockets"),
        (H100, [0], {"world_size": 4}, ["ib"], "network_path", "other nodes"),
    ],
)
def test_communication_bound_names_the_path(card, gpus, job, said, cause, path):
    scene = Scene(card, 4).job(gpus, **job).load(gpus, TRAINING, nvlink=0, **THROUGH_THE_HOST)
    scene.say(*(notice("transport", detail=transport) for transport in said))
    finding = scene.raises_only("communication_bound")
    assert finding.cause == cause
    assert path in finding.summary and "5.0 GB/s" in words(finding)
    assert ("x16" in words(finding)) == (len(gpus) > 1) and 0.7 < finding.lost_share < 0.9
    scene.load(gpus, TRAINING).clears()


def test_a_light_model_with_a_trickle_on_nvlink_is_not_bound_by_it():
    Scene(H100, 4).job().load(
        range(4), TRAINING, sm_active=20, mem_util=8, nvlink=1e7
    ).stays_quiet()


def test_heavy_traffic_beside_real_compute_is_quiet():
    Scene(RTX3080, 4).job().load(range(4), TRAINING, pcie=6e9).stays_quiet()
    Scene(H100, 1).job().load([0], EXCHANGING).stays_quiet()


@every_node
def test_another_process_makes_a_straggler(card, count):
    scene = Scene(card, count).job().job([1], name="intruder", launcher="process")
    scene.load(scene.all, TRAINING, mem_util=40, sm_active=50, power=0.55).load([1], TRAINING)
    finding = scene.raises_only("straggler")
    assert (finding.job_id, finding.gpus, finding.cause) == ("train", [1], "shared_gpu")
    assert "intruder" in words(finding)


@every_node
def test_uneven_work_makes_a_straggler_only_when_it_is_gross(card, count):
    scene = Scene(card, count).job()
    scene.load(scene.all, TRAINING, mem_util=50, sm_active=65).load([0], TRAINING).stays_quiet()
    scene.load(scene.all, TRAINING, mem_util=9, sm_active=12, power=0.3).load([0], TRAINING)
    assert scene.raises_only("straggler").cause == "uneven_work"


def bursts(scene, windows):
    for _ in range(windows * 3):
        scene.load(scene.all, TRAINING).run(1 / 15).load(scene.all, WAITING).run(4 / 15)


@every_node
def test_bursts_are_starvation(card, count):
    scene = Scene(card, count).job()
    bursts(scene, 4)
    assert [finding.code for finding in scene.raised] == ["input_starved"]
    scene.load(scene.all, TRAINING).clears()


@pytest.mark.parametrize("pause", [0.5, 1, 1.5, 2, 3, 12])
def test_a_pause_or_a_slow_start_is_no_starvation(pause):
    scene = Scene(H100, 2).job()
    for _ in range(2):
        scene.load(scene.all, WAITING).run(pause).load(scene.all, TRAINING).run(4)
    assert scene.raised == []


def test_servers_and_models_split_over_gpus_are_not_starved():
    server = Scene(H100, 1).job(on_demand=True)
    bursts(server, 6)
    assert server.raised == []
    split = Scene(RTX3080, 4).job(workers=(Worker(1, None, (0, 1, 2, 3)),))
    split.load(split.all, TRAINING, util=24, mem_util=18).stays_quiet()


@pytest.mark.parametrize(
    ("count", "job", "severity"),
    [
        (4, {}, "critical"),
        (4, {"log": False}, "warning"),
        (1, {"launcher": "slurm"}, "warning"),
        (1, {"launcher": "process"}, "info"),
    ],
)
def test_a_job_that_stopped_computing(count, job, severity):
    scene = Scene(V100, count).job(**job)
    scene.load(scene.all, TRAINING).run(2).load(scene.all, WAITING).run(19)
    assert scene.raised == []
    assert scene.run(2).finding("job_idle").severity == severity
    scene.load(scene.all, TRAINING).clears()


def test_idleness_that_is_expected():
    server = Scene(H100, 2).job(on_demand=True).load([0, 1], TRAINING).run(2)
    assert server.load([0, 1], WAITING).run(25).raised == []
    assert Scene(H100, 2).job().load([0, 1], WAITING).run(25).raised == []
    chatty = Scene(H100, 2).job().load([0, 1], TRAINING).run(2)
    chatty.chatty.add("train")
    assert chatty.load([0, 1], WAITING).run(25).raised == []


def test_a_long_phase_on_the_cpu_does_not_page():
    scene = Scene(H100, 2).job().load([0, 1], TRAINING).run(2).load([0, 1], WAITING)
    scene.rank(0, cpu_cores=8.0)
    assert scene.raises_only("job_idle", 22).severity == "warning"


@pytest.mark.parametrize("load", [WAITING, SPINNING])
def test_a_rank_left_behind(load):
    scene = Scene(H100, 4).job().load(range(4), TRAINING).run(2)
    scene.exit(0, 1, 3)
    scene.rank(2, orphaned=True)
    finding = scene.load(scene.all, WAITING).load([2], load).raises_only("leftover_process", 25)
    assert finding.gpus == [2] and "kill 1002" in words(finding)
    scene.jobs.clear()
    scene.clears()


def test_a_detached_job_that_computes_is_not_left_over():
    scene = Scene(H100, 1).job().load([0], TRAINING)
    scene.rank(0, orphaned=True)
    scene.stays_quiet()


@pytest.mark.parametrize("pause", [1, 1.4, 2, 12])
@pytest.mark.parametrize("utilization", [55, 80])
def test_a_pause_is_no_starvation_at_a_modest_utilisation(pause, utilization):
    scene = Scene(A100, 2).job()
    for _ in range(2):
        scene.load(scene.all, WAITING).run(pause).load(scene.all, TRAINING, util=utilization).run(4)
    assert scene.raised == []


@pytest.mark.parametrize(("busy", "idle"), [(0.2, 0.8), (0.4, 0.6), (0.5, 1), (0.2, 1.3)])
def test_a_slow_rhythm_of_bursts_is_one_finding(busy, idle):
    scene = Scene(A100, 2).job()
    while scene.time < 20 * 30:
        scene.load(scene.all, TRAINING).run(busy).load(scene.all, WAITING).run(idle)
    assert ([finding.code for finding in scene.raised], scene.cleared) == (["input_starved"], [])


def test_ranks_that_poll_on_the_cpu_page_in_the_end():
    scene = Scene(V100, 2).job().load([0, 1], TRAINING).run(2).load([0, 1], WAITING)
    for rank in scene.all:
        scene.rank(rank, cpu_cores=1.0)
    assert scene.raises_only("job_idle", 39).severity == "warning"
    assert scene.raises_only("job_idle", 2).severity == "critical"


def test_a_rank_left_behind_is_seen_under_the_next_job():
    scene = Scene(H100, 2).job().run(1)
    scene.exit(0)
    scene.rank(1, orphaned=True)
    scene.job(name="next").load(scene.all, TRAINING)
    assert scene.raises_only("leftover_process").job_id == "train"


@pytest.mark.parametrize("load", [TRAINING, WAITING])
def test_a_sleeping_notebook_is_not_blamed_for_an_evaluation_or_a_checkpoint(load):
    scene = Scene(H100, 4).job().job([0], name="notebook", on_demand=True)
    scene.rank(0, cpu_cores=1.0)
    scene.load(scene.all, SPINNING).load([0], load, nvlink=0)
    assert scene.raises_only("straggler").cause == "rank_working"
