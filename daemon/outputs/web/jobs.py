"""The hub's route for the commands, which ask about one job of thousands."""

import asyncio
import time
from collections.abc import Callable, Mapping

from aiohttp import web

from gpuwhy.daemon.outputs.state import State
from gpuwhy.daemon.outputs.web.client import JOBS_ROUTE
from gpuwhy.daemon.outputs.web.node_report import public_status
from gpuwhy.daemon.outputs.web.visibility import current_caller, json_response
from gpuwhy.daemon.outputs.whole_jobs import Question, whole_jobs
from gpuwhy.model.findings import JobStatus


class JobRoutes:
    """Answers in a thread, one request at a time, so that a large job delays no scrape."""

    def __init__(self, state: Callable[[], State]) -> None:
        self._state = state
        self._turn = asyncio.Lock()
        self.table = [web.get(JOBS_ROUTE, self._handle)]

    async def _handle(self, request: web.Request) -> web.Response:
        if not self._state().snapshot.fleet:
            raise web.HTTPNotFound
        async with self._turn:
            return await asyncio.to_thread(_answer, self._state(), request.query)


def _answer(state: State, query: Mapping[str, str]) -> web.Response:
    caller = current_caller(state)
    alone = caller.user if caller.refused_metrics and not caller.operator else None
    ranks, stacks = (query.get(name) == "true" for name in ("ranks", "stacks"))

    def as_seen(status: JobStatus) -> JobStatus:
        return status if caller.owns(status.job.user) else public_status(status)

    age = round(time.monotonic() - state.snapshot.time, 2)
    answer = whole_jobs(state, Question(query.get("job", ""), ranks, stacks, alone), as_seen)
    return json_response(state, answer | {"age_seconds": age})
