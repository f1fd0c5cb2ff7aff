"""The breakdowns that are kept of a job: the few that held longest, and the latest.

A record's `profiles` are in the order in which they last held. Each is a breakdown's JSON, with
`held_seconds` and `wasted_gpu_hours`: what it lost in that time, beyond the job's incidents.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from gpuwhy.daemon.outputs.breakdown import breakdown_json, with_latest_ranks
from gpuwhy.daemon.outputs.report import Json
from gpuwhy.model.breakdown import Breakdown
from gpuwhy.model.findings import Finding, JobStatus

MAX_PROFILES = 3
_MAX_LINES, _MAX_NOTES, _MAX_NEIGHBOURS = 5, 3, 16
_LONGEST_TEXT = 600
_SUMS = ("held_seconds", "wasted_gpu_hours")
_UNSEEN = "unseen"  # the cause where no stack was read, which a later profile may tell
# Within these, two profiles are of the same spell of work.
_LIKE_STEP = 0.15  # of the longer
_LIKE_SHARE = 0.1


def with_profile(
    profiles: Sequence[Json], status: JobStatus, findings: Sequence[Finding], seconds: float
) -> list[Json]:
    """Once the job's present breakdown has held for `seconds` more."""
    found, pids = status.breakdown, {worker.pid for worker in status.job.workers}
    # One that has none of these processes is of an earlier run with the same id.
    if not found or (found.ranks and pids.isdisjoint(rank.pid for rank in found.ranks)):
        return list(profiles)
    like = next((one for one in reversed(profiles) if _is_like(one, found)), None)
    others = [one for one in profiles if one is not like]
    if len(others) >= MAX_PROFILES:
        others.remove(min(others, key=_held))
    present, gpus = like or _bounded(found) | dict.fromkeys(_SUMS, 0.0), set(status.job.gpus)
    if present["cause"] == _UNSEEN != found.advice.cause:
        present = present | _bounded(found)
    lost = max((one.lost_share for one in findings if gpus & set(one.affected_gpus)), default=0)
    if lost >= 1:  # it hangs, or its work is useless
        return [*others, present]
    waste = max(1 - 1 / (found.best_speedup or 1) - lost, 0) * status.job.gpu_count * seconds / 3600
    sums = {name: present[name] + more for name, more in zip(_SUMS, (seconds, waste), strict=True)}
    return [*others, present | sums]


def chosen(profiles: Sequence[Json]) -> tuple[Json | None, Json | None]:
    """The one that stands for the run, and the latest if that is another."""
    longest = max(reversed(profiles), key=_held, default=None)
    return longest, profiles[-1] if profiles and profiles[-1] is not longest else None


def _held(profile: Json) -> float:
    return float(profile["held_seconds"])


def _is_like(kept: Json, found: Breakdown) -> bool:
    seconds, unit = found.step or (0, None)
    return (
        kept["unit"] == unit
        and len({kept["cause"], found.advice.cause} - {_UNSEEN}) <= 1
        and math.isclose(kept["step_seconds"] or 0, seconds, rel_tol=_LIKE_STEP)
        and all(abs(kept["shares"][p] - share) <= _LIKE_SHARE for p, share in found.shares.items())
    )


def _bounded(found: Breakdown) -> Json:
    kept = breakdown_json(
        replace(
            with_latest_ranks(found),
            lines=found.lines[:_MAX_LINES],
            neighbours=found.neighbours[:_MAX_NEIGHBOURS],
            remarks=found.remarks[:_MAX_NOTES],
            limits=found.limits[:_MAX_NOTES],
        )
    )
    for line in kept["lines"]:  # a job chooses these
        line.update(file=line["file"][-_LONGEST_TEXT:], function=line["function"][:_LONGEST_TEXT])
    return kept
