"""The kernel's tables of TCP and UDP connections."""

import sys
from contextlib import suppress

from gpuwhy.collectors.jobs.procfs import read

TABLE_BYTES = 4 << 20  # 28,000 connections
_MAPPED = bytes(10) + b"\xff\xff"  # an IPv4 address, in IPv6
_LOOPBACK6 = bytes(15) + b"\1"

Address = tuple[bytes, int]
Connections = dict[tuple[Address, Address], int]  # inodes, by the local and the far address


def read_connections(folder: str, protocol: str) -> Connections:
    """Of the network namespace of the process with that folder."""
    tables = (read(f"{folder}/net/{protocol}{v}", TABLE_BYTES) or b"" for v in ("", "6"))
    return parse_connections(b"\n".join(tables))


def parse_connections(table: bytes) -> Connections:
    """From /proc/net/tcp and its kin."""
    found = {}
    for row in map(bytes.split, table.splitlines()):
        with suppress(ValueError, IndexError):  # a heading, or a row that was cut
            found[_address(row[1]), _address(row[2])] = int(row[9])
    return found


def stays_here(connections: Connections, near: Address, far: Address) -> bool:
    """Whether its far end is in the same network namespace."""
    loopback = far[0] == _LOOPBACK6 or (len(far[0]) == 4 and far[0][0] == 127)
    return (far, near) in connections or far[0] == near[0] or loopback


def _address(text: bytes) -> Address:
    host, port = text.split(b":")
    words = (int(host[at : at + 8], 16) for at in range(0, len(host), 8))
    packed = b"".join(word.to_bytes(4, sys.byteorder) for word in words).removeprefix(_MAPPED)
    return packed if any(packed) else b"", int(port, 16)
