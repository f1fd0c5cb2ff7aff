"""Turns what the rules report in each pass into findings that are raised and cleared.

A cause inhibits its symptoms, and a finding lingers for a grace period, so that nothing flaps.
"""

import hashlib
from collections import deque
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace

from gpuwhy.diagnosis.catalogue import CAUSES, FINDINGS
from gpuwhy.diagnosis.deaths import Deaths
from gpuwhy.diagnosis.harm import worse_of
from gpuwhy.diagnosis.private_text import set_apart
from gpuwhy.diagnosis.timing import continued
from gpuwhy.model.findings import MAX_ACTIVE, SEVERITIES, Finding, FindingKey

RECENT_KEPT = 50
_CODES = list(FINDINGS)


@dataclass
class _Entry:
    finding: Finding
    worst: Finding  # which is how it is shown once it has cleared
    raised_at: float
    confirmed_at: float  # when a rule last reported `finding`, or worse
    seen_at: float  # when a rule last reported it in any form
    restored: bool = False  # from before a restart, and no rule has confirmed it since
    # A restored hang whose job has not moved since. A first glance can confirm one that the next,
    # still too brief, takes for a pause.
    held: bool = False


def urgency(finding: Finding) -> int:
    return -SEVERITIES.index(finding.severity)


def in_order(findings: Iterable[Finding]) -> list[Finding]:
    """Worst first."""
    return sorted(findings, key=lambda f: (-urgency(f), _CODES.index(f.code), f.job_id))


def new_id(finding: Finding, wall_time: float) -> str:
    return hashlib.sha256(ascii((finding.key, wall_time)).encode()).hexdigest()[:10]


def _subjects(finding: Finding) -> list[str] | list[int]:
    """Its job, or without one its GPUs."""
    return [finding.job_id] if finding.job_id else finding.gpus


def uninhibited(findings: Collection[Finding]) -> list[Finding]:
    """A cause hides its symptoms on the same subject, unless they are more severe."""
    hidden = {
        (symptom, subject, severity)
        for cause in findings
        if not CAUSES[cause.cause].risk
        for subject in _subjects(cause)
        for code in {cause.code, *(sign.code for sign in cause.signs)}
        for symptom in FINDINGS[code].hides
        if not (cause.predates_slowdown and symptom == "job_slowdown")
        for severity in SEVERITIES[SEVERITIES.index(cause.severity) :]
    }
    return [
        f
        for f in findings
        if f.lasts or hidden.isdisjoint((f.code, s, f.severity) for s in _subjects(f))
    ]


def _continues(new: Finding, old: Finding) -> bool:
    """Whether it is the same trouble on the same GPUs, whichever job is on them."""
    same = (new.code, new.variant) == (old.code, old.variant)
    return same and bool(new.gpus) and set(new.gpus) <= set(old.gpus)


def _is_weaker(new: Finding, old: Finding) -> bool:
    """Whether it is a downgrade that may be noise, and would page each time that it flapped."""
    if new.signs:  # each sign has lingered already
        return False
    if new.severity != old.severity:
        return urgency(new) < urgency(old)
    if FINDINGS[new.code].from_events:
        return False
    return set(new.culprits) < set(old.culprits) or (
        new.culprits == old.culprits and new.cause != old.cause
    )


class FindingTracker:
    """The findings that are active, and those that cleared lately."""

    def __init__(self) -> None:
        self._entries: dict[FindingKey, _Entry] = {}
        self._deaths = Deaths()
        self.recent: deque[Finding] = deque(maxlen=RECENT_KEPT)

    @property
    def findings(self) -> list[Finding]:
        return [entry.finding for entry in self._entries.values()]

    def restore(self, now: float, findings: Iterable[Finding]) -> None:
        """Takes over findings from before a restart, without raising them again."""
        for finding in findings:
            raised_at, long_ago = now - finding.age_seconds, float("-inf")
            hang = "hang" in FINDINGS[finding.code].traits
            self._entries[finding.key] = _Entry(
                finding, finding, raised_at, long_ago, long_ago, not finding.signs, hang
            )

    def review_restored(self, still_holds: Callable[[Finding], bool]) -> None:
        for entry in self._entries.values():
            entry.restored = entry.restored and still_holds(entry.finding)
            entry.held = entry.held and still_holds(entry.finding)

    def confirm_restored(self, now: float) -> None:
        """Marks them as seen now: after the warm-up, only those that still hold are left."""
        for entry in self._entries.values():
            if (entry.restored or entry.held) and entry.finding.ends_at is None:
                entry.finding = replace(entry.finding, last_seen_at=now)

    def active(self, now: float) -> tuple[Finding, ...]:
        aged = [replace(e.finding, age_seconds=now - e.raised_at) for e in self._entries.values()]
        return tuple(in_order(aged))

    def update(
        self,
        now: float,
        wall_time: float,
        reported: Iterable[Finding],
        ended_jobs: Collection[str],
        linger: float,
    ) -> tuple[tuple[Finding, ...], tuple[Finding, ...]]:
        """Take in what the rules say; return the findings that were raised, and those cleared."""
        current = {finding.key: finding for finding in reported}
        lingering = {}
        for key, entry in self._entries.items():
            old = entry.finding
            if key in current:
                continue
            if old.signs or FINDINGS[old.code].from_events:
                if entry.restored:
                    lingering[key] = old
                continue
            successor = next((new for new in current.values() if _continues(new, old)), None)
            if successor and not successor.job_id and old.job_id in ended_jobs:
                # The GPU's trouble has outlived its job, and must not page a second time.
                del current[successor.key]
                culprits = tuple(
                    culprit for culprit in old.culprits if culprit.gpu in successor.gpus
                )
                current[key] = replace(
                    successor, job_id=old.job_id, user=old.user, culprits=culprits
                )
            elif not successor and (entry.restored or entry.held or now - entry.seen_at < linger):
                lingering[key] = old
        merged = list(map(set_apart, self._deaths.merge((lingering | current).values(), current)))
        current = {finding.key: finding for finding in merged if finding.key in current}
        shown = uninhibited(merged)
        # Stray logs, however many, must not push out what is about a job or a GPU.
        shown.sort(key=lambda f: (-urgency(f), not _subjects(f)))
        kept = {finding.key for finding in shown[:MAX_ACTIVE]}

        cleared = []
        for key in [key for key in self._entries if key not in kept]:
            entry = self._entries.pop(key)
            age, worst = now - entry.raised_at, worse_of(entry.worst, entry.finding)
            cleared.append(replace(worst, until=wall_time, age_seconds=age))
        self.recent.extendleft(cleared)
        recorded = [
            self._record(now, wall_time, f, linger) for k, f in current.items() if k in kept
        ]
        return tuple(filter(None, recorded)), tuple(cleared)

    def _record(
        self, now: float, wall_time: float, reported: Finding, linger: float
    ) -> Finding | None:
        """Record it, and return it if it is new or has become more severe."""
        entry = self._entries.get(reported.key)
        if entry is None:
            reported = replace(reported, id=new_id(reported, wall_time), since=wall_time)
            self._entries[reported.key] = _Entry(reported, reported, now, now, now)
            return reported
        entry.seen_at, old = now, entry.finding
        old = entry.finding = replace(old, last_seen_at=continued(reported, old).last_seen_at)
        milder = urgency(reported) < urgency(old)
        if entry.restored and (milder or set(reported.culprits) < set(old.culprits)):
            # Since the restart the rule has seen too little to downgrade it.
            entry.finding = replace(old, ends_at=reported.ends_at)
            return None
        if now - entry.confirmed_at < linger and _is_weaker(reported, old):
            return None
        entry.restored = False
        entry.finding, entry.confirmed_at = continued(reported, old), now
        entry.worst = worse_of(entry.worst, entry.finding)
        return entry.finding if urgency(reported) > urgency(old) else None
