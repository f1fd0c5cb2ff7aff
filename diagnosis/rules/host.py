"""Host settings that break peer-to-peer transfers before any job runs."""

from collections.abc import Iterator, Sequence

from gpuwhy.diagnosis.history.view import View
from gpuwhy.diagnosis.rules.messages import place_of
from gpuwhy.diagnosis.rules.rule import Cause, Rule
from gpuwhy.diagnosis.rules.topology import (
    claim_false_p2p,
    gpu_names,
    has_nvswitch,
    slot_of,
    through_acs,
    through_iommu,
)
from gpuwhy.model.findings import Culprit, Finding, Severity
from gpuwhy.model.gpus import Gpu


def iommu_translation(view: View) -> Iterator[Finding]:
    snapshot = view.snapshot
    gpus, traffic = through_iommu(snapshot)
    by_bus = {gpu.card.pci_bus_id: gpu for gpu in snapshot.gpus}
    # Other devices fault too. In a log read on its own, nothing says which are GPUs.
    faults = [
        fault
        for fault in view.node_faults
        if fault.event.code == "iommu_fault"
        and (fault.event.pci_bus_id in by_bus or snapshot.driver.state == "starting")
    ]
    evidence = [
        f"IOMMU faults of {f.event.pci_bus_id} in the kernel log: {f.count}{place_of(f.event)}"
        for f in faults[:4]
    ]
    if gpus:
        vendor = snapshot.host.cpu_vendor if snapshot.host else None
        cpu = {"amd": ", with an AMD CPU", "intel": ", with an Intel CPU"}.get(vendor or "", "")
        why = "some pairs have P2P but no NVLink"
        if has_nvswitch(gpus[0]):
            why = "traffic to the RDMA adapters crosses PCIe, not NVSwitch"
        evidence[:0] = [
            f"the IOMMU groups of {gpu_names(gpus)} are in translated (DMA) mode",
            f"{why}; this is bare metal{cpu}",
        ]
        summary = f"The IOMMU translates {traffic}: jobs on them may hang"
        yield _about("iommu_translation", "warning", summary, evidence, "iommu", gpus)
    elif faults:
        gpus = [by_bus[f.event.pci_bus_id] for f in faults if f.event.pci_bus_id in by_bus]
        summary = f"The IOMMU blocked transfers of {gpu_names(gpus) if gpus else 'a PCIe device'}"
        yield _about("iommu_translation", "warning", summary, evidence, "iommu", gpus)


def acs_redirect(view: View) -> Iterator[Finding]:
    gpus, traffic = through_acs(view.snapshot)
    if gpus:
        bridges = sorted({b for gpu in gpus for b in slot_of(view.snapshot, gpu).acs_bridges or ()})
        summary = f"ACS redirects {traffic} through the CPU"
        evidence = [f"redirect is on at the upstream bridges {', '.join(bridges[:16])}"]
        yield _about("acs_redirect", "warning", summary, evidence, "acs", gpus)


def p2p_suspect(view: View) -> Iterator[Finding]:
    if gpus := claim_false_p2p(view.snapshot):
        summary = f"{gpu_names(gpus)} are GeForce cards without NVLink, yet claim P2P"
        evidence = [f"driver {view.snapshot.driver.version} reports P2P for {gpus[0].card.model}"]
        yield _about("p2p_suspect", "info", summary, evidence, "false_p2p", gpus)


def _about(
    code: str,
    severity: Severity,
    summary: str,
    evidence: Sequence[str],
    cause: str,
    gpus: Sequence[Gpu],
) -> Finding:
    indexes = tuple(gpu.card.index for gpu in gpus)
    culprits = tuple(map(Culprit, indexes))
    return Finding(
        code, severity, summary, tuple(evidence), cause, culprits=culprits, affected_gpus=indexes
    )


RULES = (
    Rule(
        iommu_translation,
        order=160,
        title="The IOMMU translates GPU peer-to-peer traffic",
        severities=("warning",),
        raised_when="On bare metal, direct GPU traffic (P2P or RDMA) would cross a translating "
        "IOMMU, or the kernel logs IOMMU faults.",
        quiet_when="Virtual machines; IOMMU passthrough; cards without P2P; NVSwitch nodes without "
        "RDMA.",
        causes=("iommu",),
        standing=True,
    ),
    Rule(
        acs_redirect,
        order=170,
        title="ACS redirects GPU peer-to-peer traffic",
        severities=("warning",),
        raised_when="On bare metal, direct GPU traffic (P2P or RDMA) would cross a PCIe switch "
        "with ACS redirect on.",
        quiet_when="Virtual machines; cards without P2P; NVSwitch nodes without RDMA; ACS on a "
        "root port.",
        causes=("acs",),
        standing=True,
    ),
    Rule(
        p2p_suspect,
        order=180,
        title="GeForce cards claim peer-to-peer access",
        severities=("info",),
        raised_when="The driver reports P2P between GeForce cards that have no NVLink.",
        quiet_when="The cards have an NVLink bridge, or report no P2P.",
        causes=("false_p2p",),
        standing=True,
    ),
)

CAUSES = {
    "iommu": Cause(
        "node",
        "The IOMMU (the CPU's address translation for devices) is on. It can break direct PCIe "
        "transfers between GPUs (P2P), or to a network adapter: jobs hang silently, or get "
        "corrupted data.",
        "Turn the IOMMU off in the BIOS, or boot with `amd_iommu=off` or `intel_iommu=off`; "
        "`iommu=pt` is milder. `iommu=soft` has worked too. All give up DMA isolation. Without a "
        "reboot, `NCCL_P2P_DISABLE=1` avoids the hang, but sends all traffic through the host. "
        "For RDMA, `NCCL_NET_GDR_LEVEL=LOC` does the same.",
    ),
    "acs": Cause(
        "node",
        "ACS (a security setting of PCIe bridges) sends direct GPU-to-GPU traffic (P2P) through "
        "the CPU, which slows it or hangs it.",
        "Turn ACS off in the BIOS (`sudo lspci -vvv | grep ACSCtl` shows it), unless the host runs "
        "virtual machines. `NCCL_P2P_DISABLE=1` avoids a hang, but sends all traffic through the "
        "host.",
    ),
    "false_p2p": Cause(
        "node",
        "Standard drivers do not support direct PCIe transfers (P2P) between GeForce cards. Some "
        "versions claim to, and jobs then hang or compute wrong results.",
        "Unless the driver is patched for P2P on purpose, update it, or set `NCCL_P2P_DISABLE=1`.",
    ),
}
