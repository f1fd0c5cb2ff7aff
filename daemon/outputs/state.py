"""What the outputs are given, and how much of the past comes with it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from gpuwhy.collectors.protocol import Position
from gpuwhy.daemon.config.schema import Config
from gpuwhy.model.findings import Diagnosis
from gpuwhy.model.settings import PATIENCE, Settings
from gpuwhy.model.snapshot import Snapshot

# In windows. Rules look at the recent samples closely, and at older ones only for how long a
# wait has lasted, so those can be thinned and a recording still replays to the same findings.
FULL_HISTORY = 4
THINNED_HISTORY = PATIENCE + 6
THINNED_SPACING = 1 / 6
MAX_SNAPSHOTS = 600  # in each of the two


@dataclass(frozen=True, slots=True)
class Unsaved:
    """The incidents and jobs that wait in memory while their store can't be written, and why."""

    problem: str
    incidents: Sequence[dict[str, Any]]
    jobs: Sequence[dict[str, Any]]
    unused: Sequence[dict[str, Any]] = ()


@dataclass(frozen=True, slots=True)
class State:
    """What the outputs are given after each poll."""

    snapshot: Snapshot
    diagnosis: Diagnosis
    settings: Settings
    history: tuple[Snapshot, ...]  # oldest first, up to `snapshot`, without their counters
    config: Config = field(default_factory=Config)
    positions: Mapping[str, Position] = field(default_factory=dict)  # by collector
    output_seconds: Mapping[str, float] = field(default_factory=dict)  # of each one's last call
    output_counts: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    sent: frozenset[str] = frozenset()  # at a hub: fingerprints of its messages, for other hubs
    cannot_send: bool = False  # what waits, so another hub should
    unsaved: Callable[[], Unsaved | None] = field(default=lambda: None)  # at the time of the call
    with_onsets: tuple[Snapshot, ...] = ()  # `history`, after the start of each hang that is older

    @property
    def to_record(self) -> tuple[Snapshot, ...]:
        return self.with_onsets or self.history
