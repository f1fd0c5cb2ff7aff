"""What a restarted hub must know of the nodes in trouble, before any of them has answered."""

import time
from collections.abc import Collection, Iterable
from dataclasses import replace

from gpuwhy.collectors.agents.prometheus import RUNS, Listing, Target
from gpuwhy.collectors.agents.roster import Agent
from gpuwhy.collectors.protocol import Position
from gpuwhy.decoding import encode
from gpuwhy.model.findings import Finding
from gpuwhy.model.fleet import FleetPosition, SavedNode


def position_of(
    agents: Iterable[Agent], findings: Collection[Finding], working_since: float | None
) -> Position:
    names, job_ids = {one.node for one in findings}, {one.job_id for one in findings}
    booted = time.time() - time.monotonic()
    nodes = (
        SavedNode(
            agent.listing.name,
            agent.listing.target,
            agent.listing.labelled,
            node.job_ids,
            None if node.silent_since is None else round(node.silent_since + booted),
            agent.listing.ambiguous,
        )
        for agent in agents
        for node in [agent.node]
        if node.silent_since is not None or node.name in names or job_ids & set(node.job_ids)
    )
    position: Position = encode(FleetPosition(tuple(nodes), working_since))
    return position


def restored(position: FleetPosition) -> Iterable[Agent]:
    now, wall_time = time.monotonic(), time.time()
    for saved in position.nodes:
        jobs, since = dict.fromkeys(saved.job_ids, RUNS), saved.silent_since
        target = Target(*saved.target)
        listing = Listing(saved.name, target, since is None, saved.labelled, jobs)
        agent = Agent.of(replace(listing, ambiguous=saved.ambiguous))
        if since is not None:
            agent.node = replace(agent.node, silent_since=now - max(wall_time - since, 0))
        yield agent
