"""How a process that is not the agent's child has ended."""

import fcntl
import os
import struct
import weakref
from contextlib import suppress

from gpuwhy.collectors.jobs.processes import Process
from gpuwhy.collectors.jobs.procfs import read, read_stat
from gpuwhy.libc import pidfd_open

_PIDFD_GET_INFO, _PIDFD_INFO_EXIT = 0xC040FF0B, 8
_MASK_AND_STATUS = struct.Struct("=Q52xi")  # of struct pidfd_info
_STATUS_FIELD = 49  # of /proc/PID/stat, after the name


class ExitStatus:
    """A zombie shows it until its parent collects it. From Linux 6.15, a pidfd keeps it."""

    def __init__(self, procfs: str, process: Process, hold: bool) -> None:
        """`hold` is whether a descriptor can be spared."""
        self._procfs, self._process = procfs, process
        self._pidfd: int | None = None
        with suppress(OSError):
            # Under another /proc, the same number may be another process here.
            here = read_stat("/proc", process.pid) if hold else None
            if here and here.started == process.stat.started:
                self._pidfd = pidfd_open(process.pid)
                weakref.finalize(self, os.close, self._pidfd)

    def has_ended(self) -> bool:
        stat = read_stat(self._procfs, self._process.pid)
        return stat is None or stat.dead or stat.started != self._process.stat.started

    def read(self) -> int | None:
        """Of a process that has ended: its exit code, or minus its signal. None if unknown."""
        status = self._of_zombie()
        if status is None and self._pidfd is not None:
            with suppress(OSError):
                asked = _MASK_AND_STATUS.pack(_PIDFD_INFO_EXIT, 0)
                answer = fcntl.ioctl(self._pidfd, _PIDFD_GET_INFO, asked)
                mask, kept = _MASK_AND_STATUS.unpack(answer)
                status = kept if mask & _PIDFD_INFO_EXIT else None
        return None if status is None else os.waitstatus_to_exitcode(status)

    def _of_zombie(self) -> int | None:
        words = (read(f"{self._process.folder}/stat") or b"").rpartition(b") ")[2].split()
        same = len(words) > _STATUS_FIELD and int(words[19]) == self._process.stat.started
        # Without the privilege to read its environment, the status reads as 0.
        allowed = self._process.listed_variables is not None
        return int(words[_STATUS_FIELD]) if same and allowed else None
