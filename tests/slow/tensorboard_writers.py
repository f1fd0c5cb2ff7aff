"""Writes losses that turn to NaN at step 20, as `WRITER FOLDER [SECONDS A STEP]`.

With a time it goes on until it is killed. Without, it makes the files of tests/data/tensorboard.
"""

import itertools
import math
import sys
import time


def steps():
    for step in itertools.count() if sys.argv[3:] else range(30):
        yield step, 3 - step / 10 if step < 20 else math.nan
        time.sleep(float(sys.argv[3]) if sys.argv[3:] else 0)


def summary_writer(module):
    import numpy

    writer = __import__(module, fromlist=["SummaryWriter"]).SummaryWriter(sys.argv[2])
    for step, loss in steps():
        writer.add_scalar("Loss/val", 9, step)
        writer.add_scalar("loss_scale", 1024, step)
        writer.add_scalar("Loss/kl", 0.5, step)
        writer.add_scalar("Loss/train", loss, step)
        if step == 10:
            writer.add_image("loss/picture", numpy.zeros((3, 4, 4)), step)
            writer.add_histogram("loss", numpy.arange(4), step, bins=2)
            writer.add_text("loss", "text", step)
        writer.flush()


def torch_tensors():
    from torch.utils.tensorboard import SummaryWriter

    writer = SummaryWriter(sys.argv[2])
    for step, loss in steps():
        writer.add_scalar("train/loss", loss, step, new_style=True, double_precision=True)
        writer.flush()


def tensorflow():
    import tensorflow as tf

    with tf.summary.create_file_writer(sys.argv[2]).as_default():
        for step, loss in steps():
            tf.summary.scalar("epoch_loss", 9, step)
            tf.summary.scalar("batch_loss", loss, step)
            tf.summary.flush()


WRITERS = {
    "torch": lambda: summary_writer("torch.utils.tensorboard"),
    "tensorboardX": lambda: summary_writer("tensorboardX"),
    "torch-tensors": torch_tensors,
    "tensorflow": tensorflow,
}

if __name__ == "__main__":
    WRITERS[sys.argv[1]]()
