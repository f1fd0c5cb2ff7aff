"""What the operator can set about the diagnosis, and the spans that all rules share."""

from collections.abc import Mapping
from dataclasses import dataclass, field

# All in windows.
PATIENCE = 20  # how long waiting for a working rank is only a warning
AFTERMATH = 10  # how long a fault, a fatal timeout or an ended job stays in view
WARM_UP = 3.5  # how long after a start every rule that judges a span has had its say
JUDGE_EVERY = 0.1  # every sample is kept, but rules that judge whole windows need not run for each
LINGER = 1.5  # how long a condition must be gone before its finding clears


@dataclass(frozen=True)
class Settings:
    """The `diagnosis` section of the configuration."""

    window: float = 30.0  # seconds
    disable: tuple[str, ...] = ()  # finding codes
    thresholds: Mapping[str, Mapping[str, float]] = field(default_factory=dict)  # by rule
