"""The hub's `prometheus` and `agents` sections, in the words of Prometheus's own HTTP clients.

A secret is always in a file of its own, as every user may read the configuration.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from gpuwhy.daemon.config import values
from gpuwhy.daemon.config.values import Reader


@dataclass(frozen=True)
class Client:
    """How to reach one kind of server. Each part holds the keys that were given."""

    basic_auth: Mapping[str, str] = field(default_factory=dict)
    authorization: Mapping[str, str] = field(default_factory=dict)
    tls_config: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.basic_auth and self.authorization:
            raise ValueError("give basic_auth or authorization, not both")

    @property
    def secret_files(self) -> list[str]:
        given = {**self.basic_auth, **self.authorization, **self.tls_config}
        return [
            given[key] for key in ("password_file", "credentials_file", "key_file") if key in given
        ]


@dataclass(frozen=True)
class Prometheus(Client):
    """The `prometheus` section."""

    url: str | None = None


@dataclass(frozen=True)
class Agents(Client):
    """The `agents` section."""

    # Any target can serve an agent's metrics, so that alone must not earn it the password.
    scrape_jobs: tuple[str, ...] = ("gpuwhy",)


def _file(value: object) -> str:
    return os.path.abspath(values.path(value))


def _name(value: object) -> str:
    if ":" in (name := values.name_or_id(value)):
        raise ValueError("expected a name without a colon")
    return name


def _part(readers: Mapping[str, Reader], together: tuple[str, ...], always: bool = True) -> Reader:
    """The keys `together` are needed: `always`, or else once one of them is given."""
    read_keys = values.section(readers)

    def read(value: object) -> dict[str, Any]:
        given = read_keys(value)
        missing = [key for key in together if key not in given]
        if given and missing and (always or len(missing) < len(together)):
            raise ValueError(f"{missing[0]} is missing")
        return given

    return read


_CLIENT = {
    "basic_auth": _part({"username": _name, "password_file": _file}, ("username", "password_file")),
    "authorization": _part({"type": _name, "credentials_file": _file}, ("credentials_file",)),
    "tls_config": _part(
        {
            **dict.fromkeys(("ca_file", "cert_file", "key_file"), _file),
            "server_name": values.text,
            "insecure_skip_verify": values.switch,
        },
        ("cert_file", "key_file"),
        always=False,
    ),
}


def read_prometheus(value: object) -> Prometheus:
    if isinstance(value, str):
        raise ValueError("expected lines of 'key: value'; its address goes under 'url'")
    return Prometheus(**values.section({"url": values.page_url, **_CLIENT})(value))


def read_agents(value: object) -> Agents:
    return Agents(**values.section({"scrape_jobs": values.several(values.text), **_CLIENT})(value))
