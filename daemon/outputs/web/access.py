"""Which requests are let in."""

import asyncio
from collections import Counter
from collections.abc import Callable

from aiohttp import web

from gpuwhy.daemon.outputs.web.config import WebConfig
from gpuwhy.daemon.outputs.web.passwords import Passwords
from gpuwhy.daemon.outputs.web.routes import HEALTH, failure

MAX_REQUEST_BYTES = 32 * 1024
WRONG_PASSWORD_SECONDS = 1.0
REFUSALS = ("bad_request", "client_certificate", "password", "timeout", "tls", "too_large")
_CHALLENGE = {"WWW-Authenticate": 'Basic realm="gpuwhy", charset="UTF-8"'}


class Access:
    """Checks a request's form and credentials, and counts each refusal by its reason."""

    def __init__(self, config: Callable[[], WebConfig], refused: Counter[str]) -> None:
        self.config, self.refused, self._passwords = config, refused, Passwords()
        refused.update(dict.fromkeys(REFUSALS, 0))

    async def refusal(self, request: web.Request) -> web.Response | None:
        tls, users = self.config().tls, self.config().users
        if tls and not request.secure:
            return self.refuse("tls", 400, "this port speaks HTTPS")
        if request.method not in ("GET", "HEAD"):
            return self.refuse("bad_request", 405, "it only reads", Allow="GET, HEAD")
        if request.body_exists:
            return self.refuse("too_large", 413, "a request may have no body")
        headers = sum(len(name) + len(value) for name, value in request.raw_headers)
        if len(request.raw_path) + headers > MAX_REQUEST_BYTES:
            return self.refuse_as_too_large()
        if request.path == HEALTH:
            return None
        if tls and not tls.admits(request.get_extra_info("peercert")):
            return self.refuse("client_certificate", 403, "it needs an allowed client certificate")
        if users and "Authorization" not in request.headers:
            return self.refuse("password", 401, "it needs a user and password", **_CHALLENGE)
        if users and not await self._passwords.check(users, request.headers["Authorization"]):
            refusal = self.refuse("password", 401, "wrong user or password", **_CHALLENGE)
            await asyncio.sleep(WRONG_PASSWORD_SECONDS)
            return refusal
        return None

    def refuse(self, reason: str, status: int, text: str, **headers: str) -> web.Response:
        self.refused[reason] += 1
        response = failure(status, text, **headers)
        response.force_close()
        return response

    def refuse_as_too_large(self) -> web.Response:
        return self.refuse("too_large", 431, f"the limit is {MAX_REQUEST_BYTES // 1024} KiB")
