"""What the writer and the reader agree on: gzip JSON lines, a header, then a line a snapshot.

A whole recording of eight simulated H100s is about 85 KiB. The simulation rounds its readings, so
a real one is larger.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from gpuwhy.model.snapshot import Snapshot

FORMAT = "gpuwhy-recording"
VERSION = 1  # a new field with a default needs no new version; a changed meaning does

MAX_BYTES = 64 * 2**20  # once unpacked
MAX_SNAPSHOTS = 4000
MAX_WEIGHT = 500_000


@dataclass(frozen=True)
class RecordedSettings:
    """The diagnosis settings in a header, which always states its window."""

    window: float
    disable: tuple[str, ...] = ()
    thresholds: Mapping[str, Mapping[str, float]] = field(default_factory=dict)


@dataclass(frozen=True)
class Header:
    """A recording's first line."""

    format: str
    version: int
    written_by: str  # gpuwhy's version
    snapshots: int  # how many lines follow
    settings: RecordedSettings


def weight(snapshot: Snapshot) -> int:
    """The work of storing and diagnosing it. A short line can repeat a very large node."""
    sizes = (len(job.workers) for job in snapshot.jobs)
    processes = sum(1 + size + size**2 // 256 for size in sizes)  # rules compare a job's ranks
    processes += sum(
        1 + len(one.collectives) + sum(1 + len(group.members) // 256 for group in one.groups)
        for records in snapshot.records.values()
        for one in records
    )
    return 4 * len(snapshot.gpus) + processes + 3 * len(snapshot.events) + len(snapshot.ports) // 4
