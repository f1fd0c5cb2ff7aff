"""What agents tell the hub, and what Prometheus tells it of them."""

from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from gpuwhy.model.findings import Finding, JobStatus
from gpuwhy.model.jobs import UnusedGpu

ROUTE = "/api/v1/node"
FORMAT = 1  # a new field with a default needs no new one; a changed meaning does


@dataclass(frozen=True, slots=True)
class NodeGpu:
    """One of a node's GPUs."""

    index: int
    uuid: str
    model: str


@dataclass(frozen=True, slots=True)
class NodeReport:
    """An agent's answer. Its other times count only against its own, so no clocks must agree."""

    format: int
    time: Annotated[float, Meta(ge=-1e11, le=1e11)]  # monotonic
    jobs: Annotated[tuple[JobStatus, ...], Meta(max_length=4096)] = ()
    findings: Annotated[tuple[Finding, ...], Meta(max_length=1024)] = ()
    gpus: Annotated[tuple[NodeGpu, ...], Meta(max_length=256)] = ()
    warming_up: bool = False
    in_full: bool = False  # with every job's stacks, as for an operator
    unused: Annotated[tuple[UnusedGpu, ...], Meta(max_length=256)] = ()


@dataclass(frozen=True, slots=True)
class Node:
    """An agent that Prometheus knows."""

    name: str  # its `node` label; or else its host's name, or its address and port
    instance: str  # its label in Prometheus
    cluster: str = ""
    job_ids: tuple[str, ...] = ()  # that Prometheus last saw running there
    report: NodeReport | None = None  # the latest, with this name and the hub's clock in it
    heard_at: float | None = None  # monotonic: when that came
    problem: str = ""  # why the hub's latest request failed
    silent_since: float | None = None  # monotonic: since when Prometheus gets no answer either
    listed: bool = True  # False for a while after Prometheus has dropped it


@dataclass(frozen=True, slots=True)
class Fleet:
    """Every agent, as the hub last heard of it."""

    nodes: Annotated[tuple[Node, ...], Meta(max_length=65536)] = ()
    current: bool = False  # Prometheus has answered of late, so nothing that needs a look is missed
    standby: bool = False  # an older hub is at work, and sends the messages
    working_since: float | None = None  # Unix time: its age among hubs, while it could send
    told: frozenset[str] = frozenset()  # the fingerprints of what other hubs have sent


@dataclass(frozen=True)
class SavedNode:
    """A node in trouble, as a restarted hub knows it before it has answered."""

    name: str
    target: tuple[str, str, str]  # its `cluster`, `job` and `instance` in Prometheus
    labelled: bool  # with `node`
    job_ids: tuple[str, ...]
    silent_since: int | None  # Unix time, as the hub may come back on another machine
    ambiguous: bool = False  # another agent has its name


@dataclass(frozen=True)
class FleetPosition:
    """The hub's part of its checkpoint."""

    nodes: tuple[SavedNode, ...] = ()
    working_since: float | None = None  # as in `Fleet`
