"""One process's stack, joined with what /proc says of its threads."""

import os
import re
from contextlib import suppress
from dataclasses import replace

from gpuwhy.collectors.jobs.procfs import Stat, link, number, read, read_stat
from gpuwhy.collectors.stacks.memory_map import read_maps
from gpuwhy.collectors.stacks.native import torch_awaits_ranks
from gpuwhy.collectors.stacks.peers import PeerFinder, Peers
from gpuwhy.collectors.stacks.pyspy import PythonThread, Unreadable, dump
from gpuwhy.collectors.stacks.roles import awaited_thread, lead_thread, relay_thread
from gpuwhy.collectors.stacks.threads import Thread, Threads
from gpuwhy.model.stacks import AwaitedThread, ProcessStack, Role, Unread
from gpuwhy.runner import call_within
from gpuwhy.text import printable

_REPLACED = re.compile(rb"/libpython[^/\n]* \(deleted\)$", re.MULTILINE)
_FREE_THREADED = re.compile(rb"python3\.13t|cpython-313t")
_MANY_THREADS = 500  # py-spy gives up on thousands, in words that do not say why
_PATIENCE_SECONDS = 0.5


def read_process(
    procfs: str, pid: int, worker: int, finder: PeerFinder | None = None
) -> ProcessStack | None:
    """None if it has ended. It has peers only with a `finder`."""
    folder, process = f"{procfs}/{pid}", read_stat(procfs, pid)
    if process is None or process.dead:
        return None
    maps = read_maps(folder)
    dumped, unread = _dump(folder, process, maps)
    threads = Threads(folder, pid, dumped)
    lead = lead_thread(threads)

    def peers_of(thread: Thread) -> Peers:
        return finder.find(pid, thread.call, thread.wait, thread.frames) if finder else Peers()

    peers = peers_of(relay_thread(threads, lead) or lead)
    # A server's main thread only accepts; another has the request.
    serves = pid != worker and (lead.listens or lead.wait.sleep == "accept")
    awaited = awaited_thread(threads, lead, by_itself=serves or peers == Peers((pid,)))
    counted = threads.python if dumped or pid == worker else threads.every()
    others = [thread for thread in counted if thread is not lead]
    # It is its own peer only where it has both ends, and no thread that could use the other.
    if peers != Peers((pid,)) or awaited or not all(other.in_background for other in others):
        peers = peers.without(pid)
    stack = ProcessStack(
        pid,
        worker,
        lead.frames,
        unread,
        printable(process.name) if unread == "not_python" else "",
        process.state if process.state in "Tt" else lead.state,
        *lead.wait,
        *peers,
        holds_gil=lead.holds_gil,
        others_run=any(other.runs and not other.in_background for other in others),
        others_listen=any(other.listens for other in others),
        thread=awaited and _describe(*awaited, peers_of(awaited[0]).without(pid)),
        uses_mpi=b"/mpi4py/" in maps,
        gloo_waits=awaits_ranks(threads, lead, maps),
        ran_backward=bool(dumped) and ran_backward(threads),
        cpu_seconds=lead.cpu_seconds,
        wakeups=lead.wakeups,
        io_bytes=io_bytes(folder),
    )
    if pid == worker:
        return stack
    theirs = sum(other.wakeups for other in others if not other.in_background)
    return replace(stack, wakeups=stack.wakeups + theirs)


def read_activity(procfs: str, pid: int, worker: int) -> ProcessStack | None:
    """What /proc shows anyone, which is all that is read of another user's process."""
    folder, process = f"{procfs}/{pid}", read_stat(procfs, pid)
    if process is None or process.dead:
        return None
    threads = Threads(folder, pid).every()
    return ProcessStack(
        pid,
        worker,
        unread="no_permission",
        state=process.state,
        others_run=any(thread.runs for thread in threads if thread.host_id != pid),
        wakeups=sum(thread.wakeups for thread in threads),
    )


def io_bytes(folder: str) -> int:
    io = read(f"{folder}/io")
    return (number(io, b"rchar") or 0) + (number(io, b"wchar") or 0)


def why_unreadable(folder: str, process: Stat, maps: bytes) -> Unread:
    """What is known without running py-spy."""
    # py-spy reads the /proc of our own namespace, where this PID may be another process.
    if (ours := read_stat("/proc", process.pid)) is None or ours.started != process.started:
        return "namespace"
    if maps and b"libpython" not in maps and "python" not in (link(f"{folder}/exe") or ""):
        return "not_python"
    return ""


def why_it_failed(reason: Unread, folder: str, maps: bytes) -> Unread:
    """py-spy's `reason`, or a truer one: its messages name none of these."""
    if reason not in ("failed", "not_python"):
        return reason
    if _REPLACED.search(maps):
        return "replaced"
    if _FREE_THREADED.search(maps) or _is_copy_of_free_threaded(folder):
        return "free_threaded"
    threads = number(read(f"{folder}/status"), b"Threads") or 0
    return "many_threads" if threads >= _MANY_THREADS and reason == "failed" else reason


def _is_copy_of_free_threaded(folder: str) -> bool:
    """conda's `python3.13t` also goes by the name of the usual build."""
    program = link(f"{folder}/exe") or ""

    def is_copy() -> bool:
        return os.path.getsize(f"{folder}/exe") == os.path.getsize(f"{folder}/root{program}t")

    with suppress(OSError):  # which a file server's silence is too
        return program.endswith("/python3.13") and call_within(_PATIENCE_SECONDS, is_copy)
    return False


def awaits_ranks(threads: Threads, thread: Thread, maps: bytes) -> bool:
    return torch_awaits_ranks(thread.call, maps) or _gloo_is_busy(threads, thread)


def ran_backward(threads: Threads) -> bool:
    """PyTorch starts a thread for each GPU at the first backward pass, and keeps it."""
    return bool(threads.named("pt_autograd_0"))


def _dump(folder: str, process: Stat, maps: bytes) -> tuple[list[PythonThread], Unread]:
    if unread := why_unreadable(folder, process, maps):
        return [], unread
    try:
        return dump(process.pid), ""
    except Unreadable as error:
        return [], why_it_failed(error.reason, folder, maps)


def _describe(thread: Thread, role: Role, peers: Peers) -> AwaitedThread:
    return AwaitedThread(
        thread.frames,
        wakeups=thread.wakeups,
        role=role,
        peers=peers.pids,
        remote=peers.remote,
        cpu_seconds=thread.cpu_seconds,
        **thread.wait._asdict(),
    )


def _gloo_is_busy(threads: Threads, lead: Thread) -> bool:
    """Its workers wait for a task with no timeout, and for other ranks with the group's."""
    workers = threads.named("pt_gloo_runloop") if lead.wait.sleep == "lock" else []
    return any(worker.call.name == "futex" and worker.call.arguments[3] for worker in workers)
