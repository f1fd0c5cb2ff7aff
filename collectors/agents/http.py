"""The hub's requests: to one address, bounded in time and size, with no proxy and no redirect.

No error quotes an answer or names a host. So none can hold a password that was echoed, and the
nodes that have one trouble share one line.
"""

import asyncio
import os
import re
import ssl
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

import aiohttp
import msgspec

Answer = TypeVar("Answer")

_STATUSES = {
    401: "it needs a user and password, or refuses the hub's",
    403: "it refuses the hub, and may need a client certificate",
    404: "it has no such page: the address is wrong, or it is an older version",
}
_PATH = re.compile(r" - at `(\$[\w.\[\]]*)`$")
_INDEX = re.compile(r"\[[^]]*]")
_NAMES_KEPT = 60  # seconds


class Unanswered(Exception):
    """A request that gave nothing of use. The message says why, as a clause."""


@dataclass(frozen=True)
class Credentials:
    """How the hub proves itself to one kind of server, and checks that server."""

    authorization: str = field(default="", repr=False)  # the header
    tls: ssl.SSLContext | None = None  # None trusts the system's CAs
    server_name: str | None = None


async def new_session() -> aiohttp.ClientSession:
    """It keeps no connection open, as there may be thousands of agents."""
    connector = aiohttp.TCPConnector(limit=0, force_close=True, ttl_dns_cache=_NAMES_KEPT)
    return aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())


async def get(
    session: aiohttp.ClientSession,
    url: str,
    credentials: Credentials,
    seconds: float,
    admit: Callable[[bytes], None],
) -> bytearray:
    """The body, unpacked. `admit` sees each piece first, and raises `Unanswered` at too much."""
    body, header = bytearray(), credentials.authorization
    try:
        async with session.get(
            url,
            headers={"Accept-Encoding": "gzip"} | ({"Authorization": header} if header else {}),
            ssl=credentials.tls or True,
            server_hostname=credentials.server_name if url.startswith("https:") else None,
            timeout=aiohttp.ClientTimeout(total=seconds),
            allow_redirects=False,
        ) as response:
            if response.status != 200:
                raise Unanswered(_STATUSES.get(response.status, f"it answers {response.status}"))
            async for piece in response.content.iter_any():
                admit(piece)
                body += piece
    except asyncio.TimeoutError:
        raise Unanswered(f"it did not answer within {seconds:.0f} s") from None
    except (aiohttp.ClientError, OSError, ValueError) as error:
        raise Unanswered(_reason(error)) from None
    return body


def decoded(body: bytearray, kind: type[Answer]) -> Answer:
    try:
        return msgspec.json.decode(body, type=kind)
    except msgspec.ValidationError as error:
        path = _PATH.search(str(error))
        where = f", at {_INDEX.sub('', path[1])[:100]}" if path else ""
        raise Unanswered(f"its answer is not what this version of the hub reads{where}") from None
    except (ValueError, RecursionError):
        raise Unanswered("its answer is not JSON") from None


def _reason(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return "its certificate is not trusted, has expired or is for another name"
    if isinstance(error, ssl.SSLError | aiohttp.ClientSSLError):
        return "TLS failed"
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "its name is not known"
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno).lower()
    if isinstance(error, ValueError):
        return "its address is not valid"
    return "its answer breaks off, or is not HTTP"
