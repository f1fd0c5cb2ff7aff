"""Finds symbols in a library's full symbol table, which is not loaded with it.

The file is the job's, and may be anything. It is read in pieces, and its sizes have bounds.
"""

import os
import struct
from collections.abc import Collection, Iterator

_MAGIC = b"\x7fELF\x02\x01"  # 64 bits, little-endian
_HEADER = struct.Struct("<40xQ10xHH2x")
_SECTION = struct.Struct("<4xI16xQQI20x")
_SYMBOL = struct.Struct("<I2xHQQ")
_SYMTAB = 2
_PIECE = _SYMBOL.size << 12
_LONGEST_NAME = 256
_MOST_SECTIONS = 1024
# PyTorch's largest are 13 and 76 MB.
_LARGEST_SYMBOL_TABLE, _LARGEST_STRING_TABLE = 64 << 20, 320 << 20


def find_symbols(descriptor: int, names: Collection[bytes]) -> dict[bytes, int]:
    """The offset from the library's start of each of these 8-byte variables that it defines."""
    try:
        symbols, strings = _tables(descriptor)
    except (struct.error, LookupError, OverflowError):
        return {}
    wanted, found = _name_offsets(descriptor, strings, names), {}
    for _, piece in _pieces(descriptor, symbols):
        if not wanted:
            break
        column = memoryview(piece)[: len(piece) - len(piece) % _SYMBOL.size].cast("I")
        offsets = column[:: _SYMBOL.size // 4].tolist()
        for offset in wanted.keys() & offsets:
            _, section, value, size = _SYMBOL.unpack_from(
                piece, offsets.index(offset) * _SYMBOL.size
            )
            if section and size == 8:
                found[wanted.pop(offset)] = value
    return found


def _tables(descriptor: int) -> tuple[range, range]:
    """Where the symbols and their names are in the file."""
    header, end = os.pread(descriptor, _HEADER.size, 0), os.fstat(descriptor).st_size
    start, size, count = _HEADER.unpack(header)
    if not header.startswith(_MAGIC) or size != _SECTION.size or start > end:
        raise LookupError
    table = os.pread(descriptor, size * min(count, _MOST_SECTIONS), start)
    sections = list(_SECTION.iter_unpack(table))
    _, symbols, symbols_size, link = {section[0]: section for section in sections}[_SYMTAB]
    _, strings, strings_size, _ = sections[link]
    return (
        range(symbols, min(symbols + min(symbols_size, _LARGEST_SYMBOL_TABLE), end)),
        range(strings, min(strings + min(strings_size, _LARGEST_STRING_TABLE), end)),
    )


def _name_offsets(descriptor: int, strings: range, names: Collection[bytes]) -> dict[int, bytes]:
    missing, found = set(names), {}
    for start, piece in _pieces(descriptor, strings, _LONGEST_NAME):
        for name in list(missing):
            if (at := piece.find(name + b"\0")) >= 0:
                found[start + at] = name
                missing.remove(name)
        if not missing:
            break
    return found


def _pieces(descriptor: int, span: range, overlap: int = 0) -> Iterator[tuple[int, bytes]]:
    for at in span[::_PIECE]:
        yield at - span.start, os.pread(descriptor, min(_PIECE + overlap, span.stop - at), at)
