"""What the commands are told of whole jobs: one that a person names, or the fleet's first few.

The hub answers with this, and so does a command that has gathered a job's nodes by itself.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from heapq import nlargest

from gpuwhy.daemon.outputs.breakdown_text import MOST_LATE
from gpuwhy.daemon.outputs.report import Json, report
from gpuwhy.daemon.outputs.stacks import stacks_json
from gpuwhy.daemon.outputs.state import State
from gpuwhy.diagnosis.catalogue import findings_with
from gpuwhy.diagnosis.fleet import silence
from gpuwhy.diagnosis.fleet.engine import FRESH
from gpuwhy.diagnosis.fleet.jobs import Part, group_jobs
from gpuwhy.diagnosis.job.graph import analyse
from gpuwhy.model.breakdown import RankTime
from gpuwhy.model.findings import Finding, JobStatus
from gpuwhy.model.fleet import Fleet, Node
from gpuwhy.model.jobs import Worker, is_called
from gpuwhy.model.ranks import JobReport

MOST_JOBS, MOST_FINDINGS, _MOST_CLEARED, _MOST_SAMPLED = 100, 100, 10, 10
_AS_IN_STATUS = (
    "version time simulated window_seconds warming_up findings recent_findings jobs unchecked"
)


@dataclass(frozen=True)
class Question:
    """What a command wants to know."""

    job: str = ""  # as a person types it; empty for every job
    ranks: bool = False  # each one by itself too, beside their groups
    stacks: bool = False  # of those that have been sampled
    only_user: str | None = None  # who may know of no other user's jobs


def whole_jobs(
    state: State, question: Question, as_seen: Callable[[JobStatus], JobStatus] = lambda one: one
) -> Json:
    """As /api/v1/status, with `coverage` to say how far the absence of a finding can be trusted.

    `as_seen` cuts a node's status down to what the reader may know of its stacks.
    """
    diagnosis, fleet = state.diagnosis, state.snapshot.fleet or Fleet()
    jobs, now = chosen(diagnosis.jobs, question), state.snapshot.time
    findings, cleared, nodes = diagnosis.findings, diagnosis.recent, fleet.nodes
    if question.job:
        scope = _Scope(jobs, fleet, question)
        findings, cleared, nodes = scope.own(findings, now), scope.own(cleared, now), scope.nodes
    troubled = {finding.job_id for finding in findings if finding.severity != "info"}
    jobs.sort(key=lambda one: (one.job.job_id not in troubled, not one.running, -one.job.size))
    shown = jobs[:MOST_JOBS]
    narrowed = replace(
        diagnosis,
        findings=findings[:MOST_FINDINGS],
        recent=cleared[:_MOST_CLEARED],
        jobs=tuple(one if question.ranks else _without_ranks(one) for one in shown),
    )
    snapshot = replace(state.snapshot, fleet=replace(fleet, nodes=()), unchecked=())
    status = report(replace(state, snapshot=snapshot, diagnosis=narrowed))
    return {key: status[key] for key in _AS_IN_STATUS.split()} | {
        "jobs": [_job_json(job, one) for job, one in zip(status["jobs"], shown, strict=True)],
        "sampled_jobs": _stacks(state, nodes, shown, as_seen) if question.stacks else [],
        "job_count": len(jobs),
        "finding_count": len(findings),
        "coverage": _coverage(fleet, nodes, jobs, now) | _unused(fleet, question),
    }


def _unused(fleet: Fleet, question: Question) -> Json:
    """The GPUs on which the job that was named does no work. It may have no process on any."""
    seconds = [
        one.seconds
        for node in (fleet.nodes if question.job else ())
        for one in (node.report.unused if node.report and not node.problem else ())
        if question.only_user in (None, one.holder.user)
        and is_called(question.job, one.holder.job_id, one.holder.name)
    ]
    return {"unused_gpus": len(seconds), "unused_seconds": min(seconds, default=None)}


def chosen(statuses: Iterable[JobStatus], question: Question) -> list[JobStatus]:
    return [
        status
        for status in statuses
        if question.only_user in (None, status.job.user)
        and (not question.job or is_called(question.job, status.job.job_id, status.job.name))
    ]


class _Scope:
    """The nodes and GPUs of the job that was named, and the findings that concern it."""

    def __init__(self, jobs: Sequence[JobStatus], fleet: Fleet, question: Question) -> None:
        self._question = question
        self._ids = {status.job.job_id for status in jobs}
        self._gpus: dict[str, set[int]] = {}  # by node
        for worker in (worker for status in jobs for worker in status.job.workers):
            self._gpus.setdefault(worker.node, set()).update(worker.gpus)
        # Prometheus knows the jobs of a node that the hub can't read.
        self.nodes = tuple(
            node
            for node in fleet.nodes
            if node.name in self._gpus or any(map(self._is_its_id, node.job_ids))
        )
        self._names = {node.name for node in self.nodes}
        self._runs = not jobs or any(status.running for status in jobs)

    def _is_its_id(self, job_id: str) -> bool:
        by_name = self._question.only_user is None and is_called(self._question.job, job_id)
        return job_id in self._ids or by_name

    def own(self, findings: Sequence[Finding], now: float) -> tuple[Finding, ...]:
        silent = (f for f in findings if f.code == "node_silent" and self._is_its_id(f.job_id))
        told = {node for finding in silent for node in _nodes_of(finding)}
        own = (f for f in findings if self._is_its_id(f.job_id) or self._touches(f, told))
        return tuple(self._without_other_jobs(finding, now) for finding in own)

    def _without_other_jobs(self, finding: Finding, now: float) -> Finding:
        """A silent node's verdict on another job speaks of that job's ranks."""
        if finding.code != "node_silent" or not finding.job_id or self._is_its_id(finding.job_id):
            return finding
        node = next(node for node in self.nodes if node.name in _nodes_of(finding))
        node = replace(node, silent_since=finding.began_at)
        alone = silence.of_node(node, finding.last_seen_at or now)
        return replace(alone, id=finding.id, since=finding.since, until=finding.until)

    def _touches(self, finding: Finding, told: set[str]) -> bool:
        """A node or a GPU that is broken for another job is broken for this one too."""
        if finding.code == "node_silent":
            return self._runs and not self._names.isdisjoint(_nodes_of(finding) - told)
        if finding.node not in self._names:
            return False
        if finding.job_id and finding.code not in findings_with("breaks_gpu"):
            return False
        gpus = self._gpus.get(finding.node)
        return not (finding.gpus and gpus) or not gpus.isdisjoint(finding.gpus)


def _nodes_of(finding: Finding) -> set[str]:
    return {finding.node, *(culprit.node for culprit in finding.culprits)}


def _without_ranks(status: JobStatus) -> JobStatus:
    job, found = status.job, status.breakdown
    return replace(
        status,
        job=replace(job, workers=(), world_size=job.size),
        breakdown=found and replace(found, ranks=tuple(_latest(found.ranks))),
        parts=(),
    )


def _latest(ranks: Sequence[RankTime]) -> Sequence[RankTime]:
    if len(ranks) <= MOST_LATE:
        return ranks
    return nlargest(MOST_LATE, ranks, lambda rank: rank.late_seconds or 0)


def _job_json(job: Json, status: JobStatus) -> Json:
    """With nodes beside its ranks, and without the stand-ins that the hub may have for PIDs."""
    profile = job["profile"] or {"ranks": [], "lines": []}
    for rank in (*job["ranks"], *profile["ranks"]):
        rank["pid"] = rank["pid"] if (rank["pid"] or 0) > 0 else None
    by_rank = {worker.rank: worker for worker in status.job.workers}
    for line in profile["lines"]:
        line["nodes"] = _names(by_rank[rank] for rank in line["ranks"] if rank in by_rank)
    return job | _spread(status)


def _stacks(
    state: State,
    nodes: Sequence[Node],
    jobs: Sequence[JobStatus],
    as_seen: Callable[[JobStatus], JobStatus],
) -> list[Json]:
    """By the same reports and the same analysis as the hub's verdicts."""
    running = {(one.job.job_id, one.job.user): one.job for one in jobs if one.running}
    since, found = state.snapshot.time - FRESH * state.settings.window, list[Json]()
    for job in group_jobs(nodes):
        if (whole := running.get(job.key[1:])) and _was_sampled(job.reports(since)):
            seen = replace(job, parts=[Part(node, as_seen(status)) for node, status in job.parts])
            found.append(stacks_json(whole, analyse(seen.reports(since))))
        if len(found) == _MOST_SAMPLED:
            break
    return found


def _was_sampled(reports: Iterable[JobReport]) -> bool:
    return any(rank.stack for report in reports for rank in report.ranks)


def _spread(status: JobStatus) -> Json:
    """Where its ranks are, and what they do, in a size that thousands of them hardly add to."""
    alike: dict[tuple[str | None, bool], list[Worker]] = {}
    for part in status.parts or (status,):
        for worker in part.job.workers:
            state = part.states.get(worker.pid), worker.pid in part.waiting
            alike.setdefault(state, []).append(worker)
    return {
        "nodes": _names(status.job.workers),
        "gpu_count": status.job.gpu_count,
        "unheard_ranks": status.job.size - len(status.job.workers),
        "rank_groups": [
            {
                "state": state,
                "waiting": waiting,
                "count": len(workers),
                "ranks": sorted(worker.rank for worker in workers if worker.rank is not None),
                "nodes": _names(workers),
            }
            for (state, waiting), workers in sorted(alike.items(), key=lambda pair: len(pair[1]))
        ],
    }


def _names(workers: Iterable[Worker]) -> list[str]:
    return sorted({worker.node for worker in workers})


def _coverage(fleet: Fleet, nodes: Sequence[Node], jobs: Sequence[JobStatus], now: float) -> Json:
    ages = [now - node.heard_at for node in nodes if node.heard_at and not _problem(node)]
    unread: dict[str, list[str]] = {}
    for node in nodes:
        if problem := _problem(node):
            unread.setdefault(problem, []).append(node.name)
    return {
        "current": fleet.current,
        "node_count": len(nodes),
        "oldest_seconds": round(max(0.0, *ages), 1) if ages else None,
        "unread": _by_problem(unread),
        "warming_up": [n.name for n in nodes if n.report and n.report.warming_up],
        # An agent that does not know the hub gives it stand-ins for PIDs, and no more than a line.
        "public_only": any(w.pid < 0 for status in jobs for w in status.job.workers),
    }


def _problem(node: Node) -> str:
    if not node.listed:
        return "Prometheus no longer lists it"
    return node.problem or ("" if node.report else "it has not been asked yet")


def _by_problem(unread: Mapping[str, list[str]]) -> list[Json]:
    return [{"nodes": sorted(names), "problem": problem} for problem, names in unread.items()]
