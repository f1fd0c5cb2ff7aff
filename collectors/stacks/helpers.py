"""Which of a rank's children are at work for it: a data loader's workers, or a pool's."""

from collections.abc import Collection, Iterable

from gpuwhy.collectors.jobs.procfs import Stat, link, read, read_stat
from gpuwhy.collectors.stacks.table import ProcessTable
from gpuwhy.collectors.stacks.threads import Thread

_MOST_CHILDREN = 256
_LOADERS_NAME = "pt_data_worker"


class Helpers:
    """Of one rank. Another rank may be its child, and is none of them."""

    def __init__(self, procfs: str, pid: int, ranks: Collection[int]) -> None:
        self._procfs, self._pid, self._ranks = procfs, pid, ranks
        self._ticks: dict[int, int] | None = None
        self._has_loader = False  # one that has been seen at work

    def busiest(self, tasks: Iterable[int]) -> list[Stat]:
        """Those that work, or have since the last call; the likeliest first.

        `tasks` are the rank's threads that may have started them.
        """
        children = self._children(self._pid, tasks)
        children += [pid for child in children for pid in self._children(child, [child])]
        stats = (read_stat(self._procfs, pid) for pid in children[:_MOST_CHILDREN])
        living = [stat for stat in stats if stat and not stat.dead]
        before, self._ticks = self._ticks, {stat.pid: stat.own_ticks for stat in living}
        # A logger must not take the place of a loader's worker: at first, or between two epochs.
        if before is None or self._has_loader:
            living = [stat for stat in living if stat.name == _LOADERS_NAME]
        before = self._ticks if before is None else before
        used = {stat.pid: stat.own_ticks - before.get(stat.pid, 0) for stat in living}
        busy = [stat for stat in living if used[stat.pid] or not self._is_idle(stat)]
        if loaders := [stat for stat in busy if stat.name == _LOADERS_NAME]:
            busy, self._has_loader = loaders, True
        rank, table = read_stat(self._procfs, self._pid), ProcessTable(self._procfs)
        image = rank.image if rank else 0  # which a forked child shares
        busy.sort(key=lambda stat: (stat.image != image, -used[stat.pid]))
        return [stat for stat in busy if table.same_user(self._pid, stat.pid)]

    def _children(self, pid: int, tasks: Iterable[int]) -> list[int]:
        lists = (read(f"{self._procfs}/{pid}/task/{task}/children") or b"" for task in tasks)
        return [
            int(child) for one in lists for child in one.split() if int(child) not in self._ranks
        ]

    def _is_idle(self, stat: Stat) -> bool:
        """A worker waits for its next task on a pipe, or for the lock on one."""
        if stat.state != "S":
            return False
        call = Thread(f"{self._procfs}/{stat.pid}", stat.pid).call
        targets = [link(f"{call.task}/fd/{one}") or "" for one in call.descriptors()]
        waits = call.name == "futex" or any(target.startswith("pipe:") for target in targets)
        # One that has a program decode for it waits on a pipe as well.
        return waits and not (stat.name == _LOADERS_NAME and self._children(stat.pid, [stat.pid]))
