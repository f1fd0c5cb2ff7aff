"""A job trains on, and learns nothing."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated

from gpuwhy.diagnosis.history.view import View
from gpuwhy.diagnosis.rules.registry import still_holds
from gpuwhy.model.findings import Finding
from gpuwhy.model.progress import Divergence, Point

SEVERAL_REPORTS = 3


def loss_diverged(
    view: View,
    *,
    reports: Annotated[float, "NaN or infinite losses in a row"] = SEVERAL_REPORTS,
    windows: Annotated[float, "how long the loss stays NaN or infinite"] = 1,
) -> Iterator[Finding]:
    for job in view.jobs:
        latest, since = job.progress.latest, job.progress.diverged_since
        if latest is None or since is None or view.now - since < windows * view.window:
            continue
        for finding in divergence_findings(latest.divergence, reports):
            yield replace(
                finding,
                job_id=job.job.job_id,
                affected_gpus=job.job.gpus,
                lost_share=1.0,
                began_at=since,
            )


def divergence_findings(
    divergence: Divergence | None, reports: float = SEVERAL_REPORTS
) -> tuple[Finding, ...]:
    """One, or none while it may be a few skipped steps."""
    if divergence is None or divergence.reports < reports:
        return ()
    first, good = _place(divergence.first), _place(divergence.last_good)
    evidence = [f"at least {divergence.reports} losses in a row are not finite"]
    if divergence.of_one_mean:
        evidence.append("Keras prints the epoch's running mean, which stays NaN after one batch")
    if divergence.masked:
        evidence.append("they print as 0 beside a NaN gradient norm: the trainer leaves NaN out")
    if good:
        evidence.append(f"the last good loss seen was at {good}")
    if divergence.source:
        evidence.append(f"read from {divergence.source}")
    summary = "The loss has been NaN or infinite"
    if first:
        summary += f" since {first}" + ("" if divergence.last_good else " or earlier")
    cause = "nan_loss"
    if divergence.of_one_mean:
        cause, summary = "nan_mean", f"{summary}, or one bad batch has spoilt its mean"
    advice = f"A checkpoint from {good} or before is probably good." if good else ""
    return (Finding("loss_diverged", "warning", summary, tuple(evidence), cause, advice=advice),)


def _place(point: Point | None) -> str:
    if point is None or point.epoch is None:
        return "" if point is None or point.step is None else f"step {point.step}"
    epoch = f"epoch {point.epoch:g}"
    return epoch if point.step is None else f"step {point.step} ({epoch})"


@still_holds("loss_diverged")
def _no_finite_loss_yet(view: View, finding: Finding) -> bool:
    job = view.tracks.get(finding.job_id)
    latest = job.progress.latest if job else None
    return bool(job and job.running and (latest is None or latest.loss is None))
