"""What a restart needs: the open findings, what is known of the jobs, and the logs' positions.

They are one file, written in one step. So whatever a log said is either among the findings, or
after the positions and read again.
"""

import json
import math
import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from gpuwhy.atomic import replace_file, set_aside
from gpuwhy.collectors.boot import boot_id
from gpuwhy.collectors.host.ports import PortsPosition
from gpuwhy.collectors.jobs.procfs import read_stat
from gpuwhy.collectors.logs.positions import KernelPosition, LogPosition
from gpuwhy.collectors.protocol import Position
from gpuwhy.collectors.requests import confirm_clear
from gpuwhy.daemon.outputs import migration
from gpuwhy.daemon.outputs.protocol import OutputError
from gpuwhy.daemon.outputs.state import State
from gpuwhy.decoding import Invalid, decode, encode
from gpuwhy.errors import internal_error
from gpuwhy.model.faults import Sign
from gpuwhy.model.findings import Finding
from gpuwhy.model.fleet import FleetPosition
from gpuwhy.model.saved import SavedJob
from gpuwhy.model.settings import AFTERMATH
from gpuwhy.runner import call_within

VERSION = 5
_VERSIONS = (1, 2, 3, 4, VERSION)  # that open
FILE = "checkpoint.json"
MAX_BYTES = 32 << 20
LOADING_SECONDS = 5.0  # after which the agent starts without it

_LAYOUTS: Mapping[str, type] = {
    "logs": LogPosition,
    "kernel": KernelPosition,
    "ports": PortsPosition,
    "agents": FleetPosition,
}
# In windows. What was open longer ago than this is no news, unless it lasts until it is mended.
_LONGEST_ABSENCE = 4 * AFTERMATH
# Between writes while no finding changes. Reading ordinary output twice does no harm.
_QUIET_INTERVALS = 5
_QUIET_BYTES_A_SECOND = 16 << 10
_QUIET_WINDOWS_WITH_JOBS = 2  # whose curves are long, and change with every step
_CORRUPT = (Invalid, ValueError, TypeError, KeyError, OverflowError, RecursionError)

Content = TypeVar("Content")


@dataclass(frozen=True)
class Checkpoint:
    """The file's content."""

    positions: Mapping[str, Position] = field(default_factory=dict)  # by collector
    findings: tuple[Finding, ...] = ()
    time: float = 0.0  # monotonic
    boot_id: str = ""
    ended_signs: tuple[Sign, ...] = ()  # of faults that were cleared or mended
    jobs: tuple[SavedJob, ...] = ()
    # When each of their processes began, in ticks since the boot, as a pid can be given out again.
    started: Mapping[int, int | None] = field(default_factory=dict)
    version: int = VERSION
    wall_time: float = 0.0  # Unix time, beside `time`


class CheckpointOutput:
    """Writes at once when a log says something or a finding changes, and else now and then."""

    def __init__(self, loaded: Checkpoint) -> None:
        self._positions = self._written = loaded.positions
        self._latest: State | None = None
        self._ended = loaded.ended_signs
        self._jobs, self._started = loaded.jobs, loaded.started
        self._urgent = True
        self._due = -math.inf

    def publish(self, state: State) -> None:
        self._latest, diagnosis = state, state.diagnosis
        # A warning that has not been judged yet is in no finding, so it must be read again.
        held = self._positions if diagnosis.unjudged_events else {}
        self._positions = {**state.positions, **held}
        self._urgent |= bool(state.snapshot.events or diagnosis.raised or diagnosis.cleared)
        self._urgent |= _outline(self._positions) != _outline(self._written)
        self._urgent |= bool(state.snapshot.clear_requests) or diagnosis.ended_signs != self._ended
        due = state.snapshot.time >= self._due
        if self._urgent or (due and (diagnosis.findings or self._is_behind(state))):
            self._write(state)

    def close(self) -> None:
        if self._latest:
            self._write(self._latest)

    def _is_behind(self, state: State) -> bool:
        return self._positions != self._written or state.diagnosis.saved_jobs != self._jobs

    def _write(self, state: State) -> None:
        config, now = state.config, state.snapshot.time
        self._ended = state.diagnosis.ended_signs
        jobs, procfs, known = state.diagnosis.saved_jobs, config.host.procfs, self._started
        pids = (pid for job in jobs for pid in job.pids)
        self._started = {pid: known.get(pid) or _start_of(pid, procfs) for pid in pids}
        findings, boot = state.diagnosis.findings, boot_id(procfs)
        content = Checkpoint({}, findings, now, boot, self._ended, jobs, self._started)
        document = encode(replace(content, wall_time=state.snapshot.wall_time))
        text = json.dumps(document | {"positions": self._positions}, separators=(",", ":"))
        path = config.state_dir / FILE
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            # Syncing can take seconds while a job saves its weights.
            replace_file(path, text.encode(), mode=0o600, sync=False)
        except OSError as error:
            raise OutputError(
                f"can't write {path}: {error.strerror}; a restart may repeat or miss warnings"
            ) from None
        if self._due == -math.inf:  # the first write holds all that they did
            migration.remove_files(config.state_dir)
        for request in state.snapshot.clear_requests:
            confirm_clear(config.state_dir, request.id)
        by_size = min(len(text) / _QUIET_BYTES_A_SECOND, AFTERMATH * config.window)
        by_jobs = _QUIET_WINDOWS_WITH_JOBS * config.window * bool(jobs)
        self._due = now + max(_QUIET_INTERVALS * config.interval, by_size, by_jobs)
        self._written, self._jobs, self._urgent = self._positions, jobs, False


def _start_of(pid: int, procfs: str) -> int | None:
    stat = read_stat(procfs, pid)
    return stat.started if stat else None


def _outline(positions: Mapping[str, Position]) -> object:
    """What is followed. A restart that did not know of a glob or a file would take it for old."""
    logs = positions.get("logs", {})
    return set(positions), set(logs.get("globs", ())), len(logs.get("files", ()))


def load_checkpoint(
    state_dir: Path, window: float, procfs: str = "/proc", hub: bool = False
) -> Checkpoint:
    """With the findings that may still hold, on today's clock. No trouble with it is fatal."""
    today = _hub_today if hub else _today
    try:
        return call_within(LOADING_SECONDS, lambda: today(_load(state_dir), window, procfs))
    except Exception as error:
        blocked = isinstance(error, TimeoutError)
        trouble = "it is blocked, as on a dead network mount" if blocked else internal_error(error)
        return _with_problems(Checkpoint(), [f"can't read {state_dir}: {trouble}"])


def peek_checkpoint(state_dir: Path, window: float, procfs: str = "/proc") -> Checkpoint | None:
    """For a command, which leaves the file alone. None if there is none; OSError if unusable."""
    try:
        document = json.loads(_content(state_dir / FILE))
        if document["version"] in _VERSIONS:
            return _today(_decoded(document), window, procfs)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except _CORRUPT:
        pass
    raise OSError(0, f"{FILE} is corrupt, or from another version of gpuwhy")


def _today(checkpoint: Checkpoint, window: float, procfs: str) -> Checkpoint:
    if checkpoint.boot_id != boot_id(procfs):
        return replace(checkpoint, findings=(), ended_signs=(), jobs=(), started={})
    absence = time.monotonic() - checkpoint.time
    brief = 0 <= absence <= _LONGEST_ABSENCE * window
    kept = (finding for finding in checkpoint.findings if brief or finding.lasts)
    findings = tuple(_paused(finding, absence) for finding in kept)
    same = {pid: at for pid, at in checkpoint.started.items() if at == _start_of(pid, procfs)}
    jobs = tuple(
        replace(job if brief else job.outdated(), pids=tuple(p for p in job.pids if p in same))
        for job in checkpoint.jobs
    )
    return replace(checkpoint, findings=findings, jobs=jobs, started=same)


def _hub_today(checkpoint: Checkpoint, window: float, procfs: str) -> Checkpoint:
    """Its findings are of other machines, so they outlast a reboot of its own, or a move."""
    now = time.monotonic()
    absence = now - checkpoint.time
    if checkpoint.boot_id != boot_id(procfs):
        absence = max(time.time() - checkpoint.wall_time, 0)
    if absence > _LONGEST_ABSENCE * window:
        return Checkpoint()
    shift = now - absence - checkpoint.time
    findings = (
        replace(
            one,
            began_at=None if one.began_at is None else one.began_at + shift,
            # Nobody has looked since, so that time does not run out a verdict's grace period.
            last_seen_at=None if one.last_seen_at is None else one.last_seen_at + shift + absence,
        )
        for one in checkpoint.findings
    )
    return replace(checkpoint, findings=tuple(findings))


def _load(state_dir: Path) -> Checkpoint:
    problems: list[str] = []
    checkpoint = _read(state_dir / FILE, _VERSIONS, _decoded, problems)
    if checkpoint is None and not problems:
        old = {
            name: _read(
                state_dir / name, [migration.VERSION], partial(migration.convert, name), problems
            )
            for name in migration.FILES
        }
        checkpoint = Checkpoint(migration.positions(old))
    return _with_problems(checkpoint or Checkpoint(), problems)


def _decoded(document: Any) -> Checkpoint:
    checkpoint = decode(Checkpoint, document, limited=False)
    for name, layout in _LAYOUTS.items():
        decode(layout, checkpoint.positions.get(name, {}), limited=False)
    if checkpoint.version == 1:
        logs = checkpoint.positions.get("logs", {})
        findings = migration.findings_of_version_1(checkpoint.findings, logs)
        checkpoint = replace(checkpoint, findings=findings)
    return replace(checkpoint, version=VERSION)


def _read(
    path: Path, versions: Sequence[int], convert: Callable[[Any], Content], problems: list[str]
) -> Content | None:
    """None if there is no such file, or it can't be used. Then it is set aside, as a problem."""
    try:
        content = _content(path)
        if len(content) > MAX_BYTES:
            reason = f"is larger than {MAX_BYTES >> 20} MiB"
        elif (document := json.loads(content))["version"] in versions:
            return convert(document)
        else:
            newer = document["version"] > max(versions)
            reason = "is from a newer gpuwhy" if newer else "is corrupt"
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        reason = f"can't be read ({error.strerror})"
    except _CORRUPT:
        reason = "is corrupt"
    outcome = "is ignored"
    with suppress(OSError):
        outcome = f"was set aside as {set_aside(path).name}"
    problems.append(f"{path} {reason} and {outcome}")
    return None


def _content(path: Path) -> bytes:
    # Not blocking, in case it is a FIFO.
    with open(path, "rb", opener=lambda p, flags: os.open(p, flags | os.O_NONBLOCK)) as file:
        return file.read(MAX_BYTES + 1) or b""


def _with_problems(checkpoint: Checkpoint, problems: list[str]) -> Checkpoint:
    """The log collector reports and counts them."""
    if not problems:
        return checkpoint
    lost = "; ".join([*problems, "what the logs already hold is not reported again"])
    logs = {**checkpoint.positions.get("logs", {}), "lost": lost}
    return replace(checkpoint, positions={**checkpoint.positions, "logs": logs})


def _paused(finding: Finding, absence: float) -> Finding:
    """Nobody could read it while the agent was down, so that time does not run it out."""
    ends_at = None if finding.ends_at is None else finding.ends_at + absence
    return replace(finding, ends_at=ends_at, age_seconds=finding.age_seconds + absence)
