"""Another process's memory, and the containers of GCC's C++ library in it.

The job controls every byte and changes them while they are read, so each length has a bound,
and so has the reading in a poll.
"""

import os
import struct
from collections.abc import Callable
from typing import TypeVar

Key = TypeVar("Key", int, bytes)

# In reads, each of which counts once more for each KiB: a few ms a poll, and 8 times that at first.
_ALLOWANCE, _MOST_SAVED = 4096, 32768
_LONGEST_STRING = 4096
_DEEPEST_MAP = 48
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
        self._pread, self._allowance = pread, _MOST_SAVED

    @classmethod
    def of(cls, descriptor: int) -> "Memory":
        """Of an open /proc/PID/mem, which never passes to another process or program."""
        return cls(lambda size, address: os.pread(descriptor, size, address))

    def renew(self) -> None:
        """Once a poll."""
        self._allowance = min(self._allowance + _ALLOWANCE, _MOST_SAVED)

    def read(self, address: int, size: int) -> bytes:
        require(self._allowance > 0)
        self._allowance -= 1 + (size >> 10)
        try:
            data = self._pread(size, address) if size else b""
        except (OSError, OverflowError):
            raise Garbled from None
        if len(data) < size:
            raise Garbled if data else Gone
        return data

    def word(self, address: int) -> int:
        return word(self.read(address, 8), 0)

    def string(self, holder: bytes, offset: int = 0) -> bytes:
        """The std::string at `offset` in bytes that have been read."""
        address, length = _PAIR.unpack_from(holder, offset)
        require(length <= _LONGEST_STRING)
        return self.read(address, length)

    def vector(self, holder: bytes, offset: int, most: int) -> bytes:
        """The first `most` bytes of a std::vector."""
        begin, end = _PAIR.unpack_from(holder, offset)
        require(begin <= end)
        return self.read(begin, min(end - begin, most))

    def find(self, address: int, key: Key, key_of: Callable[[bytes], Key], size: int) -> bytes:
        """The first `size` bytes of the item with this key in a std::map, or none."""
        node = self.word(address + _ROOT)
        for _ in range(_DEEPEST_MAP):
            if not node:
                return b""
            data = self.read(node, _ITEM + size)
            if (found := key_of(data[_ITEM:])) == key:
                return data[_ITEM:]
            node = _PAIR.unpack_from(data, _CHILDREN)[found < key]
        raise Garbled


def word(data: bytes, offset: int) -> int:
    return int.from_bytes(data[offset : offset + 8], "little")
