"""The InfiniBand, RoCE and EFA ports, and which of them have been up since boot."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from gpuwhy.collectors.boot import boot_id
from gpuwhy.collectors.host.port_reader import PortReader
from gpuwhy.collectors.jobs.procfs import read
from gpuwhy.collectors.protocol import Context, Poll, Position, Readings
from gpuwhy.decoding import decode, encode
from gpuwhy.model.network import Port
from gpuwhy.model.snapshot import Snapshot, Unchecked

MAX_PORTS = 256
_MANAGEMENT_BYTES = 1 << 20  # a port that has never been active still talks to the subnet manager
_NVSWITCH_BRIDGE = b"SMDL=SW_MNG"


@dataclass(frozen=True)
class SeenPort:
    """A port that has been up."""

    device: str
    number: int
    kind: str
    pci_path: str
    best_gigabits: float | None = None


@dataclass(frozen=True)
class PortsPosition:
    """What the checkpoint keeps. Cables may be moved while a node is off, so it lasts one boot."""

    boot_id: str = ""
    seen: tuple[SeenPort, ...] = ()


class PortCollector:
    """Reads every port once a slow interval: most files there are queries to firmware."""

    def __init__(self, sysfs: str, exclude: Sequence[str], slow_interval: float) -> None:
        self._sysfs, self._exclude, self._slow_interval = sysfs, exclude, slow_interval
        self._root = f"{sysfs}/class/infiniband"
        self._readers: dict[tuple[str, int], PortReader] = {}
        self._bridges: dict[str, bool] = {}  # by the adapter's path
        self._seen: dict[tuple[str, int], SeenPort] = {}
        self._due = float("-inf")
        self._last: Poll | None = None

    def poll(self, context: Context) -> Poll:
        if self._last is None:
            self._seen = _restored(context.position)
        elif context.now < self._due:
            return self._last
        self._due = context.now + 0.9 * self._slow_interval  # a poll may come a little early
        found = sorted(self._find())
        self._readers = {
            key: self._readers.get(key) or PortReader(self._sysfs, *key)
            for key in found[:MAX_PORTS]
        }
        ports = [
            self._with_past(reader, reader.read(context.now)) for reader in self._readers.values()
        ]
        ports = _at_full_width(ports, [reader.lanes for reader in self._readers.values()])
        unchecked = list(_unread(ports, list(self._readers.values())))
        if len(found) > MAX_PORTS:
            reason = f"the limit is {MAX_PORTS}; leave some out with `network.exclude`"
            unchecked.append(Unchecked(f"{len(found) - MAX_PORTS} network ports", reason))
        ports += self._gone(unchecked)
        position = encode(PortsPosition(boot_id(), tuple(self._seen.values())))
        self._last = Poll(
            {"ports": tuple(ports)},
            unchecked=tuple(unchecked),
            position=position if self._seen or context.position else None,
        )
        return self._last

    def _find(self) -> Iterator[tuple[str, int]]:
        for device in _listed(self._root):
            if not self._excluded(device) and not self._is_nvswitch_bridge(device):
                numbers = _listed(f"{self._root}/{device}/ports")
                yield from ((device, int(number)) for number in numbers if number.isdecimal())

    def _excluded(self, device: str) -> bool:
        # An smi device shows the planes of another device's port, for management.
        return any(fnmatchcase(device, pattern) for pattern in (*self._exclude, "smi[0-9]*"))

    def _is_nvswitch_bridge(self, device: str) -> bool:
        """HGX B200 manages its NVSwitches through a four-function adapter, which is no network."""
        adapter = _adapter(os.path.realpath(f"{self._root}/{device}/device"))
        if adapter not in self._bridges:
            # Product data is slow to read, and only some of the functions carry the mark.
            self._bridges[adapter] = (
                os.path.isdir(f"{adapter}.3")
                and not os.path.lexists(f"{adapter}.3/physfn")
                and any(_NVSWITCH_BRIDGE in (read(f"{adapter}.{n}/vpd") or b"") for n in range(4))
            )
        return self._bridges[adapter]

    def _with_past(self, reader: PortReader, port: Port) -> Port:
        key = port.device, port.number
        seen = self._seen.get(key)
        if reader.virtual or not (seen or _has_been_up(port)):
            return replace(port, best_gigabits=None)
        best = max(port.best_gigabits or 0, (seen and seen.best_gigabits) or 0) or None
        self._seen[key] = SeenPort(*key, port.kind, reader.pci_path, best)
        return replace(port, was_up=True, best_gigabits=best)

    def _gone(self, unchecked: list[Unchecked]) -> Iterator[Port]:
        """The ports that have been up and are not listed any more."""
        adapters = {_adapter(reader.pci_path) for reader in self._readers.values()}
        for key, seen in list(self._seen.items()):
            if key in self._readers:
                continue
            port = Port(*key, "gone", seen.kind, was_up=True, best_gigabits=seen.best_gigabits)
            if self._excluded(seen.device) or _adapter(seen.pci_path) in adapters:
                del self._seen[key]  # renamed, or made part of a bond
            elif os.path.exists(seen.pci_path):
                reason = "its adapter is there, but was given to a container or lost its driver"
                unchecked.append(Unchecked(port.name, reason))
            else:
                yield port


def _restored(position: Position | None) -> dict[tuple[str, int], SeenPort]:
    kept = decode(PortsPosition, position or {}, limited=False)
    return {(p.device, p.number): p for p in kept.seen} if kept.boot_id == boot_id() else {}


def _listed(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return []


def _adapter(pci_path: str) -> str:
    """The path without the function's number."""
    return pci_path[:-2] if pci_path[-2:-1] == "." else pci_path


def _has_been_up(port: Port) -> bool:
    """Its counters start at boot, so they tell of the time before the agent started."""
    moved = max(port.receive_bytes or 0, port.transmit_bytes or 0)
    if port.state == "down":
        return moved > 0 or port.errors.get("link_downed", 0) > 0
    return port.state == "active" or moved > _MANAGEMENT_BYTES


def _at_full_width(ports: Sequence[Port], lanes: Sequence[int]) -> list[Port]:
    """A port that has lacked lanes since boot shows only against a wider one of its make.

    Their lanes must be equally fast: slower lanes are another generation of cable or switch, which
    may be meant. So may Ethernet on one lane.
    """
    kinds = [
        (port.make, port.gigabits / count)
        if port.gigabits and port.was_up and count >= (1 if port.kind == "InfiniBand" else 2)
        else None
        for port, count in zip(ports, lanes, strict=True)
    ]
    pairs = list(zip(ports, kinds, strict=True))

    def widened(port: Port, kind: object) -> Port:
        widest = max(other.gigabits or 0 for other, its_kind in pairs if its_kind == kind)
        return replace(port, best_gigabits=max(port.best_gigabits or 0, widest))

    return [widened(port, kind) if kind else port for port, kind in pairs]


def _unread(ports: Sequence[Port], readers: Sequence[PortReader]) -> Iterator[Unchecked]:
    for port, reader in zip(ports, readers, strict=True):
        if port.up is None:
            yield Unchecked(port.name, "its state cannot be read")
        if not port.up or reader.virtual:
            continue
        if port.receive_bytes is None or port.transmit_bytes is None:
            yield Unchecked(f"traffic of {port.name}", "the adapter gives no count")
        if reader.errors_refused or not port.errors:
            yield Unchecked(f"errors of {port.name}", "the adapter gives no count")
        if port.saturated:
            reset = f"sudo perfquery -R -C {port.device} -P {port.number}"
            reason = f"stopped at the highest count; `{reset}` sets it to 0"
            yield Unchecked(f"{', '.join(port.saturated)} of {port.name}", reason)


def stale_ports(last: Snapshot, _trouble: str) -> Readings:
    """A failing adapter can block every read, and is not mended by that."""
    down = (port for port in last.ports if port.went_down)
    return {"ports": tuple(replace(p, receive_rate=None, transmit_rate=None) for p in down)}
