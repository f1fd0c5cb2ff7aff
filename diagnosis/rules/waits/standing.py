"""What one rank of a job that has stopped is doing: from its stacks, its GPU and /proc."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal

from gpuwhy.diagnosis.history import signs
from gpuwhy.diagnosis.history.job import JobTrack
from gpuwhy.diagnosis.history.series import share
from gpuwhy.diagnosis.history.view import View
from gpuwhy.diagnosis.rules.waits.blockages import blockage, through_child
from gpuwhy.diagnosis.rules.waits.waiting import is_working
from gpuwhy.model.jobs import Worker
from gpuwhy.model.stacks import Frame, ProcessStack, own_frame

Samples = Sequence[tuple[float, ProcessStack]]
Doing = Literal[
    "waiting",  # for other ranks
    "working",
    "blocked",  # on something else
    "unsure",  # asleep in native code: on a lock, or in a wait for other ranks
    "exiting",
    "settling",  # too early to say
]

_FEWEST_SAMPLES = 3
_BUSY_THREAD_CORES = 0.1
_BUSY_IO_RATE = 2e5  # bytes a second; a monitor's reads and a heartbeat stay far below


@dataclass(frozen=True)
class Standing:
    """One rank, in a job that has stopped."""

    worker: Worker
    doing: Doing
    cause: str = "rank_stuck"  # if it is the culprit
    phrase: str = ""  # follows its name: "is blocked on a lock"
    stack: ProcessStack | None = None
    child: ProcessStack | None = None  # that it waits for
    seconds: float = 0.0  # for how long its stack has been seen so

    @property
    def frames(self) -> tuple[Frame, ...]:
        return self.stack.frames if self.stack else ()

    @property
    def location(self) -> Frame | None:
        return self.line_in_child or own_frame(self.frames)

    @property
    def line_in_child(self) -> Frame | None:
        return signs.line_in_child(self.stack, self.child) if self.stack else None

    @property
    def stopped(self) -> bool:
        return self.cause in ("rank_stopped", "rank_at_prompt")

    @property
    def call(self) -> str:
        return signs.collective_call(self.stack) if self.stack else ""


def standing(view: View, job: JobTrack, worker: Worker, span: float, spins: bool) -> Standing:
    """`spins` says whether its GPU has spun throughout `span`."""
    samples = job.stacks.of(worker.pid, min(job.pauses.since, view.now - span))
    last = samples[-1][1] if samples else None
    if last and len(samples) > 1 and all(stack.state in ("T", "t") for _, stack in samples[-2:]):
        stopped = _run(samples, lambda stack: stack.state in ("T", "t"))
        return Standing(worker, "blocked", *blockage(last), last, None, view.now - stopped[0][0])
    readable = [(time, stack) for time, stack in samples if stack.frames]
    if len(readable) < _FEWEST_SAMPLES:
        return Standing(worker, _by_gpu(view, job, worker, span, spins), stack=last)
    recent = [sample for sample in readable if sample[0] > view.now - span]
    recent = max(recent, readable[-_FEWEST_SAMPLES:], key=len)
    still = _still(readable)
    stack = still[-1][1] if still else _typical(recent)
    seen = Standing(worker, "working", "rank_working", "is working", stack)
    if job.share(worker, span, "computing") >= 0.3:
        return seen
    if not still:
        return _busy(seen, recent)
    seen = replace(seen, seconds=view.now - still[0][0])
    return _standing_still(view, job, seen, max(recent, still, key=lambda s: s[0][0]), span)


def _by_gpu(view: View, job: JobTrack, worker: Worker, span: float, spins: bool) -> Doing:
    if spins:
        return "waiting"
    # Ranks reach a collective at different moments.
    if job.spins(worker, view.window):
        return "settling"
    return "working" if is_working(job, worker, span) else "blocked"


def _standing_still(
    view: View, job: JobTrack, seen: Standing, samples: Samples, span: float
) -> Standing:
    worker, stack = seen.worker, samples[-1][1]
    recently = min(span, max(seen.seconds, view.window / 2))
    if signs.is_exiting(stack):
        return replace(
            seen, doing="exiting", cause="rank_left", phrase="has left its loop and is exiting"
        )
    if _waits_for_ranks(job, worker, samples, recently):
        return replace(seen, doing="waiting", cause="all_waiting", phrase="waits")
    if stack.uses_mpi and share(samples, lambda sample: signs.runs_native_code(sample[1])) > 0.5:
        return replace(
            seen, doing="unsure", cause="rank_working", phrase="is busy in MPI or a library"
        )
    children = _children(job, stack, samples[0][0])
    child = _awaited_child(stack, children)
    seen = replace(seen, child=(_still(child) or child)[-1][1] if child else None)
    if _moves(samples) or (child and _moves(child)):
        busy = _busy(seen, child or samples)
        if not seen.line_in_child:
            return busy
        return replace(busy, phrase=f"{through_child(stack)} {busy.phrase}")
    if any(map(_transfers, children)):  # a script's commands come and go, and a copy may fork
        return replace(seen, child=None)
    cause, phrase = blockage(stack, seen.child)
    # A library's own threads may do the work while its caller sleeps.
    unsure = cause == "rank_stuck"
    in_children = (worker.children_cpu_cores or 0) > 0.3 and (
        signs.in_loader(stack) or signs.awaits_child(stack)
    )
    if in_children or (unsure and is_working(job, worker, recently) and stack.state != "D"):
        return seen
    if unsure and stack.gloo_waits and not any(job.spins(w, recently) for w in job.job.workers):
        return replace(seen, doing="waiting", cause="all_waiting", phrase="waits")
    if unsure and stack.sleep == "lock":
        return replace(
            seen, doing="unsure", cause="blocked_on_lock", phrase="is probably blocked on a lock"
        )
    return replace(seen, doing="blocked", cause=cause, phrase=phrase)


def _waits_for_ranks(job: JobTrack, worker: Worker, samples: Samples, seconds: float) -> bool:
    stack = samples[-1][1]
    if signs.collective_call(stack):
        return True
    if not job.spins(worker, seconds):
        # Where others spin it has not joined them; and a backward pass may be compiling.
        return (
            signs.in_sync(stack)
            and share(samples, lambda sample: sample[1].others_run) < 0.5
            and not any(job.spins(other, seconds) for other in job.job.workers)
        )
    if not any(other is not worker and other.gpus == worker.gpus for other in job.job.workers):
        return True
    # The GPU is shared, and may spin for another rank. Only a wait in CUDA is for the GPU.
    in_cuda = share(samples, lambda sample: signs.runs_native_code(sample[1])) > 0.5
    return signs.in_sync(stack) or (in_cuda and not signs.saves(stack))


def _children(job: JobTrack, stack: ProcessStack, since: float) -> list[Samples]:
    """The samples of each child that `stack` may be waiting for, the oldest child first."""
    stack = signs.awaited_thread(stack) or stack
    children = [c for c in job.stacks.looks[-1].processes if c.worker == stack.pid != c.pid]
    if signs.in_loader(stack):
        # One that is stopped may have no stack to be known by.
        children = [c for c in children if signs.is_loader_worker(c) or c.state in ("T", "t")]
    elif signs.awaits_program(stack):
        children = [c for c in children if not signs.is_multiprocessings(c)]
    elif signs.awaits_child(stack) or signs.awaits_pool(stack) or stack.sleep == "pipe":
        children = [c for c in children if not signs.is_loader_worker(c)]
    else:
        return []
    return [samples for child in children if (samples := job.stacks.of(child.pid, since - 1e-6))]


def _awaited_child(stack: ProcessStack, children: Sequence[Samples]) -> Samples:
    """Idle workers stand wholly in torch and the standard library."""
    lasts = [(samples[-1][1], samples) for samples in children]
    own = [s for child, s in lasts if any(frame.package is None for frame in child.frames)]
    if signs.in_loader(stack) or signs.awaits_pool(stack):
        own += [s for child, s in lasts if own_frame(child.frames) or child.state in ("T", "t")]
    elif not signs.in_multiprocessing(stack):
        own = own or [s for child, s in lasts if not signs.is_multiprocessings(child)][-1:]
    return max(own, key=lambda samples: len(_still(samples)), default=[])


def _transfers(samples: Samples) -> bool:
    """What a process's ended children have read and written counts as its own."""
    (began, first), (ended, last) = samples[0], samples[-1]
    return ended > began and last.io_bytes - first.io_bytes >= _BUSY_IO_RATE * (ended - began)


def _moves(samples: Samples) -> bool:
    """It is on one line, but gets something done there."""
    (began, first), (ended, last) = samples[0], samples[-1]
    seconds, stacks = ended - began, [stack for _, stack in samples]
    threads = [signs.awaited_thread(stack) or stack for stack in stacks]
    return seconds > 0 and (
        last.sleep == "flush"
        or last.cpu_seconds - first.cpu_seconds >= max(_BUSY_THREAD_CORES * seconds, 0.03)
        or _transfers(samples)
        or share(stacks, lambda stack: stack.others_run) > 0.6
        # Bytes from recv are counted nowhere, but each arrival wakes the thread.
        or (
            share(threads, signs.wakes_for_data) > 0.5
            and all(b.wakeups != a.wakeups for a, b in pairwise(threads))
        )
    )


def _busy(seen: Standing, samples: Samples) -> Standing:
    """Pure Python that never leaves one function, and neither reads nor writes, may never end."""
    callers = {stack.frames[1:] for _, stack in samples}
    in_own_code = all(s.holds_gil and s.frames and s.frames[0].package is None for _, s in samples)
    if in_own_code and not _transfers(samples) and len(callers) == 1:
        return replace(seen, cause="endless_loop", phrase="is busy in a loop")
    return seen


def _line(stack: ProcessStack) -> tuple[Frame | None, ...]:
    return tuple(f for f in stack.frames if f.package is None) or (own_frame(stack.frames),)


def _still(samples: Samples) -> Samples:
    """The last samples, if they are on one line but for strays; else none."""
    if len(samples) < 2:
        return []
    line, count = Counter(_line(stack) for _, stack in samples[-3:]).most_common(1)[0]
    run = _run(samples, lambda stack: _line(stack) == line) if count > 1 else []
    return run if len(run) >= min(_FEWEST_SAMPLES, len(samples)) else []


def _run(samples: Samples, holds: Callable[[ProcessStack], bool]) -> Samples:
    """The last samples for which it holds, back to two in a row for which it does not."""
    run, misses = [], 0
    for sample in reversed(samples):
        misses = 0 if holds(sample[1]) else misses + 1
        if misses > 1:
            break
        if not misses:
            run.append(sample)
    return run[::-1]


def _typical(samples: Samples) -> ProcessStack:
    """The stack that it is on most often."""
    line = Counter(_line(stack) for _, stack in samples).most_common(1)[0][0]
    return next(stack for _, stack in reversed(samples) if _line(stack) == line)
