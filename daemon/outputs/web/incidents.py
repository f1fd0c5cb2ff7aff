"""The routes that answer from the store of incidents."""

import asyncio
import math
import re
import sqlite3
from collections.abc import Callable, Mapping, Sequence
from itertools import starmap

from aiohttp import web
from aiohttp.typedefs import Handler

from gpuwhy.daemon.outputs.incidents import queries, store
from gpuwhy.daemon.outputs.incidents.comparison import compare
from gpuwhy.daemon.outputs.incidents.comparison_text import figures
from gpuwhy.daemon.outputs.incidents.past_jobs import LISTED, JobSearch, list_jobs
from gpuwhy.daemon.outputs.incidents.run import run_json
from gpuwhy.daemon.outputs.incidents.search import Search, find
from gpuwhy.daemon.outputs.incidents.unsaved import agents_notice
from gpuwhy.daemon.outputs.report import Json, hostname
from gpuwhy.daemon.outputs.state import State, Unsaved
from gpuwhy.daemon.outputs.web.overview import coverage
from gpuwhy.daemon.outputs.web.recordings import recording_name
from gpuwhy.daemon.outputs.web.visibility import current_caller, json_response, visible_to

Query = Mapping[str, str]
STORE_ERRORS = (store.Unusable, sqlite3.Error, OSError)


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
        def answer(query: Query) -> web.Response:
            state = self._state()
            return json_response(state, build(state, query))

        async def handle(request: web.Request) -> web.Response:
            try:
                async with self._turn:
                    return await asyncio.to_thread(answer, request.query)
            except STORE_ERRORS as error:
                text = f"503 Service Unavailable: {store.FILE}: {error}\n"
                return web.Response(status=503, text=text)
            except ValueError as error:
                return web.Response(status=422, text=f"422 Unprocessable Content: {error}\n")

        return handle


def _time(query: Query, name: str, default: float) -> float:
    try:
        if not math.isnan(value := float(query.get(name, default))):
            return value
    except ValueError:
        pass
    raise ValueError(f"{name} must be a Unix time")


def _number(query: Query, name: str) -> int | None:
    if not (text := query.get(name)):
        return None
    if not re.fullmatch("[0-9]{1,9}", text):
        raise ValueError(f"{name} must be a whole number")
    return int(text)


def _with_recordings(state: State, incidents: Sequence[Json]) -> list[Json]:
    return [one | {"recording_name": recording_name(state, one)} for one in incidents]


def _incidents(state: State, query: Query) -> Json:
    search = Search(
        since=_time(query, "since", 0),
        before=_time(query, "before", math.inf),
        id=query.get("id", ""),
        code=query.get("code", ""),
        job=query.get("job", ""),
        node=query.get("node", ""),
        gpu=_number(query, "gpu"),
        at=_time(query, "at", 0) if query.get("at") else None,
        last=_number(query, "last"),
        ended=query.get("ended") == "true",
    )
    found = _with_recordings(state, find(state, search))
    path = state.config.state_dir / store.FILE
    notice = {} if state.snapshot.simulated else agents_notice(path, state.unsaved(), search.since)
    return {"incidents": found} | notice


def _compared(state: State, reports: Sequence[Json]) -> Json:
    """The runs that were found, with their `comparison` if this caller may see all of both."""
    first = [report | {"jobs": report["jobs"][:1]} for report in reports]
    shown = [visible_to(current_caller(state), state, report) for report in first]
    runs = [
        (job, one["incidents"]) for one in shown for job in one["jobs"] if not job.get("hidden")
    ]
    found = compare(*starmap(run_json, runs)) if len(runs) == 2 else None
    jobs = [job for report in first for job in report["jobs"]]
    return {"jobs": jobs, "comparison": found and found | {"figures": figures(found)}}


def _report(state: State, query: Query) -> Json:
    path, unsaved = state.config.state_dir / store.FILE, state.unsaved()
    caller, simulated = current_caller(state), state.snapshot.simulated
    user = caller.user or query.get("user", "")  # whose `last` is meant
    if simulated:  # the store in its folder is the real agent's
        path, unsaved, user = store.NOWHERE, unsaved or Unsaved("", [], []), ""
    since = max(min(_time(query, "since", 0), 2**53), 0)
    alone = caller.user if caller.refused_metrics and not caller.operator else None
    job, against = query.get("job"), query.get("against")
    if job and against:
        report = _compared(
            state, [queries.job_report(path, n, user, unsaved) for n in (job, against)]
        )
    elif job:
        report = queries.job_report(path, job, user, unsaved, _number(query, "runs") or 1)
        report["incidents"] = _with_recordings(state, report["incidents"])
    elif (text := query.get("search")) is not None:
        most, ended = _number(query, "last") or LISTED, query.get("ended") == "true"
        report = list_jobs(path, JobSearch(text, since, most, ended, alone), unsaved)
    else:
        report = queries.node_report(path, since, unsaved, alone, query.get("lists") != "false")
    notice = agents_notice(path, unsaved, queries.start_of(report))
    if state.snapshot.fleet:
        report["fleet"] = coverage(state.snapshot.fleet)
    return report | notice | {"hostname": hostname(state), "simulated": simulated}
