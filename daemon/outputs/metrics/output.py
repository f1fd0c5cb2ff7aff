"""The output behind `/metrics`."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from prometheus_client import PROCESS_COLLECTOR
from prometheus_client.core import Metric as Family
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector

from gpuwhy.bounded import remember
from gpuwhy.daemon.outputs.metrics.catalogue import HTTP_REFUSED, all_series
from gpuwhy.daemon.outputs.metrics.dcgm import dcgm_families
from gpuwhy.daemon.outputs.metrics.metric import Series
from gpuwhy.daemon.outputs.report import hostname
from gpuwhy.daemon.outputs.state import State

Encoder = Callable[[Collector], bytes]
_MOST_FORMATS = 3  # a client can ask for any version
_END = b"# EOF\n"  # of an OpenMetrics body


@dataclass
class _Families(Collector):
    """As prometheus-client's encoders read them."""

    families: Iterable[Family]

    def collect(self) -> Iterable[Family]:
        return self.families


class _Format:
    """One content type. Most metrics are as at the last scrape, so their text is used again."""

    def __init__(self) -> None:
        self._texts: dict[str, tuple[Series, bytes]] = {}  # by metric

    def text(self, series: Series, encode: Encoder) -> bytes:
        known = self._texts.get(series.metric.name)
        if known is None or known[0] != series:
            text = encode(_Families([series.family()])) if series.samples else b""
            known = self._texts[series.metric.name] = series, text.removesuffix(_END)
        return known[1]


class MetricsOutput:
    """Renders the latest state on demand, at most once for each format."""

    _latest: tuple[State, dict[str, bytes]]  # with its bodies, by content type

    def __init__(self) -> None:
        self.refused: Counter[str] = Counter()  # by the HTTP server, by reason
        self._formats: dict[str, _Format] = {}

    def publish(self, state: State) -> None:
        self._latest = state, {}

    def render(self, accept: str = "") -> tuple[bytes, str]:
        """The body that suits this Accept header, and its content type."""
        (state, bodies), (encode, content_type) = self._latest, choose_encoder(accept)
        if content_type not in bodies:
            kept = self._formats.get(content_type) or _Format()
            remember(self._formats, content_type, kept, _MOST_FORMATS)
            own = (*all_series(state), HTTP_REFUSED.series((), [((), self.refused)]))
            # The library would add _total to a counter's name, so dcgm-exporter's go through it
            # without a type. The text format can say what they are; OpenMetrics can't.
            rest = encode(_Families(_others(state))).replace(b" untyped\n", b" counter\n")
            body = b"".join([*(kept.text(series, encode) for series in own), rest])
            remember(bodies, content_type, body, _MOST_FORMATS)
        return bodies[content_type], content_type


def _others(state: State) -> Iterator[Family]:
    """Those under other exporters' names."""
    yield from PROCESS_COLLECTOR.collect()
    if (dcgm := state.config.dcgm).enabled:
        totals = state.diagnosis.totals
        yield from dcgm_families(state.snapshot, totals, dcgm.host_label, hostname(state))
