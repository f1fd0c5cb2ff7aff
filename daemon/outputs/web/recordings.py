"""Which recording an incident has, and the name under which it is downloaded."""

import re
import time
from pathlib import Path

from gpuwhy.daemon.outputs.incidents.search import Search, find
from gpuwhy.daemon.outputs.recorder import FOLDER
from gpuwhy.daemon.outputs.report import Json, hostname
from gpuwhy.daemon.outputs.state import State

_PART = 40  # characters


def file_name(state: State, wall_time: float, *subject: str) -> str:
    """`gpuwhy-collective_hang-train.py-node7-2026-12-25T0214Z.jsonl.gz`: a shell leaves it be."""
    date = time.strftime("%Y-%m-%dT%H%MZ", time.gmtime(wall_time))
    parts = ("gpuwhy", *subject, hostname(state).partition(".")[0], date)
    safe = (re.sub(r"[^\w.-]+", "_", part, flags=re.ASCII).strip("_")[:_PART] for part in parts)
    return "-".join(filter(None, safe)) + ".jsonl.gz"


def recording_name(state: State, incident: Json) -> str | None:
    """None unless a file was saved for it, or the last minutes in memory hold it."""
    in_memory = state.history and incident["raised"] >= state.history[0].wall_time
    if not (incident["recording"] or in_memory or incident["until"] is None):
        return None
    job = incident["job_name"] or incident["job_id"]
    return file_name(state, incident["since"], incident["code"], job)


def incident_recording(state: State, incident_id: str) -> tuple[str, bytes | None]:
    """Its name, and its saved file; without one, the last minutes in memory are its recording."""
    found = find(state, Search(id=incident_id))
    if not found or not (name := recording_name(state, found[0])):
        raise LookupError("no recording of that finding is kept")
    saved = found[0]["recording"]
    return name, saved and (state.config.state_dir / FOLDER / Path(saved).name).read_bytes()
