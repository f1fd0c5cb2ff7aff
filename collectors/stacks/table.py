"""The node's processes: who descends from whom, and who has what open."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property

from gpuwhy.collectors.jobs.procfs import (
    MAX_DESCRIPTORS,
    Stat,
    field,
    link,
    numbers,
    read,
    read_stat,
)

MOST_LINKS = 30_000  # read in one search of the node: about a tenth of a second
_KERNEL_THREADS = 2  # their parent


class ProcessTable:
    """For one sample. Each part is read when it is first needed, and once."""

    def __init__(self, procfs: str) -> None:
        self.procfs = procfs
        self._open: dict[int, dict[str, list[int]]] = {}

    @cached_property
    def stats(self) -> dict[int, Stat]:
        """The youngest first."""
        stats = filter(None, (read_stat(self.procfs, pid) for pid in numbers(self.procfs)))
        by_age = sorted(stats, key=lambda stat: (stat.started, stat.pid), reverse=True)
        return {stat.pid: stat for stat in by_age if not stat.dead}

    def children(self, pid: int) -> list[int]:
        """The youngest first."""
        return self._children.get(pid, [])

    def descendants(self, pid: int) -> list[int]:
        found = list(self.children(pid))
        for child in found:
            found += (one for one in self.children(child) if one != pid)
        return found

    def ancestors(self, pid: int) -> list[int]:
        """The parent first."""
        found: list[int] = []
        while (stat := self.stats.get(pid)) and (pid := stat.parent) not in found:
            found.append(pid)
        return found

    def same_user(self, pid: int, other: int) -> bool:
        return self._user(pid) == self._user(other) != ()

    def may_see(self, viewer: int, pid: int) -> bool:
        """Whether the system would show the process to the user of `viewer`.

        Root in one container is not root in another.
        """
        spaces = {link(f"{self.procfs}/{one}/ns/pid") for one in (viewer, pid)}
        return self.same_user(viewer, pid) and (len(spaces) == 1 or viewer in self.ancestors(pid))

    def descriptors(self, pid: int) -> dict[str, list[int]]:
        """By what their links say."""
        if pid not in self._open:
            self._open[pid], folder = defaultdict(list), f"{self.procfs}/{pid}/fd"
            for descriptor in numbers(folder)[:MAX_DESCRIPTORS]:
                self._open[pid][link(f"{folder}/{descriptor}") or ""].append(descriptor)
        return self._open[pid]

    def holders(self, targets: Collection[str], pids: Iterable[int]) -> Iterator[tuple[int, int]]:
        """Each of `pids` that has one of `targets` open, with the descriptor."""
        links = 0
        for pid in pids:
            held = self.descriptors(pid)
            yield from ((pid, one) for target in targets for one in held.get(target, ()))
            if (links := links + len(held) + 1) > MOST_LINKS:
                return

    def nearest_first(self, pid: int) -> list[int]:
        """Every process: its ancestors, its user's, and then the others."""
        ancestors, owner = self.ancestors(pid), self._owners.get(pid)
        return sorted(self._owners, key=lambda p: (p not in ancestors, self._owners[p] != owner))

    @cached_property
    def _children(self) -> dict[int, list[int]]:
        children = defaultdict(list)
        for stat in self.stats.values():
            children[stat.parent].append(stat.pid)
        return children

    @cached_property
    def _owners(self) -> dict[int, int | None]:
        # In a container's /proc, 2 is a process like any other, and has memory.
        programs = (s for s in self.stats.values() if s.parent != _KERNEL_THREADS or s.image)
        return {stat.pid: _owner(f"{self.procfs}/{stat.pid}") for stat in programs}

    def _user(self, pid: int) -> tuple[object, ...]:
        """A process that hides its memory, as a key agent does, has files that are root's."""
        status = f"{self.procfs}/{pid}/status"
        ids = field(read(status), b"Uid")
        return (*ids, _owner(status)) if ids else ()


def _owner(path: str) -> int | None:
    try:
        return os.stat(path).st_uid
    except OSError:
        return None
