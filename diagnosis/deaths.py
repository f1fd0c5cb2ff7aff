"""Merges the findings about one job's death into one, as severe as the worst of them."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from gpuwhy.diagnosis.catalogue import CAUSES, FINDINGS, causes_with, findings_with, retry
from gpuwhy.diagnosis.history.view import MAX_EVIDENCE
from gpuwhy.model.findings import Finding, FindingKey

_RESTART = "Restart the job on another node."


class Deaths:
    """Merges the findings of each dead job."""

    def __init__(self) -> None:
        # Deaths that a GPU's fault explains. They would be raised anew if
        # the GPU's own finding ended before they do.
        self._by_hardware: set[FindingKey] = set()
        self._critical: set[FindingKey] = set()  # as what they hid was, which ends before they do
        self._hangs: dict[FindingKey, Finding] = {}  # by the death that has taken their place

    def merge(
        self, findings: Collection[Finding], reported: Collection[FindingKey]
    ) -> list[Finding]:
        """`reported` are the keys of those that a rule has just given; the rest only linger."""
        merged = {finding.key: finding for finding in findings}
        self._by_hardware &= merged.keys()
        self._critical &= merged.keys()
        self._hangs = {key: hang for key, hang in self._hangs.items() if key in merged}
        for death in findings:
            if death.code == "job_failed" and death.key in reported:
                hidden = FINDINGS[death.code].hides
                victims = [f for f in findings if f.code in hidden and _same_job(f, death)]
                if any(victim.severity == "critical" for victim in victims):
                    self._critical.add(death.key)
                if death.severity != "info" and death.key in self._critical:
                    merged[death.key] = replace(death, severity="critical")
                for victim in victims:
                    merged.pop(victim.key, None)
                    if (
                        victim.code in findings_with("hang")
                        and "rank_leaving" not in CAUSES[victim.cause].traits
                    ):
                        self._hangs[death.key] = victim
                if death.cause in causes_with("from_outside") and (
                    hang := self._hangs.get(death.key)
                ):
                    merged[death.key] = _after_hang(merged[death.key], hang)
            elif death.code == "job_error" and death.severity == "critical":
                for stall in findings:
                    if stall.code == "collective_stall" and _same_job(stall, death):
                        merged.pop(stall.key, None)
        for fault in findings:
            if fault.job_id and fault.key in reported and is_hardware_fault(fault):
                deaths = [f for f in merged.values() if _same_job(f, fault) and by_hardware(f)]
                merged[fault.key] = with_deaths(fault, deaths)
                self._by_hardware.update(death.key for death in deaths)
        return [finding for key, finding in merged.items() if key not in self._by_hardware]


def is_hardware_fault(finding: Finding) -> bool:
    """Whether it is a fault that no job on the GPU survives."""
    ends_jobs = finding.severity == "critical" or finding.cause == "xid_contained"
    return (
        finding.code in findings_with("breaks_gpu")
        and ends_jobs
        and CAUSES[finding.cause].blame == "node"
    )


def by_hardware(finding: Finding) -> bool:
    """Whether it is a death that a GPU's fault could have caused."""
    return finding.code in findings_with("death") and (
        finding.fatal or finding.cause in causes_with("gpu_fault_symptom")
    )


def with_deaths(fault: Finding, deaths: Sequence[Finding]) -> Finding:
    """The fault, with the deaths as evidence: it outlasts them, and alerts rest on it."""
    if not deaths:
        return fault
    evidence = [*fault.evidence[: MAX_EVIDENCE - 2], *_then(deaths[:2])]
    return replace(
        fault,
        severity="critical",
        summary=f"{fault.summary}. It ended the job, and it is not your code",
        evidence=tuple(evidence),
        culprits=fault.culprits or deaths[0].culprits,
        advice=f"{_RESTART} {fault.advice}".strip(),
        retry="elsewhere",
    )


def _after_hang(death: Finding, hang: Finding) -> Finding:
    """Adds that the job had hung, since a time limit or a `kill` is then not the cause."""
    return replace(
        death,
        summary=f"{death.summary}. It had been {hang.summary[0].lower()}{hang.summary[1:]}",
        advice="Mend that hang first.",
        retry=retry(hang),
    )


def _then(deaths: Iterable[Finding]) -> list[str]:
    return [f"then: {death.summary}" for death in deaths]


def _same_job(one: Finding, other: Finding) -> bool:
    """Findings of no known job match by their variant, which is their log's name."""
    return one.job_id == other.job_id and bool(one.job_id or one.variant == other.variant)
