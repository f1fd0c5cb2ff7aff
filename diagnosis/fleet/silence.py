"""A node that answers nobody, and the ranks that it ran."""

from collections.abc import Sequence

from gpuwhy.diagnosis.fleet.jobs import FleetJob
from gpuwhy.diagnosis.history.view import culprits_of
from gpuwhy.diagnosis.rules.waits.drawing import wait_graph
from gpuwhy.model.findings import Culprit, Finding
from gpuwhy.model.fleet import Node
from gpuwhy.model.ranks import JobAnalysis
from gpuwhy.text import agreeing, duration, listed, named

# In windows, for which a node must have been silent. An agent's restart takes less than either.
WITH_A_JOB, ALONE = 1, 6
_MOST_JOBS = 8


def silent_for(node: Node, now: float) -> float:
    return 0.0 if node.silent_since is None else now - node.silent_since


def of_node(node: Node, now: float) -> Finding:
    """Where no job on other nodes is known to suffer."""
    jobs = ", ".join(node.job_ids[:_MOST_JOBS])
    return Finding(
        "node_silent",
        "critical",
        _sentence([node], now),
        (*_evidence(node), f"jobs that it ran: {jobs}" if jobs else "it ran no job"),
        "node_down",
        variant=node.instance,
        node=node.name,
        began_at=node.silent_since,
    )


def of_job(job: FleetJob, nodes: Sequence[Node], found: JobAnalysis, now: float) -> Finding:
    names = {node.name for node in nodes}
    culprits = culprits_of(
        worker for node, status in job.parts if node.name in names for worker in status.job.workers
    )
    if not culprits and len(nodes) == 1:  # it went before the hub came, so it ran the rest
        heard = {rank.rank for rank in found.ranks}
        unheard = (rank for rank in range(found.size) if rank not in heard)
        culprits = tuple(Culprit(None, rank, nodes[0].name) for rank in unheard)
    unplaced = names - {culprit.node for culprit in culprits}
    culprits += tuple(Culprit(node=name) for name in sorted(unplaced))
    ranks = [culprit.rank for culprit in culprits if culprit.rank is not None]
    ran = f", where the job ran {named('rank', ranks)}" if ranks else ""
    others = "wait" if found.alive else "have ended"
    return Finding(
        "node_silent",
        "critical",
        f"{_sentence(nodes, now)}{ran}; its other ranks {others}",
        _evidence(nodes[0]),
        "node_down",
        job.key.job_id,
        culprits,
        affected_gpus=found.gpus,
        lost_share=1.0,
        node=nodes[0].name,
        began_at=nodes[0].silent_since,
        wait_graph=wait_graph(found, {c.rank: c.node for c in culprits if c.rank is not None}),
    )


def _sentence(nodes: Sequence[Node], now: float) -> str:
    silence = duration(min(silent_for(node, now) for node in nodes))
    who = f"Node{'s' * (len(nodes) > 1)} {listed(node.name for node in nodes)}"
    return f"{who} {agreeing(len(nodes), 'has')} been silent for {silence}"


def _evidence(node: Node) -> tuple[str, ...]:
    return (
        f"Prometheus {'cannot scrape' if node.listed else 'no longer lists'} {node.instance}",
        *([f"the hub's own request failed: {node.problem}"] if node.problem else []),
    )
