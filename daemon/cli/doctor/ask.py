"""Gets the findings and the history of an agent that runs on this machine."""

import ipaddress
import json
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import msgspec
import psutil

from gpuwhy import __version__
from gpuwhy.daemon.cli.doctor.examination import Examination
from gpuwhy.daemon.cli.doctor.page import page
from gpuwhy.daemon.cli.options import agent_config
from gpuwhy.daemon.config.schema import Config
from gpuwhy.daemon.config.values import Address
from gpuwhy.daemon.outputs.report import Json
from gpuwhy.daemon.outputs.terminal import format_finding_json
from gpuwhy.daemon.outputs.web import client
from gpuwhy.daemon.outputs.web.listener import from_here
from gpuwhy.daemon.recording import MAX_BYTES, read_recording
from gpuwhy.errors import UserError
from gpuwhy.hostname import own_hostname
from gpuwhy.model.fleet import ROUTE, NodeReport
from gpuwhy.runner import call_within

PATIENCE_SECONDS = 8.0
_STALE_SECONDS = 60  # past its interval

Answer = TypeVar("Answer")


class Unusable(Exception):
    """Something is at the address, but its history can't be used. The message says why."""


def where_to_ask(path: str | None, unchecked: dict[str, str]) -> tuple[Config, list[Address]]:
    """The configuration at `path`, or else the service's, and where its agent may listen."""
    if path is not None:
        config = agent_config(path)
        return config, [config.listen]
    try:
        config = agent_config(None)
    except UserError as error:
        unchecked["the service's configuration"] = f"{error}; the defaults were used"
        config = Config()
    return config, list(dict.fromkeys([config.listen, Config().listen]))


def ask_agent(address: Address) -> Examination | None:
    """None if nothing listens there."""
    return _ask(address, _examine, PATIENCE_SECONDS)


def ask_status(address: Address, patience: float) -> Json | None:
    """Without the history, which is quick."""
    return _ask(address, _checked_status, patience)


def ask_node_report(address: Address) -> NodeReport | None:
    """What it would tell the hub."""

    def get(address: Address) -> NodeReport:
        _status(address)  # raises unless it is this machine's, and at work
        return msgspec.json.decode(_get(address, ROUTE), type=NodeReport)

    return _ask(address, get, PATIENCE_SECONDS)


def ask_any_status(
    address: Address, read: Callable[[Json], Answer], patience: float
) -> Answer | None:
    """Whatever the agent's host and age. `read` raises unless it has the right shape."""
    return _ask(address, lambda at: read(_any_status(at)), patience)


def ask_json(address: Address, path: str) -> Json | None:
    """The answer of a route that names its host: this one, or the demo's."""

    def get(address: Address) -> Json:
        answer: Json = json.loads(_get(address, path))
        if answer["hostname"] != own_hostname() and not answer.get("simulated"):
            raise Unusable("it has another host name than this machine")
        return answer

    return _ask(address, get, PATIENCE_SECONDS)


def _ask(address: Address, get: Callable[[Address], Answer], patience: float) -> Answer | None:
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


def _any_status(address: Address) -> Json:
    status: Json = json.loads(_get(address, "/api/v1/status"))
    if status["version"] != __version__:
        raise Unusable("it runs another version of gpuwhy; restart it")
    return status


def _status(address: Address) -> Json:
    status = _any_status(address)
    if status["simulated"]:
        raise Unusable("that is `gpuwhy demo`, on a simulated node")
    if status.pop("hostname") != own_hostname():  # such as the end of an SSH tunnel
        raise Unusable("it has another host name than this machine")
    if time.time() - status["time"] > status.pop("interval_seconds") + _STALE_SECONDS:
        raise Unusable("it has stopped polling; restart it")
    return status


def _checked_status(address: Address) -> Json:
    status = _status(address)
    for finding in status["findings"]:
        format_finding_json(finding, colour=False)  # raises unless it has the shape of one
    return status


def _examine(address: Address) -> Examination:
    status = _status(address)
    recording = read_recording(_get(address, "/api/v1/recording?hardware=true"))
    examination = Examination("agent", status, recording.snapshots, recording.settings)
    page(examination)  # raises unless the status has the shape of one
    return examination


def _get(address: Address, path: str) -> bytes:
    try:
        status, body = client.get(address, path, False, 2 * PATIENCE_SECONDS, MAX_BYTES)
    except ConnectionResetError:  # what an agent with TLS does to plain HTTP
        status, body = client.get(address, path, True, 2 * PATIENCE_SECONDS, MAX_BYTES)
    if status in (401, 403):
        raise Unusable("it needs credentials")
    if status != 200:
        raise Unusable(f"it answers {path} with status {status}")
    return body
