"""The file systems that jobs use: how full each is, and whether it answers."""

import os
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

import psutil

from gpuwhy.collectors.jobs.procfs import is_file, link, numbers, read, read_descriptor_info
from gpuwhy.collectors.logs.pool import Pool
from gpuwhy.model.pressure import Mount
from gpuwhy.text import printable

MAX_DESCRIPTORS = 1024  # looked at, of one process
MAX_MOUNTS = 32  # of one job
_REMOTE = ("nfs", "lustre", "ceph", "cifs", "smb", "fuse", "gpfs", "beegfs", "wekafs", "9p")
_ROW = re.compile(r"^(\d+) \d+ (\S+) \S+ (\S+) .*? - (\S+) ", re.MULTILINE)
_ESCAPE = re.compile(r"\\([0-3][0-7]{2})")


def read_mounts(procfs: str, pid: int) -> dict[int, Mount]:
    """By id. This and the descriptors in /proc can be read while a mount is blocked."""
    table = os.fsdecode(read(f"{procfs}/{pid}/mountinfo", 4 << 20) or b"")
    return {
        int(number): Mount(
            device, kind, _ESCAPE.sub(lambda code: chr(int(code[1], 8)), path), path == "/dev/shm"
        )
        for number, device, path, kind in _ROW.findall(table)
    }


class JobMounts:
    """The mounts that one job has been seen to use. A checkpoint's file is open only briefly."""

    def __init__(self, procfs: str) -> None:
        self._procfs = procfs
        self._known: dict[int, Mount | None] = {}

    def in_use(self, pids: Sequence[int], waiting: bool) -> list[Mount]:
        """A job that is `waiting` for storage may be stuck opening a file on any remote mount."""
        written: dict[int, bool] = {}
        for pid in pids:
            folder = f"{self._procfs}/{pid}"
            for descriptor in numbers(f"{folder}/fd")[:MAX_DESCRIPTORS]:
                if is_file(link(f"{folder}/fd/{descriptor}") or ""):
                    info = read_descriptor_info(f"{folder}/fdinfo/{descriptor}")
                    if info and info.mount is not None:
                        written[info.mount] = written.get(info.mount, False) or info.writable
        unknown = written.keys() - self._known.keys() if len(self._known) < MAX_MOUNTS else ()
        table = read_mounts(self._procfs, pids[0]) if unknown or waiting else {}
        self._known |= {number: table.get(number) for number in unknown if table}
        for number, writable in written.items():
            if writable and (mount := self._known.get(number)):
                self._known[number] = replace(mount, written=True)
        remote = [one for one in table.values() if waiting and one.kind.startswith(_REMOTE)]
        used = sorted(filter(None, self._known.values()), key=lambda mount: not mount.written)
        by_device: dict[str, Mount] = {}
        for mount in (*used, *remote):
            by_device.setdefault(mount.device, mount)
        return list(by_device.values())[:MAX_MOUNTS]


class MountProbe:
    """Asks each file system for its size, in a thread that a blocked one may keep."""

    def __init__(self, interval: float) -> None:
        self._interval = interval
        self._pool: Pool[str, tuple[int, int]] = Pool("mounts", interval, lambda device: device)
        self._sizes: dict[str, tuple[int, int] | Exception] = {}

    def ask(self, paths: Mapping[str, str], now: float) -> None:
        """`paths` lead to the file systems, by device."""
        deadline = time.monotonic() + self._interval
        self._sizes = self._pool.run(lambda device: _size(paths[device]), paths, now, deadline)

    def described(self, mount: Mount, now: float) -> Mount:
        size = self._sizes.get(mount.device)
        free, total = size if isinstance(size, tuple) and size[1] else (None, None)
        return replace(
            mount,
            kind=printable(mount.kind.partition(".")[0], 20),  # a FUSE subtype is its user's text
            path=printable(mount.path),
            blocked=mount.device in self._pool.blocked(now),
            free_bytes=free,
            total_bytes=total,
        )

    def close(self) -> None:
        self._pool.close()


def _size(path: str) -> tuple[int, int]:
    usage = psutil.disk_usage(path)
    return usage.free, usage.total
