import random

import pytest

from tests.diagnosis.scene import NODES, Scene, node_id, words
from tests.rig.cards import B200, H100, IDLE, POWER_CAPPED, RTX4090, SPINNING, TRAINING, V100

every_node = pytest.mark.parametrize(("card", "count"), NODES, ids=node_id)
HOT = {"reasons": 0x20, "clock": 0.3, "power": 0.3}


def training(card, count):
    scene = Scene(card, count).job()
    return scene.load(scene.all, TRAINING).run(3)


@every_node
@pytest.mark.parametrize("load", [IDLE, TRAINING, POWER_CAPPED])
def test_a_healthy_node_raises_nothing_at_all(card, count, load):
    scene = Scene(card, count).job()
    assert scene.load(scene.all, load).run(8).raised == []


@every_node
def test_one_hot_gpu_is_one_finding_whatever_the_others_do(card, count):
    scene = training(card, count)
    scene.load(scene.all, SPINNING).load([1], TRAINING, **HOT)
    finding = scene.raises_only("thermal_throttle", 25)
    assert (finding.severity, finding.gpus, finding.ranks) == ("critical", [1], [1])
    assert "when it was cool" in words(finding)
    scene.load(scene.all, TRAINING).clears()
    assert len(scene.raised) == len(scene.cleared) == 1


@pytest.mark.parametrize(
    ("card", "core", "memory", "cause"),
    [(RTX4090, 52, None, "hot_spot"), (H100, 86, 80, "hot_core"), (H100, 60, 95, "hot_memory")],
)
def test_thermal_throttle_says_where_the_heat_is(card, core, memory, cause):
    scene = Scene(card, 1).load([0], TRAINING, **HOT)
    scene.read([0], core_celsius=core, memory_celsius=memory)
    assert scene.raises_only("thermal_throttle").cause == cause


def test_flapping_heat_pages_once():
    scene, rng = training(V100, 2), random.Random(1)
    for _ in range(300):
        scene.load([0], TRAINING, **(HOT if rng.random() < 0.35 else {})).run(0)
    assert [finding.code for finding in scene.raised] == ["thermal_throttle"]
    assert scene.cleared == []


def test_throttling_between_polls_is_seen_in_the_drivers_counters():
    scene = training(H100, 2).load([0], TRAINING, clock=0.55, temp=84)
    for _ in range(8):
        scene.health(0, thermal_share=0.5)
        scene.run(0.5)
    assert scene.alarms() == ["thermal_throttle"]


def counting(scene, **shares):
    for _ in range(8):
        scene.health(0, **shares)
        scene.run(0.5)
    return [finding for finding in scene.raised if finding.code == "thermal_throttle"]


@pytest.mark.parametrize(
    ("card", "load", "changes"),
    [
        (B200, TRAINING, {}),
        (B200, POWER_CAPPED, {}),
        (B200, POWER_CAPPED, {"clock": 0.45}),
        (B200, TRAINING, {"clock": 0.6}),  # bursts at the cap, which fall between the polls
        (B200, TRAINING, {"clock": 0.72, "power": 0.45, "reasons": 0x4}),
        (B200, TRAINING, {"clock": 0.72, "power": 0.85}),
        (B200, TRAINING, {"clock": 0.15, "power": 0.19}),  # its memory would show the heat
        (B200, TRAINING, {"clock": 0.5, "power": 0.4, "reasons": 0x2}),  # a clock that is set
        (RTX4090, TRAINING, {"clock": 0.15, "power": 0.19, "reasons": 0x2}),
        (RTX4090, TRAINING, {"clock": 0.6, "power": 0.45}),
    ],
)
def test_a_cool_gpus_thermal_counter_alone_raises_nothing(card, load, changes):
    scene = Scene(card, 1).job().load([0], load, temp=27, **changes)
    assert counting(scene, thermal_share=0.9) == []


def test_the_counter_and_a_collapse_of_clock_and_power_page_on_a_cool_core():
    scene = training(RTX4090, 4).load([0], TRAINING, clock=0.15, power=0.19, temp=45)
    (finding,) = counting(scene, thermal_share=0.9)
    assert (finding.severity, finding.cause) == ("critical", "hot_spot")


def test_on_a_hot_core_the_counter_is_believed_at_the_power_cap_too():
    scene = Scene(H100, 1).job().load([0], POWER_CAPPED, clock=0.45, temp=86)
    (finding,) = counting(scene, thermal_share=0.9)
    assert (finding.severity, finding.cause) == ("critical", "hot_core")


def test_an_old_driver_shows_heat_only_as_a_slowdown_on_a_hot_core():
    scene = training(V100, 1).load([0], TRAINING, reasons=0x8, clock=0.4, temp=88)
    assert scene.raises_only("thermal_throttle").cause == "hot_core"


@pytest.mark.parametrize(
    ("load", "changes"),
    [(TRAINING, {"reasons": 0x20, "clock": 0.87}), (POWER_CAPPED, {"reasons": 0x24})],
)
@pytest.mark.parametrize("count", [1, 4])
def test_a_slight_loss_or_the_power_caps_is_only_info(load, changes, count):
    scene = training(H100, count).load([0], load, **changes)
    scene.stays_quiet()
    assert scene.finding("thermal_throttle").severity == "info"


def test_heat_beyond_the_power_cap_pages():
    scene = Scene(H100, 4).job().load(range(4), POWER_CAPPED)
    scene.load([2], POWER_CAPPED, reasons=0x24, clock=0.4)
    assert scene.raises_only("thermal_throttle").gpus == [2]


def test_an_idle_gpu_with_a_thermal_reason_is_quiet():
    assert Scene(RTX4090, 1).load([0], IDLE, reasons=0x21).run(8).raised == []


@every_node
@pytest.mark.parametrize(("bits", "cause"), [(0x88, "power_supply"), (0x8, "hardware_slowdown")])
def test_power_brake(card, count, bits, cause):
    scene = training(card, count).load([0], TRAINING, reasons=bits, clock=0.25, power=0.3)
    finding = scene.raises_only("power_brake")
    assert (finding.severity, finding.gpus, finding.cause) == ("critical", [0], cause)
    scene.load([0], TRAINING).clears()


def test_slowdown_blips_are_quiet():
    scene = training(H100, 2)
    for _ in range(8):
        scene.load([0], TRAINING, reasons=0x8, clock=0.4).run(0)
        scene.load([0], TRAINING).run(1)
    assert scene.raised == []


LIMITS = [
    ({"limit": 0.4, "reasons": 0x4, "power": 0.99}, "power_limit"),
    ({"reasons": 0x2, "power": 0.4}, "locked_clocks"),
    ({"power": 0.4}, "unexplained_clocks"),
]


@every_node
@pytest.mark.parametrize(("changes", "cause"), LIMITS)
def test_all_alike_are_limited_but_one_alone_is_a_straggler(card, count, changes, cause):
    scene = training(card, count)
    finding = scene.load(scene.all, TRAINING, clock=0.35, **changes).raises_only("clocks_limited")
    assert (finding.gpus, finding.cause) == (list(scene.all), cause)
    scene.load(scene.all, TRAINING).clears()

    finding = scene.load([1], TRAINING, clock=0.35, **changes).raises_only("straggler")
    assert (finding.gpus, finding.ranks, finding.cause) == ([1], [1], cause)
    scene.load([1], TRAINING).clears()


def test_a_lone_gpu_with_no_job_in_view_can_be_limited():
    scene = Scene(RTX4090, 2).load([1], TRAINING, clock=0.2)
    assert "-i 1 " in words(scene.raises_only("clocks_limited"))


def test_a_modest_deliberate_limit_is_info():
    scene = Scene(H100, 4).job().load(range(4), POWER_CAPPED, limit=0.8, clock=0.58)
    scene.stays_quiet()
    assert scene.finding("clocks_limited").severity == "info"


def test_equally_capped_gpus_may_differ():
    scene = Scene(H100, 4).job().load(range(4), POWER_CAPPED)
    scene.load([0], POWER_CAPPED, clock=0.52).stays_quiet()


def test_thresholds_and_codes_can_be_set():
    slight = {"reasons": 0x20, "clock": 0.82}
    strict = Scene(H100, 1, thresholds={"thermal_throttle": {"clock_loss_ratio": 0.05}})
    assert strict.load([0], TRAINING, **slight).raises_only("thermal_throttle")
    disabled = Scene(H100, 1, disable=("thermal_throttle",))
    assert disabled.load([0], TRAINING, **HOT).run(8).raised == []


def test_gpu_seconds_count_the_whole_job():
    scene = training(H100, 4).load([1], TRAINING, **HOT).run(2)
    before = scene.diagnosis.totals.gpu_seconds["thermal_throttle"]
    totals = scene.run(2).diagnosis.totals.gpu_seconds
    assert totals["thermal_throttle"] - before == pytest.approx(4 * 60)
    assert totals["straggler"] == 0


@pytest.mark.parametrize("count", [1, 4])
def test_a_reason_that_flaps_while_the_clock_stays_low_pages(count):
    scene = Scene(RTX4090, count).job()
    for turn in range(60):
        scene.load(scene.all, TRAINING, **HOT | {"reasons": 0x20 * (turn % 3 == 0)}).run(0)
    assert scene.alarms() == ["thermal_throttle"]


def test_small_dips_now_and_then_are_only_info():
    scene = training(H100, 2)
    for turn in range(120):
        scene.load([0], TRAINING, **({} if turn % 5 else {"reasons": 0x20, "clock": 0.76})).run(0)
    assert [(f.code, f.severity) for f in scene.raised] == [("thermal_throttle", "info")]


def test_the_loss_to_a_lowered_limit_is_not_blamed_on_heat():
    scene = Scene(H100, 1).load([0], POWER_CAPPED, limit=0.6, reasons=0x24, clock=0.45).run(4)
    assert scene.finding("thermal_throttle").severity == "info"


@pytest.mark.parametrize("others", [0, 35])
@pytest.mark.parametrize(("changes", "cause"), LIMITS)
def test_a_slow_gpu_is_explained_though_the_others_read_idle(others, changes, cause):
    scene = training(V100, 4).load(range(4), TRAINING, util=others)
    finding = scene.load([2], TRAINING, clock=0.35, **changes).raises_only("straggler", 6)
    assert (finding.gpus, finding.cause) == ([2], cause)


def test_two_stragglers_are_plural():
    scene = training(V100, 8).load([2, 3], TRAINING, clock=0.35)
    assert scene.raises_only("straggler").summary.startswith("Ranks 2, 3 (GPUs 2, 3) slow the job")


def test_the_end_of_a_hot_job_does_not_page_again():
    scene = training(H100, 2).load([1], TRAINING, **HOT)
    scene.raises_only("thermal_throttle")
    scene.jobs.clear()
    scene.load(scene.all, IDLE).clears()


def test_heat_is_the_training_jobs_not_an_older_notebooks():
    scene = Scene(RTX4090, 1).job(name="notebook", on_demand=True).run(1).job()
    assert scene.load([0], TRAINING, **HOT).raises_only("thermal_throttle").job_id == "train"
