"""PyTorch's count of backward passes gives signs of life and a pace to a job that prints none."""

import random
from dataclasses import replace

import pytest

from gpuwhy.diagnosis.history.passes import PassHistory
from gpuwhy.model.collectives import TorchRecords
from tests.diagnosis.scene import WINDOW, Scene
from tests.rig.cards import H100, TRAINING, WAITING


def silent(seconds=0.1, windows=8, **fields):
    return Scene(H100, 2).job(**fields).load(range(2), TRAINING).passes(seconds).run(windows)


def track(scene):
    return scene.engine._history.jobs["train"]


def pace(scene):
    return scene.diagnosis.jobs[0].pace


def replace_ranks(scene):
    for worker in scene.jobs["train"].workers:
        scene.rank(worker.rank, pid=worker.pid + 50)


def test_a_silent_job_has_a_pace_that_is_no_step_time():
    scene = silent(log=False)
    assert (pace(scene).step, pace(scene).step_seconds) == (None, None)
    assert pace(scene).backward_passes == 2400
    assert track(scene).unit_time == (pytest.approx(0.1), "backward pass")
    assert (track(scene).usual_gap, track(scene).last_advance) == (2, scene.time)


def test_printed_steps_are_the_pace_however_many_passes_each_takes():
    scene = silent().steps(0.8).run(8)
    assert track(scene).unit_time == (pytest.approx(0.8, rel=0.03), "step")
    scene.passes(0.4).stays_quiet()  # it accumulates fewer, larger batches


@pytest.mark.parametrize("seconds", [0.05, 1.3, 11])
def test_slower_passes_are_a_slowdown_in_their_own_words(seconds):
    scene = silent(seconds, 12).passes(3 * seconds)
    finding = scene.raises_only("job_slowdown", 4 if seconds < 10 else 12)
    assert finding.summary.startswith("Backward passes take ")
    assert "step" not in f"{finding.summary} {finding.evidence}"
    assert finding.lost_share == pytest.approx(2 / 3, abs=0.05)
    scene.passes(seconds).clears(6)


def test_a_bare_bar_does_not_keep_the_passes_from_being_timed():
    scene = silent(windows=0)
    for frame in range(180):
        scene.prints(f"\r {frame // 10}%|#   | {frame}/1000 [00:10<01:00,  1.00it/s]").run(0)
        scene.passes(0.1 if frame < 120 else 0.3)
    assert scene.finding("job_slowdown").summary.startswith("Backward passes take 0.3 s")


def test_a_slowdown_stays_when_a_sparse_log_first_shows_the_slow_steps():
    scene = silent().passes(0.3)
    scene.raises_only("job_slowdown")
    scene.steps(1.2).run(12)
    assert scene.alarms() == ["job_slowdown"] and not scene.cleared


@pytest.mark.parametrize(("train", "pause"), [(0.4, 0.4), (0.3, 1), (2, 6), (1, 0.3)])
def test_evaluations_and_checkpoints_that_begin_later_are_no_slowdown(train, pause):
    scene = silent()
    for _ in range(8):
        scene.passes(None).run(pause).passes(0.1).run(train)
    scene.stays_quiet(2)
    assert pace(scene).backward_pass_seconds == pytest.approx(0.1)


def test_a_long_wait_after_every_few_passes_is_a_slowdown():
    scene = silent(1)
    for _ in range(12):
        scene.passes(None).run(0.4).passes(1).run(0.2)
    assert scene.finding("job_slowdown").lost_share == pytest.approx(2 / 3, abs=0.1)


def test_ranks_that_restart_begin_a_new_count_and_pace():
    scene = silent()
    replace_ranks(scene)
    scene.passes(0.4).stays_quiet()
    assert (pace(scene).backward_passes, pace(scene).backward_pass_seconds) == (600, 0.4)
    assert track(scene).run == 1


@pytest.mark.parametrize("sign", ["passes", "steps"])
def test_a_pace_that_is_accepted_is_the_usual_one(sign):
    scene = getattr(silent(windows=0), sign)(0.1).run(8)
    getattr(scene, sign)(0.3).raises_only("job_slowdown")
    track(scene).accept_pace()
    assert track(scene).slowdown is None
    scene.clears()
    getattr(scene, sign)(0.9).raises_only("job_slowdown")
    assert track(scene).slowdown.before == pytest.approx(0.3, rel=0.05)


def test_a_rank_that_makes_passes_has_moved_and_moves_no_other():
    scene = silent(windows=2).load(range(2), WAITING).run(2)
    assert track(scene).pauses.since == track(scene).last_progress == scene.time
    stopped = scene.time
    scene.passes(None, [1]).run(1)
    pauses = track(scene).pauses
    assert (pauses.since, pauses.moved_at(1000)) == (stopped, scene.time)


def test_a_job_whose_light_passes_leave_its_gpus_idle_is_not_idle():
    scene = silent(windows=2).load(range(2), WAITING).run(25)
    assert not {"job_idle", "collective_hang"} & {finding.code for finding in scene.raised}


@pytest.mark.parametrize("gpu", ["MIG", "none yet"])
@pytest.mark.parametrize("sign", ["passes", "steps"])
def test_a_pause_is_timed_without_any_state_of_a_gpu(gpu, sign):
    scene = Scene(H100, 2).job()
    scene.read(range(2), utilization=None)
    for rank in range(2 * (gpu == "none yet")):
        scene.rank(rank, gpus=())
    stopped = getattr(scene, sign)(0.5).run(2).time
    getattr(scene, sign)(None).run(2)
    assert track(scene).pauses.since == stopped
    getattr(scene, sign)(0.5).run(1)
    assert track(scene).pauses.since == scene.time
    assert track(scene).pauses.longest(None) == pytest.approx(2 * WINDOW, abs=3)


def test_a_rank_of_which_nothing_can_be_seen_is_in_no_pause():
    scene = Scene(H100, 2).job()
    scene.read(range(2), utilization=None)
    assert track(scene.run(3)).pauses.since == scene.time


@pytest.mark.parametrize("count", [0, 40])
def test_passes_from_before_the_agent_show_that_a_job_trains(count):
    scene = Scene(H100, 2).job(listens=True).load(range(2), WAITING).passes(None)
    scene.pass_counts = {1000: count, 1001: count}
    job = track(scene.run(1))
    assert (job.made_backward_pass, job.has_computed, not job.serves) == (count > 0,) * 3
    assert job.last_advance is None


@pytest.mark.parametrize("seed", range(20))
def test_the_total_is_a_ranks_own_count_and_never_falls_while_one_goes_on(seed):
    chance, history, counts, last = (
        random.Random(seed),
        PassHistory(),
        dict.fromkeys(range(4), 1),
        0,
    )
    for now in range(200):
        counts = {pid: count + chance.randrange(3) for pid, count in counts.items()}
        if chance.random() < 0.05:  # any rank but the first is replaced
            del counts[chance.choice(list(counts)[1:])]
            counts[100 + now] = 0
        read = {
            pid: replace(TorchRecords(pid), backward_passes=chance.choice([n, n, None]))
            for pid, n in counts.items()
            if now == 0 or chance.random() < 0.8
        }
        history.update(now, counts, read, WINDOW)
        assert last <= (history.total or 0) <= 2 * now + 3
        last = history.total or 0
    assert last >= counts[0] - 20
