"""A job's analysis in a finding's words: who does what, where, and which calls differ."""

from collections.abc import Iterable, Sequence

from gpuwhy.diagnosis.job.frames import MAX_GROUPS, grouped
from gpuwhy.diagnosis.job.graph import without
from gpuwhy.diagnosis.job.mismatches import by_call, passes_ahead
from gpuwhy.model.collectives import Collective
from gpuwhy.model.ranks import JobAnalysis, Mismatch, RankStatus
from gpuwhy.model.stacks import Frame, StackGroup
from gpuwhy.text import agreeing, named, on_nodes, printable

MOST_DESCRIBED = 4
_MOST_SIDES = 3


def stack_groups(
    culprits: Sequence[RankStatus], waiters: Sequence[RankStatus], most: int = MAX_GROUPS
) -> tuple[StackGroup, ...]:
    """The culprit's first, and its child's before its own where the line is there."""
    members = [
        (rank.rank, stack, waiting)
        for ranks, waiting in ((culprits, False), (waiters, True))
        for rank in ranks
        for stack in (rank.resource and rank.resource.line and rank.resource.child, rank.stack)
        if stack
    ]
    return grouped(members)[:most]


def numbers(ranks: Iterable[RankStatus]) -> tuple[int, ...]:
    return tuple(sorted(rank.rank for rank in ranks if rank.rank is not None))


def names(ranks: Sequence[RankStatus]) -> str:
    known = numbers(ranks)
    return named("rank", known) if known else named("PID", (rank.worker.pid for rank in ranks))


def placed(ranks: Sequence[RankStatus]) -> str:
    """Their names, and at the hub their nodes."""
    return names(ranks) + on_nodes(rank.node for rank in ranks)


def cause_of(rank: RankStatus) -> str:
    if rank.resource:
        return rank.resource.cause
    if rank.state == "exited":
        return "rank_exited"
    return "rank_working" if rank.outlook == "working" else "rank_stuck"


def cause_elsewhere(found: JobAnalysis) -> str:
    """Where every rank that was heard from waits."""
    return "startup_wait" if found.in_rendezvous else "remote_rank"


def heard_ranks(found: JobAnalysis, count: int) -> str:
    where = "that were heard from" if found.ranks[0].node else "on this node"
    of_all = "" if found.background.uncounted else f" ({count} of {found.size})"
    return f"its ranks {where}{of_all}"


def phrase_of(rank: RankStatus) -> str:
    """Words that follow its name. Empty where nothing is known."""
    if rank.state == "in_collective":
        if rank.call:
            return f"waits in `{rank.call}`"
        if rank.collective:  # under NCCL its stack is at whatever next needs the result
            return f"waits for `{rank.collective.operation}` to finish"
        return "waits" if rank.frames else ""
    if rank.state == "exited":
        return "has exited"
    return rank.resource.phrase if rank.resource else ""


def doing_where(rank: RankStatus, count: int = 1) -> str:
    """`is blocked on a lock in data.py:88 (...)`, for `count` ranks like this one."""
    phrase = phrase_of(rank)
    where = f" {'at' if phrase.endswith('`') else 'in'} {rank.location}" if rank.location else ""
    return agreeing(count, phrase + where).rstrip(",")


def by_activity(ranks: Iterable[RankStatus]) -> list[list[RankStatus]]:
    """Those that do the same thing on the same line, together."""
    alike: dict[str, list[RankStatus]] = {}
    for rank in ranks:
        alike.setdefault(doing_where(rank), []).append(rank)
    return list(alike.values())


def under(rank: RankStatus, others: Sequence[RankStatus]) -> str:
    """Where its path parts from theirs, which names the task: `evaluate`, not `forward`."""
    shared = {(frame.file, frame.function) for other in others for frame in other.frames}
    own = [f for f in rank.frames if f.package is None and (f.file, f.function) not in shared]
    return f", inside `{own[-1].function}`," if own and own[-1] != rank.location else ""


def stack_evidence(ranks: Sequence[RankStatus]) -> list[str]:
    """A line for each line of code that ranks stand on, and for what they wait for there."""
    lines = []
    for alike in by_activity(r for r in ranks if r.frames and phrase_of(r))[:MOST_DESCRIBED]:
        first = alike[0]
        lines.append(f"{names(alike)} {doing_where(first, len(alike))}")
        if first.resource and first.state == "blocked":
            lines += first.resource.chain[:2]
    return lines


def in_call(waiters: Sequence[RankStatus]) -> str:
    call = waiters[0].collective if len(by_call(waiters)) == 1 else None
    return f" in the same `{call.operation}`" if call else ""


def group_name(rank: RankStatus, call: Collective) -> str:
    """By its members where they are recorded: its name means little to a person."""
    group = rank.group_of(call)
    if group and group.default:
        return "the default group"
    return (
        f"the group of {named('rank', group.ranks)}"
        if group and group.ranks
        else f"group `{printable(call.group, 12)}`"
    )


def mismatch(found: Mismatch) -> str:
    """`rank 1 called `barrier` (train.py:83) where the others called `all_reduce`; ...`."""
    (odd_call, odd), (usual_call, usual) = found.sides[0], found.sides[-1]
    blames_one = len(found.culprits) == len(odd) and len(usual) > 1
    others = "the others" if blames_one and len(found.sides) == 2 else names(usual)
    ours, theirs = found.line_of(0), found.line_of(-1)
    text = (
        f"{names(odd)} {called(found, odd_call)}{_place(ours)} where {others} "
        f"{called(found, usual_call, briefly=True)}{_place(theirs if theirs != ours else None)}"
    )
    if not (ahead := passes_ahead(odd, usual)) or found.kind != "operation":
        return text
    passes = "one backward pass" if abs(ahead) == 1 else f"{abs(ahead)} backward passes"
    who = "they have" if len(odd) > 1 else "it has"
    return f"{text}; {who} made {passes} {'more' if ahead > 0 else 'fewer'}"


def called(found: Mismatch, call: Collective, briefly: bool = False) -> str:
    if found.kind == "operation":
        return f"called `{call.operation}`"
    what = f"{call.values:,} values" if found.kind == "size" else f"{call.dtype} values"
    return f"passed {what}" if briefly else f"passed {what} to `{call.operation}`"


def different_calls(found: JobAnalysis) -> str:
    """Of ranks that all wait, and not in one collective."""
    rest = without(found.waiters, found.culprits)
    sides = [*by_call(found.culprits)[:2], *by_call(rest)][:_MOST_SIDES]
    groups = {side[0].collective and side[0].collective.group for side in sides} - {None}

    def waits(side: list[RankStatus]) -> str:
        first = side[0]
        group = f" in {group_name(first, first.collective)}" if first.collective else ""
        return f"{names(side)} {doing_where(first, len(side))}{group * (len(groups) > 1)}"

    how = "wait for one another" if found.cycle else "made different calls"
    return f"the ranks {how}: {', while '.join(map(waits, sides))}"


def _place(line: Frame | None) -> str:
    return f" ({line.place})" if line else ""
