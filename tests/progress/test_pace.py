import random

import pytest
from pytest import approx

from tests.progress.support import WINDOW, Job, bar


def warm(seconds=0.6, windows=5, **options):
    job = Job(**options)
    return job.trains(round(windows * job.window / seconds), seconds)


@pytest.mark.parametrize(("window", "interval"), [(30, 1), (3, 0.5), (2, 0.25)])
@pytest.mark.parametrize(("before", "after"), [(0.25, 0.75), (0.1, 0.6), (0.1, 0.14)])
def test_a_slowdown_is_seen_within_three_and_a_half_windows(window, interval, before, after):
    job = warm(before, window=window, interval=interval)
    began = job.time
    job.trains(round(3.5 * window / after), after)
    slowdown = job.history.slowdown
    assert (slowdown.before, slowdown.now) == approx((before, after), rel=0.15)
    assert slowdown.since == approx(began, abs=window)


def test_a_slowdown_does_not_drag_up_the_usual_and_ends_with_recovery():
    job = warm().trains(1000, 1.9)
    assert (job.history.usual_step_seconds, job.history.step_seconds) == approx((0.6, 1.9), 0.05)
    assert len({slowdown.since for slowdown in job.slowdowns}) == 1
    assert job.trains(100, 0.6).history.slowdown is None


def test_after_hours_a_slowdown_is_the_usual():
    job = warm(5).trains(1500, 10)
    assert (job.history.slowdown, job.history.usual_step_seconds) == (None, 10)


def test_slow_steps_need_several_of_them():
    job = warm(300, windows=80).trains(2, 900).waits(1)
    assert (job.slowdowns, job.history.usual_gap) == ([], 300)
    assert job.trains(2, 900).waits(1).history.slowdown.now == approx(900, 0.01)


def test_a_loader_that_stalls_every_few_steps_is_a_slowdown():
    job = warm(0.5).trains(80, lambda step: 0.5 if step % 8 else 8.5)
    assert job.history.slowdown.now == approx(1.5, 0.15)


def test_a_creeping_slowdown():
    assert warm(1).trains(2000, lambda step: 1 + step / 1500).history.slowdown


def test_a_slow_job_that_stops_is_not_slow():
    job = warm().trains(100, 1.9)
    assert job.history.slowdown
    assert job.waits(5 * WINDOW).history.slowdown is None


def evaluates(job, seconds):
    for step in range(seconds):
        job.prints(bar(step, seconds, "Validation: "))


@pytest.mark.parametrize("every", [10, 23, 25, 27, 50, 200])
@pytest.mark.parametrize("pause", [Job.waits, evaluates])
def test_regular_pauses_are_no_slowdown(every, pause):
    job, rng = Job(), random.Random(every)
    for _ in range(25):
        pause(job.trains(every, lambda _: rng.uniform(0.5, 0.7)), 40)
    assert job.slowdowns == []


@pytest.mark.parametrize("pause", [Job.waits, evaluates])
@pytest.mark.parametrize("seconds", [5, 600])
def test_one_pause_does_not_count_in_the_step_time(pause, seconds):
    job = warm()
    pause(job, seconds)
    for _ in range(200):
        assert job.trains(1, 0.6).history.step_seconds == approx(0.6, 0.1)
    assert job.slowdowns == []


def test_warm_up_is_not_the_usual():
    job = Job().trains(2, 90).trains(10, 3).trains(400, 0.6)
    assert (job.history.usual_step_seconds, job.slowdowns) == (approx(0.6, 0.05), [])


def test_uneven_steps_are_no_slowdown():
    rng = random.Random(3)
    assert Job().trains(3000, lambda _: rng.lognormvariate(0, 0.4)).slowdowns == []


@pytest.mark.parametrize("total", [8, 100])
def test_new_epochs(total):
    job = Job()
    for epoch in range(1000 // total):
        for step in range(total + 1):
            job.prints(bar(step, total, f"Epoch {epoch}: ", ", loss=1.5"), 1 if step else 7)
    assert (job.history.step_seconds, job.slowdowns) == (approx(1, 0.1), [])


def test_a_resumption_is_no_burst_of_speed():
    job = Job().prints(bar(0, 9000, "train"), 20)
    for step in range(5000, 5200):
        job.prints(bar(step, 9000, "train"))
        assert job.history.step_seconds in (None, 1)


def test_a_new_phase_has_its_own_usual():
    job = Job()
    for total, seconds in ((300, 1), (100, 4)):
        for step in range(total):
            job.prints(bar(step, total, "train"), seconds)
    assert (job.history.usual_step_seconds, job.slowdowns) == (4, [])


def test_buffered_bursts_give_the_true_pace():
    job = Job()
    for burst in range(12):
        job.prints("".join(f"step {burst * 400 + n} loss 1\n" for n in range(400)), 200)
    history = job.history
    assert (history.step_seconds, history.usual_gap, job.slowdowns) == (0.5, 200, [])


def test_bursts_that_span_epochs():
    job, lines = Job(), [f"Epoch {n // 100} [{n % 100}/100] loss 1\n" for n in range(5400)]
    for start in range(0, len(lines), 270):
        job.prints("".join(lines[start : start + 270]), 135)
    assert (job.history.step_seconds, job.slowdowns) == (0.5, [])


def test_old_text_gives_a_position_alone():
    job = Job().prints("".join(f"step {step} loss {step}\n" for step in range(30)), 100)
    history = job.history
    assert history.pace().step == 29
    assert (history.last_advance, history.step_seconds, history.usual_gap) == (None, None, None)


def test_a_slowdown_that_deepens_costs_what_each_step_lost():
    job = Job().trains(600, 1).trains(600, 2).trains(30, 10)
    assert job.history.slowdown.lost_seconds == approx(600 * 1 + 30 * 9, 0.05)
