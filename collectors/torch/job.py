"""Puts the records of a job's local ranks side by side, and picks the calls that matter."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, repeat

from gpuwhy.collectors.torch.comparison import Comparison, Sides, keep_recent
from gpuwhy.collectors.torch.history import History, Membership
from gpuwhy.collectors.torch.memory import Garbled, Gone
from gpuwhy.collectors.torch.process import Torch
from gpuwhy.collectors.torch.recorder import Row
from gpuwhy.collectors.torch.traffic import read_traffic
from gpuwhy.model.collectives import Collective, Group, TorchRecords, Traffic

Peers = tuple[Membership, ...]  # the local members of one group

_MEASURING_GAP = 4.0  # seconds
_MOST_COLLECTIVES = 48  # of one process
_KEPT_ALONE = 16  # calls in a group with no other local member, in case one joins


class JobRecords:
    """Of one job. A call counts as a wait once it has been open for `age` seconds."""

    def __init__(self, age: float) -> None:
        self._age = age
        self._comparisons: dict[Peers, Comparison] = {}
        self._mismatch: Sides = {}
        self._last: dict[int, TorchRecords] = {}
        self._traffic: dict[int, Traffic] = {}  # by PID
        self._measured_at = -math.inf

    def measure(self, torches: Mapping[int, Torch], world_size: int, wall_time: float) -> None:
        """Reads a whole ring, so it does that for one rank only, and not in every poll."""
        pid = next((pid for pid, torch in torches.items() if torch.histories), None)
        if pid is None or abs(wall_time - self._measured_at) < _MEASURING_GAP:
            return
        self._measured_at = wall_time
        with suppress(Gone):
            histories = torches[pid].histories.values()
            found = [read_traffic(history, world_size, wall_time) for history in histories]
            most = max(filter(None, found), key=lambda one: one.sent_rate, default=None)
            self._traffic = {pid: most} if most else {}

    def read(
        self, torches: Mapping[int, Torch], ranks: Mapping[int, int | None]
    ) -> list[TorchRecords]:
        """Both are by PID."""
        owners = {h: torch for torch in torches.values() for h in torch.histories.values()}
        self._mismatch = {m: side for m, side in self._mismatch.items() if m.history in owners}
        readable = [history for history, torch in owners.items() if not torch.unrecorded]
        groups, replaced = _groups(readable)
        compared = [peers for peers in groups if len(peers) > 1]
        if compared and not self._is_one_world(groups, [ranks[pid] for pid in torches]):
            compared = []
        self._compare(compared, owners)
        in_company = {member for peers in compared for member in peers}
        for history in owners:
            for member in history.groups.values():
                if member not in in_company and len(member.recent) > _KEPT_ALONE:
                    keep_recent(member, member.recent, _KEPT_ALONE)
        calls = self._calls(readable, compared)
        late = [pair for c in self._comparisons.values() for pair in c.late_seconds().items()]
        records = {}
        for pid, torch in torches.items():
            histories = list(torch.histories.values())
            unrecorded = torch.unrecorded or ("torn" if histories - calls.keys() else "")
            passes, traffic = torch.backward_passes, self._traffic.get(pid)
            record = TorchRecords(pid, torch.version, passes, unrecorded, traffic=traffic)
            if not unrecorded:
                own = (call for history in histories for call in calls[history])
                last = self._last.get(pid, record)
                record = replace(
                    record,
                    groups=_described(histories, replaced, last.groups),
                    collectives=tuple(sorted(own, key=lambda call: call.queued_at)),
                    late_seconds=max((s for m, s in late if m.history in histories), default=None),
                )
            records[pid] = self._last[pid] if record == self._last.get(pid) else record
        self._last = records
        return list(records.values())

    def _is_one_world(self, groups: Sequence[Peers], ranks: list[int | None]) -> bool:
        """Processes that were launched together may each have a default group of their own."""
        known = [rank for rank in ranks if rank is not None]
        if len(set(known)) < len(known):
            return False
        sizes = [(len(peers), _size(peers[0])) for peers in groups]
        if any(0 < size < local for local, size in sizes):
            return False
        return len(known) == len(ranks) or any(size > 1 for _, size in sizes)

    def _compare(self, groups: Iterable[Peers], owners: Mapping[History, Torch]) -> None:
        self._comparisons = {g: self._comparisons.get(g) or Comparison(g) for g in groups}
        for peers, comparison in self._comparisons.items():
            with suppress(Gone):
                passes = owners[peers[0].history].backward_passes
                self._mismatch = comparison.advance(passes, not self._mismatch) or self._mismatch

    def _calls(
        self, histories: Iterable[History], groups: Sequence[Peers]
    ) -> dict[History, list[Collective]]:
        """Without the histories that changed while they were read."""
        waits: dict[History, list[Collective]] = {}
        for history in histories:
            with suppress(Garbled, Gone):
                waits[history] = history.waits(self._age)
        calls = {history: list(own) for history, own in waits.items()}
        for peers in groups:
            with suppress(Garbled, Gone):
                for member, call in _sides(peers, waits, self._age):
                    calls.get(member.history, []).append(call)
        for member, call in self._mismatch.items():
            calls.get(member.history, []).insert(0, _refreshed(member, call))
        return {history: _distinct(own) for history, own in calls.items()}


def _sides(
    peers: Peers, waits: Mapping[History, list[Collective]], age: float
) -> Iterator[tuple[Membership, Collective]]:
    """Each member's call of the collectives that any of them waits in."""
    awaited = {
        call.sequence
        for member in peers
        for call in waits.get(member.history, ())
        if call.group == member.name and not call.point_to_point
    }
    unjoined = min(member.queued for member in peers) + 1
    for member in peers:
        for sequence in sorted(awaited):
            yield from ((member, call) for call in member.history.side(member, sequence))
        # PyTorch retires a gather or scatter of unequal sizes even if a member never calls it.
        if (row := member.recent.get(unjoined)) and not member.has_gaps:
            history, row = member.history, Row._make(row)
            if history.recorder.is_batched(row) and history.has_age(row, age):
                for call in history.side(member, unjoined):
                    if call.operation in ("all_gather", "reduce_scatter"):
                        yield member, replace(call, open=True)


def _refreshed(member: Membership, call: Collective) -> Collective:
    """A call that was kept, and is open only while its entry is."""
    if call.open or call.batched:
        with suppress(Garbled, Gone):
            if member in member.history.current:
                sides = member.history.side(member, call.sequence)
                return replace(call, open=any(side.open for side in sides))
    return replace(call, open=False)


def _distinct(calls: list[Collective]) -> list[Collective]:
    """Each call once, and open if it was found so in any way."""
    found: dict[Collective, Collective] = {}
    for call in calls:
        if (key := replace(call, open=True)) not in found or call.open:
            found[key] = call
    return list(found.values())[:_MOST_COLLECTIVES]


def _groups(histories: Iterable[History]) -> tuple[list[Peers], set[Membership]]:
    """The local members of each group, and those still in one that the others have replaced.

    After destroy_process_group, the names begin again at 0.
    """
    named: dict[object, list[Membership]] = {}
    for history in histories:
        for member in history.current:
            # Groups that were split from one may share a name, but no member.
            key = (history.recorder.backend, member.name, member.members[:1], len(member.members))
            named.setdefault(key, []).append(member)
    groups, replaced = [], set[Membership]()
    for members in named.values():
        newest = max(members, key=lambda member: (member.generation, -member.first_time))
        replaced.update(
            member
            for member in members
            if member.generation < newest.generation and member.last_time < newest.first_time
        )
        groups.append(tuple(member for member in members if member not in replaced))
    return groups, replaced


def _size(member: Membership) -> int:
    """0 if it is not known."""
    return len(member.members) or member.default * member.history.unnamed_size


def _described(
    histories: Iterable[History], replaced: set[Membership], last: tuple[Group, ...]
) -> tuple[Group, ...]:
    """What has not changed stays the same object, as many snapshots are kept."""
    groups = (
        Group(h.recorder.backend, m.name, m.members, m.default, 0 if m in replaced else m.queued)
        for h in histories
        for m in h.current
    )
    pairs = zip(groups, chain(last, repeat(None)), strict=False)
    return tuple(old if old and old == new else new for new, old in pairs)
