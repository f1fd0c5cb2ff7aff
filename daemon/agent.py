"""The loop: take a snapshot, diagnose it, publish it, sleep."""

import os
import select
import signal
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from queue import SimpleQueue
from threading import Event, Thread

from gpuwhy import __version__
from gpuwhy.collectors.jobs.connector import subscribe
from gpuwhy.daemon import systemd
from gpuwhy.daemon.config.schema import Config
from gpuwhy.daemon.feed import Feed
from gpuwhy.daemon.outputs.metrics.output import MetricsOutput
from gpuwhy.daemon.outputs.state import State
from gpuwhy.daemon.outputs.web.config import load_web_config
from gpuwhy.daemon.outputs.web.routes import WebOutput
from gpuwhy.daemon.outputs.web.server import WebServer
from gpuwhy.daemon.pipeline import Pipeline
from gpuwhy.daemon.publisher import OutputRow, Publisher
from gpuwhy.daemon.state_lock import StateLock
from gpuwhy.errors import UserError
from gpuwhy.log import log
from gpuwhy.model.faults import Sign
from gpuwhy.model.findings import Finding
from gpuwhy.model.saved import SavedJob

_INHERITED_SOCKET = "GPUWHY_LISTEN_FD"
_STOPPING_SECONDS = 1.8


class Agent:
    """Runs until SIGTERM or SIGINT, and reloads its configuration on SIGHUP."""

    def __init__(self, load: Callable[[], Config], keeps_state: bool = False) -> None:
        """With `keeps_state`, it takes the state folder for itself, or raises UserError."""
        # Not a SimpleQueue, whose `get` can block for ever when a poll is overdue.
        self._signals, self._signalled = os.pipe()
        self._stopping: SimpleQueue[None] = SimpleQueue()  # unlike an Event, safe in a handler
        self._stopped = Event()
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, self._receive)
        Thread(target=self._exit_if_stuck, name="exit", daemon=True).start()
        self._load = load
        self.config = load()
        self._lock = StateLock(self.config.state_dir) if keeps_state else None
        inherited = os.environ.pop(_INHERITED_SOCKET, None)
        self._server = _bind(self.config, int(inherited) if inherited else None)
        self._metrics = MetricsOutput()
        self._web = WebOutput(self._metrics)
        self._obstacle = ""
        self._due = 0.0  # when the last poll was

    @property
    def url(self) -> str:
        return self._server.url

    def run(
        self,
        feed: Feed,
        outputs: Sequence[OutputRow],
        restored: Sequence[Finding] = (),
        ended_signs: Sequence[Sign] = (),
        saved_jobs: Sequence[SavedJob] = (),
    ) -> int:
        """From its last run: the open findings, the signs that had ended, and the jobs."""
        pipeline = Pipeline(self.config.settings, restored, ended_signs, saved_jobs)
        served = OutputRow("metrics", lambda: self._metrics), OutputRow("web", lambda: self._web)
        publisher = Publisher([*served, *outputs])

        def step() -> State:
            pipeline.configure(self.config.settings)
            state = pipeline.step(
                feed.snapshot(self.config, pipeline.diagnosis), publisher.failures()
            )
            seconds = publisher.durations()
            state = replace(
                state,
                config=self.config,
                positions=feed.positions,
                output_seconds=seconds,
                output_counts=publisher.counts(),
                sent=publisher.sent(),
                cannot_send=publisher.cannot_send(),
                unsaved=publisher.unsaved,
            )
            publisher.publish(state)
            return state

        listener: int | None = None  # for a fresh process
        try:
            log.info("started", version=__version__, url=self.url)
            self._due = time.monotonic()
            first = step()
            for output in (self._metrics, self._web):  # their threads may not have had it yet
                output.publish(first)
            self._server.start(self._web)
            systemd.notify("READY=1")
            while self._sleep():
                if step().snapshot.driver.library_replaced and self._can_start_afresh():
                    listener = os.dup(self._server.fileno())
                    break
            else:
                systemd.notify("STOPPING=1")
        finally:
            for part in (self._server, publisher, feed):
                part.close()
        if listener is not None:
            _start_afresh(listener, self._lock)
        log.info("stopped")
        self._stopped.set()
        return 0

    def _receive(self, number: int, _: object) -> None:
        os.write(self._signalled, bytes([number]))
        if number != signal.SIGHUP:
            self._stopping.put(None)

    def _exit_if_stuck(self) -> None:
        """On a dead mount, or a log that nobody reads. What is stored survives a sudden end."""
        self._stopping.get()
        if not self._stopped.wait(_STOPPING_SECONDS):
            os._exit(0)

    def _sleep(self) -> bool:
        """Until the next poll is due, which after a reload is at once. Returns whether to go on."""
        due = self._due = max(self._due + self.config.interval, time.monotonic())
        while True:
            systemd.notify("WATCHDOG=1")
            remaining = max(due - time.monotonic(), 0)
            wait = min(remaining, systemd.watchdog_period())
            if not select.select([self._signals], [], [], wait)[0]:
                if time.monotonic() >= due:
                    return True
                continue
            (received,) = os.read(self._signals, 1)
            if received == signal.SIGHUP:
                self._reload()
                self._due = time.monotonic()
            return received == signal.SIGHUP

    def _reload(self) -> None:
        systemd.notify(f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}")
        lock = old = self._lock
        try:
            config = self._load()
            if old and config.state_dir != self.config.state_dir:
                lock = StateLock(config.state_dir, old)
            self._move_server(config)
        except UserError as error:
            log.error("configuration refused; keeping the old one", problem=str(error))
        else:
            self.config, self._lock = config, lock
            log.info("configuration reloaded", url=self.url)
        for unused in {lock, old} - {self._lock}:
            if unused:
                unused.release()
        systemd.notify("READY=1")

    def _move_server(self, config: Config) -> None:
        if config.listen == self.config.listen:
            self._server.reload(config.web_config_file)
            return
        self._server.close()  # first, since the new address may overlap the old
        try:
            self._server = _bind(config)
        except UserError:
            self._server = _bind(self.config)
            raise
        finally:
            self._server.start(self._web)

    def _can_start_afresh(self) -> bool:
        try:
            config = self._load()
            load_web_config(config.web_config_file)
            if self._lock and config.state_dir != self.config.state_dir:
                StateLock(config.state_dir, self._lock).release()
        except UserError as error:  # the new process would exit, and nothing would be served
            if str(error) != self._obstacle:
                log.error("cannot start afresh for the new driver", problem=str(error))
            self._obstacle = str(error)
            return False
        return True


def _start_afresh(listener: int, lock: StateLock | None) -> None:
    """A process never unloads NVML, so a new one needs a new process. It keeps what it holds."""
    log.warning("the driver's library was replaced; starting afresh to load it")
    os.set_inheritable(listener, True)
    kept = {_INHERITED_SOCKET: str(listener)}
    for held in (lock, subscribe()):
        kept |= held.for_exec() if held else {}
    os.execve(sys.executable, sys.orig_argv, os.environ | kept)


def _bind(config: Config, inherited: int | None = None) -> WebServer:
    return WebServer(config.listen, config.web_config_file, inherited)
