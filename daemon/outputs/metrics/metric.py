"""A metric's definition, which is also how its values are read."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from gpuwhy.daemon.outputs.metrics.exposition import Family, joined_labels, kind_of

Subject = TypeVar("Subject")
Value = float | None


@dataclass(frozen=True)
class Metric(Generic[Subject]):
    name: str  # without the prefix; a counter's ends in _total
    help: str
    # A value; or, if there are `labels`, values by label value, or by a tuple of several.
    read: Callable[[Subject], Value | Mapping[Any, Value]]
    labels: tuple[str, ...] = ()

    @property
    def full_name(self) -> str:
        return f"gpuwhy_{self.name}"

    def family(self, subjects: Iterable[tuple[str, Subject]]) -> Family:
        """The series of each subject, which comes with the labels that identify it."""
        family = Family(self.full_name, kind_of(self.name), self.help)
        for identity, subject in subjects:
            values = self.read(subject)
            if isinstance(values, int | float):
                family.add(identity, values)
            elif values:
                family.samples += [
                    (joined_labels(identity, self.labels, key), value)
                    for key, value in values.items()
                    if value is not None
                ]
        return family
