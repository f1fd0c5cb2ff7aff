"""The aiohttp application: the routes, and what is done for every request."""

import re
import time

from aiohttp import web
from aiohttp.typedefs import Handler

from gpuwhy.daemon.outputs.web.access import Access
from gpuwhy.daemon.outputs.web.connection import Connection
from gpuwhy.daemon.outputs.web.routes import Routes, failure
from gpuwhy.log import log
from gpuwhy.text import printable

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


class ErrorLog:
    """Logs a failure in one line, and seldom, since clients decide how often it happens."""

    def __init__(self) -> None:
        self._logged_at = float("-inf")

    def report(self, error: object) -> None:
        if time.monotonic() - self._logged_at >= _QUIET_SECONDS:
            self._logged_at = time.monotonic()
            log.error("a request failed", problem=printable(repr(error), 500))


def application(routes: Routes, access: Access, errors: ErrorLog) -> web.Application:
    @web.middleware
    async def answer(request: web.Request, handler: Handler) -> web.StreamResponse:
        assert isinstance(request.protocol, Connection)
        request.protocol.begin_request(request)
        try:
            refusal = await access.refusal(request)
            response = await handler(request) if refusal is None else refusal
        except web.HTTPException as error:  # the router's, for a target that is no path
            response = failure(error.status, "see / for the status page")
        except Exception as error:  # one route's trouble must not reach the others
            errors.report(error)
            response = failure(500, "see the agent's log")
        response.headers.update({**_HEADERS, **access.config().headers})
        # Over loopback, compressing takes longer than sending.
        compress = request.remote not in _LOOPBACK and response.content_type != "application/gzip"
        if compress and _GZIP.search(request.headers.get("Accept-Encoding", "")):
            response.enable_compression(web.ContentCoding.gzip)
            response.headers["Vary"] = "Accept-Encoding"
        return response

    app = web.Application(middlewares=[answer])
    app.add_routes(routes.table)
    return app
