"""What the doctor has learnt, however it learnt it."""

from dataclasses import dataclass
from typing import Literal

from gpuwhy.daemon.outputs.report import Json
from gpuwhy.daemon.outputs.state import State
from gpuwhy.model.settings import Settings
from gpuwhy.model.snapshot import Snapshot


@dataclass(frozen=True)
class Examination:
    """The snapshots that the doctor looked at, and the report on them."""

    source: Literal["agent", "watch", "node"]
    report: Json  # as /api/v1/status gives it
    snapshots: tuple[Snapshot, ...]
    settings: Settings
    state: State | None = None  # that the report is of, if it was made here

    @property
    def seconds(self) -> float:
        return self.snapshots[-1].time - self.snapshots[0].time

    @property
    def found_something(self) -> bool:
        return any(finding["severity"] != "info" for finding in self.report["findings"])

    @property
    def gpus_were_read(self) -> bool:
        return any(gpu["reading"] for gpu in self.report["gpus"])

    def note_unchecked(self, subject: str, reason: str) -> None:
        self.report["unchecked"].append({"subject": subject, "reason": reason})
