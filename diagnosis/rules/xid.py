"""Faults that the driver reports: Xids, SXids and a GPU off the bus."""

from collections.abc import Iterator

from gpuwhy.diagnosis.history.node_faults import NodeFault
from gpuwhy.diagnosis.history.view import Verdict, View
from gpuwhy.diagnosis.rules.messages import place_of
from gpuwhy.diagnosis.rules.rule import BUG_REPORT, RESET, Cause, Rule
from gpuwhy.diagnosis.rules.xid_table import XidInfo, describe_sxid, describe_xid
from gpuwhy.model.events import OFF_THE_BUS_XID, RECOVERY_XID
from gpuwhy.model.findings import Finding, Severity
from gpuwhy.model.settings import AFTERMATH

_ACTIONS: dict[str, tuple[Severity, str]] = {
    "reset": ("critical", "xid_reset"),
    "reboot": ("critical", "xid_reboot"),
    "drain": ("critical", "xid_drain"),
    "restart_job": ("warning", "xid_restart_job"),
    "investigate": ("warning", "xid_investigate"),
    "ignore": ("info", "xid_noted"),
}


def xid_error(view: View) -> Iterator[Finding]:
    by_bus = {gpu.card.pci_bus_id: gpu for gpu in view.gpus if gpu.card.pci_bus_id}
    verdicts: dict[str, dict[str, Verdict]] = {}
    for fault in view.node_faults:
        event = fault.event
        if event.code == "iommu_fault" or _only_announces(fault, view):
            continue
        name, info = _identify(fault)
        severity, cause = _ACTIONS[info.action]
        label = "a fault" if event.xid is None and event.sxid is None else name
        summary = f"reported {label}: {info.meaning}"
        times = "once" if fault.count == 1 else f"{fault.count} times"
        source = "by NVML" if event.library == "nvml" else f"by the kernel{place_of(event)}"
        whose = "not known" if info.fault == "unknown" else f"usually the {info.fault}'s"
        evidence = (f"{label}, logged {times} {source}", f"whose fault: {whose}")
        ends_at = fault.last + AFTERMATH * view.window
        if gpu := by_bus.get(event.pci_bus_id):
            verdict = Verdict(
                gpu, severity, cause, summary, evidence, fault.job_id, info.advice, ends_at
            )
            verdicts.setdefault(name, {}).setdefault(event.pci_bus_id, verdict)
        else:
            device = "The NVSwitch" if event.code == "sxid" else "The GPU"
            at = f" at {event.pci_bus_id}" if event.pci_bus_id else ""
            summary, variant = f"{device}{at} {summary}", f"{name}{at}"
            yield Finding(
                "xid_error",
                severity,
                summary,
                evidence,
                cause,
                advice=info.advice,
                variant=variant,
                ends_at=ends_at,
            )
    for name, of_gpus in verdicts.items():
        yield from view.findings("xid_error", of_gpus.values(), variant=name)


def _only_announces(fault: NodeFault, view: View) -> bool:
    """The driver follows a fault with the recovery that it needs. One page is enough."""
    return fault.event.xid == RECOVERY_XID and any(
        other.event.pci_bus_id == fault.event.pci_bus_id
        and other.event.code != "iommu_fault"
        and other is not fault
        and _identify(other)[1].action in (_identify(fault)[1].action, "reboot")
        for other in view.node_faults
    )


def _identify(fault: NodeFault) -> tuple[str, XidInfo]:
    event = fault.event
    if event.sxid is not None:
        return f"SXid {event.sxid}", describe_sxid(event.sxid, event.fatal)
    xid = OFF_THE_BUS_XID if event.xid is None else event.xid
    return f"Xid {xid}", describe_xid(xid, event.fatal, event.detail)


RULES = (
    Rule(
        xid_error,
        order=190,
        title="The driver reported a GPU fault",
        severities=("critical", "warning", "info"),
        raised_when="An Xid, an SXid or a GPU off the bus. `critical` where the action is a reset, "
        "reboot or drain. Stays for 10 windows.",
        quiet_when="It predates the agent's first start.",
        causes=(
            "xid_reset",
            "xid_reboot",
            "xid_drain",
            "xid_restart_job",
            "xid_investigate",
            "xid_noted",
        ),
        hides=("collective_hang",),
        from_events=True,
    ),
)

CAUSES = {
    "xid_reset": Cause(
        "node",
        "The GPU is in a state that only a reset clears.",
        f"End the jobs on it, {RESET}. If it comes back, {BUG_REPORT}.",
    ),
    "xid_reboot": Cause(
        "node",
        "The GPU cannot recover while the node is up.",
        f"Drain the node, {BUG_REPORT}, and reboot.",
    ),
    "xid_drain": Cause(
        "node",
        "The hardware has failed in a way that can corrupt results.",
        f"Drain the node and {RESET}. Resume jobs from a checkpoint made before the fault.",
    ),
    "xid_restart_job": Cause(
        "unknown",
        "The fault hit one job; the GPU can go on.",
        "Restart the job. Suspect the GPU only if different jobs fail on it.",
    ),
    "xid_investigate": Cause(
        "node",
        "The fault needs a look, but not at once.",
        f"Read the lines around it (`sudo dmesg -T | grep -i xid`). If it repeats, {BUG_REPORT}.",
    ),
    "xid_noted": Cause(
        "node",
        "The driver has handled it, or it is the echo of another fault.",
        "Nothing, unless another Xid came with it.",
    ),
}
