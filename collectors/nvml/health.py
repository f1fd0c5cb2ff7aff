"""The slow tier's readings of memory, fabric, fan and the PCIe link."""

import ctypes
import struct

from gpuwhy.collectors.nvml.binding import NO_PERMISSION, OK, Device, function
from gpuwhy.collectors.nvml.card import VGPU_GUEST
from gpuwhy.collectors.nvml.fields import Fields
from gpuwhy.model.gpus import RECOVERY_ACTIONS, FabricState, Health, Link

_FIELDS = (3, 4, 5, 6, 29, 30, 31, 94, 142, 143, 144, 145, 230)
# nvmlGpuFabricInfo_t: a UUID, the status, a clique and the state. Its successor adds a version
# before them, and the health mask after.
_FABRIC = struct.Struct("=16xI4xB")
_FABRIC_V2 = struct.pack("=I32x", 0x02000024)
_FABRIC_STATES: dict[int, FabricState] = {1: "not_started", 2: "in_progress", 3: "ready"}
_HEALTH_MASK = struct.Struct("=32xI")
# Two bits each, from the lowest: 0 is unsupported, 1 is true and 2 is false.
_FABRIC_FAULTS = (
    "degraded_bandwidth",
    "route_recovery",
    "unhealthy_route",
    "access_timeout_recovery",
)
# Bits 8 to 11: 0 is unsupported, 1 is none, and the rest are kinds of wrong configuration.
_WRONG_CONFIGURATIONS = {
    2: "wrong_system_guid",
    3: "wrong_chassis_serial",
    4: "no_partition",
    5: "too_few_nvlinks",
    6: "incompatible_gpu_firmware",
    7: "invalid_location",
    8: "invalid_gpu_state",
}
# By their first bit. In these two, 1 is good and 2 is the fault.
_FABRIC_LACKS = {12: "no_partition", 14: "fabric_manager_disconnected"}
# nvmlEccSramErrorStatus_v1_t: its version, eleven counts, and whether the threshold is exceeded.
_SRAM = struct.Struct("=I92xI4x")
_SRAM_V1 = 0x01000068
_UNREPAIRABLE = struct.Struct("=II")
_UNREPAIRABLE_V1 = 0x01000008


class HealthReader:
    """Reads one GPU's `Health`."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._fields = Fields(device, [(field, 0) for field in _FIELDS])
        self._ask_fan = True
        self._has_fan = False
        self._vgpu_guest = device.number("VirtualizationMode") == VGPU_GUEST
        self._sram_threshold_exceeded: bool | None = None
        self._unrepairable_memory: bool | None = None
        self.sram_refused = False

    def probe(self) -> None:
        """Also reads the flags of the card's whole life, which seldom change."""
        self._fields.probe()
        self._ask_fan = True
        self._sram_threshold_exceeded = self._read_sram_threshold()
        self._unrepairable_memory = self._read_unrepairable_memory()

    def read(
        self,
        links: tuple[Link, ...],
        thermal_share: float | None,
        margin_celsius: float | None,
        memory_reserved_bytes: int | None,
        joules_since_reset: int | None,
    ) -> Health:
        device = self._device
        field = {field: value for (field, _), value in self._fields.read().items()}.get
        fabric, health_mask = self._fabric()
        return Health(
            links=links,
            fabric=fabric,
            thermal_share=thermal_share,
            margin_celsius=margin_celsius,
            fan_ratio=self._fan(),
            pcie_generation=device.number("CurrPcieLinkGeneration"),
            pcie_width=device.number("CurrPcieLinkWidth"),
            pcie_replays=field(94),
            ecc_corrected_volatile=field(3),
            ecc_uncorrected_volatile=field(4),
            ecc_corrected_aggregate=field(5),
            ecc_uncorrected_aggregate=field(6),
            remapped_rows_correctable=field(142),
            remapped_rows_uncorrectable=field(143),
            remap_pending=_flag(field(144)),
            remap_failed=_flag(field(145)),
            retired_pages_single_bit=field(29),
            retired_pages_double_bit=field(30),
            retirement_pending=_flag(field(31)),
            memory_reserved_bytes=memory_reserved_bytes,
            encoder_utilization=self._codec("EncoderUtilization"),
            decoder_utilization=self._codec("DecoderUtilization"),
            vgpu_licensed=self._licensed() if self._vgpu_guest else None,
            recovery=_recovery(field(230)),
            fabric_faults=_fabric_faults(health_mask),
            joules_since_reset=joules_since_reset,
            sram_threshold_exceeded=self._sram_threshold_exceeded,
            unrepairable_memory=self._unrepairable_memory,
        )

    def _read_sram_threshold(self) -> bool | None:
        status = ctypes.create_string_buffer(_SRAM.pack(_SRAM_V1, 0))
        code = function("nvmlDeviceGetSramEccErrorStatus")(self._device.handle, status)
        self.sram_refused = code == NO_PERMISSION
        return bool(_SRAM.unpack_from(status)[1]) if code == OK else None

    def _read_unrepairable_memory(self) -> bool | None:
        """pynvml and DCGM put a version before the flag. The latest nvml.h has the flag alone."""
        status = ctypes.create_string_buffer(_UNREPAIRABLE.pack(_UNREPAIRABLE_V1, 0))
        if function("nvmlDeviceGetUnrepairableMemoryFlag_v1")(self._device.handle, status) != OK:
            return None
        first, second = _UNREPAIRABLE.unpack_from(status)
        return bool(second if first == _UNREPAIRABLE_V1 else first)

    def _fan(self) -> float | None:
        """A card without a fan takes 0.6 ms to say so."""
        percent = self._device.number("FanSpeed") if self._ask_fan else None
        self._ask_fan = self._has_fan = self._has_fan or percent is not None
        return ratio(percent)

    def _codec(self, name: str) -> float | None:
        percent_and_period = self._device.get(name)
        return ratio(percent_and_period[0]) if percent_and_period else None

    def _licensed(self) -> bool | None:
        licensing = self._device.get("GridLicensableFeatures")
        if licensing is None or not licensing.isGridLicenseSupported:
            return None
        features = licensing.gridLicensableFeatures[: licensing.licensableFeaturesCount]
        return any(feature.featureState for feature in features)

    def _fabric(self) -> tuple[FabricState | None, int]:
        info, mask = ctypes.create_string_buffer(_FABRIC_V2), 0
        if function("nvmlDeviceGetGpuFabricInfoV")(self._device.handle, info) == OK:
            status, state = _FABRIC.unpack_from(info, 4)
            (mask,) = _HEALTH_MASK.unpack_from(info)
        elif function("nvmlDeviceGetGpuFabricInfo")(self._device.handle, info) == OK:
            status, state = _FABRIC.unpack_from(info)
        else:
            return None, 0
        fabric = _FABRIC_STATES.get(state)
        return "failed" if fabric == "ready" and status != OK else fabric, mask if fabric else 0


def _fabric_faults(mask: int) -> tuple[str, ...]:
    faults = [name for n, name in enumerate(_FABRIC_FAULTS) if mask >> 2 * n & 3 == 1]
    if (configuration := mask >> 8 & 0xF) > 1:
        faults.append(_WRONG_CONFIGURATIONS.get(configuration, "wrong_configuration"))
    faults += (name for bit, name in _FABRIC_LACKS.items() if mask >> bit & 3 == 2)
    return tuple(dict.fromkeys(faults))


def _recovery(action: int | None) -> str | None:
    return None if action is None else dict(enumerate(RECOVERY_ACTIONS)).get(action, "other")


def ratio(percent: int | None) -> float | None:
    return None if percent is None else percent / 100


def _flag(value: int | None) -> bool | None:
    return None if value is None else bool(value)
