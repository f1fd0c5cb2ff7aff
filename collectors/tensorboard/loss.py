"""Picks the training loss from among an event file's tags, and follows it."""

import math
import re
from dataclasses import dataclass, field
from functools import lru_cache

from gpuwhy.collectors.log_formats.losses import Losses
from gpuwhy.collectors.log_formats.progress import AUXILIARY_LOSS, NO_TRAINING_LOSS, Loss
from gpuwhy.collectors.tensorboard.records import RecordReader
from gpuwhy.model.progress import Point

_WANTED = re.compile(rb"oss|OSS|norm")
_LONGEST_TAG = 200
_MOST_TAGS = 32
_MISSED = 3  # values, after which a tag is taken to have stopped
_PLAIN = re.compile(r"loss(?:es)?|train(?:ing)?|total|lm|avg|mean|reduced|step|batch|iter|global")
_ABOUT_THE_LOSS = re.compile(r"\b(?:vs|grad\w*|time|std|max|count|ratio|lambda)\b")
_GRADIENT_NORM = re.compile(r"grad(?:ient)?[_ -]?norm$")

Rank = tuple[bool, int, int]


@dataclass(slots=True)
class _Tag:
    rank: Rank
    losses: Losses = field(default_factory=Losses)
    step: int = 0
    stride: int = 0  # the most steps between two of its values
    was_finite: bool = False

    def add(self, loss: Loss, step: int) -> None:
        self.stride = max(self.stride, step - self.step) if self.losses.count else 0
        self.step = step
        self.was_finite |= not loss.diverged
        self.losses.add(loss, Point(step))


class EventLoss:
    """The likeliest training loss that one file has shown so far, or another that has diverged."""

    def __init__(self) -> None:
        self.tag = ""
        self.rank: Rank | None = None  # of the likeliest
        self.losses = Losses()
        self._tags: dict[str, _Tag] = {}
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
                for tag in self._tags.values():
                    tag.losses.skip()
                continue
            if not (rank := tag_rank(one.tag) if len(one.tag) <= _LONGEST_TAG else None):
                continue
            likeliest = self.rank is None or rank < self.rank
            if one.tag not in self._tags and (likeliest or len(self._tags) < _MOST_TAGS):
                self._tags[one.tag] = _Tag(rank)
                self.rank = rank if likeliest else self.rank
            if one.tag in self._tags:
                value = float(f"{one.value:.7g}")  # the digits that its 32 bits hold
                self._tags[one.tag].add(Loss("", value, one.step in nan_gradients), one.step)
        if self._tags:
            self.tag = self._choose()
            self.losses = self._tags[self.tag].losses

    def _choose(self) -> str:
        """A part that was never a number is unused, and one that has stopped is of a past phase."""
        by_rank = sorted(self._tags, key=lambda name: self._tags[name].rank)
        main = self._tags[by_rank[0]]
        for name in by_rank:
            tag = self._tags[name]
            is_used = tag.was_finite or tag.rank == main.rank
            goes_on = main.step - tag.step <= _MISSED * max(tag.stride, main.stride)
            if tag.losses.divergence and is_used and goes_on:
                return name
        return by_rank[0]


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
