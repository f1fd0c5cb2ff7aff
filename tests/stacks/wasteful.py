"""A training loop with no PyTorch, whose GPU is the test's stand-in."""

import os
import time


def log_statistics():
    end = time.monotonic() + 0.06
    any(map(end.__lt__, iter(time.monotonic, None)))  # \033[2J the wasteful line


def train():
    with open(f"{os.environ['FOLDER']}/ready", "w"):
        pass
    while True:
        log_statistics()
        time.sleep(0.01)


train()
