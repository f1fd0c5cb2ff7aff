"""A process's variables as they are now, read from the C library's `environ` in its memory.

/proc/PID/environ lacks what a script sets in `os.environ`, and a process title overwrites it.
The job controls this memory, so every length has a bound.
"""

import re
import struct
from collections.abc import Callable, Iterator, Mapping
from functools import partial, reduce
from itertools import islice, takewhile
from os import pread

from gpuwhy.collectors.jobs.environment import parse_environment

_Read = Callable[[int, int], bytes]  # given a size and an address

_LIBC = re.compile(rb"/(libc\.so\.6|libc-[\d.]+\.so|ld-musl-\w+\.so\.1)( \(deleted\))?$")
_MAX_MAPPINGS, _MAX_VARIABLES, _LONGEST_VARIABLE, _LONGEST_CHAIN = 1 << 16, 4096, 1100, 64
_HEADER = struct.Struct("<16xH14xQ16xH6x")  # type, and where and how many the segments are
_SEGMENT = struct.Struct("<I12xQ32x")  # type and address
_SYMBOL = struct.Struct("<6xHQ8x")  # section and address
_ET_EXEC, _PT_DYNAMIC, _DT_SYMTAB, _DT_GNU_HASH = 2, 2, 6, 0x6FFFFEF5
_HASH = reduce(lambda total, byte: (total * 33 + byte) % 2**32, b"__environ", 5381)


def read_live_environment(folder: str, executable: str) -> Mapping[str, str] | None:
    """The listed variables. None without the right to trace it, or where `environ` is not found."""
    try:
        with open(f"{folder}/mem", "rb", buffering=0) as memory:
            read = partial(pread, memory.fileno())
            found = (find_environ(read, start) for start in _images(folder, executable))
            address = next(filter(None, found), None)
            return parse_environment(read_strings(read, address)) if address else None
    except (OSError, OverflowError, LookupError, ArithmeticError, struct.error):
        return None


def _images(folder: str, executable: str) -> Iterator[int]:
    """Where the program starts, and then the C library. A program's own `environ` takes over."""
    program, libc = executable.encode(errors="surrogateescape"), None
    with open(f"{folder}/maps", "rb") as maps:
        for line in islice(maps, _MAX_MAPPINGS):
            if b" 00000000 " not in line:
                continue
            path = line.rstrip(b"\n").split(maxsplit=5)[-1]
            if path == program:
                yield int(line.partition(b"-")[0], 16)
            elif libc is None and _LIBC.search(path):
                libc = int(line.partition(b"-")[0], 16)
    if libc:
        yield libc


def find_environ(read: _Read, start: int) -> int | None:
    """Looks the symbol up as the dynamic linker does, in the ELF image that is loaded there."""
    kind, offset, count = _HEADER.unpack(read(_HEADER.size, start))
    bias = 0 if kind == _ET_EXEC else start
    segments = dict(_SEGMENT.iter_unpack(read(_SEGMENT.size * min(count, 64), start + offset)))
    entries = _words(read(2048, bias + segments[_PT_DYNAMIC]))
    tags = dict(takewhile(lambda pair: pair[0], zip(entries[::2], entries[1::2], strict=False)))
    # glibc has already added the bias to these, and musl has not.
    table, symbols = (
        at if at >= start else bias + at for at in (tags[_DT_GNU_HASH], tags[_DT_SYMTAB])
    )
    buckets, first, bloom_words = struct.unpack("<III", read(12, table))
    table += 16 + 8 * bloom_words
    (bucket,) = struct.unpack("<I", read(4, table + 4 * (_HASH % buckets)))
    for index in range(bucket, bucket + _LONGEST_CHAIN) if bucket else ():
        (link,) = struct.unpack("<I", read(4, table + 4 * (buckets + index - first)))
        if link | 1 == _HASH | 1:
            section, address = _SYMBOL.unpack(read(_SYMBOL.size, symbols + index * _SYMBOL.size))
            return bias + address if section else None
        if link & 1:  # the end of the chain
            break
    return None


def read_strings(read: _Read, environ: int) -> bytes:
    """In the form of /proc/PID/environ, less those that are too long to be kept."""
    pointers = _words(read(8 * _MAX_VARIABLES, _words(read(8, environ))[0]))
    strings = (read(_LONGEST_VARIABLE, at).partition(b"\0") for at in takewhile(bool, pointers))
    return b"".join(text + end for text, end, _ in strings if end)


def _words(data: bytes) -> tuple[int, ...]:
    """A read stops short where the mapping ends."""
    return struct.unpack_from(f"<{len(data) // 8}Q", data)
