"""The catalogue's metrics of the hub. `agent` is the `instance` of the agent that one is about."""

from collections import Counter
from collections.abc import Iterator

from gpuwhy import __version__
from gpuwhy.daemon.config.destinations import fingerprint
from gpuwhy.daemon.outputs.metrics.metric import Metric, Value
from gpuwhy.daemon.outputs.metrics.node import MAX_CULPRITS
from gpuwhy.daemon.outputs.state import State
from gpuwhy.model.findings import WHOLE_JOB, Culprit, Finding
from gpuwhy.model.fleet import Node
from gpuwhy.text import printable


def _nodes(state: State) -> tuple[Node, ...]:
    return state.snapshot.fleet.nodes if state.snapshot.fleet else ()


def _verdicts(state: State) -> Iterator[Finding]:
    return (f for f in state.diagnosis.findings if f.variant == WHOLE_JOB and not f.muted_until)


def _active(state: State) -> dict[tuple[str | int | None, ...], Value]:
    """A verdict that blames no node still has an agent, from which its alert takes its labels."""
    agents = {node.name: node.instance for node in _nodes(state)}
    any_of = {job_id: node.instance for node in _nodes(state)[::-1] for job_id in node.job_ids}
    any_of |= {job_id: instance for instance, job_id in sorted(state.diagnosis.judged)[::-1]}
    series: dict[tuple[str | int | None, ...], Value] = {}
    for f in _verdicts(state):
        for c in _spread(f):
            node = (c.node or f.node) if f.node else ""
            agent, scope = (
                (agents[node], "node") if node in agents else (any_of.get(f.job_id), "job")
            )
            series[
                f.code, f.severity, f.job_id, c.gpu, c.rank, f.cause, node, agent, scope, f.id
            ] = 1
    return series


def _spread(finding: Finding) -> list[Culprit]:
    """The first few culprits, and one on each silent node, whose own alert it then inhibits."""
    culprits = [c for c in finding.culprits if finding.node or (c.gpu is None and not c.node)]
    on_each = {c.node: c for c in culprits if finding.code == "node_silent"}
    return [*culprits[:MAX_CULPRITS], *on_each.values()] or [Culprit()]


def _agents(state: State) -> dict[str, Value]:
    counts = Counter(
        "silent" if node.silent_since is not None else "unread" if node.problem else "read"
        for node in _nodes(state)
        if node.listed
    )
    return {name: counts[name] for name in ("read", "unread", "silent")}


def _working_since(state: State) -> float | None:
    return state.snapshot.fleet.working_since if state.snapshot.fleet else None


def _place(state: State) -> dict[str, Value]:
    """None while it fails to send, so that another hub takes over."""
    return {fingerprint(state.config.notify): None if state.cannot_send else _working_since(state)}


def _sent(state: State) -> dict[tuple[str, str], Value]:
    notify = fingerprint(state.config.notify)
    return {(notify, message): _working_since(state) for message in state.sent}


HUB: tuple[Metric[State], ...] = (
    Metric("hub_info", "The hub's version. Always 1.", lambda _: {__version__: 1}, ("version",)),
    Metric(
        "hub_agents",
        "Agents that Prometheus lists: read, unread (only the hub gets no answer) or silent.",
        _agents,
        ("state",),
    ),
    Metric(
        "hub_working_since_seconds",
        "Unix time. Of hubs with the same `notify`, the one that has been at work longest sends.",
        _place,
        ("notify",),
    ),
    Metric(
        "hub_sent",
        "A message that another hub need not send. The value is that same time.",
        _sent,
        ("notify", "message"),
    ),
    Metric(
        "hub_judged",
        "The hub, not this agent, alerts on this job's hangs, deaths and slowdowns. Always 1.",
        lambda state: dict.fromkeys(state.diagnosis.judged, 1),
        ("agent", "job_id"),
    ),
    Metric(
        "hub_finding_active",
        "Its verdict on a job that spans nodes, as `gpuwhy_finding_active`, unless it is muted. "
        "`node` is the culprit's; if there is none, `scope` is job and not node. Always 1.",
        _active,
        ("code", "severity", "job_id", "gpu", "rank", "cause", "node", "agent", "scope", "id"),
    ),
    Metric(
        "hub_finding_info",
        "A verdict's id, which `/#ID` opens on the hub's page, and its line of code. Always 1.",
        lambda state: {
            (f.code, f.job_id, f.id, f.location and printable(f.location.place, 100)): 1
            for f in _verdicts(state)
        },
        ("code", "job_id", "id", "location"),
    ),
)
