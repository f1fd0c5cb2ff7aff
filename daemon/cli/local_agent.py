"""Reaches an agent that runs on this machine, and on no other."""

import ipaddress
import json
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import psutil

from gpuwhy.daemon.config.values import Address
from gpuwhy.daemon.outputs.report import Json
from gpuwhy.daemon.outputs.web import client
from gpuwhy.daemon.outputs.web.listener import from_here
from gpuwhy.errors import UserError
from gpuwhy.hostname import own_hostname
from gpuwhy.runner import call_within

PATIENCE_SECONDS = 8.0

Answer = TypeVar("Answer")


class Unusable(Exception):
    """Something is at the address, but its history can't be used. The message says why."""


def ask_json(address: Address, path: str) -> Json | None:
    """The answer of a route that names its host: this one, or the demo's."""

    def get(address: Address) -> Json:
        answer: Json = json.loads(fetch(address, path))
        if answer["hostname"] != own_hostname() and not answer.get("simulated"):
            raise Unusable("it has another host name than this machine")
        return answer

    return ask(address, get, PATIENCE_SECONDS)


def ask(address: Address, get: Callable[[Address], Answer], patience: float) -> Answer | None:
    """What `get` makes of the agent, or None if nothing listens there."""
    try:
        # A name lookup, or a server that drips, is out of reach of any socket timeout.
        return call_within(patience, lambda: _first_answer(address, get))
    except TimeoutError:
        raise Unusable(f"it did not answer within {patience:.0f} s") from None
    except client.UNANSWERED:
        raise Unusable("it does not answer HTTP") from None
    except (UserError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise Unusable("its answer is not a gpuwhy agent's") from None


def _first_answer(address: Address, get: Callable[[Address], Answer]) -> Answer | None:
    for host in _own_addresses(from_here(address).host):
        with suppress(ConnectionRefusedError):
            return get(Address(host, address.port))
    return None


def _own_addresses(host: str) -> list[str]:
    """A configuration copied from another node must not send the doctor there."""
    try:
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise Unusable("the name is unknown") from None
    own = {entry.address for entries in psutil.net_if_addrs().values() for entry in entries}
    named = [str(entry[4][0]) for entry in found]
    if local := [ip for ip in named if ip in own or ipaddress.ip_address(ip).is_loopback]:
        return local
    raise Unusable("that is not an address of this machine")


def fetch(address: Address, path: str) -> bytes:
    try:
        status, body = client.get(address, path, False, 2 * PATIENCE_SECONDS, client.MOST_BYTES)
    except ConnectionResetError:  # what an agent with TLS does to plain HTTP
        status, body = client.get(address, path, True, 2 * PATIENCE_SECONDS, client.MOST_BYTES)
    if status in (401, 403):
        raise Unusable("it needs credentials")
    if status != 200:
        raise Unusable(f"it answers {path} with status {status}")
    return body
