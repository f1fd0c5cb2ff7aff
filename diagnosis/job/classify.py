"""What one rank of a stalled job is doing: by PyTorch's records, then its stacks, then its GPU."""

from dataclasses import replace

from gpuwhy.diagnosis.job import frames
from gpuwhy.diagnosis.job.observations import (
    Observations,
    Samples,
    gets_work_done,
    is_working,
    last_run,
    mostly,
    on_commonest_line,
    on_one_line,
    since,
)
from gpuwhy.diagnosis.job.resources import WORKS, busy, follow
from gpuwhy.model.collectives import TorchRecords
from gpuwhy.model.jobs import Worker
from gpuwhy.model.ranks import RankStatus, Resource, State
from gpuwhy.model.stacks import ProcessStack

_EXITS = Resource("rank_left", "has left its loop and is exiting")
_POLLS_IN_MPI = Resource("rank_working", "is busy in MPI or a library", "working")
_IN_A_KERNEL = Resource("stuck_kernel", "waits for a GPU kernel that does not return")
_PROBABLY_A_LOCK = Resource("blocked_on_lock", "is probably blocked on a lock", "deadlock")


def with_records(status: RankStatus, records: TorchRecords | None) -> RankStatus:
    if records is None:
        return status
    return replace(
        status,
        groups=None if records.unrecorded else records.groups,
        collectives=records.collectives,
        collective=records.oldest_open,
        backward_passes=records.backward_passes,
    )


def classify(seen: Observations, worker: Worker) -> RankStatus:
    samples = seen.samples.get(worker.pid, ())
    known = RankStatus(worker, "unknown", seconds=seen.now - seen.moved_at[worker.pid])
    known = with_records(known, seen.records.get(worker.pid))
    stopped = last_run(samples, lambda stack: stack.state in ("T", "t"))
    if len(stopped) >= min(2, seen.fewest_samples) and stopped[-1] is samples[-1]:
        return _on_line(seen, known, stopped, "stopped", follow(seen, stopped))
    readable = [sample for sample in samples if sample[1].frames]
    if len(readable) < seen.fewest_samples:
        return _without_stacks(seen, known, samples)
    still = on_one_line(readable, seen.fewest_samples)
    recent = [sample for sample in readable if sample[0] > seen.now - seen.span]
    recent = max(recent, readable[-seen.fewest_samples :], key=len)
    if _computes(seen, known, still):
        stack = (still or on_commonest_line(recent))[-1][1]
        return replace(known, state="computing", source="gpu", stack=stack, resource=WORKS)
    if not still:
        return _between_lines(seen, known, recent)
    known = _on_line(seen, known, still, "unknown", None)
    return _standing_still(seen, known, still, since(still, recent[0][0]))


def _on_line(
    seen: Observations, known: RankStatus, still: Samples, state: State, resource: Resource | None
) -> RankStatus:
    seconds, stack = seen.now - still[0][0], still[-1][1]
    return replace(
        known, state=state, source="stacks", stack=stack, resource=resource, seconds_on_line=seconds
    )


def _computes(seen: Observations, known: RankStatus, still: Samples) -> bool:
    """A GPU that is shared computes for somebody, and one that waits can seem to exchange data."""
    worker = known.worker
    if worker.pid in seen.spinning or seen.activity.share(worker, seen.span, "computing") < 0.3:
        return False
    if not seen.records_show_a_wait:
        return True
    if worker.pid not in seen.sharing:
        return worker.pid in seen.computing or not (known.collective or still)
    asleep = still and still[-1][1].state != "R" and not frames.in_sync(still[-1][1])
    return worker.pid in seen.computing and not (known.collective or asleep)


def _without_stacks(seen: Observations, known: RankStatus, samples: Samples) -> RankStatus:
    worker, activity = known.worker, seen.activity
    known = replace(known, source="gpu", stack=samples[-1][1] if samples else None)
    at_work = worker.pid in seen.computing - seen.sharing or _is_busy(seen, worker, seen.span)
    # Its stacks may yet show that it has only posted the call, and does something else.
    early = len(samples) < seen.fewest_samples and known.seconds < seen.window
    if known.collective and not at_work:
        return replace(known, state="in_collective", source="records", unsettled=early)
    if worker.pid in seen.spinning:
        return replace(known, state="in_collective")
    # Ranks reach a collective at different moments.
    if activity.spins(worker, seen.window) and not seen.records_show_a_wait:
        return replace(known, unsettled=True)
    if is_working(activity, worker, seen.span):
        computing = activity.share(worker, seen.span, "computing") >= 0.3
        return replace(known, state="computing" if computing else "on_host")
    # On a busy node the GPUs can show a hang before enough stacks are in. One is then evidence.
    if known.stack and seen.size > 1 and (call := _awaited_call(known.stack)):
        return replace(known, state="in_collective", call=call, unsettled=early)
    hint = follow(seen, samples[-1:]) if known.frames else None
    if hint and hint.outlook == "deadlock":
        hint = replace(hint, outlook="unknown")
    return replace(known, state="blocked", resource=hint)


def _between_lines(seen: Observations, known: RankStatus, recent: Samples) -> RankStatus:
    """It works, unless it only goes from one sleep to another, as a retry does."""
    commonest = on_commonest_line(recent)
    known = replace(known, source="stacks", stack=commonest[-1][1])
    sleeps = all(stack.sleep in ("timer", "socket", "poll") for _, stack in recent)
    if sleeps and not gets_work_done(recent) and not any(frames.in_loader(s) for _, s in recent):
        polling = Resource("rank_sleeping", "polls or retries", "polling")
        return replace(known, state="blocked", resource=polling)
    return replace(known, state="on_host", resource=busy(recent))


def _standing_still(
    seen: Observations, known: RankStatus, still: Samples, samples: Samples
) -> RankStatus:
    """`still` are all its samples on this line, and `samples` the recent ones."""
    worker, stack, activity = known.worker, samples[-1][1], seen.activity
    recently = min(seen.span, max(known.seconds_on_line, seen.window / 2))
    in_native_code = mostly(samples, frames.runs_native_code)
    if frames.is_exiting(stack):
        resource = replace(_EXITS, outlook=follow(seen, samples).outlook)
        return replace(known, state="exiting", resource=resource)
    if call := _awaited_call(stack):
        if seen.size == 1:  # with processes that are not known to be of its job
            return replace(
                known, state="blocked", resource=Resource("rank_stuck", f"waits in `{call}`")
            )
        return _waiting(replace(known, call=call))
    if known.collective and not frames.waits_in_python(stack):
        # It may have posted the call and gone on. A wait for NCCL spins, but never in Python.
        on_gpu = known.collective.backend == "nccl"
        if not (_runs_python(samples) if on_gpu else mostly(samples, lambda s: s.state == "R")):
            return _waiting(known)
    # The records are read, and show other ranks' waits but none of this one's.
    not_joined = known.groups is not None and not known.collective and seen.records_show_a_wait
    if _waits_for_its_gpu(seen, worker, samples, recently):
        if not (not_joined or seen.size == 1):
            return _waiting(known)
        if _spins(seen, worker, recently):
            # A loop of tiny kernels looks the same, but for its moments in Python.
            one_call = len({s.frames for _, s in still}) == 1 and not any(
                s.holds_gil for _, s in still
            )
            return replace(known, resource=_IN_A_KERNEL if one_call else WORKS)
    if stack.uses_mpi and in_native_code:
        return replace(known, resource=_POLLS_IN_MPI)
    resource = follow(seen, samples)
    if resource.outlook == "working":
        return replace(known, state="on_host", resource=resource)
    # A library's own threads, or children too brief to sample, may do the work while it sleeps.
    in_library = not (frames.waits_in_python(stack) or stack.thread)
    in_children = (worker.children_cpu_cores or 0) > 0.3 and (
        frames.in_loader(stack) or frames.awaits_child(stack)
    )
    if in_children or (in_library and stack.state != "D" and _is_busy(seen, worker, recently)):
        return replace(known, state="on_host", resource=WORKS)
    if (
        in_library
        and stack.gloo_waits
        and not any(activity.spins(w, recently) for w in seen.workers)
    ):
        return _waiting(known)
    recorded = known.groups and not stack.uses_mpi  # so a wait for other ranks would show
    if in_library and stack.sleep == "lock" and seen.size > 1 and not recorded:
        # Gloo, MPI and CUDA sleep on a bare futex too, so it may be waiting for the others.
        timed = resource.outlook != "deadlock"
        return replace(
            known,
            resource=replace(_PROBABLY_A_LOCK, outlook="polling") if timed else _PROBABLY_A_LOCK,
        )
    return replace(known, state="blocked", resource=resource)


def _awaited_call(stack: ProcessStack) -> str:
    """The collective that it is in, or that a thread which it joins is in."""
    joined = stack.thread and stack.thread.role == "joined" and frames.awaited_thread(stack)
    return frames.collective_call(joined or stack)


def _waiting(known: RankStatus) -> RankStatus:
    return replace(known, state="in_collective", source="records" if known.collective else "stacks")


def _runs_python(samples: Samples) -> bool:
    return mostly(samples, lambda stack: stack.holds_gil)


def _is_busy(seen: Observations, worker: Worker, seconds: float) -> bool:
    """By its own counters: where the records show a wait, its GPU's may be another rank's."""
    if seen.records_show_a_wait:
        return seen.activity.share(worker, seconds, "host_busy") >= 0.3
    return is_working(seen.activity, worker, seconds)


def _spins(seen: Observations, worker: Worker, seconds: float) -> bool:
    return seen.activity.spins(worker, seconds) or worker.pid in seen.spinning


def _waits_for_its_gpu(
    seen: Observations, worker: Worker, samples: Samples, seconds: float
) -> bool:
    """Or in a backward pass. Either is where a collective that was queued earlier shows."""
    stack = samples[-1][1]
    if not _spins(seen, worker, seconds):
        # Where others spin it has not joined them; and a backward pass may be compiling.
        return (
            frames.in_sync(stack)
            and not mostly(samples, lambda one: one.others_run, 0.49)
            and not any(seen.activity.spins(other, seconds) for other in seen.workers)
        )
    in_cuda = mostly(samples, frames.runs_native_code) and not frames.saves(stack)
    # A GPU that is shared may spin for another rank. Only a wait in CUDA is then for the GPU.
    shared = any(other is not worker and other.gpus == worker.gpus for other in seen.workers)
    return (
        frames.in_sync(stack)
        or in_cuda
        or not (shared or seen.size == 1 or seen.records_show_a_wait)
    )
