"""How a process that is not the agent's child has ended, and whether its parent expected that."""

import fcntl
import os
import struct
import weakref
from collections.abc import Container
from contextlib import suppress
from signal import SIGKILL, SIGTERM

from gpuwhy.collectors.jobs.connector import Connector, Notice
from gpuwhy.collectors.jobs.environment import integer
from gpuwhy.collectors.jobs.identity import Identity
from gpuwhy.collectors.jobs.processes import Process
from gpuwhy.collectors.jobs.procfs import read, read_stat
from gpuwhy.libc import pidfd_open

_PIDFD_GET_INFO, _PIDFD_INFO_EXIT = 0xC040FF0B, 8
_MASK_AND_STATUS = struct.Struct("=Q52xi")  # of struct pidfd_info
_STARTED, _MEMORY, _STATUS = 19, 20, 49  # fields of /proc/PID/stat, after the name
_ANY_FAILURE = frozenset({*range(-64, 256), None}) - {0}


class ExitStatus:
    """/proc shows it until the parent reaps the process. Only the proc connector keeps it longer,
    or from Linux 6.15 a pidfd, which works in a container too.
    """

    def __init__(
        self, procfs: str, process: Process, connector: Connector | None, hold: bool
    ) -> None:
        """`hold` is whether a descriptor can be spared."""
        self._procfs, self._process, self._connector = procfs, process, connector
        self._pidfd: int | None = None
        self._notice = Notice()
        self._shown: int | None = None  # by /proc
        # Without the privilege to read its environment, /proc gives the status as 0.
        self._allowed = process.listed_variables is not None
        # Under another /proc, the same number may be another process here.
        here = read_stat("/proc", process.pid) if hold else None
        if here and here.started == process.stat.started:
            self._notice = connector.watch(process.pid) if connector else self._notice
            with suppress(OSError):
                self._pidfd = pidfd_open(process.pid)
                weakref.finalize(self, os.close, self._pidfd)

    def has_ended(self) -> bool:
        """A process can take seconds to free its GPU, and its status is noted meanwhile."""
        words = (read(f"{self._process.folder}/stat") or b"").rpartition(b") ")[2].split()
        same = len(words) > _STATUS and int(words[_STARTED]) == self._process.stat.started
        stat = read_stat(self._procfs, self._process.pid)
        if same and self._allowed and words[_MEMORY] == b"0":  # it is exiting
            self._shown = int(words[_STATUS])
        return stat is None or stat.dead or stat.started != self._process.stat.started

    def read(self) -> int | None:
        """Once `has_ended`: its exit code, or minus its signal. None if unknown."""
        if self._connector:
            self._connector.receive()
        known = (self._of_pidfd(), self._notice.status, self._shown)
        return next((os.waitstatus_to_exitcode(one) for one in known if one is not None), None)

    def _of_pidfd(self) -> int | None:
        if self._pidfd is not None:
            with suppress(OSError):
                asked = _MASK_AND_STATUS.pack(_PIDFD_INFO_EXIT, 0)
                answer = fcntl.ioctl(self._pidfd, _PIDFD_GET_INFO, asked)
                mask, status = _MASK_AND_STATUS.unpack(answer)
                return int(status) if mask & _PIDFD_INFO_EXIT else None
        return None


def supervisor_of(process: Process, identity: Identity) -> tuple[int, Container[int | None]] | None:
    """Its PID, and the workers' statuses that are no death for as long as it does well itself."""
    restarts = integer(process.env, "TORCHELASTIC_RESTART_COUNT") or 0
    if restarts < (integer(process.env, "TORCHELASTIC_MAX_RESTARTS") or 0):
        return identity.top.parent, _ANY_FAILURE
    if process.is_ray_worker:
        return process.stat.parent, (-SIGTERM, -SIGKILL)
    if identity.head is not None or identity.launcher == "pool":  # they end by `terminate()`
        return identity.head or process.stat.parent, (-SIGTERM,)
    return None
