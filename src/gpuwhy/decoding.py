"""Dataclasses to JSON and back. Nobody vouches for the JSON, so the annotations check it."""

import dataclasses
import math
import sys
import types
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from gpuwhy.model.gpus import Health

Model = TypeVar("Model")
Decoder = Callable[[Any, Any], Any]  # from the JSON and the value before

_MOST_ITEMS = 65536
_LONGEST_TEXT = 4096
_LARGEST = 2**64
_SMALLEST = 1e-30  # anything less is zero, so that no quotient overflows
# Where a rule's work grows with a value, or it must make a date.
_MOST_ITEMS_OF = {
    **dict.fromkeys(("Snapshot.gpus", "Worker.gpus", "Card.peers", "Health.links"), 256),
    **dict.fromkeys(("Snapshot.jobs", "Job.workers"), 4096),
}
_RANGE_OF = {
    "Job.world_size": (0, 10**7),
    "Snapshot.time": (-1e11, 1e11),
    "Snapshot.wall_time": (0, 1e11),
}


class Invalid(Exception):
    """JSON that does not fit the annotations. The message names the field."""

    def __init__(self, problem: str, *fields: str) -> None:
        self.problem, self.fields = problem, fields

    def __str__(self) -> str:
        return f"{'.'.join(self.fields) or 'it'} {self.problem}"


@cache
def defaults(kind: type) -> dict[str, Any]:
    """By field; `dataclasses.MISSING` where there is none."""
    return {
        f.name: f.default_factory() if callable(f.default_factory) else f.default
        for f in dataclasses.fields(kind)
    }


def encode(value: Any) -> Any:
    """Plain JSON with every field, which `decode` turns back into `value`."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Mapping):
        return {str(key): encode(item) for key, item in value.items()}
    if isinstance(value, tuple | list | frozenset):
        return [encode(item) for item in value]
    kind: type = type(value)
    return {name: encode(getattr(value, name)) for name in defaults(kind)}


def decode(
    kind: type[Model], change: object, old: Model | None = None, *, limited: bool = True
) -> Model:
    """Fields that `change` lacks are as in `old`, or at their default. Unknown ones are skipped.

    Without `limited`, for the agent's own files, texts, lists and floats may be of any size.
    """
    hint: type = kind
    decoded: Model = _decoder(hint, "", limited)(change, old)
    return decoded


@cache
def _decoder(hint: Any, name: str, limited: bool) -> Decoder:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, types.UnionType):
        (kind,) = (one for one in arguments if one is not types.NoneType)
        known = _decoder(kind, name, limited)
        return lambda given, old: None if given is None else known(given, old)
    if origin is Literal:
        return lambda given, _: _choice(given, arguments)
    if origin is tuple and arguments[-1] is not ...:
        return _row(tuple, [_decoder(one, "", limited) for one in arguments])
    if origin in (tuple, frozenset, list, Sequence):
        most = _MOST_ITEMS_OF.get(name, _MOST_ITEMS) if limited else sys.maxsize
        build = tuple if origin is Sequence else origin
        return _sequence(build, _decoder(arguments[0], "", limited), most)
    if origin in (Mapping, dict):
        key, item = (_decoder(one, "", limited) for one in arguments)
        return _mapping(arguments[0], item, key)
    if hint in (int, float):
        largest = _LARGEST if limited or hint is int else math.inf
        return _number(hint, *_RANGE_OF.get(name, (-largest, largest)))
    if hint is str:
        return _text(_LONGEST_TEXT if limited else sys.maxsize)
    if hint is Any:
        return lambda given, _: given
    if issubclass(hint, tuple):  # a NamedTuple
        items = [_decoder(one, "", limited) for one in get_type_hints(hint).values()]
        return _row(hint._make, items)
    return _switch if hint is bool else _dataclass(hint, limited)


def _row(build: Callable[[Any], Any], items: list[Decoder]) -> Decoder:
    def decode(given: Any, _: Any) -> Any:
        if not isinstance(given, list) or len(given) != len(items):
            raise Invalid(f"is not a list of {len(items)} items")
        return build(item(value, None) for item, value in zip(items, given, strict=True))

    return decode


def _dataclass(kind: type, limited: bool) -> Decoder:
    hints = get_type_hints(kind)
    decoders = {
        name: _decoder(hint, f"{kind.__name__}.{name}", limited) for name, hint in hints.items()
    }
    initial = defaults(kind)

    def decode(given: Any, old: Any) -> Any:
        if not isinstance(given, dict):
            raise Invalid("is not an object")
        comparable = isinstance(old, kind)
        if comparable and not given and kind is not Health:
            return old
        fields = {name: getattr(old, name) for name in initial} if comparable else dict(initial)
        for name, value in fields.items():
            try:
                if name in given:
                    fields[name] = decoders[name](given[name], value)
                elif value is dataclasses.MISSING:
                    raise Invalid("is missing")
            except Invalid as error:
                raise Invalid(error.problem, name, *error.fields) from None
        return kind(**fields)

    return decode


def _sequence(build: Callable[[Any], Any], item: Decoder, most: int) -> Decoder:
    def decode(given: Any, old: Any) -> Any:
        if not isinstance(given, list) or len(given) > most:
            raise Invalid(f"is not a list of at most {most} items")
        before = (old if isinstance(old, tuple) else ()) + (None,) * len(given)
        return build(map(item, given, before))

    return decode


def _mapping(key_type: type, item: Decoder, text_key: Decoder) -> Decoder:
    def key(text: str) -> object:
        if key_type is not int:
            return text_key(text, None)
        if not text.isdecimal() or len(text) > 18:
            raise Invalid("has a key that is not a number")
        return int(text)

    def decode(given: Any, _: Any) -> Any:
        if not isinstance(given, dict) or len(given) > _MOST_ITEMS:
            raise Invalid(f"is not an object of at most {_MOST_ITEMS} entries")
        return {key(name): item(value, None) for name, value in given.items()}

    return decode


def _number(kind: type, least: float, most: float) -> Decoder:
    def decode(given: Any, _: Any) -> Any:
        if type(given) not in (int, kind):
            raise Invalid("is not a whole number" if kind is int else "is not a number")
        if not least <= given <= most:
            raise Invalid("is out of range")
        return kind(given if abs(given) > _SMALLEST else 0)

    return decode


def _text(longest: int) -> Decoder:
    def decode(given: Any, _: Any) -> Any:
        if not isinstance(given, str) or len(given) > longest:
            raise Invalid(f"is not text of at most {longest} characters")
        return given

    return decode


def _switch(given: Any, _: Any) -> bool:
    if not isinstance(given, bool):
        raise Invalid("is not true or false")
    return given


def _choice(given: Any, choices: tuple[str, ...]) -> Any:
    if given not in choices:
        raise Invalid("has a value that this release does not know")
    return given
