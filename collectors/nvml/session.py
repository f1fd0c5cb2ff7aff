"""One connection to the driver, from nvmlInit to nvmlShutdown."""

from collections.abc import Callable, Collection
from contextlib import ExitStack
from dataclasses import replace

from gpuwhy.collectors.nvml import binding
from gpuwhy.collectors.nvml.binding import Device, DriverError
from gpuwhy.collectors.nvml.card import read_card
from gpuwhy.collectors.nvml.inventory import Inventory, KnownGpu
from gpuwhy.collectors.nvml.monitor import Context, Monitor
from gpuwhy.collectors.nvml.topology import read_peers
from gpuwhy.collectors.nvml.xids import Xids
from gpuwhy.collectors.protocol import Readings
from gpuwhy.model.gpus import Card, Driver, Gpu, Health, Reading
from gpuwhy.model.snapshot import Unchecked
from gpuwhy.text import named

_GONE = {binding.GPU_IS_LOST, binding.GPU_NOT_FOUND}
_DRIVER_GONE = {binding.UNINITIALIZED, binding.DRIVER_NOT_LOADED, binding.VERSION_MISMATCH}
_REFUSALS = {binding.NOT_SUPPORTED, binding.NO_PERMISSION, binding.FUNCTION_NOT_FOUND}


class DevicesChanged(Exception):
    """A handle now means another GPU, or the count has changed."""


class Session:
    """An open connection to the driver, with a monitor for each GPU."""

    def __init__(
        self, inventory: Inventory, clock: Callable[[], float], slow_interval: float, graphics: bool
    ) -> None:
        self._inventory, self._graphics = inventory, graphics
        self._monitors: dict[str, Monitor] = {}
        self._wirings: dict[str, object] = {}
        self._unchecked: list[Unchecked] = []
        self.recovered = False  # a lost GPU answers again, and may have dropped our Xid watch
        with ExitStack() as stack:
            binding.start()
            stack.callback(binding.stop)
            self.driver = Driver("ok", binding.driver_version(), binding.cuda_version())
            self._count = binding.device_count()
            self.xids = Xids()
            stack.callback(self.xids.close)
            self._attach(self._enumerate(), clock, slow_interval)
            for monitor in self._monitors.values():
                stack.callback(monitor.close)
            self.close = stack.pop_all().close

    @property
    def unchecked(self) -> tuple[Unchecked, ...]:
        unchecked, known = list(self._unchecked), self._inventory.gpus
        monitors = {known[uuid].card.index: monitor for uuid, monitor in self._monitors.items()}
        if hidden := [gpu for gpu, one in monitors.items() if one.mig_reader.incomplete]:
            reason = "NVML refuses to show some; this user may need access to /dev/nvidia-caps"
            unchecked.append(Unchecked(f"MIG instances of {named('GPU', hidden)}", reason))
        if refused := [gpu for gpu, one in monitors.items() if one.health_reader.sram_refused]:
            reason = "the driver tells only root; run `sudo gpuwhy doctor --node`"
            unchecked.append(Unchecked(f"SRAM error threshold of {named('GPU', refused)}", reason))
        return tuple(unchecked)

    def read(self, profiled: Collection[int] = ()) -> Readings:
        """`profiled` are the indexes of the GPUs whose use must be known between polls too."""
        if binding.device_count() != self._count:
            raise DevicesChanged
        known_gpus = self._inventory.gpus
        healths = [monitor.health for monitor in self._monitors.values()]
        readings = {
            uuid: self._read_gpu(uuid, monitor, known_gpus[uuid].card.index in profiled)
            for uuid, monitor in self._monitors.items()
        }
        if not any(readings.values()):
            _raise_if_driver_gone([monitor.device for monitor in self._monitors.values()])
        for (uuid, monitor), health in zip(self._monitors.items(), healths, strict=True):
            known = known_gpus[uuid]
            self.recovered |= known.lost and readings[uuid] is not None
            known.lost = readings[uuid] is None
            known.reset_required = _needs_reset(monitor.device)
            if not known.lost and monitor.mig != known.card.mig:
                known.card = replace(known.card, mig=monitor.mig)
            if monitor.health is not health and self._wirings.get(uuid) != _wiring(monitor.health):
                self._wirings.clear()
        if not self._wirings:
            self._read_topology()
        live = {uuid: self._monitors[uuid] for uuid, reading in readings.items() if reading}
        gpus = tuple(
            Gpu(
                known.card,
                readings[uuid],
                live[uuid].health,
                live[uuid].processes,
                instances=live[uuid].mig_reader.instances,
            )
            if uuid in live
            else known.unread
            for uuid, known in known_gpus.items()
        )
        counters = {uuid: gpu.counters() for uuid, gpu in live.items()}
        return {"driver": self.driver, "gpus": gpus, "counters": counters}

    def _enumerate(self) -> dict[str, Device]:
        devices = [Device.at(index) for index in range(self._count)]
        found: dict[str, Device] = {}
        cards: list[Card] = []
        silent, forbidden = [], []
        for index, device in enumerate(devices):
            uuid = None if device.errors else device.uuid()
            card = read_card(device, index, uuid) if uuid and uuid not in found else None
            if card and not device.errors & _GONE and device.uuid() == uuid:
                found[card.uuid] = device
                cards.append(card)
            elif binding.NO_PERMISSION in device.errors:
                forbidden.append(index)
            else:
                silent.append(index)
        if not found:
            _raise_if_driver_gone(devices)
            if forbidden:
                raise DriverError(binding.NO_PERMISSION)
        self._inventory.update(cards, silent)
        refused = {index for index in silent if _needs_reset(devices[index])}
        for known in self._inventory.gpus.values():
            known.reset_required = known.card.index in refused
        if forbidden:
            self._note(named("GPU", forbidden), "this user may not open the device")
        if self._inventory.renumbered:
            self._note(
                "GPU indexes",
                "a GPU is missing, so nvidia-smi numbers the rest differently: go by the UUID",
            )
        return found

    def _attach(
        self, devices: dict[str, Device], clock: Callable[[], float], slow_interval: float
    ) -> None:
        known_gpus = self._inventory.gpus
        indexes = {known.card.pci_bus_id: known.card.index for known in known_gpus.values()}
        context = Context(clock, slow_interval, self.driver.version, indexes, self._graphics)
        unwatched = []
        for position, (uuid, device) in enumerate(devices.items()):
            known = known_gpus[uuid]
            self._monitors[uuid] = Monitor(device, known.totals, context, position, len(devices))
            if not self.xids.watch(device, uuid, known.card.pci_bus_id):
                unwatched.append(known.card.index)
        if unwatched:
            self._note(f"Xid events of {named('GPU', unwatched)}", "NVML does not offer them")

    def _note(self, subject: str, reason: str) -> None:
        self._unchecked.append(Unchecked(subject, reason))

    def _read_gpu(self, uuid: str, monitor: Monitor, profiled: bool) -> Reading | None:
        device = monitor.device
        device.errors.clear()
        if not _still_is(device, uuid):
            return None
        reading = monitor.read(profiled)
        # The UUID may come from NVML's cache, so it alone does not show that the GPU is there.
        vitals = (reading.power_watts, reading.sm_clock_hertz, reading.core_celsius)
        mute = vitals == (None, None, None) and device.errors - _REFUSALS
        unusable = device.errors & {*_GONE, binding.RESET_REQUIRED}
        return None if mute or unusable or not _still_is(device, uuid) else reading

    def _read_topology(self) -> None:
        """Peers are read again when a link or the fabric changes, as they do while a node boots."""
        live: list[tuple[KnownGpu, Device, Health]] = []
        for uuid, monitor in self._monitors.items():
            self._wirings[uuid] = _wiring(monitor.health)
            if monitor.health and not (known := self._inventory.gpus[uuid]).lost:
                live.append((known, monitor.device, monitor.health))
        peers = read_peers({k.card.index: (device, health.links) for k, device, health in live})
        for known, _, _ in live:
            if peers[known.card.index] != known.card.peers:
                known.card = replace(known.card, peers=peers[known.card.index])


def _needs_reset(device: Device) -> bool:
    return binding.RESET_REQUIRED in device.errors and not device.errors & _GONE


def _still_is(device: Device, uuid: str) -> bool:
    answer = device.uuid()
    if answer not in (uuid, None):
        raise DevicesChanged
    return answer is not None


def _raise_if_driver_gone(devices: list[Device]) -> None:
    for device in devices:
        if codes := device.errors & _DRIVER_GONE:
            raise DriverError(max(codes))


def _wiring(health: Health | None) -> object:
    return health and (health.fabric, [link.index for link in health.links if link.works])
