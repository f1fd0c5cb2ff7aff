"""One client's socket, plain or TLS.

asyncio's own TLS transport sets 256 KiB aside for each connection, even one that never speaks.
"""

import asyncio
import socket
import struct
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from gpuwhy.daemon.outputs.web.tls import Tls

_READ_BYTES = 16 * 1024
# A client that sends a byte at a time would wake us for each. Past a few, let them gather.
_PROMPT_WAITS = 6
_DRIP_PAUSE = 0.5
_TLS_HANDSHAKE = b"\x16"

Result = TypeVar("Result")


async def ready(sock: socket.socket, writing: bool = False) -> None:
    loop, descriptor, event = asyncio.get_running_loop(), sock.fileno(), asyncio.Event()
    (loop.add_writer if writing else loop.add_reader)(descriptor, event.set)
    try:
        await event.wait()
    finally:
        (loop.remove_writer if writing else loop.remove_reader)(descriptor)


class Stream:
    def __init__(self, sock: socket.socket) -> None:
        sock.setblocking(False)
        self._socket = sock
        self._waits = 0
        self.certificate: dict[str, Any] | None = None
        # TLS may need to read in order to write, and the other way round.
        self._wants_input: tuple[type[OSError], ...] = ()
        self._wants_room: tuple[type[OSError], ...] = ()

    def note_progress(self) -> None:
        self._waits = 0

    async def start_tls(self, tls: Tls) -> bool:
        """Returns False, having read nothing, if the client does not speak TLS."""
        import ssl

        if await self._retry(partial(self._socket.recv, 1, socket.MSG_PEEK)) != _TLS_HANDSHAKE:
            return False
        self._socket = secured = tls.context.wrap_socket(
            self._socket, server_side=True, do_handshake_on_connect=False
        )
        self._wants_input, self._wants_room = (ssl.SSLWantReadError,), (ssl.SSLWantWriteError,)
        await self._retry(secured.do_handshake)
        self.certificate = secured.getpeercert()
        self.note_progress()
        return True

    async def receive(self) -> bytes:
        return await self._retry(partial(self._socket.recv, _READ_BYTES))

    async def send(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[await self._retry(partial(self._socket.send, rest), writing=True) :]

    async def discard_input(self, most: int) -> None:
        """Closing with input unread resets the connection, and the client may lose our answer."""
        self._socket.shutdown(socket.SHUT_WR)
        while most > 0 and (data := await self.receive()):
            most -= len(data)
            await asyncio.sleep(0)

    def discard_output(self) -> None:
        """Have `close` free what the kernel still holds for a client that does not read."""
        with suppress(OSError):
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    def close(self) -> None:
        self._socket.close()

    async def _retry(self, operation: Callable[[], Result], writing: bool = False) -> Result:
        while True:
            try:
                return operation()
            except self._wants_input:
                wants_room = False
            except self._wants_room:
                wants_room = True
            except BlockingIOError:
                wants_room = writing
            await ready(self._socket, wants_room)
            self._waits += not wants_room
            if self._waits > _PROMPT_WAITS:
                await asyncio.sleep(_DRIP_PAUSE)
