"""What kind of trouble an agent's finding is, and how near to its root."""

from gpuwhy.diagnosis.catalogue import CAUSES, FINDINGS
from gpuwhy.model.findings import Finding

DEATHS = ("job_failed", "job_error")


def distance(finding: Finding) -> int:
    """From the root of the trouble: 0 for a cause, up to 3 for what only follows from one."""
    cause = CAUSES[finding.cause]
    if "second_hand" in cause.traits:
        return 3
    if is_from_outside(finding):
        return 2
    return int(cause.blame in ("unknown", "network") or finding.fatal)


def is_from_outside(finding: Finding) -> bool:
    """Somebody ended the job, which every node sees alike."""
    ended = {"from_outside", "on_purpose"}.intersection(CAUSES[finding.cause].traits)
    return bool(ended) or finding.cause in ("preempted", "node_failure", "hangup")


def is_slowness(finding: Finding) -> bool:
    return "slowness" in FINDINGS[finding.code].traits or finding.code == "nvlink_unused"
