import dataclasses
import json
import math
import typing
from collections.abc import Mapping
from dataclasses import dataclass, field

import pytest

from gpuwhy.decoding import Invalid, decode, defaults, encode
from gpuwhy.model.snapshot import Snapshot


@dataclass(frozen=True)
class Part:
    size: float = 1.0
    names: tuple[str, ...] = ()


@dataclass(frozen=True)
class Whole:
    count: int = 0
    parts: tuple[Part, ...] = ()
    by_name: Mapping[str, float] = field(default_factory=dict)
    by_link: Mapping[int, int] = field(default_factory=dict)


OLD = Whole(1, (Part(2.0, ("a",)), Part(3.0, ("b",))), {"c": 1.0}, {4: 5})


def test_a_file_name_that_is_not_utf8_and_infinity_come_back():
    whole = Whole(2**64, (Part(math.inf, ("\udcff",)),), {"\udcff": 1e300}, {4: 5})
    assert json.loads(json.dumps(encode(whole))) == encode(whole)
    assert decode(Whole, encode(whole), limited=False) == whole


def test_what_did_not_change_is_shared_and_the_change_is_left_as_it_was():
    change = {"parts": [{}, {"size": 4}, {}]}
    new = decode(Whole, change, OLD)
    assert new == dataclasses.replace(OLD, parts=(OLD.parts[0], Part(4.0, ("b",)), Part()))
    assert new.parts[0] is OLD.parts[0] and new.parts[1].names is OLD.parts[1].names
    assert new.by_name is OLD.by_name and change == {"parts": [{}, {"size": 4}, {}]}


@pytest.mark.parametrize("old", [None, OLD])
@pytest.mark.parametrize(
    ("change", "names", "in_own_files"),
    [
        ({"parts": [{"size": math.nan}]}, "parts.size", True),
        ({"parts": [{"size": "1"}]}, "parts.size", True),
        ({"count": 2**64 + 1}, "count", True),
        ({"count": True}, "count", True),
        ({"by_link": {"x": 1}}, "by_link", True),
        ({"parts": [{"size": -math.inf}]}, "parts.size", False),
        ({"parts": [{"names": ["x" * 4097]}]}, "parts.names", False),
        ({"parts": [{"names": [""] * 65537}]}, "parts.names", False),
        ({"by_name": {"\x1b" * 4097: 1}}, "by_name", False),
        ({"by_name": dict.fromkeys(map(str, range(65537)), 1)}, "by_name", False),
    ],
)
def test_a_bad_value_is_refused_by_name(change, names, in_own_files, old):
    for limited in (True, False) if in_own_files else (True,):
        with pytest.raises(Invalid, match=f"^{names}") as caught:
            decode(Whole, change, old, limited=limited)
        assert str(caught.value).isprintable() and len(str(caught.value)) < 200
    if not in_own_files:
        assert decode(Whole, change, old, limited=False) != (old or Whole())


def test_a_number_too_small_to_divide_by_is_zero():
    assert decode(Part, {"size": 1e-320}).size == 0


@pytest.mark.parametrize("old", [None, OLD])
def test_odd_fields_raise_nothing_else(old):
    deep = []
    for _ in range(5000):
        deep = [deep]
    for change in ({"parts": deep}, {"\ud800": [], "count": ""}, {"__class__": {}, "count": ""}):
        with pytest.raises(Invalid):
            decode(Whole, change, old)


def test_no_default_in_a_snapshot_differs_from_its_types_own():
    """A recording leaves out what equals a field's default, and a new object gets its type's."""
    hints, seen = [Snapshot], []
    for hint in hints:
        hints += typing.get_args(hint)
        if dataclasses.is_dataclass(hint) and hint not in seen:
            seen.append(hint)
            hints += typing.get_type_hints(hint).values()
    nested = [v for kind in seen for v in defaults(kind).values() if dataclasses.is_dataclass(v)]
    assert nested and nested == [type(value)() for value in nested]
