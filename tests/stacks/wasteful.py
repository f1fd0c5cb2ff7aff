"""A training loop with no PyTorch, whose GPU is the test's stand-in."""

import os
import queue
import sys
import threading
import time


def log_statistics():
    end = time.monotonic() + 0.06
    any(map(end.__lt__, iter(time.monotonic, None)))  # \033[2J the wasteful line


def prefetch(batches):
    while True:
        log_statistics()
        batches.put(None)


def train(case):
    batches = queue.Queue(4)
    if case == "prefetches":
        threading.Thread(target=prefetch, args=(batches,)).start()
    with open(f"{os.environ['FOLDER']}/ready", "w"):
        pass
    while True:
        batches.get() if case == "prefetches" else log_statistics()


train(sys.argv[1])
