"""The HTTP server: aiohttp, in a thread of its own."""

import asyncio
from contextlib import suppress
from threading import Thread

from aiohttp import web

from gpuwhy.daemon.config.values import Address
from gpuwhy.daemon.outputs.web import connection
from gpuwhy.daemon.outputs.web.access import Access
from gpuwhy.daemon.outputs.web.connection import Connection, through_connection
from gpuwhy.daemon.outputs.web.listener import BACKLOG, from_here, listen
from gpuwhy.daemon.outputs.web.routes import WebOutput
from gpuwhy.daemon.outputs.web.watcher import Watcher

_SHUTDOWN_SECONDS = 0.1
_CLOSE_SECONDS = 0.5


class WebServer:
    """Serves the web and metrics outputs at one address."""

    def __init__(
        self, address: Address, web_config_file: str | None, inherited: int | None = None
    ) -> None:
        """Binds at once, or adopts the listening descriptor `inherited`."""
        self._watcher = Watcher(web_config_file, self._wake)
        self._listener = listen(address, inherited)
        self._address = from_here(Address(address.host, self._listener.getsockname()[1]))
        self._thread: Thread | None = None
        self._loop: asyncio.AbstractEventLoop | None = None
        self._changed, self._closed = asyncio.Event(), False

    @property
    def url(self) -> str:
        return f"{'https' if self._watcher.config.tls else 'http'}://{self._address}"

    def fileno(self) -> int:
        return self._listener.fileno()

    def start(self, output: WebOutput) -> None:
        """It and its metrics must have been given a state."""
        access = Access(
            lambda: self._watcher.config, lambda: output.state.config, output.metrics.refused
        )
        serving = self._serve(output, access)
        self._thread = Thread(target=asyncio.run, args=[serving], name="web", daemon=True)
        self._thread.start()
        self._watcher.start()

    def reload(self, web_config_file: str | None) -> None:
        old, self._watcher = self._watcher, Watcher(web_config_file, self._wake)
        old.stop()
        self._wake()
        self._watcher.start()

    def close(self) -> None:
        """Leaves a duplicate of the descriptor listening."""
        self._watcher.stop()
        self._closed = True
        self._wake()
        if self._thread:
            self._thread.join(_CLOSE_SECONDS)
        self._listener.close()

    def _wake(self) -> None:
        if self._loop:
            with suppress(RuntimeError):  # it has ended
                self._loop.call_soon_threadsafe(self._changed.set)

    async def _serve(self, output: WebOutput, access: Access) -> None:
        loop, app = asyncio.get_running_loop(), web.Application(middlewares=[through_connection])
        self._loop = loop
        loop.set_exception_handler(lambda _, it: access.report(it.get("exception", it["message"])))
        app.add_routes(output.table)
        runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=_SHUTDOWN_SECONDS)
        await runner.setup()
        assert runner.server
        server = runner.server
        while not self._closed:
            tls = self._watcher.config.tls
            listening = await loop.create_server(
                lambda: Connection(server, access),
                sock=self._listener.dup(),
                backlog=BACKLOG,
                ssl=tls.context if tls else None,
                ssl_handshake_timeout=connection.REQUEST_SECONDS if tls else None,
            )
            while not self._closed and self._watcher.config.tls is tls:
                await self._changed.wait()
                self._changed.clear()
            listening.close()
        await runner.cleanup()
