"""Why clocks are held down: the reasons now, and the time spent in each."""

import functools
import math
import re

from gpuwhy.collectors.nvml.binding import Device
from gpuwhy.collectors.nvml.counting import Rate
from gpuwhy.collectors.nvml.fields import Fields, Key, Values
from gpuwhy.model.gpus import SLOWDOWNS, THROTTLE_REASONS

_CLASSIC_REASONS = 0x1FF
_ANY_THERMAL = (75, 0)
_NANOSECONDS = 1e9
_MAX_SHARE = 1.5  # the driver's counters advance in steps; more than this is no count of time


@functools.lru_cache(maxsize=256)
def reason_names(mask: int) -> frozenset[str]:
    return frozenset(name for bit, name in enumerate(THROTTLE_REASONS) if mask >> bit & 1)


def _counter_keys(driver_version: str | None) -> dict[str, Key]:
    """Three fields were renumbered. Under either numbering the other ids mean something else."""
    version = tuple(int(part) for part in re.findall(r"\d+", driver_version or ""))
    first = 251 if (575,) <= version < (580, 82) else 269
    fields = {
        "sw_power_cap": 74,
        "sync_boost": 76,
        "board_limit": 77,
        "reliability": 79,
        "sw_thermal": first,
        "hw_thermal": first + 1,
        "hw_power_brake": first + 2,
    }
    return {reason: (field, 0) for reason, field in fields.items()}


class Throttle:
    """Reads why one GPU's clocks are held down, and for how long."""

    def __init__(
        self, device: Device, driver_version: str | None, seconds: dict[str, float]
    ) -> None:
        self._device = device
        self.seconds = seconds  # the driver's counter where there is one, else our own sum
        self.thermal_share: float | None = None
        self.slowed = False  # by heat or the hardware, since the last slow read
        self._supported = reason_names(device.reasons("Supported") or _CLASSIC_REASONS)
        keys = _counter_keys(driver_version)
        self._cheap_keys = {reason: keys.pop(reason) for reason in ("sw_power_cap", "sw_thermal")}
        self._costly_keys = {reason: keys[reason] for reason in keys.keys() & self._supported}
        self._cheap = Fields(device, self._cheap_keys.values())
        self._costly = Fields(device, self._costly_keys.values())
        self._thermal = Fields(device, [_ANY_THERMAL])
        self._counted: set[str] = set()  # by the driver, at the last read
        self._driver_seconds: dict[str, float] = {}
        self._shares = {
            name: Rate(ceiling=_MAX_SHARE) for name in ("any", "sw_thermal", "hw_thermal")
        }

    def probe(self) -> None:
        for fields in (self._cheap, self._costly, self._thermal):
            fields.probe()

    def read(self, elapsed: float) -> frozenset[str] | None:
        mask = self._device.reasons("Current")
        if mask is None:
            return None
        active = reason_names(mask)
        if not self.seconds.keys() >= self._supported:
            self.seconds.update(dict.fromkeys(self._supported - self.seconds.keys(), 0.0))
        for reason in active:
            if reason not in self._counted:
                self.seconds[reason] = self.seconds.get(reason, 0.0) + elapsed
            if reason in SLOWDOWNS:
                self.slowed = True
        return active

    def read_cheap_counters(self) -> None:
        self._adopt(self._cheap_keys, self._cheap.read())

    def read_slow(self, time: float, thorough: bool) -> None:
        """The costly counters stand still on a healthy GPU, so they are mostly left alone."""
        self.read_cheap_counters()
        thermal = self._thermal.read().get(_ANY_THERMAL)
        seconds = None if thermal is None else thermal / _NANOSECONDS
        shares = [self._shares["any"].update(seconds, time), self._share("sw_thermal", time)]
        if thorough or self.slowed or any(shares):
            self._adopt(self._costly_keys, self._costly.read())
            shares.append(self._share("hw_thermal", time))
        known = [share for share in shares if share is not None]
        self.thermal_share = min(max(known), 1.0) if known else None
        self.slowed = False

    def _share(self, reason: str, time: float) -> float | None:
        seconds = self._driver_seconds[reason] if reason in self._counted else None
        return self._shares[reason].update(seconds, time)

    def _adopt(self, keys: dict[str, Key], values: Values) -> None:
        for reason, key in keys.items():
            if key in values:
                seconds = values[key] / _NANOSECONDS
                continues = seconds >= self._driver_seconds.get(reason, math.inf)
                self._driver_seconds[reason] = seconds
                # What we added while the counter did not answer must not end in a step back.
                self.seconds[reason] = max(seconds, self.seconds[reason]) if continues else seconds
                self._counted.add(reason)
            else:
                self._counted.discard(reason)
