"""Asks Prometheus which nodes need a look, and those nodes' agents for their reports."""

import asyncio
import time
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from math import inf

import aiohttp

from gpuwhy.collectors.agents import prometheus
from gpuwhy.collectors.agents.http import Unanswered, get
from gpuwhy.collectors.agents.prometheus import ENDED, STALLED, Listing
from gpuwhy.collectors.agents.received import Receiver
from gpuwhy.collectors.protocol import Context, Poll, Readings
from gpuwhy.model.fleet import FORMAT, ROUTE, Fleet, Node, NodeReport
from gpuwhy.model.settings import AFTERMATH, JUDGE_EVERY
from gpuwhy.model.snapshot import Snapshot, Unchecked
from gpuwhy.text import listed

_AT_ONCE = 64
_SECONDS, _MOST_BYTES = 3, 8 << 20  # for one agent
_SECONDS_A_NODE = 0.05  # between two requests to a fleet with nothing wrong
# In windows, between two requests to one node.
_AT_REST = 1 / 3  # at least
_TROUBLED, _LONG_STALLED = 1, 0.5
_CLOSELY_FOR = 4  # for which a job that has stopped is followed at every poll


@dataclass
class _Agent:
    node: Node
    listing: Listing
    asked: Listing | None = None  # as it was at the last request
    asked_at: float = -inf


class AgentCollector:
    """It connects to Prometheus, and to the targets that Prometheus names."""

    def __init__(self, url: str, window: float, known_codes: Collection[tuple[str, str]]) -> None:
        """`known_codes` are the findings and causes that this version can explain."""
        self._url, self._window, self._known = url, window, known_codes
        self._loop = asyncio.new_event_loop()
        self._session = self._loop.run_until_complete(_session())
        self._agents: dict[str, _Agent] = {}  # by instance
        self._addresses: Mapping[str, str] = {}
        self._stalled_since: dict[str, float] = {}  # by job_id
        self._listed_at = self._addressed_at = -inf
        self._latest = Poll({"fleet": Fleet()})

    def poll(self, context: Context) -> Poll:
        if context.now - self._listed_at >= JUDGE_EVERY * self._window:
            self._listed_at = context.now
            self._latest = self._loop.run_until_complete(self._poll(context.now))
        return self._latest

    def close(self) -> None:
        self._loop.run_until_complete(self._session.close())
        self._loop.close()

    async def _poll(self, now: float) -> Poll:
        problem = ""
        try:
            await self._list(now)
        except Unanswered as error:  # the agents that it knows are still asked
            problem = f"Prometheus at {self._url}: {error}"
        turn, receiver = asyncio.Semaphore(_AT_ONCE), Receiver()
        await asyncio.gather(*(self._ask(agent, turn, receiver) for agent in self._due(now)))
        nodes = tuple(agent.node for agent in self._agents.values())
        readings = {"fleet": Fleet(nodes, current=not problem)}
        return Poll(readings, problem=problem, unchecked=tuple(_unchecked(nodes)))

    async def _list(self, now: float) -> None:
        listings = await prometheus.listings(self._session, self._url)
        age = (now - self._addressed_at) / self._window
        if age >= AFTERMATH or (age >= _AT_REST and listings.keys() - self._addresses.keys()):
            self._addresses = await prometheus.addresses(self._session, self._url)
            self._addressed_at = now
        for instance, listing in listings.items():
            node = Node(listing.name, instance, listing.cluster)
            agent = self._agents.get(instance) or _Agent(node, listing)
            self._agents[instance], agent.listing = agent, listing
            job_ids = tuple(sorted(name for name, state in listing.jobs.items() if state != ENDED))
            old = agent.node
            silent_since = None if listing.up else old.silent_since
            if (job_ids, silent_since, True) != (old.job_ids, old.silent_since, old.listed):
                job_ids = job_ids if listing.up or job_ids else old.job_ids
                agent.node = replace(old, job_ids=job_ids, silent_since=silent_since, listed=True)
        for instance in self._agents.keys() - listings.keys():
            node = self._agents[instance].node
            since = now if node.silent_since is None else node.silent_since
            self._agents[instance].node = replace(node, listed=False, silent_since=since)
            if now - since > AFTERMATH * self._window:
                del self._agents[instance]

    def _due(self, now: float) -> list[_Agent]:
        """All the nodes of a job that has stopped are asked together, to see one moment."""
        agents = [agent for agent in self._agents.values() if agent.node.listed]
        nodes_of = Counter(job_id for agent in agents for job_id in agent.listing.jobs)
        stalled = {job_id for agent in agents for job_id in _stalled(agent) if nodes_of[job_id] > 1}
        self._stalled_since = {job_id: self._stalled_since.get(job_id, now) for job_id in stalled}
        reports = (agent.node.report for agent in agents if agent.node.report)
        troubled = {finding.job_id for report in reports for finding in report.findings}
        at_rest = max(_AT_REST * self._window, _SECONDS_A_NODE * len(agents))

        def is_due(agent: _Agent) -> bool:
            waited, listing = now - agent.asked_at, agent.listing
            if agent.node.silent_since is not None:  # each request may take all its time
                return waited >= _TROUBLED * self._window
            if listing != agent.asked or waited >= at_rest:
                return True
            for job_id in stalled.intersection(listing.jobs):
                period = _LONG_STALLED * self._window
                if now - self._stalled_since[job_id] < _CLOSELY_FOR * self._window:
                    return True
                if now // period != agent.asked_at // period:
                    return True
            in_trouble = listing.findings or not troubled.isdisjoint(listing.jobs)
            return bool(in_trouble) and waited >= _TROUBLED * self._window

        due = list(filter(is_due, agents))
        for agent in due:
            agent.asked, agent.asked_at = agent.listing, now
        return due

    async def _ask(self, agent: _Agent, turn: asyncio.Semaphore, receiver: Receiver) -> None:
        node = agent.node
        try:
            if not (address := self._addresses.get(node.instance)):
                raise Unanswered("Prometheus does not say where it is")
            async with turn:
                report = await get(
                    self._session, address + ROUTE, NodeReport, _SECONDS, _MOST_BYTES
                )
            self._check(report)
        except Unanswered as error:
            since = agent.asked_at if node.silent_since is None else node.silent_since
            silent_since = None if agent.listing.up else since
            agent.node = replace(node, problem=str(error), silent_since=silent_since)
        else:
            now = time.monotonic()
            report = receiver.received(report, node.name, now)
            agent.node = replace(node, report=report, heard_at=now, problem="", silent_since=None)

    def _check(self, report: NodeReport) -> None:
        codes = {("finding", finding.code) for finding in report.findings}
        codes |= {("cause", finding.cause) for finding in report.findings}
        if report.format != FORMAT or not all(code in self._known for code in codes):
            raise Unanswered("it runs a newer gpuwhy than the hub")


async def _session() -> aiohttp.ClientSession:
    connector = aiohttp.TCPConnector(limit=0, force_close=True)
    return aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())


def _stalled(agent: _Agent) -> Iterable[str]:
    """By Prometheus, or by its own last report, which is the newer."""
    if agent.node.silent_since is None:
        yield from (job_id for job_id, state in agent.listing.jobs.items() if state == STALLED)
        statuses = agent.node.report.jobs if agent.node.report else ()
        yield from (one.job.job_id for one in statuses if one.report and one.report.stalled)


def _unchecked(nodes: Iterable[Node]) -> Iterable[Unchecked]:
    by_problem: dict[str, list[str]] = {}
    for node in nodes:
        if node.problem and node.listed:
            by_problem.setdefault(node.problem, []).append(node.name)
    for problem, names in by_problem.items():
        yield Unchecked(f"node{'s' * (len(names) > 1)} {listed(names)}", problem)


def stale_fleet(last: Snapshot, _trouble: str) -> Readings:
    return {"fleet": replace(last.fleet or Fleet(), current=False)}
