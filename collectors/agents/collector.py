"""Asks Prometheus which nodes need a look, and those nodes' agents for their reports.

Requests go on between polls, in a thread of their own, so no poll waits long for a slow answer.
"""

import asyncio
import time
from collections.abc import Callable, Collection, Coroutine, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from math import inf
from threading import Thread

from gpuwhy.collectors.agents.allowance import Allowance
from gpuwhy.collectors.agents.http import Credentials, Unanswered, get, new_session
from gpuwhy.collectors.agents.position import position_of, restored
from gpuwhy.collectors.agents.prometheus import Listing, Prometheus, Target
from gpuwhy.collectors.agents.received import Catalogue, Receiver
from gpuwhy.collectors.agents.roster import Agent, Roster
from gpuwhy.collectors.agents.standby import Standby
from gpuwhy.collectors.protocol import Context, Poll, Readings
from gpuwhy.decoding import decode
from gpuwhy.errors import internal_error
from gpuwhy.model.fleet import ROUTE, Fleet, FleetPosition, Node
from gpuwhy.model.settings import AFTERMATH, JUDGE_EVERY
from gpuwhy.model.snapshot import Snapshot, Unchecked
from gpuwhy.text import listed

_AT_ONCE = 64  # requests; one that has taken `_TURN` goes on, but lets the next begin
_TURN, _WAITED_FOR, _SECONDS = 0.25, 1.0, 10
_NAMES_AT_ONCE = 32  # that are looked up
_NEW_ADDRESSES = 1 / 3  # windows between two readings of the targets, at least
_MOST_PROBLEMS = 16


@dataclass(frozen=True)
class Access:
    """Whom the hub asks, and how."""

    url: str  # of Prometheus
    window: float
    prometheus: Credentials = Credentials()  # noqa: RUF009 (it is frozen)
    agents: Credentials = Credentials()  # noqa: RUF009
    scrape_jobs: Collection[str] = ()  # whose targets alone are sent the agents' password
    notify: str = ""  # stands for its destinations, if it has any
    problem: str = ""  # with the files, whose last good content is in use


class AgentCollector:
    """It connects to Prometheus, and to the targets that Prometheus names as agents."""

    def __init__(self, access: Callable[[], Access], known: Catalogue) -> None:
        """`access` is called for each round, so that a reload loses nothing that is known."""
        self._current_access, self._access, self._known = access, access(), known
        self._loop = asyncio.new_event_loop()
        self._loop.set_default_executor(ThreadPoolExecutor(_NAMES_AT_ONCE, "names"))
        Thread(target=self._loop.run_forever, name="requests", daemon=True).start()
        self._session = asyncio.run_coroutine_threadsafe(new_session(), self._loop).result()
        self._roster, self._allowance, self._standby = Roster(), Allowance(), Standby()
        self._addresses: Mapping[Target, str] = {}
        self._listing: asyncio.Task[None] | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._problem = "it has not answered yet"
        self._polled_at = self._listed_at = self._addressed_at = -inf
        self._latest = Poll()

    def poll(self, context: Context) -> Poll:
        if self._polled_at == -inf:
            saved = decode(FleetPosition, dict(context.position or {}), limited=False)
            self._roster, self._standby = Roster(restored(saved)), Standby(saved.working_since)
        # A poll may come a moment early.
        if context.now - self._polled_at >= 0.95 * JUDGE_EVERY * self._access.window:
            self._polled_at, work = context.now, self._round(self._current_access(), context)
            self._latest = asyncio.run_coroutine_threadsafe(work, self._loop).result()
        return self._latest

    def close(self) -> None:
        asyncio.run_coroutine_threadsafe(self._close(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)

    async def _close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._session.close()

    async def _round(self, access: Access, context: Context) -> Poll:
        if access.url != self._access.url:
            self._addressed_at = -inf
        self._access, window = access, access.window
        if not self._listing or self._listing.done():
            self._listing = self._begin(self._list())
            await asyncio.wait([self._listing], timeout=_WAITED_FOR)
        trouble = self._problem  # as of now: the agents that it names later are not yet asked
        if self._listed_at > -inf:
            await self._ask_all(self._roster.due(time.monotonic(), window))
        nodes, standby = tuple(agent.node for agent in self._roster), self._standby
        since = standby.working_since(time.monotonic(), window) if access.notify else None
        fleet = Fleet(nodes, not trouble, standby.waits, since, standby.told)
        problem = trouble and f"Prometheus at {access.url}: {trouble}"
        return Poll(
            {"fleet": fleet},
            problem="; ".join(filter(None, [problem, access.problem])),
            unchecked=tuple(_unchecked(nodes)),
            position=position_of(self._roster, context.diagnosis.findings, standby.since),
            has_data=not trouble,
        )

    async def _list(self) -> None:
        """While Prometheus fails, the agents that it has named are still asked."""
        access, now = self._access, time.monotonic()
        server = Prometheus(self._session, access.url, access.prometheus)
        try:
            if not (listings := await server.listings()):
                raise Unanswered("it lists no agent")
            await self._find(server, listings, now)
            if access.notify and self._can_read():
                await self._standby.update(server, access.notify, now, access.window)
            for agent in self._roster.update(listings, self._addresses, now, access.window):
                self._allowance.forget(agent)
            self._problem, self._listed_at = "", now
        except Exception as error:  # nobody awaits this task
            self._problem = str(error) if isinstance(error, Unanswered) else internal_error(error)
            self._roster.interrupt()

    async def _find(self, server: Prometheus, listings: Sequence[Listing], now: float) -> None:
        """The list of targets is long, so it is read only when the agents have changed."""
        age = (now - self._addressed_at) / self._access.window
        targets = {listing.target for listing in listings}
        known = {agent.listing.target for agent in self._roster if agent.node.listed}
        changed = targets != known or not targets <= self._addresses.keys()
        if age >= AFTERMATH or (changed and age >= _NEW_ADDRESSES):
            addresses, self._addressed_at = await server.addresses(), now
            self._addresses = self._addresses if targets.isdisjoint(addresses) else addresses
        if targets.isdisjoint(self._addresses):  # as for a few seconds after its start
            raise Unanswered("none of its agents is among its targets, at /metrics")

    def _can_read(self) -> bool:
        """A hub that no agent answers has nothing to say, and leaves the messages to another."""
        return self._listed_at == -inf or any(not agent.node.problem for agent in self._roster)

    async def _ask_all(self, agents: Iterable[Agent]) -> None:
        """Waits only for those that are expected to answer, and not long for any."""
        turns, receiver = asyncio.Semaphore(_AT_ONCE), Receiver(self._known)

        async def in_turn(agent: Agent) -> None:
            async with turns:
                request = self._begin(self._ask(agent, receiver))
                await asyncio.wait([request], timeout=_TURN)
            await asyncio.wait([request], timeout=_WAITED_FOR - _TURN)

        begun = {agent: self._begin(in_turn(agent)) for agent in agents}
        await asyncio.gather(*(begun[a] for a in begun if a.listing.up and not a.node.problem))

    def _begin(self, work: Coroutine[None, None, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)  # the loop keeps no task alive
        task.add_done_callback(self._tasks.discard)
        return task

    async def _ask(self, agent: Agent, receiver: Receiver) -> None:
        access, target = self._access, agent.listing.target
        credentials, hint = access.agents, ""
        if credentials.authorization and target.job not in access.scrape_jobs:
            credentials = replace(credentials, authorization="")
            hint = "; it is sent no password, as its `job` is not in agents.scrape_jobs"
        try:
            if not (address := self._addresses.get(target)):
                hint = ""
                raise Unanswered("Prometheus does not say where it is")
            admit = partial(self._allowance.admit, agent)
            body = await get(self._session, address + ROUTE, credentials, _SECONDS, admit)
            agent.answered(receiver.received(body, agent.node.name, time.monotonic()))
            self._allowance.keep(agent)
        except Exception as error:  # whatever one agent does costs only its own node
            problem = str(error) if isinstance(error, Unanswered) else internal_error(error)
            agent.failed(problem + hint, not self._problem, access.window)
        finally:
            self._allowance.discard(agent)
            agent.busy = False


def _unchecked(nodes: Iterable[Node]) -> Iterable[Unchecked]:
    by_problem: dict[str, list[str]] = {}
    for node in nodes:
        problem = node.problem or ("" if node.report else "it has not answered yet")
        if problem and node.listed:
            has_room = problem in by_problem or len(by_problem) < _MOST_PROBLEMS
            by_problem.setdefault(problem if has_room else "other troubles", []).append(node.name)
    for problem, names in by_problem.items():
        yield Unchecked(f"node{'s' * (len(names) > 1)} {listed(names)}", problem)


def stale_fleet(last: Snapshot, _trouble: str) -> Readings:
    """No longer at work, so another hub takes over."""
    return {"fleet": replace(last.fleet or Fleet(), current=False, working_since=None)}
