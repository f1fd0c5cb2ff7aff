"""Which program or library an address of a process belongs to."""

import os
import re
from collections.abc import Iterable

from gpuwhy.collectors.jobs.procfs import read

_MAPS_BYTES = 4 << 20
_CODE = re.compile(rb"^(\w+)-(\w+) r-xp .*/(.*)$", re.MULTILINE)
# Its writable part, and the nameless one behind it that holds what starts as zero.
_INTERPRETER = re.compile(
    rb"^(\w+)-(\w+) rw.*/(?:lib)?python[^/\n]*\n(?:\2-(\w+) rw-p 0+ 00:00 0 *$)?", re.MULTILINE
)


def read_maps(folder: str) -> bytes:
    return read(f"{folder}/maps", _MAPS_BYTES) or b""


def in_interpreter(maps: bytes, address: int) -> bool:
    """Whether it is one of Python's static variables."""
    parts = _INTERPRETER.findall(maps)
    return any(int(start, 16) <= address < int(zeros or end, 16) for start, end, zeros in parts)


def library_at(maps: bytes, addresses: Iterable[int]) -> list[str]:
    """The file's name, for each of these addresses that points at code."""
    code = [(range(int(a, 16), int(b, 16)), name) for a, b, name in _CODE.findall(maps)]
    return [os.fsdecode(name) for address in addresses for span, name in code if address in span]
