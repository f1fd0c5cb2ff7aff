"""Dataclasses to JSON and back. Nobody vouches for the JSON, so the annotations check it."""

import dataclasses
import math
import sys
import types
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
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
        problem = "has a value that this release does not know"
        return partial(_plain, lambda it: it in arguments, problem)
    if origin is tuple and arguments[-1] is not ...:
        return partial(_row, tuple, [_decoder(one, "", limited) for one in arguments])
    if origin in (tuple, frozenset, list, Sequence):
        most = _MOST_ITEMS_OF.get(name, _MOST_ITEMS) if limited else sys.maxsize
        build = tuple if origin is Sequence else origin
        return partial(_sequence, build, _decoder(arguments[0], "", limited), most)
    if origin in (Mapping, dict):
        key, item = (_decoder(one, "", limited) for one in arguments)
        return partial(_mapping, _number_key if arguments[0] is int else key, item)
    if hint in (int, float):
        largest = _LARGEST if limited or hint is int else math.inf
        return partial(_number, hint, *_RANGE_OF.get(name, (-largest, largest)))
    if hint is str:
        most = _LONGEST_TEXT if limited else sys.maxsize
        problem = f"is not text of at most {most} characters"
        return partial(_plain, lambda it: isinstance(it, str) and len(it) <= most, problem)
    if hint is bool:
        return partial(_plain, lambda it: isinstance(it, bool), "is not true or false")
    if hint is Any:
        return lambda given, _: given
    if issubclass(hint, tuple):  # a NamedTuple
        items = [_decoder(one, "", limited) for one in get_type_hints(hint).values()]
        return partial(_row, hint._make, items)
    hints = get_type_hints(hint).items()
    fields = {name: _decoder(one, f"{hint.__name__}.{name}", limited) for name, one in hints}
    return partial(_dataclass, hint, fields)


def _row(build: Callable[[Any], Any], items: list[Decoder], given: Any, _: Any) -> Any:
    if not isinstance(given, list) or len(given) != len(items):
        raise Invalid(f"is not a list of {len(items)} items")
    return build(item(value, None) for item, value in zip(items, given, strict=True))


def _dataclass(kind: type, decoders: Mapping[str, Decoder], given: Any, old: Any) -> Any:
    if not isinstance(given, dict):
        raise Invalid("is not an object")
    comparable, initial = isinstance(old, kind), defaults(kind)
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


def _sequence(build: Callable[[Any], Any], item: Decoder, most: int, given: Any, old: Any) -> Any:
    if not isinstance(given, list) or len(given) > most:
        raise Invalid(f"is not a list of at most {most} items")
    before = (old if isinstance(old, tuple) else ()) + (None,) * len(given)
    return build(map(item, given, before))


def _mapping(key: Decoder, item: Decoder, given: Any, _: Any) -> Any:
    if not isinstance(given, dict) or len(given) > _MOST_ITEMS:
        raise Invalid(f"is not an object of at most {_MOST_ITEMS} entries")
    return {key(name, None): item(value, None) for name, value in given.items()}


def _number_key(text: str, _: Any) -> int:
    if not text.isdecimal() or len(text) > 18:
        raise Invalid("has a key that is not a number")
    return int(text)


def _number(kind: type, least: float, most: float, given: Any, _: Any) -> Any:
    if type(given) not in (int, kind):
        raise Invalid("is not a whole number" if kind is int else "is not a number")
    if not least <= given <= most:
        raise Invalid("is out of range")
    return kind(given if abs(given) > _SMALLEST else 0)


def _plain(fits: Callable[[Any], bool], problem: str, given: Any, _: Any) -> Any:
    if not fits(given):
        raise Invalid(problem)
    return given
