"""Saves the minutes around each finding above info, for `gpuwhy replay`.

A new critical finding gets a recording of its own, with every poll. The others share one, made
from what is in memory anyway, so a warning that flaps costs one save in five minutes.
"""

import math
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gpuwhy.atomic import replace_file
from gpuwhy.daemon.outputs.clock import Clock
from gpuwhy.daemon.outputs.state import FULL_HISTORY, MAX_SNAPSHOTS, State
from gpuwhy.daemon.recording import encode_recording
from gpuwhy.daemon.recording.format import MAX_WEIGHT, weight
from gpuwhy.errors import UserError
from gpuwhy.log import log
from gpuwhy.model.findings import Finding
from gpuwhy.model.settings import Settings
from gpuwhy.model.snapshot import Snapshot
from gpuwhy.text import printable

# In windows.
# When it is written, after the finding. Thinned history can make a long wait seem to begin a
# little later than it did, so a replay may need the moments up to the second.
SAVED_AFTER = (0, 0.5, FULL_HISTORY)
NEW_AFTER = 120  # the same critical finding of the same job, which until then shares a recording
SHARED_EVERY = 10  # at most; well within what the history holds

FOLDER = "recordings"  # in the state folder
_SUFFIX = ".jsonl.gz"
_WARNINGS = ".warning"  # before the suffix, if it is for no critical finding
_OUR_FILES = f"????????T??????Z-*{_SUFFIX}"


@dataclass
class _OwnRecording:
    name: str
    settings: Settings
    snapshots: list[Snapshot]
    saves_due: list[float]  # monotonic times
    most_snapshots: int
    room: float  # in weight. A hub's stops when it is full, and so keeps the finding's own moment
    saved: int = 0  # snapshots

    def add(self, snapshot: Snapshot) -> None:
        last, ends = self.snapshots[-1], self.saves_due[-1]
        if last is not snapshot and last.time < ends and len(self.snapshots) < self.most_snapshots:
            self.room -= weight(snapshot)
            if self.room >= 0:
                self.snapshots.append(snapshot)


@dataclass
class _SharedRecording:
    name: str  # after its first finding
    due: float  # monotonic
    critical: bool = False


class RecorderOutput:
    """Writes a new critical finding's at once, in case the node goes down, and again later."""

    def __init__(self) -> None:
        self._own: _OwnRecording | None = None
        self._shared: _SharedRecording | None = None
        self._shared_at = -math.inf
        self._recorded_at: dict[tuple[str, ...], float] = {}
        self._latest: State | None = None  # while a recording waits
        self._clock = Clock("", 0, 0)  # of the latest state
        self._logged: object = None  # the last path or problem

    def publish(self, state: State) -> None:
        now, window = state.snapshot.time, state.settings.window
        if not state.config.recordings.max_bytes:
            self._own = self._shared = self._latest = None
            return
        before, self._clock = self._clock, Clock.of(state)
        if self._clock.step_since(before.boot_id, before.booted):
            self._finish(state)
        if self._own:
            self._own.add(state.history[-1])
        if raised := [one for one in state.diagnosis.raised if one.severity != "info"]:
            self._take(state, raised)
        if (own := self._own) and now >= own.saves_due[0]:
            own.saves_due = [due for due in own.saves_due if due > now]
            self._own = own if own.saves_due and own.room >= 0 else None
            if len(own.snapshots) > own.saved:
                own.saved = len(own.snapshots)
                self._save(state, own.name, own.snapshots, own.settings)
        if self._shared and now >= max(self._shared.due, self._shared_at + SHARED_EVERY * window):
            self._save_shared(state, self._shared)
        self._latest = state if self._shared else None

    def close(self) -> None:
        if self._latest and self._shared:
            self._save_shared(self._latest, self._shared)

    def _finish(self, state: State) -> None:
        """A file is found by its name and its date, so both must come from one wall clock."""
        if own := self._own:
            self._own = None
            self._save(state, own.name, own.snapshots, own.settings)
        self.close()

    def _take(self, state: State, raised: Sequence[Finding]) -> None:
        now, window = state.snapshot.time, state.settings.window
        stamp = _stamp(state.snapshot.wall_time)
        horizon = now - NEW_AFTER * window
        self._recorded_at = {key: at for key, at in self._recorded_at.items() if at > horizon}
        critical = [finding for finding in raised if finding.severity == "critical"]
        new = [one.fleet_key for one in critical if one.fleet_key not in self._recorded_at]
        self._recorded_at.update(dict.fromkeys(new, now))
        if new and self._own is None:
            saves_due = [now + after * window for after in SAVED_AFTER]
            history, most = list(state.to_record), len(state.to_record) + MAX_SNAPSHOTS
            room = MAX_WEIGHT - sum(map(weight, history)) if state.snapshot.fleet else math.inf
            self._own = _OwnRecording(
                f"{stamp}-{new[0][0]}", state.settings, history, saves_due, most, room
            )
            return
        name = f"{stamp}-{(critical or raised)[0].code}"
        self._shared = self._shared or _SharedRecording(name, now + SAVED_AFTER[1] * window)
        self._shared.critical |= bool(critical)

    def _save_shared(self, state: State, shared: _SharedRecording) -> None:
        self._shared, self._shared_at = None, state.snapshot.time
        name = shared.name if shared.critical else shared.name + _WARNINGS
        self._save(state, name, state.to_record, state.settings)

    def _save(
        self, state: State, name: str, snapshots: Sequence[Snapshot], settings: Settings
    ) -> None:
        path = state.config.state_dir / FOLDER / f"{name}{_SUFFIX}"
        try:
            data = encode_recording(snapshots, settings)
            _store(path, data, snapshots[-1].wall_time, state.config.recordings.max_bytes)
        except (OSError, ValueError, UserError) as error:
            problem = printable(getattr(error, "strerror", None) or str(error))
            if problem != self._logged:
                log.warning("recording not saved", folder=str(path.parent), problem=problem)
            self._logged = problem
        else:
            if path != self._logged:
                log.info("recording saved", path=str(path))
            self._logged = path


def recording_at(state: State, wall_time: float, critical: bool) -> str | None:
    """The file that holds a finding raised then: its name says from when, its date until when."""
    first, last = _stamp(wall_time - SHARED_EVERY * state.settings.window), _stamp(wall_time)
    files = (state.config.state_dir / FOLDER).glob(_OUR_FILES)
    begun = [file for file in files if first <= file.name[: len(last)] <= last]
    for file in sorted(begun, key=lambda file: (_is_critical(file), file), reverse=True):
        with suppress(OSError):  # the cap has just removed it
            if (_is_critical(file) or not critical) and file.stat().st_mtime >= int(wall_time):
                return str(file)
    return None


def _stamp(wall_time: float) -> str:
    return time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(wall_time))


def _is_critical(file: Path) -> bool:
    return not file.name.endswith(_WARNINGS + _SUFFIX)


def _store(path: Path, data: bytes, until: float, max_bytes: int) -> None:
    """Others go only once the new one is safely written: warnings' first, and the oldest first."""
    if len(data) > max_bytes:
        raise ValueError("it is larger than recordings.max_bytes")
    replace_file(path, data, mode=0o600)
    os.utime(path, (until, until))
    others = {other: other.lstat() for other in path.parent.glob(_OUR_FILES) if other != path}
    total = len(data)

    def worth(other: Path) -> tuple[bool, bool, float, Path]:
        """One that is dated after the newest is from before the clock was set back."""
        date = others[other].st_mtime
        return _is_critical(other), date <= until + 1, date, other

    for other in sorted(others, key=worth, reverse=True):
        if (total := total + others[other].st_size) > max_bytes:
            other.unlink(missing_ok=True)
