"""When a finding's trouble began, and when it was last seen.

A rule fires late, as it must be sure, and its finding lingers. A rule that knows better says so in
`began_at` and `last_seen_at`; this fills in the rest. For straggler, input_starved, nvlink_unused
and leftover_process the start is that of the measured span, so both ends may be out by a minute.
"""

from dataclasses import replace

from gpuwhy.diagnosis.history.view import View
from gpuwhy.model.findings import Finding
from gpuwhy.model.settings import AFTERMATH


def timed(view: View, finding: Finding) -> Finding:
    seen = _last_seen(view, finding) if finding.last_seen_at is None else finding.last_seen_at
    known = [finding.began_at, seen, *(sign.began for sign in finding.signs)]
    began, job = min(filter(None, known), default=seen), view.tracks.get(finding.job_id)
    return replace(
        finding,
        began_at=began,
        last_seen_at=seen,
        found_at_start=finding.found_at_start or view.found_at_start(began, job),
        job_ended=_job_ended(view, finding),
    )


def continued(reported: Finding, old: Finding) -> Finding:
    """`reported` as an update of `old`: its start stays, and its end only moves on."""
    seen = max(reported.last_seen_at or 0, old.last_seen_at or 0)
    return replace(as_begun(reported, old), id=old.id, since=old.since, last_seen_at=seen)


def as_begun(reported: Finding, old: Finding) -> Finding:
    """With the start that was known of `old`."""
    return replace(reported, began_at=old.began_at, found_at_start=old.found_at_start)


def with_job_end(view: View, finding: Finding) -> Finding:
    """For one that only lingers too, as no rule reports a hang once its job has been killed."""
    known = finding.job_id in view.tracks
    return replace(finding, job_ended=_job_ended(view, finding)) if known else finding


def _job_ended(view: View, finding: Finding) -> bool:
    """A device's trouble outlives its job. A job that died unseen is known only by its log."""
    if finding.signs or finding.uuids or not finding.job_id:
        return False
    job = view.tracks.get(finding.job_id)
    return not job.running if job else finding.ends_at is not None


def _last_seen(view: View, finding: Finding) -> float:
    aftermath = AFTERMATH * view.window  # in which what was logged only stays in view
    if finding.signs:
        ends = (view.now if s.ends_at is None else s.ends_at - aftermath for s in finding.signs)
        return min(max(ends), view.now)
    job = view.tracks.get(finding.job_id)
    if job and not job.running and not finding.uuids:
        return job.last_seen
    holds_gpus_up = finding.lost_share and finding.affected_gpus
    if finding.ends_at is not None and not holds_gpus_up:
        return min(finding.ends_at - aftermath, view.now)
    return view.now
