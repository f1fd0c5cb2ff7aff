"""NVIDIA's GPUs and switches as the PCI bus shows them, whatever the driver has made of them."""

import os
import re
from collections.abc import Collection
from pathlib import Path

from gpuwhy.collectors.jobs.procfs import read
from gpuwhy.model.host import GpuUse

_NVIDIA = b"0x10de"
_DISPLAY_CLASS = b"0x030000"
_GPU_CLASSES = (_DISPLAY_CLASS, b"0x030200")  # the ones that the driver claims
_NVSWITCH_CLASS = b"0x068000"
_MINOR = re.compile(rb"Device Minor:\s+(\d+)")
_EXCLUDED = re.compile(rb"(?:GPU Excluded|Blacklisted):\s+Yes")
# PCI device ids. Fermi's lie between Kepler's; later generations follow one another.
_KEPLER = (range(0x0FC0, 0x1040), range(0x1180, 0x1200), range(0x1280, 0x1300))
_FIRST_MAXWELL, _FIRST_TURING = 0x1340, 0x1E00
# Nobody buys these only for a screen: GK110, GM204, GP100, GM200, GP102 and GP104, and GV100.
_LARGE_CHIPS = (
    range(0x1000, 0x1040),
    range(0x13C0, 0x1400),
    range(0x15F0, 0x1600),
    range(0x17C0, 0x1800),
    range(0x1B00, 0x1C00),
    range(0x1D80, 0x1E00),
)


class NvidiaDevices:
    """Searches the bus now and then, and asks whose a GPU is only if it does not answer."""

    def __init__(self, procfs: str, sysfs: str) -> None:
        self._bus = Path(sysfs, "bus/pci/devices")
        self._driver_gpus = Path(procfs, "driver/nvidia/gpus")
        self._driver_version = Path(procfs, "driver/nvidia/version")
        self._gpus: list[Path] = []
        self._nvswitches = 0

    def read(
        self, answering: Collection[str], version: str | None, search: bool
    ) -> tuple[dict[str, GpuUse], int]:
        """Whose each GPU is, and the number of NVSwitches that are this system's to manage."""
        if search:
            nvidia = [
                device for device in self._bus.glob("*") if _value(device / "vendor") == _NVIDIA
            ]
            kinds = {d: _value(d / "class") for d in sorted(nvidia) if not (d / "physfn").exists()}
            self._gpus = [device for device, kind in kinds.items() if kind in _GPU_CLASSES]
            switches = (device for device, kind in kinds.items() if kind == _NVSWITCH_CLASS)
            self._nvswitches = sum(
                _driver(switch) in ("", "nvidia-nvswitch") for switch in switches
            )
        uses: dict[str, GpuUse] = {
            gpu.name: "ours" if gpu.name in answering else self._use(gpu, version)
            for gpu in self._gpus
        }
        dropped = [gpu for gpu in self._gpus if uses[gpu.name] == "dropped"]
        if len(dropped) == 1 and not any(_device_id(dropped[0]) in ids for ids in _LARGE_CHIPS):
            uses[dropped[0].name] = "legacy"  # one small card is there for the screen
        return uses, self._nvswitches

    def _use(self, gpu: Path, version: str | None) -> GpuUse:
        driver = _driver(gpu)
        information = read(str(self._driver_gpus / gpu.name / "information"))
        if driver not in ("", "nvidia") or _EXCLUDED.search(information or b""):
            return "other_driver"
        if self._is_too_old(gpu, version):
            return "dropped"
        # NVIDIA's container runtime leaves a GPU out of /proc, and Slurm denies its device file.
        unlisted = driver == "nvidia" and information is None and self._driver_gpus.is_dir()
        minor = _MINOR.search(information or b"")
        denied = minor and not os.access(f"/dev/nvidia{int(minor[1])}", os.R_OK)
        some = os.environ.get("NVIDIA_VISIBLE_DEVICES", "all") not in ("all", "void", "")
        return "hidden" if unlisted or denied or some else "ours"

    def _is_too_old(self, gpu: Path, version: str | None) -> bool:
        """Whether it is a graphics card that the driver ignores. A data-centre GPU is missing."""
        number, release = _device_id(gpu), (version or "").partition(".")[0]
        if _value(gpu / "class") != _DISPLAY_CLASS or not release.isdecimal():
            return False
        if not 0 < number < _FIRST_TURING:
            return False
        # The open kernel modules never ran anything before Turing.
        return b"Open Kernel" in _value(self._driver_version) or int(release) > _last_driver(number)


def _last_driver(device: int) -> int:
    """The last release of the driver for a card from before Turing."""
    if device >= _FIRST_MAXWELL:
        return 580
    return 470 if any(device in ids for ids in _KEPLER) else 390


def _device_id(gpu: Path) -> int:
    return int(_value(gpu / "device") or b"0", 16)


def _value(path: Path) -> bytes:
    return (read(str(path)) or b"").strip()


def _driver(device: Path) -> str:
    link = device / "driver"
    return link.readlink().name if link.is_symlink() else ""
