"""The output behind the API and the status page: what each path answers."""

import asyncio
import json
import time
from collections.abc import Callable
from http import HTTPStatus

from aiohttp import web
from aiohttp.typedefs import Handler

from gpuwhy.daemon.outputs.metrics.output import MetricsOutput
from gpuwhy.daemon.outputs.report import hostname, report, timed_json
from gpuwhy.daemon.outputs.state import State
from gpuwhy.daemon.outputs.web.curves import JobCurves
from gpuwhy.daemon.outputs.web.history import history_json
from gpuwhy.daemon.outputs.web.incidents import STORE_ERRORS, StoreRoutes
from gpuwhy.daemon.outputs.web.pages import page
from gpuwhy.daemon.outputs.web.recordings import file_name, incident_recording
from gpuwhy.daemon.recording import encode_recording

HEALTH = "/healthz"
STUCK_SECONDS = 60.0  # past the interval


def failure(status: int, reason: str, **headers: str) -> web.Response:
    text = f"{status} {HTTPStatus(status).phrase}: {reason}\n"
    return web.Response(status=status, text=text, headers=headers)


def _findings(state: State) -> object:
    findings = [timed_json(state, finding) for finding in state.diagnosis.findings]
    return {"findings": findings, "warming_up": state.diagnosis.warming_up}


class WebOutput:
    """The table of paths, and their handlers. The loop gives it each state, and HTTP only reads."""

    def __init__(self, metrics: MetricsOutput) -> None:
        self.metrics = metrics
        self._encoding: asyncio.Task[bytes] | None = None
        self._curves = JobCurves()
        self.table = [
            web.get("/metrics", self._scrape),
            web.get(HEALTH, self._health),
            web.get("/api/v1/findings", self._json(_findings)),
            web.get("/api/v1/status", self._json(self._status)),
            web.get("/api/v1/history", self._json(self._history)),
            web.get("/api/v1/recording", self._recording),
            *StoreRoutes(lambda: self._state).table,
            web.get("/{page:(?s:.*)}", self._page),
        ]

    def publish(self, state: State) -> None:
        self._state, self._published_at = state, time.monotonic()
        self._curves.follow(state)

    def _status(self, state: State) -> object:
        return report(state) | {
            "hostname": hostname(state),
            "interval_seconds": state.config.interval,
            "age_seconds": round(time.monotonic() - self._published_at, 2),
        }

    def _history(self, state: State) -> object:
        return history_json(state) | {"jobs": self._curves.json(state.snapshot.time)}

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

    async def _recording(self, request: web.Request) -> web.Response:
        state, wanted = self._state, request.query.get("id")
        name, body = file_name(state, state.snapshot.wall_time, "recording"), None
        if wanted:
            try:
                name, body = await asyncio.to_thread(incident_recording, state, wanted)
            except LookupError as error:
                return failure(404, str(error))
            except STORE_ERRORS as error:
                return failure(503, str(error))
        headers = {"Content-Disposition": f'attachment; filename="{name}"'}
        body = body or await self._last_minutes()
        return web.Response(body=body, content_type="application/gzip", headers=headers)

    async def _last_minutes(self) -> bytes:
        if self._encoding is None or self._encoding.done():  # those who ask meanwhile share it
            work = asyncio.to_thread(encode_recording, self._state.history, self._state.settings)
            self._encoding = asyncio.create_task(work)
        return await asyncio.shield(self._encoding)

    async def _page(self, request: web.Request) -> web.Response:
        if request.path == "/runbooks":
            return web.Response(status=308, headers={"Location": "runbooks/"})
        if found := page(request.path):
            return web.Response(text=found.text, content_type=found.content_type)
        return failure(404, "see / for the status page, and /metrics")
