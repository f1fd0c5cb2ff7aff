"""What the hub's page shows. Its size hardly grows with the fleet's, as it is asked for often."""

import heapq
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from itertools import islice

from gpuwhy import __version__
from gpuwhy.daemon.outputs.breakdown import with_latest_ranks
from gpuwhy.daemon.outputs.index import Index, is_reduced, node_name, node_names, parts_of
from gpuwhy.daemon.outputs.report import Json, all_unchecked, job_json, timed_json
from gpuwhy.daemon.outputs.state import State
from gpuwhy.daemon.outputs.web.caller import Caller
from gpuwhy.daemon.outputs.web.visibility import HARDWARE_FINDINGS
from gpuwhy.diagnosis.catalogue import causes_with
from gpuwhy.model.findings import SEVERITIES, WHOLE_JOB, Finding, JobStatus
from gpuwhy.model.fleet import Fleet, Node

ROUTE = "/api/v1/fleet"
MOST_JOBS, MOST_FINDINGS, MOST_NODES, _MOST_RANKS, _MOST_UNCHECKED = 20, 50, 50, 16, 20
_NODE_STATES = ("silent", "unread", "warming_up", "ok")  # worst first


def overview(state: State, caller: Caller, query: Mapping[str, str]) -> Json:
    """`q` narrows the jobs to those with that text in an id, name, user, label or node.

    The finding `id` is included however many are worse.
    """
    diagnosis, fleet, index = state.diagnosis, state.snapshot.fleet or Fleet(), Index(state)
    jobs = [status for status in diagnosis.jobs if caller.may_know_of(status.job.user)]
    known = [
        f for f in diagnosis.findings if caller.may_know_of(f.user) or f.code in HARDWARE_FINDINGS
    ]
    linked = (one for one in known[MOST_FINDINGS:] if one.id == query.get("id"))
    findings = [*known[:MOST_FINDINGS], *linked]
    text = query.get("q", "").strip().casefold()
    matching = [status for status in jobs if _has_text(status, text)] if text else jobs
    unwell = [node for node in fleet.nodes if _state(node) != "ok"]
    unwell.sort(key=lambda node: (_NODE_STATES.index(_state(node)), node.name))
    running = [status for status in jobs if status.running]
    return {
        "version": __version__,
        "time": state.snapshot.wall_time,
        "simulated": state.snapshot.simulated,
        "warming_up": diagnosis.warming_up,
        "fleet": coverage(fleet),
        "counts": {
            "findings": Counter(one.severity for one in known),
            "own_only": caller.refused_metrics and not caller.operator,
            "jobs": len(running),
            "ranks": sum(len(status.job.workers) for status in running),
            "standing_jobs": sum(map(_stands, running)),
            "matching_jobs": len(matching),
        },
        "findings": [_finding(index, one) for one in findings],
        "recent_findings": [timed_json(state, one) for one in diagnosis.recent[:1]],
        "jobs": list(_first_jobs(index, matching, known)),
        "nodes": [_node(node, state.snapshot.time) for node in unwell[:MOST_NODES]],
        "checks": [],
        "unchecked": [asdict(one) for one in islice(all_unchecked(state), _MOST_UNCHECKED)],
        "collectors": [asdict(collector) for collector in state.snapshot.collectors],
    }


def fleet_json(fleet: Fleet, now: float) -> Json:
    """For the hub's status, with every node."""
    return {"fleet": coverage(fleet), "nodes": [_node(node, now) for node in fleet.nodes]}


def coverage(fleet: Fleet) -> Json:
    """How far the absence of a finding can be trusted."""
    reports = [node.report for node in fleet.nodes if node.report and node.silent_since is None]
    states = Counter(map(_state, fleet.nodes))
    return {
        "current": fleet.current,
        "standby": fleet.standby,
        "nodes": {name: states[name] for name in _NODE_STATES},
        "gpus": sum(len(report.gpus) for report in reports),
        "unused_gpus": Counter(one.kind for report in reports for one in report.unused),
    }


def _state(node: Node) -> str:
    if node.silent_since is not None:
        return "silent"
    if node.problem or not node.report:
        return "unread"
    return "warming_up" if node.report.warming_up else "ok"


def _node(node: Node, now: float) -> Json:
    def since(then: float | None) -> float | None:
        return None if then is None else round(max(now - then, 0), 1)

    return {
        "name": node.name,
        "cluster": node.cluster,
        "state": _state(node),
        "listed": node.listed,
        "problem": node.problem,
        "silent_seconds": since(node.silent_since),
        "heard_seconds": since(node.heard_at),
    }


def _finding(index: Index, finding: Finding) -> Json:
    status = index.job(finding.job_id, finding.user, finding.node)
    # A verdict that names no cause is `info` at first, while a better one may be on its way.
    unexplained = finding.variant == WHOLE_JOB and finding.severity == "info"
    unexplained &= finding.cause not in causes_with("on_purpose")
    more = {"job_name": status.job.name if status else "", "unexplained": unexplained}
    return timed_json(index.state, finding) | more


def _has_text(status: JobStatus, text: str) -> bool:
    job, labels = status.job, status.job.labels
    words = (job.job_id, job.name, job.user, labels.account, labels.namespace, *node_names(status))
    return text in "\n".join(words).casefold()


def _stands(status: JobStatus) -> bool:
    return bool(status.waits_for or status.stalled_at)


def _first_jobs(
    index: Index, jobs: Sequence[JobStatus], findings: Sequence[Finding]
) -> Iterator[Json]:
    """Those in trouble, then the largest."""
    worst: dict[int, Finding] = {}
    for one in (one for one in findings if one.severity != "info"):
        worst.setdefault(id(index.job(one.job_id, one.user, one.node)), one)

    def order(status: JobStatus) -> tuple[object, ...]:
        found, job = worst.get(id(status)), status.job
        severity = SEVERITIES.index(found.severity if found else "info")
        return severity, not status.running, not _stands(status), -len(job.workers), job.job_id

    for status in heapq.nsmallest(MOST_JOBS, jobs, key=order):
        yield _job(status, worst.get(id(status)))


def _job(status: JobStatus, finding: Finding | None) -> Json:
    """With a count of its ranks in each state, and only the first few themselves."""
    blamed = set(finding.ranks if finding else ())
    parts, found = parts_of(status), status.breakdown
    doing = ("spinning" if pid in p.waiting else s for p in parts for pid, s in p.states.items())
    workers = (worker for part in parts for worker in part.job.workers)
    shown = heapq.nsmallest(_MOST_RANKS, workers, key=lambda w: (w.rank not in blamed, w.rank or 0))
    nodes = {worker.node for worker in shown}
    few = tuple(
        replace(
            part, job=replace(part.job, workers=tuple(w for w in part.job.workers if w in shown))
        )
        for part in parts
        if node_name(part) in nodes
    )
    brief = replace(status, parts=few, breakdown=found and with_latest_ranks(found))
    return job_json(brief, ()) | {
        "nodes": node_names(status),
        "reduced": is_reduced(status),
        "heard_ranks": len(status.job.workers),
        "states": Counter(doing),
        "severity": finding and finding.severity,
        "finding_id": finding and finding.id,
        "blamed_ranks": [worker.rank for worker in shown if worker.rank in blamed],
    }
