"""A job's breakdown as JSON and as text, the same in every command."""

from dataclasses import asdict, replace
from typing import Any

from gpuwhy.model.breakdown import Breakdown, Shares

Json = dict[str, Any]
_MAX_RANKS = 8


def real_pid(pid: int) -> int | None:
    """None for the stand-in that an agent gives a hub which has no credentials."""
    return pid if pid > 0 else None


def breakdown_json(found: Breakdown) -> Json:
    """All of it, as the job's owner may see it."""
    exchange, step = found.exchange, found.step
    return {
        "time": found.wall_time,
        "seconds": round(found.seconds, 1),
        "verdict": found.verdict,
        "step_seconds": step and step.seconds,
        "unit": step and step.unit,
        "shares": _rounded(found.shares),
        "lines": [
            asdict(line.location)
            | {"share": round(line.share, 3), "part": line.part, "ranks": list(line.ranks)}
            for line in found.lines
        ],
        "ranks": [
            asdict(rank)
            | {"pid": real_pid(rank.pid), "gpus": list(rank.gpus), "shares": _rounded(rank.shares)}
            for rank in found.ranks
        ],
        "exchanged_bytes": exchange and exchange.step_bytes,
        "exchange": exchange
        and {
            "summary": exchange.advice.problem,
            "path": exchange.path,
            "rate": exchange.rate,
            "path_rate": exchange.path_rate,
            "estimated": exchange.estimated,
        },
        "neighbours": list(map(asdict, found.neighbours)),
        "best_speedup": found.best_speedup and round(found.best_speedup, 2),
        "cause": found.advice.cause,
        "problem": found.advice.problem,
        "advice": found.advice.change,
        "remarks": list(map(asdict, found.remarks)),
        "limits": list(found.limits),
    }


def with_latest_ranks(found: Breakdown) -> Breakdown:
    """Of many ranks, the latest at collectives are the ones worth keeping."""
    late = set(map(id, sorted(found.ranks, key=lambda one: -(one.late_seconds or 0))[:_MAX_RANKS]))
    return replace(found, ranks=tuple(rank for rank in found.ranks if id(rank) in late))


def _rounded(shares: Shares) -> dict[str, float]:
    return {part: round(share, 3) for part, share in shares.items()}
