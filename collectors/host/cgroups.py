"""A process's control groups, of version 1 or 2: their limits, and how often those bite."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from gpuwhy.collectors.host.mounts import read_mounts
from gpuwhy.collectors.jobs.procfs import read

_NO_LIMIT = 2**62  # version 1 spells it as a huge number
_RECLAIMABLE = (b"active_file", b"inactive_file", b"slab_reclaimable")
_STALL = re.compile(rb"some .* total=(\d+)")


class CpuQuota(NamedTuple):
    """A group's CPU quota, with its counts of periods."""

    cores: float
    periods: int
    throttled: int


class MemoryLimit(NamedTuple):
    """A group's memory limit, and how often it has been reached."""

    size: int
    hits: int


class MemoryRoom(NamedTuple):
    """A group's memory limit, or the node's memory. In bytes."""

    size: int
    free: int  # with what the kernel can take back
    shared: int  # the shared memory that is charged to it


def cgroup_folders(procfs: str, sysfs: str, pid: int, controller: str) -> list[str]:
    """The process's group and those above it, any of which may hold the limit."""
    lines = os.fsdecode(read(f"{procfs}/{pid}/cgroup") or b"").splitlines()
    rows = [row for line in lines if len(row := line.split(":", 2)) == 3]
    paths = {name: path for _, names, path in rows for name in names.split(",")}
    first_version = controller in paths
    if (path := paths.get(controller if first_version else "")) is None:
        return []
    root = f"{sysfs}/fs/cgroup" + f"/{controller}" * first_version
    if "/.." not in path and os.path.isdir(root + path):
        return [root + parent for parent in _with_parents(path.rstrip("/"))]
    # An agent in a container can't see the host's tree, but the job's container has its own.
    return [
        f"{procfs}/{pid}/root{mount.path}"
        for mount in read_mounts(procfs, pid).values()
        if mount.kind == ("cgroup" if first_version else "cgroup2")
        and (not first_version or controller in os.path.basename(mount.path).split(","))
    ][:1]


def _with_parents(path: str) -> Iterator[str]:
    while path:
        yield path
        path = path.rpartition("/")[0]
    yield ""


def read_cpu_quota(folder: str) -> CpuQuota | None:
    names = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    limit = [number for name in names for number in _numbers(f"{folder}/{name}")]
    if len(limit) != 2 or not all(limit):
        return None
    quota, period = limit
    counts = _counts(f"{folder}/cpu.stat")
    return CpuQuota(quota / period, counts.get(b"nr_periods", 0), counts.get(b"nr_throttled", 0))


def read_memory_limit(folder: str) -> MemoryLimit | None:
    names = ("memory.high", "memory.max", "memory.limit_in_bytes")
    size = min((size for name in names for size in _numbers(f"{folder}/{name}")), default=_NO_LIMIT)
    if size >= _NO_LIMIT:
        return None
    events = _counts(f"{folder}/memory.events")
    hits = [events.get(b"high", 0), events.get(b"max", 0), *_numbers(f"{folder}/memory.failcnt")]
    return MemoryLimit(size, sum(hits))


def read_memory_room(folder: str) -> MemoryRoom | None:
    """For all that is in the group, which may be several jobs. None if it has no limit."""
    if (limit := read_memory_limit(folder)) is None:
        return None
    usage = _numbers(f"{folder}/memory.current") + _numbers(f"{folder}/memory.usage_in_bytes")
    if not usage:
        return None
    counts = _counts(f"{folder}/memory.stat")
    # In version 1 only the totals take in the groups below, and the kernel's caches are apart.
    prefix = b"total_" * (b"total_cache" in counts)
    caches = [counts.get(prefix + name, 0) for name in _RECLAIMABLE]
    held = usage[0] - sum(caches) - sum(_numbers(f"{folder}/memory.kmem.usage_in_bytes"))
    return MemoryRoom(limit.size, max(limit.size - held, 0), counts.get(prefix + b"shmem", 0))


def read_stall_seconds(path: str) -> float | None:
    """From a pressure file: for how long at least one task has waited."""
    found = _STALL.match(read(path) or b"")
    return int(found[1]) / 1e6 if found else None


def _numbers(path: str) -> list[int]:
    """Without `max` and `-1`, which mean no limit."""
    return [int(word) for word in (read(path) or b"").split() if word.isdigit()]


def _counts(path: str) -> dict[bytes, int]:
    return {name: int(count) for name, count in re.findall(rb"(\w+) (\d+)\n", read(path) or b"")}
