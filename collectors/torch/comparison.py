"""Compares the calls that a job's local ranks make of each collective: who differs, who is late.

Under NCCL a job can go on after a mismatch, so the calls are compared as they come.
"""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from statistics import median_low

from gpuwhy.collectors.torch.history import Membership
from gpuwhy.collectors.torch.memory import Garbled
from gpuwhy.collectors.torch.recorder import Row
from gpuwhy.model.collectives import SYMMETRIC, Collective

Rows = Mapping[int, Row]  # by sequence
Sides = dict[Membership, Collective]

_MOST_WAITING = 256  # calls that are kept until the other members have made theirs
_MOST_TYPES = 16  # collectives whose types are compared in a poll, as each takes a read a member
_MOST_DECODED = 4  # suspects, in a poll
_SAMPLES, _FEWEST_SAMPLES = 5, 3
_MOST_PASSES_A_STEP = 8


class Comparison:
    """Of the local members of one process group."""

    def __init__(self, members: Sequence[Membership]) -> None:
        self._members = members
        self._polls = 0
        self._passes: int | None = None
        self._lateness: list[list[int]] = [[] for _ in members]  # nanoseconds, since `_passes`
        self._samples = [deque[float](maxlen=_SAMPLES) for _ in members]

    def late_seconds(self) -> dict[Membership, float]:
        """The median of the last samples, so that one checkpoint makes no rank late."""
        pairs = zip(self._members, self._samples, strict=True)
        return {m: round(median_low(s), 3) for m, s in pairs if len(s) >= _FEWEST_SAMPLES}

    def advance(self, backward_passes: int | None, find_mismatch: bool) -> Sides | None:
        """Takes the collectives that all have queued, and returns the first mismatch."""
        members, self._polls = self._members, self._polls + 1
        tables = [member.recent for member in members]
        sequences, found = _common(tables), None
        if any(member.has_gaps for member in members):
            sequences = []
        if sequences:
            self._time(tables, sequences, backward_passes or 0)
            if find_mismatch and (found := self._mismatch(tables, sequences)):
                found = self._earliest(found)
        done = min(member.queued for member in members)
        for member in members:
            keep_recent(member, (s for s in member.recent if s > done), _MOST_WAITING)
        return found

    def _time(self, tables: Sequence[Rows], sequences: list[int], passes: int) -> None:
        """A sample spans whole steps, as a rank may be late for only one collective of each."""
        times = [[table[sequence][6] for sequence in sequences] for table in tables]
        firsts = list(map(min, *times))
        made = passes - (passes if self._passes is None else self._passes)
        ends_sample = made or not passes
        for own, lateness, samples in zip(times, self._lateness, self._samples, strict=True):
            lateness.extend(map(int.__sub__, own, firsts))
            lateness.sort(reverse=True)
            if ends_sample:  # not the very longest, which may be a rare pause among many steps
                samples.append(lateness[min(abs(made), len(lateness)) // _MOST_PASSES_A_STEP] / 1e9)
            del lateness[0 if ends_sample else _MOST_WAITING :]
        self._passes = passes

    def _earliest(self, found: Sides) -> Sides:
        """A busy job's entries are not all read, so the first may be an earlier one."""
        first = next(iter(found.values())).sequence
        with suppress(Garbled):
            tables = [member.history.all_rows(member) for member in self._members]
            return self._mismatch(tables, [s for s in _common(tables) if s < first]) or found
        return found

    def _mismatch(self, tables: Sequence[Rows], sequences: list[int]) -> Sides | None:
        """Only those that look different are decoded, and only the decoded calls count."""
        outlines = [_outlines(table, sequences) for table in tables]
        columns = zip(sequences, zip(*outlines, strict=True), strict=True)
        unlike = {sequence for sequence, column in columns if column.count(column[0]) < len(column)}
        stride = len(sequences) // _MOST_TYPES + 1
        sampled = set(sequences[self._polls % stride :: stride])
        suspects = (
            rows
            for sequence in sorted(unlike | sampled)
            if self._is_suspect(
                rows := [Row._make(t[sequence]) for t in tables], sequence in unlike
            )
        )
        for rows in islice(suspects, _MOST_DECODED):
            with suppress(Garbled):  # the job has written over one
                pairs = zip(self._members, rows, strict=True)
                sides = {m: call for m, row in pairs for call in m.history.calls(row.id)}
                calls = list(sides.values())
                alike = (
                    len({(call.group, call.sequence, call.point_to_point) for call in calls}) == 1
                )
                if alike and any(one.mismatch(other) for one in calls for other in calls):
                    return sides
        return None

    def _is_suspect(self, rows: list[Row], unlike: bool) -> bool:
        recorders = [member.history.recorder for member in self._members]
        with suppress(Garbled):
            if len({row.operation_length for row in rows}) > 1:
                return True
            if recorders[0].operation(rows[0]) not in SYMMETRIC or recorders[0].is_batched(rows[0]):
                return False
            pairs = zip(recorders, rows, strict=True)
            return unlike or len({r.memory.read(row.types_address, 1) for r, row in pairs}) > 1
        return False


def keep_recent(member: Membership, sequences: Iterable[int], most: int) -> None:
    member.recent = {sequence: member.recent[sequence] for sequence in deque(sequences, most)}


def _common(tables: Sequence[Rows]) -> list[int]:
    return sorted(set(tables[0]).intersection(*tables[1:]))


def _outlines(table: Rows, sequences: list[int]) -> list[tuple[int, int, bytes | None]]:
    """What is alike in calls that are alike: the length of the operation's name, and the sizes."""
    rows = map(table.__getitem__, sequences)
    return [(row[4], row[11], row[12][: 8 * row[11]] if row[11] <= 8 else None) for row in rows]
