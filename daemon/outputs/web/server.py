"""The HTTP server: aiohttp, in a thread of its own."""

import asyncio
import threading
from contextlib import suppress

from aiohttp import web

from gpuwhy.daemon.config.values import Address
from gpuwhy.daemon.outputs.metrics.output import MetricsOutput
from gpuwhy.daemon.outputs.web.access import Access
from gpuwhy.daemon.outputs.web.application import ErrorLog, application
from gpuwhy.daemon.outputs.web.connection import connect
from gpuwhy.daemon.outputs.web.listener import from_here, listen
from gpuwhy.daemon.outputs.web.output import WebOutput
from gpuwhy.daemon.outputs.web.routes import Routes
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
        self._running: tuple[threading.Thread, asyncio.Task[None]] | None = None

    @property
    def url(self) -> str:
        return f"{'https' if self._watcher.config.tls else 'http'}://{self._address}"

    def fileno(self) -> int:
        return self._listener.fileno()

    def start(self, output: WebOutput, metrics: MetricsOutput) -> None:
        """Both must have been given a state."""
        access, errors = Access(lambda: self._watcher.config, metrics.refused), ErrorLog()
        app = application(Routes(output, metrics), access, errors)
        loop = asyncio.new_event_loop()
        loop.set_exception_handler(lambda _, it: errors.report(it.get("exception", it["message"])))
        task = loop.create_task(self._serve(app, access))
        thread = threading.Thread(target=_run, args=(task,), name="web", daemon=True)
        self._running = thread, task
        thread.start()
        self._watcher.start()

    def reload(self, web_config_file: str | None) -> None:
        old, self._watcher = self._watcher, Watcher(web_config_file)
        old.stop()
        if self._running:
            self._watcher.start()

    def close(self) -> None:
        """Leaves a duplicate of the descriptor listening."""
        self._watcher.stop()
        if self._running:
            (thread, task), self._running = self._running, None
            task.get_loop().call_soon_threadsafe(task.cancel)
            thread.join(_CLOSE_SECONDS)
        self._listener.close()

    async def _serve(self, app: web.Application, access: Access) -> None:
        # Not one of aiohttp's sites: those fix TLS at the start, and hide failed handshakes.
        runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=_RETRY_SECONDS)
        await runner.setup()
        assert runner.server
        connecting: set[asyncio.Task[None]] = set()  # the loop holds tasks only weakly
        try:
            while True:
                try:
                    sock, _ = await asyncio.get_running_loop().sock_accept(self._listener)
                except OSError:  # such as no descriptor left; the client waits in the backlog
                    await asyncio.sleep(_RETRY_SECONDS)
                    continue
                connecting.add(task := asyncio.create_task(connect(sock, runner.server, access)))
                task.add_done_callback(connecting.discard)
        finally:
            await runner.cleanup()


def _run(serving: "asyncio.Task[None]") -> None:
    loop = serving.get_loop()
    with suppress(asyncio.CancelledError):
        loop.run_until_complete(serving)
    if tasks := asyncio.all_tasks(loop):
        for task in tasks:
            task.cancel()
        loop.run_until_complete(asyncio.wait(tasks))
    loop.close()
