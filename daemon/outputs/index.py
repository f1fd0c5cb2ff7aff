"""Look-ups in one state, which on the hub can have thousands of jobs, nodes and findings."""

from collections.abc import Iterable, Sequence
from functools import cached_property

from gpuwhy.daemon.outputs.state import State
from gpuwhy.model.findings import Finding, JobStatus
from gpuwhy.model.fleet import NodeGpu, NodeReport

GpuKey = tuple[str, int]  # its node, which is empty on an agent, and its index there


def parts_of(status: JobStatus) -> Sequence[JobStatus]:
    return status.parts or (status,)


def node_name(part: JobStatus) -> str:
    return part.job.workers[0].node if part.job.workers else ""


def node_names(status: JobStatus) -> list[str]:
    """In the order of their ranks. None on an agent."""
    return list(filter(None, dict.fromkeys(map(node_name, parts_of(status)))))


def gpus_of(parts: Iterable[JobStatus]) -> set[GpuKey]:
    return {(w.node, gpu) for part in parts for w in part.job.workers for gpu in w.gpus}


def is_reduced(status: JobStatus) -> bool:
    """An agent has told the hub only what /metrics holds of it, with stand-ins for its PIDs."""
    return any(worker.pid < 0 for part in parts_of(status) for worker in part.job.workers[:1])


class Index:
    """Each table is built when it is first needed."""

    def __init__(self, state: State) -> None:
        self.state, self.on_hub = state, state.snapshot.fleet is not None

    def job(self, job_id: str, user: str, node: str) -> JobStatus | None:
        """Jobs on two nodes can have one id and yet be two."""
        jobs = self._jobs if job_id else {}
        return jobs.get((job_id, user, node)) or jobs.get((job_id, user, ""))

    def findings_of(self, status: JobStatus) -> list[Finding]:
        """With those of its nodes that belong to no job; on an agent, all."""
        if not self.on_hub:
            return list(self.state.diagnosis.findings)
        keys = [id(status), *node_names(status)]
        return [finding for key in keys for finding in self._findings.get(key, ())]

    def gpus(self, node: str) -> Sequence[NodeGpu]:
        if self.on_hub:
            return report.gpus if (report := self._reports.get(node)) else ()
        return [NodeGpu(g.card.index, g.card.uuid, g.card.model) for g in self.state.snapshot.gpus]

    def jobs_on(self, node: str) -> Sequence[JobStatus]:
        if self.on_hub:
            return report.jobs if (report := self._reports.get(node)) else ()
        return self.state.diagnosis.jobs

    @cached_property
    def _jobs(self) -> dict[tuple[str, str, str], JobStatus]:
        jobs = self.state.diagnosis.jobs
        return {(s.job.job_id, s.job.user, "" if s.parts else node_name(s)): s for s in jobs}

    @cached_property
    def _findings(self) -> dict[object, list[Finding]]:
        found: dict[object, list[Finding]] = {}
        for one in self.state.diagnosis.findings:
            status = self.job(one.job_id, one.user, one.node)
            if status or not one.job_id:
                found.setdefault(id(status) if status else one.node, []).append(one)
        return found

    @cached_property
    def _reports(self) -> dict[str, NodeReport]:
        nodes = self.state.snapshot.fleet.nodes if self.state.snapshot.fleet else ()
        return {node.name: node.report for node in nodes if node.report}
