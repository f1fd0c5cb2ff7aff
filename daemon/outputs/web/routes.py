"""What each path answers."""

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
from gpuwhy.daemon.outputs.web.output import WebOutput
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


class Routes:
    """The table of paths, and their handlers."""

    def __init__(self, output: WebOutput, metrics: MetricsOutput) -> None:
        self._output, self._metrics = output, metrics
        self._encoding: asyncio.Task[bytes] | None = None
        self.table = [
            web.get("/metrics", self._scrape),
            web.get(HEALTH, self._health),
            web.get("/api/v1/findings", self._json(_findings)),
            web.get("/api/v1/status", self._json(_status)),
            web.get("/api/v1/history", self._json(history_json)),
            web.get("/api/v1/recording", self._recording),
            web.get("/{page:(?s:.*)}", self._page),
        ]

    def _json(self, build: Callable[[State], object]) -> Handler:
        built_at, text = None, ""

        async def handle(_: web.Request) -> web.Response:
            nonlocal built_at, text
            if built_at != (published_at := self._output.published_at):  # at most once a poll
                text = json.dumps(build(self._output.state), separators=(",", ":"))
                built_at = published_at
            return web.Response(body=text.encode(), content_type="application/json")

        return handle

    async def _scrape(self, request: web.Request) -> web.Response:
        body, content_type = self._metrics.render(request.headers.get("Accept", ""))
        return web.Response(body=body, headers={"Content-Type": content_type})

    async def _health(self, _: web.Request) -> web.Response:
        """Of the agent alone: a restart does not mend a sick GPU, and would lose its history."""
        still = time.monotonic() - self._output.published_at
        if still > self._output.state.config.interval + STUCK_SECONDS:
            return failure(503, f"the agent has not polled for {still:.0f} s")
        return web.Response(text="ok\n")

    async def _recording(self, _: web.Request) -> web.Response:
        if self._encoding is None or self._encoding.done():  # those who ask meanwhile share it
            state = self._output.state
            work = asyncio.to_thread(encode_recording, state.history, state.settings)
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
