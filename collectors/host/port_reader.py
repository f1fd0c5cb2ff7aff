"""The files of one port, under /sys/class/infiniband/DEVICE/ports/NUMBER."""

import os
import re
from collections.abc import Iterable

from gpuwhy.collectors.jobs.procfs import read
from gpuwhy.model.network import Port, PortState
from gpuwhy.text import printable

_STATES: dict[str, PortState] = {
    "DOWN": "down",
    "INIT": "init",
    "ARMED": "armed",
    "ACTIVE": "active",
    "ACTIVE_DEFER": "active",
}
_KINDS = {"InfiniBand": "InfiniBand", "Ethernet": "RoCE"}
_RATE = re.compile(r"(\d{1,6}(?:\.\d)?) Gb/sec(?: \((\d{1,2})X)?")
_ONE_LANE = re.compile(r"\(1X(?! XDR)")  # only XDR is cabled a lane at a time
_WORDS = ("port_rcv_data", "port_xmit_data")  # in counters/, of four bytes each
_BYTES = ("rx_bytes", "tx_bytes")  # in hw_counters/, on EFA and Broadcom's adapters
_WORDS_TOP = 2**32 - 1  # where an adapter has no extended counters
# In counters/, each with the value at which it stops.
_LINK_ERRORS = {
    "link_downed": 255,
    "link_error_recovery": 255,
    "local_link_integrity_errors": 15,
    "excessive_buffer_overrun_errors": 15,
    "symbol_error": 65535,
    "port_rcv_errors": 65535,
    "port_rcv_remote_physical_errors": 65535,
    "port_xmit_discards": 65535,
}
# In hw_counters/.
_RETRIES = ("local_ack_timeout_err", "packet_seq_err", "implied_nak_seq_err", "rnr_nak_retry_err")
_EFA_ERRORS = (
    "rx_drops",
    "rdma_read_wr_err",
    "rdma_write_wr_err",
    "unresponsive_remote_events",
    "impaired_remote_conn_events",
)


class _Counters:
    """Counters that are read together, each by a query to the adapter's firmware.

    Firmware that refuses one logs it in the kernel's log, so what has never worked is asked once.
    """

    def __init__(self, folder: str, names: Iterable[str]) -> None:
        self._paths = {name: f"{folder}/{name}" for name in names}
        self._worked = False
        self.failing = False

    def read(self) -> dict[str, int]:
        values: dict[str, int] = {}
        if self.failing and not self._worked:
            return values
        for name, path in self._paths.items():
            if (text := _text(path)).isdecimal() and len(text) <= 20:
                values[name] = int(text)
            elif os.path.exists(path):  # EINVAL, or "N/A (no PMA)"
                self.failing = True
                return values
        self._worked, self.failing = True, False
        return values


class PortReader:
    """Reads one port, and works out its traffic since the last read."""

    def __init__(self, sysfs: str, device: str, number: int) -> None:
        self._sysfs, self._device, self._number = sysfs, device, number
        adapter = f"{sysfs}/class/infiniband/{device}"
        self._folder = folder = f"{adapter}/ports/{number}"
        self.pci_path = os.path.realpath(f"{adapter}/device")
        self.virtual = os.path.lexists(f"{adapter}/device/physfn")
        counters, own = f"{folder}/counters", f"{folder}/hw_counters"
        other = "EFA" if os.path.exists(f"{own}/rx_drops") else "RDMA"
        self._kind = _KINDS.get(_text(f"{folder}/link_layer"), other)
        self._board = printable(_text(f"{adapter}/board_id"), 40)
        self._in_words = not os.path.exists(f"{own}/{_BYTES[0]}")
        self._traffic = _Counters(counters, _WORDS) if self._in_words else _Counters(own, _BYTES)
        self._errors = [_Counters(own, _EFA_ERRORS if self._kind == "EFA" else _RETRIES)]
        if not self.virtual:  # the link is its parent's
            self._errors.append(_Counters(counters, _LINK_ERRORS))
        self.lanes = 0  # at the last read; 0 if it is down, a bond, or does not say
        self._last: tuple[float, int | None, int | None] = (0, None, None)

    @property
    def errors_refused(self) -> bool:
        return any(counters.failing for counters in self._errors)

    def read(self, now: float) -> Port:
        """What the port shows now. The collector adds what it has shown before."""
        state = _STATES.get(self._word("state"), "unknown")
        received, sent = self._bytes()
        (then, received_then, sent_then), self._last = self._last, (now, received, sent)
        errors = {name: n for counters in self._errors for name, n in counters.read().items()}
        gigabits, best, self.lanes = self._link() if state == "active" else (None, None, 0)
        return Port(
            printable(self._device),
            self._number,
            state,
            self._kind,
            self._word("phys_state"),
            gigabits=gigabits,
            best_gigabits=best,
            receive_bytes=received,
            transmit_bytes=sent,
            receive_rate=_rate(received_then, received, now - then),
            transmit_rate=_rate(sent_then, sent, now - then),
            errors=errors,
            saturated=tuple(name for name, n in errors.items() if n == _LINK_ERRORS.get(name)),
            board=self._board,
        )

    def _word(self, name: str) -> str:
        """Of a file that reads like `4: ACTIVE`."""
        return printable(_text(f"{self._folder}/{name}").partition(": ")[2], 30)

    def _bytes(self) -> list[int | None]:
        values = self._traffic.read()
        if not self._in_words:
            return [values.get(name) for name in _BYTES]
        return [
            None if (n := values.get(name)) in (None, _WORDS_TOP) else 4 * (n or 0)
            for name in _WORDS
        ]

    def _link(self) -> tuple[float | None, float | None, int]:
        """Its speed, the speed that it should have by what it shows, and its lanes."""
        if self._kind == "RoCE" and (bonded := self._bond_gigabits()):
            return bonded, bonded, 0
        text = _text(f"{self._folder}/rate")
        if not (rate := _RATE.match(text)):
            return None, None, 0
        narrow = self._kind == "InfiniBand" and _ONE_LANE.search(text)
        return float(rate[1]), float(rate[1]) * (4 if narrow else 1), int(rate[2] or 0)

    def _bond_gigabits(self) -> float | None:
        """A bond's port gives one member's rate, and stays active when it loses the other."""
        name = _text(f"{self._folder}/gid_attrs/ndevs/0")
        interface = f"{self._sysfs}/class/net/{name}"
        if not name or not os.path.isdir(f"{interface}/bonding"):
            return None
        megabits = _text(f"{interface}/speed")
        return int(megabits) / 1000 if megabits.isdecimal() and len(megabits) < 10 else None


def _text(path: str) -> str:
    return (read(path) or b"").decode("ascii", "replace").strip()


def _rate(before: int | None, after: int | None, seconds: float) -> float | None:
    """A counter that steps down was reset."""
    if before is None or after is None or after < before or seconds <= 0:
        return None
    return round((after - before) / seconds)
