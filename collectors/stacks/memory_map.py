"""Which program or library an address of a process belongs to."""

import re

from gpuwhy.collectors.jobs.procfs import read

_MAPS_BYTES = 4 << 20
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
