"""Every metric. `/metrics` and the reference in the docs both come from here."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from gpuwhy.daemon.outputs.metrics import gpus, hub, jobs, mig, network, node, profiles
from gpuwhy.daemon.outputs.metrics.metric import LabelValues, Metric, Series, label_values
from gpuwhy.daemon.outputs.state import State
from gpuwhy.model.gpus import Counters, Health, Reading


class Group(NamedTuple):
    """Metrics about one kind of subject, and one section of the reference."""

    title: str
    identity: tuple[str, ...]  # the labels that all its series carry
    metrics: Sequence[Metric[Any]]
    subjects: Callable[[State], Iterable[tuple[LabelValues, object]]] | None = None  # if only some


_GPU, _JOB = ("gpu", "uuid"), ("job_id",)
_PORT = ("device", "port")
GROUPS = (
    Group("GPU", _GPU, gpus.BASICS),
    Group("Power, clocks and throttling", _GPU, gpus.POWER),
    Group("Links", _GPU, gpus.LINKS),
    Group("Faults", _GPU, gpus.FAULTS),
    Group("MIG instances", mig.IDENTITY, mig.INSTANCES),
    Group("Network ports", _PORT, network.PORTS),
    Group("Jobs", _JOB, jobs.JOBS),
    Group("Where a job's step goes", _JOB, profiles.PROFILES, profiles.subjects),
    Group("Stalls", (), node.STALLS),
    Group("Findings", (), node.FINDINGS),
    Group("Agent", (), node.AGENT),
)
# Its series have names of their own, so that no sum over the agents counts a finding twice.
HUB = Group("Hub", (), hub.HUB)
_ALSO_OF_THE_HUB = ("web_info", "collector_", "notifications_", "output_")
HTTP_REFUSED: Metric[Mapping[str, int]] = Metric(
    "http_refused_total", "Connections and requests that were refused.", dict, ("reason",)
)


def all_series(state: State) -> Iterator[Series]:
    if state.snapshot.fleet:
        shared = (metric for metric in node.AGENT if metric.name.startswith(_ALSO_OF_THE_HUB))
        yield from (metric.series((), [((), state)]) for metric in (*HUB.metrics, *shared))
        return
    subjects: dict[tuple[str, ...], Sequence[tuple[LabelValues, object]]] = {
        _GPU: list(_gpus(state)),
        mig.IDENTITY: list(mig.subjects(state.snapshot)),
        _PORT: [(label_values((p.device, p.number)), p) for p in state.snapshot.ports],
        _JOB: [(label_values(status.job.job_id), status) for status in state.diagnosis.jobs],
        (): [((), state)],
    }
    for group in GROUPS:
        own = list(group.subjects(state)) if group.subjects else subjects[group.identity]
        yield from (metric.series(group.identity, own) for metric in group.metrics)


def _gpus(state: State) -> Iterator[tuple[LabelValues, gpus.GpuValues]]:
    snapshot, totals = state.snapshot, state.diagnosis.totals
    for gpu in snapshot.gpus:
        uuid, up = gpu.card.uuid, gpu.reading is not None
        yield (
            label_values((gpu.card.index, uuid)),
            gpus.GpuValues(
                gpu.card,
                None if snapshot.driver.state == "released" else up,
                gpu.reading or Reading(),
                (up and gpu.health) or Health(),
                (up and snapshot.counters.get(uuid)) or Counters(),
                {xid: count for (owner, xid), count in totals.xids.items() if owner == uuid},
                totals.last_xid.get(uuid),
            ),
        )
