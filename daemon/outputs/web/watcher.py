"""Keeps the web configuration up with its files, so that a renewed certificate needs no signal."""

import threading
from collections.abc import Callable

from gpuwhy.daemon.outputs.web.config import load_web_config
from gpuwhy.errors import UserError
from gpuwhy.log import log

LOOK_SECONDS = 1.0


class Watcher:
    """It has its own thread, so that a file on a dead mount can't hold up a scrape."""

    def __init__(self, path: str | None, on_change: Callable[[], None]) -> None:
        self.config = load_web_config(path)
        self._path, self._on_change = path, on_change
        self._stopped = threading.Event()

    def start(self) -> None:
        if self._path is not None:
            threading.Thread(target=self._watch, name="web-config", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _watch(self) -> None:
        logged = ""
        while not self._stopped.wait(LOOK_SECONDS):
            problem = self._refresh() if self.config.is_outdated() else ""
            if problem and problem != logged:
                log.error("web configuration refused; keeping the old one", problem=problem)
            logged = problem

    def _refresh(self) -> str:
        """Returns what kept it from being loaded."""
        try:
            config = load_web_config(self._path)
        except UserError as error:
            return str(error)
        # A file that is half written, or empty after a full disk, is valid and guards nothing.
        if lost := self.config.guards - config.guards:
            return f"it turns off {' and '.join(sorted(lost))}; reload the agent if that is meant"
        self.config = config
        self._on_change()
        log.info("web configuration reloaded")
        return ""
