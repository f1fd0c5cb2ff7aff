"""One process of a job: whether it has loaded PyTorch, and its recorders once it has made them."""

import os
import re
from contextlib import suppress

from gpuwhy.collectors.jobs.procfs import read_stat
from gpuwhy.collectors.torch.history import History
from gpuwhy.collectors.torch.layouts import known_layouts, released_layout
from gpuwhy.collectors.torch.libraries import (
    CPU_LIBRARY,
    CUDA_LIBRARY,
    Library,
    Symbols,
    Variable,
    loaded_libraries,
    read_version,
)
from gpuwhy.collectors.torch.locations import Locations
from gpuwhy.collectors.torch.memory import Garbled, Gone, Memory, require
from gpuwhy.collectors.torch.recorder import Recorder
from gpuwhy.model.collectives import Backend, Unrecorded

_LONGEST_BACKOFF = 60.0  # seconds
_BACKOFF = 0.25  # of the time for which it has been searched


class Torch:
    """PyTorch in one process. `update` raises Gone."""

    def __init__(
        self, memory: Memory, version: str, addresses: dict[Variable, int], backends: list[Backend]
    ) -> None:
        self.version = "".join(re.findall(r"^\d+\.\d+", version))
        self.backward_passes: int | None = None
        self.unrecorded: Unrecorded = ""
        self.histories: dict[Backend, History] = {}
        self._memory, self._addresses, self._backends = memory, addresses, backends
        self._layout, self._locations = released_layout(version), Locations(memory)

    def update(self, budget: int, now: float, wall_time: float) -> None:
        self._memory.renew()
        self.backward_passes = None
        with suppress(Garbled, KeyError):
            count = self._memory.word(self._addresses["backward_passes"])
            self.backward_passes = count if count < 1 << 53 else None
        reasons = [self._follow(backend, budget, now, wall_time) for backend in self._backends]
        self.unrecorded = next(filter(None, reasons), "")

    def _follow(self, backend: Backend, budget: int, now: float, wall_time: float) -> Unrecorded:
        for _ in range(2):  # the job may have been in the middle of a change
            with suppress(Garbled):
                if backend not in self.histories:
                    require(backend in self._addresses)
                    if not (address := self._memory.word(self._addresses[backend])):
                        return ""  # it has made no process group yet
                    if self._memory.read(address, 1) == b"\0":
                        return "ring_off"
                    recorder = self._recorder(backend, address)
                    if not recorder.ids:
                        return ""  # the check is complete only with an entry
                    self.histories[backend] = History(recorder, self._locations)
                self.histories[backend].update(budget, now, wall_time)
                return "blocking_wait" if self.histories[backend].waits_block else ""
        return "torn" if backend in self.histories else "unknown_layout"

    def _recorder(self, backend: Backend, address: int) -> Recorder:
        for layout in [self._layout] if self._layout else known_layouts():
            with suppress(Garbled):
                recorder = Recorder(self._memory, address, backend, layout)
                recorder.check(strictly=self._layout is None)
                return recorder
        raise Garbled


class Process:
    """Searched for PyTorch less and less often, so that one without it costs next to nothing."""

    def __init__(self, procfs: str, pid: int, now: float) -> None:
        self.pid, self._procfs, self._folder = pid, procfs, f"{procfs}/{pid}"
        self.torch: Torch | None = None
        self.refused = False  # its memory may not be read
        self._started = self._start_time()
        self._descriptor: int | None = None
        self._libraries: set[bytes] = set()
        self._since = self._due = now

    def update(self, symbols: Symbols, budget: int, now: float, wall_time: float) -> None:
        try:
            if CUDA_LIBRARY not in self._libraries and now >= self._due:
                # A search may have come between the loading of one library and the next.
                backoff = _LONGEST_BACKOFF if self.torch else _BACKOFF * (now - self._since)
                self._due = now + min(backoff, _LONGEST_BACKOFF)
                self._search(symbols)
            if self.torch:
                self.torch.update(budget, now, wall_time)
        except Gone:
            self.close()
            self._since = self._due = now

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
        self.torch, self._descriptor, self._libraries = None, None, set()

    def _search(self, symbols: Symbols) -> None:
        folder, self.refused = self._folder, False
        try:
            libraries = loaded_libraries(folder)
            if CPU_LIBRARY in libraries and libraries.keys() != self._libraries:
                self.close()
                self._descriptor = os.open(f"{folder}/mem", os.O_RDONLY)
                if self._start_time() != self._started:
                    raise Gone  # the PID has passed to another process, maybe another user's
                self._attach(Memory.of(self._descriptor), libraries, symbols)
        except OSError as error:
            self.refused = isinstance(error, PermissionError)

    def _attach(self, memory: Memory, libraries: dict[bytes, Library], symbols: Symbols) -> None:
        addresses: dict[Variable, int] = {}
        for library in libraries.values():
            addresses |= symbols.addresses(self._folder, library, memory)
        backends: list[Backend] = ["nccl", "gloo"] if CUDA_LIBRARY in libraries else ["gloo"]
        version = read_version(self._folder, libraries[CPU_LIBRARY])
        self.torch, self._libraries = Torch(memory, version, addresses, backends), set(libraries)

    def _start_time(self) -> int | None:
        stat = read_stat(self._procfs, self.pid)
        return stat.started if stat else None
