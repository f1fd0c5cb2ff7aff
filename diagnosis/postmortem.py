"""The diagnosis of a log alone, with no node to look at."""

from collections.abc import Iterable
from dataclasses import replace

from gpuwhy.diagnosis.engine import Engine
from gpuwhy.diagnosis.history.node_faults import NODE_FAULT_CODES
from gpuwhy.model.events import Event
from gpuwhy.model.findings import Finding
from gpuwhy.model.settings import Settings
from gpuwhy.model.snapshot import Snapshot

_ONE_JOB = "log"  # files that are scanned together are taken to be one job's


def diagnose_events(events: Iterable[Event]) -> tuple[Finding, ...]:
    """What these events mean, the first fault first."""
    owned = tuple(replace(event, job_id=_ONE_JOB) for event in events)
    findings = Engine(Settings()).step(Snapshot(0.0, 0.0, events=owned)).findings
    order = list(dict.fromkeys(_code_of(event) for event in owned if event.kind != "notice"))
    ordered = sorted(findings, key=lambda f: (f.severity == "info", order.index(f.code)))
    return tuple(replace(finding, job_id="") for finding in ordered)


def _code_of(event: Event) -> str:
    if event.code in NODE_FAULT_CODES:
        return "iommu_translation" if event.code == "iommu_fault" else "xid_error"
    return "collective_stall" if event.kind == "stall" else "job_error"
