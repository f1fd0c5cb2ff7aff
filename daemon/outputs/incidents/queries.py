"""What the API and `gpuwhy report` ask of the store."""

import json
import math
import re
import sqlite3
import time
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice, starmap
from pathlib import Path
from typing import get_args

from gpuwhy.daemon.outputs.incidents.failing import failing_gpus, failing_nodes
from gpuwhy.daemon.outputs.incidents.incident import as_read
from gpuwhy.daemon.outputs.incidents.job import migrated
from gpuwhy.daemon.outputs.incidents.run_name import RunName, run_name
from gpuwhy.daemon.outputs.incidents.sums import Lost, Unused, sums_of
from gpuwhy.daemon.outputs.incidents.unsaved import reading
from gpuwhy.daemon.outputs.incidents.verdict import with_verdict
from gpuwhy.daemon.outputs.report import Json
from gpuwhy.daemon.outputs.state import Unsaved
from gpuwhy.diagnosis.hardware.fault import FAULT_CODES
from gpuwhy.model.jobs import UnusedKind

MAX_ROWS = 1000  # in a list. Sums cover all rows
LAST = "last"  # in place of a job's id
MAX_RUNS = 100  # of one name
JOB_KEY = "job_id, node, user, since"
JOB_BY_KEY = f"SELECT document FROM jobs WHERE ({JOB_KEY}) = (?, ?, ?, ?)"
_MAX_LIST_BYTES = 2 << 20
_LISTED_JOBS = 100
# An incident that began before the period is charged for the part that lies in it.
_LOST_IN_PERIOD = (
    "lost_gpu_hours * CASE WHEN since >= :since THEN 1"
    " ELSE (last_seen - :since) / (last_seen - since) END"
)
_HOURS_IN_PERIOD = _LOST_IN_PERIOD.replace("lost_", "")
_HOURS_IN_RUN = (
    "gpu_hours * (min(last_seen, :last_seen) - max(since, :since)) / (last_seen - since)"
)
_ON_ITS_NODES = "node IN (SELECT value FROM json_each(:nodes))"
_UNUSED = {kind: f"{kind}_gpu_hours" for kind in get_args(UnusedKind)}


def incidents(
    path: Path,
    since: float = 0,
    before: float = math.inf,
    columns: Mapping[str, object] | None = None,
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
        return [as_read(one) for one in _documents(rows)]


def node_report(
    path: Path,
    since: float,
    unsaved: Unsaved | None = None,
    user: str | None = None,
    lists: bool = True,
) -> Json:
    """Of an agent's node or the hub's fleet. With a `user`, the sums leave other users out."""
    given = {"since": since, "user": user}
    # `+` keeps SQLite from the indexes by time, which would have it read every document.
    counted = "+last_seen >= :since AND (:user IS NULL OR user IN (:user, ''))"
    with reading(path, unsaved) as database:
        lost = database.execute(
            "SELECT code, cause, blame, user, account, namespace, count(*),"
            f" total({_LOST_IN_PERIOD}) FROM incidents WHERE {counted} GROUP BY 1, 2, 3, 4, 5, 6",
            given,
        )
        unused = database.execute(
            "SELECT job_id, user, max(account), max(namespace), min(node), count(DISTINCT node),"
            f" max(last_seen), {_unused_sums(_HOURS_IN_PERIOD)} FROM unused WHERE {counted}"
            " GROUP BY 1, 2",
            given,
        )
        job_count, gpu_hours = database.execute(
            f"SELECT count(*), total({_HOURS_IN_PERIOD}) FROM jobs WHERE {counted.lstrip('+')}",
            given,
        ).fetchone()
        jobs = database.execute(
            "SELECT document FROM jobs WHERE last_seen >= ? ORDER BY since DESC LIMIT ?",
            (since, _LISTED_JOBS * lists),
        )
        return {
            "since": since,
            "job_count": job_count,
            "gpu_hours": gpu_hours,
            **sums_of(list(starmap(Lost, lost)), list(starmap(Unused, unused))),
            "failing_gpus": failing_gpus(database, since),
            "failing_nodes": failing_nodes(database, since),
            "jobs": [_told(database, job)[0] | {"curve": None} for job in _documents(jobs)],
            "incidents": _incidents(database, since) if lists else [],
        }


def job_report(
    path: Path, name: str, user: str = "", unsaved: Unsaved | None = None, runs: int = 1
) -> Json:
    """The latest `runs` of that name, newest first; or every step of a Slurm job. Perhaps none.

    The last one is `user`'s own. It is anyone's with no `user`, or for root if root has had none.
    A program's name means `user`'s own runs of it, if there are any.
    """
    if not (unsaved or path.exists()):
        return {"jobs": [], "incidents": []}
    runs = min(runs, MAX_RUNS)
    with reading(path, unsaved) as database:
        if name == LAST:
            jobs = _latest(database, runs, "? IN (user, '')", (user,))
            if not jobs and user == "root":
                jobs = _latest(database, runs, "1", ())
        elif run := RunName.parse(name):
            same = (
                "job_id = :job_id AND since <= :time AND ('' IN (node, :node)"
                " OR :node IN (SELECT value FROM json_each(document, '$.nodes')))"
            )
            jobs = _latest(database, runs, same, run._asdict())
        elif is_slurm_job(name):  # each of its steps is a job here
            query = "SELECT document FROM jobs WHERE job_id GLOB ? ORDER BY since DESC LIMIT ?"
            steps = f"slurm-{name.removeprefix('slurm-')}[-.]*"
            jobs = _documents(database.execute(query, (steps, MAX_RUNS)))
        else:
            job_id = f"slurm-{name}" if re.fullmatch(r"\d+\.\d+", name) else name  # one step
            jobs = _latest(database, runs, "job_id = ?", (job_id,))
        if not jobs and name != LAST:
            like, word = "? IN (user, '') AND instr(words, ?)", name.casefold()
            named = (_latest(database, runs, like, (one, word), name) for one in (user, ""))
            jobs = next(filter(None, named), [])
        told = [_told(database, job) for job in jobs]
    distinct = {one["id"]: one for _, own in told for one in own}
    found = sorted(distinct.values(), key=lambda one: -one["since"])
    return {
        "jobs": [job for job, _ in told],
        "incidents": [as_read(one) for one in found[:MAX_ROWS]],
    }


def _latest(
    database: sqlite3.Connection,
    runs: int,
    where: str,
    given: Sequence[str] | Json,
    name: str | None = None,
) -> list[Json]:
    """The latest jobs that match, perhaps of one `name`. Only their keys are sorted."""
    # A start that lies ahead is from an earlier boot, with a clock that was ahead of this one's.
    order = f"since > {time.time()}, since DESC"
    keys = database.execute(f"SELECT {JOB_KEY} FROM jobs WHERE {where} ORDER BY {order}", given)
    query = f"{JOB_BY_KEY} AND (? IS NULL OR json_extract(document, '$.name') = ?)"
    rows = (row for key in keys for row in database.execute(query, (*key, name, name)))
    return _documents(islice(rows, runs))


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
    return [as_read(one) for one in _documents(rows)]


def _told(database: sqlite3.Connection, job: Json) -> tuple[Json, list[Json]]:
    """A job as a report has it, and its incidents."""
    job = migrated(job)
    own = incidents_of(database, job)
    hours = database.execute(
        f"SELECT {_unused_sums(_HOURS_IN_RUN)} FROM unused WHERE job_id = :job_id AND user = :user"
        f" AND {_ON_ITS_NODES} AND last_seen > :since AND since < :last_seen",
        _as_parameters(job),
    ).fetchone()
    unused = dict(zip(_UNUSED.values(), hours, strict=True))
    return with_verdict(job, own) | unused | {"run_name": run_name(job)}, own


def incidents_of(database: sqlite3.Connection, job: Json) -> list[Json]:
    """Of one run, newest first."""
    run = _as_parameters(job)
    return sorted(
        [*_of_job(database, run), *_of_its_gpus(database, run)], key=lambda i: -i["since"]
    )


def _as_parameters(job: Json) -> Json:
    return job | {"node": next(iter(job["nodes"]), ""), "nodes": json.dumps(job["nodes"] or [""])}


def _of_job(database: sqlite3.Connection, run: Json) -> list[Json]:
    """Those of this run: an id comes again when a job is launched again the same way."""
    rows = database.execute(
        "SELECT document FROM incidents WHERE job_id = :job_id AND last_seen >= :since - 0.01 AND"
        f" user IN (:user, '') AND (node = '' OR +{_ON_ITS_NODES}) AND NOT EXISTS (SELECT 1 FROM"
        " jobs WHERE job_id = :job_id AND (node = :node OR jobs.since > :last_seen) AND"
        " jobs.user = :user AND jobs.since > :since AND jobs.since <= incidents.since)"
        f" ORDER BY since DESC LIMIT {MAX_ROWS}",
        run,
    )
    return _documents(rows)


def _of_its_gpus(database: sqlite3.Connection, run: Json) -> list[Json]:
    """A GPU's fault is booked to one job at most, but hits every job that is on the GPU."""
    rows = database.execute(
        f"SELECT document FROM incidents WHERE {_ON_ITS_NODES} AND faulty_gpus IS NOT NULL"
        f" AND +code IN {FAULT_CODES} AND since BETWEEN :since AND :last_seen"
        " AND +job_id != :job_id",
        run,
    )
    return [
        one | {"lost_gpu_hours": 0.0}
        for one in _documents(rows)
        if set(one["gpus"]) & set(run["gpus_by_node"].get(one.get("node"), run["gpus"]))
    ]


def _unused_sums(hours: str) -> str:
    return ", ".join(f"total((kind = '{kind}') * {hours})" for kind in _UNUSED)


def _documents(rows: Iterable[tuple[str]]) -> list[Json]:
    documents, size = [], 0
    for (text,) in rows:
        documents.append(json.loads(text))
        if (size := size + len(text)) > _MAX_LIST_BYTES:
            break
    return documents
