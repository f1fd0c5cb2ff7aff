"""What the end of a job's output shows of its training."""

import pytest

from gpuwhy.collectors.log_formats.progress_tracker import ProgressTracker


def steps(*numbers, of=150, before=""):
    return [f"{before}step {number}/{of} loss 0.5" for number in numbers]


def bar(label, *numbers):
    return [f"{label}: {2 * n}%|##| {n}/50 [00:05<00:00, 9it/s, loss=0.5]" for n in numbers]


EVALUATION = ["Evaluating:  50%|# | 5/10 [00:01<00:01]", "Evaluating: 100%|##| 10/10 [00:02<00:00]"]


@pytest.mark.parametrize(
    ("lines", "stage"),
    [
        (steps(149, 150), "last_count"),
        ([*steps(149, 150), "epoch 1 loss 0.5"], "last_count"),
        ([*steps(149, 150), "epoch 1/1 loss 0.5"], "last_step"),
        (steps(149, 150, before="global_"), "last_step"),
        ([*steps(149, 150), *EVALUATION, "saved"], "last_count"),
        (bar("Epoch 3/3", 49, 50), "last_step"),
        (steps(75, before="epoch 1 ") + steps(150, before="epoch 2 "), "last_step"),
        (["Epoch 9/10 loss 0.5", "Epoch 10/10 loss 0.4"], "last_step"),
        (steps(39, 40), "mid_training"),
        ([*steps(149, 150), *steps(1, 2, of=900)], "mid_training"),
        (["Training complete", *steps(1, 2)], "mid_training"),
        ([*steps(39, 40), "Training complete."], "early_word"),
        ([*steps(39, 40), "Early stopping", "Training complete."], "own_word"),
        (["Finished training in 3 h"], "own_word"),
        ([*steps(39, 40), "{'train_runtime': 9.1, 'train_loss': 0.5, 'epoch': 3.0}"], "own_word"),
        (["`Trainer.fit` stopped: `max_epochs=3` reached."], "own_word"),
        (steps(148, 149), None),
        (steps(0, 100), None),
        (bar("Epoch 1/3", 49, 50), None),
        (bar("Epoch 0", 49, 50), None),
        (bar("Training", 49, 50), None),
        (["Epoch 1/10", *steps(149, 150)], None),
        (["Epoch 9/10", "Epoch 10/10"], None),
        (steps(149, 150, before="epoch 1 "), None),
        (steps(150, 1, 150), None),
        ([*steps(39, 40), *EVALUATION], None),
        ([*steps(39, 40), "Saving a checkpoint", "done"], None),
        ([*steps(39, 40), "Evaluation complete"], None),
        (["Training finished for fold 1"], None),
        (["Finished training the tokenizer"], None),
        (["Epoch 3: training done"], None),
        (["Fold 1/5", *steps(149, 150), "Training complete"], None),
        (["Stage 1 of 2", *steps(149, 150), "Stage 2 of 2: fine-tuning"], None),
        (["Fold 4/5", *steps(149, 150), "Fold 5/5", "Training complete"], "own_word"),
        (["Training completed: 2%"], None),
        (["Dry run complete"], None),
        (["It is uploaded when training is done"], None),
    ],
)
def test_the_stage(lines, stage):
    tracker = ProgressTracker()
    for line in lines:
        tracker.feed("log", f"{line}\n".encode())
        tracker.progress()
    assert tracker.stage == stage
