"""What the API and `gpuwhy report` ask of the store."""

import json
import math
import re
import sqlite3
import time
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from gpuwhy.daemon.outputs.incidents.incident import still_on_disk
from gpuwhy.daemon.outputs.incidents.unsaved import reading
from gpuwhy.daemon.outputs.incidents.verdict import with_verdict
from gpuwhy.daemon.outputs.report import Json
from gpuwhy.daemon.outputs.state import Unsaved
from gpuwhy.diagnosis.hardware.fault import FAULT_CODES

MAX_ROWS = 1000  # in a list. Sums cover all rows
LAST = "last"  # in place of a job's id
MAX_RUNS = 100  # of one name
_MAX_LIST_BYTES = 2 << 20
_LISTED_JOBS = 100
_REPEATED = 2  # faults, for a GPU to count as one that keeps failing
# An incident that began before the period is charged for the part that lies in it.
_LOST_IN_PERIOD = (
    "lost_gpu_hours * CASE WHEN since >= :since THEN 1"
    " ELSE (last_seen - :since) / (last_seen - since) END"
)


def incidents(
    path: Path,
    since: float = 0,
    before: float = math.inf,
    columns: Mapping[str, str] | None = None,
    last: int | None = None,
    unsaved: Unsaved | None = None,
) -> list[Json]:
    """Those that lasted past `since`, began before `before` and have those values, newest first.

    With `last`, those that are open, and then that many by their end.
    """
    if not (unsaved or path.exists()):
        return []
    equal = "".join(f" AND {name} = :{name}" for name in columns or ())
    order, most = "since DESC", str(MAX_ROWS)
    if last is not None:
        order = "open DESC, last_seen DESC"
        most = f"{min(last, MAX_ROWS)} + (SELECT count(*) FROM incidents WHERE open = 1)"
    with reading(path, unsaved) as database:
        rows = database.execute(
            f"SELECT document FROM incidents WHERE last_seen >= :since AND since < :before{equal}"
            f" ORDER BY {order} LIMIT {most}",
            {"since": since, "before": before, **(columns or {})},
        )
        return [still_on_disk(one) for one in _documents(rows)]


def node_report(
    path: Path, since: float, unsaved: Unsaved | None = None, user: str | None = None
) -> Json:
    """With a `user`, the sums leave other users out."""
    given = {"since": since, "user": user}
    counted = "(:user IS NULL OR user IN (:user, ''))"
    with reading(path, unsaved) as database:
        # `+` keeps SQLite from the indexes by time, which would have it read every document.
        groups = database.execute(
            f"SELECT code, cause, blame, user, count(*), total({_LOST_IN_PERIOD}) FROM incidents"
            f" WHERE +last_seen >= :since AND {counted} GROUP BY 1, 2, 3, 4",
            given,
        ).fetchall()
        job_count, gpu_hours = database.execute(
            f"SELECT count(*), total({_LOST_IN_PERIOD.replace('lost_', '')}) FROM jobs"
            f" WHERE last_seen >= :since AND {counted}",
            given,
        ).fetchone()
        jobs = database.execute(
            "SELECT document FROM jobs WHERE last_seen >= ? ORDER BY since DESC LIMIT ?",
            (since, _LISTED_JOBS),
        )
        return {
            "since": since,
            "incident_count": sum(group[4] for group in groups),
            "job_count": job_count,
            "gpu_hours": gpu_hours,
            "lost_gpu_hours": sum(group[5] for group in groups),
            "by_cause": _summed(groups, {"code": 0, "cause_code": 1, "blame": 2}),
            "by_blame": _summed(groups, {"blame": 2}),
            "by_user": _summed(groups, {"user": 3}),
            "failing_gpus": _failing_gpus(database, since),
            "jobs": [with_verdict(job, _of_job(database, job)) for job in _documents(jobs)],
            "incidents": _incidents(database, since),
        }


def job_report(
    path: Path, name: str, user: str = "", unsaved: Unsaved | None = None, runs: int = 1
) -> Json:
    """The latest `runs` of that name, newest first; or every step of a Slurm job. Perhaps none.

    The last one is `user`'s own. It is anyone's with no `user`, or for root if root has had none.
    """
    # A start that lies ahead is from an earlier boot, with a clock that was ahead of this one's.
    latest = f"ORDER BY since > {time.time()}, since DESC LIMIT {min(runs, MAX_RUNS)}"
    with reading(path, unsaved) as database:
        if name == LAST:
            query = f"SELECT document FROM jobs WHERE ? IN (user, '') {latest}"
            jobs = _documents(database.execute(query, (user,)))
            if not jobs and user == "root":
                jobs = _documents(database.execute(query, ("",)))
        elif is_slurm_job(name):  # each of its steps is a job here
            query = "SELECT document FROM jobs WHERE job_id GLOB ? ORDER BY since DESC LIMIT ?"
            steps = f"slurm-{name.removeprefix('slurm-')}[-.]*"
            jobs = _documents(database.execute(query, (steps, MAX_RUNS)))
        else:
            query = f"SELECT document FROM jobs WHERE job_id = ? {latest}"
            job_id = f"slurm-{name}" if re.fullmatch(r"\d+\.\d+", name) else name  # one step
            jobs = _documents(database.execute(query, (job_id,)))
        own = [_of_job(database, job) for job in jobs]
    distinct = {one["id"]: one for each in own for one in each}
    found = sorted(distinct.values(), key=lambda one: -one["since"])
    return {
        "jobs": list(map(with_verdict, jobs, own)),
        "incidents": [still_on_disk(one) for one in found[:MAX_ROWS]],
    }


def is_slurm_job(name: str) -> bool:
    return bool(re.fullmatch(r"(slurm-)?\d+", name))


def start_of(report: Json) -> float:
    """Of the time that a node's report or a job's is about."""
    return float(report.get("since", min((job["since"] for job in report["jobs"]), default=0)))


def _incidents(database: sqlite3.Connection, since: float) -> list[Json]:
    rows = database.execute(
        "SELECT document FROM incidents WHERE last_seen >= ? ORDER BY since DESC LIMIT ?",
        (since, MAX_ROWS),
    )
    return [still_on_disk(one) for one in _documents(rows)]


def _of_job(database: sqlite3.Connection, job: Json) -> list[Json]:
    """Those of this run: an id comes again when a job is launched again the same way."""
    rows = database.execute(
        "SELECT document FROM incidents WHERE job_id = :job_id AND last_seen >= :since - 0.01 AND"
        " user IN (:user, '') AND NOT EXISTS (SELECT 1 FROM jobs WHERE job_id = :job_id AND"
        " jobs.since > :since AND jobs.since <= incidents.since)"
        f" ORDER BY since DESC LIMIT {MAX_ROWS}",
        job,
    )
    return sorted([*_documents(rows), *_of_its_gpus(database, job)], key=lambda one: -one["since"])


def _of_its_gpus(database: sqlite3.Connection, job: Json) -> list[Json]:
    """A GPU's fault is booked to one job at most, but hits every job that is on the GPU."""
    rows = database.execute(
        "SELECT document FROM incidents WHERE since BETWEEN :since AND :last_seen"
        f" AND +faulty_gpus IS NOT NULL AND +code IN {FAULT_CODES} AND +job_id != :job_id",
        job,
    )
    hit = (one for one in _documents(rows) if set(one["gpus"]) & set(job["gpus"]))
    return [one | {"lost_gpu_hours": 0.0} for one in hit]


def _documents(rows: Iterable[tuple[str]]) -> list[Json]:
    documents, size = [], 0
    for (text,) in rows:
        documents.append(json.loads(text))
        if (size := size + len(text)) > _MAX_LIST_BYTES:
            break
    return documents


def _summed(groups: list[Any], columns: dict[str, int]) -> list[Json]:
    """The costliest first."""
    sums: dict[tuple[str, ...], Json] = {}
    for group in groups:
        names = {name: group[column] for name, column in columns.items()}
        row = sums.setdefault(tuple(names.values()), names | {"incidents": 0, "lost_gpu_hours": 0})
        row["incidents"] += group[4]
        row["lost_gpu_hours"] += group[5]
    return sorted(sums.values(), key=lambda row: (-row["lost_gpu_hours"], -row["incidents"]))


def _failing_gpus(database: sqlite3.Connection, since: float) -> list[Json]:
    rows = database.execute(
        "SELECT faulty_gpus, code, count(*), max(last_seen) FROM incidents"
        " WHERE faulty_gpus IS NOT NULL AND +last_seen >= ?"
        " GROUP BY 1, 2 ORDER BY 4",
        (since,),
    )
    gpus: dict[str, Json] = {}
    for named, code, count, last_seen in rows:
        for uuid, index in json.loads(named).items():
            gpu = gpus.setdefault(uuid, {"uuid": uuid, "incidents": 0, "codes": Counter()})
            gpu.update(gpu=index, last_seen=last_seen, incidents=gpu["incidents"] + count)
            gpu["codes"][code] += count
    repeated = (gpu for gpu in gpus.values() if gpu["incidents"] >= _REPEATED)
    return sorted(repeated, key=lambda gpu: -gpu["incidents"])
