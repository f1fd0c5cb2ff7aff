"""What the hub asks Prometheus: which agents there are, where, and what has changed on them."""

import asyncio
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import urlencode

import aiohttp
import msgspec

from gpuwhy.collectors.agents.http import Credentials, Unanswered, decoded, get
from gpuwhy.text import byte_size, printable

ENDED, RUNS, STALLED = range(3)
MOST_AGENTS = 16384
_SECONDS, _MOST_BYTES = 10, 64 << 20
_MOST_OBJECTS = 500_000  # an empty one takes far more room in memory than in an answer
_MOST_JOBS = 4096  # of one agent
# The shipped rule remembers an agent that has been down for longer.
_AGENTS = """max by (cluster, node, job, instance) (up and on (job, instance) (
    last_over_time(gpuwhy_build_info[10m]) or instance:gpuwhy_agent:down
))"""
_JOBS = """max by (cluster, job, instance, job_id) (
    gpuwhy_job_running + gpuwhy_job_stalled
    or gpuwhy_job_running
    or (last_over_time(gpuwhy_job_running[10m]) and on (job, instance) up == 0)
)"""
_FINDINGS = "group by (cluster, job, instance, id, severity, cause, rank) (gpuwhy_finding_id_info)"
_STATES = {"1": RUNS, "2": STALLED}
_HOST_NAME = re.compile(r"([a-zA-Z][^:]*):[0-9]+")  # as the alert rules read it
_PAGE = re.compile(r"(https?://[^/?#@]+(?:/[^?#]*)?)/metrics(?:\?.*)?")


class Target(NamedTuple):
    """Its labels. Another exporter on the same machine may well have the same `instance`."""

    cluster: str
    job: str
    instance: str


class Labels(msgspec.Struct, gc=False):
    """Those that the hub reads."""

    cluster: str = ""
    job: str = ""
    instance: str = ""
    node: str = ""
    job_id: str = ""
    id: str = ""
    severity: str = ""
    cause: str = ""
    rank: str = ""
    notify: str = ""
    message: str = ""

    @property
    def target(self) -> Target:
        return Target(self.cluster, self.job, self.instance)


class Sample(msgspec.Struct, gc=False):
    """One series, now."""

    metric: Labels
    value: tuple[float, str]  # with the time, by Prometheus's clock


class _Scraped(msgspec.Struct, rename="camel", gc=False):
    labels: Labels
    scrape_url: str


class _Data(msgspec.Struct, rename="camel"):
    result: list[Sample] = []
    active_targets: list[_Scraped] = []


class _Answer(msgspec.Struct):
    data: _Data


@dataclass
class Listing:
    """One agent, as of its last scrape."""

    name: str
    target: Target
    up: bool
    labelled: bool = False  # `name` is its `node` label, which outlasts a pod's address
    jobs: dict[str, int] = field(default_factory=dict)  # ENDED, RUNS or STALLED, by id
    findings: set[tuple[str, ...]] = field(default_factory=set)  # each begins with its id
    ambiguous: bool = False  # another agent has that name

    @property
    def own_name(self) -> str:
        """The hub knows a node by this alone, so no two agents have the same."""
        if not self.ambiguous:
            return self.name
        cluster, _, instance = self.target
        name = self.name if self.labelled else instance
        return printable(f"{cluster}/{name}" if cluster else name)

    @property
    def key(self) -> tuple[str, str]:
        return self.target.cluster, self.name if self.labelled else self.target.instance


@dataclass(frozen=True)
class Prometheus:
    """Its HTTP API. Each request may raise `Unanswered`."""

    session: aiohttp.ClientSession
    url: str
    credentials: Credentials

    async def query(self, expression: str) -> list[Sample]:
        return (await self._ask("query", query=expression)).result

    async def listings(self) -> list[Listing]:
        """One for each agent, even if it is scraped twice, or its old pod is still listed."""
        agents, jobs, findings = await asyncio.gather(*map(self.query, (_AGENTS, _JOBS, _FINDINGS)))
        if len(agents) > MOST_AGENTS:
            raise Unanswered(f"it lists more agents than the limit of {MOST_AGENTS}")
        found = {sample.metric.target: _listing(sample) for sample in agents}
        for sample in jobs:
            if (listing := found.get(sample.metric.target)) and len(listing.jobs) < _MOST_JOBS:
                listing.jobs[printable(sample.metric.job_id)] = _STATES.get(sample.value[1], ENDED)
        for labels in (sample.metric for sample in findings):
            if listing := found.get(labels.target):
                listing.findings.add((labels.id, labels.severity, labels.cause, labels.rank))
        best_last = sorted(found.values(), key=lambda one: (one.up, bool(one.jobs), one.target))
        listings = list({listing.key: listing for listing in best_last}.values())
        names = Counter(listing.name for listing in listings)
        for listing in listings:
            listing.ambiguous = names[listing.name] > 1
        return listings

    async def addresses(self) -> Mapping[Target, str]:
        """The URL above each target's `/metrics`. Its `instance` may have been relabelled."""
        targets = (await self._ask("targets", state="active")).active_targets
        pages = ((one.labels.target, _PAGE.fullmatch(one.scrape_url)) for one in targets)
        return {target: page[1] for target, page in pages if page}

    async def _ask(self, route: str, **query: str) -> _Data:
        size = objects = 0

        def admit(piece: bytes) -> None:
            nonlocal size, objects
            size, objects = size + len(piece), objects + piece.count(b"{")
            if size > _MOST_BYTES or objects > _MOST_OBJECTS:
                limits = f"{byte_size(_MOST_BYTES)} or {_MOST_OBJECTS:,} objects"
                raise Unanswered(f"its answer is larger than {limits}")

        url = f"{self.url}/api/v1/{route}?{urlencode(query)}"
        body = await get(self.session, url, self.credentials, _SECONDS, admit)
        return decoded(body, _Answer).data


def _listing(sample: Sample) -> Listing:
    labels = sample.metric
    host = _HOST_NAME.fullmatch(labels.instance)
    name = printable(labels.node or (host[1] if host else labels.instance))
    return Listing(name, labels.target, sample.value[1] == "1", bool(labels.node))
