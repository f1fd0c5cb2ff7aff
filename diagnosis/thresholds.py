"""Every threshold, read off the place where it lives: a keyword of its rule."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import get_args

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


@cache
def all_thresholds() -> dict[str, tuple[Threshold, ...]]:
    """By rule. The rules are loaded only here, as most commands that read a config need none."""
    from gpuwhy.diagnosis.history.activity import Classifier
    from gpuwhy.diagnosis.history.memory import GrowthLimits
    from gpuwhy.diagnosis.job.observations import HangLimits
    from gpuwhy.diagnosis.rules.registry import rules

    owners: dict[str, Callable[..., object]] = {
        "activity": Classifier,
        **rules(),
        "collective_hang": HangLimits,
        "memory_growth": GrowthLimits,
    }
    return {name: found for name, owner in owners.items() if (found := _thresholds(owner))}
