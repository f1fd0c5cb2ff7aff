"""The SQLite file: its format, writing to it, its caps, and setting a damaged one aside.

Each row holds a JSON `document`, which is what the API serves. The other columns repeat the fields
that rows are found and summed by. A transaction is all or nothing, even under `kill -9`.
"""

import json
import os
import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from gpuwhy.daemon.outputs.report import Json

VERSION = 1
FILE = "incidents.sqlite"
WATCH_FOLDER = "watch"  # in the state folder: where `gpuwhy watch` keeps its own
SAME_START = 0.1  # seconds within which two starts of one job are those of one run
_LOCK_SECONDS = 5
_PRUNED_SHARE = 20  # one row in this many goes at a time, when the file is too large

_SCHEMA = f"""
PRAGMA auto_vacuum = FULL;
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS incidents (
    id TEXT PRIMARY KEY, since REAL, last_seen REAL, open INTEGER, job_id TEXT, user TEXT,
    cause TEXT, blame TEXT, code TEXT, lost_gpu_hours REAL, faulty_gpus TEXT, document TEXT);
CREATE INDEX IF NOT EXISTS incidents_by_start ON incidents (since, last_seen);
CREATE INDEX IF NOT EXISTS incidents_by_end ON incidents (open, last_seen);
CREATE INDEX IF NOT EXISTS incidents_by_job ON incidents (job_id);
CREATE INDEX IF NOT EXISTS incidents_by_cause
    ON incidents (code, cause, blame, user, last_seen, since, lost_gpu_hours);
CREATE INDEX IF NOT EXISTS incidents_by_gpu
    ON incidents (faulty_gpus, code, last_seen) WHERE faulty_gpus IS NOT NULL;
CREATE TABLE IF NOT EXISTS jobs (
    job_id TEXT, since REAL, last_seen REAL, open INTEGER, user TEXT, gpu_hours REAL,
    document TEXT, PRIMARY KEY (job_id, since));
CREATE INDEX IF NOT EXISTS jobs_by_start ON jobs (since, last_seen, user, gpu_hours);
CREATE INDEX IF NOT EXISTS jobs_by_end ON jobs (open, last_seen);
PRAGMA user_version = {VERSION};
COMMIT;
"""


class Unusable(Exception):
    """The file is no store that this version can use. The message follows its name."""


def address(path: Path) -> str:
    """Even a reader asks to write, so that it can undo what a killed writer left half done."""
    return f"{path.absolute().as_uri()}?mode=rw"


@contextmanager
def in_memory() -> Iterator[sqlite3.Connection]:
    """An empty store that needs no disk."""
    with closing(sqlite3.connect(":memory:", _LOCK_SECONDS, uri=True)) as database:
        database.executescript(f"PRAGMA temp_store = MEMORY; {_SCHEMA}")
        yield database


@contextmanager
def opened(path: Path) -> Iterator[sqlite3.Connection]:
    """One transaction on a file that exists. OperationalError is trouble that may pass."""
    try:
        with closing(sqlite3.connect(address(path), _LOCK_SECONDS, uri=True)) as database:
            database.execute("PRAGMA temp_store = MEMORY")  # the service can't write to /tmp
            (version,) = database.execute("PRAGMA user_version").fetchone()
            if version > VERSION:
                raise Unusable("is from a newer gpuwhy")
            if version < VERSION:
                if database.execute("SELECT 1 FROM sqlite_master").fetchone():
                    raise Unusable("is not gpuwhy's")
                database.executescript(_SCHEMA)
            with database:
                yield database
    except (sqlite3.DatabaseError, json.JSONDecodeError) as error:
        damaged = str(error).startswith(("no such", "Could not decode", "unsupported file"))
        if isinstance(error, sqlite3.OperationalError) and not damaged:
            raise
        raise Unusable("is corrupt") from None


def create(path: Path) -> None:
    """An empty file that only its owner can read, unless there is one."""
    if not path.exists():
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.touch(mode=0o600)


def check(database: sqlite3.Connection) -> None:
    if database.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
        raise Unusable("is corrupt")


def set_aside(path: Path) -> Path:
    """Under a name of its own, so that no earlier one is overwritten."""
    aside = path.with_name(f"{path.name}.set-aside-{time.time_ns()}")
    with suppress(FileNotFoundError):
        os.rename(f"{path}-journal", f"{aside}-journal")
    return path.rename(aside)


def left_open(database: sqlite3.Connection, table: str) -> list[Json]:
    rows = database.execute(f"SELECT document FROM {table} WHERE open = 1")
    return [json.loads(document) for (document,) in rows]


def last_seen(database: sqlite3.Connection, count: int) -> list[Json]:
    """The incidents that were open, and then those that ended last."""
    query = "SELECT document FROM incidents ORDER BY open DESC, last_seen DESC LIMIT ?"
    return [json.loads(document) for (document,) in database.execute(query, (count,))]


def save(database: sqlite3.Connection, incidents: Iterable[Json], jobs: Iterable[Json]) -> None:
    database.executemany(
        "INSERT OR REPLACE INTO incidents VALUES (:id, :since, :last_seen, :until IS NULL, :job_id,"
        " :user, :cause_code, :blame, :code, :lost_gpu_hours, :faulty_gpus, :document)",
        (one | {"faulty_gpus": _faulty_gpus(one), "document": _text(one)} for one in incidents),
    )
    database.executemany(
        "INSERT OR REPLACE INTO jobs VALUES"
        " (:job_id, :since, :last_seen, :until IS NULL, :user, :gpu_hours, :document)",
        (one | {"document": _text(one)} for one in jobs),
    )


def prune(database: sqlite3.Connection, oldest: float, max_bytes: int) -> None:
    """What is open stays, whatever its age."""
    tables = ("incidents", "jobs")
    for table in tables:
        database.execute(f"DELETE FROM {table} WHERE open = 0 AND last_seen < ?", (oldest,))
    ends = " UNION ALL ".join(f"SELECT last_seen FROM {table} WHERE open = 0" for table in tables)
    while _size(database) > max_bytes:
        (count,) = database.execute(f"SELECT count(*) FROM ({ends})").fetchone()
        if not count:
            return
        cut = database.execute(f"{ends} ORDER BY 1 LIMIT 1 OFFSET ?", (count // _PRUNED_SHARE,))
        last = cut.fetchone()
        for table in tables:
            database.execute(f"DELETE FROM {table} WHERE open = 0 AND last_seen <= ?", last)


def _size(database: sqlite3.Connection) -> int:
    pages, free, page_size = (
        int(database.execute(f"PRAGMA {name}").fetchone()[0])
        for name in ("page_count", "freelist_count", "page_size")
    )
    return (pages - free) * page_size


def _faulty_gpus(incident: Json) -> str | None:
    """By UUID, since a GPU's number can change."""
    faulty = incident["blame"] == "node" and incident["severity"] != "info"
    return _text(incident["gpu_uuids"]) if faulty and incident["gpu_uuids"] else None


def _text(document: Json) -> str:
    return json.dumps(document, separators=(",", ":"))
