"""What NVML says, in base units. Ratios run from 0 to 1."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Literal

from msgspec import Meta

from gpuwhy.model.mig import MigInstance

# Bit n of NVML's clock-event mask is THROTTLE_REASONS[n].
THROTTLE_REASONS = (
    "gpu_idle",
    "applications_clocks",
    "sw_power_cap",
    "hw_slowdown",
    "sync_boost",
    "sw_thermal",
    "hw_thermal",
    "hw_power_brake",
    "display_clocks",
    "board_limit",
    "reliability",
)
THERMAL_REASONS = frozenset({"sw_thermal", "hw_thermal"})
SLOWDOWNS = THERMAL_REASONS | {"hw_slowdown", "hw_power_brake"}

DriverState = Literal["starting", "ok", "unavailable", "unresponsive", "released"]
LinkState = Literal["up", "down", "sleep"]
FabricState = Literal["not_started", "in_progress", "ready", "failed"]
# NVML's recovery action n is RECOVERY_ACTIONS[n].
RECOVERY_ACTIONS = (
    "none",
    "reset",
    "reboot",
    "drain_p2p",
    "drain_and_reset",
    "recover_imex",
    "bus_reset",
    "system_reboot",
)
# The driver stops asking for these only once the GPU has been reset.
RESET_ACTIONS = ("reset", "reboot", "drain_and_reset", "bus_reset", "system_reboot")


@dataclass(frozen=True, slots=True)
class Driver:
    """The NVIDIA driver's version, and whether it answers."""

    state: DriverState = "starting"
    version: str | None = None
    cuda_version: str | None = None
    problem: str = ""  # why it is unavailable or unresponsive
    version_mismatch: bool = False
    library_replaced: bool = False  # only a fresh process can load the new one


@dataclass(frozen=True, slots=True)
class Peer:
    """How a GPU reaches another one."""

    gpu: int
    p2p: bool | None = None
    nvlink: bool = False  # directly, or through NVSwitch
    path: str | None = None  # the PCIe path, as nvidia-smi topo names it: PIX, PXB, PHB, NODE, SYS


@dataclass(frozen=True, slots=True)
class Card:
    """A GPU's fixed properties, which are read once."""

    index: int
    uuid: str
    model: str
    pci_bus_id: str  # as sysfs spells it: 0000:1a:00.0
    minor_number: int | None = None
    architecture: str | None = None  # volta, ampere, ada, hopper, blackwell, ...
    geforce: bool = False
    virtual: bool | None = None
    mig: bool = False
    memory_total_bytes: int | None = None
    default_power_limit_watts: float | None = None
    max_sm_clock_hertz: float | None = None
    max_memory_clock_hertz: float | None = None
    # Absolute values, by shutdown, slowdown, core_max and memory_max.
    thresholds_celsius: Mapping[str, float] = field(default_factory=dict)
    pcie_max_generation: int | None = None  # of this card in this slot
    pcie_max_width: int | None = None
    pcie_card_generation: int | None = None  # of the card in any slot
    peers: Annotated[tuple[Peer, ...], Meta(max_length=256)] = ()


@dataclass(frozen=True, slots=True)
class Reading:
    """A GPU's values at one poll."""

    utilization: float | None = None
    memory_utilization: float | None = None
    sm_active: float | None = None
    tensor_active: float | None = None
    dram_active: float | None = None
    graphics_active: float | None = None
    power_watts: float | None = None
    power_limit_watts: float | None = None
    sm_clock_hertz: float | None = None
    memory_clock_hertz: float | None = None
    core_celsius: float | None = None
    memory_celsius: float | None = None
    memory_used_bytes: int | None = None
    pstate: int | None = None
    throttle_reasons: frozenset[str] | None = None
    # Bytes a second. A card with no PCIe counter repeats its last slow-tier sample.
    pcie_receive_rate: float | None = None
    pcie_transmit_rate: float | None = None
    nvlink_receive_rate: float | None = None  # over all links
    nvlink_transmit_rate: float | None = None
    mean_utilization: float | None = None  # since the last poll; read only during a profile


@dataclass(frozen=True, slots=True)
class Link:
    """One NVLink of a GPU."""

    index: int
    state: LinkState
    remote_type: Literal["gpu", "switch", "other"] | None = None
    remote_gpu: int | None = None
    errors: Mapping[str, int] = field(default_factory=dict)  # cumulative, by kind

    @property
    def works(self) -> bool:
        """One that sleeps does."""
        return self.state != "down"


@dataclass(frozen=True, slots=True)
class Health:
    """What is read on the slow tier. The same object is handed on until the next read."""

    links: Annotated[tuple[Link, ...], Meta(max_length=256)] = ()
    fabric: FabricState | None = None
    thermal_share: float | None = None  # of the time since the last read, by the driver's counters
    margin_celsius: float | None = None
    fan_ratio: float | None = None
    pcie_generation: int | None = None
    pcie_width: int | None = None
    pcie_replays: int | None = None
    ecc_corrected_volatile: int | None = None
    ecc_uncorrected_volatile: int | None = None
    ecc_corrected_aggregate: int | None = None
    ecc_uncorrected_aggregate: int | None = None
    remapped_rows_correctable: int | None = None
    remapped_rows_uncorrectable: int | None = None
    remap_pending: bool | None = None
    remap_failed: bool | None = None
    retired_pages_single_bit: int | None = None
    retired_pages_double_bit: int | None = None
    retirement_pending: bool | None = None
    memory_reserved_bytes: int | None = None
    encoder_utilization: float | None = None
    decoder_utilization: float | None = None
    vgpu_licensed: bool | None = None  # in a vGPU guest
    recovery: str | None = None  # one of RECOVERY_ACTIONS, or "other"
    fabric_faults: tuple[str, ...] = ()  # from the fabric's health mask
    # The driver's energy count, in persistence mode. It falls at a reset. Rounded down to a power
    # of two, so that it seldom changes.
    joules_since_reset: int | None = None
    sram_threshold_exceeded: bool | None = None
    unrepairable_memory: bool | None = None


@dataclass(frozen=True, slots=True)
class GpuProcess:
    """A process on a GPU, and the memory that it holds there."""

    pid: int
    memory_bytes: int | None = None


@dataclass(frozen=True, slots=True)
class Gpu:
    """A known GPU. `reading` is None while it is lost, or the driver does not answer."""

    card: Card
    reading: Reading | None = None
    health: Health | None = None
    processes: tuple[GpuProcess, ...] | None = None
    lost: bool = False
    instances: tuple[MigInstance, ...] = ()
    reset_required: bool = False  # it is there, but the driver refuses calls until it is reset


@dataclass(frozen=True, slots=True)
class Counters:
    """Cumulative values. They are only exported, so history and recordings leave them out."""

    energy_joules: float | None = None
    throttle_seconds: Mapping[str, float] = field(default_factory=dict)  # each supported reason
    pcie_receive_bytes: float | None = None
    pcie_transmit_bytes: float | None = None
    nvlink_receive_bytes: Mapping[int, int] = field(default_factory=dict)  # by link
    nvlink_transmit_bytes: Mapping[int, int] = field(default_factory=dict)
