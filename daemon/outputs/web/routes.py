"""What each path answers."""

import asyncio
import time
from collections.abc import Callable
from urllib.parse import urlsplit

from gpuwhy.daemon.outputs.metrics.exposition import CONTENT_TYPE
from gpuwhy.daemon.outputs.report import finding_json, report
from gpuwhy.daemon.outputs.state import State
from gpuwhy.daemon.outputs.web.history import history_json
from gpuwhy.daemon.outputs.web.output import WebOutput
from gpuwhy.daemon.outputs.web.pages import page
from gpuwhy.daemon.outputs.web.rationed import Ration
from gpuwhy.daemon.outputs.web.response import Response, as_json, failure
from gpuwhy.log import log
from gpuwhy.text import printable

HEALTH = "/healthz"
STUCK_SECONDS = 60.0  # past the interval
_QUIET_SECONDS = 600.0


def path_of(target: bytes) -> str:
    text = target.decode("latin-1")
    try:
        return text.partition("?")[0] if text.startswith("/") else urlsplit(text).path or "/"
    except ValueError:
        return ""


class Routes:
    def __init__(self, board: WebOutput) -> None:
        self._board = board
        self._builders: dict[str, Callable[[State], Response]] = {
            "/metrics": lambda _: Response(board.metrics(), CONTENT_TYPE),
            "/api/v1/findings": self._findings,
            "/api/v1/status": self._status,
            "/api/v1/history": lambda state: as_json(history_json(state)),
        }
        self._state, self._first_seen = board.state, time.monotonic()
        self._built: dict[str, Response] = {}  # from that state, so any crowd costs one a poll
        self._recording: asyncio.Task[Response] | None = None
        self._ration = Ration(burst_seconds=2.0)
        self._reported = float("-inf")

    async def answer(self, path: str) -> Response:
        if (state := self._board.state) is not self._state:
            self._state, self._first_seen, self._built = state, time.monotonic(), {}
        try:
            if path in self._builders:
                if path not in self._built:
                    self._built[path] = self._builders[path](state)
                return self._built[path]
            if path == HEALTH:
                return self._health()
            if path == "/api/v1/recording":
                return await self._shared_recording()
            return page(path) or failure(404, "see / for the status page, and /metrics")
        except Exception as error:  # one route's trouble must not reach the others
            self.report(error)
            return failure(500, "see the agent's log")

    def report(self, error: object) -> None:
        """Clients decide how often this happens, so most of it is not logged."""
        if time.monotonic() - self._reported >= _QUIET_SECONDS:
            self._reported = time.monotonic()
            log.error("a request failed", problem=printable(repr(error), 500))

    def _findings(self, _: State) -> Response:
        findings = self._board.state.diagnosis.findings
        return as_json({"findings": [finding_json(finding) for finding in findings]})

    def _status(self, state: State) -> Response:
        board = self._board
        return as_json(
            report(state) | {"hostname": board.hostname, "interval_seconds": board.config.interval}
        )

    def _health(self) -> Response:
        """Of the agent alone: a restart does not mend a sick GPU, and would lose its history."""
        still = time.monotonic() - self._first_seen
        if still > self._board.config.interval + STUCK_SECONDS:
            return failure(503, f"the agent has not polled for {still:.0f} s")
        return Response(b"ok\n")

    async def _shared_recording(self) -> Response:
        if self._recording is None:
            self._recording = asyncio.create_task(self._record())
        return await asyncio.shield(self._recording)

    async def _record(self) -> Response:
        def encode() -> bytes:
            from gpuwhy.daemon.recording import encode_recording

            state = self._board.state
            return encode_recording(state.history, state.settings)

        try:
            await self._ration.rested()
            body = await self._ration.run(encode)
        finally:
            self._recording = None
        name = 'attachment; filename="gpuwhy-recording.jsonl.gz"'
        return Response(body, "application/gzip", headers={"Content-Disposition": name})
