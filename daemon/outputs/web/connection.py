"""The limits on a connection that aiohttp has no setting for.

A client that closes its sending side, as `nc -N` does, may get no answer.
"""

import asyncio

from aiohttp import web
from aiohttp.http_exceptions import LineTooLong
from aiohttp.typedefs import Handler

from gpuwhy.daemon.outputs.web.access import MAX_REQUEST_BYTES, Access

REQUEST_SECONDS = 10.0  # for each of the TLS handshake and the first request
IDLE_SECONDS = 330.0  # Prometheus keeps a connection for five minutes


class Connection(web.RequestHandler):
    """aiohttp's connection, with a deadline, and with bad requests counted instead of logged."""

    def __init__(self, server: web.Server, access: Access) -> None:
        limit, loop = MAX_REQUEST_BYTES, asyncio.get_running_loop()
        super().__init__(server, loop=loop, max_line_size=limit, max_field_size=limit)
        self._access = access

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        assert self.transport
        self._abort = self.transport.abort  # closing would wait for a client that never reads
        self._deadline = self._loop.call_later(REQUEST_SECONDS, self._time_out)

    def connection_lost(self, exc: BaseException | None) -> None:
        self._deadline.cancel()
        super().connection_lost(exc)

    async def answer(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        self._deadline.cancel()
        context, tls = request.get_extra_info("sslcontext"), self._access.config().tls
        # After a change of certificates, the client must connect again under the new ones.
        if self.transport is None or (context and tls and context is not tls.context):
            self._abort()
            raise asyncio.CancelledError
        self._deadline = self._loop.call_later(IDLE_SECONDS, self._abort)
        return await self._access.answer(request, handler)

    def handle_error(
        self,
        request: web.BaseRequest,
        status: int = 500,
        exc: BaseException | None = None,
        message: str | None = None,
    ) -> web.StreamResponse:
        if isinstance(exc, LineTooLong) or "Too many headers" in (message or ""):
            return self._access.refuse_as_too_large()
        return self._access.refuse("bad_request", 400, "this is not HTTP/1")

    def log_exception(self, *_: object, exc_info: object = None, **__: object) -> None:
        self._access.report(exc_info)

    def _time_out(self) -> None:
        self._access.refused["timeout"] += 1
        self._abort()


@web.middleware
async def through_connection(request: web.Request, handler: Handler) -> web.StreamResponse:
    assert isinstance(request.protocol, Connection)
    return await request.protocol.answer(request, handler)
