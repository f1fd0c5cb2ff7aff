"""The driver, or one of its GPUs, is gone."""

from collections.abc import Iterator
from typing import Annotated

from gpuwhy.diagnosis.history.devices import devices, missing_devices
from gpuwhy.diagnosis.history.view import View
from gpuwhy.diagnosis.rules.broken_gpus import placed
from gpuwhy.diagnosis.rules.rule import BUG_REPORT, WAITING, Cause, Rule
from gpuwhy.model.events import OFF_THE_BUS_XID
from gpuwhy.model.faults import BLOCKED, GONE, Sign
from gpuwhy.model.findings import Finding
from gpuwhy.text import duration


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


RULES = (
    Rule(
        gpu_lost,
        order=220,
        title="A GPU has disappeared",
        severities=("critical",),
        raised_when="A GPU stops answering, or the driver stops listing it. Lasts until it "
        "answers, a reboot or `gpuwhy clear`.",
        quiet_when="During `gpuwhy release`; the GPU only needs a reset.",
        causes=("off_the_bus",),
        hides=(*WAITING, "collective_hang"),
    ),
    Rule(
        gpu_missing,
        order=225,
        title="A GPU is missing from the driver",
        severities=("critical",),
        raised_when="The PCI bus shows more GPUs than the driver does.",
        quiet_when="GPUs assigned to virtual machines or another driver; a container or Slurm job "
        "that sees only some.",
        causes=("gpu_not_started",),
        standing=True,
    ),
    Rule(
        driver_unresponsive,
        order=230,
        title="The NVIDIA driver does not answer",
        severities=("critical",),
        raised_when="A call to the driver has not returned for 30 seconds.",
        quiet_when="The call is only slow.",
        causes=("driver_blocked",),
    ),
    Rule(
        driver_unavailable,
        order=240,
        title="The NVIDIA driver is unavailable",
        severities=("critical",),
        raised_when="The driver's library (NVML) has failed to start for a minute.",
        quiet_when="The driver loads just after the agent; during `gpuwhy release`.",
        causes=("driver_missing", "driver_mismatch"),
    ),
)

CAUSES = {
    "off_the_bus": Cause(
        "node",
        "The GPU has probably fallen off the PCIe bus: power, heat, a riser or the card itself.",
        f"Drain the node, {BUG_REPORT}, and power-cycle it. If it recurs, reseat the card and "
        "check its power cables.",
    ),
    "gpu_not_started": Cause(
        "node",
        "The driver could not start this GPU, or it fell off the bus before the agent started.",
        "Look for the reason with `sudo dmesg -T | grep NVRM`. Drain the node and power-cycle it. "
        "If the GPU stays away, reseat the card and check its power cables.",
    ),
    "driver_blocked": Cause(
        "node",
        "A call into the driver does not return, usually after a GPU or its firmware has hung.",
        "Look for Xid 79, 119 or 120 (`sudo dmesg -T | grep Xid`). `nvidia-smi` will hang too. "
        "Drain the node and reboot it.",
    ),
    "driver_missing": Cause(
        "node",
        "The kernel module is not loaded, or the agent can't open the driver's library or device "
        "files.",
        "Run `nvidia-smi`. After a kernel update, check `dkms status`; in a container, use "
        "NVIDIA's runtime.",
    ),
    "driver_mismatch": Cause(
        "node",
        "The driver's library was upgraded while the old kernel module is still loaded. New jobs "
        "cannot start.",
        "Drain the node and reboot it.",
    ),
}
