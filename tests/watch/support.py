"""Starts `gpuwhy watch` behind pipes or in a terminal, and finds its processes."""

import fcntl
import os
import re
import select
import struct
import subprocess
import termios
import time
from contextlib import suppress

import psutil

from tests.rig.node import until


def start(node, *command, **options):
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | options
    process = subprocess.Popen(
        [*node.watch, *command], env=node.env, start_new_session=True, **streams
    )
    node.children.append(process)
    return process


class Terminal:
    """A real shell with job control, as in tmux."""

    def __init__(self, node):
        self.master, slave = os.openpty()
        self.unread = b""
        self.resize(91)
        shell = subprocess.Popen(
            ["setsid", "--ctty", "bash", "--norc", "--noediting", "-i"],
            env=node.env | {"PS1": "$ ", "NO_COLOR": "1", "HISTFILE": ""},
            **dict.fromkeys(("stdin", "stdout", "stderr"), slave),
        )
        node.children.append(shell)
        os.close(slave)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        os.close(self.master)

    def resize(self, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", 30, columns, 0, 0))

    def type(self, keys):
        os.write(self.master, keys.encode())
        return self

    def expect(self, pattern):
        deadline = time.monotonic() + 30
        while not (found := re.search(pattern.encode(), self.unread)):
            ready = select.select([self.master], [], [], max(deadline - time.monotonic(), 0))[0]
            assert ready, f"no {pattern!r} in {self.unread!r}"
            self.unread += os.read(self.master, 4096)
        self.unread = self.unread[found.end() :]
        return found


def processes(watch):
    """All that it has started, and itself."""
    top = psutil.Process(watch.pid)
    return [top, *top.children(recursive=True)]


def running(some):
    found = []
    for one in some:
        with suppress(psutil.NoSuchProcess):
            found += [one] * (one.is_running() and one.status() != psutil.STATUS_ZOMBIE)
    return found


def send(some, number):
    """One by one, as systemd and Slurm do."""
    for one in some:
        with suppress(psutil.NoSuchProcess):
            one.send_signal(number)


def all_end(some):
    until("nothing is left running", lambda: not running(some), 30)


def words(data):
    return " ".join(data.decode(errors="replace").split())
