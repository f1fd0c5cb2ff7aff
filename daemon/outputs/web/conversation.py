"""One connection, from its handshake to its close, with a deadline on every step."""

import asyncio
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus

import h11

from gpuwhy.daemon.outputs.web.config import WebConfig
from gpuwhy.daemon.outputs.web.crowd import Crowd, Seat
from gpuwhy.daemon.outputs.web.passwords import Passwords
from gpuwhy.daemon.outputs.web.response import Response, failure
from gpuwhy.daemon.outputs.web.routes import HEALTH, Routes, path_of
from gpuwhy.daemon.outputs.web.stream import Stream

MAX_REQUEST_BYTES = 32 * 1024
REQUEST_SECONDS = 10.0
ANSWER_SECONDS = 60.0
IDLE_SECONDS = 330.0  # Prometheus keeps a connection for five minutes
WRONG_PASSWORD_SECONDS = 1.0
_GOODBYE_SECONDS = 1.0
_GOODBYE_BYTES = 2**20
_LOOPBACK = ("127.0.0.1", "::1", "::ffff:127.0.0.1")
_CHALLENGE = {"WWW-Authenticate": 'Basic realm="gpuwhy", charset="UTF-8"'}

REFUSALS = (
    "bad_request",
    "client_certificate",
    "connections",
    "descriptors",
    "password",
    "password_queue",
    "slow_reader",
    "timeout",
    "tls",
    "too_large",
)


@dataclass(frozen=True)
class Site:
    """What all connections share."""

    config: Callable[[], WebConfig]
    routes: Routes
    passwords: Passwords
    crowd: Crowd
    refused: Counter[str]


class Conversation:
    def __init__(self, site: Site, stream: Stream, peer: str) -> None:
        self._site, self._stream = site, stream
        self._tls = site.config().tls
        self._http = h11.Connection(h11.SERVER, max_incomplete_event_size=MAX_REQUEST_BYTES)
        self._deadline: asyncio.TimerHandle | None = None
        self._seat = Seat(peer, asyncio.create_task(self._run()))
        self._seat.task.add_done_callback(self._end)  # also if it is evicted before it starts
        site.crowd.enter(self._seat)

    def _end(self, _: object) -> None:
        if self._deadline:
            self._deadline.cancel()
        self._stream.close()
        self._site.crowd.leave(self._seat)

    def _allow(self, seconds: float, reason: str | None) -> None:
        """Close the connection after `seconds`, unless it is allowed more before then."""
        if self._deadline:
            self._deadline.cancel()
        loop = asyncio.get_running_loop()
        self._deadline = loop.call_later(seconds, self._site.crowd.evict, self._seat, reason)

    async def _run(self) -> None:
        # A task that ends cancelled keeps its frames, and their buffers, until a full collection.
        with suppress(OSError, asyncio.CancelledError):
            self._allow(REQUEST_SECONDS, "timeout")
            if await self._handshake():
                while await self._exchange():
                    self._http.start_next_cycle()
                    await self._await_next_request()

    async def _handshake(self) -> bool:
        if self._tls is None:
            return True
        import ssl

        try:
            if await self._stream.start_tls(self._tls):
                return True
        except ssl.SSLError as error:
            unverified = isinstance(error, ssl.SSLCertVerificationError)
            self._site.refused["client_certificate" if unverified else "tls"] += 1
            await self._say_goodbye()
            return False
        if await self._stream.receive():
            await self._send_last(self._refuse("tls", 400, "this port speaks HTTPS"))
        return False

    async def _await_next_request(self) -> None:
        await asyncio.sleep(0)  # others get their turn between one client's requests
        if not self._http.trailing_data[0]:
            self._allow(IDLE_SECONDS, None)
            self._http.receive_data(await self._stream.receive())
        self._allow(REQUEST_SECONDS, "timeout")

    async def _exchange(self) -> bool:
        """Answer one request. Returns whether another may follow."""
        try:
            while (request := self._http.next_event()) is h11.NEED_DATA:
                self._http.receive_data(await self._stream.receive())
            # After a change of certificates, the client must connect again under the new ones.
            if not isinstance(request, h11.Request) or self._tls is not self._site.config().tls:
                return False
            has_body = not isinstance(self._http.next_event(), h11.EndOfMessage)
        except h11.RemoteProtocolError as error:
            if error.error_status_hint == 431:
                limit = f"the limit is {MAX_REQUEST_BYTES // 1024} KiB"
                await self._send_last(self._refuse("too_large", 431, limit))
            else:
                await self._send_last(self._refuse("bad_request", 400, "this is not HTTP/1"))
            return False
        self._allow(ANSWER_SECONDS, "slow_reader")
        path, headers = path_of(request.target), dict(request.headers)
        with_body = request.method != b"HEAD"
        refusal = self._check_form(request.method, has_body)
        if refusal is None and path != HEALTH:
            refusal = await self._check_credentials(headers.get(b"authorization"))
            if refusal is None:
                self._site.crowd.note_served(self._seat)
        if refusal:
            await self._send_last(refusal, with_body)
            return False
        self._stream.note_progress()
        await self._send(await self._answer(path, headers.get(b"accept-encoding", b"")), with_body)
        return self._http.our_state is self._http.their_state is h11.DONE

    async def _answer(self, path: str, accept_encoding: bytes) -> Response:
        response = await self._site.routes.answer(path)
        # Over loopback, compressing takes longer than sending.
        return response if self._seat.peer in _LOOPBACK else response.encoded(accept_encoding)

    def _check_form(self, method: bytes, has_body: bool) -> Response | None:
        if method not in (b"GET", b"HEAD"):
            return self._refuse("bad_request", 405, "it only reads", {"Allow": "GET, HEAD"})
        return self._refuse("too_large", 413, "a request may have no body") if has_body else None

    async def _check_credentials(self, header: bytes | None) -> Response | None:
        if self._tls and not self._tls.admits(self._stream.certificate):
            return self._refuse("client_certificate", 403, "it needs an allowed client certificate")
        if not (users := self._site.config().users):
            return None
        if header is None:
            return self._refuse("password", 401, "it needs a user and password", _CHALLENGE)
        right = await self._site.passwords.check(users, header, self._seat.peer)
        if right is None:
            reason = "too many passwords are being tried"
            return self._refuse("password_queue", 429, reason, {"Retry-After": "1"})
        if right:
            return None
        refusal = self._refuse("password", 401, "wrong user or password", _CHALLENGE)
        await asyncio.sleep(WRONG_PASSWORD_SECONDS)
        return refusal

    def _refuse(
        self, reason: str, status: int, text: str, headers: dict[str, str] | None = None
    ) -> Response:
        self._site.refused[reason] += 1
        return failure(status, text, headers)

    async def _send(self, response: Response, with_body: bool, last: bool = False) -> None:
        headers = response.head(self._site.config().headers)
        if last:
            headers["Connection"] = "close"
        status = HTTPStatus(response.status)
        head = h11.Response(status_code=status, reason=status.phrase, headers=[*headers.items()])
        body = [h11.Data(response.body)] if with_body else []
        data = b"".join(self._http.send(part) or b"" for part in (head, *body, h11.EndOfMessage()))
        self._site.crowd.note_unsent(self._seat, len(data))
        try:
            await self._stream.send(data)
        except asyncio.CancelledError:
            self._stream.discard_output()
            raise
        self._site.crowd.note_unsent(self._seat, 0)

    async def _send_last(self, response: Response, with_body: bool = True) -> None:
        with suppress(h11.LocalProtocolError):  # a body, for a HEAD that turned out malformed
            await self._send(response, with_body, last=True)
        await self._say_goodbye()

    async def _say_goodbye(self) -> None:
        self._allow(_GOODBYE_SECONDS, None)
        await self._stream.discard_input(_GOODBYE_BYTES)
