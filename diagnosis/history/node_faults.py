"""Xids and their kin, from the kernel log and from NVML, each counted once."""

from collections import Counter
from dataclasses import dataclass, field

from gpuwhy.diagnosis.history.duplicates import merged
from gpuwhy.model.events import HARMLESS, RECOVERY_XID, Event
from gpuwhy.model.gpus import RESET_ACTIONS

NODE_FAULT_CODES = frozenset({"xid", "sxid", "gpu_off_bus", "iommu_fault"})
MAX_KINDS = 1024


@dataclass
class NodeFault:
    """One kind of fault on one device, for as long as it recurs."""

    event: Event
    job_id: str  # the job on the GPU when it last happened
    began: float
    last: float
    count: int = 0
    # The kernel log and NVML may each miss reports, so a burst counts as the larger tally.
    burst: Counter[str] = field(default_factory=Counter)
    incident: str = ""
    line: Event | None = None  # the latest from the kernel log, which says more than NVML does
    serial: int = 0  # orders the latest reports of all faults
    past: bool = True  # it has not recurred since the agent first looked
    recovery: str = ""  # of Xid 154: what the driver last asked for
    reset_asked: bool = False  # of Xid 154: at any time
    last_harmful: float = float("-inf")  # the time of its latest line that is not known as harmless


class NodeFaults:
    """The node's recent faults, and how many there have been."""

    def __init__(self) -> None:
        self.recent: dict[tuple[str, str, int | None], NodeFault] = {}
        self.xid_counts: Counter[tuple[str, int]] = Counter()  # by bus id and Xid
        self.last_xid: dict[str, int] = {}  # by bus id
        self._serial = 0

    def add(self, now: float, event: Event, job_id: str, burst_seconds: float) -> None:
        key = (event.code, event.pci_bus_id, event.xid or event.sxid)
        if key not in self.recent and len(self.recent) >= MAX_KINDS:
            return
        fault = self.recent.setdefault(key, NodeFault(event, job_id, now, now))
        if now - fault.last > burst_seconds:
            fault.burst.clear()
            fault.job_id = job_id or fault.job_id
        fault.event, fault.last = merged(fault.event, event), now
        fault.serial, fault.past = self._serial, fault.past and event.past
        self._serial += 1
        if event.library == "kernel":
            fault.line = event
            fault.last_harmful = fault.last_harmful if event.detail == HARMLESS else now
        if event.xid == RECOVERY_XID and event.detail:
            fault.recovery = event.detail
            fault.reset_asked |= event.detail in RESET_ACTIONS
        if event.incident and event.incident == fault.incident and fault.burst:
            return
        fault.incident = event.incident or fault.incident
        counted = max(fault.burst.values(), default=0)
        fault.burst[event.library] += 1
        if fault.burst[event.library] > counted:
            fault.count += 1
            if event.xid is not None and not event.past and len(self.xid_counts) < MAX_KINDS:
                self.xid_counts[event.pci_bus_id, event.xid] += 1
                self.last_xid[event.pci_bus_id] = event.xid

    def forget(self, before: float) -> None:
        self.recent = {key: fault for key, fault in self.recent.items() if fault.last >= before}
