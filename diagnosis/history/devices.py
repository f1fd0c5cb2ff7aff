"""GPUs by PCI address, which means the same in the kernel log and after a restart."""

from gpuwhy.diagnosis.history.gpu import GpuTrack
from gpuwhy.diagnosis.history.view import View
from gpuwhy.model.gpus import RESET_ACTIONS


def devices(view: View) -> dict[str, GpuTrack]:
    """A GPU that never said who it is takes an address that the driver leaves unaccounted for."""
    spare = iter(_uncounted(view))
    return {gpu.card.pci_bus_id or next(spare, gpu.card.uuid): gpu for gpu in view.gpus}


def missing_devices(view: View) -> list[str]:
    """GPUs on the PCI bus that the driver should show us, and does not count."""
    return _uncounted(view)[sum(not gpu.card.pci_bus_id for gpu in view.gpus) :]


def _uncounted(view: View) -> list[str]:
    host, counted = view.snapshot.host, {gpu.card.pci_bus_id for gpu in view.gpus}
    on_bus = host.pci_gpus if host else {}
    return sorted(bus for bus, use in on_bus.items() if use == "ours" and bus not in counted)


def reset_gauges(view: View, device: str, gpu: GpuTrack | None) -> dict[str, int]:
    """Values that only a reset of the GPU lowers. NVML does not tell of a reset itself.

    Without persistence mode, volatile ECC counts also fall when nobody has the GPU open, and
    `nvidia-smi -p 0` zeroes them. Both look like a reset.
    """
    gauges: dict[str, int | None] = {}
    for fault in view.node_faults:
        if fault.event.pci_bus_id == device and fault.recovery:
            gauges["reset_logged"] = int(fault.recovery in RESET_ACTIONS)
    if gpu and gpu.gpu.reset_required:
        gauges["unusable"] = 1
    if gpu and gpu.gpu.reading and (health := gpu.gpu.health):
        gauges |= {
            "unusable": 0,
            "reset_asked": {"none": 0, **dict.fromkeys(RESET_ACTIONS, 1)}.get(
                health.recovery or ""
            ),
            "uncorrected": health.ecc_uncorrected_volatile,
            "corrected": health.ecc_corrected_volatile,
            "energy": health.joules_since_reset,
            "remap_pending": health.remap_pending,
            "retirement_pending": health.retirement_pending,
        }
    return {name: int(value) for name, value in gauges.items() if value is not None}
