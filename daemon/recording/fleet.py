"""The part of a fleet that goes into a recording."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from gpuwhy.model.findings import Diagnosis
from gpuwhy.model.fleet import Fleet, Node
from gpuwhy.model.jobs import Job
from gpuwhy.model.snapshot import Snapshot

_FEW_NODES = 32


def in_trouble(fleet: Fleet, diagnosis: Diagnosis) -> Fleet:
    """A small fleet whole; of a large one, the nodes in trouble and those of the jobs that are."""
    if len(fleet.nodes) <= _FEW_NODES:
        return fleet
    alarms = [one for one in diagnosis.findings if one.severity != "info"]
    names, job_ids = {one.node for one in alarms}, {one.job_id for one in alarms}
    for node in fleet.nodes:
        if node.silent_since is not None:
            names.add(node.name)
            job_ids.update(node.job_ids)
    nodes = (n for n in fleet.nodes if n.name in names or not job_ids.isdisjoint(_job_ids(n)))
    return replace(fleet, nodes=tuple(nodes))


def _job_ids(node: Node) -> list[str]:
    return [*node.job_ids, *(one.job.job_id for one in (node.report.jobs if node.report else ()))]


def job_ids_of(snapshot: Snapshot, user: str | None) -> set[str]:
    """Of this user's jobs in a hub's snapshot."""
    return {job.job_id for job in _jobs(snapshot) if job.user == user}


def sole_owner(saved: Iterable[Snapshot], job_ids: Collection[str]) -> str:
    """The name that stands for these jobs' owner in a file. Raises LookupError if in doubt."""
    owners = {job.user for one in saved for job in _jobs(one) if job.job_id in job_ids}
    if len(owners) != 1:
        raise LookupError("that recording holds no job of that id, or those of several users")
    return owners.pop()


def _jobs(snapshot: Snapshot) -> Iterator[Job]:
    nodes = snapshot.fleet.nodes if snapshot.fleet else ()
    return (status.job for node in nodes if node.report for status in node.report.jobs)


def only_own(snapshot: Snapshot, job_ids: Collection[str], user: str | None) -> Snapshot:
    """These jobs and their nodes. Anyone can give a job any id, so it must be this user's too."""

    def cut(node: Node) -> Node:
        report = node.report and replace(
            node.report,
            jobs=tuple(s for s in node.report.jobs if is_own(s.job.job_id, s.job.user)),
            findings=tuple(f for f in node.report.findings if is_own(f.job_id, f.user)),
        )
        return replace(node, job_ids=tuple(j for j in node.job_ids if j in job_ids), report=report)

    def is_own(job_id: str, owner: str) -> bool:
        return job_id in job_ids and owner == user

    fleet = snapshot.fleet or Fleet()
    nodes = (node for node in map(cut, fleet.nodes) if _job_ids(node))
    return Snapshot(snapshot.time, snapshot.wall_time, fleet=replace(fleet, nodes=tuple(nodes)))
