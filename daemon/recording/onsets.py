"""Keeps the minutes in which each hang began, for as long as a recording would hold that hang.

A replay that met the job already standing could not know that it had ever trained, or which rank
had exited, and would take a long hang for a pause or for nothing.
"""

from collections.abc import Sequence
from dataclasses import replace

from gpuwhy.diagnosis.catalogue import findings_with
from gpuwhy.model.findings import Diagnosis
from gpuwhy.model.settings import PATIENCE
from gpuwhy.model.snapshot import Snapshot

_BEFORE, _AFTER = 4, PATIENCE + 2  # windows around a hang's start: it has paged by then
_MOST_SNAPSHOTS = 400


class Onsets:
    """Takes over from the history, as that drops its oldest snapshots."""

    def __init__(self) -> None:
        self._kept: list[
            tuple[int, Snapshot]
        ] = []  # each with its place among all that it was given
        self._count = 0

    def take(self, dropped: Sequence[Snapshot], diagnosis: Diagnosis, window: float) -> None:
        if not dropped:
            return
        ended = (one for one in diagnosis.recent if (one.last_seen_at or 0) > dropped[-1].time)
        hangs = (one for one in (*diagnosis.findings, *ended) if one.code in findings_with("hang"))
        starts = [one.began_at for one in hangs if one.began_at is not None]
        self._kept = [
            (place, one)
            for place, one in (*self._kept, *enumerate(dropped, self._count))
            if any(-_BEFORE * window <= one.time - start <= _AFTER * window for start in starts)
        ][-_MOST_SNAPSHOTS:]
        self._count += len(dropped)

    def with_history(self, history: tuple[Snapshot, ...]) -> tuple[Snapshot, ...]:
        """Those that it keeps, and then `history`, with each gap marked. Empty if it keeps none."""
        if not self._kept:
            return ()
        joined, last = [], self._kept[0][0] - 1
        for place, one in (*self._kept, (self._count, history[0])):
            joined.append(one if place == last + 1 else replace(one, after_gap=True))
            last = place
        return (*joined, *history[1:])
