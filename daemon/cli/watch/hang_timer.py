"""For how long a hang has paged. It reads states, and has no clock of its own."""

import math
from typing import NamedTuple

from gpuwhy.daemon.outputs.state import State
from gpuwhy.diagnosis.catalogue import FINDINGS
from gpuwhy.model.findings import Finding
from gpuwhy.model.mutes import muted_until
from gpuwhy.model.snapshot import Snapshot

_HISTORY_AFTER = 1  # windows after the page, without which a replay may not come to it
_LONGEST_GAP = 2  # windows, beyond the interval


class PagedHang(NamedTuple):
    """A job that is hung at this moment, and has paged for it."""

    hang: Finding
    page: Finding  # the same, or the cause that has paged in its place, such as a broken GPU
    since: float  # monotonic: from when it is counted
    paged_at: float
    history: tuple[Snapshot, ...]  # from before the hang, which a long wait would push out


class HangTimer:
    """A finding lingers after its hang has ended, so each moment needs the rule's own word."""

    def __init__(self) -> None:
        self._jobs: dict[str, PagedHang] = {}
        self._last = -math.inf

    def follow(self, state: State) -> list[PagedHang]:
        """Those that hold now, the oldest first. A job that moves starts its count anew."""
        now, window, diagnosis = state.snapshot.time, state.settings.window, state.diagnosis
        if now - self._last > _LONGEST_GAP * window + state.config.interval:
            self._jobs.clear()  # as after Ctrl-Z, in which the job had no chance to go on
        self._last = now
        stalled = {s.job.job_id for s in diagnosis.jobs if s.report and s.report.stalled}
        pages = {f.job_id: f for f in reversed(diagnosis.findings) if _pages_for_a_hang(f)}
        self._jobs = {k: one for k, one in self._jobs.items() if k in stalled and k in pages}
        current = []
        for hang in diagnosis.hangs:
            if hang.job_id not in pages or muted_until(hang, state.snapshot.mutes):
                self._jobs.pop(hang.job_id, None)
                continue
            old = self._jobs.get(hang.job_id)
            since, first = (old.since, old.paged_at) if old else (now, now)
            kept = old.history if old and now > first + _HISTORY_AFTER * window else state.history
            self._jobs[hang.job_id] = PagedHang(hang, pages[hang.job_id], since, first, tuple(kept))
            current.append(self._jobs[hang.job_id])
        return sorted(current, key=lambda one: one.since)

    def restart(self, job_id: str) -> None:
        """Its count, but not its history."""
        self._jobs[job_id] = self._jobs[job_id]._replace(since=self._last)


def _pages_for_a_hang(finding: Finding) -> bool:
    speaks_of_it = "collective_hang" in (finding.code, *FINDINGS[finding.code].hides)
    return speaks_of_it and finding.severity == "critical" and not finding.muted_until
