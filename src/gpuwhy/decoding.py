"""The reverse of `changes`, for JSON that nobody vouches for. The model's annotations check it."""

import dataclasses
import types
from collections.abc import Callable, Mapping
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


def decode(kind: type[Model], change: object, old: Model | None = None) -> Model:
    """Fields that `kind` lacks are skipped, so a recording may come from a later release."""
    hint: type = kind
    decoded: Model = _decoder(hint, "")(change, old)
    return decoded


@cache
def _decoder(hint: Any, name: str) -> Decoder:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, types.UnionType):
        known = _decoder(arguments[0], name)
        return lambda given, old: None if given is None else known(given, old)
    if origin is Literal:
        return lambda given, _: _choice(given, arguments)
    if origin in (tuple, frozenset):
        return _sequence(origin, _decoder(arguments[0], ""), _MOST_ITEMS_OF.get(name, _MOST_ITEMS))
    if origin is Mapping:
        return _mapping(arguments[0], _decoder(arguments[1], ""))
    if hint in (int, float):
        return _number(hint, *_RANGE_OF.get(name, (-_LARGEST, _LARGEST)))
    return {str: _text, bool: _switch}.get(hint) or _dataclass(hint)


def _dataclass(kind: type) -> Decoder:
    hints = get_type_hints(kind)
    decoders = {name: _decoder(hint, f"{kind.__name__}.{name}") for name, hint in hints.items()}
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


def _mapping(key_type: type, item: Decoder) -> Decoder:
    def key(text: str) -> object:
        if key_type is str:
            return _text(text, None)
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


def _text(given: Any, _: Any) -> str:
    if not isinstance(given, str) or len(given) > _LONGEST_TEXT:
        raise Invalid(f"is not text of at most {_LONGEST_TEXT} characters")
    return given


def _switch(given: Any, _: Any) -> bool:
    if not isinstance(given, bool):
        raise Invalid("is not true or false")
    return given


def _choice(given: Any, choices: tuple[str, ...]) -> Any:
    if given not in choices:
        raise Invalid("has a value that this release does not know")
    return given
