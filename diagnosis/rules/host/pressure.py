"""The host holds a job up, or is about to."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Annotated, NamedTuple

from gpuwhy.diagnosis.history.job import JobTrack
from gpuwhy.diagnosis.history.series import mean, share
from gpuwhy.diagnosis.history.view import View
from gpuwhy.model.findings import Finding
from gpuwhy.model.pressure import Memory, Mount, Pressure
from gpuwhy.text import byte_size, duration, step_time

_LASTING = 1.5  # windows
_STALLED = 0.2  # share of the time
_MOSTLY = 0.8  # of the samples
_HOST_NEARLY_FULL = 0.1  # share of its memory that is available
_THRASHING_FAULTS = 100  # a second
_OWN_USE = 0.25  # of a CPU quota; a job that uses less is not the one that it holds back
_LEAST_FREE_BYTES = 2**30
_FILLING = 0.1  # share that is free, below which the trend counts
_TREND = 3  # windows
_FILLS_WITHIN = 20  # windows


class _Trouble(NamedTuple):
    """A cause, with the words for it."""

    cause: str
    summary: str
    evidence: tuple[str, ...]


def host_pressure(
    view: View,
    *,
    windows: Annotated[float, "how long the shortage lasts"] = _LASTING,
    busy_ratio: Annotated[float, "highest mean utilisation of a waiting GPU"] = 0.6,
    memory_share: Annotated[float, "least share of the time spent waiting for memory"] = _STALLED,
    throttled_share: Annotated[float, "least share of CPU periods that are throttled"] = 0.5,
    free_ratio: Annotated[float, "a disk is nearly full below this free share and 1 GiB"] = 0.05,
) -> Iterator[Finding]:
    span = windows * view.window
    for job in view.jobs:
        samples = job.pressure.covering(view.now - span, view.now)
        if not samples:
            continue
        trouble = _blocked_mount(samples, span)
        if job.last_computed is not None:  # before that, it loads and compiles as fast as it can
            leaks = any(one.gpu is None for one in job.memory.forecasts)  # `memory_growth` says so
            trouble = trouble or (None if leaks else _memory(samples, memory_share))
            trouble = trouble or _throttling(job, samples, throttled_share)
            yield from _filling(view, job, samples, free_ratio)
        if trouble and (effect := _effect(view, job, windows, busy_ratio)):
            words, lost_share = effect
            yield Finding(
                "host_pressure",
                "warning",
                f"{trouble.summary}: {words}",
                trouble.evidence,
                trouble.cause,
                job.job.job_id,
                affected_gpus=job.job.gpus,
                pids=tuple(worker.pid for worker in job.job.workers),
                lost_share=lost_share,
            )


def memory_shortage(view: View, job: JobTrack) -> tuple[str, ...]:
    """The evidence that the job waits for memory, if it does."""
    samples = job.pressure.covering(view.now - _LASTING * view.window, view.now)
    trouble = _memory(samples, _STALLED) if samples else None
    return trouble.evidence if trouble else ()


def _effect(
    view: View, job: JobTrack, windows: float, busy_ratio: float
) -> tuple[str, float] | None:
    """What shows that the job is held up, and the share of its time that is lost."""
    if slowdown := job.slowdown:
        now, before = step_time(slowdown.now), step_time(slowdown.before)
        words = f"{slowdown.units} take {now}, up from {before}"
        return words, 1 - slowdown.before / slowdown.now
    if job.job.on_demand:
        return None
    samples = view.job_samples(job, windows).values()
    means = (mean(sample.reading.utilization for sample in own) for own in samples)
    uses = [use for use in means if use is not None]
    # One process may use its GPUs in turn. Of several ranks, those that wait for one look busy.
    use = sum(uses) if len(job.job.workers) == 1 else min(uses, default=1)
    if not uses or use > busy_ratio:
        return None
    return f"a GPU waits {1 - use:.0%} of the time", 1 - use


def _name(mount: Mount) -> str:
    return f"{mount.path} ({mount.kind})" if mount.path else f"a mount ({mount.kind})"


def _blocked_mount(samples: Sequence[Pressure], span: float) -> _Trouble | None:
    for mount in samples[-1].mounts:
        if mount.blocked and share(_readings(samples, mount), lambda one: one.blocked) > 0.5:
            evidence = (
                f"it has not answered a free-space query for at least {duration(span / 2)}",
                "the job writes to it" if mount.written else "the job probably reads from it",
            )
            return _Trouble("blocked_mount", f"The job waits for {_name(mount)}", evidence)
    return None


def _readings(samples: Sequence[Pressure], mount: Mount) -> list[Mount]:
    return [one for sample in samples for one in sample.mounts if one.device == mount.device]


def _memory(samples: Sequence[Pressure], least: float) -> _Trouble | None:
    def host_is_short(memory: Memory) -> bool:
        return memory.host_available is not None and memory.host_available <= _HOST_NEARLY_FULL

    def waits(memory: Memory) -> bool:
        if memory.own_stall is not None:
            return memory.own_stall >= least
        # Without a measure of its own, the host's may be another job's, at that job's limit.
        faults = memory.major_faults >= _THRASHING_FAULTS
        if memory.host_stall is None:
            return faults and memory.swapped_bytes > 0
        return memory.host_stall >= least and (faults or host_is_short(memory))

    waiting = [sample.memory for sample in samples if waits(sample.memory)]
    if len(waiting) < _MOSTLY * len(samples):
        return None
    last, evidence = waiting[-1], []
    if last.own_stall is not None:
        evidence.append(f"its cgroup waits for memory {last.own_stall:.0%} of the time")
    elif last.host_stall is not None:
        evidence.append(f"tasks on the node wait for memory {last.host_stall:.0%} of the time")
    evidence.append(f"it reads back {last.major_faults:.0f} pages a second from disk or swap")
    if last.swapped_bytes:
        evidence.append(f"{byte_size(last.swapped_bytes)} of it is in swap")
    if last.host_available is not None:
        evidence.append(f"{last.host_available:.0%} of the node's memory is available")
    if last.limit_bytes:
        summary = f"The job is short of memory at its limit of {byte_size(last.limit_bytes)}"
        return _Trouble("memory_limit", summary, tuple(evidence))
    summary = "The job waits for swap" if last.swapped_bytes else "The node is short of memory"
    return _Trouble("node_memory", summary, tuple(evidence))


def _throttling(job: JobTrack, samples: Sequence[Pressure], least: float) -> _Trouble | None:
    limits = [sample.cpu for sample in samples if sample.cpu and sample.cpu.throttled >= least]
    if len(limits) < _MOSTLY * len(samples):
        return None
    used = sum((w.cpu_cores or 0) + (w.children_cpu_cores or 0) for w in job.job.workers)
    if used < _OWN_USE * limits[-1].cores:
        return None
    evidence = (
        f"its cgroup runs out of CPU time in {limits[-1].throttled:.0%} of the kernel's scheduling "
        "periods",
        f"the job uses {used:.2f} cores",
    )
    summary = f"The job is throttled by its CPU limit of {limits[-1].cores:.3g} core(s)"
    return _Trouble("cpu_limit", summary, evidence)


def _filling(
    view: View, job: JobTrack, samples: Sequence[Pressure], free_ratio: float
) -> Iterator[Finding]:
    for mount in samples[-1].mounts:
        free, total = mount.free_bytes, mount.total_bytes
        if not mount.written or free is None or not total or free > _FILLING * total:
            continue
        evidence = [f"{byte_size(free)} of {byte_size(total)} is free"]
        rate = _filling_rate(view, job, mount)
        if soon := rate > 0 and free / rate <= _FILLS_WITHIN * view.window:
            evidence.append(f"at this rate it is full in {duration(free / rate)}")
        if soon or max(_free(samples, mount)) <= min(free_ratio * total, _LEAST_FREE_BYTES):
            name = "/dev/shm" if mount.shared_memory else _name(mount)
            yield Finding(
                "host_pressure",
                "warning",
                f"The job writes to {name}, which is nearly full",
                tuple(evidence),
                "shm_full" if mount.shared_memory else "disk_full",
                job.job.job_id,
                variant="space",
                harm=total / max(free, 1),
            )
            return


def _free(samples: Sequence[Pressure], mount: Mount) -> list[int]:
    return [one.free_bytes for one in _readings(samples, mount) if one.free_bytes is not None]


def _filling_rate(view: View, job: JobTrack, mount: Mount) -> float:
    """Bytes a second, in the slowest of the last windows, so that one checkpoint is no trend."""
    starts = (view.now - windows * view.window for windows in range(_TREND, -1, -1))
    free = [one for at in starts for one in _free(job.pressure.reaching(at)[:1], mount)]
    falls = [before - after for before, after in pairwise(free)]
    return min(falls) / view.window if len(falls) == _TREND else 0
