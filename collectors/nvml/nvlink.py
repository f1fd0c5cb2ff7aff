"""One GPU's NVLinks: state, far end, errors and traffic."""

from collections.abc import Callable, Mapping
from typing import Literal

from gpuwhy.collectors.nvml.binding import Device
from gpuwhy.collectors.nvml.counting import Rate
from gpuwhy.collectors.nvml.fields import Fields, Key, Values
from gpuwhy.collectors.nvml.pcie import UNKNOWN, Rates
from gpuwhy.model.gpus import Link, LinkState

RemoteType = Literal["gpu", "switch", "other"]

_COUNT = (91, 0)
_STATE = 165
_MAX_LINKS = 64
_ALL_LINKS = 0xFFFFFFFF
_STATES: dict[int | None, LinkState] = {0: "down", 1: "up", 2: "sleep", 3: "down"}  # 3: no traffic
_REMOTE_TYPES: dict[int | None, RemoteType] = {0: "gpu", 1: "other", 2: "switch"}
# Receive field, transmit field and bytes a unit: the payload counters, then NVLink 5's.
_TRAFFIC = ((139, 138, 1024), (204, 202, 1))
_MAX_LINK_RATE = 250e9  # several times NVLink 5
_ERRORS = {"replay": (161,), "recovery": (162,), "crc": (163,)}
_NVLINK5_ERRORS = {
    "packet": (206, 207, 208, 210, 211),
    "discard": (212,),
    "recovery": (213,),
    "recovery_failed": (214,),
    "effective": (219,),
    "symbol": (221,),
}
_ERROR_COUNTERS = {"replay": (0,), "recovery": (1,), "crc": (2, 3)}  # of the call before the fields


class NvLinks:
    """Reads the state and counters of one GPU's NVLinks."""

    def __init__(self, device: Device, indexes: Mapping[str, int]) -> None:
        """`indexes` gives each GPU's index by its PCI address."""
        self._device = device
        self._indexes = indexes
        self._count = 0
        self._fields = self._traffic = Fields(device, ())
        self._traffic_keys: tuple[list[Key], list[Key]] = ([], [])
        self._unit = 1
        self._rates: tuple[Rate, ...] = ()
        self._remotes: dict[int, tuple[RemoteType | None, int | None]] = {}
        self.links: tuple[Link, ...] = ()
        self.received: dict[int, int] = {}
        self.transmitted: dict[int, int] = {}

    @property
    def uncounted(self) -> bool:
        """There are links, and no field counts their traffic."""
        return bool(self.links) and not self._rates

    def probe(self) -> None:
        count = self._count_links()
        if count <= self._count:
            self._fields.probe()
            return
        self._count = count
        errors = [f for kinds in (_ERRORS, _NVLINK5_ERRORS) for ids in kinds.values() for f in ids]
        traffic = [field for *fields, _ in _TRAFFIC for field in fields]
        keys = [(field, link) for field in (_STATE, *errors, *traffic) for link in range(count)]
        self._fields = Fields(self._device, keys + [(field, _ALL_LINKS) for field in traffic])

    def read_rates(self, clock: Callable[[], float]) -> Rates:
        if not self._rates:
            return UNKNOWN
        values, time = self._traffic.read(), clock()
        receive, transmit = (
            rate.update(self._total(values, keys), time)
            for rate, keys in zip(self._rates, self._traffic_keys, strict=True)
        )
        return receive, transmit

    def read_slow(self) -> None:
        values = self._fields.read()
        links = (self._link(link, values) for link in range(self._count))
        self.links = tuple(link for link in links if link)
        for receive, transmit, unit in _TRAFFIC:
            self.received = self._by_link(values, receive, unit)
            self.transmitted = self._by_link(values, transmit, unit)
            keys = (
                _summed(values, receive, self.received),
                _summed(values, transmit, self.transmitted),
            )
            if all(keys):
                break
        if keys != self._traffic_keys:
            self._traffic_keys, self._unit = keys, unit
            self._traffic = Fields(self._device, keys[0] + keys[1])
            ceiling = _MAX_LINK_RATE * self._count
            self._rates = (Rate(ceiling), Rate(ceiling)) if all(keys) else ()

    def _count_links(self) -> int:
        count = Fields(self._device, [_COUNT]).read().get(_COUNT)
        if count is not None:
            return min(count, _MAX_LINKS)
        count = 0
        while count < _MAX_LINKS and self._device.number("NvLinkState", count) is not None:
            count += 1
        return count

    def _total(self, values: Values, keys: list[Key]) -> int | None:
        try:
            return sum([values[key] for key in keys]) * self._unit
        except KeyError:
            return None

    def _by_link(self, values: Values, field: int, unit: int) -> dict[int, int]:
        links = range(self._count)
        return {link: values[field, link] * unit for link in links if (field, link) in values}

    def _link(self, link: int, values: Values) -> Link | None:
        code = values.get((_STATE, link))
        state = _STATES.get(self._device.number("NvLinkState", link) if code is None else code)
        if state is None:
            return None
        remote_type, remote_gpu = self._remotes.get(link, (None, None))
        if state != "down" and link not in self._remotes:  # only a trained link knows its far end
            remote_type, remote_gpu = self._remotes[link] = self._remote(link)
        return Link(link, state, remote_type, remote_gpu, self._errors(link, values))

    def _remote(self, link: int) -> tuple[RemoteType | None, int | None]:
        kind = _REMOTE_TYPES.get(self._device.number("NvLinkRemoteDeviceType", link))
        gpu = self._indexes.get(self._device.bus_id("NvLinkRemotePciInfo", link) or "unknown")
        return ("gpu", gpu) if gpu is not None else (kind, None)

    def _errors(self, link: int, values: Values) -> dict[str, int]:
        for kinds in (_ERRORS, _NVLINK5_ERRORS):
            errors: dict[str, int] = {}
            for kind, fields in kinds.items():
                for field in fields:
                    if (field, link) in values:
                        errors[kind] = errors.get(kind, 0) + values[field, link]
            if errors:
                return errors
        for kind, counters in _ERROR_COUNTERS.items():
            for counter in counters:
                count = self._device.number("NvLinkErrorCounter", link, counter)
                if count is not None:
                    errors[kind] = errors.get(kind, 0) + count
        return errors


def _summed(values: Values, field: int, links: Mapping[int, int]) -> list[Key]:
    """The fields that add up to all traffic one way: the driver's own sum, or one a link."""
    if (field, _ALL_LINKS) in values:
        return [(field, _ALL_LINKS)]
    return [(field, link) for link in links]
