"""The catalogue's GPU metrics. Each series carries `gpu` and `uuid`."""

from operator import attrgetter
from typing import NamedTuple, get_args

from gpuwhy.daemon.outputs.metrics.metric import Metric, Value
from gpuwhy.model.gpus import Card, Counters, FabricState, Health, Reading


class GpuValues(NamedTuple):
    """Empty parts stand for what is unknown, so nothing stale is served."""

    card: Card
    up: bool | None
    reading: Reading
    health: Health
    counters: Counters
    xids: dict[int, int]
    last_xid: int | None


def _throttle_flags(gpu: GpuValues) -> dict[str, Value]:
    active = gpu.reading.throttle_reasons
    if active is None:
        return {}
    return {
        reason: reason in active for reason in (*gpu.counters.throttle_seconds, *sorted(active))
    }


def _fabric(gpu: GpuValues) -> dict[str, Value]:
    actual = gpu.health.fabric
    return {state: state == actual for state in get_args(FabricState)} if actual else {}


def _gpu(name: str, help: str, path: str, *labels: str) -> Metric[GpuValues]:
    return Metric(name, help, attrgetter(path), labels)


def _split(name: str, help: str, label: str, **paths: str) -> Metric[GpuValues]:
    getters = {value: attrgetter(path) for value, path in paths.items()}
    return Metric(
        name,
        f"{help} By {label}: {', '.join(paths)}.",
        lambda gpu: {value: get(gpu) for value, get in getters.items()},
        (label,),
    )


BASICS: tuple[Metric[GpuValues], ...] = (
    Metric(
        "gpu_info",
        "A known GPU. Always 1.",
        lambda gpu: {(gpu.card.model, gpu.card.pci_bus_id, gpu.card.architecture): 1},
        ("model", "pci_bus_id", "architecture"),
    ),
    _gpu("gpu_up", "Whether the GPU answers. Absent while NVML is released.", "up"),
    _gpu("gpu_mig_enabled", "Whether MIG mode is on.", "card.mig"),
    _gpu("gpu_utilization_ratio", "Share of time in which a kernel ran.", "reading.utilization"),
    _gpu(
        "gpu_memory_utilization_ratio",
        "Share of time in which the memory was read or written.",
        "reading.memory_utilization",
    ),
    _split(
        "gpu_activity_ratio",
        "True mean activity, from GPM on Hopper and later.",
        "unit",
        sm="reading.sm_active",
        tensor="reading.tensor_active",
        dram="reading.dram_active",
    ),
    _gpu("gpu_memory_used_bytes", "Memory in use, without reserved.", "reading.memory_used_bytes"),
    _gpu("gpu_memory_total_bytes", "Installed memory.", "card.memory_total_bytes"),
    _gpu("gpu_performance_state", "P-state; 0 is the fastest.", "reading.pstate"),
    _split(
        "gpu_temperature_celsius",
        "Temperature.",
        "sensor",
        core="reading.core_celsius",
        memory="reading.memory_celsius",
    ),
    _gpu(
        "gpu_temperature_threshold_celsius",
        "The card's limits: core_max, memory_max, slowdown and shutdown.",
        "card.thresholds_celsius",
        "threshold",
    ),
    _gpu("gpu_temperature_margin_celsius", "Headroom before throttling.", "health.margin_celsius"),
    _gpu("gpu_fan_speed_ratio", "Intended fan speed, of the maximum.", "health.fan_ratio"),
)

POWER: tuple[Metric[GpuValues], ...] = (
    _gpu("gpu_power_watts", "Power draw.", "reading.power_watts"),
    _gpu("gpu_power_limit_watts", "Enforced power limit.", "reading.power_limit_watts"),
    _gpu("gpu_power_default_limit_watts", "Default limit.", "card.default_power_limit_watts"),
    _gpu("gpu_energy_joules_total", "Energy since the driver loaded.", "counters.energy_joules"),
    _split(
        "gpu_clock_hertz",
        "Current clock.",
        "clock",
        sm="reading.sm_clock_hertz",
        memory="reading.memory_clock_hertz",
    ),
    _split(
        "gpu_clock_max_hertz",
        "Maximum clock.",
        "clock",
        sm="card.max_sm_clock_hertz",
        memory="card.max_memory_clock_hertz",
    ),
    Metric(
        "gpu_throttle_active",
        "Whether the clock is limited for this reason now.",
        _throttle_flags,
        ("reason",),
    ),
    _gpu(
        "gpu_throttle_seconds_total",
        "Time limited for this reason: the driver's counter where it has one, else summed from "
        "polls.",
        "counters.throttle_seconds",
        "reason",
    ),
)

LINKS: tuple[Metric[GpuValues], ...] = (
    Metric(
        "nvlink_up",
        "Whether the link works. A sleeping link counts as working.",
        lambda gpu: {link.index: link.works for link in gpu.health.links},
        ("link",),
    ),
    Metric(
        "nvlink_info",
        "What is at the link's far end: gpu, switch or other. Always 1.",
        lambda gpu: {
            (link.index, link.remote_type, link.remote_gpu): 1
            for link in gpu.health.links
            if link.remote_type
        },
        ("link", "remote_type", "remote_gpu"),
    ),
    _gpu("nvlink_receive_bytes_total", "Data received.", "counters.nvlink_receive_bytes", "link"),
    _gpu("nvlink_transmit_bytes_total", "Data sent.", "counters.nvlink_transmit_bytes", "link"),
    Metric(
        "nvlink_errors_total",
        "Link errors, by the driver's counters.",
        lambda gpu: {
            (link.index, kind): count
            for link in gpu.health.links
            for kind, count in link.errors.items()
        },
        ("link", "type"),
    ),
    Metric("gpu_fabric_state", "1 for the GPU's NVSwitch fabric state.", _fabric, ("state",)),
    Metric(
        "gpu_p2p_supported",
        "Whether P2P to a peer GPU is offered. The path is NVLINK, or as nvidia-smi topo names it.",
        lambda gpu: {(p.gpu, "NVLINK" if p.nvlink else p.path): p.p2p for p in gpu.card.peers},
        ("peer", "path"),
    ),
    _gpu("pcie_receive_bytes_total", "Data received.", "counters.pcie_receive_bytes"),
    _gpu("pcie_transmit_bytes_total", "Data sent.", "counters.pcie_transmit_bytes"),
    _gpu("pcie_generation", "Link generation now; idle cards lower it.", "health.pcie_generation"),
    _gpu("pcie_max_generation", "Best generation of card and slot.", "card.pcie_max_generation"),
    _gpu("pcie_width_lanes", "Link width now.", "health.pcie_width"),
    _gpu("pcie_max_width_lanes", "Best width of card and slot.", "card.pcie_max_width"),
    _gpu("pcie_replays_total", "Packets that were sent again.", "health.pcie_replays"),
)

FAULTS: tuple[Metric[GpuValues], ...] = (
    _gpu("gpu_xid_errors_total", "Xids, from NVML and the kernel log, each once.", "xids", "xid"),
    _gpu("gpu_last_xid", "The latest Xid since the agent started.", "last_xid"),
    _split(
        "gpu_ecc_errors_total",
        "ECC errors since the driver loaded.",
        "type",
        corrected="health.ecc_corrected_volatile",
        uncorrected="health.ecc_uncorrected_volatile",
    ),
    _split(
        "gpu_ecc_lifetime_errors_total",
        "ECC errors in the card's life.",
        "type",
        corrected="health.ecc_corrected_aggregate",
        uncorrected="health.ecc_uncorrected_aggregate",
    ),
    _split(
        "gpu_remapped_rows",
        "Memory rows that were replaced.",
        "cause",
        correctable="health.remapped_rows_correctable",
        uncorrectable="health.remapped_rows_uncorrectable",
    ),
    _gpu("gpu_row_remap_pending", "Whether a remap awaits a reset.", "health.remap_pending"),
    _gpu("gpu_row_remap_failed", "Whether a remap has failed.", "health.remap_failed"),
    _split(
        "gpu_retired_pages",
        "Memory pages that were retired, before Ampere.",
        "cause",
        single_bit="health.retired_pages_single_bit",
        double_bit="health.retired_pages_double_bit",
    ),
    _gpu(
        "gpu_page_retirement_pending",
        "Whether a retirement awaits a reset.",
        "health.retirement_pending",
    ),
)
