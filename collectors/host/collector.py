"""What /sys and /proc say about the machine around the GPUs.

The IOMMU's mode is unknown before Linux 5.11, and ACS without CAP_SYS_ADMIN.
"""

import os
import re
from pathlib import Path
from typing import BinaryIO, Literal

from gpuwhy.collectors.host.pci import NvidiaDevices
from gpuwhy.collectors.jobs.procfs import numbers, read, read_stat
from gpuwhy.collectors.protocol import Context, Poll
from gpuwhy.model.host import Host, Slot
from gpuwhy.text import printable

_SLOW_INTERVALS_A_READ = 20  # ACS can be changed with setpci while the machine runs
_PCI_ADDRESS = re.compile(r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")
_FABRIC_MANAGER = b"nv-fabricmanage\n"  # the kernel keeps 15 characters of a name
_VENDORS: dict[str, Literal["amd", "intel"]] = {"AuthenticAMD": "amd", "GenuineIntel": "intel"}
_HYPERVISORS = ("qemu", "kvm", "vmware", "xen", "virtual machine", "google compute engine")

_LEGACY_CONFIG_BYTES = 256
_ACS_CAPABILITY = 0x000D
_ACS_CONTROL_OFFSET = 6
_ACS_REDIRECTS = 0x4 | 0x8  # of requests and of completions
_FIRST_CAPABILITY, _EXPRESS_CAPABILITY, _ROOT_PORT = 0x34, 0x10, 4


class HostCollector:
    """Reads the GPUs on the PCI bus with their IOMMU and ACS, and whether Fabric Manager runs."""

    def __init__(self, procfs: str, sysfs: str, slow_interval: float) -> None:
        self._procfs, self._sysfs, self._slow_interval = procfs, sysfs, slow_interval
        self._kernel = printable(_text(f"{procfs}/sys/kernel/osrelease") or os.uname().release)
        self._vendor, self._virtual = _read_cpu(procfs, sysfs)
        self._fabric_manager = _FabricManager(procfs)
        self._devices = NvidiaDevices(procfs, sysfs)
        self._lapsed = False
        self._buses: list[str] | None = None
        self._slots: dict[str, Slot] = {}
        self._next_look = self._next_read = float("-inf")
        self._last = Poll({"host": Host()})

    def poll(self, context: Context) -> Poll:
        now, cards = context.now, [gpu.card for gpu in context.snapshot.gpus]
        buses = [card.pci_bus_id for card in cards]
        # A reset shows as a fabric that is not ready, or not read: the agent must let go for it.
        set_up = any(gpu.health and gpu.health.fabric == "ready" for gpu in context.snapshot.gpus)
        self._lapsed &= set_up or context.snapshot.driver.state == "unresponsive"
        if buses == self._buses and now < self._next_look:
            return self._last
        self._next_look = now + self._slow_interval
        due = buses != self._buses or now >= self._next_read
        if due:
            self._next_read = now + self._slow_interval * _SLOW_INTERVALS_A_READ
            self._buses, self._slots = buses, {bus: _read_slot(self._sysfs, bus) for bus in buses}
        virtual = self._virtual
        if any(card.virtual for card in cards):
            virtual = True
        answering = {gpu.card.pci_bus_id for gpu in context.snapshot.gpus if gpu.reading}
        gpus, nvswitches = self._devices.read(answering, context.snapshot.driver.version, due)
        managed = self._fabric_manager.running(due)
        self._lapsed |= set_up and managed is False
        host = Host(
            self._kernel,
            self._vendor,
            virtual,
            managed,
            self._slots,
            gpus,
            nvswitches,
            rdma=any(Path(self._sysfs, "class/infiniband").glob("*")),
            fabric_manager_seen=self._fabric_manager.ever_seen,
            fabric_manager_lapsed=self._lapsed,
        )
        if host != self._last.readings["host"]:
            self._last = Poll({"host": host})
        return self._last


class _FabricManager:
    """Looks at the one process while it runs, and otherwise only at processes that are new."""

    def __init__(self, procfs: str) -> None:
        self._procfs = procfs
        self._pid: int | None = None
        self.ever_seen = False
        self._others: set[int] = set()
        self._young: set[int] = set()

    def running(self, thorough: bool) -> bool | None:
        if self._pid is not None and self._is_it(self._pid):
            return True
        present = set(numbers(self._procfs))
        unknown = present if thorough else present - self._others
        self._pid = next(filter(self._is_it, unknown), None)
        # A new process is looked at twice, as it may not have reached its exec the first time.
        self._others, self._young = present & (self._others | self._young), present
        if self._pid is not None:
            self._others, self._young, self.ever_seen = set(), set(), True
            return True
        # Kernel threads show only in the host's PID namespace, and hidepid hides them.
        in_view = self.ever_seen or read(f"{self._procfs}/2/comm") == b"kthreadd\n"
        return False if in_view else None

    def _is_it(self, pid: int) -> bool:
        if read(f"{self._procfs}/{pid}/comm") != _FABRIC_MANAGER:
            return False
        stat = read_stat(self._procfs, pid)
        return stat is not None and stat.state != "Z"


def _text(path: str) -> str | None:
    data = read(path)
    return None if data is None else data.decode(errors="replace").strip()


def _read_cpu(
    procfs: str, sysfs: str
) -> tuple[Literal["amd", "intel", "other"] | None, bool | None]:
    """The vendor, and whether this is a virtual machine."""
    info = read(f"{procfs}/cpuinfo", 16 << 10)
    if not info:
        return None, None
    lines = info.decode(errors="replace").partition("\n\n")[0].splitlines()
    first = {name.strip(): value.strip() for name, _, value in (n.partition(":") for n in lines)}
    vendor: Literal["amd", "intel", "other"] = _VENDORS.get(first.get("vendor_id", "")) or "other"
    if "flags" in first:
        return vendor, "hypervisor" in first["flags"].split()
    # Arm has no such flag. Firmware can name a hypervisor, but silence proves nothing.
    maker = " ".join(
        _text(f"{sysfs}/class/dmi/id/{n}") or "" for n in ("sys_vendor", "product_name")
    )
    return vendor, any(name in maker.lower() for name in _HYPERVISORS) or None


def _read_slot(sysfs: str, bus: str) -> Slot:
    device = os.path.realpath(f"{sysfs}/bus/pci/devices/{bus}")
    if not _PCI_ADDRESS.fullmatch(bus) or not os.path.isdir(device):
        reason = f"{sysfs} does not show the PCI device {printable(bus, 20)}"
        return Slot(iommu_unknown=reason, acs_unknown=reason)
    width = _text(f"{device}/max_link_width") or ""
    lanes = int(width) if width in ("1", "2", "4", "8", "12", "16", "32") else None
    return Slot(*_read_iommu(device), *_read_acs(device), lanes)


def _read_iommu(device: str) -> tuple[Literal["off", "passthrough", "translated"] | None, str]:
    if not os.path.lexists(f"{device}/iommu_group"):
        return "off", ""
    domain = _text(f"{device}/iommu_group/type")
    if domain is None:
        return None, "the IOMMU is on, but this kernel does not show its mode"
    if domain == "identity":
        return "passthrough", ""
    if domain in ("DMA", "DMA-FQ"):
        return "translated", ""
    return None, f"the IOMMU group has the type '{printable(domain, 20)}'"


def _read_acs(device: str) -> tuple[tuple[str, ...] | None, str]:
    """The bridges above a device that send peer traffic up to the CPU, the nearest first."""
    redirecting, unknown = [], ""
    folder = os.path.dirname(device)
    while _PCI_ADDRESS.fullmatch(bridge := os.path.basename(folder)):
        try:
            control = _acs_control(f"{folder}/config")
        except OSError:
            unknown = "the configuration space of the PCI bridges cannot be read"
        else:
            if control is None:
                unknown = "reading the PCI bridges needs CAP_SYS_ADMIN; run `sudo gpuwhy doctor`"
            elif control & _ACS_REDIRECTS:
                redirecting.append(bridge)
        folder = os.path.dirname(folder)
    return (None, unknown) if unknown and not redirecting else (tuple(redirecting), "")


def _acs_control(path: str) -> int | None:
    """Reads the chain of capabilities alone: some devices object to reads of other registers."""
    with open(path, "rb", buffering=0) as config:
        size = os.fstat(config.fileno()).st_size
        if size == _LEGACY_CONFIG_BYTES:
            return 0
        offset, visited = _LEGACY_CONFIG_BYTES, set()
        while offset >= _LEGACY_CONFIG_BYTES and offset not in visited:
            visited.add(offset)
            header = os.pread(config.fileno(), 4, offset)
            if not header:  # without privilege, the kernel ends the file after 64 bytes
                return None
            if int.from_bytes(header[:2], "little") == _ACS_CAPABILITY:
                control = os.pread(config.fileno(), 2, offset + _ACS_CONTROL_OFFSET)
                # What reaches a root port is on its way to the CPU already.
                return 0 if _is_root_port(config) else int.from_bytes(control, "little")
            offset = int.from_bytes(header, "little") >> 20 & 0xFFC
    return 0


def _is_root_port(config: BinaryIO) -> bool:
    offset, visited = os.pread(config.fileno(), 1, _FIRST_CAPABILITY)[0] & 0xFC, set()
    while offset and offset not in visited:
        visited.add(offset)
        capability, following, flags = os.pread(config.fileno(), 3, offset)
        if capability == _EXPRESS_CAPABILITY:
            return flags >> 4 == _ROOT_PORT
        offset = following & 0xFC
    return False
