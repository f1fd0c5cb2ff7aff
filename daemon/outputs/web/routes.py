"""The output behind the API and the status page: what each path answers."""

import asyncio
import json
import time
from collections.abc import Callable
from http import HTTPStatus

from aiohttp import web
from aiohttp.typedefs import Handler

from gpuwhy.daemon.outputs.metrics.output import MetricsOutput
from gpuwhy.daemon.outputs.report import finding_json, hostname, report
from gpuwhy.daemon.outputs.state import State
from gpuwhy.daemon.outputs.web.history import history_json
from gpuwhy.daemon.outputs.web.incidents import StoreRoutes
from gpuwhy.daemon.outputs.web.pages import page
from gpuwhy.daemon.recording import encode_recording

HEALTH = "/healthz"
STUCK_SECONDS = 60.0  # past the interval


def failure(status: int, reason: str, **headers: str) -> web.Response:
    text = f"{status} {HTTPStatus(status).phrase}: {reason}\n"
    return web.Response(status=status, text=text, headers=headers)


def _findings(state: State) -> object:
    findings = [finding_json(finding) for finding in state.diagnosis.findings]
    return {"findings": findings, "warming_up": state.diagnosis.warming_up}


def _status(state: State) -> object:
    return report(state) | {"hostname": hostname(state), "interval_seconds": state.config.interval}


class WebOutput:
    """The table of paths, and their handlers. The loop gives it each state, and HTTP only reads."""

    def __init__(self, metrics: MetricsOutput) -> None:
        self.metrics = metrics
        self._encoding: asyncio.Task[bytes] | None = None
        self.table = [
            web.get("/metrics", self._scrape),
            web.get(HEALTH, self._health),
            web.get("/api/v1/findings", self._json(_findings)),
            web.get("/api/v1/status", self._json(_status)),
            web.get("/api/v1/history", self._json(history_json)),
            web.get("/api/v1/recording", self._recording),
            *StoreRoutes(lambda: self._state).table,
            web.get("/{page:(?s:.*)}", self._page),
        ]

    def publish(self, state: State) -> None:
        self._state, self._published_at = state, time.monotonic()

    def _json(self, build: Callable[[State], object]) -> Handler:
        async def handle(_: web.Request) -> web.Response:
            text = json.dumps(build(self._state), separators=(",", ":"))
            return web.Response(body=text.encode(), content_type="application/json")

        return handle

    async def _scrape(self, request: web.Request) -> web.Response:
        body, content_type = self.metrics.render(request.headers.get("Accept", ""))
        return web.Response(body=body, headers={"Content-Type": content_type})

    async def _health(self, _: web.Request) -> web.Response:
        """Of the agent alone: a restart does not mend a sick GPU, and would lose its history."""
        still = time.monotonic() - self._published_at
        if still > self._state.config.interval + STUCK_SECONDS:
            return failure(503, f"the agent has not polled for {still:.0f} s")
        return web.Response(text="ok\n")

    async def _recording(self, _: web.Request) -> web.Response:
        if self._encoding is None or self._encoding.done():  # those who ask meanwhile share it
            work = asyncio.to_thread(encode_recording, self._state.history, self._state.settings)
            self._encoding = asyncio.create_task(work)
        headers = {"Content-Disposition": 'attachment; filename="gpuwhy-recording.jsonl.gz"'}
        body = await asyncio.shield(self._encoding)
        return web.Response(body=body, content_type="application/gzip", headers=headers)

    async def _page(self, request: web.Request) -> web.Response:
        if request.path == "/runbooks":
            return web.Response(status=308, headers={"Location": "runbooks/"})
        if found := page(request.path):
            return web.Response(text=found.text, content_type=found.content_type)
        return failure(404, "see / for the status page, and /metrics")
