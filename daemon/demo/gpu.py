"""One simulated GPU: noisy readings of a load, and counters that add up to them."""

import math
from random import Random

from gpuwhy.daemon.demo.hardware import Machine
from gpuwhy.daemon.demo.loads import UNUSED, Load
from gpuwhy.model.gpus import THROTTLE_REASONS, Counters, Gpu, GpuProcess, Health, Reading

_WARM_UP_SECONDS = 20
_CLOCK_STEP_MEGAHERTZ = 15
_CLASSIC_REASONS = THROTTLE_REASONS[:9]


class SimulatedGpu:
    """Gives the readings and counters of one GPU under a load."""

    def __init__(self, machine: Machine, index: int, serial: str, random: Random) -> None:
        self._machine, self._random = machine, random
        self.card = machine.card(index, serial)
        self._links = machine.links(index)
        self._warmer_by = random.uniform(-3, 3)  # no two sit in the same airflow
        self._celsius: float | None = None
        self._health: Health | None = None
        self._hot_polls: list[bool] = []  # since the last read of the slow tier
        self._joules = self._pcie_received = self._pcie_sent = self._link_bytes = 0.0
        self._throttle_seconds = dict.fromkeys(_CLASSIC_REASONS, 0.0)

    def read(self, load: Load, process: GpuProcess | None, elapsed: float, slow: bool) -> Gpu:
        """`elapsed` is in seconds since the last read; `slow` reads the slow tier too."""
        target = load.celsius + self._warmer_by
        cooling = (self._celsius or target) - target
        self._celsius = target + cooling * math.exp(-elapsed / _WARM_UP_SECONDS)
        reading = self._reading(load, round(self._celsius + self._random.gauss(0, 0.4)), process)
        self._hot_polls.append("sw_thermal" in load.reasons)
        if slow or self._health is None:
            self._health = self._read_health(self._celsius)
            self._hot_polls.clear()
        return Gpu(self.card, reading, self._health, (process,) if process else ())

    def count(self, reading: Reading | None, seconds: float) -> Counters:
        """The counters, once `reading` has held for `seconds` more."""
        if reading:
            self._joules += (reading.power_watts or 0) * seconds
            self._pcie_received += (reading.pcie_receive_rate or 0) * seconds
            self._pcie_sent += (reading.pcie_transmit_rate or 0) * seconds
            self._link_bytes += (reading.nvlink_receive_rate or 0) * seconds
            for reason in reading.throttle_reasons or ():
                self._throttle_seconds[reason] += seconds
        by_link = {link.index: int(self._link_bytes / len(self._links)) for link in self._links}
        throttled = dict(self._throttle_seconds)
        return Counters(
            self._joules, throttled, self._pcie_received, self._pcie_sent, by_link, by_link
        )

    def _about(self, value: float, spread: float) -> float:
        return value * self._random.triangular(1 - spread, 1 + spread)

    def _ratio(self, value: float, spread: float) -> float:
        return min(round(self._about(value, spread), 2), 1.0)

    def _reading(self, load: Load, celsius: float, process: GpuProcess | None) -> Reading:
        machine = self._machine
        utilization = 1.0 if load.utilization == 1 else self._ratio(load.utilization, 0.03)
        memory = self._ratio(load.memory_utilization, 0.12)
        sm_active = self._ratio(load.sm_active, 0.05)
        steps = round(machine.boost_megahertz * load.clock / _CLOCK_STEP_MEGAHERTZ)
        steps -= 0 if machine.datacenter else self._random.randrange(3)
        nvlink = float(round(self._about(load.link_rate * len(self._links), 0.15)))
        return Reading(
            utilization=utilization,
            memory_utilization=memory,
            sm_active=sm_active if machine.gpm else None,
            tensor_active=round(sm_active * memory * 0.6, 2) if machine.gpm else None,
            dram_active=round(memory * 0.78, 2) if machine.gpm else None,
            graphics_active=utilization if machine.gpm else None,
            power_watts=round(self._about(load.power * machine.watts, 0.05), 1),
            power_limit_watts=machine.watts,
            sm_clock_hertz=steps * _CLOCK_STEP_MEGAHERTZ * 1e6,
            memory_clock_hertz=machine.memory_megahertz * 1e6,
            core_celsius=celsius,
            memory_celsius=celsius + 4 if machine.datacenter else None,
            memory_used_bytes=process.memory_bytes if process else 0,
            pstate=8 if load is UNUSED and not machine.datacenter else 0,
            throttle_reasons=load.reasons,
            pcie_receive_rate=round(self._about(load.pcie_rate, 0.15)),
            pcie_transmit_rate=round(self._about(load.pcie_rate * 0.9, 0.15)),
            nvlink_receive_rate=nvlink if self._links else None,
            nvlink_transmit_rate=nvlink if self._links else None,
        )

    def _read_health(self, celsius: float) -> Health:
        machine = self._machine
        errors = 0 if machine.datacenter else None
        return Health(
            links=self._links,
            fabric="ready" if machine.switch_links else None,
            thermal_share=sum(self._hot_polls) / len(self._hot_polls),
            margin_celsius=round(87 - celsius) if machine.gpm else None,
            fan_ratio=None if machine.datacenter else round(max(0.3, celsius / 100), 2),
            pcie_generation=machine.pcie_generation,
            pcie_width=self.card.pcie_max_width,
            pcie_replays=0,
            ecc_corrected_volatile=errors,
            ecc_uncorrected_volatile=errors,
            ecc_corrected_aggregate=errors,
            ecc_uncorrected_aggregate=errors,
        )
