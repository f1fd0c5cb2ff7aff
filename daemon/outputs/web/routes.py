"""The output behind the API and the status page: what each path answers."""

import asyncio
import time
from collections.abc import Callable
from http import HTTPStatus

from aiohttp import web
from aiohttp.typedefs import Handler

from gpuwhy.daemon.outputs.metrics.output import MetricsOutput
from gpuwhy.daemon.outputs.report import Json, hostname, report, timed_json
from gpuwhy.daemon.outputs.state import State
from gpuwhy.daemon.outputs.web import overview
from gpuwhy.daemon.outputs.web.curves import curves_json
from gpuwhy.daemon.outputs.web.history import history_json
from gpuwhy.daemon.outputs.web.incidents import STORE_ERRORS, StoreRoutes
from gpuwhy.daemon.outputs.web.jobs import JobRoutes
from gpuwhy.daemon.outputs.web.node_report import encoded, node_report
from gpuwhy.daemon.outputs.web.pages import page
from gpuwhy.daemon.outputs.web.recordings import Hidden, Recordings
from gpuwhy.daemon.outputs.web.visibility import current_caller, json_response
from gpuwhy.errors import UserError
from gpuwhy.model.fleet import ROUTE

API = "/api/"  # only the routes under it answer by who is asking
HEALTH = "/healthz"
STUCK_SECONDS = 60.0  # past the interval


def failure(status: int, reason: str, **headers: str) -> web.Response:
    text = f"{status} {HTTPStatus(status).phrase}: {reason}\n"
    return web.Response(status=status, text=text, headers=headers)


def _findings(state: State) -> Json:
    findings = [timed_json(state, finding) for finding in state.diagnosis.findings]
    answer = {"findings": findings, "warming_up": state.diagnosis.warming_up}
    fleet = state.snapshot.fleet
    return answer | {"fleet": overview.coverage(fleet)} if fleet else answer


class WebOutput:
    """The table of paths, and their handlers. The loop gives it each state, and HTTP only reads."""

    def __init__(self, metrics: MetricsOutput) -> None:
        self.metrics = metrics
        self._recordings = Recordings()
        self._turn = asyncio.Lock()
        self.table = [
            web.get("/metrics", self._scrape),
            web.get(HEALTH, self._health),
            web.get("/api/v1/findings", self._json(_findings)),
            web.get("/api/v1/status", self._json(self._status)),
            web.get(overview.ROUTE, self._overview),
            web.get("/api/v1/history", self._json(self._history)),
            web.get("/api/v1/recording", self._recording),
            web.get(ROUTE, self._node_report),
            *JobRoutes(lambda: self.state).table,
            *StoreRoutes(lambda: self.state).table,
            web.get("/{page:(?s:.*)}", self._page),
        ]

    def publish(self, state: State) -> None:
        self.state, self._published_at = state, time.monotonic()

    def _status(self, state: State) -> Json:
        fleet, now = state.snapshot.fleet, state.snapshot.time
        return report(state) | (overview.fleet_json(fleet, now) if fleet else {}) | self._age(state)

    def _age(self, state: State) -> Json:
        return {
            "hostname": hostname(state),
            "interval_seconds": state.config.interval,
            "age_seconds": round(time.monotonic() - self._published_at, 2),
        }

    def _history(self, state: State) -> Json:
        return history_json(state) | {"jobs": curves_json(state)}

    def _json(self, build: Callable[[State], Json]) -> Handler:
        async def handle(_: web.Request) -> web.Response:
            state = self.state
            if not state.snapshot.fleet:
                return json_response(state, build(state))
            async with self._turn:  # all of a large fleet takes seconds, and a scrape must not wait
                return await asyncio.to_thread(lambda: json_response(state, build(state)))

        return handle

    async def _overview(self, request: web.Request) -> web.Response:
        state = self.state
        if not state.snapshot.fleet:
            return failure(404, "this is an agent, and only the hub knows the fleet")
        answer = overview.overview(state, current_caller(state), request.query)
        return json_response(state, answer | self._age(state))

    async def _node_report(self, _: web.Request) -> web.Response:
        if self.state.snapshot.fleet:
            return failure(404, "this is the hub, and no node's agent")
        body = encoded(node_report(self.state, current_caller(self.state)))
        return web.Response(body=body, content_type="application/json")

    async def _scrape(self, request: web.Request) -> web.Response:
        body, content_type = self.metrics.render(request.headers.get("Accept", ""))
        return web.Response(body=body, headers={"Content-Type": content_type})

    async def _health(self, _: web.Request) -> web.Response:
        """Of the agent alone: a restart does not mend a sick GPU, and would lose its history."""
        still = time.monotonic() - self._published_at
        if still > self.state.config.interval + STUCK_SECONDS:
            return failure(503, f"the agent has not polled for {still:.0f} s")
        return web.Response(text="ok\n")

    async def _recording(self, request: web.Request) -> web.Response:
        try:
            name, body = await self._recordings.download(self.state, request.query)
        except Hidden as error:
            return failure(403, str(error))
        except LookupError as error:
            return failure(404, str(error))
        except (*STORE_ERRORS, UserError) as error:
            return failure(503, str(error))
        headers = {"Content-Disposition": f'attachment; filename="{name}"'}
        return web.Response(body=body, content_type="application/gzip", headers=headers)

    async def _page(self, request: web.Request) -> web.Response:
        if request.path == "/runbooks":
            return web.Response(status=308, headers={"Location": "runbooks/"})
        if found := page(request.path, on_hub=self.state.snapshot.fleet is not None):
            return web.Response(text=found.text, content_type=found.content_type)
        return failure(404, "see / for the status page, and /metrics")
