"""Saves the minutes around each critical finding, for `gpuwhy replay`."""

import time
from dataclasses import dataclass
from pathlib import Path

from gpuwhy.atomic import replace_file
from gpuwhy.daemon.outputs.state import FULL_HISTORY, MAX_SNAPSHOTS, State
from gpuwhy.daemon.recording import encode_recording
from gpuwhy.log import log
from gpuwhy.model.findings import FindingKey
from gpuwhy.model.settings import Settings
from gpuwhy.model.snapshot import Snapshot
from gpuwhy.text import printable

# In windows.
# When it is written, after the finding. Thinned history can make a long wait seem to begin a
# little later than it did, so a replay may need the moments up to the second.
SAVED_AFTER = (0, 0.5, FULL_HISTORY)
NOT_AGAIN_FOR = 120  # the same finding of the same job, so that one that flaps is saved once

FOLDER = "recordings"  # in the state folder
_SUFFIX = ".jsonl.gz"
_OUR_FILES = f"????????T??????Z-*{_SUFFIX}"


@dataclass
class _OpenRecording:
    path: Path
    settings: Settings
    snapshots: list[Snapshot]
    saves_due: list[float]  # monotonic times
    most_snapshots: int

    def add(self, snapshot: Snapshot) -> None:
        ends = self.saves_due[-1]
        if self.snapshots[-1].time < ends and len(self.snapshots) < self.most_snapshots:
            self.snapshots.append(snapshot)


class RecorderOutput:
    """Writes at once, in case the node goes down, and again with what followed."""

    def __init__(self) -> None:
        self._open: _OpenRecording | None = None
        self._recorded_at: dict[FindingKey, float] = {}
        self._logged: object = None  # the last path or problem

    def publish(self, state: State) -> None:
        config = state.config
        if not config.recordings.max_bytes:
            self._open = None
            return
        if self._open:
            self._open.add(state.history[-1])
        if state.diagnosis.raised and (code := self._news(state)) and self._open is None:
            self._open = _begin(config.state_dir / FOLDER, code, state)
        recording, now = self._open, state.snapshot.time
        if recording is None or now < recording.saves_due[0]:
            return
        recording.saves_due = [due for due in recording.saves_due if due > now]
        self._open = recording if recording.saves_due else None
        self._save(recording, config.recordings.max_bytes)

    def _news(self, state: State) -> str:
        """The code of a critical finding just raised that no recent recording holds."""
        now = state.snapshot.time
        horizon = now - NOT_AGAIN_FOR * state.settings.window
        self._recorded_at = {key: at for key, at in self._recorded_at.items() if at > horizon}
        critical = (f for f in state.diagnosis.raised if f.severity == "critical")
        new = [finding.key for finding in critical if finding.key not in self._recorded_at]
        self._recorded_at.update(dict.fromkeys(new, now))
        return new[0][0] if new else ""

    def _save(self, recording: _OpenRecording, max_bytes: int) -> None:
        path = recording.path
        try:
            _store(path, encode_recording(recording.snapshots, recording.settings), max_bytes)
        except (OSError, ValueError) as error:
            problem = printable(getattr(error, "strerror", None) or str(error))
            if problem != self._logged:
                log.warning("recording not saved", folder=str(path.parent), problem=problem)
            self._logged = problem
        else:
            if path != self._logged:
                log.info("recording saved", path=str(path))
            self._logged = path


def recording_at(state: State, wall_time: float) -> str | None:
    """The file that was begun for a finding raised then, or was open at the time."""
    first, last = _stamp(wall_time - FULL_HISTORY * state.settings.window), _stamp(wall_time)
    files = (state.config.state_dir / FOLDER).glob(_OUR_FILES)
    return max((str(f) for f in files if first <= f.name[: len(last)] <= last), default=None)


def _stamp(wall_time: float) -> str:
    return time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(wall_time))


def _begin(folder: Path, code: str, state: State) -> _OpenRecording:
    return _OpenRecording(
        folder / f"{_stamp(state.snapshot.wall_time)}-{code}{_SUFFIX}",
        state.settings,
        list(state.history),
        [state.snapshot.time + after * state.settings.window for after in SAVED_AFTER],
        len(state.history) + MAX_SNAPSHOTS,
    )


def _store(path: Path, data: bytes, max_bytes: int) -> None:
    """The oldest recordings go only once the new one is safely written."""
    if len(data) > max_bytes:
        raise ValueError("it is larger than recordings.max_bytes")
    replace_file(path, data)
    others = {other: other.lstat() for other in path.parent.glob(_OUR_FILES) if other != path}
    total = len(data)
    for other in sorted(others, key=lambda o: (others[o].st_mtime, o), reverse=True):
        if (total := total + others[other].st_size) > max_bytes:
            other.unlink(missing_ok=True)
