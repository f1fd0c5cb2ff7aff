"""Host settings that break peer-to-peer transfers before any job runs."""

from collections.abc import Iterator, Sequence

from gpuwhy.diagnosis.history.view import View
from gpuwhy.diagnosis.rules.messages import place_of
from gpuwhy.diagnosis.topology import (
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
