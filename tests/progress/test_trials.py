"""A new trial in the same process is timed afresh. A new epoch is not."""

import pytest

from tests.progress.support import Job, Trainer, bar

pytestmark = pytest.mark.slow

# What comes between two trials. Optuna's and Hydra's are as their releases print them.
BETWEEN = [
    "\x1b[32m[I 2026-03-09 14:22:07,318]\x1b[0m Trial {0} finished with value: 0.38 and parameters:"
    " {{'lr': 0.01, 'batch': 32, 'epochs': 7}}. Best is trial 0 with value: 0.38.\n",
    "[I 2026-03-09 14:22:07,318] Trial {0} pruned. \n",
    "wandb: Agent Starting Run: k8jd9{0}la with config:\nwandb: \tbatch_size: 16\n",
    "Trial {0} Complete [00h 04m 00s]\n\nSearch: Running Trial #{1}\n",
    "[2026-03-09 14:22:07,318][HYDRA] \t#{1} : model=large\n",
    "Trial train_5c1d2_0000{1} started with configuration:\n",
    "===== Fold {1}/5 =====\n",
    "FOLD {1}\n" + "  (conv): Conv2d(64, 64)\n" * 200,
    "Starting run {1} of 5\n",
]


def epochs(form, length=100, header="", summary=""):
    """The lines of a trainer whose epochs have `length` steps."""

    def line(job):
        epoch, batch = divmod(job.step - 1, length)
        text = header * (batch == 0) + form + summary * (batch == length - 1)
        share = job.step / length
        return text.format(step=job.step, epoch=epoch + 1, batch=batch + 1, share=share)

    return line


BAR = "\rtrain: 1%|#| {batch}/100 [00:11<00:37, 2it/s, loss=2.5]"
WITH_EPOCHS = [
    epochs("Epoch {epoch} [{batch}/100] loss 2.5\n"),
    epochs("epoch {epoch} step {step} loss 2.5\n"),
    epochs(BAR, header="\nEpoch {epoch}/50\n"),
    epochs("step {batch} loss 2.5\n", header="Epoch {epoch}\n", summary="best epoch 1\n"),
    epochs("step {step} loss 2.5\n", header="Epoch {epoch}\n"),
    epochs("step {step} loss 2.5\n", summary="Epoch {epoch}: train loss 2.5\n"),
    epochs("\r 1%|#| {step}/9000 [00:11<00:37, 2it/s]\r{{'loss': 2.5, 'epoch': {share}}}\n"),
    epochs("", summary="Epoch {epoch}: train loss 2.5\n", length=10),
]


def is_timed_afresh(job, run=1):
    job.trains(8, 1.5).scene.stays_quiet(0)
    assert job.track.run == run
    assert job.track.passes.timing.usual_seconds == pytest.approx(1.5, rel=0.1)
    assert job.trains(8, 4.5).scene.alarms() == ["job_slowdown"]


@pytest.mark.parametrize("between", BETWEEN)
@pytest.mark.parametrize("line", [lambda _: "", epochs(BAR)])
def test_a_tuners_line_begins_a_trial(between, line):
    job = Trainer(line).trains(8, 0.5)
    job.scene.prints("\n" + between.format(0, 1))
    is_timed_afresh(job)


@pytest.mark.parametrize(
    "line",
    [*WITH_EPOCHS, epochs("step {step}/9000 loss 2.5\n"), epochs("epoch 0 iter {step} loss 2.5\n")],
)
def test_counters_that_start_again_begin_a_trial(line):
    job = Trainer(line).trains(8, 0.5)
    job.step = 0
    is_timed_afresh(job)


def test_another_total_begins_a_trial():
    job = Trainer(lambda job: bar(job.step, 480, "train")).trains(8, 0.5)
    job.step, job.line = 0, lambda job: bar(job.step, 960, "train")
    is_timed_afresh(job)


def test_a_name_on_every_line_begins_a_trial_only_when_it_changes():
    job = Trainer(epochs("fold 1 batch {batch} loss 2.5\n")).trains(8, 0.5)
    job.line = epochs("fold 2 batch {batch} loss 2.5\n")
    is_timed_afresh(job)


def uneven_epochs(job):
    epoch, batch = divmod(job.step, 40)
    return bar(batch, 40 + epoch % 3, f"Epoch {epoch}: ", ", loss=2.5")


def emptied_before_it_is_renamed(job):
    """As Lightning's bar is."""
    epoch, batch = divmod(job.step - 1, 100)
    emptied = bar(0, 100, f"Epoch {epoch - 1}: ", ", loss=2.5") * (batch == 0 and epoch > 0)
    return emptied + bar(batch + 1, 100, f"Epoch {epoch}: ", ", loss=2.5")


def inner_epochs(job):
    update, inner = divmod(job.step, 12)
    outer = f"update {update} reward 3 loss 1\n" * (inner == 0)
    return outer + f"epoch {inner // 3} batch {inner % 3} loss 2.5\n"


def lagging_rank(job):
    steps = (divmod(step, 40) for step in (job.step + 1, job.step))
    return "".join(f"epoch {epoch + 2} step {batch} loss 2.5\n" for epoch, batch in steps)


@pytest.mark.parametrize(
    "line",
    [
        *WITH_EPOCHS,
        epochs(BAR),
        epochs("batch {batch} loss 2.5\n", summary="saved out/fold_{epoch}/a.pt, 5-fold, seed 7\n"),
        uneven_epochs,
        emptied_before_it_is_renamed,
        lagging_rank,
        inner_epochs,
    ],
)
def test_a_slower_epoch_is_a_slowdown(line):
    job = Trainer(line).trains(1, 0.5)
    run = job.track.run
    job.trains(9, 0.5).trains(6, 1.5)
    assert (job.scene.alarms(), job.track.run) == (["job_slowdown"], run)


def test_a_rollback_to_a_checkpoint_is_no_trial():
    job = Job().trains(1000, 0.5)
    job.step = 800
    assert job.trains(10, 0.5).latest.trials == 0


def test_the_last_trials_figures_stay():
    job = Trainer(epochs(BAR)).trains(8, 0.5)
    job.scene.passes(None).prints("\n" + BETWEEN[0].format(0)).run(1)
    assert (job.track.run, job.track.pace().step_seconds) == (0, 0.5)


def test_a_trial_does_not_inherit_a_divergence():
    job = Trainer(epochs("step {step} loss nan\n")).trains(0.5, 0.5)
    job.step, job.line = 0, epochs("step {step}\n")
    job.trains(4, 0.5).scene.stays_quiet(0)


def test_a_trial_that_diverges_at_once_has_no_good_step_of_the_one_before():
    job = Trainer(epochs("step {step} loss 2.5\n")).trains(2, 0.5)
    job.step, job.line = 0, epochs("step {step} loss nan\n")
    finding = job.trains(2, 0.5).scene.finding("loss_diverged")
    assert finding.summary.endswith("since step 1 or earlier") and not finding.advice
