"""Readers of single settings. Each returns the value, or raises ValueError with the reason."""

import os
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar
from urllib.parse import unquote_to_bytes, urlsplit

from gpuwhy.daemon.config.yaml_file import shown, unknown
from gpuwhy.errors import UserError
from gpuwhy.text import as_duration

Item = TypeVar("Item")
Reader = Callable[[object], object]

_NUMBER = r"(\d{1,12}(?:\.\d{0,9})?|\.\d{1,9})"
_SECONDS = {
    **dict.fromkeys(("ms", "msec", "millisecond", "milliseconds"), 0.001),
    **dict.fromkeys(("", "s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
    **dict.fromkeys(("w", "week", "weeks"), 7 * 86400),
    **dict.fromkeys(("y", "year", "years"), 365 * 86400),
}
_BYTES = {"": 1, "b": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "kib": 2**10, "mib": 2**20, "gib": 2**30}
_SWITCHES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class Address(NamedTuple):
    """A host and port to listen on."""

    host: str  # empty for every interface
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True)
class LoginUrl:
    """A URL, apart from the user and password that were in it."""

    page: str
    login: bytes = field(default=b"", repr=False)  # `user:password`


def _expected(what: str, value: object) -> ValueError:
    return ValueError(f"expected {what}, not {shown(value)}")


def _spelling(value: object) -> str:
    """A scalar as it was typed, whichever type YAML gave it."""
    return value.strip().lower() if isinstance(value, str) else shown(value).lower()


def mapping(value: object) -> dict[Any, object]:
    if isinstance(value, str):  # such as `alice:secret`, which must not reach the log
        raise ValueError("expected lines of 'key: value', with a space after the colon")
    if value is not None and not isinstance(value, dict):
        raise _expected("lines of 'key: value'", value)
    return value or {}


class _UnderKey(ValueError):
    """Its message begins with the keys that lead to the bad value."""


def section(
    readers: Mapping[str, Reader],
    nullable: Collection[str] = (),
    hint: Callable[[object], str] = lambda _: "",
) -> Callable[[object], dict[str, Any]]:
    """An empty key keeps its default, unless it is `nullable`. `hint` is for an unknown one."""

    def read(value: object) -> dict[str, Any]:
        fields = {}
        for key, given in mapping(value).items():
            if key not in readers:
                raise ValueError(unknown("key", key, readers) + hint(key))
            try:
                if given not in (None, "", []) or key in nullable:
                    fields[key] = readers[key](given)
            except (ValueError, UserError) as error:
                joint = "." if isinstance(error, _UnderKey) else ": "
                raise _UnderKey(f"{key}{joint}{error}") from None
        return fields

    return read


def text(value: object) -> str:
    if not isinstance(value, str) or not value or not value.isprintable():
        raise _expected("one line of text", value)
    return value


def path(value: object) -> str:
    if not isinstance(value, str) or not value.strip() or not value.strip().isprintable():
        raise _expected("a path", value)
    if value[0] in "\N{LEFT DOUBLE QUOTATION MARK}\N{LEFT SINGLE QUOTATION MARK}":
        raise _expected("straight quotes around a path", value)
    return os.path.expanduser(value.strip())


def switch(value: object) -> bool:
    if _spelling(value) not in _SWITCHES:
        raise _expected("true or false", value)
    return _SWITCHES[_spelling(value)]


def address(value: object) -> Address:
    """`host:port`, `[::1]:port`, `:port` for every interface, or a port alone for loopback."""
    match = re.fullmatch(r"(?:(\[[0-9a-z:.%]+\]|[a-z0-9_.-]*):)?([0-9]{1,5})", _spelling(value))
    if not match or int(match[2]) > 65535:
        raise _expected("a host and port, such as 127.0.0.1:19473", value)
    return Address("127.0.0.1" if match[1] is None else match[1].strip("[]"), int(match[2]))


def name_or_id(value: object) -> str:
    """Of a user or a group."""
    return str(value) if type(value) is int else text(value)


def page_url(value: object) -> str:
    """Without its last slash. Kubernetes gives a node's IPv6 address without brackets."""
    url = re.sub(r"//((?:[0-9a-f]*:){2,}[0-9a-f]*)(?=:\d+(/|$))", r"//[\1]", text(value).strip())
    if not re.fullmatch(r"https?://[\w.:\[\]-]+(/[\w.:~%/-]*)?", url, re.ASCII):
        raise ValueError("expected a URL such as https://gpu7:19473, with no password, ? or #")
    return url.rstrip("/")


def login_url(value: object) -> LoginUrl:
    """`host:port` will do for plain HTTP. No error shows any of it, as it may hold a password."""
    parts = re.fullmatch(r"(https?://)?(?:(.*)@)?([^@]+)", str(value).strip(), re.IGNORECASE)
    try:
        if parts and isinstance(value, str) and (parts[1] or "://" not in value):
            page = page_url((parts[1] or "http://").lower() + parts[3])
            if urlsplit(page).hostname and urlsplit(page).port != 0:
                return LoginUrl(page, unquote_to_bytes(parts[2] or ""))
    except ValueError:
        pass
    raise ValueError("expected a URL such as http://hub:19474 or https://USER:PASSWORD@hub:19474")


def size(value: object) -> int:
    match = re.fullmatch(rf"{_NUMBER}\s*([a-z]*)", _spelling(value))
    if not match or match[2] not in _BYTES:
        raise _expected("a size, such as 64MiB", value)
    return int(float(match[1]) * _BYTES[match[2]])


def duration(least: float, most: float) -> Callable[[object], float]:
    def read(value: object) -> float:
        spelling = _spelling(value)
        whole = re.fullmatch(rf"{_NUMBER}\s*(?:[a-z]+\s*{_NUMBER}\s*){{0,3}}[a-z]*", spelling)
        parts = re.findall(rf"{_NUMBER}\s*([a-z]*)", spelling) if whole else []
        if not parts or any(unit not in _SECONDS for _, unit in parts):
            raise _expected("a duration, such as 90s, 5m or 2h", value)
        sizes = [_SECONDS[unit] for _, unit in parts]
        if len(parts) > 1 and not parts[-1][1]:  # as people say it: 1h30 is 90 minutes
            sizes[-1] = max((size for size in _SECONDS.values() if size < sizes[-2]), default=1)
        seconds = sum(float(amount) * size for (amount, _), size in zip(parts, sizes, strict=True))
        if not least <= seconds <= most:
            raise _expected(f"a duration from {as_duration(least)} to {as_duration(most)}", value)
        return seconds

    return read


def number(least: float, most: float) -> Callable[[object], float]:
    def read(value: object) -> float:
        try:
            if least <= (amount := float(_spelling(value))) <= most:
                return amount
        except ValueError:
            pass
        raise _expected(f"a number from {least:g} to {most:g}", value)

    return read


def one_of(what: str, choices: Collection[str]) -> Callable[[object], str]:
    def read(value: object) -> str:
        if not isinstance(value, str) or value not in choices:
            raise ValueError(unknown(what, value, choices))
        return value

    return read


def several(
    read_one: Callable[[object], Item], most: int = 4096
) -> Callable[[object], tuple[Item, ...]]:
    """A list, or a single item where a list was expected."""

    def read(value: object) -> tuple[Item, ...]:
        items = value if isinstance(value, list) else [value]
        if len(items) > most:
            raise ValueError(f"more entries than the limit of {most}")
        return tuple(read_one(item) for item in items if item is not None)

    return read
