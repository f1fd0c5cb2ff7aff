"""When a run ends, where the total beside its step may be only an epoch's."""

import pytest

from gpuwhy.daemon.cli.doctor.tables import _time_left
from tests.progress.support import Job, bar, printed


def after(lines):
    job = Job()
    for line in lines:
        job.prints(line)
    return job.history.pace()


def steps(epoch, total, *numbers):
    return [f"{epoch} step {step}/{total} loss 0.5\n" for step in numbers]


@pytest.mark.parametrize(
    ("lines", "place"),
    [
        (steps("epoch 1/50", 600, 432, 433), (433, 30000)),
        (steps("epoch 0/50", 600, 432, 433), (433, 30000)),
        (steps("epoch 0/50", 600, 599) + steps("epoch 1/50", 600, 3), (603, 30000)),
        (steps("epoch 50/50", 600, 8, 9), (29409, 30000)),
        (steps("epoch 1/1", 600, 8, 9), (9, 600)),
        (["Epoch 2/5\n", *(printed("keras", step) for step in range(1, 9))], (5008, 25000)),
        ([printed("ultralytics", step) for step in (900, 901)], (10901, 500000)),
        (steps("epoch 0/3", 600, 432, 433), (433, 1800)),
        # These may be an epoch off.
        (steps("epoch 3/5", 600, 8, 9), None),
        (steps("epoch 0/4", 600, 432, 433), None),
        # These steps may be the run's, 600 to an epoch, until the epoch ends or fails to.
        (steps("epoch 1/50", 30000, 432, 433), None),
        (steps("epoch 1/50", 30000, 599) + steps("epoch 2/50", 30000, 601), (601, 30000)),
        (steps("epoch 1", 600, 432, 433), None),
        (steps("epoch 1", 900, 432) + steps("epoch 2", 900, 433), (433, 900)),
        ([printed("lightning", step) for step in (8, 9)], None),
        ([printed("tqdm", step) for step in (8, 9)], None),
        ([bar(8, 90), "\n{'loss': 0.5, 'epoch': 0.27}\n", bar(9, 90)], (9, 90)),
        ([printed("megatron", step) for step in (8, 9)], (9, 5000)),
        ([printed("epochs_only", step) for step in (8, 9)], (9, 5000)),
        (steps("", 600, 432, 433), (433, 600)),
        (steps("", 600, 599, 600, 1, 2), None),
        (["fold 1/5\n", *steps("", 600, 432, 433)], None),
    ],
)
def test_the_step_and_total_of_the_whole_run(lines, place):
    pace = after(lines)
    assert pace.total and (pace.run_step, pace.run_total) == (place or (None, None))


def test_the_time_to_the_printed_total_is_not_called_the_time_left():
    pace = after(steps("epoch 1/50", 600, *range(411, 421)))
    assert (pace.seconds_left, pace.run_seconds_left) == (180, 29580)
    shown = {"total": 600, "seconds_left": 180, "run_seconds_left": 29580}
    assert _time_left(shown) == "8.2 h left"
    assert _time_left(shown | {"run_seconds_left": None}) == "3 min to step 600"
