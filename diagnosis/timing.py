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
    return replace(finding, began_at=min(filter(None, known), default=seen), last_seen_at=seen)


def continued(reported: Finding, old: Finding) -> Finding:
    """`reported` as an update of `old`: its start stays, and its end only moves on."""
    seen = max(reported.last_seen_at or 0, old.last_seen_at or 0)
    return replace(reported, id=old.id, since=old.since, began_at=old.began_at, last_seen_at=seen)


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
