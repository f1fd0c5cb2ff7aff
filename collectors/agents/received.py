"""An agent's report in the hub's terms: with its node's name, and on the hub's clock."""

from dataclasses import replace
from typing import TypeVar

from gpuwhy.model.collectives import Collective
from gpuwhy.model.findings import Finding, JobStatus
from gpuwhy.model.fleet import NodeReport
from gpuwhy.model.ranks import RankStatus

Shared = TypeVar("Shared")


class Receiver:
    """For one round of requests, in which thousands of ranks have the same stack."""

    def __init__(self) -> None:
        self._seen: dict[object, object] = {}

    def received(self, report: NodeReport, node: str, now: float) -> NodeReport:
        shift = now - report.time
        return replace(
            report,
            time=now,
            jobs=tuple(self._job(status, node, shift) for status in report.jobs),
            findings=tuple(_finding(finding, node, shift) for finding in report.findings),
        )

    def _job(self, status: JobStatus, node: str, shift: float) -> JobStatus:
        report, found = status.report, status.breakdown
        workers = tuple(replace(worker, node=node) for worker in status.job.workers)
        ranks = tuple(self._rank(rank, node, shift) for rank in report.ranks) if report else ()
        timed = tuple(replace(rank, node=node) for rank in found.ranks) if found else ()
        return replace(
            status,
            job=replace(status.job, workers=workers),
            report=report and replace(report, ranks=ranks),
            breakdown=found and replace(found, ranks=timed),
            parts=(),
        )

    def _rank(self, rank: RankStatus, node: str, shift: float) -> RankStatus:
        def moved(call: Collective) -> Collective:
            return replace(call, queued_at=call.queued_at + shift)

        return replace(
            rank,
            worker=replace(rank.worker, node=node),
            collective=rank.collective and moved(rank.collective),
            collectives=tuple(map(moved, rank.collectives)),
            groups=rank.groups and tuple(map(self._once, rank.groups)),
            stack=rank.stack and replace(rank.stack, frames=self._once(rank.stack.frames)),
        )

    def _once(self, value: Shared) -> Shared:
        return self._seen.setdefault(value, value)  # type: ignore[return-value]


def _finding(finding: Finding, node: str, shift: float) -> Finding:
    def moved(time: float | None) -> float | None:
        return None if time is None else time + shift

    return replace(
        finding,
        node=node,
        # One with no GPU may be a rank of another node, which a log has named.
        culprits=tuple(replace(c, node="" if c.gpu is None else node) for c in finding.culprits),
        began_at=moved(finding.began_at),
        last_seen_at=moved(finding.last_seen_at),
        ends_at=moved(finding.ends_at),
    )
