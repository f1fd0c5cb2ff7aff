"""The process that diagnoses a watched job. The job runs on, whatever becomes of this one.

It writes `ready` or `refused` to a pipe. On its input it reads the job's PID, and later its status.
"""

import glob
import json
import os
import select
import shutil
import sqlite3
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from gpuwhy.collectors.jobs.procfs import read_stat
from gpuwhy.collectors.requests import mutes
from gpuwhy.colour import wants_colour
from gpuwhy.daemon.cli.watch.own_job import Command, OwnJobCollector
from gpuwhy.daemon.cli.watch.yama import what_opens_stacks
from gpuwhy.daemon.config.schema import Config, load_config
from gpuwhy.daemon.config.values import Address
from gpuwhy.daemon.live import CollectorRow, LiveFeed
from gpuwhy.daemon.outputs.incidents import store
from gpuwhy.daemon.outputs.incidents.output import IncidentOutput
from gpuwhy.daemon.outputs.incidents.text import job_text
from gpuwhy.daemon.outputs.incidents.verdict import with_verdict
from gpuwhy.daemon.outputs.notifications.output import NotificationOutput
from gpuwhy.daemon.outputs.protocol import OutputError
from gpuwhy.daemon.outputs.report import Json
from gpuwhy.daemon.outputs.state import State
from gpuwhy.daemon.outputs.terminal import format_finding
from gpuwhy.daemon.parts import COLLECTORS
from gpuwhy.daemon.pipeline import Pipeline
from gpuwhy.errors import UserError, internal_error
from gpuwhy.log import hide_events
from gpuwhy.text import printable

_LAST_POLLS, _LAST_POLL_SECONDS = 4, 0.05  # to read what the job wrote as it ended
_SENDING_SECONDS = 20  # for the last notifications
_MOST_NOTES = 5  # on what is not working, so that they do not bury the output


def main(answer: str, config_file: str, folder: str, name: str, *logs: str) -> None:
    """`folder` is private, and lasts as long as the job."""
    hide_events("")
    try:
        given = load_config(config_file or None)
    except UserError as error:
        _say(str(error))
        os.write(int(answer), b"refused")
        return
    own_logs = replace(given.logs, paths=tuple(map(glob.escape, logs)))
    # With no port, a message has no link to a status page.
    config = replace(given, state_dir=Path(folder), logs=own_logs, listen=Address("", 0))
    try:
        _watch(config, int(answer), name, given.state_dir)
    except Exception as error:
        _say(f"the diagnosis has stopped, which does not affect the job: {internal_error(error)}")
    else:
        shutil.rmtree(folder, ignore_errors=True)


def _watch(config: Config, answer: int, name: str, users_folder: Path) -> None:
    parent = os.getppid()
    feed, pipeline = LiveFeed(_collectors(parent)), Pipeline(config.settings)
    feed.snapshot(config)  # what a log holds before its first poll counts as history
    os.write(answer, b"ready")
    if not (pid := _read_line(None)):
        return
    command = Command(int(pid), name)
    incidents, notifications = IncidentOutput(), NotificationOutput(own_job=True)
    said: set[str] = set()
    stand_in = command.job_id

    def step() -> None:
        snapshot = command.with_owned_events(feed.snapshot(config, pipeline.diagnosis))
        state = pipeline.step(replace(snapshot, mutes=mutes(users_folder)))
        state = replace(state, diagnosis=command.narrowed(state.diagnosis, snapshot), config=config)
        if command.job_id != stand_in:
            notifications.forget_job(stand_in)
        notes = set()
        for output in (incidents, notifications):
            try:
                output.publish(state)
            except OutputError as error:
                notes.add(str(error))
        if command.status is None:
            _show(state)
        if command.status is None and snapshot.driver.state == "unavailable":
            notes.add("no GPU can be read, so a death will be seen, but not a hang or a slowdown")
        if pids := {worker.pid for job in snapshot.jobs for worker in job.workers}:
            hint = what_opens_stacks(config.host.procfs, os.geteuid() == 0, pids == {command.pid})
            notes.update([hint] if hint and config.stacks.enabled else [])
        for note in notes - said if len(said) < _MOST_NOTES else ():
            _say(note)
            said.add(note)

    step()
    while (status := _read_line(config.interval)) is None:
        if (stat := read_stat("/proc", parent)) and stat.state != "T":  # Ctrl-Z is no hang
            step()
    if not status:  # `gpuwhy watch` was killed
        return
    for _ in range(_LAST_POLLS):
        step()
        time.sleep(_LAST_POLL_SECONDS)
    command.status = int(status)
    step()
    incidents.close()
    notifications.close()  # so that they are on their way, whatever becomes of the report
    try:
        _report(config, command, users_folder / store.WATCH_FOLDER / store.FILE)
    finally:
        for problem in notifications.flush(_SENDING_SECONDS):
            _say(f"not notified: {problem}")


def _collectors(parent: int) -> list[CollectorRow]:
    def arguments(config: Config) -> tuple[object, ...]:
        return parent, config.host.procfs, config.slow_interval, config.host.sysfs

    return [
        replace(row, build=OwnJobCollector, arguments=arguments) if row.name == "jobs" else row
        for row in COLLECTORS
    ]


def _read_line(seconds: float | None) -> bytes | None:
    """None if there is none yet; empty at the end. Unbuffered, so that `select` tells the truth."""
    if not select.select([0], [], [], seconds)[0]:
        return None
    with open(0, "rb", buffering=0, closefd=False) as lines:
        return lines.readline()


def _show(state: State) -> None:
    for finding in state.diagnosis.raised:
        if finding.severity != "info":
            _print(f"\ngpuwhy: {format_finding(finding, wants_colour(sys.stderr))}\n")
    for finding in state.diagnosis.cleared:
        if finding.severity != "info":
            _print(f"\ngpuwhy: {finding.code} has cleared")


def _report(config: Config, command: Command, kept_in: Path) -> None:
    """Prints it, and adds it to the user's own store, for `gpuwhy report`."""
    with store.opened(config.state_dir / store.FILE) as database:
        incidents, jobs = (_ended(database, table) for table in ("incidents", "jobs"))
    jobs = [job for job in jobs if job["gpus"] or job["job_id"] == command.job_id]
    next(job for job in jobs if job["job_id"] == command.job_id)["exit_status"] = command.status
    # A fault of its GPUs that names no job is told with the last one.
    known = {job["job_id"] for job in jobs}
    incidents = [i if i["job_id"] in known else i | {"job_id": command.job_id} for i in incidents]
    told = [with_verdict(j, [i for i in incidents if i["job_id"] == j["job_id"]]) for j in jobs]
    _print(f"\ngpuwhy: {job_text({'jobs': told, 'incidents': incidents})}")

    def keep() -> None:
        store.create(kept_in)
        with store.opened(kept_in) as database:
            store.save(database, incidents, jobs)
            store.prune(database, time.time() - config.history.keep, config.history.max_bytes)

    try:
        try:
            keep()
        except store.Unusable as error:
            _say(f"{kept_in} {error}, and was set aside as {store.set_aside(kept_in).name}")
            keep()
    except (OSError, sqlite3.Error, store.Unusable) as error:
        _say(f"this report was not kept in {kept_in}: {getattr(error, 'strerror', None) or error}")


def _ended(database: sqlite3.Connection, table: str) -> list[Json]:
    rows = database.execute(f"SELECT document FROM {table} ORDER BY since DESC")
    return [one | {"until": one["last_seen"]} for one in (json.loads(text) for (text,) in rows)]


def _say(text: str) -> None:
    _print(f"gpuwhy: {printable(text, 2000)}")


def _print(text: str) -> None:
    with suppress(OSError):  # the terminal has gone; notifications still matter
        print(text, file=sys.stderr, flush=True)
