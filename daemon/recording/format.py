"""What the writer and the reader agree on: gzip JSON lines, a header, then a line a snapshot.

A whole recording of eight simulated H100s is about 85 KiB. The simulation rounds its readings, so
a real one is larger.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

from gpuwhy.model.fleet import Node
from gpuwhy.model.snapshot import Snapshot

FORMAT = "gpuwhy-recording"
# A new field with a default needs no new version; a changed meaning does. A hub's has one, as an
# older gpuwhy would find nothing in it, and say that all was well.
OF_A_NODE, VERSION = 1, 2

MAX_BYTES = 64 * 2**20  # once unpacked
MAX_SNAPSHOTS = 4000
MAX_WEIGHT = 500_000
LONGEST_LINE = 32 * 2**20
MOST_OBJECTS = 4 * MAX_WEIGHT
_A_RANK = 12  # the weight of one that an agent has reported, with its groups, calls and stack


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
    processes += sum(map(_node_weight, snapshot.fleet.nodes)) if snapshot.fleet else 0
    return 4 * len(snapshot.gpus) + processes + 3 * len(snapshot.events) + len(snapshot.ports) // 4


def _node_weight(node: Node) -> int:
    if not (report := node.report):
        return 1
    ranks = (max(len(s.job.workers), len(s.report.ranks) if s.report else 1) for s in report.jobs)
    return 1 + _A_RANK * sum(ranks) + 3 * len(report.findings)


def newest(snapshots: Sequence[Snapshot], most: int) -> Sequence[Snapshot]:
    """As many of the last as weigh no more than `most`."""
    totals = accumulate(map(weight, reversed(snapshots)))
    return snapshots[len(snapshots) - sum(total <= most for total in totals) :]
