"""The one finding for a job that spans nodes: its cause, and not what that does to the others.

A wait is judged anew, by the agent's own table, on the graph of all the ranks. A death or a slow
step was judged by each node, so there the work is to tell the first from those that follow.

It is the first of these: nothing, if a GPU or a port has broken under the job, as that has paged by
itself; the first death with a cause of its own; a node that has gone silent; a hang or a pause; the
rank or node that the others wait for in each step.
"""

from collections.abc import Sequence
from dataclasses import replace

from gpuwhy.diagnosis.catalogue import causes_with, findings_with
from gpuwhy.diagnosis.deaths import by_hardware, is_hardware_fault
from gpuwhy.diagnosis.fleet import silence
from gpuwhy.diagnosis.fleet.continuity import SAME_TIME, next_verdict
from gpuwhy.diagnosis.fleet.jobs import FleetJob
from gpuwhy.diagnosis.fleet.kinds import DEATHS, distance, is_from_outside, is_slowness
from gpuwhy.diagnosis.fleet.slowness import slow_verdict
from gpuwhy.diagnosis.history.view import MAX_EVIDENCE, culprits_of
from gpuwhy.diagnosis.rules.waits.drawing import wait_graph
from gpuwhy.diagnosis.rules.waits.hang import BROKEN_LINKS, hang_finding
from gpuwhy.diagnosis.rules.waits.pause import pause_finding
from gpuwhy.diagnosis.rules.waits.table import Case, is_hung, warns
from gpuwhy.diagnosis.tracker import uninhibited
from gpuwhy.model.breakdown import Breakdown
from gpuwhy.model.findings import WHOLE_JOB, Finding
from gpuwhy.model.ranks import MAY_END

OF_ITS_DATA = ("collective_mismatch", "loss_diverged")  # which stand beside any other verdict


def judge(
    job: FleetJob,
    case: Case,
    whole: Breakdown | None,
    standing: Sequence[Finding],
    straggler_windows: float,
) -> list[Finding]:
    """`standing` are its verdicts so far."""
    symptoms = [_placed(job, finding) for finding in job.symptoms]
    causes = [finding for finding in job.findings if finding.code not in findings_with("job_wide")]
    old = next((one for one in standing if one.code not in OF_ITS_DATA), None)
    slow = [f for f in symptoms if is_slowness(f) and f.severity != "info"]
    if case.found.seconds > case.window and not old:  # a node takes a pause for uneven work
        slow = []
    new = _why_stopped(job, case, symptoms, old, straggler_windows) or slow_verdict(
        [finding for finding in slow if finding.cause not in ("remote_rank", "startup_wait")],
        whole,
        len(job.parts),
    )
    if new and new.id and new.wait_graph:  # an agent's, which has drawn only its own node's part
        new = replace(new, wait_graph=wait_graph(case.found))
    verdicts = [next_verdict(case, new, old)]
    for code in OF_ITS_DATA:
        alike = [finding for finding in symptoms if finding.code == code]
        verdicts.append(_first_of(alike) if alike else None)
    mutes = [finding.muted_until for finding in symptoms if finding.muted_until]
    muted_until = max(mutes, default=None)
    ended = not (job.silent or any(status.running for _, status in job.parts))
    kept = [
        replace(one, variant=WHOLE_JOB, user=job.key.user, muted_until=muted_until, job_ended=ended)
        for one in verdicts
        if one and not _follows_from(one, causes)
    ]
    return [finding for finding in uninhibited([*kept, *causes]) if finding.variant == WHOLE_JOB]


def _why_stopped(
    job: FleetJob,
    case: Case,
    symptoms: Sequence[Finding],
    old: Finding | None,
    straggler_windows: float,
) -> Finding | None:
    found, now = case.found, case.now
    # A job that has been started again can hang while its last death is still in view.
    since = now - found.seconds - SAME_TIME * case.window if found.waiters else float("-inf")
    ends = [f for f in symptoms if f.code in DEATHS or f.fatal]
    deaths = [f for f in ends if (f.began_at or now) >= since or found.root == "moving"]
    told = [f for f in deaths if f.code == "job_failed" or not found.waiters]
    if first := [finding for finding in told if distance(finding) == 0]:
        return _first_of(first)
    silent = [
        n for n in job.silent if silence.silent_for(n, now) >= silence.WITH_A_JOB * case.window
    ]
    waits = found.root in ("elsewhere", "unknown") and found.seconds >= case.span
    if silent and (deaths or waits or (old and old.code == "node_silent")):
        return silence.of_job(job, silent, found, now)
    stops = [f for f in symptoms if f not in ends and f.code not in OF_ITS_DATA]
    stops = [finding for finding in stops if not is_slowness(finding)]
    broken = [finding for finding in stops if finding.cause in BROKEN_LINKS]
    if broken and not found.culprits:
        return broken[0]
    if is_hung(case) and not told:
        hang = _placed(job, hang_finding(found, now))
        # Its own node will soon say what it died of.
        if hang.cause not in causes_with("rank_leaving") or found.seconds >= case.span:
            return hang
    if deaths:
        return _first_of(deaths)
    if warns(case, straggler_windows) and (pause := pause_finding(found, now)):
        return _placed(job, pause)
    # What a node makes of a wait holds only where the whole graph does not know better.
    settled = found.root not in MAY_END and not (job.silent and found.root == "elsewhere")
    return _first_of(stops) if stops and settled else None


def _first_of(findings: Sequence[Finding]) -> Finding:
    """The nearest to the root. One that several nodes have alike is no one node's."""
    first = min(findings, key=lambda f: (distance(f), not f.ranks, f.began_at or 0))
    alike = {
        finding.node
        for finding in findings
        if (finding.cause, finding.ended_by, finding.location)
        == (first.cause, first.ended_by, first.location)
    }
    if len(alike - {""}) < 2:
        return first
    evidence = (f"the same on {len(alike)} nodes", *first.evidence)
    return replace(first, node="", culprits=(), pids=(), evidence=evidence[:MAX_EVIDENCE])


def _placed(job: FleetJob, finding: Finding) -> Finding:
    """With its culprits' node, which need not be the one that reports it."""
    culprits = finding.culprits
    if named := {culprit.rank for culprit in culprits if culprit.gpu is None} - {None}:
        workers = (w for _, status in job.current_parts() for w in status.job.workers)
        culprits = culprits_of(w for w in workers if w.rank in {*named, *finding.ranks}) or culprits
    nodes = [culprit.node for culprit in culprits if culprit.node]
    own = finding.node if distance(finding) < 2 and not named else ""
    node = nodes[0] if nodes and not is_from_outside(finding) else own
    if len(set(nodes)) >= max(len(job.parts), 2):  # what all nodes have is no one node's
        node = ""
    cause = "rank_stuck" if node and finding.cause == "remote_rank" else finding.cause
    pids = finding.pids if node and finding.node in ("", node) and len(set(nodes)) < 2 else ()
    real = tuple(pid for pid in pids if pid > 0)
    return replace(finding, culprits=culprits, node=node, cause=cause, pids=real)


def _follows_from(verdict: Finding, causes: Sequence[Finding]) -> bool:
    """A GPU or a port that has broken under the job has paged by itself."""
    if verdict.code == "node_silent" or verdict.code in OF_ITS_DATA:
        return False
    if verdict.code in DEATHS and not (by_hardware(verdict) or distance(verdict)):
        return False
    return any(
        is_hardware_fault(f) or (f.code, f.severity) == ("network_down", "critical") for f in causes
    )
