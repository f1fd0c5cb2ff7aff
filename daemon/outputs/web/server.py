"""The HTTP server: one thread that accepts connections and runs their conversations."""

import asyncio
import errno
import threading
from contextlib import suppress
from typing import Any

from gpuwhy.daemon.config.values import Address
from gpuwhy.daemon.outputs.web.conversation import REFUSALS, Conversation, Site
from gpuwhy.daemon.outputs.web.crowd import Crowd
from gpuwhy.daemon.outputs.web.listener import from_here, listen
from gpuwhy.daemon.outputs.web.output import WebOutput
from gpuwhy.daemon.outputs.web.passwords import Passwords
from gpuwhy.daemon.outputs.web.rationed import Ration
from gpuwhy.daemon.outputs.web.routes import Routes
from gpuwhy.daemon.outputs.web.stream import Stream, ready
from gpuwhy.daemon.outputs.web.watcher import Watcher

# Clients that come straight back after a refusal would spin a core. So after a burst of
# refusals, connections are accepted at a pace, and wait their turn in the kernel's queue.
_REFUSAL_CPU_SECONDS = 0.0003
_REFUSAL_BURST = 1000
_DESCRIPTOR_PAUSE = 0.003  # gives the last newcomer time to speak
_FAILURE_PAUSE = 0.1
_CLOSE_SECONDS = 0.5


class WebServer:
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

    def start(self, board: WebOutput) -> None:
        board.refused.update(dict.fromkeys(REFUSALS, 0))
        routes = Routes(board)
        site = Site(
            lambda: self._watcher.config, routes, Passwords(), Crowd(board.refused), board.refused
        )

        def on_error(_: object, context: dict[str, Any]) -> None:
            routes.report(context.get("exception") or context["message"])

        loop = asyncio.new_event_loop()
        loop.set_exception_handler(on_error)
        task = loop.create_task(self._accept_forever(site))
        thread = threading.Thread(target=_run, args=(task, site.crowd), name="web", daemon=True)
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

    async def _accept_forever(self, site: Site) -> None:
        ration, refusals = Ration(_REFUSAL_BURST * _REFUSAL_CPU_SECONDS), site.refused.total()
        while True:
            await ready(self._listener)
            if pause := self._accept(site):
                await asyncio.sleep(pause)
            elif site.refused.total() > refusals:
                refusals = site.refused.total()
                ration.charge(_REFUSAL_CPU_SECONDS)
                await ration.rested()

    def _accept(self, site: Site) -> float:
        """Returns how long to wait before the next."""
        try:
            sock, (peer, *_) = self._listener.accept()
        except (BlockingIOError, ConnectionError):
            return 0
        except OSError as error:
            if error.errno not in (errno.EMFILE, errno.ENFILE):
                return _FAILURE_PAUSE
            anyone = len(site.crowd) > 0
            if site.crowd.free_descriptor():
                return self._accept(site)  # at once, before another thread takes it
            return _DESCRIPTOR_PAUSE if anyone else _FAILURE_PAUSE
        Conversation(site, Stream(sock), peer)
        if site.crowd.is_overfull():
            site.crowd.make_room("connections")
        return 0


def _run(accepting: "asyncio.Task[None]", crowd: Crowd) -> None:
    loop = accepting.get_loop()
    with suppress(asyncio.CancelledError):
        loop.run_until_complete(accepting)
    if tasks := asyncio.all_tasks(loop):
        for task in tasks:
            task.cancel()
        loop.run_until_complete(asyncio.wait(tasks))
    crowd.close()
    loop.close()
