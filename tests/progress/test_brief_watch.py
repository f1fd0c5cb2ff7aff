"""Ten seconds of polls give a true time for a step or a backward pass, or none."""

import random

import pytest

from gpuwhy.collectors.log_formats.progress_tracker import ProgressTracker
from gpuwhy.diagnosis.history.node import NodeHistory
from gpuwhy.model.collectives import TorchRecords
from gpuwhy.model.jobs import Job, JobLog, Worker
from gpuwhy.model.settings import Settings
from gpuwhy.model.snapshot import Snapshot

JOBS = (Job("train", "ada", "process", (Worker(7, None, (0,)),)),)


def watched(seed, seconds, shown=None, passes=1, window=30):
    """`shown` gives the last step that the log holds once so many are made."""
    chance, history = random.Random(seed), NodeHistory(Settings(window=window))
    tracker, now, began, read = ProgressTracker(), 0.0, -chance.uniform(1000, 2000), None
    while now < 10:
        made, logs = (now - began) / seconds, {}
        if shown:
            last = shown(int(made))
            lines = range(last + 1 if read is None else max(read + 1, last - 60), last + 1)
            tracker.feed("log", "".join(f"step {step} loss 2.5\n" for step in lines).encode())
            logs, read = {"train": JobLog(("log",), progress=tracker.progress())}, last
        records = {"train": (TorchRecords(7, "2.11", int(made * passes)),)} if passes else {}
        history.take(Snapshot(now, now, jobs=JOBS, logs=logs, records=records))
        now += chance.uniform(0.2, 0.215)
    return history.jobs["train"].unit_time


def in_bursts(size):
    """Python's two buffers let some bursts out early and hold others back."""
    return lambda step: step // size * size - step // size % 2 * size // 2


@pytest.mark.parametrize("window", [2.5, 30])
@pytest.mark.parametrize("seconds", [0.005, 0.05, 0.19, 0.22, 0.27, 0.41, 0.9, 1.7, 2.3, 3])
def test_passes_alone(seconds, window):
    for seed in range(5):
        time = watched(seed, seconds, window=window)
        assert time == (pytest.approx(seconds, rel=0.03), "backward pass")


@pytest.mark.parametrize("passes", [1, 4])
@pytest.mark.parametrize("seconds", [0.02, 0.3, 1.1])
def test_a_line_for_each_step_gives_a_steps_time(seconds, passes):
    for seed in range(5):
        time = watched(seed, seconds, lambda step: step, passes)
        assert time == (pytest.approx(seconds, rel=0.03), "step")


@pytest.mark.parametrize("passes", [1, 4])
@pytest.mark.parametrize("every", [30, 70, 100, 160])
@pytest.mark.parametrize("buffered", [False, True])
def test_a_sparse_or_buffered_log_gives_no_wrong_time(buffered, every, passes):
    shown = in_bursts(every) if buffered else lambda step: step // every * every
    for seed in range(5):
        seconds, unit = watched(seed, 0.037, shown, passes)
        assert seconds == pytest.approx(0.037 if unit == "step" else 0.037 / passes, rel=0.03)


def test_one_burst_that_is_read_in_two_polls_gives_no_time():
    steps = iter([100] * 20 + [200] + [300] * 40)
    assert watched(0, 0.1, lambda _: next(steps), passes=0) is None
