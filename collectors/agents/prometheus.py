"""What the hub asks Prometheus: which agents there are, and what has changed on them."""

import asyncio
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import urlencode

import aiohttp
import msgspec

from gpuwhy.collectors.agents.http import get

ENDED, RUNS, STALLED = range(3)
_SECONDS, _MOST_BYTES = 10, 64 << 20
# The shipped rule remembers an agent that has been down for longer.
_AGENTS = """max by (cluster, node, instance) (up and on (job, instance) (
    last_over_time(gpuwhy_build_info[10m]) or instance:gpuwhy_agent:down
))"""
_JOBS = """max by (instance, job_id) (
    gpuwhy_job_running + gpuwhy_job_stalled
    or (last_over_time(gpuwhy_job_running[10m]) and on (job, instance) up == 0)
)"""
_FINDINGS = "group by (instance, id, severity, cause, rank) (gpuwhy_finding_id_info)"
_HOST_NAME = re.compile(r"([a-zA-Z][^:]*):[0-9]+")  # as the alert rules read it


class _Sample(msgspec.Struct):
    metric: dict[str, str]
    value: tuple[float, str]


class _Target(msgspec.Struct, rename="camel"):
    labels: dict[str, str]
    scrape_url: str


class _Data(msgspec.Struct, rename="camel"):
    result: list[_Sample] = []
    active_targets: list[_Target] = []


class _Answer(msgspec.Struct):
    data: _Data


@dataclass
class Listing:
    """One agent, as of its last scrape."""

    name: str
    cluster: str
    up: bool
    jobs: dict[str, int] = field(default_factory=dict)  # ENDED, RUNS or STALLED, by id
    findings: set[tuple[str, ...]] = field(default_factory=set)


async def listings(session: aiohttp.ClientSession, url: str) -> dict[str, Listing]:
    """By instance."""
    asked = (_ask(session, url, "query", query=query) for query in (_AGENTS, _JOBS, _FINDINGS))
    agents, jobs, findings = await asyncio.gather(*asked)
    found = {}
    for sample in agents.result:
        instance, up = sample.metric.get("instance", ""), sample.value[1] == "1"
        host = _HOST_NAME.fullmatch(instance)
        name = sample.metric.get("node") or (host[1] if host else instance)
        if up or instance not in found:
            found[instance] = Listing(name, sample.metric.get("cluster", ""), up)
    for sample in jobs.result:
        if listing := found.get(sample.metric.get("instance", "")):
            listing.jobs[sample.metric.get("job_id", "")] = _STATES.get(sample.value[1], ENDED)
    for sample in findings.result:
        if listing := found.get(sample.metric.get("instance", "")):
            listing.findings.add(tuple(sample.metric.values()))
    return found


async def addresses(session: aiohttp.ClientSession, url: str) -> Mapping[str, str]:
    """By instance, which may have been relabelled: the URL above the target's `/metrics`."""
    targets = (await _ask(session, url, "targets", state="active")).active_targets
    pages = ((one.labels.get("instance", ""), one.scrape_url.partition("?")[0]) for one in targets)
    return {name: url.removesuffix("/metrics") for name, url in pages if url.endswith("/metrics")}


async def _ask(session: aiohttp.ClientSession, url: str, route: str, **query: str) -> _Data:
    address = f"{url}/api/v1/{route}?{urlencode(query)}"
    return (await get(session, address, _Answer, _SECONDS, _MOST_BYTES)).data


_STATES = {"1": RUNS, "2": STALLED}
