"""The agents that the hub knows: whether each is listed, read or silent, and when to ask it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import inf

from gpuwhy.collectors.agents.prometheus import ENDED, MOST_AGENTS, STALLED, Listing, Target
from gpuwhy.model.fleet import Node, NodeReport
from gpuwhy.model.settings import AFTERMATH
from gpuwhy.text import printable

# Seconds between two requests, which keep the hub's cost down however many nodes there are.
_AT_REST_SECONDS, _STALLED_SECONDS = 0.05, 0.008
# In windows, between two requests to one node.
_AT_REST = 1 / 3  # at least
_TROUBLED, _LONG_STALLED = 1, 0.5
_CLOSELY_FOR = 4  # for which a job that has stopped is followed closely
# In windows, for which Prometheus may leave an agent out, as it does just after its own start.
_NO_TARGET, _NO_SERIES = 1, 4


@dataclass(eq=False)
class Agent:
    """A node, with what Prometheus says of it and what the hub has asked it."""

    node: Node
    listing: Listing
    missing_since: float | None = None  # from Prometheus's answers
    asked: Listing | None = None  # as it was at the last request
    asked_at: float = -inf
    busy: bool = False  # with a request

    @classmethod
    def of(cls, listing: Listing) -> "Agent":
        return cls(_as_listed(Node("", ""), listing), listing)

    def answered(self, report: NodeReport) -> None:
        self.node = replace(
            self.node, report=report, heard_at=report.time, problem="", silent_since=None
        )

    def failed(self, problem: str, confirmed: bool, window: float) -> None:
        """`confirmed` says that the listing is of now. Only with its word is a node silent."""
        node, listing = self.node, self.listing
        confirmed &= self.missing_since is None
        if confirmed and not listing.up and node.silent_since is None:
            node = replace(node, silent_since=self.asked_at)
        old = node.report and self.asked_at - node.report.time > window
        if node.report and old and confirmed and listing.up:
            node = replace(node, report=_still_listed(node.report, listing))
        self.node = replace(node, problem=problem)


def _still_listed(report: NodeReport, listing: Listing) -> NodeReport:
    """Of an agent that only Prometheus can read: without the jobs and findings that are over."""
    ids = {labels[0] for labels in listing.findings}
    findings = tuple(one for one in report.findings if one.id in ids or one.muted_until)
    jobs = tuple(
        status
        for status in report.jobs
        if (state := listing.jobs.get(status.job.job_id)) is not None
        and (state != ENDED) == status.running
    )
    same = (len(findings), len(jobs)) == (len(report.findings), len(report.jobs))
    return report if same else replace(report, findings=findings, jobs=jobs)


class Roster:
    """Times are monotonic."""

    def __init__(self, restored: Iterable[Agent] = ()) -> None:
        self._agents = {agent.listing.key: agent for agent in restored}
        self._stalled_since: dict[str, float] = {}  # by job_id

    def __iter__(self) -> Iterator[Agent]:
        return iter(self._agents.values())

    def update(
        self,
        listings: Sequence[Listing],
        addresses: Mapping[Target, str],
        now: float,
        window: float,
    ) -> list[Agent]:
        """Takes in Prometheus's answer. Returns the agents that are forgotten."""
        for listing in listings:
            if not (agent := self._agents.get(listing.key)):
                agent = self._agents[listing.key] = Agent.of(listing)
            if listing != agent.listing or not agent.node.listed:
                agent.listing, agent.node = listing, _as_listed(agent.node, listing)
            agent.missing_since = None
        forgotten = []
        for key in self._agents.keys() - {listing.key for listing in listings}:
            agent = self._agents[key]
            since = agent.missing_since = agent.missing_since or now
            grace = _NO_SERIES if agent.listing.target in addresses else _NO_TARGET
            if now - since > AFTERMATH * window or len(self._agents) > 2 * MOST_AGENTS:
                forgotten.append(self._agents.pop(key))
            elif agent.node.listed and now - since >= grace * window:
                silent_since = agent.node.silent_since or since
                agent.node = replace(agent.node, listed=False, silent_since=silent_since)
        return forgotten

    def interrupt(self) -> None:
        """Prometheus has given no answer, so the grace period of a missing agent begins anew."""
        for agent in self:
            if agent.missing_since and agent.node.listed:
                agent.missing_since = None

    def due(self, now: float, window: float) -> list[Agent]:
        """All the nodes of a job that has stopped are asked together, to see one moment."""
        agents = [agent for agent in self if agent.node.listed]
        nodes_of = self._stalled_jobs()
        stalled = nodes_of.keys()
        self._stalled_since = {job_id: self._stalled_since.get(job_id, now) for job_id in stalled}
        reports = (agent.node.report for agent in agents if agent.node.report)
        troubled = {finding.job_id for report in reports for finding in report.findings}
        at_rest = max(_AT_REST * window, _AT_REST_SECONDS * len(agents))

        def turn_has_come(job_id: str, asked_at: float) -> bool:
            since, least = self._stalled_since[job_id], _STALLED_SECONDS * nodes_of[job_id]
            closely = now - since < _CLOSELY_FOR * window
            period = min(max(least, 0 if closely else _LONG_STALLED * window), window)
            return (now - since) // period != max(asked_at - since, -period) // period

        def is_due(agent: Agent) -> bool:
            waited, listing = now - agent.asked_at, agent.listing
            if agent.node.silent_since is not None:
                return waited >= _TROUBLED * window
            if listing != agent.asked or waited >= at_rest:
                return True
            if any(turn_has_come(job, agent.asked_at) for job in stalled & listing.jobs.keys()):
                return True
            in_trouble = listing.findings or not troubled.isdisjoint(listing.jobs)
            return bool(in_trouble or agent.node.problem) and waited >= _TROUBLED * window

        due = [agent for agent in agents if not agent.busy and is_due(agent)]
        for agent in due:
            agent.asked, agent.asked_at, agent.busy = agent.listing, now, True
        return sorted(due, key=lambda agent: (not agent.listing.up, bool(agent.node.problem)))

    def has_new_stall(self) -> bool:
        """An answer has told of one, and the other nodes' older reports would pass for work."""
        return not self._stalled_jobs().keys() <= self._stalled_since.keys()

    def _stalled_jobs(self) -> Mapping[str, int]:
        """Those on several nodes, and on how many."""
        agents = [agent for agent in self if agent.node.listed]
        stalled = {job_id for agent in agents for job_id in _stalled(agent)}
        nodes_of = Counter(job for agent in agents for job in agent.listing.jobs if job in stalled)
        return {job_id: count for job_id, count in nodes_of.items() if count > 1}


def _as_listed(node: Node, listing: Listing) -> Node:
    job_ids = tuple(sorted(name for name, state in listing.jobs.items() if state != ENDED))
    return replace(
        node,
        name=listing.own_name,
        instance=printable(listing.target.instance),
        cluster=printable(listing.target.cluster),
        job_ids=job_ids if listing.up or job_ids else node.job_ids,
        silent_since=None if listing.up else node.silent_since,
        listed=True,
    )


def _stalled(agent: Agent) -> Iterable[str]:
    """By Prometheus, or by its own last report, which is the newer."""
    if agent.node.silent_since is None:
        yield from (job_id for job_id, state in agent.listing.jobs.items() if state == STALLED)
        statuses = agent.node.report.jobs if agent.node.report and not agent.node.problem else ()
        yield from (one.job.job_id for one in statuses if one.report and one.report.stalled)
