"""Where a step goes in a job that never was fast, and when the agent takes a profile."""

import random
from dataclasses import replace

import pytest

from gpuwhy.diagnosis.job.lost_time import charge, read_samples
from gpuwhy.model.stacks import Frame
from tests.diagnosis.scene import WINDOW, Scene
from tests.diagnosis.stacks import (
    BACKWARD,
    IDLE_WORKER,
    LOADER,
    QUEUE,
    StackScene,
    at,
    own,
    stdlib,
    torch,
    worker_at,
)
from tests.rig.cards import H100, SPINNING, TRAINING, WAITING

MODULE = torch("nn/modules/module.py", "_call_impl")
FORWARD = at(torch("nn/modules/conv.py", "forward"), MODULE, own("main", 46), state="R")
OPTIMIZER = at(torch("optim/sgd.py", "step"), own("main", 56), state="R")
ZERO_GRAD = at(torch("optim/optimizer.py", "zero_grad"), own("main", 42), state="R")
FETCH = torch("utils/data/_utils/fetch.py", "fetch")


def native(line):
    """`.item()`, or numpy: nothing in a stack tells them apart."""
    return at(own("main", line), state="R")


def python(line):
    return at(own("main", line), state="R", holds_gil=True)


def library(file, function):
    return Frame(f"/opt/env/lib/python3.12/site-packages/{file}", 7, function)


def counted(step):
    return [replace(stack, count=count) for stack, count in step.items()]


def training(count=1, busy=97):
    scene = StackScene(H100, count).job().steps(0.1)
    return scene.load(scene.all, TRAINING, util=busy, sm_active=0.85 * busy)


def breakdown(scene):
    found = scene.run(3).diagnosis.jobs[0].breakdown
    assert sum(found.shares.values()) == pytest.approx(1) and min(found.shares.values()) >= 0
    return found


def profiled(step, busy, children=()):
    return breakdown(training(1, busy).stand([0], *counted(step), children=children))


def test_one_of_several_losses_is_promised_only_its_own_gain():
    norms, plots = (at(own(name, 117), own("main", 53), state="R") for name in ("norms", "plots"))
    verdict = profiled({FORWARD: 8, BACKWARD: 22, norms: 50, plots: 20}, 30).verdict
    assert "Up to 3.3 times faster: 50% of each step is lost in train.py:117 (`norms`)." in verdict
    assert verdict.endswith("Without that alone, it would be 2.0 times faster.")


def test_the_verdict_comes_with_no_alert():
    norms = at(own("gradient_norms", 117), own("main", 53), state="R")
    step = {FORWARD: 8, BACKWARD: 10, norms: 80, OPTIMIZER: 2}
    scene = training(1, 47).steps(0.106).stand([0], *counted(step))
    assert breakdown(scene).verdict == (
        "A step takes 106 ms, and the GPU computes for 50. Up to 2.1 times faster: 53% of each "
        "step is lost in train.py:117 (`gradient_norms`)."
    )
    scene.stays_quiet()


@pytest.mark.parametrize("hidden", [native(58), python(58)])
def test_time_behind_a_busy_gpu_is_no_loss(hidden):
    found = profiled({FORWARD: 12, BACKWARD: 20, hidden: 68}, 97)
    assert found.verdict.endswith("It is already fast.") and found.lines == ()


@pytest.mark.parametrize(
    ("step", "line"),
    [
        ({python(52): 25, native(54): 35, python(58): 25}, 58),  # hidden, a wait, and exposed
        ({native(52): 60, native(58): 25}, 58),
        ({native(58): 60, ZERO_GRAD: 1, native(44): 25}, 44),  # round the end of the loop
        ({native(52): 58, OPTIMIZER: 2, native(58): 25}, 58),
        ({native(52): 70, OPTIMIZER: 2, native(58): 13}, 52),  # only 58 waits, for the optimizer
        ({native(47): 15, python(48): 25, native(58): 45}, 48),  # between forward and backward
        ({python(58): 25, native(44): 60}, 58),  # a save now and then, and a wait in `.to()`
    ],
)
def test_the_line_that_leaves_the_gpu_idle_is_named_and_not_the_longest(step, line):
    found = profiled({FORWARD: 5, BACKWARD: 10, **step}, 75)
    assert found.lines[0].location.line == line
    assert found.lines[0].share == pytest.approx(0.25, abs=0.02)


WASTE = own("waste", 9), own("main", 58)
IN_FORWARD = own("forward", 9), MODULE, own("main", 46)


@pytest.mark.parametrize(
    ("stack", "cause", "part"),
    [
        (at(own("decode", 9), FETCH, own("main", 40), state="R"), "loader", "input"),
        (at(MODULE, own("decode", 9), FETCH, own("main", 40), state="R"), "loader", "input"),
        (at(torch("serialization.py", "save"), *WASTE), "checkpoints", "checkpoint"),
        (at(*WASTE, sleep="timer"), "sleeps", "host"),
        (at(*WASTE, sleep="flush"), "files", "host"),
        (at(stdlib("socket.py", "readinto"), *WASTE, sleep="poll"), "other_process", "host"),
        (at(library("numpy/lib.py", "sort"), *IN_FORWARD, state="R"), "host_code", "host"),
        (at(*IN_FORWARD, state="R"), "native_code", "host"),
        (at(torch("_dynamo/convert_frame.py", "_compile"), *WASTE), "compiles", "host"),
    ],
)
def test_each_kind_of_waste_has_its_part_and_its_advice(stack, cause, part):
    found = profiled({FORWARD: 10, BACKWARD: 30, native(54): 15, stack: 45}, 55)
    assert (found.advice.cause, found.lines[0].location.line) == (cause, 9)
    assert found.shares[part] == pytest.approx(0.45) and found.best_speedup == pytest.approx(
        1 / 0.55
    )


@pytest.mark.parametrize(
    ("worker", "cause", "place"),
    [
        (worker_at(own("resize", 17, "data.py"), state="R"), "loader_workers", "data.py:17"),
        (worker_at(own("read", 12, "data.py"), sleep="file"), "storage", "data.py:12"),
        (IDLE_WORKER, "loader_handover", "train.py:40"),
    ],
)
def test_a_wait_for_the_loader_is_its_workers(worker, cause, place):
    workers = (replace(worker, count=9), IDLE_WORKER)
    found = profiled({LOADER: 40, FORWARD: 20, BACKWARD: 40}, 60, workers)
    assert (found.advice.cause, found.lines[0].location.place) == (cause, place)
    assert found.shares["input"] == pytest.approx(0.4)


def test_python_that_is_spread_over_a_modules_lines_is_no_launch():
    lines = {
        at(own("forward", n), *IN_FORWARD[1:], state="R", holds_gil=True): 4 for n in range(10)
    }
    found = profiled({**lines, BACKWARD: 10, native(58): 50}, 60)
    assert {line.location.function for line in found.lines} == {"forward"}
    assert "40% of each step is lost in several lines" in found.verdict


@pytest.mark.parametrize(
    ("feeder", "cause", "place"),
    [(python(12), "prefetcher", "train.py:12"), (LOADER, "loader_workers", "data.py:17")],
)
def test_a_wait_on_a_queue_is_the_thread_that_fills_it(feeder, cause, place):
    children = replace(feeder, feeds=True), worker_at(own("resize", 17, "data.py"), state="R")
    found = profiled({QUEUE: 40, BACKWARD: 60}, 60, children)
    assert (found.advice.cause, found.lines[0].location.place) == (cause, place)
    assert found.shares["input"] == pytest.approx(0.4)


def test_under_gloo_a_wait_for_a_rank_with_more_to_compute_is_no_exchange():
    scene = training(3, 49).stand(range(3), replace(BACKWARD, gloo_waits=True))
    found = breakdown(scene.load([1], TRAINING, util=98))
    assert "waiting for rank 1, which has more to compute" in found.verdict
    assert found.shares["exchange"] == pytest.approx(0.02)


@pytest.mark.parametrize(("load", "speedup"), [(WAITING, 1.5), (TRAINING, 1.03)])
def test_pauses_that_a_profile_missed_count_unless_the_gpu_works_in_them(load, speedup):
    scene, saving = training(), at(torch("serialization.py", "save"), *WASTE)
    for _ in range(12):
        scene.steps(0.1).load([0], TRAINING, util=97).stand([0], BACKWARD).run(2.4)
        scene.steps(None).load([0], load).stand([0], saving).run(1.2)
    found = scene.steps(0.1).load([0], TRAINING).run(0.2).diagnosis.jobs[0].breakdown
    assert found.best_speedup == pytest.approx(speedup, rel=0.06) and not scene.raised
    if load is WAITING:
        assert "counting its pauses" in found.verdict and found.lines[0].location.line == 9
        assert found.shares["checkpoint"] == pytest.approx(1 / 3, abs=0.04)


def test_a_small_model_is_told_to_launch_less():
    found = profiled({FORWARD: 27, BACKWARD: 70, native(58): 3}, 17)
    assert found.advice.cause == "launches" and "launching many short kernels" in found.verdict


def test_under_a_framework_the_line_that_started_it_is_not_named():
    loop = library("transformers/trainer.py", "train"), own("main", 90)
    backward = at(
        torch("autograd/graph.py", "_engine_run_backward"), torch("_tensor.py", "backward"), *loop
    )
    counting = at(library("transformers/utils.py", "count"), *loop, state="R", holds_gil=True)
    assert profiled({backward: 60, counting: 40}, 60).lines[0].location.place == "utils.py:7"


def test_a_comprehension_goes_by_its_function():
    inside = at(own("<listcomp>", 9), own("norms", 9), own("main", 58), state="R")
    assert profiled({BACKWARD: 50, inside: 50}, 60).lines[0].location.function == "norms"


def late(scene, seconds):
    for rank, one in enumerate(seconds):
        scene.record([rank], late_seconds=one)
    return scene


def test_a_late_rank_is_named_with_no_log():
    scene = StackScene(H100, 3).job(log=False).recording().load(range(3), TRAINING, sm_active=32)
    scene.passing = {0, 1, 2}
    late(scene, [0, 0, 0.7]).stand([0, 1], native(58)).load([2], TRAINING, util=30, sm_active=25)
    finding = scene.stand([2], *counted({python(44): 7, BACKWARD: 3})).raises_only("straggler", 5)
    assert (finding.ranks, finding.location.line) == ([2], 44)
    assert "on rank 2, while the others wait" in breakdown(scene).verdict
    late(scene, [0, 0, 0]).load(range(3), TRAINING).clears()


def test_a_rank_that_alone_reads_the_loss_is_late_and_harmless():
    scene = late(training(3).recording(), [0.09, 0, 0]).stand([1, 2], BACKWARD)
    assert breakdown(scene).advice.cause == "already_fast"
    scene.stays_quiet(40)
    assert len(scene.profiled) == 1


def test_ranks_with_less_to_compute_wait():
    found = breakdown(training(4).load([1, 2, 3], TRAINING, sm_active=45))
    assert found.advice.cause == "uneven_work" and found.ranks[0].shares["waiting"] == 0
    assert found.ranks[1].shares["waiting"] == pytest.approx(0.45, abs=0.05)


def test_gpus_that_take_turns_in_one_process_lose_nothing_on_its_lines():
    scene = training(4, 24).job([0], name="train")
    scene.rank(0, gpus=(0, 1, 2, 3))
    assert breakdown(scene.stand([0], *counted({BACKWARD: 3, native(58): 7}))).lines == ()


def test_a_profile_shorter_than_a_step_blames_no_wait():
    found = breakdown(training(1, 60).steps(15).stand([0], native(58)).run(6))
    assert found.lines == () and "--for 30s" in found.limits[0]


def test_with_stacks_off_the_counters_still_answer():
    scene = Scene(H100, 1).job().steps(0.1).load([0], TRAINING, util=60, sm_active=50)
    found = breakdown(scene)
    assert found.shares["host"] == pytest.approx(0.4) and "stacks.enabled" in found.limits[0]


def test_a_steady_job_is_profiled_once_and_again_when_its_pace_changes():
    scene = training().run(1)
    assert "steadily for 60 s" in scene.diagnosis.jobs[0].unprofiled
    assert len(scene.run(60).profiled) == 1
    assert len(scene.steps(0.05).run(60).profiled) == 2
    assert scene.diagnosis.jobs[0].breakdown.step.seconds == pytest.approx(0.05, rel=0.05)


def test_a_job_whose_pace_keeps_changing_is_profiled_for_10_s_in_10_minutes_at_most():
    scene = training()
    for turn in range(20):
        scene.steps(2 * 0.75**turn).run(4)
    assert len(scene.profiled) > 4 and not scene.raised
    assert all(
        third - first >= 20 * WINDOW
        for first, third in zip(scene.profiled, scene.profiled[2:], strict=False)
    )


def test_new_processes_under_the_same_id_begin_with_no_profile():
    scene = training()
    assert breakdown(scene)
    scene.rank(0, pid=4242)
    assert scene.run(1).diagnosis.jobs[0].breakdown is None
    assert breakdown(scene).ranks[0].pid == 4242


def test_a_server_and_a_hung_job_are_not_told_that_they_are_fast():
    server = StackScene(H100, 1).job(on_demand=True).load([0], TRAINING).run(6)
    assert "server" in server.diagnosis.jobs[0].unprofiled and not server.profiled
    hung = training(2).run(1).steps(None).load([0, 1], SPINNING).run(6)
    assert hung.diagnosis.jobs[0].breakdown is None


@pytest.mark.parametrize("seed", range(40))
def test_exactly_the_idle_time_is_charged_and_no_line_more_than_it_took(seed):
    chance = random.Random(seed)
    kinds = [FORWARD, BACKWARD, OPTIMIZER, ZERO_GRAD, LOADER, *map(native, range(41, 60, 3))]
    kinds += [*map(python, range(43, 60, 4)), replace(BACKWARD, gloo_waits=True)]
    chosen = chance.sample(kinds, chance.randint(1, len(kinds)))
    samples = read_samples(counted({stack: chance.randint(1, 60) for stack in chosen}), 0)
    took, idle = {one.stack: one.share for one in samples}, chance.random()
    lost = charge(samples, idle)
    assert sum(one.share for one in lost) == pytest.approx(idle)
    assert len({one.stack for one in lost}) == len(lost)
    assert all(0 <= one.share <= took[one.stack] + 1e-9 for one in lost)
