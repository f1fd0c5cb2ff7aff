"""The processes of a watched command, and how they are ended. No other process is signalled.

They are known by descent, not by group or session: torchrun gives each rank a session of its own,
and the command shares its group with whatever started `watch`.
"""

import os
import signal
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

from gpuwhy.collectors.jobs.procfs import Stat, numbers, read_stat

_LOOK_SECONDS = 0.1
DYING_SECONDS = 10  # after SIGKILL; a process that frees much memory takes some


class ProcessTree:
    """The command, the ranks that were seen below it, and all that descends from those."""

    def __init__(self, command: int) -> None:
        self._started: dict[int, int] = {}  # by PID, since a PID may be given out again
        if stat := read_stat("/proc", command):
            self._started[command] = stat.started

    def __contains__(self, pid: int) -> bool:
        return self._is_known(read_stat("/proc", pid))

    def remember(self, pids: Iterable[int]) -> None:
        """Those that are the command's, as a rank that outlives its launcher loses its descent."""
        for pid in pids:
            stat = ancestor = read_stat("/proc", pid)
            while ancestor and not self._is_known(ancestor):
                ancestor = read_stat("/proc", ancestor.parent)
            if stat and ancestor:
                self._started[pid] = stat.started

    def end(self, grace: float) -> list[int]:
        """SIGTERM, and SIGKILL after `grace` seconds. Returns those that have outlived both."""
        living = self._living()
        self._signal(living, signal.SIGTERM)
        self._signal(living, signal.SIGCONT)  # a stopped process handles no signal
        deadline = time.monotonic() + grace
        while self._living() and time.monotonic() < deadline:
            time.sleep(_LOOK_SECONDS)
        # All are stopped first, or one that forks as it is killed would leave an unknown orphan.
        stopped: set[int] = set()
        deadline = time.monotonic() + DYING_SECONDS
        while (new := set(self._living()) - stopped) and time.monotonic() < deadline:
            stopped |= new
            if not self._signal(new, signal.SIGSTOP):
                break
        deadline = time.monotonic() + DYING_SECONDS
        while self._signal(self._living(), signal.SIGKILL) and time.monotonic() < deadline:
            time.sleep(_LOOK_SECONDS)
        return self._living()

    def _is_known(self, stat: Stat | None) -> bool:
        return bool(stat and self._started.get(stat.pid) == stat.started)

    def _living(self) -> list[int]:
        """Parents first, so that no script goes on to its next line, and no launcher restarts."""
        every = list(filter(None, (read_stat("/proc", pid) for pid in numbers("/proc"))))
        children = defaultdict(list)
        for stat in every:
            children[stat.parent].append(stat)
        known = {stat.pid: stat for stat in every if self._is_known(stat)}
        tree = [stat for stat in known.values() if stat.parent not in known]
        for stat in tree:  # which grows
            tree += (child for child in children[stat.pid] if child not in tree)
        self._started.update((stat.pid, stat.started) for stat in tree)
        return [stat.pid for stat in tree if not stat.dead]

    def _signal(self, pids: Iterable[int], number: int) -> bool:
        """Returns whether any got it. One that has become another user's, by sudo, does not."""
        sent = False
        for pid in pids:
            with suppress(OSError):
                if pid in self:
                    os.kill(pid, number)
                    sent = True
        return sent
