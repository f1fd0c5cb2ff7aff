"""The nodes and GPUs that keep failing."""

import math
import sqlite3
from collections.abc import Iterable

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
            gpu = gpus.setdefault(uuid, {"uuid": uuid, "incidents": 0, "codes": {}})
            gpu.update(gpu=index, node=node or None, last_seen=last_seen)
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
    spans: dict[str, dict[str, list[tuple[float, float]]]] = {}
    lost: dict[str, float] = {}
    for named, code, start, end, hours in rows:
        share = 1 if start >= since else (end - since) / (end - start)
        for node in (nodes := msgspec.json.decode(named)):
            spans.setdefault(node, {}).setdefault(code, []).append((start, end))
            lost[node] = lost.get(node, 0) + hours * share / len(nodes)
    found = []
    for node, by_code in spans.items():
        codes = {code: _spells(each) for code, each in by_code.items()}
        together = sorted(span for each in by_code.values() for span in each)
        # A fault that awaits repair overlaps all that comes after it.
        if (failures := max(_spells(together), *codes.values())) >= _REPEATED:
            figures = {"last_seen": max(end for _, end in together), "lost_gpu_hours": lost[node]}
            found.append({"node": node, "failures": failures, "codes": codes} | figures)
    return sorted(found, key=lambda one: (-one["failures"], -one["lost_gpu_hours"]))


def _spells(spans: Iterable[tuple[float, float]]) -> int:
    count, until = 0, -math.inf
    for start, end in spans:
        count += start > until + _SAME_FAILURE_SECONDS
        until = max(until, end)
    return count
