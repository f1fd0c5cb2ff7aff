"""The hub's engine: the agents' findings, with one verdict in place of those of each large job."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from math import inf

from gpuwhy.diagnosis.catalogue import CAUSES, FINDINGS
from gpuwhy.diagnosis.fleet import silence
from gpuwhy.diagnosis.fleet.jobs import FleetJob, JobKey, group_jobs, whole_status
from gpuwhy.diagnosis.fleet.unread import unseen_findings, unseen_verdicts
from gpuwhy.diagnosis.fleet.verdict import judge
from gpuwhy.diagnosis.job.graph import analyse
from gpuwhy.diagnosis.job.observations import HangLimits
from gpuwhy.diagnosis.rules.waits.table import STRAGGLER, Case
from gpuwhy.diagnosis.timing import as_begun
from gpuwhy.diagnosis.tracker import RECENT_KEPT, in_order, new_id, urgency
from gpuwhy.model.findings import WHOLE_JOB, Diagnosis, Finding, JobStatus
from gpuwhy.model.fleet import Fleet, Node
from gpuwhy.model.ranks import JobAnalysis
from gpuwhy.model.settings import AFTERMATH, JUDGE_EVERY, Settings
from gpuwhy.model.snapshot import Snapshot

FRESH = 1.5  # windows for which a report says what a job's ranks are doing
MAX_FINDINGS = 4096


@dataclass
class _Known:
    """What is kept of a job that spans nodes, so that only new reports cost anything."""

    parts: Sequence[JobStatus] = ()
    status: JobStatus | None = None
    found: JobAnalysis | None = None
    pausing_at: float = -inf


class FleetEngine:
    """As `Engine`, for snapshots that hold a fleet."""

    def __init__(
        self,
        settings: Settings,
        on_error: Callable[[Exception], None] | None = None,
        restored: Sequence[Finding] = (),
    ) -> None:
        self._settings, self._on_error = settings, on_error
        known = (one for one in restored if one.code in FINDINGS and one.cause in CAUSES)
        self._diagnosis = Diagnosis(tuple(known), warming_up=True)
        self._recent: deque[Finding] = deque(maxlen=RECENT_KEPT)
        self._known: dict[JobKey, _Known] = {}
        self._fleet, self._judged_at = Fleet(), -inf
        self._watched_since = -inf  # its first answer from Prometheus

    def configure(self, settings: Settings) -> None:
        self._settings = settings

    def step(self, snapshot: Snapshot) -> Diagnosis:
        fleet, now, last = snapshot.fleet or Fleet(), snapshot.time, self._diagnosis
        due = now - self._judged_at >= JUDGE_EVERY * self._settings.window
        if (fleet is self._fleet and not due) or (last.warming_up and not fleet.current):
            return replace(last, raised=(), cleared=())
        if last.warming_up:
            self._watched_since = now
        self._fleet, self._judged_at = fleet, now
        standing: dict[tuple[str, str], list[Finding]] = {}
        for one in (one for one in last.findings if one.variant == WHOLE_JOB):
            standing.setdefault((one.job_id, one.user), []).append(one)
        known, self._known = self._known, {}
        statuses, verdicts, judged, replaced = [], [], [], set[str]()
        for job in group_jobs(fleet.nodes):
            if not (job.spans_nodes or job.key[1:] in standing):
                statuses += [status for node, status in job.parts if self._may_run(node, now)]
                continue
            kept = self._known[job.key] = known.get(job.key) or _Known()
            try:
                verdicts += self._judge(job, kept, standing.get(job.key[1:], []), now)
            except Exception as error:  # its agents then speak for themselves
                if self._on_error is None:
                    raise
                self._on_error(error)
                continue
            if kept.status and any(self._may_run(node, now) for node, _ in job.parts):
                statuses.append(kept.status)
            replaced.update(job.spoken_for())
            answering = (node for node, _ in job.parts if fleet.current and not node.problem)
            judged += [(node.instance, job.key.job_id) for node in answering]
        verdicts += unseen_verdicts(last.findings, fleet.nodes, {one.job_id for one in verdicts})
        findings = [*verdicts, *self._of_nodes(fleet.nodes, replaced, verdicts, now)]
        findings += unseen_findings(last.findings, fleet.nodes)
        self._diagnosis = self._tracked(snapshot, findings, tuple(statuses), tuple(judged))
        return self._diagnosis

    def _dated(self, finding: Finding) -> Finding:
        """A node that was silent when the hub started may have been so for long."""
        if finding.code != "node_silent" or finding.began_at is None:
            return finding
        at_start = abs(finding.began_at - self._watched_since) <= self._settings.window
        return replace(finding, found_at_start=at_start)

    def _may_run(self, node: Node, now: float) -> bool:
        return silence.silent_for(node, now) < AFTERMATH * self._settings.window

    def _judge(
        self, job: FleetJob, kept: _Known, standing: Sequence[Finding], now: float
    ) -> list[Finding]:
        window, thresholds = self._settings.window, self._settings.thresholds
        reports = job.reports(now - FRESH * window)
        troubled = standing or job.findings or job.silent or any(r.stalled for r in reports)
        parts = [status for _, status in job.parts]
        changed = not _same(parts, kept.parts)
        if not (troubled and reports):
            changed, kept.found = changed or kept.found is not None, None
        elif not (kept.found and _same(reports, kept.found.reports)):
            changed, kept.found = True, analyse(reports)
        if changed or kept.status is None:
            kept.parts, kept.status = parts, whole_status(job, kept.found)
        if not troubled:
            return []
        found = kept.found or JobAnalysis()
        if (found.unheard or not reports) and job.awaits_answers(now - FRESH * window):
            return list(standing)  # the culprit may be among them, and a request soon times out
        kept.pausing_at = now if found.pauses(window) else kept.pausing_at
        limits = HangLimits(**thresholds.get("collective_hang", {}))
        case = Case(found, now, window, limits, kept.pausing_at)
        windows = thresholds.get("straggler", {}).get("windows", STRAGGLER)
        return judge(job, case, kept.status.breakdown, standing, windows)

    def _of_nodes(
        self, nodes: Iterable[Node], replaced: set[str], verdicts: Sequence[Finding], now: float
    ) -> Iterable[Finding]:
        """Each agent's own findings, or else that it is silent."""
        told = {c.node for one in verdicts if one.code == "node_silent" for c in one.culprits}
        for node in nodes:
            alone = silence.silent_for(node, now) >= silence.ALONE * self._settings.window
            if alone and node.listed and node.name not in told:
                yield silence.of_node(node, now)
            silent = node.silent_since is not None
            for finding in node.report.findings if node.report else ():
                spoken_for = silent and "job_wide" in FINDINGS[finding.code].traits
                if finding.id not in replaced and not (spoken_for and (alone or node.name in told)):
                    yield finding

    def _tracked(
        self,
        snapshot: Snapshot,
        findings: Sequence[Finding],
        jobs: tuple[JobStatus, ...],
        judged: tuple[tuple[str, str], ...],
    ) -> Diagnosis:
        """With what was raised and cleared. An agent's finding keeps the id that it has there."""
        wall_time, before = snapshot.wall_time, {_key(f): f for f in self._diagnosis.findings}
        enabled = (finding for finding in findings if finding.code not in self._settings.disable)
        active, raised = [], []
        for finding in in_order(enabled)[:MAX_FINDINGS]:
            old = before.pop(_key(finding), None)
            if _is_ours(finding):
                since = old.since if old else wall_time
                finding = replace(  # noqa: PLW2901
                    as_begun(finding, old) if old else self._dated(finding),
                    id=old.id if old else new_id(finding, wall_time),
                    since=since,
                    age_seconds=max(wall_time - since, 0),
                )
            active.append(finding)
            if old is None or urgency(finding) > urgency(old):
                raised.append(finding)
        cleared = tuple(replace(finding, until=wall_time) for finding in before.values())
        self._recent.extendleft(cleared)
        recent = tuple(self._recent)
        return Diagnosis(tuple(active), tuple(raised), cleared, recent, jobs, judged=judged)


def _is_ours(finding: Finding) -> bool:
    return finding.variant == WHOLE_JOB or finding.code == "node_silent"


def _key(finding: Finding) -> object:
    return (finding.key, finding.user) if _is_ours(finding) else (finding.node, finding.id)


def _same(new: Sequence[object], old: Sequence[object]) -> bool:
    return len(new) == len(old) and all(a is b for a, b in zip(new, old, strict=True))
