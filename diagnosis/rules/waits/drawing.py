"""The folded wait-for graph in words: what each box and each edge says."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Literal, TypeVar

from gpuwhy.diagnosis.job.folding import RankSet, Tree, call_of, fold, in_order, operation_of
from gpuwhy.diagnosis.private_text import public_phrase
from gpuwhy.diagnosis.rules.waits import wording
from gpuwhy.model.collectives import Collective
from gpuwhy.model.ranks import JobAnalysis, RankStatus
from gpuwhy.model.stacks import Frame
from gpuwhy.model.wait_graph import Box, Edge, TreeKind, WaitGraph, WaitTree
from gpuwhy.text import agreeing, capitalized, named, on_nodes, printable, ranges

_MOST_NODES, _MOST_OPERATIONS = 3, 3  # that are named one by one
_LONGEST_LIST = 22  # characters, of ranks
_TITLES: dict[TreeKind, str] = {
    "cycle": "A cycle: these wait for one another",
    "awaited": "Waited for as well",
    "unheard": "The wait leads to ranks that were not heard from",
    "joined": "No rank is missing here",
    "unknown": "Whom these wait for is unknown, so none is blamed",
}
_INFERRED = "where it says probably, PyTorch's records do not show who shares a group or a call"
_DIFFERENT = {"operation": "calls", "size": "sizes", "type": "types"}

Value = TypeVar("Value")


def wait_graph(found: JobAnalysis, silent: Mapping[int, str] | None = None) -> WaitGraph | None:
    """None where no rank waits for another. `silent` has the ranks of silent nodes, by node."""
    if not found.waiters:
        return None
    words = _Words(found, silent or {})
    trees, apart, unheard = fold(found, words.silent)
    notes = [
        any(tree.guessed for tree in trees) and _INFERRED,
        apart and f"{_who(apart)} {agreeing(len(apart), 'has')} no known part in the wait",
        unheard and f"{_counted(unheard)} {words.not_heard(len(unheard))}",
    ]
    return WaitGraph(tuple(map(words.tree, trees)), tuple(capitalized(n) for n in notes if n))


class _Words:
    """For one analysis."""

    def __init__(self, found: JobAnalysis, silent: Mapping[int, str]) -> None:
        self._found, self._culprits, self.silent = found, set(found.culprits), silent

    def not_heard(self, count: int) -> str:
        at_hub = self._found.ranks[0].node
        return agreeing(count, "was not heard from" if at_hub else "is not on this node")

    def tree(self, tree: Tree) -> WaitTree:
        below = in_order(tree.waiters)
        waiters = [replace(_box(one), edge=_edge(one, tree), depth=depth) for one, depth in below]
        heads = [self._head(tree, number, head) for number, head in enumerate(tree.heads)]
        return WaitTree(tree.kind, self._title(tree), tuple(heads), tuple(waiters))

    def _title(self, tree: Tree) -> str:
        if tree.kind == "mismatch" and (mismatch := self._found.mismatch):
            call, ranks = mismatch.sides[0]
            where = f"collective {_collective([(ranks[0], call)])}"
            return f"A mismatch: different {_DIFFERENT[mismatch.kind]} in {where}"
        if tree.kind == "cycle" and not self._is_blamed(*tree.heads):
            return "These wait for one another too, or for ranks that do"
        return _TITLES.get(tree.kind, "")

    def _is_blamed(self, *sets: RankSet) -> bool:
        return any(not self._culprits.isdisjoint(one.ranks) for one in sets)

    def _head(self, tree: Tree, number: int, head: RankSet) -> Box:
        count = len(head.members)
        if tree.kind == "unheard":
            return Box(_counted(head.unheard), count, doing=self.not_heard(count))
        if tree.kind == "silent":
            place = _on_nodes({self.silent[rank] for rank in head.unheard})
            doing = agreeing(count, "has gone silent")
            return Box(_counted(head.unheard), count, place, doing, mark="root")
        box = replace(_box(head), mark=self._mark(tree, head))
        if tree.kind == "mismatch" and (mismatch := self._found.mismatch):
            call, ranks = mismatch.sides[number]
            if len(ranks) < count:
                return replace(box, doing="made other calls", line=None, mark="")
            return replace(box, doing=wording.called(mismatch, call), line=mismatch.line_of(number))
        if tree.ring:
            return replace(box, edge=_edge(head, tree))
        if tree.kind in ("root", "awaited"):
            return _with_activity(box, head.ranks)
        edge = _edge(head, tree)
        whom = edge.whom if tree.kind == "cycle" else ""
        return replace(box, doing=" ".join(filter(None, (edge.verb, edge.call, edge.group, whom))))

    def _mark(self, tree: Tree, head: RankSet) -> Literal["root", "likely root", ""]:
        if tree.kind not in ("root", "mismatch", "cycle") or not self._is_blamed(head):
            return ""
        if tree.kind == "root":
            awaited = (one.awaited for one, _ in in_order(tree.waiters) if one.awaited)
            shown = any(not late.isdisjoint(head.ranks) for late in awaited)
            return "root" if shown else "likely root"
        return "likely root" if self._found.root == "unknown" else "root"


def _box(one: RankSet) -> Box:
    ranks, place = one.ranks, _on_nodes({rank.node for rank in one.ranks})
    return Box(_who(ranks), len(ranks), place, line=_common(map(_line, ranks)))


def _with_activity(box: Box, ranks: Sequence[RankStatus]) -> Box:
    cause = _common(map(wording.cause_of, ranks))
    phrase = _common(map(wording.phrase_of, ranks)) or (cause and public_phrase(cause))
    if not phrase:
        return replace(box, doing="stand in different ways")
    private = cause if cause and any(rank.resource for rank in ranks) else ""
    return replace(box, doing=agreeing(box.count, phrase.rstrip(",")), cause=private)


def _common(values: Iterable[Value]) -> Value | None:
    """The one that all are equal to, if there is one."""
    first = next(rest := iter(values), None)
    return first if all(value == first for value in rest) else None


def _line(rank: RankStatus) -> Frame | None:
    """Under NCCL a rank stands past its call, at whatever next needs the result."""
    call = rank.collective if rank.state == "in_collective" else None
    return (call and call.location) or rank.location


def _who(ranks: Sequence[RankStatus]) -> str:
    if numbers := wording.numbers(ranks):
        return _counted(numbers)
    return "a process" if len(ranks) == 1 else f"{len(ranks):,} processes"


def _counted(numbers: Collection[int]) -> str:
    """`ranks 0-2, 5`; or where that would be long, `250 ranks (3, 11, 19, …)`."""
    if len(runs := ranges(numbers)) <= _LONGEST_LIST:
        return named("rank", numbers)
    first = runs[: _LONGEST_LIST - 4].rpartition(",")[0] or min(numbers)
    return f"{len(numbers):,} ranks ({first}, …)"


def _on_nodes(nodes: Collection[str]) -> str:
    return f"on {len(nodes):,} nodes" if len(nodes) > _MOST_NODES else on_nodes(nodes).lstrip()


def _edge(one: RankSet, tree: Tree) -> Edge:
    calls = [(rank, call) for rank in one.ranks if (call := call_of(rank))]
    group = _collective(calls) if len(calls) == len(one.ranks) else ""
    heads = [member for head in tree.heads for member in head.members]
    awaited = heads if one.awaited is None else one.awaited.difference(one.ranks)
    # Of those that were not heard from, most have probably joined.
    some = tree.kind == "unheard" and len(awaited) > 1 and set(heads).issuperset(awaited)
    whom = [f"for {'some of ' * some}{_named(awaited)}"] if awaited else []
    if one.awaited is None:
        return Edge(*_waiting_in(one), group, f"probably {whom[0]}", known=False)
    whom += ["for one another"] * (len(awaited) < len(one.awaited))
    return Edge(*_waiting_in(one), group, " and ".join(whom))


def _named(vertices: Collection[RankStatus | int]) -> str:
    numbers = [one if isinstance(one, int) else one.rank for one in vertices]
    known = [number for number in numbers if number is not None]
    return _counted(known) if known else _who([v for v in vertices if not isinstance(v, int)])


def _waiting_in(one: RankSet) -> tuple[str, str]:
    """The verb, and the call."""
    ranks, waits = one.ranks, agreeing(len(one.ranks), "waits")
    operations = sorted(set(map(operation_of, ranks)))
    if operations == [""]:
        if one.awaited is not None:
            return f"{waits} on", "a lock"
        sure = all(rank.state == "in_collective" for rank in ranks)
        return waits if sure else "may be waiting", ""
    if "" in operations or len(operations) > _MOST_OPERATIONS:
        return f"{waits} in", "several calls"
    return f"{waits} in", " or ".join(f"`{printable(name, 40)}`" for name in operations)


def _collective(calls: Sequence[tuple[RankStatus, Collective]]) -> str:
    """Which one of its kind it is: `number 49 of the default group`."""
    if not calls or any(call.point_to_point for _, call in calls):
        return ""
    number = _common(call.sequence for _, call in calls)
    return _groups(calls) if number is None else f"number {number} {_groups(calls)}"


def _groups(calls: Sequence[tuple[RankStatus, Collective]]) -> str:
    """By their members, and never by their names, which are the job's own text."""
    used = ((call, rank.group_of(call)) for rank, call in calls)
    groups = list({(call.key[:2], group and group.first): group for call, group in used}.values())
    size = _common(len(group.ranks) if group else 0 for group in groups)
    if len(groups) > 1:
        return f"of {len(groups):,} groups" + (f" of {size:,} ranks" if size else "")
    if (group := groups[0]) and group.default:
        return "of the default group"
    if group and size:
        return f"of the group of {_counted(group.ranks)}"
    return "of a subgroup"  # whose members Gloo does not record
