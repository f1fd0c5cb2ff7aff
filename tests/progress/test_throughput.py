"""Longer steps are no slowdown while the throughput that the job prints holds."""

import random

import pytest

from tests.progress.support import Job, Trainer, printed
from tests.rig.cards import TRAINING


def rate_in(text):
    latest = Job().prints(text).latest
    return latest and latest.throughput and latest.throughput.value


@pytest.mark.parametrize(
    ("case", "rate"),
    {
        "megatron": 388.2,
        "deepspeed": 156.20418837251,
        "torchtitan": 36.39,
        "nanogpt": 34.18,
        "olmo": 6214,
        "timm": 621.36,
        "open_clip": 621.3,
        "fairseq": 6214,
        "maxtext": 388.2,
        "llm_c": 34.2,
    }.items(),
)
def test_the_rate_of_real_trainers(case, rate):
    assert rate_in(printed(case, 120)) == pytest.approx(rate)


@pytest.mark.parametrize(
    ("text", "rate"),
    [
        ("step 5 | loss 2.1 | tok/s 48.2k", 48200),
        ("step 5 | loss 2.1 | 48,200 tokens/sec | lr 3e-4", 48200),
        ("step 5 loss 2.1 tokens/s 48200 lr 3e-4", 48200),
        ("step 5 loss 2.1 48200 tok/s 412 ms", 48200),
        ("step 5 loss 2.1 tokens/s 48200 seq 2048", 48200),
        ("step 5 seq_len 2048 tokens/s 48200", 48200),
        ("{'loss': '2.1', 'train_tokens_per_second': '1.2e+04', 'epoch': '0.1'}", 12000),
        ("iter 5 loss 2.1 speed: 812.5 img/s", 812.5),
        ("Epoch[0] Batch [20] Speed: 812.5 samples/sec accuracy=0.1", 812.5),
        ("step=5 loss=2.1 throughput=812.5 samples/s", 812.5),
        ("step=5 loss=2.1 samples_per_sec=812.5 steps_per_sec=3.1", 812.5),
        ("|    fps             | 1843     |", 1843),
        ("SPS: 1843", 1843),
        ("step 5 loss 2.1 throughput: 3.1 it/s", None),
        ("step 5 loss 2.1 3.1 steps/s 0.32 s/it 12 batches/s eps: 1e-8 ups=2.4", None),
        ("step 5 loss 2.1 peak TFLOPS: 989 loader 5120 img/s 103 MB/s", None),
        ("{'eval_loss': 0.9, 'eval_samples_per_second': 512.1}", None),
        ("{'train_runtime': 91.2, 'train_samples_per_second': 512.1}", None),
        ("step 5 loss 2.1 tokens/s 0", None),
    ],
)
def test_which_figure_is_a_rate_of_work(text, rate):
    assert rate_in(text + "\n") == (rate and pytest.approx(rate))


@pytest.mark.parametrize(
    "case", ["tqdm", "keras", "flax", "dataset_map", "vllm_batch", "sglang", "benchmark", "rsl_rl"]
)
def test_other_rates_are_not_read(case):
    assert not rate_in(printed(case, 120))


def measured(noise=0.02, every=1, form="step {step} | loss 2.5 | {rate:.0f} tok/s\n"):
    chance = random.Random(7)

    def line(job):
        rate = job.work / job.seconds * chance.gauss(1, noise)
        return form.format(step=job.step, rate=rate) * (job.step % every == 0)

    return line


def since_the_start(digits=0):
    def line(job):
        return f"step {job.step} loss 2.5 tok/s {job.done / job.time:.{digits}f}\n"

    return line


@pytest.mark.parametrize(
    "line",
    [
        measured(),
        measured(0),
        measured(0.05, every=20),
        measured(form="{rate:.1f} samples/s\n", every=10),
        since_the_start(),
    ],
)
def test_a_curriculum_is_no_slowdown_and_a_slowdown_after_it_is(line):
    job = Trainer(line).trains(10, 0.5, work=5000)
    job.trains(16, 1, work=10000).trains(24, 2, work=19000).scene.stays_quiet(0)
    slowdown = job.trains(20, 4, work=19000).track.slowdown
    assert (slowdown.before, slowdown.now) == pytest.approx((2, 4), rel=0.1)
    assert job.scene.alarms() == ["job_slowdown"]


def test_a_curriculum_late_in_a_long_run_and_after_a_restart():
    job = Trainer(measured(), step=10**6).trains(8, 0.5, work=5000)
    job.scene.restart()
    job.trains(8, 1.5, work=15000).scene.stays_quiet(0)


def test_a_curriculum_that_grows_step_by_step():
    job = Trainer(measured())
    for stage in range(30):
        job.trains(1, 0.5 + stage / 20, work=5000 + stage * 500)
    job.scene.stays_quiet(0)


def test_a_rate_that_is_printed_more_rarely_than_the_steps_is_waited_for():
    rare = measured(every=60, form="throughput: {rate:.0f} tokens/s\n")
    job = Trainer(lambda job: f"step {job.step} loss 2.5\n{rare(job)}")
    job.trains(10, 0.5, work=5000).trains(12, 1.5, work=15000).scene.stays_quiet(0)
    assert job.trains(11, 3, work=15000).scene.alarms() == ["job_slowdown"]


@pytest.mark.parametrize("slower", [1.4, 3])
@pytest.mark.parametrize("hours", [0, 10])
@pytest.mark.parametrize(
    ("line", "start_up"), [(measured(), 0), (since_the_start(), 0), (since_the_start(3), 300)]
)
def test_a_real_slowdown_is_told_as_soon_as_ever(line, start_up, hours, slower):
    job = Trainer(line, step=7200 * hours)
    job.time, job.done = job.step * 0.5 + start_up, job.step * 5000
    job.scene.run(start_up / 30)
    job.trains(8, 0.5, work=5000).trains(3.5, 0.5 * slower, work=5000)
    assert job.track.slowdown
    assert job.trains(12, 0.5 * slower, work=5000).scene.alarms() == ["job_slowdown"]


def test_a_creeping_slowdown_is_compared_with_the_usual_rate():
    job = Trainer(measured()).trains(20, 0.5, work=5000)
    for stage in range(25):
        job.trains(1, 0.5 + stage / 100, work=5000)
    assert job.scene.alarms() == ["job_slowdown"]


def test_a_rate_that_leaves_out_the_loader_hides_nothing():
    job = Trainer(measured()).trains(8, 0.5, work=5000)
    job.scene.load([0], TRAINING, util=45)
    assert job.trains(4, 1, work=10000).track.slowdown


def test_a_rate_that_a_bar_only_redraws_hides_nothing():
    frame = "\rtrain: 1%|#| {}/90000 [00:11<00:37, 2it/s, loss=2.5, tok/s=10000]"
    job = Trainer(lambda job: frame.format(job.step)).trains(8, 0.5)
    assert job.trains(12, 1.5).scene.alarms() == ["job_slowdown"]
