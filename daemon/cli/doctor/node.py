"""`doctor --node`: a quick verdict on the machine alone, for a scheduler."""

import os
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gpuwhy.collectors import requests
from gpuwhy.collectors.jobs.procfs import read_stat
from gpuwhy.daemon.cli.doctor.examination import Examination
from gpuwhy.daemon.cli.doctor.saved import SavedState
from gpuwhy.daemon.cli.doctor.watch import has_answered
from gpuwhy.daemon.config.schema import Config
from gpuwhy.daemon.live import LiveFeed
from gpuwhy.daemon.outputs.report import Json, report
from gpuwhy.daemon.outputs.state import State
from gpuwhy.daemon.parts import COLLECTORS
from gpuwhy.diagnosis.catalogue import CAUSES, FINDINGS
from gpuwhy.diagnosis.hardware.fault import FAULT_CODES
from gpuwhy.model.findings import SEVERITIES
from gpuwhy.model.gpus import Driver
from gpuwhy.model.snapshot import Snapshot, Unchecked

# For the collectors to answer. With start-up and the report, it is all under 5 s.
_SHORTEST_SECONDS, _LONGEST_SECONDS, _LATEST_SECONDS = 2.0, 3.0, 4.0
_WATCH_SECONDS = 0.6  # once they have
_INTERVAL = 0.1
_WINDOWS = 4  # into which the watch is divided, so that every rule has its say
_STEPS_A_WINDOW = 3
_LEFT_OUT = ("requests", "jobs", "logs")  # a request is the agent's to confirm
_RELEASED = "released on request, for a reset or a driver upgrade; `gpuwhy release --end` ends that"
_UNRESPONSIVE = "driver_unresponsive"
_SLOW = "NVML was slow to start, so the running agent's readings were used"
_JUST_NOW_SECONDS = 1.5  # less than the doctor has waited for NVML
_ASLEEP = "they take too long to wake: run nvidia-persistenced, or the agent"


def look_at_node(config: Config, saved: SavedState) -> State:
    """The state of a fresh agent that knows of no job."""
    released = requests.is_requested(config.state_dir)  # an open NVML would block the reset
    asleep = _gpus_are_asleep(config.host.sysfs)
    rows = [row for row in COLLECTORS if row.name not in (*_LEFT_OUT, "nvml" * released)]
    feed = LiveFeed(rows, saved.positions)
    snapshots, answered = _collect(feed, config, time.monotonic() + _patience())
    if answered < len(snapshots):  # there is no time to wait for a blocked one to close
        feed.close()
    last = snapshots[-1]
    driver, unchecked = last.driver, list(last.unchecked)
    if released or (driver.state == "starting" and asleep):
        driver = Driver("released" if released else "unresponsive")
        unchecked.append(Unchecked("GPUs", _RELEASED if released else _ASLEEP))
    elif driver.state == "starting":
        driver = Driver("unresponsive", problem="NVML did not answer in time")
    late = [s.name for s in last.collectors if s.up and not s.last_success and s.name != "nvml"]
    unchecked += (Unchecked(f"{name} collector", "it did not answer in time") for name in late)
    # All that was logged counts as heard at once, so that the verdict is the same each time.
    events = tuple(event for snapshot in snapshots for event in snapshot.events)
    if len(watched := snapshots[answered:]) < _WINDOWS:
        began = min(snapshots[0].time, last.time - _WATCH_SECONDS)
        watched = [replace(last, time=moment, driver=driver) for moment in (began, last.time)]
    judged = _evenly_spaced(watched)
    judged = [
        replace(s, events=() if n else events, unchecked=tuple(unchecked))
        for n, s in enumerate(judged)
    ]
    disabled = (*config.settings.disable, *[_UNRESPONSIVE] * (asleep and not last.gpus))
    window = (judged[-1].time - judged[0].time) / _WINDOWS
    spanless = {
        code: {name: value for name, value in thresholds.items() if name != "windows"}
        for code, thresholds in config.settings.thresholds.items()
    }
    settings = replace(config.settings, window=window, disable=disabled, thresholds=spanless)
    return saved.diagnose(judged, settings)


def _patience() -> float:
    """On a busy machine, starting Python has taken some of the time."""
    own = read_stat("/proc", os.getpid())
    now = time.clock_gettime(time.CLOCK_BOOTTIME)
    age = now - own.started / os.sysconf("SC_CLK_TCK") if own else 0
    return min(max(_LATEST_SECONDS - age, _SHORTEST_SECONDS), _LONGEST_SECONDS)


def _collect(feed: LiveFeed, config: Config, deadline: float) -> tuple[list[Snapshot], int]:
    """The snapshots, and how many of them came before every collector had answered."""
    snapshots: list[Snapshot] = []
    waited = 0
    while True:
        snapshots.append(snapshot := feed.snapshot(config))
        # The host is read a poll after the GPUs.
        if len(snapshots) < 2 or not all(map(has_answered, snapshots[-2:])):
            waited = len(snapshots)
        watched = snapshots[waited:]
        enough = len(watched) > _WINDOWS and snapshot.time - watched[0].time >= _WATCH_SECONDS
        if enough or time.monotonic() >= deadline:
            return snapshots, waited
        time.sleep(_INTERVAL)


def _evenly_spaced(snapshots: Sequence[Snapshot]) -> list[Snapshot]:
    """A rule does not judge a window with a gap in it, and a busy machine leaves such gaps."""
    start, span = snapshots[0].time, snapshots[-1].time - snapshots[0].time
    steps = _WINDOWS * _STEPS_A_WINDOW
    return [
        replace(snapshots[(len(snapshots) - 1) * n // steps], time=start + span * n / steps)
        for n in range(steps + 1)
    ]


def _gpus_are_asleep(sysfs: str) -> bool:
    """No process has the driver open, so NVML must start each GPU, which takes seconds."""
    module = Path(sysfs, "module/nvidia")
    try:
        return int((module / "refcnt").read_text()) <= len(list(module.glob("holders/*")))
    except (OSError, ValueError):
        return False


def verdict(state: State, saved: SavedState, agent: Json | None) -> Examination:
    """`agent` is the running agent's status: it has watched for longer."""
    ours = report(state)
    findings = ours["findings"]
    if agent is not None:
        trusted = state.snapshot.driver.state == "unresponsive" and _has_just_read_gpus(agent)
        if trusted:  # NVML is only slow to start, as on a busy node
            ours |= {key: agent[key] for key in ("driver", "gpus", "checks")}
            ours["unchecked"] = [{"subject": "GPUs", "reason": _SLOW}, *agent["unchecked"]]
            findings = [f for f in findings if f["code"] != _UNRESPONSIVE]
        if saved.checkpoint is None:  # only the agent knows what has been cleared
            findings = [finding for finding in findings if finding["code"] not in FAULT_CODES]
        judged_again = {finding.id for finding in saved.faults if not trusted}
        theirs = [finding for finding in agent["findings"] if finding["id"] not in judged_again]
        findings = theirs + [f for f in findings if not any(_same(f, other) for other in theirs)]
    findings = sorted(
        filter(_is_the_machines, findings), key=lambda f: SEVERITIES.index(f["severity"])
    )
    ours |= {"findings": findings, "recent_findings": []}
    return Examination("node", ours, state.to_record, state.settings)


def _has_just_read_gpus(agent: Json) -> bool:
    read = [one["last_success"] or 0 for one in agent["collectors"] if one["name"] == "nvml"]
    return agent["driver"]["state"] == "ok" and time.time() - sum(read) < _JUST_NOW_SECONDS


def _same(one: Json, other: Json) -> bool:
    faults = all(f["code"] in FAULT_CODES and f["severity"] == "critical" for f in (one, other))
    no_graver = SEVERITIES.index(one["severity"]) >= SEVERITIES.index(other["severity"])
    alike = faults or (one["code"] == other["code"] and no_graver)
    return alike and set(one["gpus"]) <= set(other["gpus"])


def _is_the_machines(finding: Json) -> bool:
    """No job can have caused it. After a mild Xid, the GPU can go on."""
    code = finding["code"]
    if code == "xid_error":
        return bool(finding["severity"] == "critical")
    if finding["cause_code"] == "packet_loss":  # packets to a rank that has died are lost too
        return False
    blames = {CAUSES[cause].blame for cause in FINDINGS[code].causes}
    return blames <= {"node", "network"} and "slowness" not in FINDINGS[code].traits
