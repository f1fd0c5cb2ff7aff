"""Splits each rank's step into its parts, from its samples and its GPU's counters."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, median

from gpuwhy.diagnosis.job.lost_time import (
    HostWork,
    Sampled,
    charge,
    host_work,
    in_feeder,
    in_workers,
    read_samples,
    share_of,
)
from gpuwhy.model.breakdown import PARTS, Exchange, LostLine, Part, RankTime, Shares
from gpuwhy.model.jobs import Worker
from gpuwhy.model.stacks import Frame, ProcessStack

LEAST_LINE = 0.02  # of a step
EXPLAINS = 0.3  # of the time that a job has slowed by, which a line must gain to be its cause
NOISE = 0.1  # of a step, by which like ranks may differ
_EVEN = 0.8  # of the busiest GPU's effort, from which another counts as equally loaded
_LEAST_EFFORT = 0.15  # below this, a ratio of two efforts is noise
_SATURATED = 0.85
_PARTS: dict[str, Part] = {
    **dict.fromkeys(
        ("loader", "loader_workers", "loader_handover", "storage", "prefetcher"), "input"
    ),
    "checkpoints": "checkpoint",
}


@dataclass(frozen=True, slots=True)
class Watched:
    """What was seen of one rank during a profile. Shares are of a step."""

    worker: Worker
    stacks: Sequence[ProcessStack] = ()  # with its children's
    busy: float | None = None  # in which its GPU ran any kernel
    shares_gpu: bool = False  # so that the GPU's counters are not its own
    effort: float | None = None  # SM or memory activity, which a kernel that only waits lacks
    spinning: float = 0.0  # in which its GPU ran only such a kernel
    late_seconds: float | None = None
    late: float | None = None
    usual_host: HostWork | None = None  # its host's own work before the job slowed


@dataclass(frozen=True, slots=True)
class Losses:
    """What one rank loses."""

    seen: Watched
    samples: Sequence[Sampled]
    idle: float  # the share of a step in which its GPU runs nothing of its own
    lines: Sequence[Sampled]  # each with its part of that
    in_collectives: float  # the rest of it: its host waits in a collective
    waiting: float = 0.0  # for a later rank: in that time, or in a kernel

    @property
    def own(self) -> float:
        return self.idle - self.in_collectives


def find_losses(
    ranks: Sequence[Watched], added: float, in_step: bool, whole_steps: bool
) -> list[Losses]:
    """`added` is the share of a step that is new. Ranks `in_step` wait for one another."""
    samples = [read_samples(rank.stacks, rank.worker.pid) for rank in ranks]
    found, lowest = [], min(rank.worker.rank or 0 for rank in ranks)
    for number, (rank, own) in enumerate(zip(ranks, samples, strict=True)):
        others = [one for n, one in enumerate(samples) if n != number and one and in_step]
        # Ranks that spin for it keep a shared GPU busy, so there its lateness stands in.
        late = min(max(rank.late or 0, rank.spinning), 1 - (rank.effort or 0)) * rank.shares_gpu
        extra = _extra_work(own, others, first=rank.worker.rank == lowest)
        idle = max(_idle(rank, own), min(max(late, added), extra), _grown(rank, own, added))
        new, old = _new_and_old(rank, own, added)
        lost = charge(new, idle, whole_steps)
        lost += charge(old, idle - share_of(lost, "host"), whole_steps)
        children = [stack for stack in rank.stacks if stack.pid != rank.worker.pid]
        on_lines = in_feeder((one for one in lost if one.kind != "collective"), children)
        lines = list(in_workers(on_lines, children))
        found.append(Losses(rank, own, idle, lines, share_of(lost, "collective")))
    return [replace(one, waiting=_waiting(one, found)) for one in found] if in_step else found


def rank_time(losses: Losses, exchange: Exchange | None) -> RankTime:
    shares = dict.fromkeys(PARTS, 0.0)
    for line in losses.lines:
        shares[_PARTS.get(line.cause, "host")] += line.share
    shares["host"] += max(losses.own - sum(shares.values()), 0)  # where no stack says where
    # NCCL's kernels wait and exchange while the GPU reads busy, and Gloo while it reads idle.
    awaited = min(losses.waiting, losses.in_collectives)
    busy = 1 - losses.idle
    spun = min(losses.waiting - awaited, busy)
    in_kernels = min(exchange.share, busy - spun) if exchange and exchange.on_gpu else 0.0
    shares["waiting"] = awaited + spun
    shares["exchange"] = losses.in_collectives - awaited + in_kernels
    if exchange and not exchange.on_gpu and not losses.samples:
        shares["exchange"] = min(exchange.share, shares["host"])
        shares["host"] -= shares["exchange"]
    shares["gpu"] = busy - spun - in_kernels
    worker = losses.seen.worker
    return RankTime(worker.pid, worker.rank, worker.gpus, shares, losses.seen.late_seconds)


def mean_shares(ranks: Sequence[RankTime]) -> Shares:
    return {part: fmean(rank.shares[part] for rank in ranks) for part in PARTS}


def lost_lines(ranks: Sequence[Losses]) -> list[LostLine]:
    """The costliest first."""
    by_rank = [_by_line(rank.lines) for rank in ranks]
    lines = []
    for location in {line: None for own in by_rank for line in own}:
        shares = [sum(one.share for one in own.get(location, ())) for own in by_rank]
        worst = by_rank[shares.index(most := max(shares))][location]
        losers = [r.seen.worker for r, s in zip(ranks, shares, strict=True) if s >= most / 2]
        read = sum(bool(rank.samples) for rank in ranks)
        odd = len(losers) < read and most >= NOISE
        causes = by_cause(worst)
        cause = max(causes, key=causes.__getitem__)
        shown = max((one for one in worst if one.cause == cause), key=lambda one: one.share)
        lines.append(
            LostLine(
                location,
                most if odd else sum(shares) / read,
                _PARTS.get(cause, "host"),
                cause,
                tuple(sorted(w.rank for w in losers if w.rank is not None and odd)),
                tuple(filter(None, (shown.child, shown.stack, shown.waiter))),
            )
        )
    return sorted((one for one in lines if one.share >= LEAST_LINE), key=lambda one: -one.share)


def by_cause(lines: Iterable[Sampled]) -> dict[str, float]:
    shares: dict[str, float] = {}
    for one in lines:
        shares[one.cause] = shares.get(one.cause, 0) + one.share
    return shares


def _by_line(lines: Iterable[Sampled]) -> dict[Frame, list[Sampled]]:
    found: dict[Frame, list[Sampled]] = {}
    for one in lines:
        if one.location:
            found.setdefault(one.location, []).append(one)
    return found


def _idle(rank: Watched, samples: Sequence[Sampled]) -> float:
    """With no counters, all of the host's own work may be lost."""
    return share_of(samples, "host", "collective") if rank.busy is None else 1 - rank.busy


def _extra_work(own: Sequence[Sampled], others: Sequence[Sequence[Sampled]], first: bool) -> float:
    """The share of a step that a rank spends on work that the others lack."""
    if not others:
        return 0.0
    extra = share_of(own, "host") - median(share_of(theirs, "host") for theirs in others)
    # A node's first rank may be alone in reading the loss, and a pipeline's stages all differ.
    places = {max(theirs, key=lambda one: one.share).location for theirs in others}
    alike = len(others) > 1 and len(places) == 1 and not first
    if alike or all(share_of(theirs, "collective") >= 2 * NOISE for theirs in others):
        common = {one.location for theirs in others for one in theirs}
        extra += share_of((one for one in own if one.location not in common), "native")
    return extra if extra >= NOISE else 0.0


def _grown(rank: Watched, samples: Sequence[Sampled], added: float) -> float:
    """A slower GPU would leave the host waiting longer, not working longer."""
    host = share_of(samples, "host")
    if rank.usual_host is None:  # then the rest of the step must be too short to hold it all
        grown = host if 1 - host < added else 0.0
    else:
        grown = host - (1 - added) * sum(rank.usual_host.values())
    return min(grown, added) if grown >= added / 2 else 0.0


def _new_and_old(
    rank: Watched, samples: Sequence[Sampled], added: float
) -> tuple[list[Sampled], list[Sampled]]:
    """The work that lines have gained since the job slowed, and the rest.

    The gain is charged first: a longer line that was always there may well cost nothing.
    """
    if rank.usual_host is None:
        return [], list(samples)
    gained = {
        line: gain / share
        for line, share in host_work(samples).items()
        if (gain := share - (1 - added) * rank.usual_host.get(line, 0)) > EXPLAINS * added
    }
    parts = [(one, gained.get(one.location, 0) * (one.kind == "host")) for one in samples]
    new = [replace(one, share=one.share * part) for one, part in parts if part]
    return new, [replace(one, share=one.share * (1 - part)) for one, part in parts if part < 1]


def _waiting(rank: Losses, ranks: Sequence[Losses]) -> float:
    """A step ends when the last rank's does, so each waits for what that one has more to do."""
    # A rank that is not late does its extra work in time that it would have waited anyway.
    holding = (one.own for one in ranks if one.seen.late is None or one.seen.late >= NOISE / 2)
    waiting = max(holding, default=0.0) - rank.own
    # The exchange itself takes no longer than the last rank to come spends in it.
    waiting = max(waiting, rank.in_collectives - min(one.in_collectives for one in ranks))
    waiting = waiting if waiting >= NOISE else 0.0
    seen, hardest = rank.seen, max(one.seen.effort or 0 for one in ranks)
    saturated = not seen.shares_gpu and (seen.busy or 0) >= _SATURATED and hardest >= _LEAST_EFFORT
    if saturated and seen.effort is not None and seen.effort < _EVEN * hardest:
        waiting += max(1 - rank.idle - waiting, 0) * (1 - seen.effort / hardest)
    return max(waiting, seen.spinning - rank.idle * seen.shares_gpu)
