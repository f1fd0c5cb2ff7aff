"""The MIG instances of one GPU. Nothing here is called while its MIG mode is off."""

import ctypes
import re

from gpuwhy.collectors.nvml import gpm
from gpuwhy.collectors.nvml.binding import NOT_FOUND, Device
from gpuwhy.collectors.nvml.processes import Processes
from gpuwhy.model.gpus import GpuProcess
from gpuwhy.model.mig import MigInstance
from gpuwhy.text import printable

# "NVIDIA H100 80GB HBM3 MIG 1c.3g.40gb" is one compute slice of a 3g.40gb instance.
_PROFILE = re.compile(r"MIG (?:\d+c\.)?(\S+)")

_Slots = dict[int, dict[str, Device]]  # by GPU instance, then by the compute instance's UUID


class _InstanceReader:
    """One GPU instance, through the handles of its compute instances."""

    def __init__(self, parent: Device, number: int, devices: dict[str, Device]) -> None:
        self._number, self.devices = number, devices
        self._first = next(iter(devices.values()))
        named = _PROFILE.search(self._first.get("Name") or "")
        self._profile = printable(named[1], 40) if named else ""
        self._lists = [Processes(device) for device in devices.values()]
        self._gpm = gpm.Gpm(Device(parent.handle), number)
        self._memory: tuple[int | None, int | None, int | None] | None = None
        self.processes: list[GpuProcess] | None = None

    def read(self, slow_turn: bool) -> MigInstance:
        if slow_turn or self._memory is None:
            self._gpm.probe()
            for each in self._lists:
                each.probe()
        listed = [found for each in self._lists if (found := each.read()) is not None]
        processes = [process for found in listed for process in found] if listed else None
        if slow_turn or self._memory is None or processes != self.processes:
            self._memory = self._first.memory()
        self.processes = processes
        self._gpm.sample(nvlink=False)
        if slow_turn:
            self._gpm.read_slow()
        activity = self._gpm.values.get
        return MigInstance(
            self._number,
            self._profile,
            tuple(self.devices),
            *self._memory,
            pids=None if processes is None else tuple(sorted({p.pid for p in processes})),
            sm_active=activity(gpm.SM),
            tensor_active=activity(gpm.TENSOR),
            dram_active=activity(gpm.DRAM),
            graphics_active=self._gpm.graphics_active,
        )

    def close(self) -> None:
        self._gpm.close()


class Mig:
    """Looks for instances on the slow tier, and at once when one of them has gone."""

    def __init__(self, device: Device) -> None:
        self._device = Device(device.handle)  # what fails here says nothing of the whole GPU
        self._readers: dict[int, _InstanceReader] = {}
        self._searched = self._slow_turn = False
        self.instances: tuple[MigInstance, ...] = ()
        self.processes: tuple[GpuProcess, ...] | None = None  # of all instances
        self.incomplete = False  # NVML refused to show some

    def take_slow_turn(self) -> None:
        """With the next read."""
        self._slow_turn = True

    def read(self) -> None:
        if self._slow_turn or not self._searched or not self._handles_hold():
            self._search()
        self.instances = tuple(each.read(self._slow_turn) for each in self._readers.values())
        self._slow_turn = False
        lists = [each.processes for each in self._readers.values() if each.processes is not None]
        processes = tuple(process for found in lists for process in found) if lists else None
        if processes != self.processes:
            self.processes = processes

    def close(self) -> None:
        for reader in self._readers.values():
            reader.close()
        self._readers, self.instances, self.processes = {}, (), None
        self._searched = self.incomplete = False

    def _handles_hold(self) -> bool:
        """When the GPU is split afresh, a handle stops working or means another instance."""
        devices = (item for reader in self._readers.values() for item in reader.devices.items())
        return all(device.uuid() == uuid for uuid, device in devices)

    def _search(self) -> None:
        old, self._readers, self._searched = self._readers, {}, True
        for number, devices in sorted(self._slots().items()):
            if number in old and _handles(old[number].devices) == _handles(devices):
                self._readers[number] = old.pop(number)
            else:
                self._readers[number] = _InstanceReader(self._device, number, devices)
        for reader in old.values():
            reader.close()

    def _slots(self) -> _Slots:
        parent, found, unnamed = self._device, _Slots(), False
        parent.errors.clear()
        for slot in range(parent.number("MaxMigDeviceCount") or 0):
            if handle := parent.get("MigDeviceHandleByIndex", slot):
                device = Device(ctypes.cast(handle, ctypes.c_void_p))
                number, uuid = device.number("GpuInstanceId"), device.uuid()
                if number is None or uuid is None:
                    unnamed = True
                else:
                    found.setdefault(number, {})[uuid] = device
        self.incomplete = unnamed or bool(parent.errors - {NOT_FOUND})  # which is an empty slot
        return found


def _handles(devices: dict[str, Device]) -> dict[str, int | None]:
    return {uuid: device.handle.value for uuid, device in devices.items()}
