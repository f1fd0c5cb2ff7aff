"""Which thread does a process's work, and which other thread that one waits for."""

import re
from collections.abc import Iterable, Sequence

from gpuwhy.collectors.stacks.native import is_python_lock, mutex_owner, rlock_owner
from gpuwhy.collectors.stacks.threads import Thread, Threads
from gpuwhy.model.stacks import Role

_FUTURES = "/concurrent/futures/"
_POOL = "/multiprocessing/pool.py"
_TRAINING = re.compile(r"/torch/(autograd|nn|optim|distributed)/")
_TRANSFERS = re.compile(
    r"-packages/(requests|urllib3|httpx|httpcore|botocore|s3transfer|fsspec|huggingface_hub|google"
    r"|azure|datasets|streaming|webdataset|litdata|paramiko)/|/(http/client|ssl|shutil)\.py$"
)
_TRAINERS_CPU_SECONDS = 1.0
# Of threads that could wake another, the likeliest first. A lock does only if it has a timeout.
_PROMISE = ("", "flush", "file", "socket", "poll", "child", "pipe", "file_lock", "timer", "lock")


def lead_thread(threads: Threads) -> Thread:
    """The main thread, unless it has handed the work to another."""
    main = threads.main
    if not main.frames or not threads.others:
        return main
    users = [thread for thread in threads.others if thread.is_in(None)]
    if "/autograd/" in main.frames[0].file:  # hooks and custom functions run in autograd's thread
        return next((t for t in users if not t.frames[-1].file.endswith("/threading.py")), main)
    if main.calls("/torch/"):
        return main
    users = sorted((t for t in users if not t.in_background), key=lambda t: -t.cpu_seconds)
    if not main.is_in(None) and not main.is_in("torch"):
        if cell := _first(t for t in users if t.has("/IPython/") or t.has("/ipykernel_")):
            return cell  # in a subshell
        if main.is_in("ray") or main.frames[0].package != "stdlib":
            workers = [*users, *(thread for thread in threads.others if _trains(thread))]
            ray_train = (t for t in users if t.has("/ray/train/") or t.has("/ray/air/"))
            return _first(ray_train) or _first(filter(_trains, users)) or _first(workers) or main
    return _first(thread for thread in users if _took_over(thread, main, len(users))) or main


def idle_mains_trainer(threads: Threads) -> Thread:
    """The likeliest to train, given that the main thread does nothing but wait."""
    lead = lead_thread(threads)
    if lead is not threads.main:
        return lead
    joined = _joined(lead, threads.others)
    return joined if joined and joined.is_in(None) and not joined.in_background else lead


def awaited_thread(
    threads: Threads, lead: Thread, by_itself: bool = False
) -> tuple[Thread, Role] | None:
    """`by_itself` says that what `lead` waits on is served by its own process."""
    others = [thread for thread in threads.python if thread is not lead]
    if joined := _joined(lead, others):
        return joined, "joined"
    # A loader and a pool of processes wait for children.
    if lead.calls("/torch/utils/data/") or lead.calls(_POOL):
        return None
    if holder := lead.wait.sleep == "lock" and _holder(threads, lead, others):
        return holder, "holder"
    if lead.calls(_FUTURES) or _joins(lead):
        return None
    signalled = lead.calls("/threading.py", "wait") or lead.calls("/torch/futures/")
    if not (by_itself or signalled or is_python_lock(lead.call)):
        return None
    waker = min(filter(_could_wake, others), key=_promise, default=None)
    return (waker, "likely") if waker else None


def relay_thread(threads: Threads, lead: Thread) -> Thread | None:
    """The thread that reads the results of child processes, and hands them to `lead`."""
    for caller, file, function in (
        ("/torch/utils/data/", "/torch/utils/data/", "_pin_memory_loop"),
        (_POOL, _POOL, "_handle_results"),
        (_FUTURES, f"{_FUTURES}process.py", "wait_result_broken_or_wakeup"),
    ):
        if lead.calls(caller):
            return _first(thread for thread in threads.others if thread.has(file, function))
    return None


def _trains(thread: Thread) -> bool:
    return any(frame.package and _TRAINING.search(frame.file) for frame in thread.frames)


def _took_over(thread: Thread, main: Thread, candidates: int) -> bool:
    """Whether it is a trainer that `main` has started, and only waits for.

    A trainer is not always in PyTorch's code, but it is old and has done much of the work.
    """
    veteran = thread.cpu_seconds >= _TRAINERS_CPU_SECONDS and thread.age > main.age / 2
    if _joins(main) or main.calls(_FUTURES):
        return veteran or (thread.is_in("torch") and candidates == 1)
    if main.calls("/threading.py") and _trains(thread):
        return True
    idles = main.wait.sleep in ("timer", "accept", "terminal") or not main.is_in(None)
    idles |= main.calls("/threading.py") and not main.calls("/queue.py")
    return idles and veteran and thread.cpu_seconds > 2 * main.cpu_seconds


def _joins(thread: Thread) -> bool:
    return thread.calls("/threading.py", "join", "_shutdown")


def _joined(lead: Thread, others: Sequence[Thread]) -> Thread | None:
    """Which one a join or a future names cannot be seen, so it is the likeliest to go on."""
    if lead.calls("/torch/utils/data/"):
        return None
    if lead.calls(_POOL):  # of threads, if any here is its worker
        tasks = [t for t in others if t.has(_POOL, "worker") and t.frames[0].function != "worker"]
        return min(tasks, key=_promise, default=None)
    if lead.calls("/fsspec/asyn.py", "sync"):
        return _first(thread for thread in others if thread.name == "fsspecIO") or _loop(others)
    if lead.calls(f"{_FUTURES}_base.py") or lead.calls("/s3transfer/futures.py"):
        tasks = [thread for thread in others if thread.has(f"{_FUTURES}thread.py", "run")]
        if tasks or any(thread.has(f"{_FUTURES}process.py") for thread in others):
            return min(tasks, key=_promise, default=None)
        return _loop(others)
    if _joins(lead):
        started = [t for t in others if t.is_in(None) or _could_wake(t)]
        return min(
            started, key=lambda t: (t.in_background, not t.is_in(None), _promise(t)), default=None
        )
    return None


def _loop(threads: Iterable[Thread]) -> Thread | None:
    return _first(t for t in threads if t.has("/asyncio/", "run_forever") and not t.in_background)


def _holder(threads: Threads, lead: Thread, others: Sequence[Thread]) -> Thread | None:
    if not is_python_lock(lead.call):
        owner = threads.by_own_id(own_id) if (own_id := mutex_owner(lead.call)) else None
        return None if owner is lead else owner
    by_address = {thread.address: thread for thread in others}
    if address := by_address and rlock_owner(lead.call, by_address):
        return by_address[address]
    if not lead.frames or (line := lead.frames[0]).package is not None:
        return None
    # A bare lock has no owner, but whoever is further on in the same function has taken it.
    inside = [
        thread
        for thread in others
        if any((f.file, f.function) == (line.file, line.function) for f in thread.frames)
        and line not in thread.frames
    ]
    return inside[0] if len(inside) == 1 else None


def _could_wake(thread: Thread) -> bool:
    """The user's code, a transfer, a timer or an event loop, that is not blocked for good itself.

    Taking a bystander for one only delays a page, while missing one makes a false page.
    """
    transfers = any(_TRANSFERS.search(frame.file) for frame in thread.frames)
    # What a `threading.Timer` or a suspended coroutine will run is in no frame.
    timer = [frame.function for frame in thread.frames[:3]] == ["wait", "wait", "run"]
    task = thread.has("/asyncio/") and (thread.has_a_timer or thread.has("", "run_until_complete"))
    pending = task or (timer and thread.frames[2].package == "stdlib")
    if not (thread.is_in(None) or transfers or pending) or thread.in_background:
        return False
    if thread.wait.sleep == "lock":
        return thread.has_a_timer
    return thread.wait.sleep in _PROMISE and not thread.calls("", "accept", "serve_forever")


def _promise(thread: Thread) -> tuple[bool, bool, int]:
    sleep = thread.wait.sleep
    # A collective's timeout ends the job, not the wait.
    blocked = sleep == "lock" and (not thread.has_a_timer or thread.calls("/torch/"))
    return thread.in_background, blocked, _PROMISE.index(sleep) if sleep in _PROMISE else 0


def _first(threads: Iterable[Thread]) -> Thread | None:
    return next(iter(threads), None)
