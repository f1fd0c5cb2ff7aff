"""One GPU while NVML is open: which readings are taken when.

A call costs up to 3 ms of CPU, so only what rules judge by the second is read at every poll. GPUs
take their slow turns one after another, so that no poll pays for all of them.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from gpuwhy.collectors.nvml import gpm
from gpuwhy.collectors.nvml.binding import Device
from gpuwhy.collectors.nvml.card import MEMORY_CLOCK, SM_CLOCK, mig_enabled, watts
from gpuwhy.collectors.nvml.counting import RunningTotals
from gpuwhy.collectors.nvml.fields import Fields
from gpuwhy.collectors.nvml.health import HealthReader, ratio
from gpuwhy.collectors.nvml.mig import Mig
from gpuwhy.collectors.nvml.nvlink import NvLinks
from gpuwhy.collectors.nvml.pcie import UNKNOWN, PcieMeter, Rates
from gpuwhy.collectors.nvml.processes import Processes
from gpuwhy.collectors.nvml.throttle import Throttle
from gpuwhy.model.gpus import Counters, GpuProcess, Health, Reading

ROUNDS_A_THOROUGH_READ = 4
_MIN_AVERAGE_SECONDS = 0.11  # GPM's least
_MAX_AVERAGE_SECONDS = 1.8  # every second poll, at the default interval
_MARGIN_DRIFT_CELSIUS = 3
_MEMORY_CELSIUS = (82, 0)
_UNKNOWN_PSTATE = 32


@dataclass(frozen=True, slots=True)
class Context:
    """What all monitors of one connection to the driver share."""

    clock: Callable[[], float]
    slow_interval: float
    driver_version: str | None
    indexes: Mapping[str, int]  # by PCI address
    graphics: bool  # whether to read the graphics engine's activity


class Monitor:
    """Takes one GPU's readings, each at its own pace."""

    def __init__(
        self, device: Device, totals: RunningTotals, context: Context, position: int, of: int
    ) -> None:
        """`position` among `of` GPUs sets this one's turn on the slow tier."""
        self.device = device
        self._totals = totals
        self._clock = context.clock
        self._slow_interval = context.slow_interval
        self._average_seconds = min(
            max(context.slow_interval / 8, _MIN_AVERAGE_SECONDS), _MAX_AVERAGE_SECONDS
        )
        self._throttle = Throttle(device, context.driver_version, totals.throttle_seconds)
        self._nvlinks = NvLinks(device, context.indexes)
        self._gpm = gpm.Gpm(device, graphics=context.graphics)
        self._pcie = PcieMeter(device)
        self.health_reader = HealthReader(device)
        self._process_reader = Processes(device)
        self._memory_sensor = Fields(device, [_MEMORY_CELSIUS])

        self._polled_at = self._averaged_at = -float("inf")
        self._slow_due = self._clock() + context.slow_interval * (position + 0.5) / of
        self._round = position
        self._memory_used: int | None = None
        self._memory_reserved: int | None = None
        self._memory_celsius: int | None = None
        self._joules: int | None = None
        self._margin: int | None = None
        self._core_at_margin = 0
        self._pcie_readable = False
        self.mig = False
        self.mig_reader = Mig(device)
        self.health: Health | None = None
        self.processes: tuple[GpuProcess, ...] | None = None

    def close(self) -> None:
        self._gpm.close()
        self.mig_reader.close()

    def read(self, profiled: bool = False) -> Reading:
        device, time = self.device, self._clock()
        first = self.health is None
        # What a GPU did during a long silence is unknown, so little of it is added up.
        elapsed = 0.0 if first else min(time - self._polled_at, 2 * self._slow_interval)
        self._polled_at = time

        utilization = device.get("UtilizationRates")
        power = watts(device.number("PowerUsage"))
        self._totals.energy.advance((power or 0.0) * elapsed)
        core = device.core_celsius()
        pstate = device.number("PerformanceState")
        reasons = self._throttle.read(elapsed)
        before, self.processes = self.processes, self._process_reader.read()

        if first:
            self._probe()
        wait = _MIN_AVERAGE_SECONDS if self._gpm.warming_up else self._average_seconds
        if self._clock() - self._averaged_at >= wait:
            self._read_averages()
        if self.mig and not self.processes and self.mig_reader.processes is not None:
            self.processes = self.mig_reader.processes  # the whole GPU's list takes privileges
        if self.processes is not before:  # the list holds each process's memory
            self._read_memory()
        if first:
            self._read_slow(core, thorough=True)
        nvlink = self._nvlink_rates()
        if time >= self._slow_due and not first:
            self._take_slow_turn(time, core)
        pcie = self._pcie_rates(elapsed)

        activity = self._gpm.values.get
        return Reading(
            utilization=ratio(utilization.gpu) if utilization else None,
            memory_utilization=ratio(utilization.memory) if utilization else None,
            sm_active=activity(gpm.SM),
            tensor_active=activity(gpm.TENSOR),
            dram_active=activity(gpm.DRAM),
            graphics_active=self._gpm.graphics_active,
            power_watts=power,
            power_limit_watts=watts(device.number("EnforcedPowerLimit")),
            sm_clock_hertz=device.scaled("ClockInfo", 1e6, SM_CLOCK),
            memory_clock_hertz=device.scaled("ClockInfo", 1e6, MEMORY_CLOCK),
            core_celsius=core,
            memory_celsius=self._memory_celsius,
            memory_used_bytes=self._memory_used,
            pstate=None if pstate == _UNKNOWN_PSTATE else pstate,
            throttle_reasons=reasons,
            pcie_receive_rate=pcie[0],
            pcie_transmit_rate=pcie[1],
            nvlink_receive_rate=nvlink[0],
            nvlink_transmit_rate=nvlink[1],
            mean_utilization=device.mean_utilization(elapsed) if profiled and elapsed else None,
        )

    def counters(self) -> Counters:
        received, transmitted = self._totals.pcie_bytes if self._pcie_readable else UNKNOWN
        return Counters(
            energy_joules=self._totals.energy.joules,
            throttle_seconds=dict(self._throttle.seconds),
            pcie_receive_bytes=received,
            pcie_transmit_bytes=transmitted,
            nvlink_receive_bytes=self._nvlinks.received,
            nvlink_transmit_bytes=self._nvlinks.transmitted,
        )

    def _probe(self) -> None:
        """Ask again for what has never answered."""
        self.mig = mig_enabled(self.device)
        if not self.mig:
            self.mig_reader.close()
        self._gpm.probe()
        self._nvlinks.probe()
        self._throttle.probe()
        self._pcie.probe()
        self.health_reader.probe()
        self._memory_sensor.probe()

    def _read_averages(self) -> None:
        """What loses nothing by a second's wait: counters, true averages, and slow movers."""
        self._gpm.sample(nvlink=self._nvlinks.uncounted)
        if self.mig:
            self.mig_reader.read()
        self._averaged_at = self._clock()
        if self._gpm_measures_pcie():
            self._pcie.forget()
        else:
            self._pcie.count(self._averaged_at)
        self._throttle.read_cheap_counters()
        # A card without the sensor may answer 0.
        self._memory_celsius = self._memory_sensor.read().get(_MEMORY_CELSIUS) or None

    def _read_memory(self) -> None:
        _, self._memory_used, self._memory_reserved = self.device.memory()

    def _take_slow_turn(self, time: float, core: int | None) -> None:
        missed = (time - self._slow_due) // self._slow_interval
        self._slow_due += (missed + 1) * self._slow_interval
        self._round += 1
        thorough = self._round % ROUNDS_A_THOROUGH_READ == 0
        if thorough:
            self._probe()
        self._process_reader.probe()
        self.mig_reader.take_slow_turn()
        self._read_slow(core, thorough)

    def _read_slow(self, core: int | None, thorough: bool) -> None:
        drifted = abs((core or 0) - self._core_at_margin) >= _MARGIN_DRIFT_CELSIUS
        if thorough or drifted or self._throttle.slowed:
            self._margin, self._core_at_margin = self.device.number("MarginTemperature"), core or 0
        self._throttle.read_slow(self._clock(), thorough)
        if thorough:
            millijoules = self.device.number("TotalEnergyConsumption")
            self._totals.energy.anchor(None if millijoules is None else millijoules / 1000)
            # Without persistence mode, it also starts again whenever nobody has the GPU open.
            persistent = millijoules is not None and self.device.number("PersistenceMode")
            self._joules = (
                (1 << ((millijoules or 0) // 1000).bit_length()) // 2 if persistent else None
            )
        self._read_memory()
        self._gpm.read_slow()
        self._nvlinks.read_slow()
        health = self.health_reader.read(
            self._nvlinks.links,
            self._throttle.thermal_share,
            self._margin,
            self._memory_reserved,
            self._joules,
        )
        if health != self.health:
            self.health = health
        if not self._gpm_measures_pcie():
            self._pcie.sample()

    def _gpm_measures_pcie(self) -> bool:
        return self._gpm.warming_up or gpm.PCIE_RECEIVE in self._gpm.values

    def _pcie_rates(self, elapsed: float) -> Rates:
        measured = self._gpm_measures_pcie()
        activity = self._gpm.values.get
        receive, transmit = (
            (activity(gpm.PCIE_RECEIVE), activity(gpm.PCIE_TRANSMIT))
            if measured
            else self._pcie.rates
        )
        self._pcie_readable = measured or receive is not None
        if self._pcie_readable:
            received, transmitted = self._totals.pcie_bytes
            self._totals.pcie_bytes = (
                received + (receive or 0.0) * elapsed,
                transmitted + (transmit or 0.0) * elapsed,
            )
        return receive, transmit

    def _nvlink_rates(self) -> Rates:
        if self._nvlinks.uncounted:
            activity = self._gpm.values.get
            return activity(gpm.NVLINK_RECEIVE), activity(gpm.NVLINK_TRANSMIT)
        return self._nvlinks.read_rates(self._clock)
