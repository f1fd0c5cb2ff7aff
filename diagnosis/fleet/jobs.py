"""Puts together the parts of each job that the nodes report."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from math import inf
from typing import NamedTuple

from gpuwhy.diagnosis.catalogue import causes_with, findings_with
from gpuwhy.diagnosis.fleet.breakdown import whole_breakdown
from gpuwhy.diagnosis.history.status import as_wait
from gpuwhy.model.findings import Finding, JobStatus
from gpuwhy.model.fleet import Node
from gpuwhy.model.outcome import Outcome, Result
from gpuwhy.model.ranks import JobAnalysis, JobReport

# A job goes on while any part does, and has failed if any part has.
_RESULTS: tuple[Result, ...] = ("failed", "cancelled", "running", "ended", "finished")


class JobKey(NamedTuple):
    """A user can give a job any id, so it takes the same owner too to be the same job."""

    cluster: str
    job_id: str
    user: str


class Part(NamedTuple):
    """A job on one node."""

    node: Node
    status: JobStatus


@dataclass
class FleetJob:
    """A job, on however many nodes."""

    key: JobKey
    parts: list[Part] = field(default_factory=list)
    silent: list[Node] = field(default_factory=list)  # that ran it when they last answered
    unread: list[Node] = field(default_factory=list)  # that run it, and have yet to answer
    findings: list[Finding] = field(default_factory=list)  # of it, by the agents that answer

    @property
    def spans_nodes(self) -> bool:
        nodes = (*self.silent, *self.unread, *(part.node for part in self.parts))
        several = len({node.instance for node in nodes}) > 1
        return several and any(p.status.job.size > len(p.status.job.workers) for p in self.parts)

    @property
    def symptoms(self) -> list[Finding]:
        """Those of its findings that another node's trouble could have caused."""
        return [finding for finding in self.findings if finding.code in findings_with("job_wide")]

    def spoken_for(self) -> Iterator[str]:
        """The ids of the findings that a verdict stands in for, also those of silent nodes."""
        silent = (n.report for n, _ in self.parts if n.report and n.silent_since is not None)
        last_words = (f for report in silent for f in report.findings)
        own = (f for f in last_words if (f.job_id, f.user) == self.key[1:])
        yield from (f.id for f in (*self.findings, *own) if f.code in findings_with("job_wide"))

    def current_parts(self) -> list[Part]:
        """Without those of an earlier launch, whose ranks now run on other nodes."""
        running = {w.rank for p in self.parts if p.status.running for w in p.status.job.workers}
        return [
            part
            for part in self.parts
            if part.status.running or running.isdisjoint(w.rank for w in part.status.job.workers)
        ]

    def awaits_answers(self, since: float) -> bool:
        """Whether a node of it has not answered since then, and has not failed to either."""
        nodes = (node for node, status in self.parts if status.running)
        return any(
            (node.heard_at or -inf) <= since and not node.problem and node.silent_since is None
            for node in (*nodes, *self.unread)
        )

    def reports(self, since: float) -> list[JobReport]:
        """Those that still hold: an older one of a job that ran would pass for work going on."""
        return [
            status.report
            for node, status in self.current_parts()
            if status.report and (not status.running or (node.heard_at or since) > since)
        ]


def group_jobs(nodes: Iterable[Node]) -> list[FleetJob]:
    jobs: dict[JobKey, FleetJob] = {}
    silent: dict[tuple[str, str], list[Node]] = {}
    unread: dict[tuple[str, str], list[Node]] = {}
    for node in nodes:
        statuses, findings = (node.report.jobs, node.report.findings) if node.report else ((), ())
        for status in statuses if node.silent_since is None else map(_as_last_heard, statuses):
            key = JobKey(node.cluster, status.job.job_id, status.job.user)
            (jobs.get(key) or jobs.setdefault(key, FleetJob(key))).parts.append(Part(node, status))
        if node.silent_since is not None:
            for job_id in {*node.job_ids, *(one.job.job_id for one in statuses if one.running)}:
                silent.setdefault((node.cluster, job_id), []).append(node)
            continue
        for job_id in () if node.report or node.problem else node.job_ids:
            unread.setdefault((node.cluster, job_id), []).append(node)
        for finding in findings:
            if job := jobs.get(JobKey(node.cluster, finding.job_id, finding.user)):
                job.findings.append(finding)
    for key, job in jobs.items() if silent or unread else ():
        job.silent, job.unread = silent.get(key[:2], []), unread.get(key[:2], [])
    return list(jobs.values())


def _as_last_heard(status: JobStatus) -> JobStatus:
    """On a silent node, whose ranks may have stopped, so they have no state and no speed."""
    if not status.running:
        return status
    pace = status.pace and replace(status.pace, step_seconds=None, backward_pass_seconds=None)
    return replace(status, states={}, waiting=frozenset(), pace=pace)


def whole_status(job: FleetJob, found: JobAnalysis | None) -> JobStatus:
    """As the outputs show it. What only one node knows, such as the step, is that node's."""
    parts = sorted(
        (part.status for part in job.current_parts()),
        key=lambda status: min((worker.rank or 0 for worker in status.job.workers), default=0),
    )
    running, first = [status for status in parts if status.running], parts[0]
    paces = [status.pace for status in parts if status.pace]
    workers = tuple(worker for status in parts for worker in status.job.workers)
    wait = as_wait(found) if found and found.culprits else None
    return JobStatus(
        replace(
            first.job,
            workers=workers,
            world_size=max(status.job.size for status in parts),
            exits=tuple(each for status in parts for each in status.job.exits),
            had_gpu=any(status.job.had_gpu for status in parts),
        ),
        bool(running),
        {},
        pace=max(paces, key=lambda pace: pace.step is not None, default=None),
        waits_for=wait if found and found.waiters else None,
        stalled_at=wait if found and not found.waiters and found.root != "working" else None,
        outcome=_outcome(parts),
        source=first.source,
        source_remedy=first.source_remedy,
        breakdown=whole_breakdown(parts),
        unprofiled=next((status.unprofiled for status in parts if status.unprofiled), ""),
        training_seconds=max(status.training_seconds for status in parts),
        maybe_stuck=first.maybe_stuck if all(status.maybe_stuck for status in parts) else "",
        parts=tuple(parts),
    )


def _outcome(parts: Sequence[JobStatus]) -> Outcome:
    """A node whose processes end with no word has finished if the one that prints has."""
    outcomes = [status.outcome for status in parts]
    outcomes.sort(key=lambda outcome: outcome.cause in causes_with("second_hand"))
    first = min(outcomes, key=lambda outcome: _RESULTS.index(outcome.result))
    if first.cause in causes_with("second_hand"):
        return next((one for one in outcomes if one.result == "cancelled"), first)
    finished = (outcome for outcome in outcomes if outcome.result == "finished")
    return next(finished, first) if first.result == "ended" else first
