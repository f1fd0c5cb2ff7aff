"""Tells when a job's output shows that a new trial, fold or run begins in the same process."""

import re
from typing import NamedTuple

from gpuwhy.bounded import remember
from gpuwhy.collectors.log_formats.progress import ProgressLine
from gpuwhy.collectors.log_formats.stage import WHOLE_RUN

# One of these is in each line that names a trial. They are sought in bytes that are not parsed.
HINTS = (b"Trial ", b"trial ", b"Fold ", b"fold ", b"FOLD ", b"Starting Run", b"HYDRA")

_HINTS = ("trial", "fold", "starting run", "hydra", "run", "seed", "experiment")
_NAMES_A_TRIAL = re.compile(
    r"(?<![\w/.-])(?<!best )(?<!best is )(?:"
    # Optuna, Ray Tune and Keras Tuner.
    r"(?P<ended>trial) (\w{1,80}) (?:finished|pruned|failed|complete)"
    r"|(?P<trial>trial)(?: (\w{1,80}) started|\W{1,4}(\d{1,6})(?!\w|\.\d))"
    r"|(?P<fold>fold)(?:\W{1,4}|_)(\d{1,6})(?![a-z]|\.\d|\d|/[a-z])"
    r"|(?P<run>run|seed|experiment) ?[#\[]?(\d{1,6}) ?(?:/|of) ?\d{1,6}\b"
    r"|(?P<sweep>agent) starting run: (\w{1,40})"  # Weights & Biases
    r"|(?P<multirun>hydra)\]\s{1,10}#(\d{1,6}) :)"
)
_NAMES_KEPT = 64


class Position(NamedTuple):
    """Where one kind of line has a job's training."""

    step: int
    total: int | None
    epoch: float | None


class Trials:
    """Counts a job's new trials. A new epoch is none, so where it may be either it is not one."""

    def __init__(self) -> None:
        self.count = 0
        self._named: dict[str, dict[str, None]] = {}  # by kind
        self.epoch: float | None = None  # the highest that any line has named
        self._lone_epoch: float | None = None  # of the last loss that came without a step

    def read(self, text: str, line: ProgressLine | None) -> None:
        """Any line, in lower case and without colours."""
        if line and line.epoch is not None:
            self.epoch = max(line.epoch, self.epoch or 0)
            if line.counter is None:  # Hugging Face's Trainer
                self.count += _is_back_at_the_start(line.epoch, self._lone_epoch or 0)
                self._lone_epoch = line.epoch
        if any(hint in text for hint in _HINTS) and (found := _NAMES_A_TRIAL.search(text)):
            kind = next(kind for kind, word in found.groupdict().items() if word)
            self._take(kind, found[found.lastindex or 0], labels=bool(line and line.counter))

    def starts_again(self, name: str, was: Position, now: Position, whole_run: bool) -> bool:
        """Whether a counter's move is that of a new run. `whole_run`: it is known to count one."""
        fell = now.step < was.step and now.step <= was.step // 2
        if now.epoch is not None and was.epoch is not None:
            if now.epoch == was.epoch:  # each trial may have one epoch
                return fell and now.epoch <= 1
            # A rank that lags is still at the end of the epoch before.
            lags = now.step > was.step and was.epoch - now.epoch <= 1
            return _is_back_at_the_start(now.epoch, was.epoch) and not lags
        if not fell or whole_run or self.epoch is not None:
            return fell and whole_run
        return name.startswith(WHOLE_RUN) or now.total != was.total

    def _take(self, kind: str, name: str, labels: bool) -> None:
        """`labels`: the name is on a line of progress, so it may be of a trial under way."""
        named = self._named.setdefault(kind, {})
        if name in named:
            return
        self.count += kind == "ended" or bool(named) or not labels
        if kind == "ended":  # a second study numbers its trials afresh
            named.clear()
        elif kind != "fold":
            self._named.pop("fold", None)
        remember(named, name, None, _NAMES_KEPT)


def _is_back_at_the_start(epoch: float, before: float) -> bool:
    return epoch < before and epoch <= min(before / 2, 1)
