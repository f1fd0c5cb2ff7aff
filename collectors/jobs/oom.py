"""How many processes an out-of-memory killer has ended in a job's cgroups.

The count is evidence, not proof: other processes may share the cgroup or its parent.
"""

import re
from pathlib import PurePosixPath

from gpuwhy.collectors.jobs.containers import CGROUP_BYTES
from gpuwhy.collectors.jobs.processes import Process
from gpuwhy.collectors.jobs.procfs import read

_MAX_LEVELS = 5  # from a Slurm task up to its job, and one more
_V1_GROUP = re.compile(r"^\d+:memory:/(.*)", re.MULTILINE)
_V2_GROUP = re.compile(r"^0::/(.*)", re.MULTILINE)
_KILLS = re.compile(rb"^oom_kill (\d+)", re.MULTILINE)


class OomCounter:
    """The rise of `oom_kill` since a job was first seen.

    A cgroup is removed moments after its last process. In cgroup v2 its parents keep its count,
    so what the nearest one gained since the last reading stands in for it.
    """

    def __init__(self, sysfs: str) -> None:
        self.kills = 0
        self._root = PurePosixPath(sysfs, "fs/cgroup")
        self._chains: set[tuple[PurePosixPath, ...]] = set()  # each a cgroup's file and those above
        self._counts: dict[PurePosixPath, int] = {}

    def add(self, process: Process) -> None:
        chain = self._files(process)
        self._chains.add(chain)
        self._counts |= _read_counts({*chain} - self._counts.keys())

    def update(self) -> None:
        before = self._counts
        counts = self._counts = _read_counts(set(before))
        nearest = {next((f for f in chain if f in counts), None) for chain in self._chains}
        folders = {file.parent: file for file in nearest if file}
        for folder, file in folders.items():
            if file.name != "memory.events" or folders.keys().isdisjoint(folder.parents):
                self.kills += max(0, counts[file] - before[file])
        self._chains = {chain for chain in self._chains if chain and chain[0] in counts}

    def _files(self, process: Process) -> tuple[PurePosixPath, ...]:
        text = (read(f"{process.folder}/cgroup", CGROUP_BYTES) or b"").decode(errors="replace")
        found = _V1_GROUP.search(text) or _V2_GROUP.search(text)
        # From inside a cgroup namespace, the path of another group leads nowhere.
        if not found or ".." in (group := PurePosixPath(found[1].lstrip("/"))).parts:
            return ()
        if found.re is _V1_GROUP:
            return (self._root / "memory" / group / "memory.oom_control",)
        levels = (group, *group.parents)[:_MAX_LEVELS]
        files = (self._root / level / "memory.events" for level in levels)
        # A group without the memory controller has no file, and counts in its parent's.
        return tuple(file for file in files if read(str(file)) is not None)


def _read_counts(files: set[PurePosixPath]) -> dict[PurePosixPath, int]:
    found = ((file, _KILLS.search(read(str(file)) or b"")) for file in files)
    return {file: int(match[1]) for file, match in found if match}
