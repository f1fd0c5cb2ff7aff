"""The process that diagnoses a watched job. The job runs on, whatever becomes of this one.

It writes its answers to a pipe. On its input it reads the job's PID, and later its status and
whether it was told to stop. It starts with every signal blocked, as do its senders.
"""

import glob
import json
import os
import select
import signal
import sqlite3
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil

from gpuwhy.collectors.jobs.procfs import read_stat
from gpuwhy.collectors.requests import mutes
from gpuwhy.collectors.stacks.pools import is_pool_worker
from gpuwhy.colour import wants_colour
from gpuwhy.daemon.cli.options import flag
from gpuwhy.daemon.cli.watch.answers import Word, send
from gpuwhy.daemon.cli.watch.blocking import Disk, Printer
from gpuwhy.daemon.cli.watch.claims import Claims, join_launch
from gpuwhy.daemon.cli.watch.last_words import LastWords
from gpuwhy.daemon.cli.watch.output import RelayedOutput
from gpuwhy.daemon.cli.watch.own_job import Command, OwnJobCollector, OwnLogCollector
from gpuwhy.daemon.cli.watch.process_tree import ProcessTree
from gpuwhy.daemon.cli.watch.ring import Ring
from gpuwhy.daemon.cli.watch.stop import Stopper
from gpuwhy.daemon.cli.watch.tasks import Speaker
from gpuwhy.daemon.cli.watch.yama import what_opens_stacks
from gpuwhy.daemon.config.schema import Config, load_config
from gpuwhy.daemon.config.values import Address, duration
from gpuwhy.daemon.live import CollectorRow, LiveFeed
from gpuwhy.daemon.outputs.clock import Clock
from gpuwhy.daemon.outputs.incidents import store
from gpuwhy.daemon.outputs.incidents.output import IncidentOutput
from gpuwhy.daemon.outputs.incidents.text import job_text
from gpuwhy.daemon.outputs.incidents.verdict import with_verdict
from gpuwhy.daemon.outputs.notifications.output import NotificationOutput
from gpuwhy.daemon.outputs.protocol import OutputError
from gpuwhy.daemon.outputs.report import Json
from gpuwhy.daemon.outputs.state import State, Unsaved
from gpuwhy.daemon.outputs.terminal import format_finding
from gpuwhy.daemon.parts import COLLECTORS
from gpuwhy.daemon.pipeline import Pipeline
from gpuwhy.errors import UserError, internal_error
from gpuwhy.log import hide_events
from gpuwhy.model.mutes import Mute
from gpuwhy.text import printable

_LAST_POLLS, _LAST_POLL_SECONDS = 4, 0.05  # to read what the job wrote as it ended
_CATCHING_UP_SECONDS = 5  # more, for a log file that had a flood
_READING_SECONDS = 0.05  # between two reads of the relayed output, and for each
_SENDING_SECONDS = 20  # for the last notifications
_GRACE_SECONDS = 5  # more, before a sender that has no answer is ended
_MUTES_SECONDS, _KEEPING_SECONDS = 1, 10  # that the state folder is waited for
_A_WEEK = 7 * 86400
_MOST_NOTES = 5  # on what is not working, so that they do not bury the output
# The outputs keep everything in memory, since a `watch` that is killed could not remove a folder.
_NO_FOLDER = Path(os.devnull)
_print = Printer()


def main(
    answer: int,
    config_file: str | None,
    stop_on_hang: str | None,
    name: str,
    files: Sequence[str],
    copies: Mapping[str, tuple[str, int]],
) -> None:
    """The job writes to `files`, and to the pipes or terminals whose rings are in `copies`."""
    hide_events("")
    # A profile ends on a SIGINT to py-spy, which can undo an inherited "ignore" but not a block.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # And with SIGCHLD blocked, the shell around py-spy would wait for it for ever.
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT, signal.SIGCHLD])
    try:
        given, stop_after = load_config(config_file), None
        if stop_on_hang is not None:
            stop_after = flag("--stop-on-hang", duration(1, _A_WEEK), stop_on_hang)
    except UserError as error:
        _say(str(error))
        send(answer, "refused")
        return
    own_logs = replace(given.logs, paths=tuple(map(glob.escape, dict.fromkeys(files))))
    # With no port, a message has no link to a status page.
    config = replace(given, state_dir=_NO_FOLDER, logs=own_logs, listen=Address("", 0))
    try:
        rings = {link: Ring(*copy) for link, copy in copies.items()}
        _watch(config, answer, name, rings, LastWords(files), given.state_dir, stop_after)
    except Exception as error:
        _say(f"the diagnosis has stopped, which does not affect the job: {internal_error(error)}")
    senders = list(filter(_is_python, psutil.Process().children()))  # py-spy ends when we do
    for sender in psutil.wait_procs(senders, _GRACE_SECONDS)[1]:
        with suppress(psutil.Error):
            sender.kill()
            _say("a destination has not answered in time, so its message may not have arrived")


def _is_python(child: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return child.cmdline()[:1] == [sys.executable]
    return False


def _watch(
    config: Config,
    answer: int,
    name: str,
    rings: Mapping[str, Ring],
    last_words: LastWords,
    users_folder: Path,
    stop_after: float | None,
) -> None:
    parent = os.getppid()
    feed, pipeline = LiveFeed(_collectors(parent, rings)), Pipeline(config.settings)
    relayed = RelayedOutput(list(rings.values()), config.logs.patterns)
    claims = _claims(users_folder) if config.notify or stop_after else None
    speaker = Speaker(claims, config.window) if claims and config.notify else None
    feed.snapshot(config)  # what a log holds before its first poll counts as history
    send(answer, "ready")
    if not (pid := _read_line(None)):
        return
    command = Command(int(pid), name)
    incidents, notifications = IncidentOutput(in_memory=True), NotificationOutput(own_job=True)
    said: set[str] = set()
    muted: tuple[Mute, ...] = ()
    disk = Disk(_MUTES_SECONDS)
    stand_in, stopper, death = command.job_id, None, None

    def tell(word: Word) -> None:
        with suppress(OSError):  # `watch` has been killed
            send(answer, word)
            os.kill(parent, signal.SIGCHLD)  # which wakes it

    if stop_after:
        folder = users_folder / store.WATCH_FOLDER / "hangs"
        stopper = Stopper(stop_after, ProcessTree(command.pid), claims, folder, _say, tell)

    def step() -> None:
        nonlocal muted
        with suppress(TimeoutError):
            muted = disk.call(lambda: mutes(users_folder))
        snapshot = feed.snapshot(config, pipeline.diagnosis)
        snapshot = relayed.added_to(snapshot, _READING_SECONDS, psutil.pid_exists(command.pid))
        snapshot = command.with_owned_events(snapshot)
        state = pipeline.step(replace(snapshot, mutes=muted))
        state = replace(state, diagnosis=command.narrowed(state.diagnosis, snapshot), config=config)
        if command.job_id != stand_in:
            notifications.forget_job(stand_in)
        incidents.publish(state)
        notes = set()
        if command.status is None:
            _show(state)
            if stopper:
                state = stopper.follow(state)
                notes = stopper.notes()
        notes |= _notify(notifications, state, command, speaker)
        if command.status is None and snapshot.driver.state == "unavailable":
            notes.add("no GPU can be read, so a death will be seen, but not a hang or a slowdown")
        if pids := {worker.pid for job in snapshot.jobs for worker in job.workers}:
            hint = what_opens_stacks(config.host.procfs, os.geteuid() == 0, pids == {command.pid})
            notes.update([hint] if hint and config.stacks.enabled else [])
        for note in notes - said if len(said) < _MOST_NOTES else ():
            _say(note)
            said.add(note)

    due, status = 0.0, None
    while status is None:
        relayed.read(_READING_SECONDS, running=psutil.pid_exists(command.pid))
        if time.monotonic() >= due:
            if (stat := read_stat("/proc", parent)) and stat.state != "T":  # Ctrl-Z is no hang
                step()
                if stopper and (death := stopper.stop_if_due(command.job_id)):
                    break
            due = time.monotonic() + config.interval
        status = _read_line(_READING_SECONDS if rings else config.interval)
    code, told_to_stop = map(int, (status or b"0 0").split())
    if stopper and code:  # perhaps because another task has stopped its own ranks
        death = stopper.stop_if_due(command.job_id, failed=True)
    if not (status or death):
        _say("`watch` was killed, so nothing more will be said of its job")
        return
    relayed.read_to_end()
    if death:
        command.stopped(death)
    else:
        _catch_up(feed, step)
        command.status, command.told_to_stop = code, bool(told_to_stop)
        command.last_error = last_words.error(relayed.ends) if code else None
    step()
    notifications.close()  # so that they are on their way, whatever becomes of the report
    try:
        assert incidents.unsaved
        _report(config, command, incidents.unsaved, users_folder / store.WATCH_FOLDER / store.FILE)
    finally:
        for problem in notifications.flush(_SENDING_SECONDS):
            _say(f"not notified: {problem}")
        if speaker and notifications.is_idle:
            speaker.sent_all()


def _catch_up(feed: LiveFeed, step: Callable[[], None]) -> None:
    """With what the job wrote as it ended."""
    polls, deadline, positions = 0, time.monotonic() + _CATCHING_UP_SECONDS, None
    while polls < _LAST_POLLS or (positions != feed.positions and time.monotonic() < deadline):
        polls, positions = polls + 1, feed.positions
        # A poll that is late has not moved yet, which would pass for the end of the file.
        feed.wait_for("logs", max(deadline - time.monotonic(), 0))
        step()
        time.sleep(_LAST_POLL_SECONDS)


def _claims(users_folder: Path) -> Claims | None:
    """None unless this is one task of several."""
    folder = users_folder / store.WATCH_FOLDER / "tasks"
    try:
        return join_launch(folder)
    except OSError as error:
        _say(f"each task will act and send messages by itself: {folder}: {error.strerror}")
        return None


def _notify(
    output: NotificationOutput, state: State, command: Command, speaker: Speaker | None
) -> set[str]:
    """Returns what went wrong."""
    if speaker:
        if command.status is None:
            state = speaker.while_running(state, command.job_id)
        else:
            state = speaker.at_the_end(state, command.job_id, command.told_to_stop)
        output.keep_jobs({status.job.job_id for status in state.diagnosis.jobs})
    try:
        output.publish(state)
    except OutputError as error:
        return {str(error)}
    if speaker and command.status is None and output.is_idle:
        speaker.sent_so_far()
    return set()


def _collectors(parent: int, rings: Mapping[str, Ring]) -> list[CollectorRow]:
    names = {link: ring.name for link, ring in rings.items()}

    def arguments(config: Config) -> tuple[object, ...]:
        roots, pools = config.host, is_pool_worker if config.stacks.enabled else None
        return parent, names, roots.procfs, config.slow_interval, roots.sysfs, pools

    rows = {row.name: row for row in COLLECTORS if row.name != "requests"}
    rows["jobs"] = replace(rows["jobs"], build=OwnJobCollector, arguments=arguments)
    rows["logs"] = replace(rows["logs"], build=OwnLogCollector)
    return list(rows.values())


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


def _report(config: Config, command: Command, records: Unsaved, kept_in: Path) -> None:
    """Prints it, and adds it to the user's own store, for `gpuwhy report`."""
    incidents, jobs = _ended(records.incidents), _ended(records.jobs)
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
            store.prune(database, Clock.now(config.host.procfs), config.history)

    disk = Disk(_KEEPING_SECONDS)
    try:
        try:
            disk.call(keep)
        except store.Unusable as error:
            _say(f"{kept_in} {error}, and was set aside as {store.set_aside(kept_in).name}")
            disk.call(keep)
    except (OSError, sqlite3.Error, store.Unusable) as error:
        _say(f"this report was not kept in {kept_in}: {getattr(error, 'strerror', None) or error}")


def _ended(records: Sequence[Json]) -> list[Json]:
    """As the store would give them, newest first."""
    newest = sorted(json.loads(json.dumps(records)), key=lambda one: -one["since"])
    return [one | {"until": one["last_seen"]} for one in newest]


def _say(text: str) -> None:
    _print(f"gpuwhy: {printable(text, 2000)}")
