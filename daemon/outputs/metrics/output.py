"""The output behind `/metrics`."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from prometheus_client import PROCESS_COLLECTOR
from prometheus_client.core import Metric as Family
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector

from gpuwhy.daemon.outputs.metrics.catalogue import HTTP_REFUSED, families
from gpuwhy.daemon.outputs.metrics.dcgm import dcgm_families
from gpuwhy.daemon.outputs.report import hostname
from gpuwhy.daemon.outputs.state import State


@dataclass
class _StateCollector(Collector):
    """One state, as prometheus-client reads it."""

    state: State
    refused: Mapping[str, int]
    rendered: dict[str, bytes] = field(default_factory=dict)  # by content type

    def collect(self) -> Iterator[Family]:
        state, dcgm = self.state, self.state.config.dcgm
        yield from families(state)
        if self.refused:
            yield HTTP_REFUSED.family((), [((), self.refused)])
        yield from PROCESS_COLLECTOR.collect()
        if dcgm.enabled:
            totals = state.diagnosis.totals
            yield from dcgm_families(state.snapshot, totals, dcgm.host_label, hostname(state))


class MetricsOutput:
    """Renders the latest state on demand, at most once for each format."""

    _latest: _StateCollector

    def __init__(self) -> None:
        self.refused: Counter[str] = Counter()  # by the HTTP server, by reason

    def publish(self, state: State) -> None:
        self._latest = _StateCollector(state, self.refused)

    def render(self, accept: str = "") -> tuple[bytes, str]:
        """The body that suits this Accept header, and its content type."""
        latest, (encode, content_type) = self._latest, choose_encoder(accept)
        if content_type not in latest.rendered:
            # The library would add _total to a counter's name, so dcgm-exporter's go through it
            # without a type. The text format can say what they are; OpenMetrics can't.
            latest.rendered[content_type] = encode(latest).replace(b" untyped\n", b" counter\n")
        return latest.rendered[content_type], content_type
