"""Another process's memory, and the containers of GCC's C++ library in it.

The job controls every byte and changes them while they are read, so each length has a bound.
"""

import os
import struct
from collections.abc import Callable

from gpuwhy.text import printable

_LONGEST_STRING = 4096
_PAIR = struct.Struct("QQ")
_ROOT, _CHILDREN, _ITEM = 16, 16, 32  # in a std::map, and in one of its nodes


class Garbled(Exception):
    """The memory does not hold what it should: it has just changed, or is laid out otherwise."""


class Gone(Exception):
    """The process has exited, or has become another program."""


def require(condition: object) -> None:
    if not condition:
        raise Garbled


class Memory:
    """`pread` takes a size and an address."""

    def __init__(self, pread: Callable[[int, int], bytes]) -> None:
        self._pread = pread

    @classmethod
    def of(cls, descriptor: int) -> "Memory":
        """Of an open /proc/PID/mem, which never passes to another process or program."""
        return cls(lambda size, address: os.pread(descriptor, size, address))

    def read(self, address: int, size: int) -> bytes:
        try:
            data = self._pread(size, address) if size else b""
        except (OSError, OverflowError):
            raise Garbled from None
        if len(data) < size:
            raise Garbled if data else Gone
        return data

    def word(self, address: int) -> int:
        return word(self.read(address, 8), 0)

    def string(self, holder: bytes, offset: int = 0) -> str:
        """The std::string at `offset` in bytes that have been read."""
        address, length = _PAIR.unpack_from(holder, offset)
        require(length <= _LONGEST_STRING)
        return printable(self.read(address, length).decode(errors="replace"), _LONGEST_STRING)

    def vector(self, holder: bytes, offset: int, most: int) -> bytes:
        """The first `most` bytes of a std::vector."""
        begin, end = _PAIR.unpack_from(holder, offset)
        require(begin <= end)
        return self.read(begin, min(end - begin, most))

    def items(self, address: int, size: int, most: int) -> list[bytes]:
        """The first `size` bytes of each of a std::map's items, up to `most` of them."""
        nodes, found = [self.word(address + _ROOT)], list[bytes]()
        while nodes and len(found) < most:
            if node := nodes.pop():
                data = self.read(node, _ITEM + size)
                nodes += _PAIR.unpack_from(data, _CHILDREN)
                found.append(data[_ITEM:])
        return found


def word(data: bytes, offset: int) -> int:
    return int.from_bytes(data[offset : offset + 8], "little")
