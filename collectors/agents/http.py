"""The hub's requests: to one address, bounded in time and size, with no proxy and no redirect."""

import asyncio
from typing import TypeVar

import aiohttp
import msgspec

from gpuwhy.text import byte_size, printable

Answer = TypeVar("Answer")


class Unanswered(Exception):
    """A request that gave nothing of use. The message says why, as a clause."""


async def get(
    session: aiohttp.ClientSession, url: str, kind: type[Answer], seconds: float, most: int
) -> Answer:
    """The JSON at `url`, checked against `kind`. It may hold `most` bytes once unpacked."""
    body, timeout = bytearray(), aiohttp.ClientTimeout(total=seconds)
    try:
        async with session.get(url, timeout=timeout, allow_redirects=False) as response:
            if response.status != 200:
                raise Unanswered(_STATUSES.get(response.status, f"it answers {response.status}"))
            async for chunk in response.content.iter_any():
                body += chunk
                if len(body) > most:
                    raise Unanswered(f"its answer is larger than {byte_size(most)}")
        return msgspec.json.decode(body, type=kind)
    except asyncio.TimeoutError:
        raise Unanswered(f"it did not answer within {seconds:.0f} s") from None
    except (aiohttp.ClientError, OSError) as error:
        raise Unanswered(printable(getattr(error, "strerror", "") or str(error))) from None
    except (msgspec.MsgspecError, ValueError, RecursionError) as error:
        raise Unanswered(f"its answer is not what was asked for: {printable(str(error))}") from None


_STATUSES = {
    401: "it needs a user and password",
    403: "it refuses the hub",
    404: "it has no such page, so it may be an older version",
}
