"""The line on which a Python thread stands, and whether it holds the GIL, in a few small reads.

That is quick enough to be read together with the thread's state, which a run of py-spy is not.
The layouts are those of CPython 3.10 to 3.14. With any other, no thread is found.
"""

import re
import struct
from contextlib import suppress
from typing import NamedTuple

from gpuwhy.bounded import remember
from gpuwhy.collectors.torch.locations import Locations
from gpuwhy.collectors.torch.memory import Garbled, Memory, word
from gpuwhy.model.stacks import Frame

# In the paths of its program, its library and its modules. A `t` marks a build without the GIL.
_VERSION = re.compile(rb"python(3\.\d+t?)")
_PTHREAD_BYTES = 1536  # of the C library's `struct pthread`, with the first thread-specific values
_STATE_BYTES = 184
_INTERPRETER = 16  # in a thread's state
_ACTIVE = 16  # a bit of its status
_GIL = struct.Struct("Qi")  # its last holder, and whether it is locked
_POINTERS = range(1 << 16, 1 << 48, 8)


class _Layout(NamedTuple):
    """Offsets in a thread's state, and in a frame."""

    thread_id: int
    frame: tuple[int, ...]  # the pointers that lead to the innermost
    code: int
    instruction: int
    instruction_bytes: int = 8
    status: int = 0  # from 3.12; before that, the runtime says who holds the GIL
    runtime: int = 0  # in the interpreter
    gil: int = 0  # in the runtime


_LAYOUTS = {
    b"3.10": _Layout(176, (24,), 32, 96, 4, runtime=16, gil=360),
    b"3.11": _Layout(152, (56, 8), 32, 56, runtime=40, gil=368),
    b"3.12": _Layout(136, (56, 0), 0, 56, status=24),
    b"3.13": _Layout(152, (72,), 0, 56, status=32),
    b"3.14": _Layout(152, (72,), 0, 56, status=32),
}


class Place(NamedTuple):
    """Where a thread stands, as the interpreter has it."""

    code: int
    instruction: int
    holds_gil: bool


class ThreadState:
    """Of one thread. Its methods raise `Garbled` when the thread moves under them."""

    def __init__(self, memory: Memory, address: int, layout: _Layout) -> None:
        self._memory, self._address, self._layout = memory, address, layout
        self._locations = Locations(memory)
        self._lines: dict[tuple[int, int], Frame | None] = {}
        self._gil = 0
        if layout.gil:
            interpreter = memory.word(address + _INTERPRETER)
            self._gil = memory.word(interpreter + layout.runtime) + layout.gil

    def place(self) -> Place:
        memory, layout = self._memory, self._layout
        state = memory.read(self._address, _STATE_BYTES)
        address = word(state, layout.frame[0])
        for offset in layout.frame[1:]:
            address = memory.word(address + offset)
        frame = memory.read(address, layout.instruction + layout.instruction_bytes)
        if self._gil:
            holds_gil = _GIL.unpack(memory.read(self._gil, _GIL.size)) == (self._address, 1)
        else:
            holds_gil = bool(state[layout.status] & _ACTIVE)
        # From 3.14 the lowest bits of the pointer are flags.
        return Place(word(frame, layout.code) & ~7, word(frame, layout.instruction), holds_gil)

    def line(self, place: Place) -> Frame | None:
        if (key := place[:2]) not in self._lines:
            remember(self._lines, key, self._locations.running(*key))
        return self._lines[key]


def find_thread_state(memory: Memory, maps: bytes, pthread: int) -> ThreadState | None:
    """Python keeps its address as a thread-specific value, and it holds the pthread's own."""
    version = _VERSION.search(maps)
    if (layout := version and _LAYOUTS.get(version[1])) is None:
        return None
    for address in set(memoryview(memory.read(pthread, _PTHREAD_BYTES)).cast("Q")):
        with suppress(Garbled, struct.error):
            if address in _POINTERS and memory.word(address + layout.thread_id) == pthread:
                state = ThreadState(memory, address, layout)
                if state.line(state.place()):
                    return state
    return None
