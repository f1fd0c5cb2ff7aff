"""Picks the training loss from among an event file's tags, and follows it."""

import math
import re
from functools import lru_cache

from gpuwhy.collectors.log_formats.losses import Losses
from gpuwhy.collectors.log_formats.progress import AUXILIARY_LOSS, NO_TRAINING_LOSS, Loss
from gpuwhy.collectors.tensorboard.records import RecordReader
from gpuwhy.model.progress import Point

_WANTED = re.compile(rb"oss|OSS|norm")
_LONGEST_TAG = 200
_PLAIN = re.compile(r"loss(?:es)?|train(?:ing)?|total|lm|avg|mean|reduced|step|batch|iter|global")
_ABOUT_THE_LOSS = re.compile(r"\b(?:vs|grad\w*|time|std|max|count|ratio|lambda)\b")
_GRADIENT_NORM = re.compile(r"grad(?:ient)?[_ -]?norm$")

Rank = tuple[bool, int, int]


class EventLoss:
    """The likeliest training loss that one file has shown so far."""

    def __init__(self) -> None:
        self.tag = ""
        self.rank: Rank | None = None
        self.losses = Losses()
        self._records = RecordReader(_WANTED)

    def read(self, descriptor: int) -> None:
        scalars = list(self._records.read(descriptor))
        nan_gradients = {
            one.step
            for one in scalars
            if one and not math.isfinite(one.value) and _GRADIENT_NORM.search(one.tag)
        }
        for one in scalars:
            if one is None:
                self.losses.skip()
                continue
            rank = tag_rank(one.tag) if len(one.tag) <= _LONGEST_TAG else None
            if rank and (self.rank is None or rank < self.rank):
                self.tag, self.rank, self.losses = one.tag, rank, Losses()
            if rank and one.tag == self.tag:
                value = float(f"{one.value:.7g}")  # the digits that its 32 bits hold
                self.losses.add(Loss("", value, one.step in nan_gradients), Point(one.step))


@lru_cache(maxsize=256)
def tag_rank(tag: str) -> Rank | None:
    """The least is the training loss: the whole before a part, a step's before an epoch's."""
    words = re.findall(r"[a-z]+", re.sub(r"(?=[A-Z][a-z])", " ", tag).lower())
    text = " ".join(words)
    is_a_loss = any(word.endswith("loss") for word in words) or text == "losses total"
    if not is_a_loss or NO_TRAINING_LOSS.search(text) or _ABOUT_THE_LOSS.search(text):
        return None
    unusual = sum(1 if word == "epoch" else 2 for word in words if not _PLAIN.fullmatch(word))
    return bool(AUXILIARY_LOSS.search(text)), unusual, len(words) - ("train" in text) * 2
