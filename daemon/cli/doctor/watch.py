"""Watches the node for as long as the rules need, and no longer."""

import shlex
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from gpuwhy.daemon.cli.doctor.examination import Examination
from gpuwhy.daemon.cli.doctor.saved import SavedState
from gpuwhy.daemon.config.schema import Config
from gpuwhy.daemon.feed import Feed
from gpuwhy.daemon.live import LiveFeed
from gpuwhy.daemon.outputs.report import report
from gpuwhy.daemon.outputs.state import State
from gpuwhy.daemon.parts import COLLECTORS
from gpuwhy.diagnosis.history.activity import Classifier
from gpuwhy.model.findings import JobStatus
from gpuwhy.model.settings import Settings
from gpuwhy.model.snapshot import Snapshot
from gpuwhy.text import duration

LONGEST_SECONDS = 53  # with start-up and the report, under a minute
WINDOWS = 4  # every rule that judges a span has fired by then
LONGEST_WINDOW = 11.0
QUIET_SECONDS = 4.0  # how long to watch a node on which nothing runs
_LONGEST_INTERVAL = 0.5
_SHORTEST_WINDOW = 0.1
_HANG_WINDOWS = 3.5  # of a shortened window: a pause must fill nearly the whole watch
_STUCK_WINDOWS = 3
_BAR_WIDTH = 30


def watch_node(config: Config, spent: float = 0) -> Examination:
    """This machine, by a command that has already `spent` so many seconds."""
    # A request to let go of the GPUs is the agent's to confirm.
    saved = SavedState.read(config)
    feed = LiveFeed([row for row in COLLECTORS if row.name != "requests"], saved.positions)
    return watch(feed, config, LONGEST_SECONDS - spent, saved=saved)


def watch(
    feed: Feed,
    config: Config,
    longest: float,
    sleep: Callable[[float], None] = time.sleep,
    saved: SavedState | None = None,
) -> Examination:
    """For at most `longest` seconds."""
    window = min(config.window, LONGEST_WINDOW)
    brief = replace(
        config,
        interval=min(config.interval, _LONGEST_INTERVAL),
        diagnosis=replace(config.diagnosis, window=window),
    )
    saved = saved or SavedState()
    try:
        snapshots, watched = _collect(feed, brief, saved, longest, sleep)
    finally:
        feed.close()
        _show("")
    settings = _fitted(config.settings, max(min(window, watched / WINDOWS), _SHORTEST_WINDOW))
    state = saved.diagnose(list(snapshots), settings)
    examination = Examination("watch", report(state), tuple(snapshots), settings, state)
    examination.note_unchecked(
        f"anything before these {duration(examination.seconds)}",
        "a job's old log lines need `gpuwhy scan FILE`; idle jobs and rare faults need the agent "
        "(`gpuwhy run`, or the service)",
    )
    if not any(map(_is_in_use, snapshots)) and any(gpu.reading for gpu in state.snapshot.gpus):
        reason = "no job was running; run this again during training"
        examination.note_unchecked("heat, clocks and links under load", reason)
    for job_id in _undecided(state, hasty=settings.window < config.window):
        reason = "run this again in a minute to tell"
        examination.note_unchecked(f"whether job {job_id} is hung or pausing", reason)
    for status in _idle(state):
        log = shlex.quote(status.log_files[0]) if status.log_files else "FILE"
        reason = f"if it is stalled, its log may have said so earlier: run `gpuwhy scan {log}`"
        examination.note_unchecked(f"why job {status.job.job_id} has idle ranks", reason)
    return examination


def _idle(state: State) -> Iterator[JobStatus]:
    """Horovod's ranks wait like this, and its warning comes only once a minute."""
    judged = {finding.job_id for finding in state.diagnosis.findings}
    for status in state.diagnosis.jobs:
        job, states = status.job, set(status.states.values())
        waits = status.running and "idle" in states and "spinning" not in states
        if waits and job.size > 1 and not job.on_demand and job.job_id not in judged:
            yield status


def _undecided(state: State, hasty: bool) -> Iterator[str]:
    """Jobs that stand or spin, but have not yet done so for as long as the agent would wait."""
    findings = state.diagnosis.findings
    judged = {f.job_id for f in findings if not (hasty and f.code == "collective_hang")}
    yield from (f.job_id for f in findings if hasty and f.code == "job_stuck")
    for status in state.diagnosis.jobs:
        job = status.job
        waits = status.waiting or "spinning" in status.states.values()
        if job.size > 1 and waits and job.job_id not in judged:
            yield job.job_id


def _collect(
    feed: Feed, config: Config, saved: SavedState, longest: float, sleep: Callable[[float], None]
) -> tuple[Sequence[Snapshot], float]:
    """The snapshots, and for how many seconds of them the collectors were answering."""
    snapshots: list[Snapshot] = []
    began: float | None = None
    in_use = False
    pipeline = saved.pipeline(config.settings)  # only to ask for stacks
    while True:
        snapshots.append(snapshot := feed.snapshot(config, pipeline.diagnosis))
        pipeline.step(snapshot)
        now, start = snapshot.time, snapshots[0].time
        # The jobs are found a poll after the GPUs.
        if began is None and all(map(has_answered, snapshots[-2:])) and len(snapshots) > 1:
            began = now
        in_use = in_use or _is_in_use(snapshot)
        needed = WINDOWS * config.window
        if began is not None and not in_use:
            needed = min(needed, QUIET_SECONDS)
        end = min((now if began is None else began) + needed, start + longest)
        if now >= end:
            return snapshots, now - (start if began is None else began)
        filled = round(_BAR_WIDTH * (now - start) / (end - start))
        _show(f"Watching [{'#' * filled:.<{_BAR_WIDTH}}] {end - now:.0f} s left")
        sleep(config.interval)


def has_answered(snapshot: Snapshot) -> bool:
    waiting = any(status.up and status.last_success is None for status in snapshot.collectors)
    return snapshot.driver.state != "starting" and not waiting


def _is_in_use(snapshot: Snapshot) -> bool:
    """A desktop or an idle notebook does not count."""
    loaded = any(gpu.reading and Classifier().loaded(gpu.reading) for gpu in snapshot.gpus)
    return loaded or any(not job.on_demand for job in snapshot.jobs)


def _fitted(settings: Settings, window: float) -> Settings:
    """A job that stands for the whole watch has been seen to for a little less."""
    stuck = settings.thresholds.get("job_stuck", {"windows": _STUCK_WINDOWS})
    settings = replace(settings, thresholds={**settings.thresholds, "job_stuck": stuck})
    if window >= settings.window:
        return settings
    hang = dict(settings.thresholds.get("collective_hang", {}))
    hang["windows"] = max(hang.get("windows", 0), _HANG_WINDOWS)
    hang["deadlock_ratio"] = 1
    thresholds = {**settings.thresholds, "collective_hang": hang}
    return replace(settings, window=round(window, 2), thresholds=thresholds)


def _show(progress: str) -> None:
    if sys.stderr.isatty():
        print(f"\r\033[K{progress}", end="", file=sys.stderr, flush=True)
