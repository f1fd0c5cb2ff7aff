import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tqdm import tqdm

from gpuwhy.collectors.log_formats.custom import check_pattern
from gpuwhy.collectors.log_formats.progress import read_progress
from gpuwhy.model.events import UserPattern
from tests.fuzz import targets
from tests.progress.support import CASES, Job, bar, printed

TRAINING = [name for name, case in CASES.items() if case["training"]]
ROUNDS = UserPattern(
    "rounds", "progress", "round ", r"round (?P<step>\d+):(?P<total>\d+) (?P<loss>\S+)"
)


def played(case, steps=range(101, 131), job=None, **values):
    job = job or Job()
    for step in steps:
        job.prints(printed(case, step, **values), 0.5)
    return job


@pytest.mark.parametrize("case", TRAINING)
def test_training_gives_its_step_pace_and_loss(case):
    pace, text = played(case).history.pace(), CASES[case]["text"]
    assert (pace.step, pace.step_seconds) == (130, 0.5)
    assert pace.loss == (0.4375 if "@LOSS@" in text else None)
    assert pace.total == (5000 if "@TOTAL@" in text else None) or case == "fairseq"


@pytest.mark.parametrize("case", sorted(CASES.keys() - TRAINING))
def test_other_output_is_not_training(case):
    assert played(case).history.pace() is None


@pytest.mark.parametrize("case", ["download_bar", "unnamed_bar", "torchtitan_validation"])
def test_other_work_is_a_sign_of_life(case):
    assert played(case).history.last_advance == 15


@pytest.mark.parametrize("case", ["heartbeat", "vllm_idle", "access_log", "watchdog", "retries"])
def test_monitors_and_servers_are_no_sign_of_life(case):
    assert played(case).history.last_advance is None


@pytest.mark.parametrize("case", TRAINING)
def test_the_same_step_again_is_no_advance(case):
    job = played(case)
    assert played(case, [130] * 10, job).history.last_advance == 15


@pytest.mark.parametrize(
    ("text", "step", "loss"),
    [
        ("iteration      120/    5000 | lm loss: 2.500000E+00 | loss scale: 1.0 |", 120, 2.5),
        ("step: 12,000  loss:  -0.25  tps: 6,214", 12000, -0.25),
        ("step 7 | time per step: 412 | best loss 0.1 | loss 3", 7, 3),
        ("micro_step=80 global_step=10 eval_loss=0.9 loss_cls=0.2 loss=1e-3", 10, 0.001),
    ],
)
def test_numbers_among_decoys(text, step, loss):
    line = read_progress(text)
    assert (line.counter.step, line.loss.value) == (step, loss)


def test_a_line_that_a_buffer_cut_waits_for_its_end():
    job = Job().prints("step 122 loss 0.5\nstep 12")
    assert job.latest.step == 122
    job.prints("3 loss 0.")
    assert (job.latest.step, job.latest.loss) == (122, 0.5)
    job.prints("25\n")
    assert (job.latest.step, job.latest.loss) == (123, 0.25)


def test_a_bar_on_stderr_and_its_loss_on_stdout():
    job = Job()
    for step in range(1, 20):
        job.prints(bar(step, 100), 0, "err").prints(f"{{'loss': {step}, 'epoch': 0.1}}\n", 1, "out")
    job.prints("{'train_runtime': 19.0, 'train_loss': 10.0, 'epoch': 1.0}\n", 1, "out")
    assert (job.latest.step, job.latest.loss, job.history.step_seconds) == (19, 19, 1)


def test_the_counter_that_moves_most_often_is_the_step():
    job = Job()
    for step in range(1, 100):
        job.prints(f"step {step * 7}: train loss 1.5, val loss 1.6\n" * (step % 20 == 1), 0)
        job.prints(f"iter {step}: loss 1.25\n")
        assert step < 4 or job.latest.step == step
    assert job.history.step_seconds == 1


def test_ranks_that_lag_do_not_set_the_step_back():
    job = Job()
    for step in range(100, 120):
        job.prints(f"step {step} loss 1\nstep {step - 2} loss 1\n")
    assert (job.latest.step, job.latest.jumps, job.history.step_seconds) == (119, 0, 1)


@pytest.mark.parametrize("options", [{}, {"total": None}, {"ascii": True}, {"position": 1}])
def test_the_real_tqdm(options):
    job, output = Job(), io.StringIO()

    def wait():
        job.prints(output.getvalue(), 2)
        output.seek(0)
        output.truncate()

    options = {"total": 40, "file": output, "mininterval": 0, "miniters": 1, **options}
    with tqdm(**options) as training:
        for step in range(1, 31):
            training.update()
            training.set_postfix(loss=1 / step)
            wait()
            if step % 10 == 5:
                for _ in tqdm(range(20), "Validation", file=output, mininterval=0, miniters=1):
                    wait()
                    assert job.history.last_advance >= job.time - 3
    pace = job.history.pace()
    assert (pace.step, pace.total, pace.loss) == (30, options["total"], 0.0333)
    assert (pace.step_seconds, job.slowdowns) == (2, [])
    assert pace.seconds_left == (20 if options["total"] else None)


def test_a_pattern_covers_the_rest():
    check_pattern(ROUNDS)
    job, unaided = Job([ROUNDS]), Job()
    for step in range(10):
        for one in (job, unaided):
            one.prints(f"\x1b[1mround {step}:90 0.75\x1b[0m\n", 2)
    pace = job.history.pace()
    assert (pace.step, pace.total, pace.loss, pace.step_seconds) == (9, 90, 0.75, 2)
    assert unaided.history.pace() is None


@pytest.mark.parametrize(
    ("regex", "reason"),
    [
        (None, "captures step or loss"),
        (r"(?P<total>\d+)", "captures step or loss"),
        (r"(?P<rank>\d+)", "only step, total and loss"),
    ],
)
def test_a_pattern_that_gives_nothing_is_refused(regex, reason):
    with pytest.raises(ValueError, match=reason):
        check_pattern(UserPattern("x", "progress", "round", regex))


_PIECES = st.one_of(
    st.builds(printed, st.sampled_from(sorted(CASES)), st.integers(0, 10**14)),
    st.builds(printed, st.sampled_from(TRAINING), st.integers(0, 9), st.floats().map(str)),
    st.text(max_size=5),
)


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.lists(_PIECES, max_size=30))
def test_any_mixture_gives_sane_figures(pieces):
    targets.progress("".join(pieces).encode(errors="replace"))
