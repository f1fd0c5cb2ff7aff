"""Which process is on which GPU, carried over the polls in which the driver cannot say."""

from collections.abc import Sequence

from gpuwhy.model.gpus import Gpu, GpuProcess

_Listing = dict[str, tuple[int, tuple[GpuProcess, ...] | None]]  # the index and list, by UUID


class Placement:
    """The memory that each process holds on each GPU."""

    def __init__(self) -> None:
        self.memory: dict[int, dict[int, int | None]] = {}  # by PID, then by GPU index
        self._listing: _Listing = {}
        self._last_known: dict[str, tuple[int, set[int]]] = {}
        self._listed: set[int] = set()

    def update(self, gpus: Sequence[Gpu]) -> bool:
        """Whether anything changed."""
        listing = {gpu.card.uuid: (gpu.card.index, gpu.processes) for gpu in gpus}
        if listing == self._listing:
            return False
        self._listing, self.memory = listing, {}
        known = {}
        for uuid, (index, processes) in listing.items():
            if processes is not None:
                known[uuid] = index, {process.pid for process in processes}
                for process in processes:
                    held = self.memory.setdefault(process.pid, {})
                    # Under MIG, a process is listed once for each instance that it uses.
                    earlier = held.get(index)
                    held[index] = (
                        earlier + (process.memory_bytes or 0) if earlier else process.memory_bytes
                    )
        self._listed = set(self.memory)
        for uuid, (index, pids) in self._last_known.items():
            if uuid not in known and pids:
                current = listing[uuid][0] if uuid in listing else index
                known[uuid] = current, pids
                for pid in pids:
                    self.memory.setdefault(pid, {}).setdefault(current, None)
        self._last_known = known
        return True

    def is_remembered(self, pid: int) -> bool:
        """It was on a GPU whose processes can no longer be listed, and is on no other."""
        return pid not in self._listed

    def forget(self, pid: int) -> None:
        """The process has ended, so whatever has its PID next is not on a GPU for that."""
        if self.is_remembered(pid):
            del self.memory[pid]
            for _, pids in self._last_known.values():
                pids.discard(pid)
