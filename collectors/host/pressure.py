"""Whether memory, a CPU quota or a file system holds a job up. All in the slow tier."""

from collections.abc import Callable, Hashable, Sequence
from functools import cache
from typing import Any

from gpuwhy.collectors.host.cgroups import (
    cgroup_folders,
    read_cpu_quota,
    read_memory_limit,
    read_stall_seconds,
)
from gpuwhy.collectors.host.mounts import JobMounts, MountProbe
from gpuwhy.collectors.jobs.procfs import number, read
from gpuwhy.collectors.protocol import Context, Poll
from gpuwhy.model.jobs import Job
from gpuwhy.model.pressure import CpuLimit, Memory, Pressure

MAX_PROCESSES = 32  # of one job: its workers, then their children
_MAJOR_FAULTS_FIELD = 9  # of /proc/PID/stat, after the name


class PressureCollector:
    """Gives each job's `Pressure`."""

    def __init__(self, procfs: str, sysfs: str, interval: float, slow_interval: float) -> None:
        self._procfs, self._sysfs, self._slow_interval = procfs, sysfs, slow_interval
        self._probe = MountProbe(interval)
        self._mounts: dict[str, JobMounts] = {}
        self._look = _Look(procfs, sysfs, float("-inf"), None)
        self._last = Poll()

    def poll(self, context: Context) -> Poll:
        now, procfs = context.now, self._procfs
        if now < self._look.time + self._slow_interval:
            return self._last
        look = self._look = _Look(procfs, self._sysfs, now, self._look)
        jobs = [job for job in context.snapshot.jobs if job.workers]
        self._mounts = {j.job_id: self._mounts.get(j.job_id) or JobMounts(procfs) for j in jobs}
        paths: dict[str, str] = {}
        found = []
        for job in jobs:
            pids = self._processes(job)
            waiting = any(worker.in_disk_wait for worker in job.workers)
            mounts = self._mounts[job.job_id].in_use(pids, waiting)
            paths |= {mount.device: f"{procfs}/{pids[0]}/root{mount.path}" for mount in mounts}
            found.append((job.job_id, look.memory(pids), look.cpu(pids[0]), mounts))
        self._probe.ask(paths, now)
        pressure = {
            job_id: Pressure(memory, cpu, tuple(self._probe.described(m, now) for m in mounts))
            for job_id, memory, cpu, mounts in found
        }
        self._last = Poll({"pressure": pressure})
        return self._last

    def close(self) -> None:
        self._probe.close()

    def _processes(self, job: Job) -> list[int]:
        pids = [worker.pid for worker in job.workers[:MAX_PROCESSES]]
        children = [read(f"{self._procfs}/{pid}/task/{pid}/children") or b"" for pid in pids]
        return [*pids, *map(int, b" ".join(children).split())][:MAX_PROCESSES]


class _Look:
    """One look at the counters, with those of the look before. Jobs share cgroups and the host."""

    def __init__(self, procfs: str, sysfs: str, time: float, before: "_Look | None") -> None:
        self.time = time
        self._procfs, self._sysfs = procfs, sysfs
        self._elapsed = time - before.time if before else 0.0
        self._before: dict[Hashable, float] = before._counts if before else {}
        self._counts: dict[Hashable, float] = {}
        self._once: Callable[[Callable[[str], Any], str], Any] = cache(lambda get, path: get(path))

    def memory(self, pids: Sequence[int]) -> Memory:
        procfs = self._procfs
        folders = cgroup_folders(procfs, self._sysfs, pids[0], "memory")
        limits = [(one, limit) for one in folders if (limit := self._once(read_memory_limit, one))]
        reached = [limit.size for one, limit in limits if self._rise(("hits", one), limit.hits)]
        own = folders and folders[0] != f"{self._sysfs}/fs/cgroup"  # the root's is the host's
        meminfo = self._once(read, f"{procfs}/meminfo")
        available, total = number(meminfo, b"MemAvailable"), number(meminfo, b"MemTotal")
        swapped = sum(number(read(f"{procfs}/{pid}/status"), b"VmSwap") or 0 for pid in pids)
        faults = sum(self._rise(pid, self._major_faults(pid)) or 0 for pid in pids)
        return Memory(
            self._stall(f"{folders[0]}/memory.pressure") if own else None,
            self._stall(f"{procfs}/pressure/memory"),
            min(reached, default=None),
            round(available / total, 2) if available is not None and total else None,
            swapped << 10,
            round(faults / self._elapsed) if faults else 0,
        )

    def cpu(self, pid: int) -> CpuLimit | None:
        limits = []
        for folder in cgroup_folders(self._procfs, self._sysfs, pid, "cpu"):
            if quota := self._once(read_cpu_quota, folder):
                periods = self._rise(("periods", folder), quota.periods)
                throttled = self._rise(("throttled", folder), quota.throttled)
                if periods and throttled:
                    limits.append(CpuLimit(quota.cores, round(min(throttled / periods, 1), 2)))
        return max(limits, key=lambda limit: limit.throttled, default=None)

    def _stall(self, path: str) -> float | None:
        seconds = self._rise(path, self._once(read_stall_seconds, path))
        return None if seconds is None else round(min(seconds / self._elapsed, 1), 2)

    def _major_faults(self, pid: int) -> int | None:
        words = (read(f"{self._procfs}/{pid}/stat") or b"").rpartition(b") ")[2].split()
        return int(words[_MAJOR_FAULTS_FIELD]) if len(words) > _MAJOR_FAULTS_FIELD else None

    def _rise(self, key: Hashable, count: float | None) -> float | None:
        if count is None:
            return None
        self._counts[key], before = count, self._before.get(key)
        return None if before is None or count < before else count - before
