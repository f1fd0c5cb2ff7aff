"""The diagnosis of a log alone, with no node to look at."""

from collections.abc import Iterable
from dataclasses import replace

from gpuwhy.diagnosis.deaths import by_hardware, is_hardware_fault, with_deaths
from gpuwhy.diagnosis.engine import Engine
from gpuwhy.diagnosis.history.node_faults import NODE_FAULT_CODES
from gpuwhy.model.events import Event
from gpuwhy.model.findings import Finding
from gpuwhy.model.outcome import Finish, Outcome
from gpuwhy.model.settings import Settings
from gpuwhy.model.snapshot import Snapshot

_ONE_JOB = "log"  # files that are scanned together are taken to be one job's


def diagnose_events(events: Iterable[Event]) -> tuple[Finding, ...]:
    """What these events mean, the cause first."""
    return diagnose_log(events, None)[0]


def diagnose_log(
    events: Iterable[Event], finish: Finish | None
) -> tuple[tuple[Finding, ...], Outcome]:
    """With how the job ended. `finish` is what the log's steps and last words show."""
    end = Event("notice", "python", "log_ended", detail=finish or "")
    owned = tuple(replace(event, job_id=_ONE_JOB) for event in (*events, end))
    over = {event.incident for event in owned if event.code == "recovered"}
    owned = tuple(event for event in owned if event.code != "sxid" or event.incident not in over)
    engine = Engine(Settings())
    diagnosis = engine.step(Snapshot(0.0, 0.0, events=owned))
    findings = [finding.in_full() for finding in diagnosis.findings]  # the reader has the log
    # With no node to say which GPUs the job had, a fault among its logs is taken to be on one.
    if fault := next(filter(is_hardware_fault, findings), None):
        findings[findings.index(fault)] = with_deaths(fault, list(filter(by_hardware, findings)))
        findings = [finding for finding in findings if not by_hardware(finding)]
    findings = _with_own_xids(findings)
    codes = (_code_of(event) for event in owned if event.kind in ("stall", "error"))
    order = {code: at for at, code in enumerate(dict.fromkeys(["job_failed", *codes]))}
    # The Xid of a bad kernel says less than the job's own error, which has the rank and the line.
    findings.sort(
        key=lambda f: (f.severity == "info", f.cause == "xid_restart_job", order.get(f.code, 1))
    )
    return tuple(replace(finding, job_id="") for finding in findings), engine.outcome_of_log(
        _ONE_JOB
    )


def unknown_error(last_line: str) -> Finding:
    """For a log that gives no cause, and whose last word is an error."""
    summary = f"The job probably failed: its log ends in an error: {last_line}"
    evidence = ("gpuwhy does not know this error, and nothing follows it",)
    return Finding("job_failed", "warning", summary, evidence, "unexplained_exit")


def _with_own_xids(findings: list[Finding]) -> list[Finding]:
    """The Xid of a bad kernel is evidence for the job's own CUDA error."""
    error = next((f for f in findings if f.cause == "cuda_error"), None)
    xids = [f for f in findings if f.cause == "xid_restart_job"]
    if not error or not xids:
        return findings
    joined = replace(error, evidence=(*error.evidence, f"also: {xids[0].summary}"))
    return [joined if f is error else f for f in findings if f not in xids]


def _code_of(event: Event) -> str:
    if event.code in NODE_FAULT_CODES:
        return "iommu_translation" if event.code == "iommu_fault" else "xid_error"
    return "collective_stall" if event.kind == "stall" else "job_error"
