"""On which lines a rank leaves its GPU idle.

The GPU's counters say how much of a step is lost, and the stacks where the host was. The host runs
ahead of the GPU, so a line that takes long may only be waiting for it, or be hidden behind it. But
the GPU runs dry towards the end of each gap between launches, so that is what is charged first.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, groupby
from typing import Literal

from gpuwhy.diagnosis.job import frames
from gpuwhy.model.stacks import Frame, ProcessStack, own_frame

# `native` code may be a wait for the GPU, or work on the CPU. `host` is certainly not that wait.
Kind = Literal["launch", "native", "host", "collective"]
HostWork = dict[Frame | None, float]  # by line: the share of a step that is certainly the host's

_NOTABLE = 0.08  # of a step: more than a launch takes, or than a wait that found the GPU done
_FITS = 0.3  # how nearly a gap must equal the lost time to be taken for it
_BUSY_WORKERS = 0.3  # of their time, below which a loader's workers are not what is slow
_INLINE = ("<listcomp>", "<genexpr>", "<dictcomp>", "<setcomp>", "<lambda>")
_CAUSES_BY_SLEEP = {
    "timer": "sleeps",
    **dict.fromkeys(("file", "flush", "file_lock"), "files"),
    **dict.fromkeys(
        ("pipe", "socket", "child", "poll", "accept", "terminal", "lock"), "other_process"
    ),
}


@dataclass(frozen=True, slots=True)
class Sampled:
    """The samples of a rank that had one stack."""

    stack: ProcessStack
    share: float  # of all the rank's
    kind: Kind
    cause: str
    location: Frame | None
    child: ProcessStack | None = None  # the loader's worker that it waits for
    waiter: ProcessStack | None = None  # the rank's own, where `stack` is of a thread that feeds it


def read_samples(stacks: Sequence[ProcessStack], pid: int) -> list[Sampled]:
    """One rank's, in the order in which its code is written."""
    own = sorted((s for s in stacks if s.pid == pid and s.frames), key=_place_in_code)
    total = sum(stack.count for stack in own)
    # The line that starts a framework's loop is under everything, so it says nothing.
    starters = {own_frame(s.frames) for s in own if frames.in_frameworks_backward(s)}
    lines = [_location(stack, starters) for stack in own]
    # Launches are brief. A line that takes long, or a function whose Python does, is no launch.
    keys = [
        (line.file, line.function) if line and _is_on_host(stack) else line
        for stack, line in zip(own, lines, strict=True)
    ]
    time = Counter[object]()
    for stack, key in zip(own, keys, strict=True):
        time[key] += 0 if frames.in_torch(stack) else stack.count
    return [
        Sampled(stack, stack.count / total, *_kind(stack, time[key] >= _NOTABLE * total), line)
        for stack, line, key in zip(own, lines, keys, strict=True)
    ]


def _location(stack: ProcessStack, starters: Iterable[Frame | None] = ()) -> Frame | None:
    """The user's deepest line. A comprehension goes by the function that it is in."""
    line = own_frame(stack.frames)
    if line in starters:
        return next((f for f in stack.frames if f.package not in ("stdlib", "torch")), line)
    if line and line.function in _INLINE:
        outer = stack.frames[stack.frames.index(line) :]
        name = next(
            (f.function for f in outer if f.file == line.file and f.function not in _INLINE), ""
        )
        return replace(line, function=name or line.function)
    return line


def share_of(samples: Iterable[Sampled], *kinds: Kind) -> float:
    return sum(one.share for one in samples if one.kind in kinds)


def host_work(samples: Iterable[Sampled]) -> HostWork:
    work: HostWork = {}
    for one in samples:
        if one.kind == "host":
            work[one.location] = work.get(one.location, 0) + one.share
    return work


def charge(samples: Sequence[Sampled], idle: float, whole_steps: bool = True) -> list[Sampled]:
    """Those that `idle`, a share of the step, is lost in, each with its part of that as its share.

    Without `whole_steps` the time may have gone where no sample was taken, so only what is
    certainly the host's is charged.
    """
    charged: list[Sampled] = []
    left = idle
    for suspects in _in_order_of_blame(samples, idle):
        group = [one for one in suspects if whole_steps or one.kind in ("host", "collective")]
        if (time := sum(one.share for one in group)) and left > 0:
            charged += (replace(one, share=one.share * min(left / time, 1)) for one in group)
            left -= time
    return charged


def in_feeder(lost: Iterable[Sampled], stacks: Sequence[ProcessStack]) -> Iterator[Sampled]:
    """A wait on a queue is shared out among the lines of the thread that fills it."""
    own = [stack for stack in stacks if stack.feeds]
    feeder = [s for s in read_samples(own, own[0].pid) if not frames.puts(s.stack)] if own else []
    at_work = sum(one.share for one in feeder)
    for one in lost:
        if at_work < _BUSY_WORKERS or frames.in_loader(one.stack) or not frames.in_queue(one.stack):
            yield one
            continue
        for theirs in feeder:
            cause = theirs.cause if theirs.cause == "loader_workers" else "prefetcher"
            yield replace(
                theirs, share=one.share * theirs.share / at_work, cause=cause, waiter=one.stack
            )


def in_workers(lost: Iterable[Sampled], workers: Sequence[ProcessStack]) -> Iterator[Sampled]:
    """A wait for a loader's workers, or a pool's, is shared out among those workers' lines."""
    busy = [stack for stack in workers if frames.has_a_task(stack) and not stack.feeds]
    at_work, seen = (
        sum(s.count for s in busy),
        sum(s.count for s in workers if s.frames and not s.feeds),
    )
    for one in lost:
        loads = one.cause == "loader_workers"
        theirs = [stack for stack in busy if frames.is_loader_worker(stack) == loads]
        if loads and at_work < _BUSY_WORKERS * seen:
            yield replace(one, cause="loader_handover")
        elif not (theirs and frames.awaits_workers(one.stack)) or one.cause == "loader":
            yield one
        else:
            for stack in theirs:
                reads = loads and stack.sleep not in ("", "lock")
                yield replace(
                    one,
                    share=one.share * stack.count / sum(s.count for s in theirs),
                    cause="storage" if reads else one.cause,
                    location=_location(stack) or one.location,
                    child=stack,
                )


def _place_in_code(stack: ProcessStack) -> tuple[int, list[int]]:
    return stack.position, [frame.line for frame in reversed(stack.frames) if not frame.package]


def _kind(stack: ProcessStack, notable: bool) -> tuple[Kind, str]:
    """`notable` says that its line takes much time outside PyTorch's own code."""
    if frames.is_loader_worker(stack):  # it is the rank itself, so no workers, or a wait for them
        return "host", "loader_workers" if frames.awaits_loader_workers(stack) else "loader"
    if frames.saves(stack):
        return "host", "checkpoints"
    if frames.compiles(stack):
        return "host", "compiles"
    if frames.collective_call(stack) or stack.gloo_waits or frames.copies_between_gpus(stack):
        return "collective", "collective"
    if frames.launches(stack) and (frames.in_torch(stack) or not notable):
        return "launch", "launches"
    if _is_on_host(stack):
        return "host", _CAUSES_BY_SLEEP.get("" if stack.holds_gil else stack.sleep, "host_code")
    return "native", "native_code"


def _is_on_host(stack: ProcessStack) -> bool:
    """CUDA releases the GIL to wait; and it sleeps on a lock or in poll, if told not to spin."""
    asleep = stack.sleep not in ("", "lock", "poll")
    return asleep or stack.holds_gil or frames.in_cpu_library(stack)


def _in_order_of_blame(samples: Sequence[Sampled], idle: float) -> Iterator[list[Sampled]]:
    """Groups of samples, each charged in full before the next is charged at all."""
    drained: list[Sampled] = []  # host work after a wait, when nothing is queued
    exposed: list[Sampled] = []  # host work that no wait follows
    late: list[Sampled] = []  # native code after a wait
    hidden: list[Sampled] = []  # host work before a wait: it costs only where it outlasts the queue
    waits = []  # the native code of each gap, up to its first that may be a wait
    for gap in _gaps(samples):
        lines = [list(line) for _, line in groupby(gap, lambda one: one.location)]
        long = (n for n, line in enumerate(lines) if share_of(line, "native") >= _NOTABLE)
        cut = next(long, -1) + 1
        head, rest = (list(chain(*part)) for part in (lines[:cut], lines[cut:]))
        (drained if cut else exposed).extend(one for one in rest if one.kind == "host")
        late += (one for one in rest if one.kind == "native")
        hidden += (one for one in head if one.kind == "host")
        waits.append([one for one in head if one.kind == "native"])
    collectives = [one for one in samples if one.kind == "collective"]
    yield from (drained, exposed, collectives, late, hidden)
    left = idle - sum(one.share for one in chain(drained, exposed, collectives, late, hidden))

    def promise(wait: list[Sampled]) -> tuple[bool, float]:
        time = share_of(wait, "native")
        return abs(time - left) <= _FITS * left, time

    yield from sorted(waits, key=promise, reverse=True)
    yield [one for one in samples if one.kind == "launch"]


def _gaps(samples: Sequence[Sampled]) -> list[list[Sampled]]:
    """The runs of code between launches. The loop's end and its beginning are one."""
    steps = [s for s in samples if s.kind != "collective" and not frames.clears_gradients(s.stack)]
    first = next((n for n, one in enumerate(steps) if one.kind == "launch"), None)
    if first is None:  # as in JAX, whose launches have no frame: nothing is known of the order
        return [[one] for one in steps]
    runs = groupby(steps[first:] + steps[:first], lambda one: one.kind == "launch")
    return [list(run) for launches, run in runs if not launches]
