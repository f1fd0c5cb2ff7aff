"""Keeps a job's verdict the same for as long as its trouble is: new labels would be a new page."""

from dataclasses import replace

from gpuwhy.diagnosis.catalogue import causes_with
from gpuwhy.diagnosis.fleet.kinds import DEATHS, distance, is_slowness
from gpuwhy.diagnosis.history.view import MAX_EVIDENCE
from gpuwhy.diagnosis.rules.waits.table import Case
from gpuwhy.diagnosis.tracker import urgency
from gpuwhy.model.findings import Finding
from gpuwhy.model.settings import LINGER

# In windows.
_HOLD = 1.5  # for which a finding that names no cause waits for one that does
SAME_TIME = 2  # within which two nodes see one event
_THEN = "then: "


def next_verdict(case: Case, new: Finding | None, old: Finding | None) -> Finding | None:
    """`new` is what the reports come to now, and `old` the verdict so far."""
    lingers = old and case.now - (old.last_seen_at or 0) < LINGER * case.window
    if new is None:
        return old if lingers else None
    if old and lingers and old.code == "node_silent" and new.code not in (old.code, *DEATHS):
        return old  # the node is back, and the job looks stopped for a moment as it goes on
    new = replace(new, last_seen_at=new.last_seen_at or case.now)
    if old is None or old.severity == "info":
        return _held(new, case)
    if new.severity != "info" and _only_follows(case, new, old):
        evidence = [line for line in old.evidence if not line.startswith(_THEN)]
        return replace(
            old,
            evidence=(*evidence[: MAX_EVIDENCE - 1], _THEN + new.summary),
            affected_gpus=case.found.gpus,
            last_seen_at=new.last_seen_at,
        )
    if new.fatal and not new.ranks and old.code == "straggler" and old.ranks:
        # The ranks that time out don't know whom they waited for.
        return replace(new, culprits=old.culprits, node=old.node, location=old.location)
    if is_slowness(new) != is_slowness(old) or urgency(new) != urgency(old):
        return _held(new, case)
    if new.node not in ("", old.node) or (old.ranks and _blames_others(new, old)):
        return new
    if old.node and (not new.node or (old.ranks and not new.ranks)):  # it says less
        return replace(old, last_seen_at=new.last_seen_at)
    location = new.location or old.location
    return replace(new, code=old.code, cause=old.cause, culprits=old.culprits, location=location)


def _blames_others(new: Finding, old: Finding) -> bool:
    return bool(new.ranks) and set(new.ranks).isdisjoint(old.ranks)


def _only_follows(case: Case, new: Finding, old: Finding) -> bool:
    """The job has not gone on since `old`, and now falls apart."""
    if is_slowness(old) or new.code == "node_silent":
        return False
    if (new.code, new.cause, new.node) == (old.code, old.cause, old.node):
        return False
    if old.code in DEATHS:
        same_time = abs((new.began_at or 0) - (old.began_at or 0)) < SAME_TIME * case.window
        return same_time and (new.code not in DEATHS or distance(new) >= distance(old))
    ends = new.code in DEATHS or new.fatal or new.cause in causes_with("rank_leaving")
    return ends and urgency(new) <= urgency(old)


def _held(new: Finding, case: Case) -> Finding:
    """One that an agent has just raised is only shown, while a better one may be on its way."""
    named = new.ranks and new.location if is_slowness(new) else not distance(new)
    of_the_graph = not new.id and not new.age_seconds  # which has had its time
    early = new.age_seconds < _HOLD * case.window
    return replace(new, severity="info") if early and not (named or of_the_graph) else new
