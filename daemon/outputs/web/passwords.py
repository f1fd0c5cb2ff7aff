"""Basic authentication that a flood of guesses can neither make costly nor crowd out."""

import asyncio
import base64
import os
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial

from gpuwhy.bounded import remember
from gpuwhy.daemon.outputs.web.rationed import Ration

QUEUE_SECONDS = 5.0
_REMEMBERED = 8192
_MAX_QUEUE = 512
_BCRYPT_BYTES = 72  # it reads no more of a password


@dataclass(eq=False)
class _Attempt:
    digest: bytes
    password: bytes = field(repr=False)
    hashed: bytes = field(repr=False)
    known_user: bool
    peer: str
    verdict: "asyncio.Future[bool]"


class Passwords:
    def __init__(self) -> None:
        self._secret = os.urandom(32)
        self._ration = Ration(burst_seconds=1.0)
        # Apart, so that wrong passwords never push out right ones.
        self._right: dict[bytes, None] = {}
        self._wrong: dict[bytes, None] = {}
        self._turned_away: dict[bytes, None] = {}
        self._last_wrong: dict[str, float] = {}  # by peer
        self._queue: list[_Attempt] = []
        self._worker: asyncio.Task[None] | None = None

    async def check(self, users: Mapping[bytes, bytes], header: bytes, peer: str) -> bool | None:
        """Whether the Authorization header is right, or None if its turn did not come."""
        import hmac

        scheme, _, encoded = header.partition(b" ")
        try:
            credentials = base64.b64decode(encoded.strip(), validate=True)
        except ValueError:
            return False
        user, colon, password = credentials.partition(b":")
        if scheme.lower() != b"basic" or not colon:
            return False
        # An unknown user is tried against a real hash, so that the time does not tell.
        hashed = users.get(user) or max(users.values(), key=lambda other: other[4:6])
        known = user in users
        digest = hmac.digest(self._secret, bytes([known]) + hashed + credentials, "sha256")
        if (verdict := self._recall(digest)) is not None:
            return verdict
        future = asyncio.get_running_loop().create_future()
        attempt = _Attempt(digest, password[:_BCRYPT_BYTES], hashed, known, peer, future)
        return await self._wait(attempt)

    def _recall(self, digest: bytes) -> bool | None:
        return True if digest in self._right else False if digest in self._wrong else None

    async def _wait(self, attempt: _Attempt) -> bool | None:
        self._queue.append(attempt)
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        try:
            await asyncio.wait([attempt.verdict], timeout=QUEUE_SECONDS)
            return attempt.verdict.result() if attempt.verdict.done() else None
        finally:
            # One that has been turned away before keeps its place, to be known at its next try.
            stays = attempt.digest in self._turned_away and len(self._queue) <= _MAX_QUEUE
            if attempt in self._queue and not stays:
                self._queue.remove(attempt)
                remember(self._turned_away, attempt.digest, None, _REMEMBERED)

    async def _work(self) -> None:
        while self._queue:
            await self._ration.rested()
            if attempt := min(self._queue, key=self._place, default=None):
                self._queue.remove(attempt)
                try:
                    attempt.verdict.set_result(await self._judge(attempt))
                except Exception as error:  # such as no thread to be had; its request reports it
                    attempt.verdict.set_exception(error)

    def _place(self, attempt: _Attempt) -> tuple[float, bool]:
        """Addresses take turns. Within one, a scraper comes back with the same password."""
        return self._last_wrong.get(attempt.peer, 0.0), attempt.digest not in self._turned_away

    async def _judge(self, attempt: _Attempt) -> bool:
        import bcrypt

        if (verdict := self._recall(attempt.digest)) is None:
            compare = partial(bcrypt.checkpw, attempt.password, attempt.hashed)
            verdict = await self._ration.run(compare) and attempt.known_user
            remember(self._right if verdict else self._wrong, attempt.digest, None, _REMEMBERED)
        if not verdict:
            remember(self._last_wrong, attempt.peer, time.monotonic(), _REMEMBERED)
        return verdict
