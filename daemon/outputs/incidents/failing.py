"""The nodes and GPUs that keep failing."""

import math
import sqlite3
from collections import defaultdict
from functools import cache

import msgspec

from gpuwhy.daemon.outputs.report import Json
from gpuwhy.diagnosis.catalogue import findings_with

_REPEATED = 2  # faults, for a GPU or a node to count as one that keeps failing
_SAME_FAILURE_SECONDS = 120  # between one incident's end and the next one's start
# A node's memory is used up by its jobs, and Slurm tells of a node's failure on the other nodes.
_NOT_ITS_FAULT = ("node_memory", "node_failure")


def is_node_failure(incident: Json) -> bool:
    """Never what a job did, a setting that slows it, or a guess at why it waits."""
    code, blame = incident["code"], incident["blame"]
    if incident["severity"] == "info" or incident["cause_code"] in _NOT_ITS_FAULT:
        return False
    if code in findings_with("job_wide"):
        return blame == "node" and code in ("job_failed", "node_silent")
    return blame in ("node", "network") and code not in findings_with("slowness")


def failing_gpus(database: sqlite3.Connection, since: float) -> list[Json]:
    rows = database.execute(
        "SELECT node, faulty_gpus, code, count(*), max(last_seen) FROM incidents"
        " WHERE faulty_gpus IS NOT NULL AND +last_seen >= ?"
        " GROUP BY 1, 2, 3 ORDER BY 5",
        (since,),
    )
    gpus: dict[str, Json] = {}
    for node, named, code, count, last_seen in rows:
        for uuid, index in msgspec.json.decode(named).items():
            if (gpu := gpus.get(uuid)) is None:
                gpu = gpus[uuid] = {"uuid": uuid, "incidents": 0, "codes": {}}
            gpu["gpu"], gpu["node"], gpu["last_seen"] = index, node or None, last_seen
            gpu["incidents"] += count
            gpu["codes"][code] = gpu["codes"].get(code, 0) + count
    repeated = (gpu for gpu in gpus.values() if gpu["incidents"] >= _REPEATED)
    return sorted(repeated, key=lambda gpu: -gpu["incidents"])


def failing_nodes(database: sqlite3.Connection, since: float) -> list[Json]:
    """One failure can raise several findings, as when it kills two jobs. It counts once."""
    rows = database.execute(
        "SELECT faulty_nodes, code, since, last_seen, lost_gpu_hours FROM incidents"
        " WHERE faulty_nodes IS NOT NULL AND +last_seen >= ? ORDER BY since",
        (since,),
    )
    nodes: defaultdict[str, _Node] = defaultdict(_Node)
    named_in = cache(lambda text: [nodes[name] for name in msgspec.json.decode(text)])
    for named, code, start, end, hours in rows:
        share = 1 if start >= since else (end - since) / (end - start)
        for node in (its := named_in(named)):
            node.note(code, start, end)
            node.lost_gpu_hours += hours * share / len(its)
    found: list[Json] = []
    for name, node in nodes.items():
        # A fault that awaits repair overlaps all that comes after it.
        if (failures := max(node.failures, *node.codes.values())) >= _REPEATED:
            figures = {"last_seen": node.last_seen, "lost_gpu_hours": node.lost_gpu_hours}
            found.append({"node": name, "failures": failures, "codes": node.codes} | figures)
    return sorted(found, key=lambda one: (-one["failures"], -one["lost_gpu_hours"]))


class _Node:
    """Counts a node's failures, in all and by code, from incidents in the order of their starts."""

    def __init__(self) -> None:
        self.failures, self.last_seen, self.lost_gpu_hours = 0, -math.inf, 0.0
        self.codes: dict[str, int] = {}
        self._ends: dict[str, float] = {}

    def note(self, code: str, start: float, end: float) -> None:
        if start > self.last_seen + _SAME_FAILURE_SECONDS:
            self.failures += 1
        if end > self.last_seen:
            self.last_seen = end
        if start > (last := self._ends.get(code, -math.inf)) + _SAME_FAILURE_SECONDS:
            self.codes[code] = self.codes.get(code, 0) + 1
        if end > last:
            self._ends[code] = end
