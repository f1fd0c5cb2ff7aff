"""What the hub cannot read it does not know to be over, so those findings stand."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from gpuwhy.model.findings import WHOLE_JOB, Finding
from gpuwhy.model.fleet import Node


def unseen_verdicts(
    last: Iterable[Finding], nodes: Sequence[Node], renewed: Collection[str]
) -> Iterator[Finding]:
    """Of jobs that Prometheus still lists, and none of whose nodes answers, unless `renewed`."""
    if verdicts := [one for one in last if one.variant == WHOLE_JOB and one.job_id not in renewed]:
        listed = [node for node in nodes if node.listed]
        read = {job for node in listed if node.report and not node.problem for job in node.job_ids}
        unread = {job_id for node in listed for job_id in node.job_ids} - read
        yield from (verdict for verdict in verdicts if verdict.job_id in unread)


def unseen_findings(last: Iterable[Finding], nodes: Sequence[Node]) -> Iterator[Finding]:
    """The own findings of agents that have not answered since the hub's restart."""
    unheard = {node.name for node in nodes if node.report is None and node.listed}
    own = (one for one in last if one.variant != WHOLE_JOB and one.code != "node_silent")
    return (finding for finding in own if finding.node in unheard)
