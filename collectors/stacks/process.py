"""One process's stack, joined with what /proc says of its threads."""

from collections.abc import Sequence
from itertools import takewhile

from gpuwhy.collectors.jobs.procfs import (
    TICKS_PER_SECOND,
    field,
    link,
    number,
    numbers,
    read,
    read_stat,
)
from gpuwhy.collectors.stacks.memory_map import read_maps
from gpuwhy.collectors.stacks.peers import PeerFinder, Peers
from gpuwhy.collectors.stacks.pyspy import Thread, Unreadable, dump
from gpuwhy.collectors.stacks.syscalls import read_call
from gpuwhy.collectors.stacks.waits import read_wait
from gpuwhy.model.stacks import AwaitedThread, ProcessStack, Unread
from gpuwhy.text import printable

_STATUS_BYTES = 64 << 10
_DEEPEST_STACK_BYTES = 1 << 20
_SERVER_PACKAGES = ("uvicorn", "hypercorn", "waitress", "gradio")


def read_process(
    procfs: str, pid: int, worker: int, finder: PeerFinder | None = None
) -> ProcessStack | None:
    """None if it has ended. It has peers only with a `finder`."""
    folder, process = f"{procfs}/{pid}", read_stat(procfs, pid)
    if process is None or process.dead:
        return None
    maps = read_maps(folder)
    threads: list[Thread] = []
    unread: Unread = ""
    try:
        # py-spy reads the /proc of our own namespace, where this PID may be another process.
        if (ours := read_stat("/proc", pid)) is None or ours.started != process.started:
            raise Unreadable("namespace")
        if maps and b"libpython" not in maps and "python" not in (link(f"{folder}/exe") or ""):
            raise Unreadable("not_python")
        threads = dump(pid)
    except Unreadable as error:
        unread = error.reason

    ids = _host_ids(folder) if len(threads) > 1 else {}
    main = _main_thread(threads, pid, ids)
    lead = _lead_thread(main, threads) if main else None
    # Before Python 3.11, only the main thread's id is known without pausing the process.
    lead_id = pid if lead is main else ids.get(lead.id or 0, 0) if lead else 0
    task, stat = f"{folder}/task/{lead_id}", read_stat(f"{folder}/task", lead_id)
    state = stat.state if stat else ""
    wait = read_wait(call := read_call(task), state)
    peers = finder.find(pid, call, wait, lead.frames if lead else ()) if finder else Peers()
    others = [thread for thread in threads if thread is not lead and thread.frames]
    return ProcessStack(
        pid,
        worker,
        lead.frames if lead else (),
        unread,
        printable(process.name) if unread == "not_python" else "",
        process.state if process.state in "Tt" else state,
        *wait,
        peers=tuple(peer for peer in peers.pids if peer != pid),
        remote=peers.remote,
        holds_gil=bool(lead and lead.holds_gil),
        others_run=any(_runs(folder, other, ids) for other in others),
        others_listen=any(map(_listens, others)),
        thread=_awaited_thread(folder, lead, others, ids, pid, finder) if lead else None,
        uses_mpi=b"/mpi4py/" in maps,
        gloo_waits=wait.sleep == "lock" and _gloo_waits(folder),
        ran_backward=bool(threads) and _ran_backward(folder),
        cpu_seconds=stat.own_ticks / TICKS_PER_SECOND if stat else 0.0,
        wakeups=_wakeups(task),
        io_bytes=io_bytes(folder),
    )


def read_activity(procfs: str, pid: int, worker: int) -> ProcessStack | None:
    """Only whether it works, which is all that is read of another user's process."""
    folder, process = f"{procfs}/{pid}", read_stat(procfs, pid)
    if process is None or process.dead:
        return None
    return ProcessStack(
        pid,
        worker,
        unread="no_permission",
        state=process.state,
        wakeups=sum(_wakeups(f"{folder}/task/{task}") for task in numbers(f"{folder}/task")),
        io_bytes=io_bytes(folder),
    )


def io_bytes(folder: str) -> int:
    io = read(f"{folder}/io")
    return (number(io, b"rchar") or 0) + (number(io, b"wchar") or 0)


def _host_ids(folder: str) -> dict[int, int]:
    """Each thread's id here, by the id that it has in its container."""
    tasks = numbers(f"{folder}/task")
    if len(field(read(f"{folder}/status", _STATUS_BYTES), b"NSpid")) < 2:
        return dict(zip(tasks, tasks, strict=True))
    nested = (field(read(f"{folder}/task/{t}/status", _STATUS_BYTES), b"NSpid") for t in tasks)
    return {int(ids[-1]): int(ids[0]) for ids in nested if ids}


def _main_thread(threads: Sequence[Thread], pid: int, ids: dict[int, int]) -> Thread | None:
    by_id = (thread for thread in threads if ids.get(thread.id or 0) == pid)
    by_name = (thread for thread in threads if thread.name == "MainThread")
    oldest = threads[-1] if threads else None
    return next(by_id, None) or next(by_name, oldest)


def _lead_thread(main: Thread, threads: Sequence[Thread]) -> Thread:
    """The main thread, unless it has handed the work to another."""
    users = [thread for thread in threads if thread is not main and _is_in(thread, None)]
    if not users or not main.frames:
        return main
    inner = main.frames[0]
    if "/autograd/" in inner.file:  # hooks and custom functions run in autograd's own thread
        return next((t for t in users if _is_native(t)), main)
    trainers = [thread for thread in users if _is_in(thread, "torch")]
    if inner.file.endswith("/threading.py") and trainers:
        return trainers[0]
    if not _is_in(main, None) and not _is_in(main, "torch") and inner.package != "stdlib":
        return (trainers or users)[0]  # as under Ray Train
    return main


def _awaited_thread(
    folder: str,
    lead: Thread,
    others: Sequence[Thread],
    ids: dict[int, int],
    pid: int,
    finder: PeerFinder | None,
) -> AwaitedThread | None:
    """The youngest that has a task: which one a join names cannot be seen."""
    callees = list(takewhile(lambda frame: frame.package == "stdlib", lead.frames))
    if any(frame.file.endswith("/concurrent/futures/_base.py") for frame in callees):
        candidates = [thread for thread in others if _has_a_pools_task(thread)]
    elif any(f.function == "join" and f.file.endswith("/threading.py") for f in callees):
        candidates = [thread for thread in others if _is_in(thread, None)]
    else:
        return None
    if not candidates:
        return None
    thread = candidates[0]
    task = f"{folder}/task/{ids.get(thread.id or 0) or _id_by_stack(folder, thread)}"
    wait = read_wait(call := read_call(task), "")
    peers = finder.find(pid, call, wait, thread.frames) if finder else Peers()
    return AwaitedThread(
        thread.frames,
        wait.sleep,
        _wakeups(task),
        deadline=wait.deadline,
        timeout=wait.timeout,
        peers=tuple(peer for peer in peers.pids if peer != pid),
        remote=peers.remote,
    )


def _id_by_stack(folder: str, thread: Thread) -> int:
    """Before Python 3.11 a thread has no id to read, but one that sleeps shows its stack."""
    for task in numbers(f"{folder}/task"):
        if (
            0
            < thread.address - read_call(f"{folder}/task/{task}").stack_pointer
            < _DEEPEST_STACK_BYTES
        ):
            return task
    return 0


def _has_a_pools_task(thread: Thread) -> bool:
    pool = "/concurrent/futures/thread.py"
    return any(frame.function == "run" and frame.file.endswith(pool) for frame in thread.frames)


def _listens(thread: Thread) -> bool:
    if any("/multiprocessing/" in frame.file for frame in thread.frames):
        return False  # it hands out tensors' descriptors
    return any(
        frame.package in _SERVER_PACKAGES
        or (frame.package == "stdlib" and frame.function in ("accept", "serve_forever"))
        for frame in thread.frames
    )


def _gloo_waits(folder: str) -> bool:
    """Its workers wait for a task with no timeout, and for other ranks with the group's."""
    tasks = (f"{folder}/task/{task}" for task in numbers(f"{folder}/task"))
    workers = (task for task in tasks if read(f"{task}/comm") == b"pt_gloo_runloop\n")
    return any(call.name == "futex" and call.arguments[3] for call in map(read_call, workers))


def _ran_backward(folder: str) -> bool:
    """PyTorch starts a thread for each GPU at the first backward pass, and keeps it."""
    names = (read(f"{folder}/task/{task}/comm") for task in numbers(f"{folder}/task"))
    return b"pt_autograd_0\n" in names


def _wakeups(task: str) -> int:
    return number(read(f"{task}/status", _STATUS_BYTES), b"voluntary_ctxt_switches") or 0


def _is_in(thread: Thread, package: str | None) -> bool:
    return any(frame.package == package for frame in thread.frames)


def _is_native(thread: Thread) -> bool:
    """Not started by Python."""
    return not thread.frames[-1].file.endswith("/threading.py")


def _runs(folder: str, thread: Thread, ids: dict[int, int]) -> bool:
    stat = read_stat(f"{folder}/task", ids.get(thread.id or 0, 0))
    return bool(thread.frames) and (thread.holds_gil or bool(stat and stat.state == "R"))
