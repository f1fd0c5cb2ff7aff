"""Who is asking: an operator, another user of this machine, or nobody that the agent knows."""

import asyncio
import grp
import ipaddress
import os
import pwd
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from urllib.parse import urlsplit
from weakref import WeakKeyDictionary

from aiohttp import web

from gpuwhy.collectors.jobs.processes import user_name
from gpuwhy.daemon.config.schema import Config
from gpuwhy.daemon.outputs.web.listener import from_here
from gpuwhy.daemon.outputs.web.socket_owner import is_loopback, socket_owner
from gpuwhy.hostname import own_hostname
from gpuwhy.text import printable

# A proxy's socket is its own user's, whoever it asks for.
_PROXY_HEADERS = ("Forwarded", "Via", "X-Forwarded-For", "X-Forwarded-Host", "X-Real-IP")
_SOCKET_READER = ThreadPoolExecutor(1, "sockets")  # a busy node has thousands
_OWNERS: WeakKeyDictionary[object, int | None] = WeakKeyDictionary()  # by connection


@dataclass(frozen=True)
class Caller:
    """The sender of one request."""

    user: str | None = None  # as a job names its owner
    operator: bool = False  # sees everything
    foreign_host: bool = False  # it asked for a name that is not the agent's
    refused_metrics: bool = False  # the agent is guarded, and it has no credentials

    def owns(self, user: str) -> bool:
        return self.operator or user == self.user

    def may_know_of(self, user: str) -> bool:
        """One who may not read /metrics learns nothing at all of other users."""
        return self.owns(user) or not (self.refused_metrics and user)


NOBODY = Caller()
CALLER = ContextVar("caller", default=NOBODY)  # of the request that is being answered


async def identify(request: web.Request, config: Config, has_credentials: bool) -> Caller:
    """`has_credentials`: its password or certificate has been checked."""
    if not _is_own_host(request.headers.get("Host", "localhost"), config, has_credentials):
        return Caller(foreign_host=True)
    if has_credentials:
        return Caller(operator=True)
    proxied = any(name in request.headers for name in _PROXY_HEADERS)
    if proxied or (uid := await _local_uid(request, config)) is None:
        return NOBODY
    if uid in (0, os.geteuid()):
        return Caller(operator=True)
    # A directory service can be slow, and a scrape must not wait for it.
    return await asyncio.to_thread(_local_user, uid, config.operators.group)


async def _local_uid(request: web.Request, config: Config) -> int | None:
    """Of a caller on loopback, or on the one address that the agent listens at.

    A container's runtime may forward strangers to its other addresses, from a socket of root's.
    """
    theirs, ours = map(request.get_extra_info, ("peername", "sockname"))
    one_address = from_here(config.listen) == config.listen
    if not (theirs and ours and (is_loopback(theirs[0]) or (one_address and theirs[0] == ours[0]))):
        return None
    if _OWNERS.get(request.protocol) is None:
        asked = _SOCKET_READER.submit(socket_owner, theirs, ours)
        _OWNERS[request.protocol] = await asyncio.wrap_future(asked)
    return _OWNERS[request.protocol]


def _is_own_host(header: str, config: Config, has_credentials: bool) -> bool:
    """Another site can point its own name at this address, and read it through a user's browser."""
    try:
        host = (urlsplit(f"//{header}").hostname or "").rstrip(".")
    except ValueError:
        return False
    with suppress(ValueError):
        return bool(ipaddress.ip_address(host))
    node = own_hostname().lower()
    short = node.partition(".")[0]
    external = urlsplit(config.external_url or "").hostname
    if host in ("localhost", node, short, external, config.listen.host.lower() or None):
        return True
    # The agent does not know its domain, but a browser gives no other site its credentials.
    return has_credentials and host.partition(".")[0] == short


def _local_user(uid: int, operators: str | None) -> Caller:
    operator = False
    with suppress(KeyError):  # the user has no name, or there is no such group
        if operators:
            entry = pwd.getpwuid(uid)
            operator = _group_id(operators) in os.getgrouplist(entry.pw_name, entry.pw_gid)
    return Caller(printable(user_name(uid), 64), operator)


def operators_problem(config: Config) -> str:
    """Empty unless the group is unknown, which stops no agent: the directory may only be down."""
    try:
        _group_id(config.operators.group or "0")
    except KeyError:
        return f"operators.group: this machine has no group '{config.operators.group}'"
    return ""


def _group_id(group: str) -> int:
    """Of a name or a number. Raises KeyError if there is no such name."""
    return int(group) if group.isdecimal() else grp.getgrnam(group).gr_gid
