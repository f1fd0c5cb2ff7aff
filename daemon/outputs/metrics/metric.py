"""A metric's definition, which is also how its values are read."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Generic, NamedTuple, TypeVar

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.core import Metric as Family

from gpuwhy.text import printable

Subject = TypeVar("Subject")
Value = float | None
LabelValues = tuple[str, ...]


@dataclass(frozen=True)
class Metric(Generic[Subject]):
    """One entry of the catalogue. A value that is unknown, `None`, gives no series."""

    name: str  # without the prefix; a counter's ends in _total
    help: str
    # A value; or, if there are `labels`, values by label value, or by a tuple of several.
    read: Callable[[Subject], Value | Mapping[Any, Value]]
    labels: tuple[str, ...] = ()

    @property
    def full_name(self) -> str:
        return f"gpuwhy_{self.name}"

    @property
    def kind(self) -> str:
        return "counter" if self.name.endswith("_total") else "gauge"

    def series(
        self, identity: tuple[str, ...], subjects: Iterable[tuple[LabelValues, Subject]]
    ) -> "Series":
        """Of each subject, which comes with its values for the `identity` labels."""
        samples: list[tuple[LabelValues, float]] = []
        for own, subject in subjects:
            values = self.read(subject)
            if isinstance(values, (int, float)):
                samples.append((own, values))
            elif values:
                samples += [(own + label_values(k), v) for k, v in values.items() if v is not None]
        return Series(self, identity, samples)


class Series(NamedTuple):
    """One metric's values, in a form that is cheap to compare with the last scrape's."""

    metric: Metric[Any]
    identity: tuple[str, ...]
    samples: list[tuple[LabelValues, float]]

    def family(self) -> Family:
        metric = self.metric
        build = CounterMetricFamily if metric.kind == "counter" else GaugeMetricFamily
        family = build(metric.full_name, metric.help, labels=(*self.identity, *metric.labels))
        for labels, value in self.samples:
            family.add_metric(labels, value)
        return family


@lru_cache(maxsize=1024)  # the same few come up for every GPU, at every scrape
def label_values(key: Hashable) -> LabelValues:
    """One value or a tuple of them, as text that is safe to encode. `None` is empty."""
    values = key if isinstance(key, tuple) else (key,)
    return tuple("" if value is None else printable(str(value)) for value in values)
