"""Ranks that made different calls where they had to make the same, and which of them is wrong."""

from collections.abc import Sequence

from gpuwhy.diagnosis.job import frames
from gpuwhy.model.collectives import Collective
from gpuwhy.model.ranks import Mismatch, RankStatus

SOON_AFTER = 5.0  # seconds within which a wait is taken to follow from a mismatch
_FEW_PASSES = 8  # a greater difference is by design, as between the stages of a pipeline

Side = tuple[Collective, list[RankStatus]]


def find_mismatch(ranks: Sequence[RankStatus]) -> Mismatch | None:
    """The first that is still open, or else the first. Later ones only follow from it."""
    calls: dict[object, list[Side]] = {}
    for rank in ranks:
        for call in rank.collectives:
            group = rank.group_of(call)
            if call.point_to_point or (group and len(group.ranks) == 1):
                continue
            sides = calls.setdefault((call.key, group and group.first), [])
            if alike := next((side for side in sides if not call.mismatch(side[0])), None):
                alike[1].append(rank)
            else:
                sides.append((call, [rank]))
    found = [_mismatch(sides) for sides in calls.values() if len(sides) > 1]
    found.sort(key=lambda one: min(call.queued_at for call, _ in one.sides))
    if not found:
        return None
    stuck = next((one for one in found if one.open), found[0])
    return found[0] if _apart(found[0], stuck) < SOON_AFTER else stuck


def _apart(one: Mismatch, other: Mismatch) -> float:
    return abs(one.sides[0][0].queued_at - other.sides[0][0].queued_at)


def _mismatch(sides: list[Side]) -> Mismatch:
    sides.sort(key=lambda side: len(side[1]))
    odd = [ranks for _, ranks in sides[:-1]]
    if len(sides[-1][1]) == len(sides[-2][1]):  # no majority
        behind = _behind([ranks for _, ranks in sides])
        sides.sort(key=lambda side: side[1] is not behind)
        odd = [behind] if behind else [ranks for _, ranks in sides]
    kind = sides[0][0].mismatch(sides[-1][0]) or "operation"
    culprits = tuple(rank for ranks in odd for rank in ranks)
    return Mismatch(kind, tuple((call, tuple(ranks)) for call, ranks in sides), culprits)


def _behind(sides: Sequence[list[RankStatus]]) -> list[RankStatus]:
    """Of two sides, the one that has made a few backward passes fewer."""
    if len(sides) != 2:
        return []
    lead = passes_ahead(*sides)
    return [] if not lead else sides[1] if lead > 0 else sides[0]


def passes_ahead(ranks: Sequence[RankStatus], others: Sequence[RankStatus]) -> int:
    """By how many backward passes, where each side agrees and the difference is small; else 0."""
    ours, theirs = ({rank.backward_passes for rank in side} for side in (ranks, others))
    if len(ours) != 1 or len(theirs) != 1:
        return 0
    (one,), (other,) = ours, theirs
    return one - other if one and other and abs(one - other) <= _FEW_PASSES else 0


def by_call(waiters: Sequence[RankStatus]) -> list[list[RankStatus]]:
    """By their open collective, or else their stack's. Those at a later sync count as one."""
    sides: dict[object, list[RankStatus]] = {}
    for rank in waiters:
        call = rank.collective
        recorded = call and (call.key, call.operation, call.peer)
        sides.setdefault(recorded or (rank.call and (rank.call, rank.location)), []).append(rank)
    return list(sides.values())


def odd_call(waiters: Sequence[RankStatus]) -> list[RankStatus]:
    """Those that went their own way, by stacks alone.

    Stacks show no groups, and under NCCL a victim may stand at a later call, so being in the
    minority is no reason by itself.
    """
    sides = by_call(waiters)
    if len(sides) < 2:
        return []
    counts: dict[int | None, list[RankStatus]] = {}
    for rank in waiters:
        counts.setdefault(rank.backward_passes, []).append(rank)
    if behind := _behind(list(counts.values())):
        return behind if all(rank.call for rank in behind) else []
    private = [side for side in sides if frames.is_point_to_point(side[0].call)]
    explicit = [side for side in sides if side[0].call]
    only = next((found[0] for found in (private, explicit) if len(found) == 1), [])
    return only if len(sides) == 2 and 2 * len(only) <= len(waiters) else []
