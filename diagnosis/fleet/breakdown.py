"""Where the step of a whole job goes, from its nodes' breakdowns.

A node can't tell an exchange with other nodes from a wait for them. But the exchange takes no
longer than the last rank to come spends in it, so what any other rank spends beyond that is a wait.
"""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean, median

from gpuwhy.diagnosis.job.advice import Facts, conclude
from gpuwhy.diagnosis.job.breakdown import LEAST_LINE, NOISE, mean_shares
from gpuwhy.model.breakdown import Breakdown, LostLine, RankTime
from gpuwhy.model.findings import JobStatus
from gpuwhy.model.stacks import Frame

_OTHER_PACE = 1.3  # times as long, or as short: that profile is of another time in the job's life


def whole_breakdown(parts: Sequence[JobStatus]) -> Breakdown | None:
    profiled = [status.breakdown for status in parts if status.breakdown and status.breakdown.ranks]
    if len(profiled) < 2:
        return next(iter(profiled), None)
    alike = _at_present_pace(parts, profiled)
    ranks = _with_waits([rank for found in alike for rank in found.ranks])
    shares, lines, causes = mean_shares(ranks), _lines(alike), dict[str, float]()
    for line in lines:
        causes[line.cause] = causes.get(line.cause, 0) + line.share
    exchange = next((found.exchange for found in alike if found.exchange), None)
    limits = {
        limit: None for found in alike for limit in found.limits if "other nodes" not in limit
    }
    if unseen := parts[0].job.size - len(ranks):
        limits[f"{unseen} of its ranks, whose nodes have no profile of its present pace"] = None
    steps = [found.step for found in alike if found.step]
    return conclude(
        Facts(
            max(found.wall_time for found in alike),
            alike[0].seconds,
            max(steps, key=lambda step: step.unit == "step", default=None),
            shares,
            lines,
            causes,
            exchange and replace(exchange, share=shares["exchange"]),
            list({one: None for found in alike for one in found.neighbours}),
            list({one.cause: one for found in alike for one in found.remarks}.values()),
            0.0,
            None,
            ranks,
            list(limits),
        )
    )


def _at_present_pace(parts: Sequence[JobStatus], profiled: list[Breakdown]) -> list[Breakdown]:
    """Each node takes its profile when it likes. All of them, if none shows the present."""

    def is_current(status: JobStatus) -> bool:
        step, pace = status.breakdown and status.breakdown.step, status.pace
        if not (step and pace):
            return True
        now = pace.step_seconds if step.unit == "step" else pace.backward_pass_seconds
        return not now or 1 / _OTHER_PACE < step.seconds / now < _OTHER_PACE

    current = (status.breakdown for status in parts if is_current(status))
    return [found for found in current if found and found.ranks] or profiled


def with_others(rank: RankTime) -> float:
    """The share of a step that it spends on other ranks."""
    return rank.shares["exchange"] + rank.shares["waiting"]


def _with_waits(ranks: Sequence[RankTime]) -> list[RankTime]:
    least = min(map(with_others, ranks))

    def split(rank: RankTime) -> RankTime:
        if (waiting := with_others(rank) - least) < max(NOISE, rank.shares["waiting"]):
            return rank
        return replace(rank, shares={**rank.shares, "exchange": least, "waiting": waiting})

    return list(map(split, ranks))


def _lines(nodes: Sequence[Breakdown]) -> list[LostLine]:
    """One that only some nodes lose time on names their ranks."""
    by_place: dict[Frame, list[tuple[LostLine, Breakdown]]] = {}
    for found in nodes:
        for line in found.lines:
            by_place.setdefault(line.location, []).append((line, found))
    lines = []
    for seen in by_place.values():
        worst = max((line for line, _ in seen), key=lambda line: line.share)
        shares = [line.share for line, _ in seen] + [0.0] * (len(nodes) - len(seen))
        if worst.ranks or (worst.share >= NOISE and median(shares) <= worst.share / 2):
            ranks = (
                rank
                for line, found in seen
                if line.share > worst.share / 2
                for rank in line.ranks or [one.rank for one in found.ranks]
            )
            lines.append(replace(worst, ranks=tuple(sorted(r for r in ranks if r is not None))))
        else:
            lines.append(replace(worst, share=fmean(shares)))
    return sorted((one for one in lines if one.share >= LEAST_LINE), key=lambda one: -one.share)
