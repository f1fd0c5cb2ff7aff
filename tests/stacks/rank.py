"""A rank that goes wrong in the way that its argument names. Its line ends in `# <- NAME`."""

import asyncio
import fcntl
import hashlib
import multiprocessing
import os
import queue
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import resource_tracker
from pathlib import Path

from torch.distributed import distributed_c10d as dist
from torch.utils.data import dataloader

FOLDER = os.environ["FOLDER"]


def waits():
    dist.all_reduce()  # <- waits


def lock():
    held = threading.Lock()
    held.acquire()
    held.acquire()  # <- lock


def empty_queue():
    queue.Queue().get()  # <- empty_queue


def file_lock():
    with open(f"{FOLDER}/cache.lock", "w") as first, open(f"{FOLDER}/cache.lock") as second:
        fcntl.flock(first, fcntl.LOCK_EX)
        fcntl.flock(second, fcntl.LOCK_EX)  # <- file_lock


def file():
    """A lease makes open() wait, as a file server that does not answer would."""
    open(f"{FOLDER}/shard.tar", "w").close()
    signal.signal(signal.SIGIO, signal.SIG_IGN)
    fcntl.fcntl(os.open(f"{FOLDER}/shard.tar", os.O_RDONLY), fcntl.F_SETLEASE, fcntl.F_RDLCK)
    os.open(f"{FOLDER}/shard.tar", os.O_RDWR)  # <- file


def silent_socket():
    ours, _theirs = socket.socketpair()
    ours.settimeout(600)
    ours.recv(1)  # <- silent_socket


def program():
    multiprocessing.get_context("fork").Process(target=sleeps).start()
    subprocess.run(["cat"], stdin=os.pipe()[0], check=False)  # <- program


def python_command():
    subprocess.call([sys.executable, "-c", "import time; time.sleep(600)"])  # <- python_command


def shared_queue():
    multiprocessing.Queue().get()  # <- shared_queue


def python_child():
    resource_tracker.ensure_running()
    child = multiprocessing.get_context("fork").Process(target=in_child)
    child.start()
    child.join()


def in_child():
    queue.Queue().get()  # <- python_child


def loader():
    resource_tracker.ensure_running()
    dataloader.load(in_worker)


def loader_beside_a_monitor():
    multiprocessing.get_context("fork").Process(target=sleeps).start()
    loader()


def in_worker():
    held = threading.Lock()
    held.acquire()
    held.acquire()  # <- loader  # <- loader_beside_a_monitor


def sleeps():
    time.sleep(600)  # <- sleeps


def stopped():
    os.kill(os.getpid(), signal.SIGSTOP)  # <- stopped


def leaves():
    threading.Thread(target=threading.Event().wait).start()


def branch():
    dist.recv()  # <- branch


def loops():
    while True: sum(range(1000))  # <- loops  # fmt: skip  # noqa: E701


def in_cuda():
    """As a wait for the GPU does: it spins in native code, without the GIL."""
    hashlib.pbkdf2_hmac("sha256", b"", b"", 2**31 - 1)  # <- in_cuda


def downloads():
    ours, theirs = socket.socketpair()

    def send():
        while theirs.send(bytes(100)):
            time.sleep(0.01)

    threading.Thread(target=send, daemon=True).start()
    while ours.recv(100):  # <- downloads
        pass


def downloads_in_a_thread():
    ThreadPoolExecutor().submit(downloads).result()  # <- downloads_in_a_thread


def downloads_in_an_event_loop():
    ours, theirs = socket.socketpair()
    if not os.fork():
        while theirs.send(bytes(100)):
            time.sleep(0.01)

    async def read():
        reader, _writer = await asyncio.open_connection(sock=ours)
        await reader.read()

    asyncio.run(read())  # <- downloads_in_an_event_loop


def uploads_by_script():
    script = "while :; do head -c 500000 /dev/zero >/dev/null; sleep 0.2; done"
    subprocess.run(script, shell=True, check=False)  # <- uploads_by_script


def joins():
    thread = threading.Thread(target=silent_socket)
    thread.start()
    thread.join()  # <- joins


def waits_async():
    """As Gloo does: its worker waits with a timeout, and the caller on a bare futex."""

    def worker():
        Path("/proc/thread-self/comm").write_text("pt_gloo_runloop")
        threading.Event().wait(600)

    threading.Thread(target=worker, name="monitor").start()  # the real one is no Python thread
    work = threading.Lock()
    work.acquire()
    work.acquire()


def after_backward():
    def autograd():
        Path("/proc/thread-self/comm").write_text("pt_autograd_0")
        threading.Event().wait()

    threading.Thread(target=autograd).start()
    lock()


def deep(depth=400):
    return deep(depth - 1) if depth else lock()


if __name__ == "__main__":
    globals()[sys.argv[1]]()
