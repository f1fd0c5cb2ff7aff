"""What /sys and /proc say about the machine around the GPUs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

# Whose a GPU on the PCI bus is. `hidden`: the driver has it, and keeps it from this process.
# `legacy`: a display card that is too old for the driver, which ignores it.
# `dropped`: the same, but it was probably bought to compute.
GpuUse = Literal["ours", "other_driver", "hidden", "legacy", "dropped"]


@dataclass(frozen=True, slots=True)
class Slot:
    """The PCIe path to one GPU. Each `*_unknown` says why the value beside it is None."""

    iommu: Literal["off", "passthrough", "translated"] | None = None
    iommu_unknown: str = ""
    acs_bridges: tuple[str, ...] | None = None  # upstream bridges that redirect P2P
    acs_unknown: str = ""
    card_width: int | None = None  # lanes that the card has, whatever the slot gives it


@dataclass(frozen=True, slots=True)
class Host:
    """The machine's kernel and CPU, and the PCIe path to each GPU."""

    kernel: str = ""
    cpu_vendor: Literal["amd", "intel", "other"] | None = None
    virtual: bool | None = None
    fabric_manager_running: bool | None = None
    slots: Mapping[str, Slot] = field(default_factory=dict)  # by the GPU's pci_bus_id
    pci_gpus: Mapping[str, GpuUse] = field(default_factory=dict)  # by PCI address
    nvswitches: int = 0
    rdma: bool = False  # there is an InfiniBand, RoCE or EFA adapter
    fabric_manager_seen: bool = False  # running, at any time since the agent started
    fabric_manager_lapsed: bool = False  # seen stopped, at any time since the fabric was set up
