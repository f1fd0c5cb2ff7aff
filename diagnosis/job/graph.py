"""The wait-for graph: each rank, its collective, and the members that have not joined that."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

from gpuwhy.diagnosis.job import frames
from gpuwhy.diagnosis.job.mismatches import SOON_AFTER, find_mismatch, odd_call
from gpuwhy.diagnosis.job.resources import HOPE
from gpuwhy.model.collectives import Collective, Group
from gpuwhy.model.ranks import Background, JobAnalysis, JobReport, RankStatus, Root
from gpuwhy.model.stacks import ProcessStack

Edges = Mapping[int, tuple[int, ...]]


def analyse(reports: Sequence[JobReport]) -> JobAnalysis:
    """Joins the reports of a job's nodes. Every verdict on a wait is read from the result."""
    ranks = tuple(rank for report in reports for rank in report.ranks)
    unheard = max(max(report.size for report in reports) - len(ranks), 0)
    past = _together([report.background for report in reports])
    found = JobAnalysis(
        tuple(reports),
        past,
        ranks,
        mismatch=find_mismatch(ranks),
        unheard=unheard,
        independent=past.apart or _share_no_group(ranks),
    )
    if not any(report.stalled for report in reports):
        return found
    waiters = [rank for rank in ranks if _waits_for_ranks(rank)]
    if past.apart:  # a GPU that spins is then no wait for others
        waiters = [rank for rank in waiters if rank.call or rank.collective]
    known = _edges(waiters, ranks)
    found = replace(
        found,
        waiters=tuple(waiters),
        waits_for=known,
        independent=found.independent and not waiters,
    )
    if (mismatch := found.mismatch) and _holds_up(found):
        rest = without(waiters, mismatch.culprits)
        return replace(
            found, root="mismatch", culprits=mismatch.culprits, waiters=rest or found.waiters
        )
    if any(rank.unsettled for rank in ranks):
        return replace(found, root="unsettled", waiters=())
    if found.independent:  # each stands or moves by itself
        stuck = [r for r in ranks if r.state != "exited" and r.outlook != "working"]
        stuck = [r for r in stuck if not (r.stack and _is_between_trials(r.stack))]
        return _with_roots(found, stuck) if stuck else found
    complete = waiters and len(known) == len(waiters) and not unheard
    awaited = _awaited(known)
    standing = [rank for rank in ranks if not _waits_for_ranks(rank)]
    # Where the graph has gaps, or a rank may be in a wait that is not recorded, any may be a root.
    if complete and not any(r.state == "unknown" and r.rank in awaited for r in standing):
        standing = [rank for rank in standing if rank.rank in awaited]
    if roots := _roots(standing, ranks, bool(waiters), awaited):
        return _with_roots(found, roots)
    return _among_waiters(found, awaited)


def without(ranks: Iterable[RankStatus], others: Iterable[RankStatus]) -> tuple[RankStatus, ...]:
    left_out = set(others)
    return tuple(rank for rank in ranks if rank not in left_out)


def _together(nodes: Sequence[Background]) -> Background:
    """Only one node may print the job's steps, and a pause on one is a wait on the others."""
    if len(nodes) == 1:
        return nodes[0]
    stood = [node.stood_seconds for node in nodes if node.stood_seconds is not None]
    return Background(
        watched_seconds=max(node.watched_seconds for node in nodes),
        unit_seconds=max(node.unit_seconds for node in nodes),
        paused_seconds=min(node.paused_seconds for node in nodes),
        apart=any(node.apart for node in nodes),
        uncounted=any(node.uncounted for node in nodes),
        found_running=any(node.found_running for node in nodes),
        stood_seconds=min(stood) if len(stood) == len(nodes) else None,
        computed=any(node.computed for node in nodes),
        serves=any(node.serves for node in nodes),
        awaits_task=any(node.awaits_task for node in nodes),
        finished=any(node.finished for node in nodes),
        exit_statuses=frozenset(status for node in nodes for status in node.exit_statuses),
        log_grows=any(node.log_grows for node in nodes),
        network_moves=any(node.network_moves for node in nodes),
        network_read=all(node.network_read for node in nodes),
        traffic_known=all(node.traffic_known for node in nodes),
    )


def distinct_edges(edges: Edges) -> Mapping[int, tuple[int, ...]]:
    """By identity: the thousands that wait in one collective share one tuple of late ranks."""
    return {id(late): late for late in edges.values()}


def _awaited(edges: Edges) -> set[int]:
    return {rank for late in distinct_edges(edges).values() for rank in late}


def _share_no_group(ranks: Sequence[RankStatus]) -> bool:
    """Trials that were started together, each with PyTorch and at most a world of its own."""
    return len(ranks) > 1 and all(
        rank.groups is not None
        and all(len(group.ranks) == 1 for group in rank.groups)
        and not (rank.stack and rank.stack.uses_mpi)
        for rank in ranks
        if rank.state != "exited"
    )


def _is_between_trials(stack: ProcessStack) -> bool:
    return frames.awaits_a_task(stack) or (
        frames.in_multiprocessing(stack) and not frames.in_loader(stack)
    )


def _waits_for_ranks(rank: RankStatus) -> bool:
    """One that has queued a collective and then blocked elsewhere still needs the others."""
    queued = rank.collective and not rank.collective.point_to_point
    return rank.state == "in_collective" or bool(rank.state == "blocked" and queued)


def _edges(waiters: Sequence[RankStatus], ranks: Sequence[RankStatus]) -> Edges:
    """From each waiter to the ranks that have not joined its collective, where the records say."""
    by_rank = {rank.rank: rank for rank in ranks if rank.rank is not None}
    by_call: dict[object, tuple[int, ...] | None] = {}
    edges = {}
    for waiter in waiters:
        if (call := waiter.collective) is None or waiter.rank is None:
            continue
        group = waiter.group_of(call)
        key = (call.key, group and group.first, call.point_to_point and waiter)
        if key not in by_call:
            one_peer = call.point_to_point
            by_call[key] = (
                _late_peer(waiter, call, by_rank)
                if one_peer
                else _late_members(group, call, by_rank)
            )
        if (late := by_call[key]) is not None:
            edges[waiter.rank] = late
    return edges


def _late_peer(
    waiter: RankStatus, call: Collective, by_rank: Mapping[int, RankStatus]
) -> tuple[int, ...] | None:
    # A batch stays open until its last transfer, so which of its peers is late is unknown.
    peers = {one.peer for one in waiter.collectives if one.open and one.batched}
    if call.peer is None or (call.batched and len(peers) > 1):
        return None
    peer = by_rank.get(call.peer)
    theirs = peer.collective if peer and peer.state == "in_collective" else None
    met = theirs and theirs.peer == waiter.rank and theirs.operation != call.operation
    return () if met else (call.peer,)


def _late_members(
    group: Group | None, call: Collective, by_rank: Mapping[int, RankStatus]
) -> tuple[int, ...] | None:
    """Gloo does not record members, so they are taken to be those that have used the group."""
    recorded, everyone = (group.ranks, group.default) if group else ((), False)
    members = recorded or [n for n, rank in by_rank.items() if everyone or rank.group_of(call)]
    late = tuple(n for n in members if n not in by_rank or not _has_joined(by_rank[n], call))
    return late if late or recorded or everyone else None


def _has_joined(member: RankStatus, call: Collective) -> bool:
    """It waits in that very collective, or has finished its part of it."""
    if member.collective and member.collective.key == call.key:
        return member.state not in ("stopped", "exiting")
    group = member.group_of(call)
    still_open = any(one.open and one.key == call.key for one in member.collectives)
    return bool(group and group.queued >= call.sequence and not still_open)


def _holds_up(found: JobAnalysis) -> bool:
    """Under NCCL some ranks can run on past a mismatch, and stop at a later call."""
    if not (found.mismatch and found.waiters):
        return False
    calls = (rank.collective for rank in found.waiters if rank.collective)
    began = min((call.queued_at for call in calls), default=None)
    last = max(call.queued_at for call, _ in found.mismatch.sides)
    busy = any(
        r.state in ("computing", "on_host", "blocked") for r in found.ranks if not r.collective
    )
    return found.mismatch.open or (
        began is not None and abs(began - last) < SOON_AFTER and not busy
    )


def _roots(
    standing: Sequence[RankStatus], ranks: Sequence[RankStatus], any_waits: bool, awaited: set[int]
) -> list[RankStatus]:
    """Of the ranks that don't wait for others, those that the rest depend on."""

    def being(*states: str) -> list[RankStatus]:
        return [rank for rank in standing if rank.state in states]

    # A rank that waits for a lock depends on the rank that has it, unless that one waits too.
    free = {(r.node, r.worker.pid) for r in standing if not (r.resource and r.resource.holder)}
    blocked = [
        r for r in being("blocked") if (r.node, r.resource and r.resource.holder) not in free
    ]
    # So does one in PyTorch's store, on whichever rank is to set the key.
    blocked = [r for r in blocked if not (r.stack and r.stack.gloo_waits)] or blocked
    gone = [rank for rank in being("exited") if rank.rank in awaited]
    if halted := being("stopped") + gone:
        return halted + [r for r in blocked if r.outlook == "deadlock" and r.rank in awaited]
    # One that is blocked may be waiting for one that works, unless the lock is its process's own.
    if working := being("computing", "on_host"):
        return [r for r in blocked if r.rank in awaited and _is_locked_in(r)] + working
    # A spin in MPI looks like any native code, so it is a wait only beside a rank that sleeps.
    asleep = [rank for rank in being("unknown") if rank.outlook != "working"]
    polling = len(being("unknown")) - len(asleep)
    if any_waits or 0 < polling < len(ranks):
        clear = [rank for rank in blocked if rank.frames] + being("exiting")
        return clear or being("exited") or blocked or _alone(asleep or being("unknown"))
    # Nobody is in a collective that we know, but ranks that stand together may wait there.
    if blocked:
        return _alone(blocked) if any(rank.groups is None for rank in blocked) else blocked
    if being("unknown") and being("exited"):
        return being("exiting") or being("exited")
    return _alone(being("unknown")) or being("exiting")


def _is_locked_in(rank: RankStatus) -> bool:
    locked = rank.resource and rank.resource.cause == "blocked_on_lock" and not rank.resource.holder
    return bool(
        locked and rank.outlook == "deadlock" and rank.stack and not rank.stack.others_listen
    )


def _alone(ranks: list[RankStatus]) -> list[RankStatus]:
    """Those on the line that holds the fewest, if one line does; else all."""
    lines: dict[object, list[RankStatus]] = {}
    for rank in ranks:
        lines.setdefault(rank.location, []).append(rank)
    fewest, *rest = sorted(lines.values(), key=len) or [[]]
    return fewest if rest and len(fewest) < len(rest[0]) else ranks


def _with_roots(found: JobAnalysis, roots: Sequence[RankStatus]) -> JobAnalysis:
    """One root that is proven stuck is enough. Without proof, any might yet free the others."""
    awaited = _awaited(found.waits_for)
    proven = [rank for rank in roots if rank.rank in awaited and rank.outlook == "deadlock"]
    ordered = sorted(roots, key=lambda rank: HOPE.index(rank.outlook), reverse=bool(proven))
    sure = set(found.waiters)
    waiters = [rank for rank in found.ranks if rank in sure or rank.state == "unknown"]
    return replace(
        found,
        root=ordered[0].outlook,
        culprits=tuple(ordered),
        waiters=() if found.independent else without(waiters, roots),
    )


def _among_waiters(found: JobAnalysis, awaited: set[int]) -> JobAnalysis:
    """Every rank that matters waits for another."""
    if cycle := _cycle(found.waits_for):
        in_cycle = set(cycle)
        members = [rank for rank in found.waiters if rank.rank in in_cycle]
        if blocked := [rank for rank in members if rank.state == "blocked"]:
            # What it has queued is not what holds it: it may be another thread's.
            return _with_roots(found, blocked)
        culprits = _odd_ones_of(members, found.waiters)
        rest = without(found.waiters, culprits) or found.waiters
        # A group that the others have never used may be one with another job, as in RLHF.
        by_rank = {rank.rank: rank for rank in members}
        shared = all(
            by_rank[late].group_of(rank.collective)
            for rank in members
            for late in found.waits_for[rank.rank or 0]
            if rank.collective and late in by_rank
        )
        root: Root = "cycle" if shared else "unknown"
        return replace(found, root=root, cycle=cycle, culprits=culprits, waiters=rest)
    if found.unheard:
        return replace(found, root="elsewhere")
    pausing = [rank for rank in found.waiters if rank.outlook in ("polling", "deadline")]
    if pausing and len(found.waits_for) < len(found.waiters):  # it may yet fill a gap in the graph
        return _with_roots(found, pausing)
    # Gloo records no send, receive or members, and NCCL no call that first has to connect.
    unplaced = [r for r in found.waiters if r.rank in awaited and r.rank not in found.waits_for]
    if odd := unplaced or (not found.waits_for and odd_call(found.waiters)):
        rest = without(found.waiters, odd)
        # A lone send or receive can only be to one of the rest. Two may be to one another.
        alone = len(unplaced) == 1 and len(found.waits_for) == len(rest)
        root = "cycle" if alone and frames.is_point_to_point(odd[0].call) else "unknown"
        return replace(found, root=root, culprits=tuple(odd), waiters=rest)
    return replace(found, root="collective")


def _cycle(edges: Edges) -> tuple[int, ...]:
    """Each collective is a node of its own, so that the graph has as many edges as ranks."""
    graph: dict[object, Iterable[object]] = {rank: [(id(late),)] for rank, late in edges.items()}
    graph |= {(key,): late for key, late in distinct_edges(edges).items()}
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return tuple(node for node in error.args[1][:0:-1] if isinstance(node, int))
    return ()


def _odd_ones_of(
    cycle: Sequence[RankStatus], waiters: Sequence[RankStatus]
) -> tuple[RankStatus, ...]:
    """Those of a cycle whose call the fewest others are in; all, where nothing tells them apart."""
    calls, members = Counter(w.collective.key for w in waiters if w.collective), set(cycle)

    def company(rank: RankStatus) -> tuple[int, bool]:
        call = rank.collective
        alike = calls[call.key] if call else 0
        private = bool(call and call.point_to_point) or frames.is_point_to_point(rank.call)
        return 1 if private else alike, not private

    least = min(map(company, cycle))
    keys = {r.collective.key for r in cycle if r.collective and company(r) == least and least[1]}
    return tuple(
        rank
        for rank in waiters
        if (rank in members and company(rank) == least)
        or (rank.collective and rank.collective.key in keys)
    )
