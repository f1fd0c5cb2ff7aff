"""The recording that a caller asks for: its name, and as much of it as they may see."""

import asyncio
import re
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from gpuwhy.daemon.outputs.incidents.search import Search, find
from gpuwhy.daemon.outputs.recorder import FOLDER
from gpuwhy.daemon.outputs.report import Json, hostname
from gpuwhy.daemon.outputs.state import State
from gpuwhy.daemon.outputs.web.caller import Caller
from gpuwhy.daemon.outputs.web.visibility import current_caller, only_jobs
from gpuwhy.daemon.recording import encode_recording, load_recording
from gpuwhy.daemon.recording.fleet import job_ids_of, only_own, sole_owner

_PART = 40  # characters


class Hidden(Exception):
    """It is not this caller's to see."""


class _Content(NamedTuple):
    path: Path | None  # of a saved one; None for the last minutes
    job_ids: frozenset[str] | None  # None for all
    user: str | None = None  # whose they are


def file_name(state: State, wall_time: float, *subject: str) -> str:
    """`gpuwhy-collective_hang-train.py-node7-2026-12-25T0214Z.jsonl.gz`: a shell leaves it be."""
    date = time.strftime("%Y-%m-%dT%H%MZ", time.gmtime(wall_time))
    parts = ("gpuwhy", *subject, hostname(state).partition(".")[0], date)
    safe = (re.sub(r"[^\w.-]+", "_", part, flags=re.ASCII).strip("_")[:_PART] for part in parts)
    return "-".join(filter(None, safe)) + ".jsonl.gz"


def recording_name(state: State, incident: Json) -> str | None:
    """None unless a file was saved for it, or the last minutes in memory hold it."""
    if state.snapshot.fleet and not current_caller(state).operator:
        return None
    in_memory = state.history and incident["raised"] >= state.history[0].wall_time
    if not (incident["recording"] or in_memory or incident["until"] is None):
        return None
    job = incident["job_name"] or incident["job_id"]
    return file_name(state, incident["since"], incident["code"], job)


class Recordings:
    """Makes one at a time, as each takes a core for a moment. Those who ask meanwhile share it."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "recordings")
        self._under_way: dict[_Content, asyncio.Future[bytes]] = {}

    async def download(self, state: State, query: Mapping[str, str]) -> tuple[str, bytes]:
        """The file's name and its bytes. Raises LookupError if there is none, or Hidden."""
        name, content = await asyncio.to_thread(_chosen, current_caller(state), state, query)
        if content not in self._under_way:
            work = asyncio.wrap_future(self._thread.submit(_encoded, state, content))
            work.add_done_callback(lambda _: self._under_way.pop(content))
            self._under_way[content] = work
        return name, await asyncio.shield(self._under_way[content])


def _chosen(caller: Caller, state: State, query: Mapping[str, str]) -> tuple[str, _Content]:
    if state.snapshot.fleet and not caller.operator:
        raise Hidden("the hub's recordings are only for operators; your job's agents have its own")
    name, path = file_name(state, state.snapshot.wall_time, "recording"), None
    own = {job.job_id for past in state.history for job in past.jobs if caller.owns(job.user)}
    if state.snapshot.fleet and not caller.operator:
        own = job_ids_of(state.snapshot, caller.user)
    if wanted := query.get("id"):
        found = find(state, Search(id=wanted))
        if not found or not (kept := recording_name(state, incident := found[0])):
            raise LookupError("no recording of that finding is kept")
        if not caller.owns(incident["user"]):
            raise Hidden("that recording is only for its job's owner and for operators")
        name = kept
        if saved := incident["recording"]:  # else the last minutes in memory hold it
            path, own = state.config.state_dir / FOLDER / Path(saved).name, {incident["job_id"]}
    elif not (own or caller.operator or (caller.user is not None and "hardware" in query)):
        raise Hidden("a recording is only for operators, and for the owner of a job in it")
    if caller.operator:
        return name, _Content(path, None)
    return name, _Content(path, frozenset(own), caller.user)


def _encoded(state: State, content: _Content) -> bytes:
    snapshots, settings = state.to_record, state.settings
    if content.path and content.job_ids is None:
        return content.path.read_bytes()
    if content.path:
        saved = load_recording(content.path)
        snapshots, settings = saved.snapshots, saved.settings
    if content.job_ids is None:
        return encode_recording(snapshots, settings)
    if not state.snapshot.fleet:
        return encode_recording(only_jobs(snapshots, content.job_ids), settings)
    user = content.user
    if content.path:
        user = sole_owner(snapshots, content.job_ids)
    elif snapshots:  # of a large fleet, those hold only the jobs in trouble
        snapshots = (*snapshots[:-1], state.snapshot)
    return encode_recording([only_own(one, content.job_ids, user) for one in snapshots], settings)
