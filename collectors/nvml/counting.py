"""Rates from counters that reset, and totals that outlive a connection to the driver."""

from dataclasses import dataclass, field


class Rate:
    """A counter's growth each second. None across a gap, a reset or an impossible jump."""

    def __init__(self, ceiling: float) -> None:
        self._ceiling = ceiling
        self._value: float | None = None
        self._time = 0.0

    def update(self, value: float | None, time: float) -> float | None:
        before, elapsed = self._value, time - self._time
        self._value, self._time = value, time
        if value is None or before is None or elapsed <= 0:
            return None
        rate = (value - before) / elapsed
        return rate if 0 <= rate <= self._ceiling else None


class Energy:
    """The driver's counter, which is costly to read, carried forward by the power readings."""

    def __init__(self) -> None:
        self.joules: float | None = None
        self._counter: float | None = None
        self._since_counter = 0.0

    def anchor(self, counter: float | None) -> None:
        before, self._counter, self._since_counter = self._counter, counter, 0.0
        if counter is None or before is None or counter < before:
            self.joules = counter
        self.advance(0.0)

    def advance(self, joules: float) -> None:
        self._since_counter += joules
        if self._counter is not None and self.joules is not None:
            # An estimate that ran ahead waits for the driver: a step back would read as a reset.
            self.joules = max(self.joules, self._counter + self._since_counter)


@dataclass(slots=True)
class RunningTotals:
    """What we add up ourselves for one GPU."""

    energy: Energy = field(default_factory=Energy)
    throttle_seconds: dict[str, float] = field(default_factory=dict)
    pcie_bytes: tuple[float, float] = (0.0, 0.0)  # received, transmitted
