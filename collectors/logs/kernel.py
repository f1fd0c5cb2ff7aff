"""Follows the kernel log: the /dev/kmsg device, or a text file such as /var/log/kern.log."""

import errno
import glob
import os
import stat
from pathlib import Path

from gpuwhy.collectors.logs.kmsg import Ring, RingPosition
from gpuwhy.collectors.logs.lazy import LazySource
from gpuwhy.collectors.logs.positions import Positions
from gpuwhy.collectors.logs.store import Store
from gpuwhy.collectors.logs.tail import Tail
from gpuwhy.collectors.protocol import Context, Poll
from gpuwhy.model.snapshot import Unchecked
from gpuwhy.text import printable

_TEXT_REMEDY = "run the agent as root or in the group that may read it, often adm"


class KernelCollector(LazySource[Ring | Tail]):
    """With no `state_dir`, it keeps no state."""

    def __init__(self, path: str, interval: float, state_dir: Path | None = None) -> None:
        super().__init__()
        self._path, self._state_dir, self._interval = path, state_dir, interval

    def poll(self, context: Context) -> Poll:
        now = context.now
        reader = self._started(now)
        if isinstance(reader, Ring):
            return reader.poll(now)
        poll = reader.poll(now, ())
        subject = f"the kernel log {printable(self._path)}"
        unchecked = tuple(Unchecked(subject, _with_remedy(one.reason)) for one in poll.unchecked)
        return Poll({}, poll.events, poll.problem, unchecked, poll.dropped)

    def _start(self, now: float) -> Ring | Tail:
        folder, interval = self._state_dir, self._interval
        if _is_device(self._path):
            return Ring(self._path, Store(folder, "kmsg.json", RingPosition, interval), interval)
        store = Store(folder, "kernel-log.json", Positions, interval)
        return Tail([glob.escape(self._path)], (), store, interval, now, kernel=True)


def _is_device(path: str) -> bool:
    try:
        return stat.S_ISCHR(os.stat(path).st_mode)
    except OSError:
        return os.path.basename(path) == "kmsg"


def _with_remedy(reason: str) -> str:
    return f"no permission: {_TEXT_REMEDY}" if reason == os.strerror(errno.EACCES) else reason
