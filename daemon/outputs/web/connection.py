"""Hands an accepted socket to aiohttp, under the TLS settings of the moment."""

import asyncio
import socket
import ssl

from aiohttp import web
from aiohttp.http_exceptions import LineTooLong
from aiohttp.typedefs import Handler

from gpuwhy.daemon.outputs.web.access import MAX_REQUEST_BYTES, Access

REQUEST_SECONDS = 10.0  # for each of the first byte, the handshake and the first request
IDLE_SECONDS = 330.0  # Prometheus keeps a connection for five minutes
_TLS_HANDSHAKE = b"\x16"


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


async def connect(sock: socket.socket, server: web.Server, access: Access) -> None:
    loop, tls = asyncio.get_running_loop(), access.config().tls
    try:
        # Plain HTTP on a TLS port is let through, to be told so.
        context = tls.context if tls and await _first_byte(sock) == _TLS_HANDSHAKE else None
        await loop.connect_accepted_socket(
            lambda: Connection(server, access),
            sock,
            ssl=context,
            ssl_handshake_timeout=REQUEST_SECONDS if context else None,
        )
    except ssl.SSLCertVerificationError:
        access.refused["client_certificate"] += 1
    except ssl.SSLError:
        access.refused["tls"] += 1
    except (asyncio.TimeoutError, ConnectionAbortedError):
        access.refused["timeout"] += 1
    except OSError:  # the client has gone
        pass


async def _first_byte(sock: socket.socket) -> bytes:
    """Leaves it unread. Closes the socket if none comes."""
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(sock, readable.set)
    try:
        try:
            await asyncio.wait_for(readable.wait(), REQUEST_SECONDS)
        finally:
            loop.remove_reader(sock)
        return sock.recv(1, socket.MSG_PEEK)
    except BaseException:
        sock.close()
        raise
