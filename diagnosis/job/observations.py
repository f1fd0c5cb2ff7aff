"""What has been seen of one job's ranks, and the arithmetic on a process's stack samples."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from statistics import fmean
from typing import Annotated, Protocol

from gpuwhy.diagnosis.job import frames
from gpuwhy.model.collectives import TorchRecords
from gpuwhy.model.findings import RankState
from gpuwhy.model.jobs import Worker
from gpuwhy.model.stacks import Frame, ProcessStack, own_frame

Samples = Sequence[tuple[float, ProcessStack]]  # of one process, each with its time

_BUSY_THREAD_CORES = 0.1
_BUSY_IO_RATE = 2e5  # bytes a second; a monitor's reads and a heartbeat stay far below
# A checkpoint alternates between copying, writing and waiting for the disk.
_WORKING_SHARE = 0.3


@dataclass(frozen=True, kw_only=True)
class HangLimits:
    """The thresholds of `collective_hang`. They shape the analysis, which other rules read too."""

    windows: Annotated[float, "how long the job makes no step"] = 2
    deadlock_ratio: Annotated[
        float, "share of that time that is enough if a stack shows a deadlock"
    ] = 0.375
    spinning_share: Annotated[float, "least share of it that a waiting rank's GPU busy-waits"] = (
        0.85
    )
    computing_share: Annotated[float, "largest share of it that a waiting rank computes"] = 0.02


class Activity(Protocol):
    """What the counters of a job's GPUs and processes have shown."""

    def share(self, worker: Worker, seconds: float, *states: RankState) -> float: ...

    def spins(self, worker: Worker, seconds: float) -> bool: ...


@dataclass(frozen=True)
class Observations:
    """All that `classify` is given of a job that has stalled."""

    now: float
    window: float
    span: float  # the seconds that are judged
    size: int  # ranks on all nodes
    workers: Sequence[Worker]
    activity: Activity
    moved_at: Mapping[int, float]  # by pid: its last progress
    samples: Mapping[int, Samples]  # by pid, since the stall began; children's and peers' too
    records: Mapping[int, TorchRecords]
    spinning: frozenset[int] = frozenset()  # the pids whose GPUs have spun throughout
    # Those whose GPUs run real kernels, which traffic or a spin can't be taken for.
    computing: frozenset[int] = frozenset()
    sharing: frozenset[int] = frozenset()  # those with another process on their GPUs
    fewest_samples: int = 3  # from which a stack is believed

    @cached_property
    def records_show_a_wait(self) -> bool:
        """Many libraries call NCCL themselves, so only then does the lack of one mean anything."""
        return any(records.oldest_open for records in self.records.values())

    def is_worker(self, pid: int) -> bool:
        return any(worker.pid == pid for worker in self.workers)


def is_working(activity: Activity, worker: Worker, seconds: float) -> bool:
    return activity.share(worker, seconds, "computing", "host_busy") >= _WORKING_SHARE


def awaits_requests(workers: Sequence[Worker], waiting: Sequence[Worker]) -> bool:
    """Between requests, some servers leave every rank but the first in a collective."""
    first = min(workers, key=lambda worker: (worker.rank or 0, worker.gpus))
    return bool(first.rank) or first not in waiting


def mostly(samples: Samples, holds: Callable[[ProcessStack], object], least: float = 0.5) -> bool:
    return fmean(bool(holds(stack)) for _, stack in samples) > least


def since(samples: Samples, time: float) -> Samples:
    return [sample for sample in samples if sample[0] >= time]


def on_one_line(samples: Samples, fewest: int = 3) -> Samples:
    """The last samples, if they are on one line but for strays; else none."""
    if len(samples) < 2:
        return samples if fewest < 2 else []
    line, count = Counter(_line(stack) for _, stack in samples[-3:]).most_common(1)[0]
    run = last_run(samples, lambda stack: _line(stack) == line) if count > 1 else []
    return run if len(run) >= min(fewest, len(samples)) else []


def last_run(samples: Samples, holds: Callable[[ProcessStack], bool]) -> Samples:
    """The last samples for which it holds, back to two in a row for which it does not."""
    run, misses = [], 0
    for sample in reversed(samples):
        misses = 0 if holds(sample[1]) else misses + 1
        if misses > 1:
            break
        if not misses:
            run.append(sample)
    return run[::-1]


def on_commonest_line(samples: Samples) -> Samples:
    line = Counter(_line(stack) for _, stack in samples).most_common(1)[0][0]
    return [sample for sample in samples if _line(sample[1]) == line]


def transfers(samples: Samples) -> bool:
    """Whether it reads or writes. What its ended children did counts as its own."""
    (began, first), (ended, last) = samples[0], samples[-1]
    return ended > began and last.io_bytes - first.io_bytes >= _BUSY_IO_RATE * (ended - began)


def gets_work_done(samples: Samples) -> bool:
    """Whether it uses the CPU, the disk or the network, though it may stay on one line."""
    (began, first), (ended, last) = samples[0], samples[-1]
    seconds, stacks = ended - began, [stack for _, stack in samples]
    return seconds > 0 and (
        last.sleep == "flush"
        or last.cpu_seconds - first.cpu_seconds >= max(_BUSY_THREAD_CORES * seconds, 0.03)
        or transfers(samples)
        or mostly(samples, lambda stack: stack.others_run, 0.6)
        # Bytes from recv are counted nowhere, but each arrival wakes the thread.
        or (
            mostly(samples, frames.wakes_for_data)
            and all(b.wakeups != a.wakeups for a, b in pairwise(stacks))
        )
    )


def _line(stack: ProcessStack) -> tuple[Frame | None, ...]:
    return tuple(f for f in stack.frames if f.package is None) or (own_frame(stack.frames),)
