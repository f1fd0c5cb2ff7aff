"""A rank that goes wrong in the way that its argument names. Its line ends in `# <- NAME`."""

import fcntl
import multiprocessing
import os
import queue
import signal
import socket
import subprocess
import sys
import threading
import time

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
    subprocess.run(["cat"], stdin=os.pipe()[0], check=False)  # <- program


def python_child():
    child = multiprocessing.get_context("fork").Process(target=in_child)
    child.start()
    child.join()


def in_child():
    queue.Queue().get()  # <- python_child


def loader():
    dataloader.load(in_worker)


def in_worker():
    held = threading.Lock()
    held.acquire()
    held.acquire()  # <- loader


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


def downloads():
    ours, theirs = socket.socketpair()

    def send():
        while theirs.send(bytes(100)):
            time.sleep(0.01)

    threading.Thread(target=send, daemon=True).start()
    while ours.recv(100):  # <- downloads
        pass


def deep(depth=400):
    return deep(depth - 1) if depth else lock()


if __name__ == "__main__":
    globals()[sys.argv[1]]()
