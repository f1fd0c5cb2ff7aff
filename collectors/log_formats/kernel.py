"""The kernel log: Xid and SXid, a GPU off the bus, and IOMMU faults.

Fabric Manager's log repeats the SXids in words of its own.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from gpuwhy.collectors.log_formats.rules import Message, Rules, optional_int
from gpuwhy.model.events import (
    HARMLESS,
    NVLINK5_XIDS,
    OFF_THE_BUS_XID,
    RECOVERY_XID,
    Event,
    EventCode,
)

rules = Rules()

RECOVERY_ACTIONS = {
    "none": "none",
    "gpu reset required": "reset",
    "node reboot required": "reboot",
    "os reboot": "reboot",
    "system reboot": "reboot",
    "drain p2p": "drain_p2p",
    "drain and reset": "drain_and_reset",
    "recover imex domain": "recover_imex",
}

_HEX = "[0-9a-fA-F]"
_ADDRESS = rf"(?:{_HEX}{{4,8}}:)?(?:0x)?{_HEX}{{2}}:(?:0x)?{_HEX}{{2}}(?:\.[0-7])?"
_DEVICE = re.compile(rf"([\w-]{{1,32}}) ({_HEX}{{4}}:{_HEX}{{2}}:{_HEX}{{2}}\.[0-7]): $", re.ASCII)
_PID = re.compile(r"pid=(\d{1,9})\b", re.ASCII)
_NEW_ACTION = re.compile(r" to 0x[0-9a-f]{1,8} \(([^)]{1,40})\)")
_FATAL = re.compile(r"(?<!Non-)\bFatal\b")
_LINK_DOWN = re.compile(rf"NETIR_LINK_(?:EVT|DOWN)[^(]{{0,60}}\(0x({_HEX}{{8}})")
_LINK_DOWNS_WITHOUT_RESET = (0x26, 0x28)  # marked fatal, yet NVIDIA's catalogue says to ignore them
# The unit, without its pipe's number, and the error status, which is the second word in brackets.
_NVLINK_STATUS = re.compile(
    r"\b([A-Z_]{3,24}?)(?:_PIPE\d)? {1,16}Non-?fatal[^(]{0,60}"
    rf"\(0x{_HEX}{{8}} 0x({_HEX}{{8}})"
)
# By unit: the bits of the status that the catalogue says to ignore, in both of its steps.
_HARMLESS_BITS = {
    "SAW_MVB": 0x4 | 0x20,
    "RLW_REMAP": 0x100 | 0x200,
    "RLW_RSPCOL": 0x1,
    "RLW_SRC_TRACK": 0x2,
    "RLW_TAGSTATE": 0x1 | 0x10000,
    "TLW_CTRL": 0x1,
    "TLW_RX": 0x1,
    "TLW_TX": 0x1,
}
_HARMLESS_EVENT = ("NETIR_MFDE_EVENT", 3)  # this unit's status is a number, not bits
_SWITCH_OUTAGE = "NVSwitch "


def sysfs_address(text: str) -> str:
    *domain, bus, slot = text.lower().replace("0x", "").split(":")
    return f"{int(domain[0], 16) if domain else 0:04x}:{bus}:{slot if '.' in slot else slot + '.0'}"


@rules.on(
    "Xid (",
    regex=rf"NVRM: Xid \((?:PCI:)?({_ADDRESS})[^)]{{0,40}}\): (\d{{1,5}})[, ](.{{0,300}}).*",
)
def _xid(message: Message) -> Iterator[Event]:
    xid, text = int(message.match[2]), message.match[3]
    pid = _PID.search(text)
    action = _NEW_ACTION.search(text) if xid == RECOVERY_XID else None
    detail = RECOVERY_ACTIONS.get(action[1].lower(), "") if action else ""
    fatal = xid in NVLINK5_XIDS and bool(_FATAL.search(text))
    if fatal and (link_down := _LINK_DOWN.search(text)):
        fatal = int(link_down[1], 16) >> 20 & 0x3F not in _LINK_DOWNS_WITHOUT_RESET
    if xid in NVLINK5_XIDS and _is_harmless(text):
        detail = HARMLESS
    yield _fault(
        message,
        "xid",
        message.match[1],
        f"{xid}:{detail}:{fatal}",
        xid=xid,
        pid=optional_int(pid[1] if pid else None),
        detail=detail,
        fatal=fatal,
    )


def _is_harmless(text: str) -> bool:
    if not (found := _NVLINK_STATUS.search(text)):
        return False
    unit, status = found[1], int(found[2], 16)
    only_harmless_bits = status and not status & ~_HARMLESS_BITS.get(unit, 0)
    return bool(only_harmless_bits) or (unit, status) == _HARMLESS_EVENT


@rules.on("Xid (", regex=rf"SXid \((?:PCI:)?({_ADDRESS})\): (\d{{1,6}}), (\w{{0,12}})")
def _sxid(message: Message) -> Iterator[Event]:
    address, sxid, word = message.match.groups()
    yield _fault(
        message,
        "sxid",
        address,
        f"sxid{sxid}",
        continues=word not in ("Fatal", "Non"),
        sxid=int(sxid),
        fatal=word == "Fatal",
    )


@rules.on(
    "NVSwitch",
    regex=rf"detected NVSwitch (non-)?fatal error (\d{{1,6}}) .{{0,60}}?pci bus id ({_ADDRESS})",
)
def _fabric_managers_sxid(message: Message) -> Iterator[Event]:
    mild, sxid, address = message.match.groups()
    event = _fault(message, "sxid", address, f"sxid{sxid}", sxid=int(sxid), fatal=not mild)
    outage = f"{_SWITCH_OUTAGE}{address} {sxid}"
    yield replace(event, incident=message.context.outage(outage)) if mild else event


@rules.on("NVSwitch", regex="Successfully configured all the available", trouble=False)
def _switches_set_up(message: Message) -> Iterator[Event]:
    """Fabric Manager's log goes on through reboots, and a mild error does not outlast one."""
    for outage in [name for name in message.context.outages if name.startswith(_SWITCH_OUTAGE)]:
        yield from message.recovered("kernel", outage)


@rules.on("The NVIDIA GPU", regex=rf"NVRM: The NVIDIA GPU ({_ADDRESS})", trouble=False)
def _named_gpu(message: Message) -> tuple[()]:
    message.context.named_gpu = message.match[1]
    return ()


@rules.on(
    "fallen off the bus",
    regex=rf"NVRM: (?:GPU (?:at )?(?:PCI:)?({_ADDRESS}):? (?:GPU )?has )?fallen off the bus",
)
def _off_the_bus(message: Message) -> Iterator[Event]:
    address = message.match[1] or message.context.named_gpu
    yield _fault(message, "gpu_off_bus", address, f"{OFF_THE_BUS_XID}::False", continues=True)


@rules.on(
    "IO_PAGE_FAULT",
    regex=rf"AMD-Vi: Event logged \[IO_PAGE_FAULT(?: device=({_ADDRESS}))?",
)
def _amd_fault(message: Message) -> Iterator[Event]:
    device = _DEVICE.search(message.prefix[-64:])
    address = message.match[1] or (device[2] if device else "")
    # With no address in the brackets, the prefix names the faulting device's own driver.
    other = device and not message.match[1] and device[1] not in ("nvidia", "vfio-pci", "pci")
    detail = "other_device" if other else ""
    yield _fault(message, "iommu_fault", address, "iommu", continues=True, detail=detail)


@rules.on(
    "Request device [",
    regex=rf"DMAR: ?\[DMA (?:Read|Write)[^\]]{{0,24}}\] Request device \[({_ADDRESS})\]",
)
def _intel_fault(message: Message) -> Iterator[Event]:
    yield _fault(message, "iommu_fault", message.match[1], "iommu", continues=True)


def _fault(
    message: Message,
    code: EventCode,
    address: str,
    burst: str,
    *,
    continues: bool = False,
    **fields: Any,
) -> Event:
    bus_id = sysfs_address(address) if address else ""
    incident = message.context.incidents.join_burst(
        f"{bus_id}/{burst}", message.time.seconds, continues=continues
    )
    return message.event(
        "error", "kernel", code, incident=incident, pci_bus_id=bus_id, reporting_ranks=(), **fields
    )
