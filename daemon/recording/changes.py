"""The model's types as JSON that holds only what differs from the value before.

An object lists the fields that changed; where there was nothing before, those that differ from
their defaults. A list has an entry for each item, compared with the earlier item in its place.
A mapping is written whole, except that a list of objects in it is compared with the earlier one.
"""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from gpuwhy.daemon.recording.fields import KEPT_FIELDS
from gpuwhy.decoding import defaults
from gpuwhy.model.gpus import Health

_SAME: Any = object()
_SCALARS = frozenset({int, str, bool, type(None)})


def changes(new: object, old: object = None) -> Any:
    """`new` is a dataclass; `old` is one of its type, or None."""
    found = _fields(new, old)
    return {} if found is _SAME else found


def _fields(new: object, old: object) -> Any:
    kind: type = type(new)
    found, comparable, initial = {}, type(old) is kind, defaults(kind)
    for name in KEPT_FIELDS[kind.__name__]:
        value, before = getattr(new, name), getattr(old, name) if comparable else initial[name]
        if value is not before and (change := _value(value, before)) is not _SAME:
            found[name] = change
    # Rules count each read of the slow tier, also one that says the same as the last.
    return found if found or not comparable or isinstance(new, Health) else _SAME


def _value(new: Any, old: Any) -> Any:
    if type(new) in _SCALARS:
        return _SAME if new == old else new
    if isinstance(new, float):
        return _SAME if new == old else _number(new)
    if isinstance(new, tuple) and new and dataclasses.is_dataclass(new[0]):
        return _items(new, old if isinstance(old, tuple) else ())
    if dataclasses.is_dataclass(new):
        return _fields(new, old)
    if new == old:
        return _SAME
    if isinstance(new, Mapping):
        before = old if isinstance(old, Mapping) else {}
        return {key: _entry(item, before.get(key)) for key, item in new.items()}
    return sorted(new, key=str) if isinstance(new, frozenset) else list(new)


def _entry(new: Any, old: Any) -> Any:
    if isinstance(new, tuple) and new and dataclasses.is_dataclass(new[0]):
        found = _items(new, old or ())
        return [{}] * len(new) if found is _SAME else found
    return _value(new, _SAME)


def _items(new: tuple[Any, ...], old: tuple[Any, ...]) -> Any:
    before = old + (None,) * (len(new) - len(old))
    found = [_SAME if a is b else _fields(a, b) for a, b in zip(new, before, strict=False)]
    if len(new) == len(old) and all(item is _SAME for item in found):
        return _SAME
    return [{} if item is _SAME else item for item in found]


def _number(value: float) -> float | None:
    if not math.isfinite(value):
        return None
    return int(value) if value.is_integer() else value
