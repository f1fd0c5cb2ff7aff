"""Folds the wait-for graph into a few sets of ranks that wait alike, each under the set it awaits.

It judges nothing: the roots, the cycle and the mismatch are the analysis's. It takes time in
proportion to the ranks, as the thousands in one collective share one tuple of late ranks.
"""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gpuwhy.diagnosis.job.graph import distinct_edges
from gpuwhy.model.collectives import Collective
from gpuwhy.model.ranks import JobAnalysis, RankStatus
from gpuwhy.model.wait_graph import TreeKind

MOST_HEADS = 4  # sets at the top of one tree
_MOST_UNFOLDED, MOST_WAITERS = 5, 8  # sets: with every link of each chain, and at all

Vertex = RankStatus | int  # a number is a rank that was not heard from
Awaits = Mapping[RankStatus, tuple[Vertex, ...]]


@dataclass(eq=False)
class RankSet:
    """Ranks that are drawn as one."""

    ranks: Sequence[RankStatus] = ()
    unheard: Sequence[int] = ()
    awaited: set[Vertex] | None = None  # by any of them; None where that is not known
    waiters: list["RankSet"] = field(default_factory=list)

    @property
    def members(self) -> Sequence[Vertex]:
        return self.ranks or self.unheard


@dataclass
class Tree:
    """The sets at which a wait ends."""

    kind: TreeKind
    heads: list[RankSet]
    ring: bool = False  # each head waits for the next
    guessed: list[RankSet] = field(default_factory=list)  # that probably wait for the heads

    @property
    def waiters(self) -> list[RankSet]:
        return [waiter for head in self.heads for waiter in head.waiters] + self.guessed


class Folded(NamedTuple):
    """The trees, and the ranks that neither wait nor are known to be waited for."""

    trees: list[Tree]
    apart: list[RankStatus]
    unheard: list[int]


def fold(found: JobAnalysis, silent: Collection[int] = ()) -> Folded:
    """`silent` are the ranks of nodes that answer nobody. Those are then the root."""
    by_rank = {rank.rank: rank for rank in found.ranks if rank.rank is not None}
    # A rank of an earlier launch can have the number of one that waits.
    by_rank |= {r.rank: r for r in found.ranks if r.collective and r.rank is not None}
    gone = {number for number in silent if number not in by_rank}
    awaits = _awaits(found, by_rank, gone)
    blamed = _blamed(found, awaits, by_rank, gone)
    heads = {member for tree in blamed for head in tree.heads for member in head.members}
    waiting = {*found.waiters, *awaits} - heads
    awaited = _awaited_by(awaits, awaits) - heads
    others = [rank for rank in found.ranks if rank not in heads]
    unplaced = [rank for rank in others if rank in waiting and rank not in awaits]
    numbered = range(found.size if found.unheard and by_rank else 0)
    unheard = [number for number in numbered if number not in by_rank and number not in gone]
    if not (unplaced and not blamed and (needed := unheard)):
        needed = sorted(vertex for vertex in awaited if isinstance(vertex, int))
    trees = [
        *blamed,
        *([Tree("unheard", [RankSet(unheard=needed)])] if needed else []),
        *_tree("awaited", [r for r in others if r in awaited and r not in waiting], _activity),
    ]
    guessed = unplaced if blamed or needed else []
    trees += _tree("joined", [rank for rank in others if awaits.get(rank) == ()], _call)
    trees += _tree("unknown", [] if guessed else unplaced, lambda r: (_call(r), r.location))
    reached = _reached(trees, guessed, awaits)
    _hang_under(trees, _sets(trees, reached, awaits), awaits)
    circling = [rank for rank in others if awaits.get(rank) and rank not in reached]
    trees += _tree("cycle", circling, _call)
    for head in (head for tree in trees if tree.kind in ("cycle", "joined") for head in tree.heads):
        head.awaited = _awaited_by(head.ranks, awaits)
    apart = [rank for rank in others if rank not in waiting and rank not in awaited]
    return Folded(trees, apart, sorted(set(unheard).difference(needed)))


def _awaits(found: JobAnalysis, by_rank: Mapping[int, RankStatus], gone: set[int]) -> Awaits:
    """The known edges. A rank that was not heard from may have joined, so it counts only alone."""
    late: dict[int, tuple[Vertex, ...]] = {}
    for key, numbers in distinct_edges(found.waits_for).items():
        late[key] = (
            tuple(by_rank.get(n, n) for n in numbers if n in by_rank or n in gone) or numbers
        )
    awaits = {by_rank[number]: late[id(numbers)] for number, numbers in found.waits_for.items()}
    locked = [rank for rank in found.ranks if holder_of(rank)]
    by_pid = {(rank.node, rank.worker.pid): rank for rank in (found.ranks if locked else ())}
    for rank in locked:
        if holder := by_pid.get((rank.node, holder_of(rank) or 0)):
            awaits[rank] = (holder,)
    return awaits


def holder_of(rank: RankStatus) -> int | None:
    """The PID of the rank that has the lock that it is blocked on."""
    return rank.resource.holder if rank.resource and rank.state == "blocked" else None


def call_of(rank: RankStatus) -> Collective | None:
    """The one that it waits in. A lock holds it before any call that it has queued does."""
    return None if holder_of(rank) else rank.collective


def operation_of(rank: RankStatus) -> str:
    """By PyTorch's records, or else by its stack. Empty where neither shows one."""
    return call.operation if (call := call_of(rank)) else rank.call


def _awaited_by(ranks: Iterable[RankStatus], awaits: Awaits) -> set[Vertex]:
    calls = {id(awaits[rank]): awaits[rank] for rank in ranks if rank in awaits}
    return {vertex for late in calls.values() for vertex in late}


def _blamed(
    found: JobAnalysis, awaits: Awaits, by_rank: Mapping[int, RankStatus], gone: set[int]
) -> list[Tree]:
    if gone:
        return [Tree("silent", [RankSet(unheard=sorted(gone))])]
    if found.root == "mismatch" and found.mismatch:
        return [Tree("mismatch", _at_most([ranks for _, ranks in found.mismatch.sides]))]
    if not found.cycle:
        return _tree("root", found.culprits, _activity)
    # With each rank of the cycle go the others in its collective.
    links = {id(awaits[by_rank[number]]): list[RankStatus]() for number in found.cycle}
    for rank, late in awaits.items():
        links.get(id(late), []).append(rank)
    ring, culprits = list(links.values()), set(found.culprits)
    first = next((n for n, link in enumerate(ring) if not culprits.isdisjoint(link)), 0)
    ring = ring[first:] + ring[:first]
    if len(ring) <= MOST_HEADS:
        return [Tree("cycle", list(map(RankSet, ring)), ring=True)]
    members = [rank for link in ring for rank in link]
    return _tree("cycle", members, lambda rank: (_call(rank), rank in culprits))


def _tree(
    kind: TreeKind, ranks: Sequence[RankStatus], key: Callable[[RankStatus], Hashable]
) -> list[Tree]:
    """One, or without ranks none."""
    alike: dict[Hashable, list[RankStatus]] = {}
    for rank in ranks:
        alike.setdefault(key(rank), []).append(rank)
    return [Tree(kind, _at_most(list(alike.values())))] if ranks else []


def _at_most(sets: Sequence[Sequence[RankStatus]]) -> list[RankSet]:
    """The last takes all that are too many."""
    rest = [rank for ranks in sets[MOST_HEADS - 1 :] for rank in ranks]
    return [RankSet(ranks) for ranks in (*sets[: MOST_HEADS - 1], rest) if ranks]


def _activity(rank: RankStatus) -> Hashable:
    return rank.state, rank.call, rank.resource and rank.resource.phrase, rank.location


def _call(rank: RankStatus) -> Hashable:
    """Groups of one size and spacing play one part, as do a job's tensor-parallel groups."""
    if not (call := call_of(rank)):
        return rank.state, rank.call
    group = None if call.point_to_point else rank.group_of(call)
    members = group.ranks if group else ()
    spacing = members[1] - members[0] if len(members) > 1 else 0
    return call.operation, group and group.default, len(members), spacing


def _reached(
    trees: Sequence[Tree], guessed: Sequence[RankStatus], awaits: Awaits
) -> dict[RankStatus, Vertex | None]:
    """The ranks behind the heads, nearest first, each with the one through which it was found."""
    in_call: dict[int, list[RankStatus]] = {}
    awaited_in: dict[Vertex, list[int]] = {}
    heads = _set_of(head for tree in trees for head in tree.heads)
    for rank, late in awaits.items():
        if rank not in heads:
            for vertex in () if id(late) in in_call else late:
                awaited_in.setdefault(vertex, []).append(id(late))
            in_call.setdefault(id(late), []).append(rank)
    reached: dict[RankStatus, Vertex | None] = dict.fromkeys(guessed)
    queue = [*heads, *guessed]
    for vertex in queue:  # which grows
        for call in awaited_in.get(vertex, ()):
            queue += (ranks := in_call.pop(call, []))
            reached |= dict.fromkeys(ranks, vertex)
    return reached


def _set_of(sets: Iterable[RankSet]) -> dict[Vertex, RankSet]:
    return {member: one for one in sets for member in one.members}


def _sets(
    trees: Sequence[Tree], reached: Mapping[RankStatus, Vertex | None], awaits: Awaits
) -> list[RankSet]:
    """The finest folding that is still small."""
    set_of = _set_of(head for tree in trees for head in tree.heads)

    def link(rank: RankStatus) -> Hashable:
        through = reached[rank]
        return through is not None and set_of[through], _call(rank), rank.location

    keys: list[tuple[Callable[[RankStatus], Hashable], int]] = [
        (link, _MOST_UNFOLDED),
        (lambda rank: (rank in awaits, _call(rank)), MOST_WAITERS),
        (lambda rank: (rank in awaits, operation_of(rank)), MOST_WAITERS),
        (lambda rank: rank in awaits, 2),
    ]
    alike: dict[Hashable, tuple[list[RankStatus], RankSet]] = {}
    for key, most in keys:
        alike = {}
        for rank in reached:
            if (own := key(rank)) not in alike:
                alike[own] = (ranks := list[RankStatus](), RankSet(ranks))
            ranks, set_of[rank] = alike[own]
            ranks.append(rank)
            if len(alike) > most:
                break
        else:
            break
    return [one for _, one in alike.values()]


def _hang_under(trees: list[Tree], sets: Sequence[RankSet], awaits: Awaits) -> None:
    """Each set goes under the one that has most of its late ranks, and of two under the higher."""
    placed = [head for tree in trees for head in tree.heads]
    set_of, votes = _set_of([*placed, *sets]), dict[RankSet, Counter[RankSet]]()
    for one in sets:
        if one.ranks[0] in awaits:
            one.awaited = _awaited_by(one.ranks, awaits)
            votes[one] = Counter(set_of[v] for v in one.awaited if set_of.get(v, one) is not one)
        else:
            trees[0].guessed.append(one)
            placed.append(one)
    left = list(votes)
    while left:
        one = max(left, key=lambda one: sum(votes[one][p] for p in placed) / votes[one].total())
        max(placed, key=votes[one].__getitem__).waiters.append(one)
        placed.append(one)
        left.remove(one)
    if trees and trees[0].kind == "root" and not trees[0].guessed:
        roots = trees[0].heads
        if all(sum(root in counted for root in roots) < 2 for counted in votes.values()):
            trees[:1] = (Tree("root", [root]) for root in roots)  # each holds up its own


def in_order(sets: Iterable[RankSet], depth: int = 1) -> Iterator[tuple[RankSet, int]]:
    """Each with its depth, and followed by those that wait for it."""
    for one in sets:
        yield one, depth
        yield from in_order(one.waiters, depth + 1)
