"""What a GPU, and a rank on it, is doing in one sample."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from gpuwhy.model.findings import RankState
from gpuwhy.model.gpus import Card, Reading
from gpuwhy.model.jobs import Worker

Activity = Literal["computing", "exchanging", "spinning", "idle"]
_SLEEPING_CORES = 0.02


def pcie_rate(reading: Reading) -> float | None:
    return _busier(reading.pcie_receive_rate, reading.pcie_transmit_rate)


def nvlink_rate(reading: Reading) -> float | None:
    return _busier(reading.nvlink_receive_rate, reading.nvlink_transmit_rate)


def _busier(receive: float | None, transmit: float | None) -> float | None:
    return None if receive is None and transmit is None else max(receive or 0, transmit or 0)


def _at_most(value: float | None, most: float) -> bool:
    return value is not None and value <= most


def is_asleep(worker: Worker) -> bool:
    """Known to use next to no CPU, so it launches no kernels."""
    return _at_most(worker.cpu_cores, _SLEEPING_CORES)


def power_ratio(card: Card, reading: Reading) -> float | None:
    """Of the default limit, so that a lowered limit does not make a waiting GPU look busy."""
    limit = card.default_power_limit_watts or reading.power_limit_watts
    return reading.power_watts / limit if limit and reading.power_watts is not None else None


@dataclass(frozen=True, kw_only=True)
class Classifier:
    """A kernel that waits for another rank reads 100% busy, so the other signals decide."""

    idle_ratio: Annotated[float, "a GPU is idle below this utilisation"] = 0.05
    loaded_ratio: Annotated[float, "a GPU is under load from this utilisation"] = 0.5
    busy_ratio: Annotated[
        float, "utilisation from which it may be busy-waiting or exchanging data"
    ] = 0.85
    spinning_memory_ratio: Annotated[float, "highest memory utilisation while busy-waiting"] = 0.03
    exchanging_memory_ratio: Annotated[
        float, "highest memory utilisation while exchanging data"
    ] = 0.2
    light_sm_ratio: Annotated[float, "highest SM activity in both cases (Hopper and later)"] = 0.3
    light_power_ratio: Annotated[
        float, "highest power in both cases, as a share of the default limit"
    ] = 0.5
    # A spinning RTX 3090 draws over 40% of its limit, and small cards idle nearer to theirs.
    memoryless_power_ratio: Annotated[
        float, "highest power while busy-waiting at 0% memory utilisation"
    ] = 0.65
    # NCCL takes an SM for each channel, and several communicators may wait at once.
    wide_sm_ratio: Annotated[float, "highest SM activity while busy-waiting at near-idle power"] = (
        0.6
    )
    near_idle_power_ratio: Annotated[float, "highest power that counts as near idle"] = 0.25
    # A hung H100 still reads 75 MB/s over PCIe, polling flags in host memory.
    moving_pcie_rate: Annotated[float, "PCIe bytes a second that count as traffic"] = 3e8
    moving_nvlink_rate: Annotated[float, "NVLink bytes a second that count as traffic"] = 5e7
    moving_network_rate: Annotated[float, "network bytes a second that count as traffic"] = 1e7
    busy_cores: Annotated[float, "CPU cores in use (children included) that count as work"] = 0.3
    busy_io_rate: Annotated[float, "disk bytes a second that count as work"] = 1e6

    def loaded(self, reading: Reading) -> bool:
        if reading.utilization is not None:
            return reading.utilization >= self.loaded_ratio
        # MIG hides utilisation.
        reasons = reading.throttle_reasons
        return reasons is not None and "gpu_idle" not in reasons and bool(reading.memory_used_bytes)

    def activity(self, card: Card, reading: Reading) -> Activity | None:
        utilization, memory = reading.utilization, reading.memory_utilization
        if utilization is None:
            return None
        if max(utilization, reading.sm_active or 0) < self.idle_ratio:
            return "idle"
        if utilization < self.busy_ratio or memory is None:
            return "computing"
        power, sms = power_ratio(card, reading), reading.sm_active
        few_sms = _at_most(sms, self.light_sm_ratio)
        if self.bytes_move(reading):
            light = few_sms or _at_most(power, self.light_power_ratio)
            return "exchanging" if light and memory <= self.exchanging_memory_ratio else "computing"
        if sms is None:
            most = self.light_power_ratio if memory else self.memoryless_power_ratio
            light = _at_most(power, most)
        else:
            near_idle = _at_most(power, self.near_idle_power_ratio)
            light = few_sms or (near_idle and sms <= self.wide_sm_ratio)
        return "spinning" if light and memory <= self.spinning_memory_ratio else "computing"

    def bytes_move(self, reading: Reading) -> bool:
        pcie, nvlink = pcie_rate(reading) or 0, nvlink_rate(reading) or 0
        return pcie >= self.moving_pcie_rate or nvlink >= self.moving_nvlink_rate

    def rank_state(
        self, worker: Worker, activities: Sequence[Activity | None], neighbours: Sequence[Worker]
    ) -> RankState | None:
        """`activities` are those of its GPUs; `neighbours` are the job's other ranks on them."""
        if None in activities:
            return None
        if "computing" in activities or "exchanging" in activities:
            return "computing"
        if "spinning" in activities and not neighbours:
            return "spinning"
        if self._works_on_the_side(worker):
            return "host_busy"
        if "spinning" not in activities:
            return "host_busy" if self._burns_cpu(worker) else "idle"
        # Ranks share the GPU. One that waits in a collective polls; one that sleeps does not.
        told_apart = any(map(self._burns_cpu, neighbours))
        return "idle" if told_apart and not self._burns_cpu(worker) else "spinning"

    def _burns_cpu(self, worker: Worker) -> bool:
        return (worker.cpu_cores or 0) + (worker.children_cpu_cores or 0) >= self.busy_cores

    def _works_on_the_side(self, worker: Worker) -> bool:
        return (
            worker.in_disk_wait
            or (worker.io_rate or 0) >= self.busy_io_rate
            or (worker.children_cpu_cores or 0) >= self.busy_cores
        )
