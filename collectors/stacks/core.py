"""The line at which a Python process crashed, from its core file."""

import os
import struct
from typing import Any, BinaryIO

from gpuwhy.collectors.stacks import pyspy
from gpuwhy.errors import UserError
from gpuwhy.model.events import Event
from gpuwhy.model.stacks import own_frame
from gpuwhy.text import printable

# From elf.h, for 64 bits and little-endian.
_HEADER = struct.Struct("<6s10xH14xQ14xHH")  # magic, type; the segments' offset, size and number
_MAGIC, _CORE = b"\x7fELF\x02\x01", 4
_SEGMENT, _NOTES = struct.Struct("<I4xQ"), 4  # type, offset
_STATUS = struct.Struct("<8xI8x12xh18xi")  # a note's type; `pr_cursig` and `pr_pid` in it
_PRSTATUS = 1


def is_core(name: str) -> bool:
    if not os.path.isfile(name):  # opening a named pipe would take its first bytes
        return False
    try:
        with open(name, "rb") as file:
            return _unpack(_HEADER, file, 0)[:2] == (_MAGIC, _CORE)
    except (OSError, struct.error):
        return False


def crash_in(name: str) -> Event:
    """A thread with no Python in it, such as autograd's, crashes in the main thread's work."""
    try:
        signal, thread_id = _crashed_thread(name)
        threads = pyspy.dump_core(name)
    except (OSError, ValueError, OverflowError, struct.error, pyspy.Unreadable):
        raise UserError(
            f"cannot read Python's stacks from the core file {printable(name)}: it must be whole, "
            "and be read where the job's own Python is installed"
        ) from None
    if not signal:
        raise UserError(f"{printable(name)} is the core file of a process that had not crashed")
    ordered = sorted(threads, key=lambda thread: (thread.id != thread_id, thread.id or 0))
    location = next(filter(None, (own_frame(thread.frames) for thread in ordered)), None)
    return Event(
        "failure", "python", "crash", fatal=True, exit_code=-signal, location=location, file=name
    )


def _crashed_thread(name: str) -> tuple[int, int]:
    """Its signal and its id. The kernel writes that thread's status as the first note."""
    with open(name, "rb") as file:
        _, _, start, size, count = _unpack(_HEADER, file, 0)
        for index in range(count):
            kind, offset = _unpack(_SEGMENT, file, start + index * size)
            if kind == _NOTES:
                note, signal, thread_id = _unpack(_STATUS, file, offset)
                if note == _PRSTATUS:
                    return signal, thread_id
    raise ValueError


def _unpack(layout: struct.Struct, file: BinaryIO, offset: int) -> tuple[Any, ...]:
    return layout.unpack(os.pread(file.fileno(), layout.size, offset))
