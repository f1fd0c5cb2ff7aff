"""Prometheus's text format.

A node serves well over a thousand series whose labels never change, so labels are rendered once
and cached. The general client library escapes each of them again at every scrape.
"""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from functools import cache
from typing import Literal

from gpuwhy.text import printable

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
Kind = Literal["gauge", "counter"]


@dataclass(slots=True)
class Family:
    name: str
    kind: Kind
    help: str
    samples: list[tuple[str, float]] = field(default_factory=list)

    def add(self, labels: str, value: float | None) -> None:
        """Add a series, unless its value is unknown. `labels` comes from `label_text`."""
        if value is not None:
            self.samples.append((labels, value))


def kind_of(name: str) -> Kind:
    return "counter" if name.endswith("_total") else "gauge"


@cache
def label_text(**labels: str | int | None) -> str:
    """`gpu="0",uuid="…"`. Two such texts can be joined with a comma."""
    return ",".join(f'{name}="{_escaped(value)}"' for name, value in labels.items())


@cache
def joined_labels(identity: str, names: tuple[str, ...], key: Hashable) -> str:
    """`identity`, then `names` with their values: `key`, which is a tuple if there are several."""
    values = key if isinstance(key, tuple) else (key,)
    own = label_text.__wrapped__(**dict(zip(names, values, strict=True)))
    return f"{identity},{own}" if identity else own


def _escaped(value: str | int | None) -> str:
    text = "" if value is None else printable(str(value))
    return text.replace("\\", "\\\\").replace('"', '\\"')


def render(families: Iterable[Family]) -> bytes:
    lines: list[str] = []
    for family in families:
        if family.samples:
            name = family.name
            lines.append(f"# HELP {name} {family.help}\n# TYPE {name} {family.kind}\n")
            # Adding 0 turns a bool into a number.
            lines += [
                f"{name}{{{labels}}} {value + 0}\n" if labels else f"{name} {value + 0}\n"
                for labels, value in family.samples
            ]
    for cached in (label_text, joined_labels):
        if cached.cache_info().currsize > 1.25 * len(lines):  # jobs come and go
            cached.cache_clear()
    return "".join(lines).encode()
