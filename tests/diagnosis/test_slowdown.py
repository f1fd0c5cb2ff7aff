"""Where a slow job's time goes."""

from dataclasses import replace

import pytest

from tests.diagnosis.scene import Scene, words
from tests.diagnosis.stacks import (
    BACKWARD,
    IDLE_WORKER,
    ITEM,
    LOADER,
    StackScene,
    at,
    own,
    worker_at,
)
from tests.rig.cards import EXCHANGING, H100, RTX4090, TRAINING, WAITING

AUGMENT = at(own("blur", 31, "augment.py"), own("main", 42), state="R", holds_gil=True)
RESIZE = worker_at(own("resize", 17, "data.py"), state="R")


def slowed(count=4, card=H100, scene=StackScene, **job):
    scene = scene(card, count).job(**job).steps(0.5)
    return scene.load(scene.all, TRAINING).run(8).steps(1.9)


@pytest.mark.parametrize("count", [2, 8])
@pytest.mark.parametrize("waiting", [ITEM, BACKWARD])
def test_the_slow_rank_its_function_and_its_share(count, waiting):
    scene = (
        slowed(count)
        .stand(range(count), waiting)
        .stand([1], replace(AUGMENT, count=17), replace(waiting, count=8))
        .load(range(count), TRAINING, sm_active=35)
        .load([1], TRAINING, util=32, sm_active=30)
    )
    finding = scene.raises_only("job_slowdown")
    assert (finding.ranks, finding.cause, finding.location.place) == (
        [1],
        "slow_rank",
        "augment.py:31",
    )
    assert "up from 0.5 s since" in finding.summary
    assert finding.summary.endswith(
        "Rank 1 loses 68% of the time in augment.py:31 (`blur`); the others wait for it"
    )
    assert [group.waiting for group in finding.stacks] == [False, True]
    scene.steps(0.5).load(range(count), TRAINING).clears(6)


def test_native_code_is_told_from_a_wait_by_the_ranks_gpu():
    scene = slowed().stand([1], replace(AUGMENT, holds_gil=False)).load([1], TRAINING, util=50)
    assert scene.raises_only("job_slowdown").ranks == [1]


NATIVE = replace(AUGMENT, holds_gil=False)
IN_GLOO = replace(BACKWARD, gloo_waits=True)


@pytest.mark.parametrize(
    ("count", "rank", "waiting", "named"),
    [(2, 0, IN_GLOO, [0]), (3, 2, ITEM, [2]), (3, 0, ITEM, []), (2, 1, ITEM, [])],
)
def test_native_code_under_a_busy_gpu_is_told_by_the_other_ranks(count, rank, waiting, named):
    scene = slowed(count).stand(range(count), waiting).stand([rank], NATIVE)
    assert scene.raises_only("job_slowdown").ranks == named


def test_a_slow_loader_is_first_reported_with_its_workers_line():
    scene = slowed(1).stand([0], LOADER, ITEM, children=(IDLE_WORKER, RESIZE))
    first = next(f for _ in range(200) for f in scene.run(0.03).diagnosis.findings)
    assert first.location.place == "data.py:17"


@pytest.mark.parametrize(("count", "named"), [(1, []), (3, [2])])
def test_the_work_that_was_added_is_named_before_what_it_always_did(count, named):
    usual = at(own("collate", 9), own("main", 41), state="R", holds_gil=True, count=6)
    scene, last = StackScene(H100, count).job().steps(0.5), [count - 1]
    scene.stand(scene.all, usual, replace(BACKWARD, count=4))
    scene.load(scene.all, TRAINING, util=40, sm_active=35).run(8).steps(0.7)
    scene.stand(scene.all, usual, replace(BACKWARD, count=8))
    scene.stand(last, usual, replace(AUGMENT, count=4), replace(BACKWARD, count=4))
    scene.load(scene.all, TRAINING, util=57, sm_active=27).load(
        last, TRAINING, util=29, sm_active=25
    )
    finding = scene.raises_only("job_slowdown")
    assert (finding.ranks, finding.location.place) == (named, "augment.py:31")


@pytest.mark.parametrize(("trains", "waits"), [(2, 5), (2, 6), (2, 7)])
def test_new_pauses_between_fast_steps_get_their_line(trains, waits):
    scene = StackScene(H100, 1).job(log=False).recording().load([0], TRAINING)
    scene.passing = {0}
    scene.run(30)
    for _ in range(30):
        scene.passing = {0}
        scene.load([0], TRAINING).stand([0], BACKWARD).run(trains / 15)
        scene.passing = set()
        scene.load([0], WAITING).stand([0], AUGMENT).run(waits / 15)
    (finding,) = scene.diagnosis.findings
    assert finding.location.place == "augment.py:31"
    assert not any("waits for its GPUs" in one.summary for one in scene.raised)


def test_work_that_a_slower_gpu_hides_is_not_blamed():
    scene = StackScene(H100, 1).job().steps(0.5).load([0], TRAINING)
    scene.stand([0], replace(AUGMENT, count=8), replace(ITEM, count=2)).run(8).steps(1)
    scene.stand([0], replace(AUGMENT, count=4), replace(ITEM, count=6))
    finding = scene.raises_only("job_slowdown")
    assert (finding.cause, finding.location) == ("slower_on_gpu", None)


@pytest.mark.parametrize(("cores", "cause"), [(1.0, "shared_gpu"), (0.0, "slower_on_gpu")])
def test_another_process_on_its_gpu_is_named_unless_it_sleeps(cores, cause):
    scene = slowed(1).job(name="other", log=False, launcher="process")
    scene.jobs["other"] = replace(scene.jobs["other"], user="grace")
    scene.rank(0, cpu_cores=1.0), scene.rank(0, "other", cpu_cores=cores)
    finding = scene.raises_only("job_slowdown")
    assert finding.cause == cause
    assert ("Another process shares GPU 0: job other of grace" in finding.summary) == bool(cores)


@pytest.mark.parametrize(("power", "alarms"), [(TRAINING.power, []), (0.5, ["job_slowdown"])])
def test_fewer_passes_on_a_gpu_that_works_as_hard_are_larger_ones(power, alarms):
    scene = StackScene(H100, 1).job(log=False).recording().load([0], TRAINING)
    for passes in [20] * 120 + [8] * 90:
        scene.record([0], backward_passes=scene.records[0].backward_passes + passes).run(0)
        scene.load([0], TRAINING, power=power if passes < 20 else TRAINING.power)
    assert [finding.code for finding in scene.raised] == alarms


def test_ranks_that_are_all_slow_alike_have_no_culprit():
    finding = slowed().stand(range(4), AUGMENT, ITEM).raises_only("job_slowdown")
    assert (finding.ranks, finding.cause, finding.location.line) == ([], "slower_code", 31)
    assert "Each rank loses 50%" in finding.summary


@pytest.mark.parametrize(("world", "cause"), [(4, "slower_on_gpu"), (16, "slower_elsewhere")])
def test_ranks_that_only_wait_are_not_blamed(world, cause):
    finding = slowed(world_size=world).stand([2], BACKWARD).raises_only("job_slowdown")
    assert (finding.ranks, finding.cause, finding.location) == ([], cause, None)


def test_it_follows_a_loader_into_its_workers():
    scene = slowed(1).stand([0], LOADER, ITEM, children=(IDLE_WORKER, RESIZE))
    finding = scene.raises_only("job_slowdown")
    assert (finding.cause, finding.location.place) == ("slower_input", "data.py:17")


def test_without_stacks_it_still_comes():
    finding = slowed(scene=Scene).raises_only("job_slowdown")
    assert "stacks.enabled" in words(finding) and finding.location is None


def test_heat_hides_it_and_takes_its_figures():
    scene = slowed(card=RTX4090).load([2], TRAINING, power=0.19, clock=0.12, reasons=0x20).run(5)
    assert scene.alarms() == ["thermal_throttle"]
    assert "up from 0.5 s" in words(scene.finding("thermal_throttle"))


def test_only_the_time_that_is_really_lost_is_counted():
    scene = slowed().run(6)
    before = scene.diagnosis.totals
    after = scene.run(10).diagnosis.totals
    spent = after.gpu_seconds["job_slowdown"] - before.gpu_seconds["job_slowdown"]
    lost = after.lost_gpu_seconds["job_slowdown"] - before.lost_gpu_seconds["job_slowdown"]
    assert spent == pytest.approx(4 * 300) and lost == pytest.approx(spent * (1 - 0.5 / 1.9), 0.05)


def test_a_job_that_stays_slow_is_profiled_ever_more_rarely():
    assert slowed().stand([1], AUGMENT).run(60).profiled[8:] == []


def test_a_starved_job_gains_its_function_and_share():
    scene = (
        StackScene(H100, 1)
        .job()
        .steps(3)
        .stand([0], replace(LOADER, count=3), ITEM, children=(RESIZE,))
    )
    for _ in range(16):
        scene.load([0], TRAINING).run(0).load([0], WAITING).run(0.25)
    finding = scene.finding("input_starved")
    assert finding.location.place == "data.py:17" and "waiting for its data loader" in words(
        finding
    )
    assert "a step takes" in words(finding)


@pytest.mark.parametrize(("began_busy", "alarms"), [(False, []), (True, ["input_starved"])])
def test_rollouts_get_no_loader_advice_and_alert_only_if_they_are_new(began_busy, alarms):
    scene = StackScene(H100, 1).job().stand([0], replace(AUGMENT, count=4), BACKWARD)
    scene.load([0], TRAINING, **{} if began_busy else {"util": 20, "sm_active": 15}).run(1)
    assert scene.load([0], TRAINING, util=20, sm_active=15).run(6).alarms() == alarms
    assert scene.diagnosis.jobs[0].breakdown.advice.cause == "host_code"
    for finding in scene.diagnosis.findings:
        assert finding.location.place == "augment.py:31" and "worker" not in words(finding)


def test_an_exchange_gains_its_line_and_share():
    scene = StackScene(H100, 2).job().steps(2).load([0, 1], EXCHANGING, nvlink=1e9)
    finding = scene.stand([0, 1], replace(BACKWARD, count=4), AUGMENT).raises_only(
        "communication_bound"
    )
    assert finding.location.line == 50 and "98% of the time" in words(finding)
    assert "a step takes 2 s" in words(finding) and finding.lost_share > 0.95


def test_a_link_that_narrows_explains_a_slowdown():
    scene = slowed()
    scene.health(2, pcie_width=4)
    assert scene.run(6).alarms() == ["pcie_degraded"]
    assert "up from 0.5 s" in words(scene.finding("pcie_degraded"))


def test_a_link_that_was_always_narrow_hides_no_slowdown():
    scene = StackScene(H100, 4).job().steps(0.5)
    scene.health(2, pcie_width=4)
    scene.load(scene.all, TRAINING).run(8).steps(1.9).stand([1], AUGMENT).run(6)
    assert sorted(scene.alarms()) == ["job_slowdown", "pcie_degraded"]
    assert scene.finding("job_slowdown").ranks == [1]
    assert scene.diagnosis.totals.lost_gpu_seconds["pcie_degraded"] == 0


def test_heat_has_a_cost_in_a_job_that_prints_no_steps():
    scene = Scene(RTX4090, 4).job()
    scene.load(scene.all, TRAINING).run(3).load([2], TRAINING, power=0.19, clock=0.12, reasons=0x20)
    assert 0.7 < scene.run(5).finding("thermal_throttle").lost_share < 0.95


def test_the_line_that_grew_is_named_beside_a_longer_one_that_costs_nothing():
    new = at(own("remember", 77), own("main", 43), state="R", holds_gil=True)
    scene = StackScene(H100, 1).job().steps(0.5).stand([0], replace(AUGMENT, count=9), BACKWARD)
    scene.load([0], TRAINING).run(8).steps(0.75)
    scene.stand([0], replace(AUGMENT, count=9), replace(new, count=5), BACKWARD)
    finding = scene.raises_only("job_slowdown")
    assert (finding.cause, finding.location.line) == ("slower_code", 77)
