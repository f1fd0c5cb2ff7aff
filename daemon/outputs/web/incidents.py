"""The routes that answer from the store of incidents."""

import asyncio
import json
import math
import sqlite3
from collections.abc import Callable, Mapping

from aiohttp import web
from aiohttp.typedefs import Handler

from gpuwhy.daemon.outputs.incidents import queries, store
from gpuwhy.daemon.outputs.incidents.incident import incident_json
from gpuwhy.daemon.outputs.report import Json, hostname
from gpuwhy.daemon.outputs.state import State

Query = Mapping[str, str]


class StoreRoutes:
    """Reads in a thread, one request at a time, so that a slow disk delays no scrape."""

    def __init__(self, state: Callable[[], State]) -> None:
        self._state = state
        self._turn = asyncio.Lock()
        self.table = [
            web.get("/api/v1/incidents", self._handler(_incidents)),
            web.get("/api/v1/report", self._handler(_report)),
        ]

    def _handler(self, build: Callable[[State, Query], Json]) -> Handler:
        def encoded(query: Query) -> bytes:
            return json.dumps(build(self._state(), query), separators=(",", ":")).encode()

        async def handle(request: web.Request) -> web.Response:
            try:
                async with self._turn:
                    body = await asyncio.to_thread(encoded, request.query)
            except (store.Unusable, sqlite3.Error, OSError) as error:
                text = f"503 Service Unavailable: {store.FILE}: {error}\n"
                return web.Response(status=503, text=text)
            except ValueError as error:
                return web.Response(status=422, text=f"422 Unprocessable Content: {error}\n")
            return web.Response(body=body, content_type="application/json")

        return handle


def _time(query: Query, name: str, default: float) -> float:
    try:
        if not math.isnan(value := float(query.get(name, default))):
            return value
    except ValueError:
        pass
    raise ValueError(f"{name} must be a Unix time")


def _incidents(state: State, query: Query) -> Json:
    since, before = _time(query, "since", 0), _time(query, "before", math.inf)
    path = state.config.state_dir / store.FILE
    stored = [] if state.snapshot.simulated else queries.incidents(path, since, before)
    found = {incident["id"]: incident for incident in stored}
    # The file is a little behind, or the disk is full. The demo has no file.
    past = state.diagnosis.recent if state.snapshot.simulated else ()
    for finding in (*state.diagnosis.findings, *past):
        incident = incident_json(state, finding, found.get(finding.id))
        if incident["last_seen"] >= since and incident["since"] < before:
            found[finding.id] = incident
    return {"incidents": sorted(found.values(), key=lambda incident: -incident["since"])}


def _report(state: State, query: Query) -> Json:
    if state.snapshot.simulated:
        raise store.Unusable("the demo keeps none")
    path = state.config.state_dir / store.FILE
    if job := query.get("job"):
        report = queries.job_report(path, job, query.get("user", ""))
    else:
        report = queries.node_report(path, max(min(_time(query, "since", 0), 2**53), 0))
    return report | {"hostname": hostname(state)}
