"""The GPU-hours that were lost or left unused, summed by cause, blame and owner.

A hub has tens of thousands of rows to sum, so they are structs, and only results are dicts.
"""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import Any

import msgspec

from gpuwhy.daemon.outputs.report import Json

_LISTED_JOBS = 100
_LEAST_UNUSED = 1 / 3600  # GPU-hours. Less is left over from a hang, whose hours count as lost
_OWNERS = ("user", "account", "namespace")


class Lost(msgspec.Struct, gc=False):
    """The incidents of one cause and one owner."""

    code: str
    cause_code: str
    blame: str
    user: str
    account: str
    namespace: str
    incidents: int
    lost_gpu_hours: float


class Unused(msgspec.Struct, gc=False):
    """The unused GPUs of one job."""

    job_id: str
    user: str
    account: str
    namespace: str
    node: str
    node_count: int
    last_seen: float
    held_gpu_hours: float
    allocated_gpu_hours: float

    @property
    def hours(self) -> float:
        return self.held_gpu_hours + self.allocated_gpu_hours


class _Sum(msgspec.Struct, gc=False):
    incidents: int = 0
    lost_gpu_hours: float = 0
    held_gpu_hours: float = 0
    allocated_gpu_hours: float = 0

    def order(self) -> tuple[float, int]:
        hours = self.lost_gpu_hours + self.held_gpu_hours + self.allocated_gpu_hours
        return -hours, -self.incidents


def sums_of(lost: Sequence[Lost], unused: Sequence[Unused]) -> Json:
    """The fields of a node's report that come from these. Each list has its costliest first."""
    costs, figures = ("incidents", "lost_gpu_hours"), _Sum.__struct_fields__
    worth_listing = (row for row in unused if row.hours >= _LEAST_UNUSED)
    listed = heapq.nlargest(_LISTED_JOBS, worth_listing, key=attrgetter("hours"))
    return {
        "incident_count": sum(row.incidents for row in lost),
        "lost_gpu_hours": sum(row.lost_gpu_hours for row in lost),
        "held_gpu_hours": sum(row.held_gpu_hours for row in unused),
        "allocated_gpu_hours": sum(row.allocated_gpu_hours for row in unused),
        "by_cause": _summed(lost, (), ("code", "cause_code", "blame"), costs),
        "by_blame": _summed(lost, (), ("blame",), costs),
        **{f"by_{name}": _summed(lost, unused, (name,), figures) for name in _OWNERS},
        "unused": list(map(msgspec.structs.asdict, listed)),
    }


def _summed(
    lost: Iterable[Lost], unused: Iterable[Unused], names: Sequence[str], figures: Sequence[str]
) -> list[Json]:
    sums: defaultdict[Any, _Sum] = defaultdict(_Sum)
    key_of = attrgetter(*names)
    for row in lost:
        own = sums[key_of(row)]
        own.incidents += row.incidents
        own.lost_gpu_hours += row.lost_gpu_hours
    for job in unused:
        own = sums[key_of(job)]
        own.held_gpu_hours += job.held_gpu_hours
        own.allocated_gpu_hours += job.allocated_gpu_hours
    return [
        dict(zip(names, key if len(names) > 1 else [key], strict=True))
        | {figure: getattr(own, figure) for figure in figures}
        for key, own in sorted(sums.items(), key=lambda item: item[1].order())
    ]
