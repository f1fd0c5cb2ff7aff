"""The Xid events that the driver queues for us."""

import ctypes
import struct

from gpuwhy.collectors.nvml.binding import Device, function
from gpuwhy.model.events import Event

_CRITICAL_XID = 0x8
_EVENT = struct.Struct("=QQQ8x")  # nvmlEventData_t: device, type, data
MAX_EVENTS_A_POLL = 256  # the rest stay queued


class Xids:
    """Receives Xid events from the driver."""

    def __init__(self) -> None:
        self._set = ctypes.c_void_p()
        function("nvmlEventSetCreate")(ctypes.byref(self._set))
        self._buffer = ctypes.create_string_buffer(_EVENT.size)
        self._by_handle: dict[int | None, str] = {}
        self._by_uuid: dict[str | None, str] = {}

    def watch(self, device: Device, uuid: str, pci_bus_id: str) -> bool:
        register = function("nvmlDeviceRegisterEvents")
        if not self._set or register(device.handle, ctypes.c_ulonglong(_CRITICAL_XID), self._set):
            return False
        self._by_handle[device.handle.value] = self._by_uuid[uuid] = pci_bus_id
        return True

    def drain(self) -> list[Event]:
        events = []
        wait = function("nvmlEventSetWait_v2", "nvmlEventSetWait")
        for _ in range(MAX_EVENTS_A_POLL if self._by_handle else 0):
            if wait(self._set, self._buffer, 0):
                break
            handle, kind, xid = _EVENT.unpack(self._buffer)
            # A GPU that has fallen off the bus can no longer say who it is.
            uuid = Device(ctypes.c_void_p(handle)).uuid()
            pci_bus_id = self._by_uuid.get(uuid) if uuid else self._by_handle.get(handle)
            if kind == _CRITICAL_XID and pci_bus_id is not None:
                events.append(Event("error", "nvml", "xid", xid=xid, pci_bus_id=pci_bus_id))
        return events

    def close(self) -> None:
        if self._set:
            function("nvmlEventSetFree")(self._set)
