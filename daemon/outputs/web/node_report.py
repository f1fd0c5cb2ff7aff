"""What an agent tells the hub: all of the caller's own jobs, and of others what /metrics holds.

The public forms are built field by field, so a new field is hidden until it is added here.
"""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import msgspec

from gpuwhy.collectors.digest import digest
from gpuwhy.daemon.outputs.report import WITHHELD
from gpuwhy.daemon.outputs.state import State
from gpuwhy.daemon.outputs.web.caller import Caller
from gpuwhy.daemon.outputs.web.visibility import HARDWARE_FINDINGS, public_summary
from gpuwhy.diagnosis.private_text import public_phrase
from gpuwhy.model.breakdown import Advice, Breakdown
from gpuwhy.model.collectives import Collective, Group
from gpuwhy.model.findings import Finding, JobStatus, Wait
from gpuwhy.model.fleet import FORMAT, NodeGpu, NodeReport
from gpuwhy.model.jobs import Job, Worker
from gpuwhy.model.outcome import Outcome
from gpuwhy.model.progress import Curve
from gpuwhy.model.ranks import RankStatus, Resource
from gpuwhy.model.stacks import Frame, ProcessStack
from gpuwhy.model.wait_graph import Box, WaitGraph
from gpuwhy.text import agreeing

_LONGEST_GROUP_NUMBER = 4  # digits

Pids = Mapping[int, int]  # each with the negative number that stands for it


def node_report(state: State, caller: Caller) -> NodeReport:
    diagnosis, cards = state.diagnosis, (gpu.card for gpu in state.snapshot.gpus)
    return NodeReport(
        FORMAT,
        state.snapshot.time,
        tuple(
            _sendable(status if caller.owns(status.job.user) else public_status(status))
            for status in diagnosis.jobs
            if caller.may_know_of(status.job.user)
        ),
        tuple(
            finding if caller.owns(finding.user) else public_finding(finding)
            for finding in diagnosis.findings
            if caller.may_know_of(finding.user)
        ),
        tuple(NodeGpu(card.index, card.uuid, card.model) for card in cards),
        diagnosis.warming_up,
        caller.operator,
        tuple(one for one in state.snapshot.unused if caller.may_know_of(one.holder.user)),
    )


def as_simulated(report: NodeReport) -> NodeReport:
    """The demo's, labelled piece by piece, since a hub may show it beside real nodes."""
    label = "[SIMULATED] "
    jobs = (replace(one, job=replace(one.job, name=label + one.job.name)) for one in report.jobs)
    findings = (replace(one, summary=label + one.summary) for one in report.findings)
    return replace(report, jobs=tuple(jobs), findings=tuple(findings))


def encoded(report: NodeReport) -> bytes:
    """Not by msgspec, which refuses a name that is not UTF-8."""
    text = json.dumps(msgspec.to_builtins(report), ensure_ascii=False, separators=(",", ":"))
    return text.encode(errors="replace")


def _sendable(status: JobStatus) -> JobStatus:
    """Without its curve, NaN, or the members of a group one by one, which grow with the job."""
    pace, report = status.pace, status.report
    if pace and not math.isfinite(pace.loss or 0):
        pace = replace(pace, loss=None)
    if report:
        ranks = (
            replace(r, groups=r.groups and tuple(map(_spaced, r.groups))) for r in report.ranks
        )
        report = replace(report, ranks=tuple(ranks))
    return replace(status, curve=Curve(), pace=pace, report=report)


def _spaced(group: Group) -> Group:
    members = group.members
    if len(members) < 3 or members[1] <= members[0]:
        return group
    spaced = members[0], members[-1] + 1, members[1] - members[0]
    return replace(group, members=(), spaced=spaced) if tuple(range(*spaced)) == members else group


def public_finding(finding: Finding) -> Finding:
    hardware, location = finding.code in HARDWARE_FINDINGS, _place(finding.location)
    summary = public_summary(finding.code, finding.ranks, finding.gpus, location and location.place)
    return Finding(
        finding.code,
        finding.severity,
        finding.summary if hardware else summary,
        (WITHHELD,),
        finding.cause,
        finding.job_id,
        finding.culprits,
        finding.missing_ranks,
        finding.suspect_ranks,
        finding.fatal,
        finding.affected_gpus,
        finding.lost_share,
        predates_slowdown=finding.predates_slowdown,
        watts=finding.watts,
        advice=finding.advice if hardware else "",
        retry=finding.retry,
        location=location,
        id=finding.id,
        since=finding.since,
        age_seconds=finding.age_seconds,
        muted_until=finding.muted_until,
        ends_at=finding.ends_at,
        began_at=finding.began_at,
        last_seen_at=finding.last_seen_at,
        found_at_start=finding.found_at_start,
        job_ended=finding.job_ended,
        uuids=finding.uuids,
        signs=tuple(replace(sign, evidence=(), mark="") for sign in finding.signs),
        user=finding.user,
        node=finding.node,
        wait_graph=finding.wait_graph and _wait_graph(finding.wait_graph),
    )


def _wait_graph(graph: WaitGraph) -> WaitGraph:
    """It says no more than the public form of the ranks that it was drawn from."""

    def box(one: Box) -> Box:
        doing = agreeing(one.count, public_phrase(one.cause)) if one.cause else one.doing
        line = _place(one.line)
        return Box(one.ranks, one.count, one.place, doing, "", line, one.mark, one.edge, one.depth)

    trees = (
        replace(tree, heads=tuple(map(box, tree.heads)), waiters=tuple(map(box, tree.waiters)))
        for tree in graph.trees
    )
    return WaitGraph(tuple(trees), graph.notes)


def public_status(status: JobStatus) -> JobStatus:
    job, report, outcome = status.job, status.report, status.outcome
    pids = {worker.pid: -1 - number for number, worker in enumerate(job.workers)}
    ranks = tuple(_rank(rank, pids) for rank in report.ranks) if report else ()
    return JobStatus(
        Job(
            job.job_id,
            job.user,
            job.launcher,
            tuple(_worker(worker, pids) for worker in job.workers),
            job.name,
            job.world_size,
            labels=job.labels,
            on_demand=job.on_demand,
            had_gpu=job.had_gpu,
            started=job.started,
        ),
        status.running,
        {pids[pid]: state for pid, state in status.states.items() if pid in pids},
        pace=status.pace,
        waiting=frozenset(pids[pid] for pid in status.waiting if pid in pids),
        waits_for=_wait(status.waits_for),
        idle_since_start=status.idle_since_start,
        outcome=Outcome(outcome.result, outcome.finish, cause=outcome.cause, ranks=outcome.ranks),
        stalled_at=_wait(status.stalled_at),
        source=status.source,
        breakdown=status.breakdown and _breakdown(status.breakdown, pids),
        memory_seconds_left=status.memory_seconds_left,
        training_seconds=status.training_seconds,
        maybe_stuck=status.maybe_stuck,
        report=report and replace(report, ranks=ranks),
    )


def _worker(worker: Worker, pids: Pids) -> Worker:
    pid = pids.get(worker.pid, 0)
    return Worker(pid, worker.rank, worker.gpus, orphaned=worker.orphaned, node=worker.node)


def _rank(rank: RankStatus, pids: Pids) -> RankStatus:
    """Its stack is cut down to the name of one file and a line."""
    worker, stack, resource = _worker(rank.worker, pids), rank.stack, rank.resource
    line = _place(rank.location)
    return RankStatus(
        worker,
        rank.state,
        rank.source,
        rank.seconds,
        rank.seconds_on_line,
        rank.collective and _call(rank.collective),
        rank.call,
        resource
        and Resource(
            resource.cause,
            public_phrase(resource.cause),
            resource.outlook,
            resource.seconds_left,
            pids.get(resource.holder or 0),
        ),
        stack
        and ProcessStack(
            worker.pid,
            worker.pid,
            (line,) if line else (),
            state=stack.state,
            others_listen=stack.others_listen,
            uses_mpi=stack.uses_mpi,
            gloo_waits=stack.gloo_waits,
        ),
        rank.unsettled,
        rank.groups and _groups(rank.groups),
        tuple(map(_call, rank.collectives)),
        rank.backward_passes,
        rank.spins,
        rank.busy,
        rank.paused_seconds,
    )


def _groups(groups: Sequence[Group]) -> tuple[Group, ...]:
    return tuple(replace(group, name=_group_name(group.name)) for group in groups)


def _call(call: Collective) -> Collective:
    return replace(call, group=_group_name(call.group), location=_place(call.location))


def _group_name(name: str) -> str:
    """PyTorch numbers its groups, but a job may name them. Every node must call one the same."""
    return name if len(name) <= _LONGEST_GROUP_NUMBER and name.isdecimal() else digest(name)


def _breakdown(found: Breakdown, pids: Pids) -> Breakdown:
    ranks = tuple(replace(rank, pid=pids.get(rank.pid, 0)) for rank in found.ranks)
    advice = Advice(found.advice.cause, "", "")
    figures = found.wall_time, found.seconds, found.step, found.shares, found.best_speedup
    return Breakdown(*figures, "", advice, ranks=ranks)


def _wait(wait: Wait | None) -> Wait | None:
    return wait and replace(wait, location=_place(wait.location))


def _place(line: Frame | None) -> Frame | None:
    return line and Frame(line.file.rpartition("/")[2], line.line, "")
