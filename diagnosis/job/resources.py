"""What a blocked process waits on, followed through threads and processes to its end."""

from collections.abc import Sequence
from dataclasses import replace
from typing import get_args

from gpuwhy.diagnosis.job import frames
from gpuwhy.diagnosis.job.observations import (
    Observations,
    Samples,
    gets_work_done,
    on_one_line,
    since,
    transfers,
)
from gpuwhy.model.ranks import Outlook, Resource
from gpuwhy.model.stacks import ProcessStack, own_frame
from gpuwhy.text import duration

WORKS = Resource("rank_working", "is working", "working")
_UNSERVED_PIPE = Resource(
    "blocked_on_process", "is blocked on a pipe to the very process that waits for it", "deadlock"
)
_SEEN_ONCE = Resource("rank_stuck", "was seen only once", "polling")
HOPE: tuple[Outlook, ...] = get_args(Outlook)  # the most hopeful first
_DEEPEST = 6
_SAME_DEADLINE = 0.25  # seconds
_NETWORK_MOUNTS = ("nfs", "lustre", "gpfs", "ceph", "beegfs", "wekafs", "cifs", "smb", "fuse", "9p")


def follow(seen: Observations, samples: Samples, path: frozenset[int] = frozenset()) -> Resource:
    """`samples` are of one process on one line; `path` has the processes that wait for it."""
    stack = samples[-1][1]
    if stack.state in ("T", "t") or frames.at_prompt(stack):
        return _own_wait(seen, samples)
    if gets_work_done(samples):
        return busy(samples)
    own, path = _own_wait(seen, samples), path | {stack.pid}
    if stack.thread:
        behind: Resource | None = _through_thread(seen, samples, own, path)
    else:
        behind = _through_processes(seen, samples, own, path)
    if behind is None:
        unserved = stack.sleep == "pipe" and stack.peers and set(stack.peers) <= path - {stack.pid}
        return _UNSERVED_PIPE if unserved else own
    # Its own timer may end the wait first, unless a library only uses that to look again.
    timed = stack.deadline is not None or stack.timeout is not None
    if timed and not frames.polls_for_another(stack) and _hope(own) < _hope(behind):
        return replace(behind, outlook=own.outlook, seconds_left=own.seconds_left)
    return behind


def busy(samples: Samples) -> Resource:
    """Pure Python that never leaves one function, and neither reads nor writes, may never end."""
    callers = {stack.frames[1:] for _, stack in samples}
    in_own_code = all(s.holds_gil and s.frames and s.frames[0].package is None for _, s in samples)
    if in_own_code and not transfers(samples) and len(callers) == 1:
        return Resource("endless_loop", "is busy in a loop", "working")
    return WORKS


def _hope(resource: Resource) -> tuple[int, float]:
    return HOPE.index(resource.outlook), resource.seconds_left or 0


def _own_wait(seen: Observations, samples: Samples) -> Resource:
    """By its own stack and system call alone."""
    stack = samples[-1][1]
    found = _named(stack)
    if found.outlook == "polling" or stack.state in ("T", "t") or frames.polls_for_another(stack):
        return found
    if (left := _seconds_left(seen, samples)) is None:
        timed = stack.deadline is not None or stack.timeout is not None
        if not timed:
            return found
        polls = found.cause == "rank_sleeping" and len(samples) > 1
        return replace(
            found, outlook="polling", phrase="polls or retries" if polls else found.phrase
        )
    if found.cause == "rank_sleeping" and left >= 2:
        more = "another" if stack.deadline else "at least another"
        found = replace(found, phrase=f"sleeps for {more} {duration(left)}")
    return replace(found, outlook="deadline", seconds_left=left)


def _seconds_left(seen: Observations, samples: Samples) -> float | None:
    """None where there is no deadline, or one that keeps moving."""
    last, before = samples[-1][1], samples[-2:][0][1]
    if last.deadline is not None:
        moved = before.deadline is None or abs(last.deadline - before.deadline) > _SAME_DEADLINE
        return None if moved or last.deadline < seen.now else last.deadline - seen.now
    if last.timeout is None or last.wakeups != before.wakeups:
        return None
    left = last.timeout - (seen.now - seen.moved_at.get(last.worker, samples[0][0]))
    return left if left > 0 else None


def _named(stack: ProcessStack) -> Resource:
    """What it sleeps in, with the outlook that this has if no timer is set."""
    if stack.state in ("T", "t"):
        by = "a signal" if stack.state == "T" else "a debugger"
        return Resource("rank_stopped", f"is stopped by {by}", "deadlock")
    if frames.at_prompt(stack):
        return Resource("rank_at_prompt", "is stopped in a debugger or at a prompt", "polling")
    if frames.awaits_extension(stack):
        phrase = "waits for the build lock of a PyTorch extension, which is probably stale,"
        return Resource("stale_extension_lock", phrase, "polling")
    if stack.sleep == "file":
        mount = stack.mount and f" on {stack.mount}"
        remote = stack.mount.rpartition("(")[2].startswith(_NETWORK_MOUNTS)
        phrase = f"is blocked on {stack.file or 'a file'}{mount}"
        return Resource("blocked_on_file", phrase, "polling" if remote else "unknown")
    if frames.in_loader(stack):
        return Resource("blocked_in_loader", "waits for its data loader")
    if frames.awaits_python_lock(stack) and not frames.awaits_child(stack):
        if stack.sleep == "file_lock" or frames.polls_a_file_lock(stack):
            # With no holder here, it is on another host.
            what = f"the lock of {stack.file or 'a file'}"
            held = stack.peers == (stack.pid,) and stack.sleep == "file_lock"
            phrase = f"is blocked on {what}{', which it holds itself,' * held}"
            return Resource("blocked_on_lock", phrase, "deadlock" if held else "polling")
        what = "a queue" if frames.in_queue(stack) else "a lock"
        return Resource("blocked_on_lock", f"is blocked on {what}", "deadlock")
    if frames.awaits_child(stack) or stack.sleep == "pipe":
        if stack.file:
            return Resource(
                "blocked_on_process", f"is blocked on the pipe {stack.file}", "deadlock"
            )
        if stack.sleep == "lock" or frames.in_queue(stack):
            phrase = "is blocked on a lock or queue that it shares with a subprocess"
            return Resource("blocked_on_lock", phrase)
        return Resource("blocked_on_process", "waits for a subprocess or a pipe")
    if frames.awaits_socket(stack):
        phrase = "waits for another host" if stack.remote else "is blocked on a socket"
        # Where it is not known to end on this host, it may lead to another.
        local = stack.peers and not stack.remote
        return Resource("blocked_on_socket", phrase, "deadlock" if local else "polling")
    if stack.sleep == "timer":
        return Resource("rank_sleeping", "sleeps")
    if stack.sleep == "lock":
        return Resource("blocked_on_lock", "is blocked on a lock", "deadlock")
    return Resource("rank_stuck", "makes no progress")


def _through_thread(
    seen: Observations, samples: Samples, own: Resource, path: frozenset[int]
) -> Resource:
    threads = [(time, one) for time, stack in samples if (one := frames.awaited_thread(stack))]
    role, thread = samples[-1][1].thread, threads[-1][1]
    if len(threads) > 2 and not on_one_line(threads):
        inner = WORKS if gets_work_done(threads) else replace(WORKS, outlook="polling")
    else:
        inner = follow(seen, threads, path)
    which = "that holds it" if role and role.role == "holder" else "that it probably waits for"
    where = f" in {line}" if (line := own_frame(thread.frames)) else ""
    chain = (f"the thread {which} {inner.phrase.rstrip(',')}{where}", *inner.chain)
    if role and role.role != "joined" and inner.outlook != "working":
        return replace(own, outlook=inner.outlook, seconds_left=inner.seconds_left, chain=chain)
    cause = "blocked_on_lock" if inner.cause == "rank_stuck" else inner.cause
    phrase = inner.phrase if inner.outlook == "working" else "waits for a thread"
    return replace(inner, cause=cause, phrase=phrase, line=None, chain=chain)


def _through_processes(
    seen: Observations, samples: Samples, own: Resource, path: frozenset[int]
) -> Resource | None:
    """None where no other process is known to be behind the wait."""
    began, stack = samples[0][0], samples[-1][1]
    holder = next((pid for pid in stack.peers if pid not in path and seen.is_worker(pid)), None)
    if holder is not None and stack.sleep != "poll":
        # Only the graph can tell whether that rank works, or spins in a wait for this one.
        rank = next(worker.rank for worker in seen.workers if worker.pid == holder)
        who = f"PID {holder}" if rank is None else f"rank {rank}"
        has = "holds" if own.cause == "blocked_on_lock" else "has open"
        phrase = f"{own.phrase}, which {who} {has},"
        return replace(own, phrase=phrase, outlook="deadlock", holder=holder)
    related = [
        recent
        for pid in _candidates(seen, stack)
        if pid not in path and (recent := since(seen.samples.get(pid, ()), began))
    ]
    if any(map(transfers, related)):  # a script's commands come and go, and a copy may fork
        return WORKS
    if len(path) > _DEEPEST:
        return None
    followed = [_behind(seen, stack, own, other, path) for other in _not_idle(stack, related)]
    found = min(followed, key=_hope, default=None)
    if found and stack.remote and _hope(own) < _hope(found):
        return None
    return found


def _candidates(seen: Observations, stack: ProcessStack) -> list[int]:
    """The processes that it may be waiting for. A lock or a queue does not show which."""
    pooled = frames.awaits_workers(stack)
    if stack.peers and not pooled:
        return [pid for pid in stack.peers if not seen.is_worker(pid)]
    if stack.pid != stack.worker:
        return []
    latest = max(samples[-1][0] for samples in seen.samples.values())
    lasts = [samples[-1][1] for samples in seen.samples.values() if samples[-1][0] == latest]
    children = [child for child in lasts if child.worker == stack.pid != child.pid]
    if frames.in_loader(stack):
        # One that is stopped may have no stack to be known by.
        children = [c for c in children if frames.is_loader_worker(c) or c.state in ("T", "t")]
    elif frames.awaits_program(stack):
        children = [c for c in children if not frames.is_multiprocessings(c)]
    elif frames.awaits_child(stack) or pooled or (stack.sleep == "pipe" and not stack.file):
        children = [c for c in children if not frames.is_loader_worker(c)]
    else:
        return []
    return [child.pid for child in children]


def _not_idle(stack: ProcessStack, related: Sequence[Samples]) -> list[Samples]:
    """Without a loader's or a pool's workers that only wait for their next task."""

    def has_a_task(samples: Samples) -> bool:
        child = samples[-1][1]
        stopped = child.state in ("T", "t")
        return bool(
            own_frame(child.frames) or stopped or frames.runs_a_task(child)
        ) or gets_work_done(samples)

    return list(filter(has_a_task, related) if frames.awaits_workers(stack) else related)


def _behind(
    seen: Observations, stack: ProcessStack, own: Resource, samples: Samples, path: frozenset[int]
) -> Resource:
    """The wait of `stack`, with the outlook of the process of `samples`."""
    still = on_one_line(samples, seen.fewest_samples)
    if still:
        inner = follow(seen, still, path)
    else:  # it goes from line to line, or has only just been seen
        inner = busy(samples) if len(samples) > 1 else _SEEN_ONCE
    other = (still or samples)[-1][1]
    if other.unread == "no_permission" and inner.cause == "rank_stuck":
        inner = Resource("rank_stuck", "is idle, and may not be read further", "polling")
    name = (
        f"{other.program or 'python'} (PID {other.pid})"
        if other.program or other.frames
        else f"PID {other.pid}"
    )
    line = inner.line or frames.line_in_child(stack, other)
    related = frames.in_loader(stack) or frames.awaits_child(stack) or frames.awaits_pool(stack)
    if related and (line or other.state in ("T", "t", "D")):
        kind = "data-loader worker" if frames.in_loader(stack) else "subprocess"
        cause = own.cause if inner.cause == "rank_stuck" else inner.cause
        phrase = f"has a {kind} that {inner.phrase}"
        return replace(inner, cause=cause, phrase=phrase, child=other, line=line)
    where = f" in {line}" if line else ""
    chain = (f"{name} {inner.phrase.rstrip(',')}{where}", *inner.chain)
    found = replace(inner, child=other, line=None, chain=chain)
    if inner.outlook == "working":
        return replace(found, cause="rank_working", phrase=f"waits for {name}, which is working,")
    if own.cause == "blocked_on_lock" and not related:
        if frames.polls_a_file_lock(stack):  # which file it tries cannot be seen
            found = min(found, replace(found, outlook="polling", seconds_left=None), key=_hope)
            name += " probably"
        return replace(found, cause=own.cause, phrase=f"{own.phrase}, which {name} holds,")
    if own.cause == "blocked_on_process" or related:
        kind = "a subprocess" if related else "a pipe from"
        phrase = f"waits for {kind}{',' * related} {name},"
        return replace(found, cause="blocked_on_process", phrase=phrase)
    return replace(found, cause=own.cause, phrase=own.phrase)
