"""Dataclasses to JSON and back. The JSON may be damaged or hostile, so it is checked.

msgspec checks it against the annotations, which also hold any one field's limit. This module adds
the limits that all values share, and applies a recording's line, which holds only what changed.
"""

import dataclasses
import json
import math
import re
from functools import cache
from typing import Any, TypedDict, TypeVar, get_type_hints

import msgspec

from gpuwhy.model.gpus import Health
from gpuwhy.text import printable

Model = TypeVar("Model")

_LONGEST: dict[type, int] = {str: 4096, list: 65536, dict: 65536}
_LARGEST = 2.0**64
_SMALLEST = 1e-30  # anything less is zero, so that no quotient overflows


class Invalid(Exception):
    """JSON that does not fit the annotations. The message names the field."""

    def __init__(self, problem: str, *fields: str) -> None:
        self.problem, self.fields = problem, fields

    def __str__(self) -> str:
        return f"{printable('.'.join(self.fields), 100) or 'it'} {printable(self.problem, 200)}"

    def within(self, field: str) -> "Invalid":
        return Invalid(self.problem, field, *self.fields)


@cache
def defaults(kind: type) -> dict[str, Any]:
    """By field; `dataclasses.MISSING` where there is none."""
    return {
        f.name: f.default_factory() if callable(f.default_factory) else f.default
        for f in dataclasses.fields(kind)
    }


def encode(value: Any) -> Any:
    """Plain JSON with every field, which `decode` turns back into `value`."""
    # Not msgspec's own JSON, which refuses a file name that is not UTF-8, and writes NaN as null.
    return json.loads(json.dumps(msgspec.to_builtins(value)))


def decode(
    kind: type[Model], change: object, old: Model | None = None, *, limited: bool = True
) -> Model:
    """Fields that `change` lacks are as in `old`, or at their default. Unknown ones are skipped.

    Without `limited`, for the agent's own files, texts, lists and floats may be of any size.
    """
    try:
        decoded: Model = _convert(_patched(old, _bounded(change, limited)), kind)
    except RecursionError:
        raise Invalid("is nested too deeply") from None
    return decoded


def _bounded(given: Any, limited: bool) -> Any:
    """A copy with tiny numbers as zero. Raises `Invalid` for NaN, and for what is too large."""
    kind = type(given)
    if kind is int or kind is float:
        size = abs(given)
        if not size <= (_LARGEST if limited or kind is int else math.inf):
            raise Invalid("is out of range")
        return 0.0 if kind is float and size <= _SMALLEST else given
    if limited and kind in _LONGEST and len(given) > _LONGEST[kind]:
        raise Invalid(f"is longer than {_LONGEST[kind]}")
    if kind is list:
        return [_bounded(item, limited) for item in given]
    if kind is not dict:
        return given
    fields = {}
    for name, value in given.items():
        try:
            if limited and len(name) > _LONGEST[str]:
                raise Invalid("is too long a name")
            fields[name] = _bounded(value, limited)
        except Invalid as error:
            raise error.within(name) from None
    return fields


def _patched(old: Any, change: Any) -> Any:
    """`change`, in which each object that has a counterpart in `old` has been applied to it.

    What did not change stays the same object, which keeps a long recording small in memory.
    """
    if isinstance(change, list) and isinstance(old, tuple):
        return [*map(_patched, old, change), *change[len(old) :]]
    kind: type = type(old)
    if not (isinstance(change, dict) and dataclasses.is_dataclass(kind)):
        return change
    if not change and kind is not Health:  # rules count each new `Health` as one more reading
        return old
    for name, value in change.items():
        if type(value) in (dict, list) and name in defaults(kind):
            try:
                change[name] = _patched(getattr(old, name), value)
            except Invalid as error:
                raise error.within(name) from None
    new = _convert(change, _changes_to(kind))
    return kind(*[new[name] if name in new else getattr(old, name) for name in defaults(kind)])


@cache
def _changes_to(kind: type) -> Any:
    """The type of an object with any of the dataclass's fields."""
    hints = get_type_hints(kind, include_extras=True)
    return TypedDict(kind.__name__, hints, total=False)  # type: ignore[operator]


def _convert(given: object, kind: Any) -> Any:
    try:
        return msgspec.convert(given, kind, str_keys=True)
    except ValueError as error:  # also for a name that is not Unicode
        problem, _, path = str(error).partition(" - at ")
        fields = re.findall(r"\.(\w+)", path)
        raise Invalid(f"is not valid: {problem[:1].lower()}{problem[1:]}", *fields) from None
