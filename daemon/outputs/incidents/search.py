"""Finds incidents for the API: those in the store, and those that it does not hold yet."""

import math
from dataclasses import dataclass

from gpuwhy.daemon.outputs.incidents import queries, store
from gpuwhy.daemon.outputs.incidents.incident import incident_json
from gpuwhy.daemon.outputs.index import Index
from gpuwhy.daemon.outputs.report import Json, last_sign
from gpuwhy.daemon.outputs.state import State
from gpuwhy.model.settings import AFTERMATH

_ALERT_SECONDS = 600  # how far an alert's time may be from its finding's: delays, and two clocks


@dataclass(frozen=True)
class Search:
    """Which incidents are wanted. What is empty or None asks for nothing."""

    since: float = 0
    before: float = math.inf
    id: str = ""
    code: str = ""
    job: str = ""
    node: str = ""  # only the hub has more than one
    gpu: int | None = None
    at: float | None = None  # those that were findings about then, the best match first
    last: int | None = None  # those that are active, and this many that ended last
    ended: bool = False  # only those that have


def find(state: State, search: Search) -> list[Json]:
    """Newest first, unless `at` is given."""
    since, before = search.since, search.before
    if search.at is not None:  # a finding stays in view after its last sign
        since = max(since, search.at - AFTERMATH * state.settings.window - _ALERT_SECONDS)
        before = min(before, search.at + _ALERT_SECONDS)
    columns = {"id": search.id, "code": search.code, "job_id": search.job}
    columns = {name: value for name, value in columns.items() if value}
    path = state.config.state_dir / store.FILE
    stored: list[Json] = []
    if not state.snapshot.simulated:
        equal: dict[str, object] = {**columns} | ({"open": 0} if search.ended else {})
        stored = queries.incidents(path, since, before, equal, search.last, state.unsaved())
    found = [
        one
        for one in _with_latest(state, stored, search)
        if one["last_seen"] >= since and one["since"] < before
        if all(one[name] == value for name, value in columns.items())
        if not (search.node and one["nodes"]) or search.node in one["nodes"]
        if search.gpu is None or search.gpu in one["gpus"]
    ]
    if search.last is not None:
        ended = sorted((one for one in found if one["until"]), key=lambda one: -one["until"])
        found = [one for one in found if not one["until"]] + ended[: search.last]
    found.sort(key=lambda one: -one["since"])
    if (at := search.at) is not None:
        found.sort(key=lambda one: _distance(one, at))
    return found


def _distance(incident: Json, at: float) -> float:
    """An alert follows its finding, so one that was raised later is far less likely."""
    return float(max(10 * (incident["raised"] - at), at - incident["last_seen"], 0))


def _with_latest(state: State, stored: list[Json], search: Search) -> list[Json]:
    """The file is a little behind. The demo has no file."""
    found, index = {incident["id"]: incident for incident in stored}, Index(state)
    oldest = state.snapshot.wall_time - state.config.history.keep
    for finding in state.diagnosis.recent:
        earlier = found.get(finding.id)
        if not (earlier and earlier["until"]) and last_sign(state, finding) >= oldest:
            found[finding.id] = incident_json(index, finding, earlier)
    for finding in state.diagnosis.findings:
        if search.ended:
            found.pop(finding.id, None)
        elif search.id in ("", finding.id):
            found[finding.id] = incident_json(index, finding, found.get(finding.id))
    return list(found.values())
