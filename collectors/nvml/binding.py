"""The only door to NVML. A reading that fails is None, and the reason is kept on the device."""

import ctypes
import functools
import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import pynvml

OK = 0
UNINITIALIZED = 1
NOT_SUPPORTED = 3
NO_PERMISSION = 4
NOT_FOUND = 6
INSUFFICIENT_SIZE = 7
DRIVER_NOT_LOADED = 9
LIBRARY_NOT_FOUND = 12
FUNCTION_NOT_FOUND = 13
GPU_IS_LOST = 15
RESET_REQUIRED = 16
VERSION_MISMATCH = 18
GPU_NOT_FOUND = 28

_EXPLANATIONS = {
    UNINITIALIZED: "NVML has lost its connection to the NVIDIA driver",
    NO_PERMISSION: "this user may not open /dev/nvidia*",
    DRIVER_NOT_LOADED: "the NVIDIA kernel module is not loaded, or /dev/nvidia* is hidden",
    LIBRARY_NOT_FOUND: "libnvidia-ml.so.1 was not found: no NVIDIA driver is installed",
    VERSION_MISMATCH: "the NVML library and the loaded NVIDIA kernel module differ in version",
}


class DriverError(Exception):
    """NVML as a whole does not work."""

    def __init__(self, code: int) -> None:
        explanation = _EXPLANATIONS.get(code) or f"NVML says: {pynvml.NVMLError(code)}"
        super().__init__(f"{explanation} (NVML error {code})")
        self.code = code


def start() -> None:
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        raise DriverError(error.value) from None
    finally:
        if pynvml.nvmlLib is not None:
            _loaded_library()


def stop() -> None:
    with suppress(pynvml.NVMLError):
        pynvml.nvmlShutdown()


def device_count() -> int:
    try:
        return int(pynvml.nvmlDeviceGetCount())
    except pynvml.NVMLError as error:
        raise DriverError(error.value) from None


def driver_version() -> str | None:
    with suppress(pynvml.NVMLError):
        return str(pynvml.nvmlSystemGetDriverVersion())
    return None


def cuda_version() -> str | None:
    with suppress(pynvml.NVMLError):
        number = pynvml.nvmlSystemGetCudaDriverVersion()
        return f"{number // 1000}.{number % 1000 // 10}"
    return None


@functools.cache
def function(*names: str) -> Callable[..., int]:
    """The first of these C functions that the loaded library has.

    It serves the calls that fill a caller's buffer, for which pynvml's wrappers allocate anew
    and decode field by field in Python.
    """
    for name in names:
        if hasattr(pynvml.nvmlLib, name):
            found: Callable[..., int] = getattr(pynvml.nvmlLib, name)
            return found
    return lambda *_: FUNCTION_NOT_FOUND


class Device:
    """A GPU's handle, valid until NVML is stopped."""

    def __init__(self, handle: ctypes.c_void_p) -> None:
        self.handle = handle
        self.errors: set[int] = set()  # since the caller last cleared them

    @classmethod
    def at(cls, index: int) -> "Device":
        device = cls(ctypes.c_void_p())
        device.check(function("nvmlDeviceGetHandleByIndex_v2")(index, ctypes.byref(device.handle)))
        return device

    def check(self, code: int) -> bool:
        if code:
            self.errors.add(code)
        return not code

    def get(self, name: str, *arguments: object) -> Any:
        """What pynvml's nvmlDeviceGet`name` returns, or None."""
        try:
            return _wrapper(name)(self.handle, *arguments)
        except pynvml.NVMLError as error:
            self.errors.add(error.value)
        except UnicodeDecodeError:  # some drivers return garbage for a name
            self.errors.add(NOT_SUPPORTED)
        return None

    def number(self, name: str, *arguments: object) -> int | None:
        value: int | None = self.get(name, *arguments)
        return value

    def scaled(self, name: str, factor: float, *arguments: object) -> float | None:
        value = self.number(name, *arguments)
        return None if value is None else value * factor

    def uuid(self) -> str | None:
        return self.get("UUID") or None

    def core_celsius(self) -> int | None:
        newer = _has("TemperatureV")
        return self.number("TemperatureV" if newer else "Temperature", pynvml.NVML_TEMPERATURE_GPU)

    def reasons(self, which: str) -> int | None:
        """The Current or Supported clock-event mask, which had another name before r535."""
        newer = f"{which}ClocksEventReasons"
        return self.number(newer if _has(newer) else f"{which}ClocksThrottleReasons")

    def memory(self) -> tuple[int | None, int | None, int | None]:
        """Total, used and reserved bytes. Before r510, reserved memory counts as used."""
        if info := self.get("MemoryInfo", pynvml.nvmlMemory_v2):
            return info.total, info.used, info.reserved
        if info := self.get("MemoryInfo"):
            return info.total, info.used, None
        return None, None, None

    def mean_utilization(self, seconds: float) -> float | None:
        """Of the driver's own samples. Its utilisation is only the last, of 0.2 s on an H100."""
        since = int((time.time() - seconds) * 1e6)
        _, samples = self.get("Samples", pynvml.NVML_GPU_UTILIZATION_SAMPLES, since) or (0, ())
        values = [one.sampleValue.uiVal for one in samples if one.timeStamp > since]
        return sum(values) / len(values) / 100 if values and max(values) <= 100 else None

    def bus_id(self, name: str = "PciInfo", *arguments: object) -> str | None:
        """A PCI address as sysfs spells it."""
        info = self.get(name, *arguments)
        if info is None:
            return None
        pci_function = info.busId.rpartition(".")[2] or "0"
        return f"{info.domain:04x}:{info.bus:02x}:{info.device:02x}.{pci_function}"


@functools.cache
def _has(name: str) -> bool:
    return all(hasattr(owner, f"nvmlDeviceGet{name}") for owner in (pynvml, pynvml.nvmlLib))


@functools.cache
def _wrapper(name: str) -> Callable[..., Any]:
    wrapper: Callable[..., Any] = getattr(pynvml, f"nvmlDeviceGet{name}")
    return wrapper


def library_replaced() -> bool:
    """Whether a fresh process would load another file. pynvml never unloads the one it has."""
    if pynvml.nvmlLib is None:
        return False
    path, identity = _loaded_library()
    return _identity(path) != identity


@functools.cache
def _loaded_library() -> tuple[bytes, tuple[int, int] | None]:
    """The path that the loader opened, links unresolved, and the file that was there then."""
    info = (ctypes.c_char_p * 4)()  # Dl_info, whose first member is the path
    ctypes.CDLL(None).dladdr(function("nvmlShutdown"), info)
    path = info[0] or b""
    return path, _identity(path)


def _identity(path: bytes) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino
