"""Which user owns the other end of a TCP connection, by the kernel's tables of sockets."""

import ipaddress
import struct
from contextlib import suppress
from typing import Any

SocketAddress = tuple[Any, ...]  # the host and the port come first

_MAPPED = bytes(10) + b"\xff\xff"  # before an IPv4 address, in an IPv6 socket
_UID, _INODE = 7, 9  # columns


def socket_owner(theirs: SocketAddress, ours: SocketAddress) -> int | None:
    """The uid. None if that socket is not open on this machine. It can take milliseconds."""
    ends = [(_packed(host), port) for host, port, *_ in (theirs, ours)]
    tables = {"tcp6": ends}
    if len(ends[0][0]) == 4:
        tables = {"tcp": ends, "tcp6": [(_MAPPED + host, port) for host, port in ends]}
    for table, both in tables.items():
        wanted = f": {' '.join(_spelt(*end) for end in both)} "
        # A kernel without IPv6 has no table for it.
        with suppress(FileNotFoundError), open(f"/proc/self/net/{table}") as rows:
            for row in (row.split() for row in rows if wanted in row):
                if row[_INODE] != "0":  # one that has been closed reads as root's
                    return int(row[_UID])
    return None


def is_loopback(host: str) -> bool:
    return ipaddress.ip_address(_packed(host)).is_loopback


def _packed(host: str) -> bytes:
    return ipaddress.ip_address(host).packed.removeprefix(_MAPPED)


def _spelt(host: bytes, port: int) -> str:
    return "".join(f"{word:08X}" for (word,) in struct.iter_unpack("=I", host)) + f":{port:04X}"
