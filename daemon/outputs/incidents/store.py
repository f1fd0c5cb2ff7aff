"""The SQLite file: its format, writing to it, its caps, and setting a damaged one aside.

Each row holds a JSON `document`, which is what the API serves. The other columns repeat the fields
that rows are found and summed by. A transaction is all or nothing, even under `kill -9`.

Version 2 adds what a wrong wall clock calls for: the clock by which a row is dated, and the store's
own `age`, with what that was when the row was last seen. Version 3 adds a job's breakdowns and what
it ran on to its document; `job.migrated` gives an earlier document those fields as it is read.
Version 4 adds accounts and namespaces, unused GPUs, and the `node` of the hub's rows, which is
empty in an agent's. Version 5 adds a job's curve, and the `words` and `outcome` by which it is
searched for. An earlier store is read as it is, and upgraded by the first write.
"""

import json
import os
import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from gpuwhy.daemon.config.schema import History
from gpuwhy.daemon.outputs.clock import LEAST_STEP, Clock
from gpuwhy.daemon.outputs.incidents.dates import redated
from gpuwhy.daemon.outputs.incidents.failing import is_node_failure
from gpuwhy.daemon.outputs.incidents.words import words_of, words_of_document
from gpuwhy.daemon.outputs.report import Json

VERSION = 5
FILE = "incidents.sqlite"
WATCH_FOLDER = "watch"  # in the state folder: where `gpuwhy watch` keeps its own
NOWHERE = Path(os.devnull, FILE)  # for history that is all in memory
_LOCK_SECONDS = 5
_PRUNED_SHARE = 20  # one row in this many goes at a time, when the file is too large
SAME_START = 0.1  # seconds within which two starts of one job are those of one run
_BETWEEN_BOOTS = 0.01  # of `history.keep`: the most time that is taken on the wall clock's word
_TABLES = ("incidents", "jobs", "unused")

_SCHEMA = """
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
PRAGMA user_version = 1;
COMMIT;
"""
_CLOCK_INDEXES = (
    "CREATE INDEX {0}_by_clock ON {0} (boot_id, booted)",
    "CREATE INDEX {0}_by_age ON {0} (seen_at_age, open)",
)
_TO_VERSION_2 = (
    *(
        statement.format(table)
        for table in ("incidents", "jobs")
        for statement in (
            "ALTER TABLE {0} ADD COLUMN boot_id TEXT",
            "ALTER TABLE {0} ADD COLUMN booted REAL",
            "ALTER TABLE {0} ADD COLUMN seen_at_age REAL",
            *_CLOCK_INDEXES,
        )
    ),
    "CREATE TABLE clock (boot_id TEXT, uptime REAL, wall_time REAL, age REAL)",
)
_TO_VERSION_4 = (
    *(
        f"ALTER TABLE incidents ADD COLUMN {column} TEXT DEFAULT ''"
        for column in ("node", "account", "namespace")
    ),
    "ALTER TABLE incidents ADD COLUMN faulty_nodes TEXT",
    "DROP INDEX incidents_by_cause",
    "CREATE INDEX incidents_by_cause ON incidents"
    " (code, cause, blame, user, account, namespace, last_seen, since, lost_gpu_hours)",
    "DROP INDEX incidents_by_gpu",
    "CREATE INDEX incidents_by_gpu ON incidents (node, faulty_gpus, code, last_seen, since)"
    " WHERE faulty_gpus IS NOT NULL",
    "CREATE INDEX incidents_by_node ON incidents"
    " (since, last_seen, faulty_nodes, code, lost_gpu_hours) WHERE faulty_nodes IS NOT NULL",
    # Jobs on two nodes can have one id and one start. SQLite can't alter a table's key.
    "ALTER TABLE jobs RENAME TO earlier_jobs",
    "CREATE TABLE jobs (job_id TEXT, since REAL, last_seen REAL, open INTEGER, user TEXT,"
    " gpu_hours REAL, document TEXT, boot_id TEXT, booted REAL, seen_at_age REAL, node TEXT,"
    " PRIMARY KEY (job_id, node, user, since))",
    "INSERT INTO jobs (rowid, job_id, since, last_seen, open, user, gpu_hours, document, boot_id,"
    " booted, seen_at_age, node) SELECT rowid, *, '' FROM earlier_jobs",
    "DROP TABLE earlier_jobs",
    "CREATE INDEX jobs_by_start ON jobs (since, last_seen, user, gpu_hours)",
    "CREATE INDEX jobs_by_end ON jobs (open, last_seen)",
    "CREATE TABLE unused (job_id TEXT, since REAL, last_seen REAL, open INTEGER, user TEXT,"
    " gpu_hours REAL, document TEXT, boot_id TEXT, booted REAL, seen_at_age REAL, node TEXT,"
    " id TEXT PRIMARY KEY, kind TEXT, account TEXT, namespace TEXT)",
    "CREATE INDEX unused_by_job ON unused"
    " (job_id, user, node, kind, account, namespace, last_seen, since, gpu_hours)",
    *(index.format(table) for table in ("jobs", "unused") for index in _CLOCK_INDEXES),
)
_TO_VERSION_5 = (
    "ALTER TABLE jobs ADD COLUMN words TEXT",
    "UPDATE jobs SET words = words_of(document)",
    "ALTER TABLE jobs ADD COLUMN outcome TEXT",
    "CREATE INDEX jobs_by_words ON jobs"
    " (last_seen, open, user, job_id, node, since, words, outcome)",
    "CREATE INDEX jobs_unsettled ON jobs (last_seen) WHERE outcome IS NULL",
    "CREATE INDEX incidents_by_fault ON incidents (node, since, code)"
    " WHERE faulty_gpus IS NOT NULL",
)
_UPGRADES = {2: _TO_VERSION_2, 4: _TO_VERSION_4, 5: _TO_VERSION_5}


class Unusable(Exception):
    """The file is no store that this version can use. The message follows its name."""


def address(path: Path) -> str:
    """Even a reader asks to write, so that it can undo what a killed writer left half done."""
    return f"{path.absolute().as_uri()}?mode=rw"


def _connect(name: str) -> sqlite3.Connection:
    database = sqlite3.connect(name, timeout=_LOCK_SECONDS, uri=True)
    database.create_function("words_of", 1, words_of_document)
    return database


@contextmanager
def in_memory() -> Iterator[sqlite3.Connection]:
    """An empty store that needs no disk."""
    with closing(_connect(":memory:")) as database:
        database.executescript(f"PRAGMA temp_store = MEMORY; {_SCHEMA}")
        _begin(database)
        database.commit()
        yield database


@contextmanager
def opened(path: Path) -> Iterator[sqlite3.Connection]:
    """One transaction on a file that exists. OperationalError is trouble that may pass."""
    try:
        with closing(_connect(address(path))) as database:
            database.execute("PRAGMA temp_store = MEMORY")  # the service can't write to /tmp
            if (version := _version(database)) > VERSION:
                raise Unusable("is from a newer gpuwhy")
            if version < 1:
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


def latest(database: sqlite3.Connection, table: str, **columns: list[str]) -> Json | None:
    """Of the rows that have one of these values in each column, the one that was seen last."""
    among = " AND ".join(f"{name} IN (SELECT value FROM json_each(?))" for name in columns)
    query = f"SELECT document FROM {table} WHERE {among} ORDER BY +last_seen DESC LIMIT 1"
    row = database.execute(query, list(map(_text, columns.values()))).fetchone()
    return json.loads(row[0]) if row else None


def save(
    database: sqlite3.Connection,
    incidents: Iterable[Json] = (),
    jobs: Iterable[Json] = (),
    unused: Iterable[Json] = (),
) -> None:
    _begin(database)
    database.executemany(
        "INSERT OR REPLACE INTO incidents VALUES (:id, :since, :last_seen, :until IS NULL, :job_id,"
        " :user, :cause_code, :blame, :code, :lost_gpu_hours, :faulty_gpus, :document, :boot_id,"
        " :booted, NULL, :node, :account, :namespace, :faulty_nodes)",
        (_row(one) | _faults(one) for one in incidents),
    )
    values = ":job_id, :since, :last_seen, :until IS NULL, :user, :gpu_hours, :document, :boot_id"
    values += ", :booted, NULL, :node"
    for job in map(_row, jobs):
        database.execute(  # the same run, as it was dated before the clock was set
            "DELETE FROM jobs WHERE job_id = :job_id AND node = :node AND user = :user AND"
            f" +boot_id = :boot_id AND abs(since - booted - (:since - :booted)) < {SAME_START}",
            job,
        )
        searchable = job | {"words": words_of(job)}
        database.execute(f"INSERT OR REPLACE INTO jobs VALUES ({values}, :words, NULL)", searchable)
    database.executemany(
        f"INSERT OR REPLACE INTO unused VALUES ({values}, :id, :kind, :account, :namespace)",
        map(_row, unused),
    )


def redate(database: sqlite3.Connection, clock: Clock) -> None:
    """Dates this boot's rows by this clock. It writes nothing unless that has been set."""
    if (version := _version(database)) < 2:
        return
    early, late = clock.booted - LEAST_STEP, clock.booted + LEAST_STEP
    for table in _TABLES if version >= 4 else _TABLES[:2]:
        of_this_boot = f"SELECT rowid FROM {table} WHERE boot_id = :boot_id AND booted"
        stale = f"{of_this_boot} < :early UNION ALL {of_this_boot} > :late"
        found = database.execute(stale, {"boot_id": clock.boot_id, "early": early, "late": late})
        for row in found.fetchall():  # one at a time, as all of them may take much memory
            query = f"SELECT document FROM {table} WHERE rowid = ?"
            for (document,) in database.execute(query, row).fetchall():
                save(database, **{table: [redated(json.loads(document), clock)]})


def prune(database: sqlite3.Connection, clock: Clock, history: History) -> None:
    """What is open stays. How old the rest is does not depend on what the wall clock says."""
    _begin(database)
    redate(database, clock)
    oldest = _age_rows(database, clock, history.keep) - history.keep
    for table in _TABLES:
        database.execute(f"DELETE FROM {table} WHERE +open = 0 AND seen_at_age < ?", (oldest,))
    ends = " UNION ALL ".join(f"SELECT seen_at_age FROM {one} WHERE +open = 0" for one in _TABLES)
    while _size(database) > history.max_bytes:
        (count,) = database.execute(f"SELECT count(*) FROM ({ends})").fetchone()
        if not count:
            return
        cut = database.execute(f"{ends} ORDER BY 1 LIMIT 1 OFFSET ?", (count // _PRUNED_SHARE,))
        last = cut.fetchone()
        for table in _TABLES:
            database.execute(f"DELETE FROM {table} WHERE +open = 0 AND seen_at_age <= ?", last)


def _age_rows(database: sqlite3.Connection, clock: Clock, keep: float) -> float:
    """Gives new rows their place in the store's age, and returns that. It grows with the uptime."""
    age = 0.0
    for boot, uptime, wall_time, before in database.execute("SELECT * FROM clock").fetchall():
        between_boots = min(clock.wall_time - wall_time, _BETWEEN_BOOTS * keep)
        age = before + max(clock.uptime - uptime if clock.is_in(boot) else between_boots, 0)
    database.execute("DELETE FROM clock")
    row = clock.boot_id, clock.uptime, clock.wall_time, age
    database.execute("INSERT INTO clock VALUES (?, ?, ?, ?)", row)
    # Dates of other boots can be compared only with one another: their newest counts as new.
    theirs = "seen_at_age IS NULL AND boot_id IS NOT :boot_id"
    dates = " UNION ALL ".join(f"SELECT last_seen FROM {table} WHERE {theirs}" for table in _TABLES)
    given = {"boot_id": clock.boot_id, "now": clock.wall_time, "age": age}
    (newest,) = database.execute(
        f"SELECT min(max(last_seen), :now) FROM ({dates})", given
    ).fetchone()
    for table in _TABLES:
        database.execute(
            f"UPDATE {table} SET seen_at_age = :age - max(CASE WHEN {theirs} THEN :newest ELSE :now"
            " END - last_seen, 0) WHERE seen_at_age IS NULL",
            given | {"newest": newest},
        )
    return age


def is_outdated(database: sqlite3.Connection) -> bool:
    return _version(database) < VERSION


def _version(database: sqlite3.Connection) -> int:
    return int(database.execute("PRAGMA user_version").fetchone()[0])


def _begin(database: sqlite3.Connection) -> None:
    """Begins to write, in today's format. The upgrade is a part of that transaction."""
    if not database.in_transaction:
        database.execute("BEGIN IMMEDIATE")
    if (version := _version(database)) < VERSION:
        for statement in (one for to, steps in _UPGRADES.items() if version < to for one in steps):
            database.execute(statement)
        database.execute(f"PRAGMA user_version = {VERSION}")


def _row(record: Json) -> Json:
    """The first of a record's `nodes` stays the first, so it can be a part of the row's key."""
    lacking = {"boot_id": None, "booted": None, "account": "", "namespace": ""}
    node = next(iter(record.get("nodes", ())), "")
    return lacking | record | {"document": _text(record), "node": node}


def _size(database: sqlite3.Connection) -> int:
    pages, free, page_size = (
        int(database.execute(f"PRAGMA {name}").fetchone()[0])
        for name in ("page_count", "freelist_count", "page_size")
    )
    return (pages - free) * page_size


def _faults(incident: Json) -> Json:
    """GPUs by UUID, since their numbers can change."""
    faulty = incident["blame"] == "node" and incident["severity"] != "info"
    faulty &= incident["code"] != "fabric_not_ready"  # which a node's service does to all of them
    gpus, nodes = incident["gpu_uuids"], incident.get("nodes")
    return {
        "faulty_gpus": _text(gpus) if faulty and gpus else None,
        "faulty_nodes": _text(nodes) if nodes and is_node_failure(incident) else None,
    }


def _text(document: object) -> str:
    return json.dumps(document, separators=(",", ":"))
