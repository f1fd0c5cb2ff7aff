"""As `privacy.py`, for a hub. Its agents' sentences can name anything, so none is kept."""

from dataclasses import replace

from gpuwhy.daemon.recording.names import Names, without_folders
from gpuwhy.diagnosis.catalogue import FINDINGS
from gpuwhy.diagnosis.private_text import public_phrase
from gpuwhy.model.breakdown import Advice, Breakdown
from gpuwhy.model.findings import Finding, JobStatus
from gpuwhy.model.fleet import Fleet, Node, NodeReport
from gpuwhy.model.jobs import Worker
from gpuwhy.model.ranks import RankStatus, Resource
from gpuwhy.model.stacks import Frame, ProcessStack, own_frame

_WHOLE_STACKS = 128  # in a snapshot; later ones keep the job's own line, unless they are new
_DISTINCT_STACKS = 256
_LEFT_OUT = "a recording leaves out the agent's own words"

Frames = tuple[Frame, ...]


class FleetAnonymizer:
    """For one recording."""

    def __init__(self, names: Names) -> None:
        self._names = names
        self._reports: dict[int, NodeReport] = {}  # by the original's id, as snapshots repeat them
        self._frames: dict[int, tuple[Frames, Frames]] = {}  # likewise: whole, and cut down
        self._stacks = 0

    def fleet(self, fleet: Fleet) -> Fleet:
        before, self._reports, self._frames, self._stacks = self._reports, {}, {}, 0
        for report in (node.report for node in fleet.nodes if node.report):
            self._reports[id(report)] = before.get(id(report)) or self._report(report)
        return replace(fleet, nodes=tuple(map(self._node, fleet.nodes)))

    def _node(self, node: Node) -> Node:
        return replace(
            node,
            name=self._names.of("node", node.name),
            instance=self._names.of("agent", node.instance),
            cluster=self._names.of("cluster", node.cluster),
            report=node.report and self._reports[id(node.report)],
            problem=node.problem and "it gave no report",
        )

    def _report(self, report: NodeReport) -> NodeReport:
        jobs = tuple(map(self._status, report.jobs))
        return replace(report, jobs=jobs, findings=tuple(map(self._finding, report.findings)))

    def _status(self, status: JobStatus) -> JobStatus:
        job, report = status.job, status.report
        user = self._names.of("user", job.user)
        return replace(
            status,
            job=replace(job, user=user, workers=tuple(map(self._worker, job.workers))),
            breakdown=status.breakdown and self._breakdown(status.breakdown),
            report=report
            and replace(report, user=user, ranks=tuple(map(self._rank, report.ranks))),
        )

    def _worker(self, worker: Worker) -> Worker:
        return replace(worker, node=self._names.of("node", worker.node))

    def _rank(self, rank: RankStatus) -> RankStatus:
        names = self._names
        return replace(
            rank,
            worker=self._worker(rank.worker),
            collective=rank.collective and names.collective(rank.collective),
            resource=rank.resource and self._resource(rank.resource),
            stack=rank.stack and self._stack(rank.stack),
            groups=rank.groups and tuple(map(names.group, rank.groups)),
            collectives=tuple(map(names.collective, rank.collectives)),
        )

    def _resource(self, resource: Resource) -> Resource:
        return replace(
            resource,
            phrase=public_phrase(resource.cause),
            child=resource.child and self._stack(resource.child),
            line=resource.line and resource.line.without_folders(),
        )

    def _stack(self, stack: ProcessStack) -> ProcessStack:
        bare = replace(stack, frames=(), thread=stack.thread if stack.frames else None)
        return replace(without_folders(bare), frames=self._kept(stack.frames))

    def _kept(self, frames: Frames) -> Frames:
        """Thousands of ranks stand on a few stacks, and a verdict needs only the line of each."""
        self._stacks += 1
        is_new = id(frames) not in self._frames
        if is_new:
            whole = tuple(frame.without_folders() for frame in frames)
            line = own_frame(whole)
            self._frames[id(frames)] = whole, (line,) if line else whole[:1]
        has_room = is_new and len(self._frames) <= _DISTINCT_STACKS
        return self._frames[id(frames)][not (has_room or self._stacks <= _WHOLE_STACKS)]

    def _breakdown(self, found: Breakdown) -> Breakdown:
        exchange = found.exchange
        lines = (
            replace(
                line,
                location=line.location.without_folders(),
                stacks=tuple(map(self._stack, line.stacks)),
            )
            for line in found.lines
        )
        return replace(
            found,
            verdict="",
            advice=_advice(found.advice),
            lines=tuple(lines),
            ranks=tuple(replace(r, node=self._names.of("node", r.node)) for r in found.ranks),
            exchange=exchange and replace(exchange, advice=_advice(exchange.advice)),
        )

    def _finding(self, finding: Finding) -> Finding:
        names, title = self._names, FINDINGS[finding.code].title
        stacks = (replace(group, frames=self._kept(group.frames)) for group in finding.stacks)
        return replace(
            finding,
            summary=title,
            evidence=(_LEFT_OUT,),
            culprits=tuple(replace(c, node=names.of("node", c.node)) for c in finding.culprits),
            variant=names.of("variant", finding.variant),
            location=finding.location and finding.location.without_folders(),
            stacks=tuple(stacks),
            signs=tuple(replace(sign, summary=title) for sign in finding.signs),
            user=names.of("user", finding.user),
            node=names.of("node", finding.node),
        )


def _advice(advice: Advice) -> Advice:
    return Advice(advice.cause, "", "")
