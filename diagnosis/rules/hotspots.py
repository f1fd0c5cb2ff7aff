"""Where a slow job's time goes, and on which rank, from a profile of its stacks."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import median

from gpuwhy.diagnosis.history.job import JobTrack
from gpuwhy.diagnosis.history.series import mean
from gpuwhy.diagnosis.history.stacks import PROFILE_GAP
from gpuwhy.diagnosis.history.view import View
from gpuwhy.diagnosis.job import frames
from gpuwhy.diagnosis.job.frames import MAX_GROUPS, grouped
from gpuwhy.model.findings import Finding
from gpuwhy.model.jobs import Worker
from gpuwhy.model.stacks import Frame, ProcessStack, StackGroup, StackRequest, own_frame

# In windows.
_LONGEST_GAP = 120  # between two profiles of a job that stays slow
_PATIENCE = 1  # for a profile, beyond its own length
_SHORTEST_SECONDS = 2.0
_NOTABLE = 0.2  # of a step


@dataclass(frozen=True)
class Hotspot:
    """A function in which one rank spends much of its time, other than waiting for its GPU."""

    worker: Worker
    share: float  # of its time
    stack: ProcessStack  # the commonest there
    child: ProcessStack | None = None  # a data-loader worker's, if it waits for one

    @property
    def location(self) -> Frame | None:
        return (self.child and own_frame(self.child.frames)) or own_frame(self.stack.frames)

    @property
    def where(self) -> str:
        if not frames.in_loader(self.stack):
            return f"in {self.location}"
        whose = "whose workers are " if self.child else ""
        return f"waiting for its data loader, {whose}in {self.location}"


@dataclass(frozen=True)
class Profile:
    """What a profile shows of a job. With no `hotspots`, its time goes to its GPUs and ranks."""

    stacks: dict[int, list[ProcessStack]]  # by worker, with its children's
    workers: Sequence[Worker]
    hotspots: list[Hotspot]  # the greatest first
    odd: list[Hotspot]  # those that most other ranks lack

    def own(self, worker: Worker) -> list[ProcessStack]:
        """Its readable stacks, without its children's."""
        return [s for s in self.stacks.get(worker.pid, ()) if s.pid == worker.pid and s.frames]

    def share(self, worker: Worker, holds: Callable[[ProcessStack], object]) -> float:
        own = [stack for stack in self.stacks.get(worker.pid, ()) if stack.pid == worker.pid]
        return sum(s.count for s in own if holds(s)) / max(sum(s.count for s in own), 1)

    @property
    def readable(self) -> bool:
        return any(stack.frames for stacks in self.stacks.values() for stack in stacks)


def profile(view: View, job: JobTrack) -> Profile | None:
    """The latest, unless it is from before the job became slow."""
    taken, since = job.stacks.profile, job.stacks.profile_wanted_since(view.now, view.window)
    fresh = taken and taken.time >= since - PROFILE_GAP * view.window
    return _read(view, job, taken.processes) if taken and fresh else None


def profile_request(view: View, job: JobTrack, found: Profile | None) -> StackRequest:
    """For a rule to yield. They come due ever more rarely while the job stays slow."""
    taken, since = job.stacks.profile, job.stacks.profile_wanted_since(view.now, view.window)
    due = since
    if found and _lacks_loader_workers(view, job, found):
        due = since + _length(view, job)
    elif found and taken:
        gap = max(taken.time - since, PROFILE_GAP * view.window)
        due = taken.time + min(gap, _LONGEST_GAP * view.window)
    loading = [spot for spot in found.hotspots if frames.in_loader(spot.stack)] if found else []
    children_of = tuple(spot.worker.pid for spot in loading[:1])
    return StackRequest(job.job.job_id, due, children_of, _length(view, job))


def is_coming(view: View, job: JobTrack, found: Profile | None) -> bool:
    """Whether a finding should wait a moment for a profile, or for a better one than `found`."""
    if not job.stacks.enabled or (found and not _lacks_loader_workers(view, job, found)):
        return False
    waited = view.now - job.stacks.profile_wanted_since(view.now, view.window)
    return waited < (2 if found else 1) * (_length(view, job) + _PATIENCE * view.window)


def _lacks_loader_workers(view: View, job: JobTrack, found: Profile) -> bool:
    """The first profile only shows whose workers are worth reading."""
    taken, since = job.stacks.profile, job.stacks.profile_wanted_since(view.now, view.window)
    loading = any(frames.in_loader(spot.stack) and not spot.child for spot in found.hotspots)
    return bool(taken and loading and taken.time < since + _length(view, job))


def with_hotspot(
    finding: Finding, found: Profile | None, workers: Sequence[Worker] = ()
) -> Finding:
    """The finding, with where these workers' time goes; by default, any worker's."""
    pids = {worker.pid for worker in workers}
    spots = (
        [s for s in found.odd + found.hotspots if s.worker.pid in pids or not pids] if found else []
    )
    if not found or not spots:
        return finding
    evidence = (sentence(found, spots[0]), *finding.evidence)
    return replace(
        finding, evidence=evidence, location=spots[0].location, stacks=groups(found, spots[0])
    )


def sentence(found: Profile, spot: Hotspot) -> str:
    """`rank 2 spends 68% of its time in augment.py:31 (...)`."""
    who = "the job"
    if len(found.stacks) > 1:
        alike = [other.worker for other in found.hotspots if other.location == spot.location]
        who = f"PID {spot.worker.pid}" if spot.worker.rank is None else f"rank {spot.worker.rank}"
        if len(alike) == len(found.stacks) and spot not in found.odd:
            who = "each rank"
    return f"{who} spends {spot.share:.0%} of its time {spot.where}"


def commonest_wait(found: Profile) -> Hotspot | None:
    """Where the first rank stands most, waiting for its GPU or for other ranks."""
    worker = found.workers[0]
    stack = _commonest([s for s in found.own(worker) if _waits(s) or _may_wait(s)])
    return Hotspot(worker, _share_in(found, worker, _function(stack)), stack) if stack else None


def waits_at(spot: Hotspot) -> str:
    return (
        f"{spot.share:.0%} of each step is spent waiting for other ranks or the GPU, in "
        f"{spot.location}"
    )


def groups(found: Profile, spot: Hotspot) -> tuple[StackGroup, ...]:
    members = [(spot.worker.rank, stack, False) for stack in (spot.child, spot.stack) if stack]
    for worker in found.workers:
        own = [s for s in found.stacks[worker.pid] if s.pid == worker.pid != spot.worker.pid]
        members += [(worker.rank, stack, spot in found.odd or _waits(stack)) for stack in own[:1]]
    return grouped(members)[:MAX_GROUPS]


def _length(view: View, job: JobTrack) -> float:
    """Two steps, so that it sees every part of one."""
    return max(min(2 * (job.progress.step_seconds or 0), view.window / 2), _SHORTEST_SECONDS)


def _read(view: View, job: JobTrack, processes: Sequence[ProcessStack]) -> Profile:
    workers = job.job.workers
    stacks = {w.pid: [stack for stack in processes if stack.worker == w.pid] for w in workers}
    spots = [spot for worker in workers for spot in _hotspots(view, worker, stacks[worker.pid])]
    hotspots = sorted(spots, key=lambda spot: -spot.share)
    found = Profile(stacks, workers, hotspots, [])
    for spot in hotspots if len(workers) > 1 else ():
        there = _function(spot.stack)
        others = [_share_in(found, w, there) for w in workers if w is not spot.worker]
        if spot.share - median(others) >= _NOTABLE:
            found.odd.append(spot)
    if len(workers) > 1 and not found.odd:
        late = [one for worker in workers if (one := _late_in_native_code(found, worker))]
        found.odd.extend(late)
        found.hotspots[:0] = late
    return found


def _late_in_native_code(found: Profile, worker: Worker) -> Hotspot | None:
    """Native code that no other rank enters, where its GPU's use can't tell that from a wait."""
    stack = _commonest([s for s in found.own(worker) if _may_wait(s) and not _waits(s)])
    if stack is None or stack.gloo_waits:
        return None
    there, others = _function(stack), [other for other in found.workers if other is not worker]
    share = _share_in(found, worker, there)
    if share < 1.5 * _NOTABLE or any(_share_in(found, other, there) for other in others):
        return None
    if all(found.share(other, lambda s: s.gloo_waits) >= _NOTABLE for other in others):
        return Hotspot(worker, share, stack)
    # A node's first rank may be alone in reading the loss, and a pipeline's stages all differ.
    first = all((worker.rank or 0) <= (other.rank or 0) for other in others)
    if first or len(others) < 2 or frames.in_pipeline(stack):
        return None
    waits = [_commonest([s for s in found.own(o) if _waits(s) or _may_wait(s)]) for o in others]
    places = {wait and _function(wait) for wait in waits}
    return Hotspot(worker, share, stack) if len(places) == 1 and None not in places else None


def _share_in(found: Profile, worker: Worker, function: object) -> float:
    return found.share(worker, lambda stack: _function(stack) == function)


def _hotspots(view: View, worker: Worker, stacks: Sequence[ProcessStack]) -> Iterator[Hotspot]:
    own = [stack for stack in stacks if stack.pid == worker.pid and stack.frames]
    total = sum(stack.count for stack in own)
    # A wait for the GPU looks like any native code. More of it than the GPU was busy is not that.
    gpus = [view.by_index[index] for index in worker.gpus if index in view.by_index]
    busy = mean(s.reading.utilization for gpu in gpus for s in view.samples(gpu, 1))
    native = sum(stack.count for stack in own if _may_wait(stack) and not _waits(stack))
    on_host = busy is not None and native > (busy + _NOTABLE) * total
    working = [s for s in own if not _waits(s) and (on_host or not _may_wait(s))]
    children = [
        s for s in stacks if s.pid != worker.pid and frames.trains(s) and own_frame(s.frames)
    ]
    while stack := _commonest(working):
        share = sum(s.count for s in working if _function(s) == _function(stack)) / total
        if share < _NOTABLE:
            return
        yield Hotspot(
            worker, share, stack, _commonest(children) if frames.in_loader(stack) else None
        )
        working = [s for s in working if _function(s) != _function(stack)]


def _waits(stack: ProcessStack) -> bool:
    return bool(frames.collective_call(stack)) or frames.in_sync(stack)


def _may_wait(stack: ProcessStack) -> bool:
    inner = stack.frames[0].package
    asleep = stack.sleep == "lock" and inner != "stdlib"
    return (
        (frames.runs_native_code(stack) or asleep)
        and inner in (None, "torch")
        and not frames.saves(stack)
        and not frames.in_loader(stack)
    )


def _function(stack: ProcessStack) -> object:
    """A script's top level or main loop is one function, so there the line counts too."""
    own = [frame for frame in stack.frames if frame.package is None]
    frame = own_frame(stack.frames)
    return frame and (frame.file, frame.function, len(own) <= 2 and frame.line)


def _commonest(stacks: Sequence[ProcessStack]) -> ProcessStack | None:
    """The commonest stack in the commonest function. They come commonest first."""
    counts = Counter[object]()
    for stack in stacks:
        counts[_function(stack)] += stack.count
    top = max(counts, key=counts.__getitem__, default=None)
    return next((stack for stack in stacks if top and _function(stack) == top), None)
