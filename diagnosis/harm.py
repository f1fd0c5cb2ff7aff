"""Which of a finding's moments was its worst, since its figures fade before it clears."""

from dataclasses import replace

from gpuwhy.model.findings import SEVERITIES, Finding, Severity

_ALIKE = 0.9  # of its greatest harm: less is milder, and more may be noise


def extra_time(lost_share: float) -> float:
    """The time that is lost for each second that is not. Unlike the share, it has no ceiling."""
    return lost_share / max(1 - lost_share, 0.001)


def harm_of(finding: Finding) -> float:
    """Its rule's own measure; else what it costs, or how many signs a hardware fault shows."""
    return finding.harm or extra_time(finding.lost_share) or len(finding.signs)


def greatest_harm(finding: Finding, severity: Severity, harm: float) -> float | None:
    """The harm to keep if this is the finding's worst moment so far, and else None.

    Of two moments that are alike the later counts, as it has had longer to find the cause.
    """
    if finding.code == "job_failed":  # later lines explain a death better, or excuse it
        return 0
    if finding.severity != severity:
        more_severe = SEVERITIES.index(finding.severity) < SEVERITIES.index(severity)
        return harm_of(finding) if more_severe else None
    return max(harm, harm_of(finding)) if harm_of(finding) >= _ALIKE * harm else None


def worse_of(worst: Finding, latest: Finding) -> Finding:
    """The words and figures of the worse, with the times of the latest."""
    harm = greatest_harm(latest, worst.severity, harm_of(worst))
    if harm is not None:
        return replace(latest, harm=harm)
    if latest.location and not worst.location and latest.culprits == worst.culprits:
        worst = replace(
            worst, location=latest.location, stacks=latest.stacks, wait_graph=latest.wait_graph
        )
    return replace(worst, last_seen_at=latest.last_seen_at, ends_at=latest.ends_at)
