"""The compute processes on one GPU."""

import ctypes
import struct

from gpuwhy.collectors.nvml.binding import INSUFFICIENT_SIZE, Device, function
from gpuwhy.model.gpus import GpuProcess

# nvmlProcessInfo_t: pid and memory. Early r535 drivers fill a longer one under the same name.
_LAYOUTS = (struct.Struct("=I4xQ8x"), struct.Struct("=I4xQ16x"))
_MAX_PID = 2**22
_UNKNOWN_MEMORY = 2**64 - 1
_COMPUTE, _MPS = (
    tuple(f"nvmlDeviceGet{kind}RunningProcesses_v{version}" for version in (3, 2))
    for kind in ("Compute", "MPSCompute")
)


class Processes:
    """Lists one GPU's compute processes."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._count = ctypes.c_uint()
        self._count_pointer = ctypes.byref(self._count)
        self._reserve(16)
        self._ask_mps = True
        self._entries: list[tuple[int, int]] = []
        self._processes: tuple[GpuProcess, ...] = ()

    def probe(self) -> None:
        """MPS clients are listed apart, and asked for at every read only while there are some."""
        self._ask_mps = True

    def read(self) -> tuple[GpuProcess, ...] | None:
        entries = self._list(_COMPUTE)
        if entries is None:
            return None
        if self._ask_mps:
            clients = self._list(_MPS) or []
            self._ask_mps = bool(clients)
            entries += clients
        if entries != self._entries:
            self._entries = entries
            self._processes = tuple(
                GpuProcess(pid, None if memory == _UNKNOWN_MEMORY else memory)
                for pid, memory in sorted(dict(entries).items())
            )
        return self._processes

    def _reserve(self, room: int) -> None:
        self._room = room
        self._buffer = ctypes.create_string_buffer(room * _LAYOUTS[-1].size)

    def _list(self, names: tuple[str, ...]) -> list[tuple[int, int]] | None:
        for _ in range(3):  # more may start between two calls
            self._count.value = self._room
            code = function(*names)(self._device.handle, self._count_pointer, self._buffer)
            if code != INSUFFICIENT_SIZE:
                break
            self._reserve(2 * max(self._room, self._count.value))
        if not self._device.check(code):
            return None
        readable = []
        for layout in _LAYOUTS:
            filled = memoryview(self._buffer)[: self._count.value * layout.size]
            entries = [entry for entry in layout.iter_unpack(filled) if 0 < entry[0] <= _MAX_PID]
            if len(entries) == self._count.value:
                return entries
            readable.append(entries)
        return readable[0]
