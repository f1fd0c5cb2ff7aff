"""The line of the user's code that made a call, from the traceback that PyTorch kept of it.

A traceback holds code objects and offsets into their instructions. The formats are those of
CPython 3.10 to 3.14; with any other, the types that are checked give no location.
"""

import struct
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from gpuwhy.bounded import remember
from gpuwhy.collectors.torch.memory import Garbled, Memory, require, word
from gpuwhy.model.stacks import Frame, own_frame
from gpuwhy.text import printable

_FRAME = struct.Struct("Qi4x")
_FRAMES = 8  # in a traceback
_MOST_FRAMES = 64
_MOST_REMEMBERED = 128
_LONGEST_TEXT = 1024
_LONGEST_TABLE = 64 << 10
_TYPE, _LENGTH, _CONTENT = 8, 16, 32  # in an object; a str has its flags where bytes has content
_TYPE_NAME = 24
_TYPE_SIZES = struct.Struct("32xQQ")
_COMPACT, _ASCII = 0x20, 0x40
_ENCODINGS = {1: "latin-1", 2: "utf-16-le", 4: "utf-32-le"}  # by the width of a character


class _Code(NamedTuple):
    """Offsets in a code object."""

    first_line: int
    file: int
    function: int
    line_table: int


_CODE_3_10, _CODE_3_11, _CODE_3_12 = (
    _Code(40, 104, 112, 120),
    _Code(72, 112, 120, 136),
    _Code(68, 112, 120, 136),
)
# By the size of a str: where its characters begin if they are ASCII, and if not.
_CHARACTERS = {80: (48, 72), 64: (40, 56)}


class Locations:
    """Of one process."""

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._known: dict[bytes, Frame | None] = {}
        self._types: dict[tuple[int, bytes], tuple[int, int]] = {}

    def of(self, traceback: int) -> Frame | None:
        try:
            vector = self._memory.read(traceback + _FRAMES, 16)
            data = self._memory.vector(vector, 0, _MOST_FRAMES * _FRAME.size)
            frames = list(_FRAME.iter_unpack(data))
            key = b"".join(_FRAME.pack(*frame) for frame in frames)  # without the padding
            if key not in self._known:
                remember(self._known, key, self._locate(frames), _MOST_REMEMBERED)
            return self._known[key]
        except (Garbled, struct.error):
            return None

    def running(self, address: int, instruction: int) -> Frame | None:
        """The line of a live frame, which points at its instruction; in 3.10 it has its index."""
        code, layout = self._code(address)
        start = address + self._sizes(code, b"code")[0]
        offset = 2 * instruction if layout is _CODE_3_10 else instruction - start
        return self._with_line(self._function(code, layout), code, layout, offset)

    def _locate(self, frames: list[tuple[int, int]]) -> Frame | None:
        seen: dict[Frame, tuple[bytes, _Code, int]] = {}  # innermost first
        for address, instruction in frames:
            code, layout = self._code(address)
            frame = self._function(code, layout)
            seen.setdefault(frame, (code, layout, instruction))
            if frame.package is None:
                break
        if (own := own_frame(list(seen))) is None:
            return None
        return self._with_line(own, *seen[own])

    def _function(self, code: bytes, layout: _Code) -> Frame:
        file, function = (self._text(word(code, at)) for at in (layout.file, layout.function))
        return Frame(file, 0, function)

    def _with_line(self, own: Frame, code: bytes, layout: _Code, instruction: int) -> Frame | None:
        line = struct.unpack_from("i", code, layout.first_line)[0]
        table = self._bytes(word(code, layout.line_table))
        steps = _lines_3_10(table) if layout is _CODE_3_10 else _lines(table)
        for length, lines in steps:
            line, instruction = line + lines, instruction - length
            if instruction < 0:
                return replace(own, line=line) if 0 < line < 1 << 31 else None
        return None

    def _code(self, address: int) -> tuple[bytes, _Code]:
        code = self._memory.read(address, _CODE_3_12.line_table + 8)
        if not self._sizes(code, b"code")[1]:  # from 3.11, it ends with its instructions
            return code, _CODE_3_10
        file = self._memory.read(word(code, _CODE_3_12.file), _LENGTH)
        return code, _CODE_3_11 if self._sizes(file, b"str")[0] == 80 else _CODE_3_12

    def _text(self, address: int) -> str:
        head = self._memory.read(address, _CONTENT + 8)
        starts, flags = _CHARACTERS.get(self._sizes(head, b"str")[0]), head[_CONTENT]
        width = flags >> 2 & 7
        if starts is None or not flags & _COMPACT or width not in _ENCODINGS:
            raise Garbled
        length = min(word(head, _LENGTH), _LONGEST_TEXT)
        data = self._memory.read(address + starts[not flags & _ASCII], length * width)
        return printable(data.decode(_ENCODINGS[width], "replace"), _LONGEST_TEXT)

    def _bytes(self, address: int) -> bytes:
        head = self._memory.read(address, _CONTENT)
        self._sizes(head, b"bytes")
        return self._memory.read(address + _CONTENT, min(word(head, _LENGTH), _LONGEST_TABLE))

    def _sizes(self, head: bytes, kind: bytes) -> tuple[int, int]:
        """The size of an object's type and of its items. It must be of this kind."""
        key = (word(head, _TYPE), kind)
        if key not in self._types:
            data = self._memory.read(key[0], _TYPE_SIZES.size)
            require(self._memory.read(word(data, _TYPE_NAME), len(kind) + 1) == kind + b"\0")
            remember(self._types, key, _TYPE_SIZES.unpack(data), _MOST_REMEMBERED)
        return self._types[key]


def _lines_3_10(table: bytes) -> Iterator[tuple[int, int]]:
    """Runs of instructions: the bytes in each, and how many lines on it is from the one before."""
    for length, lines in struct.iter_unpack("Bb", table):
        yield length, 0 if lines == -128 else lines


def _lines(table: bytes) -> Iterator[tuple[int, int]]:
    """The same, from Python 3.11. Only the first byte of each run has its top bit set."""
    for at, byte in enumerate(table):
        if byte & 0x80:
            form, length = byte >> 3 & 15, 2 * (byte & 7) + 2
            if form in (13, 14):
                yield length, _signed(table[at + 1 : at + 7])
            else:
                yield length, form - 10 if 10 <= form <= 12 else 0


def _signed(data: bytes) -> int:
    value = 0
    for index, byte in enumerate(data):
        value |= (byte & 63) << 6 * index
        if not byte & 64:
            break
    return -(value >> 1) if value & 1 else value >> 1
