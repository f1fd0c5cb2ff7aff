"""Which node holds a slow job back. Every node of it is as slow, and each says so."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import median

from gpuwhy.diagnosis.catalogue import causes_with
from gpuwhy.diagnosis.fleet.breakdown import with_others
from gpuwhy.diagnosis.history.view import MAX_EVIDENCE, ranks_and_gpus
from gpuwhy.diagnosis.rules.profiled import loses
from gpuwhy.model.breakdown import Breakdown, RankTime
from gpuwhy.model.findings import Culprit, Finding
from gpuwhy.text import agreeing, capitalized

_WAITS = 0.25  # of a step, by which the others must wait longer than a rank for it to be the cause
_ONLY_LATE = ("busy_host", "slower_code")  # which say no more of a late rank than its line does


def slow_verdict(
    symptoms: Sequence[Finding], whole: Breakdown | None, nodes: int
) -> Finding | None:
    """From the agents' findings, and the breakdown of the job on all its `nodes`."""
    if not symptoms:
        return None
    late = _awaited(whole.ranks) if whole else []
    suspects = {rank.node for rank in late}
    # A node that waits for another finds its own GPUs starved, or its exchange slow.
    own = [
        finding
        for finding in symptoms
        if finding.cause not in causes_with("second_hand")
        and (not suspects or finding.node in suspects)
    ]
    best = max(own or symptoms, key=lambda f: (bool(f.ranks), bool(f.location), f.age_seconds))
    if own and best.ranks:
        return best
    if whole and late:
        return _of_late_ranks(best, bool(own), late, whole)
    alike = {f.node for f in own if (f.cause, f.location) == (best.cause, best.location)}
    # An exchange is slow on every node or on none.
    return best if 0 < 2 * len(alike) <= nodes and best.location else replace(best, node="")


def _awaited(ranks: Sequence[RankTime]) -> list[RankTime]:
    """Those that spend much less of a step on the others than most do."""
    usual = _usual_share(ranks)
    return [rank for rank in ranks if with_others(rank) <= min(usual - _WAITS, usual / 3)]


def _usual_share(ranks: Sequence[RankTime]) -> float:
    """Of a step, that a rank which is not late spends on the others."""
    return median(sorted(map(with_others, ranks))[len(ranks) // 2 :])


def _of_late_ranks(
    best: Finding, is_theirs: bool, late: Sequence[RankTime], whole: Breakdown
) -> Finding:
    """`is_theirs` says that their own node has found the cause."""
    culprits = tuple(Culprit(gpu, r.rank, r.node) for r in late for gpu in r.gpus or (None,))
    waited = _usual_share(whole.ranks) - max(map(with_others, late))
    holds = f"{ranks_and_gpus(culprits)} {agreeing(len(late), 'holds')} the job back"
    shown = f"by the nodes' profiles, {holds}: the other ranks wait {waited:.0%} of the time"
    says = f"{best.node} says: {best.summary}"
    if is_theirs and best.cause not in _ONLY_LATE:
        evidence = (shown, says, *best.evidence)[:MAX_EVIDENCE]
        return replace(best, summary=capitalized(holds), culprits=culprits, evidence=evidence)
    numbers = {rank.rank for rank in late}
    line = next((line for line in whole.lines if numbers.intersection(line.ranks)), None)
    location = line.location if line else best.location if is_theirs else None
    return Finding(
        "straggler",
        "warning",
        capitalized(holds + (f": {loses(line)}" if line else "")),
        (shown, says),
        "slow_rank" if location else "uneven_work",
        best.job_id,
        culprits,
        affected_gpus=best.affected_gpus,
        lost_share=best.lost_share,
        location=location,
        node=late[0].node,
        began_at=best.began_at,
        found_at_start=best.found_at_start,
        last_seen_at=best.last_seen_at,
        age_seconds=best.age_seconds,
    )
