"""The HTTP server: aiohttp, in a thread of its own."""

import asyncio
from concurrent.futures import Future
from threading import Thread

from aiohttp import web

from gpuwhy.daemon.config.values import Address
from gpuwhy.daemon.outputs.web.access import Access
from gpuwhy.daemon.outputs.web.connection import connect, through_connection
from gpuwhy.daemon.outputs.web.listener import from_here, listen
from gpuwhy.daemon.outputs.web.routes import WebOutput
from gpuwhy.daemon.outputs.web.watcher import Watcher

_RETRY_SECONDS = 0.1
_CLOSE_SECONDS = 0.5


class WebServer:
    """Serves the web and metrics outputs at one address."""

    def __init__(
        self, address: Address, web_config_file: str | None, inherited: int | None = None
    ) -> None:
        """Binds at once, or adopts the listening descriptor `inherited`."""
        self._watcher = Watcher(web_config_file)
        self._listener = listen(address, inherited)
        self._address = from_here(Address(address.host, self._listener.getsockname()[1]))
        self._thread: Thread | None = None
        self._closed: Future[None] = Future()

    @property
    def url(self) -> str:
        return f"{'https' if self._watcher.config.tls else 'http'}://{self._address}"

    def fileno(self) -> int:
        return self._listener.fileno()

    def start(self, output: WebOutput) -> None:
        """It and its metrics must have been given a state."""
        access = Access(lambda: self._watcher.config, output.metrics.refused)
        serving = self._serve(output, access)
        self._thread = Thread(target=asyncio.run, args=[serving], name="web", daemon=True)
        self._thread.start()
        self._watcher.start()

    def reload(self, web_config_file: str | None) -> None:
        old, self._watcher = self._watcher, Watcher(web_config_file)
        old.stop()
        self._watcher.start()

    def close(self) -> None:
        """Leaves a duplicate of the descriptor listening."""
        self._watcher.stop()
        if self._thread and not self._closed.done():
            self._closed.set_result(None)
            self._thread.join(_CLOSE_SECONDS)
        self._listener.close()

    async def _serve(self, output: WebOutput, access: Access) -> None:
        loop, app = asyncio.get_running_loop(), web.Application(middlewares=[through_connection])
        loop.set_exception_handler(lambda _, it: access.report(it.get("exception", it["message"])))
        app.add_routes(output.table)
        runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=_RETRY_SECONDS)
        await runner.setup()
        assert runner.server
        accepting = asyncio.create_task(self._accept(runner.server, access))
        await asyncio.wrap_future(self._closed)
        accepting.cancel()
        await runner.cleanup()

    async def _accept(self, server: web.Server, access: Access) -> None:
        # Not one of aiohttp's sites: those fix TLS at the start, and hide failed handshakes.
        connecting: set[asyncio.Task[None]] = set()  # the loop holds tasks only weakly
        while True:
            try:
                sock, _ = await asyncio.get_running_loop().sock_accept(self._listener)
            except OSError:  # such as no descriptor left; the client waits in the backlog
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            connecting.add(task := asyncio.create_task(connect(sock, server, access)))
            task.add_done_callback(connecting.discard)
