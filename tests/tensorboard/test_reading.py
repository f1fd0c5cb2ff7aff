"""The training loss is read from an event file, however it is cut or damaged."""

import math
import os
import random

import pytest

from gpuwhy.collectors.tensorboard.loss import EventLoss, tag_rank
from gpuwhy.collectors.tensorboard.records import MAX_BYTES
from gpuwhy.model.progress import Divergence, Point
from tests.tensorboard.support import REAL, append, header, record, scalar

TAGS = {
    "torch": "Loss/train",
    "tensorboardX": "Loss/train",
    "torch-tensors": "train/loss",
    "tensorflow": "batch_loss",
}


@pytest.fixture
def gains(tmp_path):
    """Adds to one file, and reads on."""
    loss = EventLoss()

    def gains(data):
        with append(tmp_path / "events", data).open("rb") as file:
            loss.read(file.fileno())
        return loss

    return gains


@pytest.mark.parametrize("writer", TAGS)
@pytest.mark.parametrize("seed", range(3))
def test_the_real_writers_files_torn_anywhere(gains, writer, seed):
    data, chance, values = (REAL / f"{writer}.tfevents").read_bytes(), random.Random(seed), []
    while data:
        size = chance.randrange(1, 40)
        loss, data = gains(data[:size]), data[size:]
        values += [loss.losses.value] * (loss.tag == TAGS[writer])
    assert list(dict.fromkeys(values)) == [*(round(3 - step / 10, 1) for step in range(20)), None]
    assert loss.losses.divergence == Divergence(Point(20), Point(19), 10)


@pytest.mark.parametrize(
    "tags",
    [
        ("train/loss", "train/train_loss_ema", "eval/loss", "train/grad_norm"),
        ("train_loss_step", "train_loss_epoch", "val_loss", "hp_metric"),
        ("lm loss", "lm loss vs samples", "lm loss validation", "loss-scale"),
        ("loss_metrics/global_avg_loss", "loss_metrics/global_max_loss"),
        ("total_loss", "loss_cls", "loss_box_reg"),
        ("losses/policy_loss", "losses/kl_loss", "losses/entropy", "losses/approx_kl"),
        ("Train/CrossEntropyLoss", "Train/ZLoss", "Test/Loss", "ValLoss", "glossary"),
        ("Loss/train", "Loss"),
    ],
)
def test_the_first_of_these_is_the_training_loss(tags):
    assert min(filter(tag_rank, reversed(tags)), key=tag_rank) == tags[0]


@pytest.mark.parametrize(
    "tag", ["eval/loss", "Loss/test", "valLoss", "evaluation_loss_vs_iterations", "loss_scale"]
)
def test_these_are_never_it(tag):
    assert tag_rank(tag) is None


def test_a_trainer_that_writes_nan_as_zero(gains):
    rows = [(1, 1.5, 0.9), (2, 0, math.nan), (3, 0, math.nan)]
    data = (scalar("train/loss", n, a) + scalar("train/grad_norm", n, b) for n, a, b in rows)
    assert gains(b"".join(data)).losses.divergence == Divergence(Point(2), Point(1), 2, masked=True)


def test_huge_images_are_passed_over_unread(gains, monkeypatch):
    image, sizes, pread = record(b"loss" * 500_000), [], os.pread
    monkeypatch.setattr(os, "pread", lambda *given: sizes.append(given[1]) or pread(*given))
    assert gains(scalar("loss", 1, 4) + image + scalar("loss", 2, 3) + image[:-9]).losses.value == 3
    assert gains(image[-9:] + scalar("loss", 3, 2)).losses.value == 2
    assert sum(sizes) < len(image) / 10


def test_of_a_long_file_the_end_is_read_and_no_onset_is_made_up(gains):
    data = b"".join(scalar("loss", n, 2 if n < 8000 else math.nan) for n in range(16000))
    losses = gains(data).losses
    assert losses.count * len(scalar("loss", 0, 0)) < 3 * MAX_BYTES < len(data)
    assert losses.divergence.last_good is None
    assert gains(scalar("loss", 16000, 1.25)).losses.value == 1.25


@pytest.mark.parametrize(
    "damage",
    [
        header(2**63),
        header(2**31 + 1),
        b"\0" * 100_000,
        scalar("loss", 2, 7)[:-5] + b"\0" * 5,
        record(b"\x2a\xff\xff loss"),
        random.Random(1).randbytes(50_000),
    ],
    ids=range(6),
)
def test_reading_goes_on_after_damage(gains, damage):
    assert gains(scalar("loss", 1, 4) + damage).losses.value == 4
    assert gains(scalar("loss", 3, 2)).losses.value == 2


@pytest.mark.parametrize("seed", range(20))
def test_no_damage_gives_a_loss_that_was_not_written(gains, seed):
    chance, data = random.Random(seed), bytearray((REAL / "torch.tfevents").read_bytes()[:3000])
    for _ in range(10):
        data[chance.randrange(len(data))] = chance.randrange(256)
    losses = gains(data).losses
    assert losses.value in [round(3 - step / 10, 1) for step in range(20)]


@pytest.mark.parametrize(
    ("other", "values", "diverged"),
    [
        ("Loss/G", [1, 1, *[math.nan] * 18], True),
        ("Loss/G", [math.nan] * 20, True),
        ("Loss/G_pixel", [1, 1, *[math.nan] * 18], True),
        ("Loss/G_pixel", [math.nan] * 20, False),  # a term that is switched off
        ("Loss/G", [1, *[math.nan] * 4], False),  # of a phase that is over
        ("Loss/val", [1, 1, *[math.nan] * 18], False),
    ],
)
def test_any_training_loss_that_turns_nan_counts(gains, other, values, diverged):
    for step in range(20):
        second = scalar(other, step, values[step]) if step < len(values) else b""
        loss = gains(scalar("Loss/D", step, 0.75) + second)
    assert (loss.tag, loss.losses.value) == ((other, None) if diverged else ("Loss/D", 0.75))
    assert gains(scalar(other, 20, 3)).losses.value == 0.75
