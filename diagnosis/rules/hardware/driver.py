"""The driver or one of its GPUs is gone, or the driver asks for a reset, a drain or a reboot."""

from collections.abc import Iterator
from typing import Annotated

from gpuwhy.diagnosis.hardware.fault import placed
from gpuwhy.diagnosis.history.devices import devices, missing_devices
from gpuwhy.diagnosis.history.view import View
from gpuwhy.model.events import OFF_THE_BUS_XID
from gpuwhy.model.faults import BLOCKED, GONE, RECOVERY, Sign
from gpuwhy.model.findings import Finding
from gpuwhy.text import duration

# By recovery action: the cause, and what the GPU needs.
_NEEDS = {
    "reset": ("reset_required", "a reset"),
    "bus_reset": ("reset_required", "a reset of its PCIe bus"),
    "drain_and_reset": ("drain_and_reset", "to be drained and reset"),
    "reboot": ("reboot_required", "the node to be rebooted"),
    "system_reboot": ("reboot_required", "the whole system to be rebooted"),
    "drain_p2p": ("drain_p2p", "its peer-to-peer traffic to stop"),
    "recover_imex": ("recover_imex", "its IMEX domain to be recovered"),
}
_OTHER = ("other_recovery", "a recovery that this version of gpuwhy does not know")
_OF_THE_NODE = ("reboot_required", "recover_imex")  # every GPU reports these


def gpu_lost(
    view: View, *, windows: Annotated[float, "how long the GPU is gone"] = 0.5
) -> Iterator[Sign]:
    answering = sum(not gpu.gpu.lost for gpu in view.gpus)
    logged = {
        fault.event.pci_bus_id
        for fault in view.node_faults
        if fault.event.xid == OFF_THE_BUS_XID or fault.event.code == "gpu_off_bus"
    }
    for device, gpu in devices(view).items():
        if gpu.lost_since is None:
            continue
        seconds, card = view.now - gpu.lost_since, gpu.card
        if seconds >= windows * view.window or device in logged:
            evidence = (
                f"{card.model} at {card.pci_bus_id}, {card.uuid}"
                if card.pci_bus_id
                else "the driver counts it, but it has not answered since the agent started",
                f"gone for {duration(seconds)}; "
                f"GPUs that still answer: {answering} of {len(view.gpus)}",
            )
            sign = Sign(
                device,
                GONE,
                "gpu_lost",
                "critical",
                "off_the_bus",
                "has disappeared",
                evidence,
                needs_reboot=True,
            )
            yield placed(view, sign, gpu)


def gpu_missing(
    view: View,
    *,
    windows: Annotated[float, "how long after the driver starts the GPUs are counted"] = 0.5,
) -> Iterator[Sign]:
    settled = view.now - view.driver_state_since >= windows * view.window
    missing = missing_devices(view) if view.snapshot.driver.state == "ok" and settled else []
    counted = len(view.gpus)
    evidence = (f"GPUs on the PCI bus: {counted + len(missing)}; the driver counts {counted}",)
    summary = "is on the PCI bus, but unknown to the driver"
    for device in missing:
        yield Sign(
            device,
            GONE,
            "gpu_missing",
            "critical",
            "gpu_not_started",
            summary,
            evidence,
            needs_reboot=True,
        )
    on_bus = view.snapshot.host.pci_gpus if view.snapshot.host and settled else {}
    evidence = (f"driver {view.snapshot.driver.version} ignores cards of that age",)
    for device in (device for device, use in on_bus.items() if use == "dropped"):
        summary = "is too old for the driver"
        yield Sign(device, "too_old", "gpu_missing", "warning", "card_too_old", summary, evidence)


def driver_unresponsive(
    view: View, *, windows: Annotated[float, "how long the driver does not answer"] = 1
) -> Iterator[Sign]:
    driver, seconds = view.snapshot.driver, view.now - view.driver_state_since
    if driver.state == "unresponsive" and seconds >= windows * view.window:
        yield Sign(
            "",
            BLOCKED,
            "driver_unresponsive",
            "critical",
            "driver_blocked",
            f"has not answered for {duration(seconds)}",
            (driver.problem,),
            spreads=True,
            needs_reboot=True,
        )


def driver_unavailable(
    view: View, *, windows: Annotated[float, "how long the driver is unavailable"] = 2
) -> Iterator[Finding]:
    driver, seconds = view.snapshot.driver, view.now - view.driver_state_since
    if driver.state == "unavailable" and seconds >= windows * view.window:
        yield Finding(
            "driver_unavailable",
            "critical",
            f"The NVIDIA driver has been unavailable for {duration(seconds)}",
            (driver.problem,),
            "driver_mismatch" if driver.version_mismatch else "driver_missing",
            affected_gpus=tuple(gpu.index for gpu in view.gpus),
        )


def gpu_needs_reset(view: View) -> Iterator[Sign]:
    for device, track in devices(view).items():
        gpu = track.gpu
        action = gpu.health.recovery if gpu.reading and gpu.health else None
        if gpu.reset_required:
            cause, need = _NEEDS["reset"]
            evidence = "the driver refuses every call on it until it is reset (NVML error 16)"
        elif action and action != "none":
            cause, need = _NEEDS.get(action, _OTHER)
            evidence = f"the driver's recovery action: it needs {need}"
        else:
            continue
        sign = Sign(
            device,
            RECOVERY,
            "gpu_needs_reset",
            "critical",
            cause,
            f"needs {need}",
            (evidence,),
            spreads=cause in (*_OF_THE_NODE, "drain_p2p"),
            needs_reboot=cause == "reboot_required",
        )
        yield placed(view, sign, track)
