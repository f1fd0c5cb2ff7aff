"""Where a step lies in the whole run, as the total beside it may be only an epoch's."""

from dataclasses import dataclass

from gpuwhy.collectors.log_formats.progress import Count, ProgressLine

_OF_THE_RUN = ("step", "iter", "update", "pattern")  # in a job that names no epoch
_MANY_EPOCHS = 10  # still to come, beside which one more or less is no error
_UNEVEN = 0.1  # of an epoch: how far from its even share of a run's steps it may begin or end


def may_name_the_last(total: int) -> bool:
    """Of epochs counted from 0, `9/10` is the last. But 24 or 299 is the last one's number."""
    return (total + 1) % 5 == 0


@dataclass(slots=True)
class Epochs:
    """What a job's output has said of its epochs."""

    latest: float | None = None
    total: int | None = None
    first: int = 1  # the number that it gives its first
    seen_from_one: bool = False  # or known to count so
    fractional: bool = False  # as Hugging Face's Trainer prints them, beside the run's steps

    def read(self, line: ProgressLine) -> None:
        if line.epoch is not None:
            self.latest, self.total = line.epoch, line.epochs or self.total
            self.first = min(self.first, int(line.epoch))
            self.fractional |= line.epoch % 1 > 0
        self.seen_from_one |= line.epoch == 1 or bool(line.loss and line.loss.by_keras)

    def shows_end(self, epoch: float, total: int) -> bool:
        """`epoch 3/5` is the third or the fourth, and `0/9` the first of nine or of ten."""
        sure = not may_name_the_last(total) if self.first == 0 else self.seen_from_one
        return sure or not 0 < total - epoch < _MANY_EPOCHS


@dataclass(slots=True)
class Reach:
    """Whether one counter's total is the run's or an epoch's, by what it has done."""

    step: int | None = None
    epoch: float | None = None  # in which it last moved
    began_again: bool = False
    outlasted_an_epoch: bool = False
    # The numbers of a first epoch with which it could be counting the whole run.
    firsts: tuple[int, ...] = (0, 1)

    def follow(self, count: Count, epochs: Epochs) -> None:
        step, total, epoch = count.step, count.total, epochs.latest
        if not total or step == self.step:
            return
        if self.step is not None:
            self.began_again |= step < total / 2 <= self.step
            new_epoch = epoch is not None and self.epoch is not None and epoch > self.epoch
            self.outlasted_an_epoch |= new_epoch and step > self.step
        self.step, self.epoch = step, epoch
        if epoch is not None and epochs.total:
            into = step / total * epochs.total - epoch
            self.firsts = tuple(n for n in self.firsts if -_UNEVEN <= into + n <= 1 + _UNEVEN)

    def in_run(self, count: Count, epochs: Epochs) -> tuple[int, int] | None:
        """The step and the total of the whole run. None where the output leaves that open."""
        name, step, total, _ = count
        if not total:
            return None
        if name == "epoch" or name.startswith("global"):
            return step, total
        unnamed = epochs.latest is None and name.startswith(_OF_THE_RUN)
        whole = self.outlasted_an_epoch or epochs.fractional or epochs.total == 1 or unnamed
        if whole and not self.began_again:
            return step, total
        if epochs.total and self.epoch is not None and not self.firsts:
            if not epochs.shows_end(self.epoch, epochs.total):
                return None
            done = int(self.epoch) - epochs.first
            return done * total + step, max(epochs.total, done + 1) * total
        return None
