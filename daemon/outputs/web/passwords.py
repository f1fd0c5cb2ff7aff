"""Basic authentication against bcrypt hashes."""

import asyncio
import base64
import hmac
import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

import bcrypt

from gpuwhy.bounded import remember

_REMEMBERED = 1024
_BCRYPT_BYTES = 72  # it reads no more of a password


class Passwords:
    """Checks one password at a time, off the event loop, and remembers the verdicts."""

    def __init__(self) -> None:
        self._secret = os.urandom(32)
        self._thread = ThreadPoolExecutor(1, "passwords")
        # Apart, so that wrong passwords never push out right ones.
        self._right: dict[bytes, None] = {}
        self._wrong: dict[bytes, None] = {}

    async def check(self, users: Mapping[bytes, bytes], authorization: str) -> bool:
        scheme, _, encoded = authorization.partition(" ")
        try:
            credentials = base64.b64decode(encoded.strip(), validate=True)
        except ValueError:
            return False
        user, colon, password = credentials.partition(b":")
        if scheme.lower() != "basic" or not colon:
            return False
        # An unknown user is tried against a real hash, so that the time does not tell.
        hashed = users.get(user) or max(users.values(), key=lambda other: other[4:6])
        known = user in users
        digest = hmac.digest(self._secret, bytes([known]) + hashed + credentials, "sha256")
        if digest not in self._right and digest not in self._wrong:
            matches = self._thread.submit(bcrypt.checkpw, password[:_BCRYPT_BYTES], hashed)
            right = await asyncio.wrap_future(matches) and known
            remember(self._right if right else self._wrong, digest, None, _REMEMBERED)
        return digest in self._right
