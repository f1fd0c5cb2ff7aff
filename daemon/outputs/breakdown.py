"""A job's breakdown as JSON and as text, the same in every command."""

from dataclasses import asdict
from typing import Any

from gpuwhy.model.breakdown import Breakdown, Shares

Json = dict[str, Any]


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
            asdict(rank) | {"gpus": list(rank.gpus), "shares": _rounded(rank.shares)}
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


def _rounded(shares: Shares) -> dict[str, float]:
    return {part: round(share, 3) for part, share in shares.items()}
