"""Faults that the driver reports: Xids, SXids and a GPU off the bus."""

import re
from collections.abc import Iterator
from dataclasses import replace

from gpuwhy.diagnosis.hardware.fault import placed
from gpuwhy.diagnosis.history.devices import devices
from gpuwhy.diagnosis.history.gpu import GpuTrack
from gpuwhy.diagnosis.history.node_faults import NodeFault
from gpuwhy.diagnosis.history.view import View
from gpuwhy.diagnosis.rules.hardware.xid_table import (
    MEMORY_XIDS,
    SPREADING_XIDS,
    XidInfo,
    describe_sxid,
    describe_unworded_xid,
    describe_xid,
)
from gpuwhy.diagnosis.rules.messages import place_of
from gpuwhy.model.events import HARMLESS, OFF_THE_BUS_XID, RECOVERY_XID
from gpuwhy.model.faults import Sign
from gpuwhy.model.findings import Severity
from gpuwhy.model.settings import AFTERMATH

_ACTIONS: dict[str, tuple[Severity, str]] = {
    "reset": ("critical", "xid_reset"),
    "reboot": ("critical", "xid_reboot"),
    "drain": ("critical", "xid_drain"),
    "restart_job": ("warning", "xid_job_hit"),
    "investigate": ("warning", "xid_investigate"),
    "ignore": ("info", "xid_noted"),
}
# By action and whose fault it is, where that changes who is to blame.
_BLAMING_CAUSES = {
    ("restart_job", "application"): "xid_restart_job",
    ("restart_job", "hardware"): "xid_contained",
    ("ignore", "application"): "xid_job_stopped",
}
_LINE_WINDOWS = 0.25  # within which the kernel's line follows NVML's event, if it is read
_SAME_MOMENT_SECONDS = 5
_CLOCK = re.compile(r"(\d\d)-(\d\d) (\d\d):(\d\d):(\d\d)")


def xid_error(view: View) -> Iterator[Sign]:
    gpus = devices(view) if view.node_faults else {}
    numbered = {f.event.pci_bus_id for f in view.node_faults if f.event.xid == OFF_THE_BUS_XID}
    for fault in view.node_faults:
        if fault.event.code == "gpu_off_bus" and fault.event.pci_bus_id in numbered:
            continue
        # Whether an old fault has been mended is for the driver to say.
        waits = fault.past and view.snapshot.driver.state == "starting"
        if fault.event.code != "iommu_fault" and not waits:
            gpu = gpus.get(fault.event.pci_bus_id)
            sign = _sign(view, fault, gpu)
            if sign.lasts or not fault.past:
                yield placed(view, sign, gpu, fault.job_id)


def _sign(view: View, fault: NodeFault, gpu: GpuTrack | None) -> Sign:
    event = fault.event
    name, info = _identify(view, fault, gpu)
    severity, cause = _ACTIONS[info.action]
    label = "a fault" if event.xid is None and event.sxid is None else name
    times = "once" if fault.count == 1 else f"{fault.count} times"
    source = (
        f"by the kernel{place_of(fault.line if event.library == 'nvml' else event)}"
        if fault.line
        else "by NVML"
    )
    when = "earlier in this boot" if fault.past else times
    whose = f"; usually the {info.fault}'s fault"
    if info.fault == "unknown" or severity == "info":
        whose = ""
    stamp = fault.line.timestamp if fault.line else ""
    reboot = info.action == "reboot"
    return Sign(
        event.pci_bus_id,
        name,
        "xid_error",
        severity,
        _BLAMING_CAUSES.get((info.action, info.fault), cause),
        f"reported {label}: {info.meaning}",
        (f"{label}, logged {when} {source}: {info.meaning}{whose}",),
        info.advice,
        mark=f"{stamp} {fault.count}" if stamp or fault.past else str(fault.last),
        of_memory=event.xid in MEMORY_XIDS,
        spreads=event.xid in SPREADING_XIDS or (event.xid == RECOVERY_XID and reboot),
        needs_reboot=reboot,
        logged=True,
        log_seconds=_log_seconds(fault),
        ends_at=None if severity == "critical" else fault.last + AFTERMATH * view.window,
        mended=severity == "critical" and _was_reset(view, fault, gpu),
    )


def _identify(view: View, fault: NodeFault, gpu: GpuTrack | None) -> tuple[str, XidInfo]:
    event = fault.event
    if event.sxid is not None:
        return f"SXid {event.sxid}", describe_sxid(event.sxid, event.fatal)
    xid = OFF_THE_BUS_XID if event.xid is None else event.xid
    if fault.line:
        harmless = fault.last - fault.last_harmful > AFTERMATH * view.window
        detail = HARMLESS if harmless and fault.line.detail == HARMLESS else fault.recovery
        return f"Xid {xid}", describe_xid(xid, event.fatal, detail)
    info = describe_unworded_xid(xid, _recovery(gpu))
    if info != describe_xid(xid) and view.now - fault.began < _LINE_WINDOWS * view.window:
        info = replace(info, action="ignore")
    return f"Xid {xid}", info


def _recovery(gpu: GpuTrack | None) -> str | None:
    return gpu.gpu.health.recovery if gpu and gpu.gpu.reading and gpu.gpu.health else None


def _was_reset(view: View, fault: NodeFault, gpu: GpuTrack | None) -> bool:
    """Whether the driver asked for a reset after this fault, and has stopped asking since."""
    device = fault.event.pci_bus_id
    asked = next(
        (f for f in view.node_faults if f.reset_asked and f.event.pci_bus_id == device), None
    )
    if asked is None or gpu is None:
        return False
    if asked.recovery == "none":
        return fault.serial < asked.serial
    then, later = _log_seconds(asked), _log_seconds(fault)
    together = then is not None and later is not None and 0 <= later - then <= _SAME_MOMENT_SECONDS
    read_since = asked.past or view.now - asked.last >= view.window
    return (fault.serial <= asked.serial or together) and read_since and _recovery(gpu) == "none"


def _log_seconds(fault: NodeFault) -> float | None:
    """Only for telling near from far."""
    stamp = fault.line.timestamp if fault.line else ""
    if clock := _CLOCK.search(stamp):
        month, day, hour, minute, second = map(int, clock.groups())
        return (((month * 31 + day) * 24 + hour) * 60 + minute) * 60 + second
    return float(stamp) if re.fullmatch(r"[0-9]+\.[0-9]+", stamp) else None
