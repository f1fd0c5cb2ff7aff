"""History that could not be written: reading it with the rest, and saying that it is missing.

An empty file beside the store says that something waits in an agent's memory, since even a full
disk has room for a name. If what waited is lost, the file is renamed, and its date says until when.
"""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gpuwhy.daemon.outputs.incidents import store
from gpuwhy.daemon.outputs.report import Json
from gpuwhy.daemon.outputs.state import Unsaved

_WAITING, _LOST = ".waiting", ".lost"
_ROOM_FOR_A_WRITE = 64 << 10  # bytes, for a few pages and their journal
_SHARED = "job_id since last_seen open user document node"
_COLUMNS = {
    "incidents": f"{_SHARED} id account namespace cause blame code lost_gpu_hours faulty_gpus"
    " faulty_nodes",
    "jobs": f"{_SHARED} gpu_hours words outcome",
    "unused": f"{_SHARED} id account namespace kind gpu_hours",
}
_STAND_INS = {"faulty_nodes": "NULL", "outcome": "NULL", "words": "words_of(document)"}
_SAME_JOB = (
    "(new.job_id, new.node) = (old.job_id, old.node) AND (old.open OR new.since = old.since)"
)


@contextmanager
def reading(path: Path, unsaved: Unsaved | None) -> Iterator[sqlite3.Connection]:
    """The store in today's format with what waits, which stands alone if the file can't be read.

    A temporary view hides the table of the same name, so no query need know of either.
    """
    if not unsaved and path.stat().st_size:
        with store.opened(path) as database:
            for table in _COLUMNS if store.is_outdated(database) else ():
                database.execute(f"CREATE TEMP VIEW {table} AS {_rows(database, 'main', table)}")
            yield database
        return
    with store.in_memory() as database:
        if unsaved:
            store.save(database, unsaved.incidents, unsaved.jobs, unsaved.unused)
            database.commit()
            with suppress(sqlite3.Error):
                database.execute("ATTACH ? AS stored", (store.address(path),))
                database.execute("SELECT 1 FROM stored.incidents, stored.jobs LIMIT 1").fetchall()
                for table in _COLUMNS:
                    same = _SAME_JOB if table == "jobs" else "new.id = old.id"
                    database.execute(
                        f"CREATE TEMP VIEW {table} AS {_rows(database, 'main', table)} UNION ALL"
                        f" SELECT * FROM ({_rows(database, 'stored', table)}) old"
                        f" WHERE NOT EXISTS (SELECT 1 FROM main.{table} new WHERE {same})"
                    )
        yield database


def _rows(database: sqlite3.Connection, schema: str, table: str) -> str:
    """A query for all of a table. What an earlier version lacks has a stand-in, or is empty."""
    has = {row[1] for row in database.execute(f"PRAGMA {schema}.table_info({table})")}
    empty = {name: _STAND_INS.get(name, "''") for name in _COLUMNS[table].split()}
    if not has:
        return f"SELECT {', '.join(f'NULL AS {name}' for name in empty)} WHERE 0"
    columns = ", ".join(name if name in has else f"{empty[name]} AS {name}" for name in empty)
    return f"SELECT {columns} FROM {schema}.{table}"


def mark_waiting(path: Path) -> None:
    with suppress(OSError):
        path.with_suffix(_WAITING).touch(mode=0o600)


def mark_saved(path: Path) -> None:
    path.with_suffix(_WAITING).unlink(missing_ok=True)


def mark_lost(path: Path) -> None:
    """Does nothing unless something was waiting."""
    with suppress(OSError):
        path.with_suffix(_WAITING).replace(path.with_suffix(_LOST))


def agents_notice(path: Path, unsaved: Unsaved | None, since: float = 0) -> Json:
    """The fields that say whether an agent's answer about the time from `since` is whole."""
    return _notice(path, unsaved.problem if unsaved else "", since)


def files_notice(path: Path, since: float = 0) -> Json:
    """The same with no agent to ask, from what the file and its disk show."""
    disk, problem = os.statvfs(path), ""
    if path.with_suffix(_WAITING).exists() or not path.stat().st_size:
        problem = f"the agent could not write {path}"
    elif disk.f_blocks and disk.f_bavail * disk.f_frsize < _ROOM_FOR_A_WRITE:
        problem = f"the disk that holds {path} is full"
    elif disk.f_files and not disk.f_favail:
        problem = f"the disk that holds {path} has no room for another file"
    elif disk.f_flag & os.ST_RDONLY:
        problem = f"the disk that holds {path} is read-only"
    return _notice(path, problem, since)


def _notice(path: Path, problem: str, since: float) -> Json:
    lost = None
    with suppress(OSError):
        lost = path.with_suffix(_LOST).stat().st_mtime
    return {
        "history_saved": not problem,
        "history_problem": problem,
        "history_lost_until": lost if lost and lost >= since else None,
    }
