"""The socket at the other end of a socket."""

import os
import socket
import struct
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import count, islice, takewhile
from typing import NamedTuple

from gpuwhy.collectors.jobs.connections import (
    TABLE_BYTES,
    Address,
    Connections,
    read_connections,
    stays_here,
)
from gpuwhy.collectors.jobs.procfs import link, read
from gpuwhy.collectors.stacks.table import ProcessTable

_MOST_NAMESPACES = 16
_DNS_PORT = 53
# From linux/sock_diag.h and linux/unix_diag.h.
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _DUMP_REQUEST = 4, 20, 0x301
_SHOW_PEER_AND_PENDING, _PEER, _PENDING = 0x4 | 0x8, 2, 3

_NOWHERE: Address = (b"", 0)


class FarEnd(NamedTuple):
    """Sockets on this host, by inode; or another host."""

    inodes: tuple[int, ...] = ()
    remote: bool = False


class Sockets:
    """For one sample. Each of the kernel's tables is read when it is first needed, and once."""

    def __init__(self, table: ProcessTable) -> None:
        self._table = table
        self._connections: dict[tuple[str | None, str], Connections] = {}

    def far_end(self, pid: int, descriptor: int, inode: int) -> FarEnd:
        folder = f"{self._table.procfs}/{pid}"
        try:
            protocol = os.getxattr(f"{folder}/fd/{descriptor}", "system.sockprotoname")
        except OSError:
            return FarEnd()
        if protocol.startswith((b"TCP", b"UDP")):
            return self._over_ip(pid, protocol[:3].decode().lower(), inode)
        if not protocol.startswith(b"UNIX"):
            return FarEnd()
        if inode in self._unix_peers:
            return FarEnd((peer,) if (peer := self._unix_peers[inode]) else ())
        return FarEnd(likely_unix_peers(read(f"{folder}/net/unix", TABLE_BYTES) or b"", inode))

    def _over_ip(self, pid: int, protocol: str, inode: int) -> FarEnd:
        ours = self._read(pid, protocol)
        ends = next((ends for ends, one in ours.items() if one == inode), None)
        if ends is None:  # beyond what is read of a long table, where most lead to other hosts
            return FarEnd(remote=True)
        near, far = ends
        if far == _NOWHERE:
            return FarEnd()
        if far[1] == _DNS_PORT:  # a resolver on this host only passes the question on
            return FarEnd(remote=True)
        if stays_here(ours, near, far):
            return FarEnd(_answering(ours, near, far))
        for other in self._namespaces:  # a container's, or the host's
            if (far, near) in (theirs := self._read(other, protocol)):
                return FarEnd(_answering(theirs, near, far))
        return FarEnd(remote=True)

    def _read(self, pid: int, protocol: str) -> Connections:
        folder = f"{self._table.procfs}/{pid}"
        key = (link(f"{folder}/ns/net"), protocol)
        if key not in self._connections:
            self._connections[key] = read_connections(folder, protocol)
        return self._connections[key]

    @cached_property
    def _namespaces(self) -> list[int]:
        """A process in each network namespace, the host's first."""
        pids = reversed(self._table.stats)
        spaces = {link(f"{self._table.procfs}/{pid}/ns/net"): pid for pid in pids}
        return list(islice((pid for space, pid in spaces.items() if space), _MOST_NAMESPACES))

    @cached_property
    def _unix_peers(self) -> dict[int, int]:
        """Of our own network namespace. One that is not accepted yet has the listener."""
        peers: dict[int, int] = {}
        with suppress(OSError):
            for inode, attributes in _unix_sockets():
                peers[inode] = peers.get(inode) or int.from_bytes(
                    attributes.get(_PEER, b""), sys.byteorder
                )
                for (client,) in struct.iter_unpack("I", attributes.get(_PENDING, b"")):
                    peers[client] = inode
        return peers


def likely_unix_peers(table: bytes, inode: int) -> tuple[int, ...]:
    """From /proc/net/unix, which names no peers but is all that another namespace shows us.

    The two of a pair are numbered one after the other. A client's peer has its server's name.
    """
    rows = [row for row in map(bytes.split, table.splitlines()) if row[5:6] == [b"03"]]
    named = {int(row[6]): len(row) > 7 for row in rows if len(row) > 6}
    if named.get(inode, True):
        return ()
    below, above = (
        len(list(takewhile(lambda one: named.get(one) is False, count(inode + step, step))))
        for step in (-1, 1)
    )
    if (below + above) % 2:
        return (inode - 1 if below % 2 else inode + 1,)
    neighbours = (one for one in (inode - 1, inode + 1) if named.get(one) is False)
    return (*neighbours, *(one for one, has_name in named.items() if has_name and one))


def _answering(connections: Connections, near: Address, far: Address) -> tuple[int, ...]:
    """Until a connection is accepted it has no inode, and the listener stands for it."""
    ends = ((far, near), (far, _NOWHERE), ((b"", far[1]), _NOWHERE))
    return tuple(filter(None, map(connections.get, ends)))[:1]


def _unix_sockets() -> Iterator[tuple[int, dict[int, bytes]]]:
    """Each one's inode and attributes, from the kernel's socket diagnostics."""
    request = struct.pack("BxxxiII8x", socket.AF_UNIX, -1, 0, _SHOW_PEER_AND_PENDING)
    header = struct.pack("IHH8x", 16 + len(request), _SOCK_DIAG_BY_FAMILY, _DUMP_REQUEST)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG) as kernel:
        kernel.settimeout(1)
        kernel.send(header + request)
        while True:
            for kind, body in _records(kernel.recv(1 << 16), struct.Struct("IH10x")):
                if kind != _SOCK_DIAG_BY_FAMILY:  # the end, or an error
                    return
                inode = int.from_bytes(body[4:8], sys.byteorder)
                yield inode, dict(_records(body[16:], struct.Struct("HH")))


def _records(data: bytes, header: struct.Struct) -> Iterator[tuple[int, bytes]]:
    """Netlink's messages and attributes both begin with their length and kind."""
    at = 0
    while at + header.size <= len(data):
        length, kind = header.unpack_from(data, at)
        yield kind, data[at + header.size : at + length]
        at += max(length + 3 & ~3, header.size)
