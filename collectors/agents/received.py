"""An agent's report in the hub's terms: checked, with its node's name, and on the hub's clock.

A job's own numbers and names pass through its agent. An odd one is brought into range, as a
refusal would let one user hide a node.
"""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import cache
from typing import Any, NamedTuple

import msgspec

from gpuwhy.collectors.agents.http import Unanswered, decoded
from gpuwhy.model.breakdown import PARTS, Breakdown
from gpuwhy.model.collectives import Group
from gpuwhy.model.faults import Sign
from gpuwhy.model.findings import WHOLE_JOB, Finding, JobStatus
from gpuwhy.model.fleet import FORMAT, NodeReport
from gpuwhy.model.ranks import JobReport, RankStatus
from gpuwhy.model.stacks import Frame
from gpuwhy.text import printable

MOST_RANKS = 2**18  # of one job
_MOST_EDGES = 8 * MOST_RANKS  # that one node adds to a job's wait-for graph
_LONGEST_TEXT, _LONGEST_LIST = 4096, 65536
_LARGEST, _SMALLEST = 2**62, 1e-30
_AGE = 1e9  # seconds
_RANGES = {
    **dict.fromkeys(("since", "until", "muted_until", "wall_time"), (0.0, 1e11)),
    **dict.fromkeys(("size", "world_size"), (0, MOST_RANKS)),
    "age_seconds": (0.0, _AGE),
    "lost_share": (0.0, 1.0),
}
_NEWER = "it runs a newer gpuwhy than the hub"
# Nobody else has seen a record that was just decoded, and a copy takes several times as long.
_set = object.__setattr__


class Catalogue(NamedTuple):
    """The codes that this version can explain."""

    findings: Collection[str]
    causes: Collection[str]


@dataclass
class _Version:
    format: int = FORMAT


class Receiver:
    """For one round of requests, in which thousands of ranks have the same stack."""

    def __init__(self, known: Catalogue) -> None:
        self._known = known
        self._seen: dict[object, Any] = {}

    def received(self, body: bytearray, node: str, now: float) -> NodeReport:
        """Raises `Unanswered` if it is of no use."""
        report: NodeReport = self._sane(_decoded(body))
        self._check(report)

        def moved(time: float) -> float:
            return now + min(max(time - report.time, -_AGE), _AGE)

        return replace(
            report,
            time=now,
            jobs=tuple(_job(status, node, moved) for status in report.jobs),
            findings=tuple(_finding(finding, node, moved) for finding in report.findings),
        )

    def _check(self, report: NodeReport) -> None:
        told: list[Finding | Sign] = [*report.findings]
        told += (sign for finding in report.findings for sign in finding.signs)
        ranks = [rank for one in report.jobs if one.report for rank in one.report.ranks]
        causes = {one.cause for one in told} | {r.resource.cause for r in ranks if r.resource}
        causes |= {status.outcome.cause for status in report.jobs} - {""}
        codes_known = all(one.code in self._known.findings for one in told)
        if not (codes_known and all(cause in self._known.causes for cause in causes)):
            raise Unanswered(_NEWER)
        if any(f.variant == WHOLE_JOB or f.code == "node_silent" for f in report.findings):
            raise Unanswered("it is a hub, and no agent")

    def _sane(self, value: Any) -> Any:
        """With every number in range and every text printable. Stacks and groups are shared."""
        kind = type(value)
        if kind is str:
            return printable(value, _LONGEST_TEXT)
        if kind is int:
            return value if abs(value) <= _LARGEST else _LARGEST
        if kind is float:
            size = abs(value)
            return 0.0 if size < _SMALLEST else value * min(_LARGEST / size, 1.0)
        if value is None or kind is bool:
            return value
        if isinstance(value, tuple | frozenset | dict):
            return self._collection(value)
        if kind is Frame or kind is Group:
            return self._once(value, self._record)
        return self._record(value)

    def _record(self, record: Any) -> Any:
        for name, limits in _fields(type(record)):  # type: ignore[arg-type]
            if value := getattr(record, name):
                sane = min(max(value, limits[0]), limits[1]) if limits else self._sane(value)
                if sane is not value:
                    _set(record, name, sane)
        return record

    def _collection(self, items: Any) -> Any:
        kind = type(items)
        if len(items) > _LONGEST_LIST:
            raise Unanswered(f"its answer has a list of more than {_LONGEST_LIST} items")
        if kind is dict:
            return {self._sane(key): self._sane(item) for key, item in items.items()}
        if kind is tuple and items and type(items[0]) is Frame:
            return self._once(items, lambda frames: tuple(map(self._sane, frames)))
        return getattr(kind, "_make", kind)(map(self._sane, items))

    def _once(self, value: Any, make_sane: Callable[[Any], Any]) -> Any:
        if (known := self._seen.get(value)) is None:
            known = make_sane(value)
            self._seen[known] = known
        return known


@cache
def _fields(kind: type) -> list[tuple[str, tuple[float, float] | None]]:
    return [(field.name, _RANGES.get(field.name)) for field in fields(kind)]


def _decoded(body: bytearray) -> NodeReport:
    try:
        report = decoded(body, NodeReport)
    except Unanswered:
        with suppress(ValueError, RecursionError):
            if msgspec.json.decode(body, type=_Version).format > FORMAT:
                raise Unanswered(_NEWER) from None
        raise
    if report.format != FORMAT:
        raise Unanswered(_NEWER)
    return report


def _job(status: JobStatus, node: str, moved: Callable[[float], float]) -> JobStatus:
    report = status.report if status.report and _is_sound(status.report) else None
    found = status.breakdown if status.breakdown and _is_whole(status.breakdown) else None
    for rank in report.ranks if report else ():
        _place(rank, node, moved)
    for one in (*status.job.workers, *(found.ranks if found else ())):
        _set(one, "node", node)
    return replace(status, report=report, breakdown=found, parts=())


def _is_whole(found: Breakdown) -> bool:
    return all(len(one) == len(PARTS) for one in (found.shares, *(r.shares for r in found.ranks)))


def _is_sound(report: JobReport) -> bool:
    """A few bytes can name a very large group, each of whose members the analysis visits."""
    calls = {(r.collective.key, r.group_of(r.collective)) for r in report.ranks if r.collective}
    edges = sum(len(group.ranks) for _, group in calls if group)
    return bool(report.ranks) and edges <= _MOST_EDGES


def _place(rank: RankStatus, node: str, moved: Callable[[float], float]) -> None:
    for call in filter(None, (rank.collective, *rank.collectives)):
        _set(call, "queued_at", moved(call.queued_at))
    _set(rank.worker, "node", node)


def _finding(finding: Finding, node: str, moved: Callable[[float], float]) -> Finding:
    times = {name: getattr(finding, name) for name in ("began_at", "last_seen_at", "ends_at")}
    shifted: dict[str, Any] = {name: moved(at) for name, at in times.items() if at is not None}
    # One with no GPU may be a rank of another node, which a log has named.
    culprits = tuple(replace(c, node="" if c.gpu is None else node) for c in finding.culprits)
    return replace(finding, node=node, culprits=culprits, **shifted)
