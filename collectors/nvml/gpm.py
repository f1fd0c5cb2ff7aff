"""GPU performance monitoring, from Hopper on: true averages between two samples."""

import ctypes
import math
import struct

from gpuwhy.collectors.nvml.binding import Device, function

GRAPHICS, SM, TENSOR, DRAM = 1, 2, 5, 10
PCIE_TRANSMIT, PCIE_RECEIVE = 20, 21
NVLINK_RECEIVE, NVLINK_TRANSMIT = 60, 61
_RATIOS = (GRAPHICS, SM, TENSOR, DRAM)  # in per cent
_USUAL = (SM, TENSOR, DRAM, PCIE_TRANSMIT, PCIE_RECEIVE)  # rates are in MiB a second
_NVLINK = (NVLINK_RECEIVE, NVLINK_TRANSMIT)
_MAX_RATE = 1e13

# nvmlGpmMetricsGet_t: version, count and two samples, then id, result, value and three names each.
_HEADER = struct.Struct("=IIQQ")
_METRIC = struct.Struct("=IId24x")
_ROOM = 1024  # the array's declared length grows with each release
_VERSION = 1


class Gpm:
    """Reads one GPU's activity and traffic from its performance monitor."""

    def __init__(
        self, device: Device, mig_instance: int | None = None, graphics: bool = True
    ) -> None:
        self._device, self._mig_instance, self._graphics = device, mig_instance, graphics
        self._samples: list[ctypes.c_void_p] = []
        self._request = ctypes.create_string_buffer(0)
        self._has_earlier = False
        self.warming_up = False  # supported, but two samples have yet to be taken
        self.values: dict[int, float] = {}  # ratios and bytes a second, by metric
        self.graphics_active: float | None = None

    def probe(self) -> None:
        if self._samples:
            return
        support = (ctypes.c_uint * 2)(_VERSION, 0)
        if function("nvmlGpmQueryDeviceSupport")(self._device.handle, support) or not support[1]:
            return
        for _ in range(2):
            sample = ctypes.c_void_p()
            if function("nvmlGpmSampleAlloc")(ctypes.byref(sample)):
                self.close()
                return
            self._samples.append(sample)
        self._request = ctypes.create_string_buffer(_HEADER.size + _ROOM * _METRIC.size)
        self.warming_up = True

    def sample(self, nvlink: bool) -> None:
        """NVML wants more than 100 ms between two calls."""
        if not self._samples:
            return
        self._samples.reverse()
        had_earlier = self._has_earlier
        handle, sample = self._device.handle, self._samples[1]
        if self._mig_instance is None:
            code = function("nvmlGpmSampleGet")(handle, sample)
        else:
            code = function("nvmlGpmMigSampleGet")(handle, self._mig_instance, sample)
        self._has_earlier = self._device.check(code)
        self.warming_up = self._has_earlier and not had_earlier
        knew_nothing = not self.values
        metrics = _USUAL + _NVLINK if nvlink else _USUAL
        self.values = self._compare(metrics) if self._has_earlier and had_earlier else {}
        if knew_nothing or not self.values:
            self.read_slow()

    def read_slow(self) -> None:
        """Working out this one metric costs NVML 2 ms, twenty times as much as all the others."""
        wanted = self._graphics and self.values
        self.graphics_active = self._compare((GRAPHICS,)).get(GRAPHICS) if wanted else None

    def close(self) -> None:
        while self._samples:
            function("nvmlGpmSampleFree")(self._samples.pop())

    def _compare(self, metrics: tuple[int, ...]) -> dict[int, float]:
        earlier, later = (sample.value for sample in self._samples)
        request = _HEADER.pack(_VERSION, len(metrics), earlier, later)
        request += b"".join([_METRIC.pack(metric, 0, 0) for metric in metrics])
        self._request.raw = request
        if function("nvmlGpmMetricsGet")(self._request):
            return {}
        reply = memoryview(self._request)[_HEADER.size : len(request)]
        values = {}
        for metric, failed, value in _METRIC.iter_unpack(reply):
            if failed or not math.isfinite(value) or value < 0:
                continue
            if metric in _RATIOS:
                values[metric] = min(value / 100, 1.0)
            elif value * 2**20 < _MAX_RATE:
                values[metric] = value * 2**20
        return values
