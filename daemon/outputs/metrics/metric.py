"""A metric's definition, which is also how its values are read."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Generic, TypeVar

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

    def family(
        self, identity: Sequence[str], subjects: Iterable[tuple[LabelValues, Subject]]
    ) -> Family:
        """The series of each subject, which comes with its values for the `identity` labels."""
        build = CounterMetricFamily if self.kind == "counter" else GaugeMetricFamily
        family = build(self.full_name, self.help, labels=(*identity, *self.labels))
        for own, subject in subjects:
            values = self.read(subject)
            if isinstance(values, int | float):
                family.add_metric(own, values)
            elif values:
                for key, value in values.items():
                    if value is not None:
                        family.add_metric(own + label_values(key), value)
        return family


@lru_cache(maxsize=1024)  # the same few come up for every GPU, at every scrape
def label_values(key: Hashable) -> LabelValues:
    """One value or a tuple of them, as text that is safe to encode. `None` is empty."""
    values = key if isinstance(key, tuple) else (key,)
    return tuple("" if value is None else printable(str(value)) for value in values)
