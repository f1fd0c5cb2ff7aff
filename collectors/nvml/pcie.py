"""PCIe traffic on cards without GPM: byte counters that wrap, and a 20 ms sample."""

from gpuwhy.collectors.nvml.binding import Device
from gpuwhy.collectors.nvml.fields import Fields

Rates = tuple[float | None, float | None]  # bytes a second, received and transmitted
UNKNOWN: Rates = (None, None)

_COUNTERS = ((198, 0), (197, 0))
_SAMPLE_DIRECTIONS = (1, 0)
_WRAP = 2**32
_MAX_RATE = 256e9  # twice a Gen6 x16 link
_NEAR_ZERO = 2**24


class WrappingRate:
    """A 32-bit byte counter wraps five times a second at 20 GB/s. A sample says how often."""

    def __init__(self) -> None:
        self.wide = False  # it has passed 2**32, so it does not wrap there
        self._value: int | None = None
        self._time = 0.0
        self._rate = 0.0

    def update(self, value: int | None, time: float, sampled: float | None) -> float | None:
        before, elapsed = self._value, time - self._time
        self._value, self._time = value, time
        if value is None or before is None or elapsed <= 0:
            return None
        self.wide = self.wide or max(value, before) >= _WRAP
        moved = value - before
        if not self.wide:
            expected = (self._rate if sampled is None else sampled) * elapsed
            moved %= _WRAP
            plausible = 4 * max(expected, self._rate * elapsed) + _NEAR_ZERO
            if value < before and value < plausible < moved:
                return None  # it started again from zero
            if sampled is not None:
                moved += _WRAP * max(0, round((expected - moved) / _WRAP))
        if not 0 <= moved <= _MAX_RATE * elapsed:
            return None
        self._rate = moved / elapsed
        return self._rate


class PcieMeter:
    """Measures one GPU's PCIe traffic where it has no performance monitor."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._fields = Fields(device, _COUNTERS)
        self.forget()

    def probe(self) -> None:
        self._fields.probe()

    def forget(self) -> None:
        self._counters = (WrappingRate(), WrappingRate())
        self._counted = self._sampled = UNKNOWN

    @property
    def rates(self) -> Rates:
        return self._sampled if None in self._counted else self._counted

    def count(self, time: float) -> None:
        values = self._fields.read()
        receive, transmit = (
            counter.update(values.get(key), time, sampled)
            for counter, key, sampled in zip(self._counters, _COUNTERS, self._sampled, strict=True)
        )
        self._counted = receive, transmit

    def sample(self) -> None:
        """Blocks for 21 ms in each direction."""
        if None not in self._counted and all(counter.wide for counter in self._counters):
            self._sampled = UNKNOWN
            return
        receive, transmit = (
            self._device.scaled("PcieThroughput", 1000.0, direction)
            for direction in _SAMPLE_DIRECTIONS
        )
        self._sampled = receive, transmit
