"""What is done for every request: whether it is let in, and the headers of its answer."""

import asyncio
import re
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from aiohttp import web
from aiohttp.typedefs import Handler

from gpuwhy.daemon.config.schema import Config
from gpuwhy.daemon.outputs.web.caller import CALLER, NOBODY, identify
from gpuwhy.daemon.outputs.web.client import AS_LOCAL_USER
from gpuwhy.daemon.outputs.web.config import WebConfig
from gpuwhy.daemon.outputs.web.passwords import Passwords
from gpuwhy.daemon.outputs.web.routes import API, HEALTH, failure
from gpuwhy.log import log
from gpuwhy.text import printable

MAX_REQUEST_BYTES = 32 * 1024
WRONG_PASSWORD_SECONDS = 1.0
REFUSALS = ("bad_request", "client_certificate", "password", "timeout", "tls", "too_large")
_CHALLENGE = {"WWW-Authenticate": 'Basic realm="gpuwhy", charset="UTF-8"'}
_QUIET_SECONDS = 600.0
_LOOPBACK = ("127.0.0.1", "::1", "::ffff:127.0.0.1")
_GZIP = re.compile(r"(?:^|,)\s*gzip\s*(?:,|$|;(?!\s*q=0(?:\.0*)?\s*(?:,|$)))", re.IGNORECASE)
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "no-referrer",
    "Server": "gpuwhy",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "deny",
}


class Access:
    """Checks a request's form and credentials, and counts each refusal by its reason."""

    def __init__(
        self,
        config: Callable[[], WebConfig],
        agent_config: Callable[[], Config],
        refused: Counter[str],
    ) -> None:
        self._agent_config = agent_config
        self.config, self.refused, self._passwords = config, refused, Passwords()
        refused.update(dict.fromkeys(REFUSALS, 0))
        self._logged_at = float("-inf")

    async def answer(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        CALLER.set(NOBODY)
        try:
            refusal = await self._refusal(request)
            response = await handler(request) if refusal is None else refusal
        except web.HTTPException as error:  # the router's, for a target that is no path
            response = failure(error.status, "see / for the status page")
        except Exception as error:  # one route's trouble must not reach the others
            self.report(error)
            response = failure(500, "see the agent's log")
        response.headers.update({**_HEADERS, **self.config().headers})
        # Over loopback, compressing takes longer than sending.
        compress = request.remote not in _LOOPBACK and response.content_type != "application/gzip"
        if compress and _GZIP.search(request.headers.get("Accept-Encoding", "")):
            response.enable_compression(web.ContentCoding.gzip)
            response.headers["Vary"] = "Accept-Encoding"
        return response

    def report(self, error: object) -> None:
        """Logs a failure in one line, and seldom, since clients decide how often it happens."""
        if time.monotonic() - self._logged_at >= _QUIET_SECONDS:
            self._logged_at = time.monotonic()
            log.error("a request failed", problem=printable(repr(error), 500))

    async def _refusal(self, request: web.Request) -> web.Response | None:
        config = self.config()
        if config.tls and not request.secure:  # TLS was turned on a moment ago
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
        return await self._admit(request, config)

    async def _admit(self, request: web.Request, config: WebConfig) -> web.Response | None:
        """Returns the refusal, or else notes who the caller is."""
        tls, users, certificate = config.tls, config.users, request.get_extra_info("peercert")
        given, is_api = request.headers.get("Authorization"), request.path.startswith(API)
        guarded = bool(users or (tls and tls.requires_certificate))
        if guarded and is_api and given == AS_LOCAL_USER:
            caller = await identify(request, self._agent_config(), has_credentials=False)
            if caller.operator or caller.user is not None:
                CALLER.set(replace(caller, refused_metrics=True))
                return None
        if tls and not tls.admits(certificate):
            return self.refuse("client_certificate", 403, "it needs an allowed client certificate")
        if users and given is None:
            return self.refuse("password", 401, "it needs a user and password", **_CHALLENGE)
        if users and not await self._passwords.check(users, given or ""):
            refusal = self.refuse("password", 401, "wrong user or password", **_CHALLENGE)
            await asyncio.sleep(WRONG_PASSWORD_SECONDS)
            return refusal
        if is_api:
            CALLER.set(await identify(request, self._agent_config(), bool(users or certificate)))
        return None

    def refuse(self, reason: str, status: int, text: str, **headers: str) -> web.Response:
        self.refused[reason] += 1
        response = failure(status, text, **headers)
        response.force_close()
        return response

    def refuse_as_too_large(self) -> web.Response:
        return self.refuse("too_large", 431, f"the limit is {MAX_REQUEST_BYTES // 1024} KiB")
