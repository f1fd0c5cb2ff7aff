"""Compares the calls that a job's local ranks make of each collective: who differs, who is late.

Under NCCL a job can go on after a mismatch, so the calls are compared as they come.
"""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from operator import itemgetter, sub
from statistics import median_low

from gpuwhy.bounded import remember
from gpuwhy.collectors.torch.history import Membership
from gpuwhy.collectors.torch.memory import Garbled, require
from gpuwhy.collectors.torch.recorder import Recorder, Row
from gpuwhy.model.collectives import SYMMETRIC, Collective

Rows = Mapping[int, Row]  # by sequence
Sides = dict[Membership, Collective]

_MOST_WAITING = 256  # calls that are kept until the other members have made theirs
_MOST_TYPES = 16  # collectives whose types are compared in a poll, as each takes a read a member
_MOST_DECODED = 4  # suspects, in a poll
_MOST_HARMLESS = 64
_SAMPLES, _FEWEST_SAMPLES = 5, 3
_MOST_PASSES_A_STEP = 8
_TIME = itemgetter(Row._fields.index("time"))


class Comparison:
    """Of the local members of one process group."""

    def __init__(self, members: Sequence[Membership]) -> None:
        self._members = members
        self._recorders = [member.history.recorder for member in members]
        self._harmless: dict[object, None] = {}  # outlines that differ, of calls that agree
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
        found = None
        if not any(member.has_gaps for member in members) and (rows := _in_common(tables))[0]:
            self._time(rows, backward_passes or 0)
            if find_mismatch and (found := self._mismatch(rows)):
                found = self._earliest(found)
        done = min(member.queued for member in members)
        for member in members:
            keep_recent(member, filter(done.__lt__, member.recent), _MOST_WAITING)
        return found

    def _time(self, rows: Sequence[list[Row]], passes: int) -> None:
        """A sample spans whole steps, as a rank may be late for only one collective of each."""
        times = [list(map(_TIME, own)) for own in rows]
        firsts = list(map(min, *times))
        made = passes - (passes if self._passes is None else self._passes)
        ends_sample = made or not passes
        for own, lateness, samples in zip(times, self._lateness, self._samples, strict=True):
            lateness.extend(map(sub, own, firsts))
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
            return self._mismatch(_in_common(tables, before=first)) or found
        return found

    def _mismatch(self, tables: Sequence[list[Row]]) -> Sides | None:
        """Only those that look different are decoded, and only the decoded calls count."""
        outlines, count = list(map(Recorder.outlines, self._recorders, tables)), len(tables[0])
        stride, decoded = count // _MOST_TYPES + 1, 0
        typed = range(-self._polls % stride, count, stride)
        alike = outlines.count(outlines[0]) == len(outlines)
        for index in typed if alike else range(count):
            column = tuple(own[index] for own in outlines)
            unlike = column.count(column[0]) < len(column) and column not in self._harmless
            if decoded < _MOST_DECODED and (unlike or index in typed):
                rows = [Row._make(table[index]) for table in tables]
                with suppress(Garbled):  # the job has written over one
                    if self._is_suspect(rows, unlike):
                        decoded += 1
                        if sides := self._disagreement(rows):
                            return sides
                        remember(self._harmless, column, None, _MOST_HARMLESS)
        return None

    def _is_suspect(self, rows: list[Row], unlike: bool) -> bool:
        if unlike and len({row.operation_length for row in rows}) > 1:
            return True
        first = self._recorders[0]
        if first.operation(rows[0]) not in SYMMETRIC or first.is_batched(rows[0]):
            return False
        return unlike or len(set(map(Recorder.dtype, self._recorders, rows))) > 1

    def _disagreement(self, rows: list[Row]) -> Sides | None:
        pairs = zip(self._members, rows, strict=True)
        sides = {member: call for member, row in pairs for call in member.history.calls(row.id)}
        calls = list(sides.values())
        require(len({(call.group, call.sequence, call.point_to_point) for call in calls}) == 1)
        return sides if any(one.mismatch(other) for one in calls for other in calls) else None


def keep_recent(member: Membership, sequences: Iterable[int], most: int) -> None:
    member.recent = {sequence: member.recent[sequence] for sequence in deque(sequences, most)}


def _in_common(tables: Sequence[Rows], before: int = 1 << 62) -> list[list[Row]]:
    """Each member's rows of the collectives that all have, in order."""
    sequences = sorted(filter(before.__gt__, set(tables[0]).intersection(*tables[1:])))
    return [list(map(table.__getitem__, sequences)) for table in tables]
