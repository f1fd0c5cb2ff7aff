"""Lists the jobs on record, and searches them."""

import json
import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from gpuwhy.daemon.outputs.incidents.job import migrated
from gpuwhy.daemon.outputs.incidents.queries import JOB_BY_KEY, JOB_KEY, MAX_ROWS, incidents_of
from gpuwhy.daemon.outputs.incidents.run_name import run_name
from gpuwhy.daemon.outputs.incidents.unsaved import reading
from gpuwhy.daemon.outputs.incidents.verdict import OUTCOMES, outcome_of, unattended
from gpuwhy.daemon.outputs.report import Json
from gpuwhy.daemon.outputs.state import Unsaved

LISTED = 30  # unless more are asked for
_SETTLES = 3600  # seconds after a job's end
_SETTLED_AT_ONCE = 200
_COPIED = """
    job_id name user account namespace nodes gpus gpu_count since until last_seen interrupted
    progress pids reduced
"""


@dataclass(frozen=True)
class JobSearch:
    """Which jobs are wanted."""

    text: str = ""  # each word is in its id, name, user, labels or nodes, or is its outcome
    since: float = 0
    most: int = LISTED
    ended: bool = False  # only those that have
    user: str | None = None  # only this one's
    attended: bool = True  # an agent follows those that are open


def list_jobs(path: Path, search: JobSearch, unsaved: Unsaved | None = None) -> Json:
    """In brief, the last to be seen first. `more` says that earlier ones match too."""
    found, most = [], min(search.most, MAX_ROWS)
    if unsaved or path.exists():
        with reading(path, unsaved) as database:
            found = list(islice(_matching(database, search), most + 1))
    return {"since": search.since, "jobs": found[:most], "more": len(found) > most}


def settle_outcomes(database: sqlite3.Connection, now: float, most: int = _SETTLED_AT_ONCE) -> None:
    """Notes the outcomes of jobs that ended long ago, so that a search need not work them out.

    An outcome rests on the job's incidents, and those can still change soon after its end.
    """
    query = "SELECT rowid, document FROM jobs WHERE outcome IS NULL AND last_seen < ? AND NOT open"
    for row, text in database.execute(f"{query} LIMIT ?", (now - _SETTLES, most)).fetchall():
        try:
            job = migrated(json.loads(text))
            outcome, _ = outcome_of(job, incidents_of(database, job))
        except (ValueError, LookupError, TypeError):  # one damaged row must not stop all writing
            outcome = "unknown"
        database.execute("UPDATE jobs SET outcome = ? WHERE rowid = ?", (outcome, row))


def _matching(database: sqlite3.Connection, search: JobSearch) -> Iterator[Json]:
    """Only the documents of those that may match are read."""
    wanted = set(search.text.casefold().split())
    rows = database.execute(
        f"SELECT words, outcome, {JOB_KEY} FROM jobs WHERE last_seen >= :since"
        " AND NOT (:ended AND open) AND (:user IS NULL OR user = :user) ORDER BY last_seen DESC",
        {"since": search.since, "ended": search.ended, "user": search.user},
    )
    for words, settled, *key in rows:
        lacking = {word for word in wanted if word not in words}
        if len(lacking) > 1 or not lacking <= ({settled} if settled else OUTCOMES):
            continue
        job = migrated(json.loads(database.execute(JOB_BY_KEY, key).fetchone()[0]))
        outcome, ending = outcome_of(job, incidents_of(database, job))
        told = {"run_name": run_name(job), "outcome": outcome, "ending": ending}
        brief = {name: job[name] for name in _COPIED.split()} | told
        brief = brief if search.attended else unattended(brief)
        if lacking <= {brief["outcome"]}:
            yield brief
