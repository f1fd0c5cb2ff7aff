"""Every threshold, read off the place where it lives: a keyword of its rule."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import get_args

from gpuwhy.diagnosis.history.activity import Classifier
from gpuwhy.diagnosis.history.memory import GrowthLimits
from gpuwhy.diagnosis.job.observations import HangLimits
from gpuwhy.diagnosis.rules.registry import rules

DURATION = "duration"  # the configuration's name for a rule's one length of time


@dataclass(frozen=True)
class Threshold:
    """A number that `diagnosis.thresholds` can set."""

    name: str
    default: float
    meaning: str
    least: float
    most: float

    @property
    def is_time(self) -> bool:
        """Then its default and bounds are multiples of `diagnosis.window`."""
        return self.name.endswith("windows")


def _bounds(name: str) -> tuple[float, float]:
    if name.endswith(("share", "ratio")):
        return 0, 1
    # Samples are kept for the longest `windows`. Idleness needs none, and may last a day.
    return {"windows": (0.5, 40), "idle_windows": (0.5, 2880)}.get(name, (0, 1e12))


def _thresholds(owner: Callable[..., object]) -> tuple[Threshold, ...]:
    return tuple(
        Threshold(name, keyword.default, get_args(keyword.annotation)[1], *_bounds(name))
        for name, keyword in inspect.signature(owner).parameters.items()
        if keyword.kind is keyword.KEYWORD_ONLY
    )


_OWNERS: dict[str, Callable[..., object]] = {
    "activity": Classifier,
    **rules(),
    "collective_hang": HangLimits,
    "memory_growth": GrowthLimits,
}
THRESHOLDS = {name: found for name, owner in _OWNERS.items() if (found := _thresholds(owner))}
