"""What is remembered of one GPU."""

from collections import deque
from typing import NamedTuple

from gpuwhy.diagnosis.history.activity import Activity, Classifier
from gpuwhy.diagnosis.history.series import Series
from gpuwhy.model.gpus import SLOWDOWNS, Card, Gpu, Health, Link, Reading

REPLAY_SECONDS = 60  # the span over which PCIe replays are counted
_COOL_READINGS_KEPT = 32
_RECOVERY = 0.5  # windows; the clock may stay low for a while after its reason has gone
_SLOWEST_WORKING_PSTATE = 2


class Sample(NamedTuple):
    """One reading of a GPU, and what it shows."""

    time: float
    reading: Reading
    reasons: frozenset[str]
    activity: Activity | None
    loaded: bool

    @property
    def working_hard(self) -> bool:
        """A lightly used card reads busy too, but stays in a deep P-state, with all turned down."""
        return self.loaded and (self.reading.pstate or 0) <= _SLOWEST_WORKING_PSTATE


def at_power_limit(reading: Reading) -> bool:
    """The driver reports the cap far below the limit too, so the reason alone is no proof."""
    capped = "sw_power_cap" in (reading.throttle_reasons or ())
    return capped and (reading.power_watts or 0) >= 0.85 * (reading.power_limit_watts or 0)


class GpuTrack:
    """A GPU's recent readings and health."""

    def __init__(self, gpu: Gpu) -> None:
        self.gpu = gpu
        self.samples: Series[Sample] = Series()
        self.health: Series[Health] = Series()
        self.pcie_replays: Series[int | None] = Series()
        self.activity: Activity | None = None
        self.lost_since: float | None = None
        self.links_seen_up: set[int] = set()
        # How it last computed without heat, for as long as it stays in use.
        self.cool_readings: deque[Reading] = deque(maxlen=_COOL_READINGS_KEPT)
        self._slowed_at = float("-inf")

    @property
    def card(self) -> Card:
        return self.gpu.card

    @property
    def index(self) -> int:
        return self.gpu.card.index

    @property
    def links(self) -> tuple[Link, ...]:
        return self.gpu.health.links if self.gpu.health else ()

    def update(
        self, now: float, gpu: Gpu, classifier: Classifier, window: float, keep: float
    ) -> None:
        self.gpu, self.activity = gpu, None
        if not gpu.lost:
            self.lost_since = None
        elif self.lost_since is None:
            self.lost_since = now
        if (reading := gpu.reading) is None:
            return
        self.activity = classifier.activity(gpu.card, reading)
        reasons = reading.throttle_reasons or frozenset()
        loaded = classifier.loaded(reading)
        self.samples.append(now, Sample(now, reading, reasons, self.activity, loaded), keep)
        if slowed := not reasons.isdisjoint(SLOWDOWNS):
            self._slowed_at = now
        recovered = now - self._slowed_at >= _RECOVERY * window
        if loaded and not slowed and (recovered or at_power_limit(reading)):
            self.cool_readings.append(reading)
        elif "gpu_idle" in reasons and not gpu.processes:
            self.cool_readings.clear()
        if gpu.health is not None and gpu.health is not self.health.last:
            self.health.append(now, gpu.health, keep)
            self.pcie_replays.append(now, gpu.health.pcie_replays, REPLAY_SECONDS)
            self.links_seen_up.update(link.index for link in self.links if link.works)
