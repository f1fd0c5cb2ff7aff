"""Reads a Flight Recorder: PyTorch's ring of the last collectives of one backend.

Nothing here remembers anything but where the ring is. `history.py` follows it from poll to poll.
"""

import math
import re
import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache
from operator import itemgetter
from typing import Literal, NamedTuple

from gpuwhy.collectors.digest import digest
from gpuwhy.collectors.torch.layouts import Layout
from gpuwhy.collectors.torch.memory import Garbled, Memory, require, word
from gpuwhy.model.collectives import Backend, Collective, Group
from gpuwhy.text import printable

PIECE = 64  # entries in one read
MOST_ENTRIES = 2048  # of a larger ring, the newest
_MOST_SIZES = 1024  # dimensions of all a call's tensors
_MOST_OUTLINED = 64
_MOST_MEMBERS = 1 << 15
_LONGEST_NAME = 80
_ID = itemgetter(0)  # of a row
_STRING = 32  # the size of a std::string
_SMALL_VECTOR = struct.Struct("QI")
# A group's last work to be given and to complete: their numbers, then their operations.
_STATUS = struct.Struct("q8xq32s32x32s")
_FIRST_NANOSECOND, _LAST_NANOSECOND = 1 << 50, 1 << 62  # 1970 and 2116, unlike any address
_OPERATION = re.compile(r"(nccl|gloo):(\w{1,48})(?: \d{1,7}(?:->|<-)(\d{1,7}))?", re.ASCII)
_SPELLINGS = {
    "all_reduce_barrier": "barrier",
    # NCCL gathers and scatters tensors of unequal sizes as a batch of these.
    "_broadcast_oop": "all_gather",
    "_reduce_oop": "reduce_scatter",
    "gather_single": "gather",
}
_STEMS = ("reduce_scatter", "all_gather", "all_reduce", "all_to_all")
# By c10::ScalarType.
_DTYPES = (
    "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64", "complex32",
    "complex64", "complex128", "bool", "qint8", "quint8", "qint32", "bfloat16", "quint4x2",
    "quint2x4", "bits1x8", "bits2x4", "bits4x2", "bits8", "bits16", "float8_e5m2", "float8_e4m3fn",
    "float8_e5m2fnuz", "float8_e4m3fnuz", "uint16", "uint32", "uint64",
)  # fmt: skip
_BITS = re.compile(r"[a-z](\d+)")  # of one value, in the name of its type


class Row(NamedTuple):
    """What an entry says without following a pointer. Thousands are read, as plain tuples."""

    id: int
    group_id: int  # differs between ranks
    sequence: int
    operation_address: int
    operation_length: int
    end_event: int
    time: int  # Unix time, in nanoseconds
    point_to_point: bool
    inputs: int
    types_address: int
    sizes_address: int
    sizes_count: int
    first_sizes: bytes  # all of them, if there are eight at most
    retired: bool


class Payload(NamedTuple):
    """What a call gives to other ranks."""

    operation: str
    dtype: str
    size: int  # bytes


@cache
def _row_format(layout: Layout) -> struct.Struct:
    fields = {
        0: "Q", layout.group_id: "Q", layout.sequence: "Q", layout.operation: "QQ",
        layout.end_event: "Q", layout.time: "Q", layout.point_to_point: "?",
        layout.ranks_of_inputs + 8: "I", layout.input_types: "Q", layout.sizes: "QI4x64s",
        layout.retired: "?", layout.entry_size: "",
    }  # fmt: skip
    text = "<"
    for offset, codes in fields.items():
        text += f"{offset - struct.calcsize(text)}x{codes}"
    return struct.Struct(text)


class Recorder:
    """Each method raises Garbled or Gone. `refresh` comes first."""

    def __init__(self, memory: Memory, address: int, backend: Backend, layout: Layout) -> None:
        self.memory, self.backend = memory, backend
        self._address, self._layout, self._format = address, layout, _row_format(layout)
        self.ids = range(0)  # of the entries in the ring
        self.epoch = 0
        self._begin, self._capacity, self._shift = 0, 1, 0

    def refresh(self) -> None:
        layout = self._layout
        head = self.memory.read(self._address, layout.statuses)
        begin, end = word(head, layout.entries), word(head, layout.entries + 8)
        capacity, count = word(head, layout.capacity), word(head, layout.count)
        epoch = word(head, layout.epoch) if layout.epoch else 0
        held, rest = divmod(end - begin, layout.entry_size)
        require(head[0] == 1 and capacity and count < 1 << 62)
        require(not rest and min(count, capacity) <= held <= capacity)
        self._begin, self._capacity, self.epoch = begin, capacity, epoch
        self._shift = word(head, layout.next_slot) - count if epoch else 0
        # The oldest of a full ring is the one that the job writes over.
        self.ids = range(max(count - min(capacity - 1, MOST_ENTRIES), 0), count)

    def check(self, strictly: bool) -> None:
        """That the layout is right. Only a ring that is in use can prove it `strictly`."""
        self.refresh()
        newest = self.ids[-PIECE:]
        rows = list(map(Row._make, self.rows(newest)))
        require(not strictly or (len(rows) > 1 and any(row.retired for row in rows)))
        for row in rows[:2] + rows[-2:]:
            self.group(row.id), self.call(row.id, 0)
            self.memory.string(self._entry(row.id), self._layout.thread_name)
        self.members(b"")

    def rows(self, ids: range) -> Iterator[Row]:
        """Without those that the job writes over meanwhile."""
        while ids:
            slot = (ids[0] + self._shift) % self._capacity
            size, begin = min(len(ids), PIECE, self._capacity - slot), self._begin
            data = self.memory.read(self._slot(ids[0]), size * self._format.size)
            lost = max(self._oldest(begin) - ids[0], 0)
            rows = list(self._format.iter_unpack(data))[lost:]
            require(list(map(_ID, rows)) == list(ids[lost:size]))
            yield from rows  # type: ignore[misc]
            ids = ids[size:]

    def row(self, number: int) -> Row:
        return Row._make(self._format.unpack(self._entry(number)))

    def group(self, number: int) -> Group:
        """The one that an entry is of."""
        data, layout = self._entry(number), self._layout
        name = self.memory.string(data, layout.name)
        default = self.memory.string(data, layout.description) == b"default_pg"
        return Group(self.backend, _shown(name), self.members(name) if name else (), default)

    def members(self, name: bytes) -> tuple[int, ...]:
        """Global ranks. Empty if they are not recorded, or are too many."""
        memory, address = self.memory, self._address + self._layout.members
        item = memory.find(address, name, lambda it: memory.string(it, _STRING), 2 * _STRING + 16)
        return _ranks(memory.vector(item, 2 * _STRING, 8 * _MOST_MEMBERS + 8)) if item else ()

    def watchdog(self, group_id: int) -> Literal["unused", "busy", "drained"]:
        """Of an NCCL group: drained if the last work that it was given has completed."""
        memory, address = self.memory, self._address + self._layout.statuses
        item = memory.find(address, group_id, lambda item: word(item, 0), 16)
        given, completed, *names = _STATUS.unpack(memory.read(word(item, 8), _STATUS.size))
        if given < 0:
            return "unused"
        # Collectives are numbered apart from sends and receives.
        drained = given == completed and len(set(map(memory.string, names))) == 1
        return "drained" if drained else "busy"

    def title(self, row: Row) -> bytes:
        """Such as `nccl:recv 3<-1`."""
        require(row.operation_length <= _LONGEST_NAME)
        return self.memory.read(row.operation_address, row.operation_length)

    def operation(self, row: Row) -> str:
        """In torch.distributed's words."""
        return _parse(self.title(row))[1]

    def dtype(self, row: Row) -> str:
        """Of its first input."""
        kind = self.memory.read(row.types_address, 1)[0]
        return _DTYPES[kind] if kind < len(_DTYPES) else f"type {kind}"

    def outlines(self, rows: Iterable[Row]) -> list[tuple[int, bytes]]:
        """What is quick to read of each call: the length of its title, and its sizes."""
        return [
            (length, sizes[: 8 * count] if count <= 8 else self._more_sizes(address, count))
            for _, _, _, _, length, _, _, _, _, _, address, count, sizes, _ in rows
        ]

    def _more_sizes(self, address: int, count: int) -> bytes:
        with suppress(Garbled):  # the entry may have been written over since
            return self.memory.read(address, 8 * min(count, _MOST_OUTLINED))
        return b""

    def ends_batch(self, row: Row) -> bool:
        """Such an entry is retired for the calls before it, and says nothing else of them."""
        return self.backend == "nccl" and not row.inputs

    def is_batched(self, row: Row) -> bool:
        """Such an entry is never retired."""
        return self.backend == "nccl" and not row.retired and not row.end_event

    def call(self, number: int, clock_offset: float) -> Collective:
        """With no location, and the peer as a rank of the group. The offset is to Unix time."""
        data, layout = self._entry(number), self._layout
        row = Row._make(self._format.unpack(data))
        title = self.title(row)
        backend, operation, peer = _parse(title)
        timeout = word(data, layout.timeout)
        require(backend == self.backend and _FIRST_NANOSECOND < row.time < _LAST_NANOSECOND)
        require(data[layout.retired] <= 1 and data[layout.point_to_point] <= 1)
        call = Collective(
            self.backend,
            _shown(self.memory.string(data, layout.name)),
            row.sequence if peer is None else word(data, layout.peer_sequence),
            operation,
            row.time / 1e9 - clock_offset,
            open=not row.retired,
            peer=peer,
            timeout=timeout / 1000 if 0 < timeout < 1 << 48 else None,
            batched=self.is_batched(row),
        )
        require(call.sequence < 1 << 62)
        # A batch's first call is only a part of it, and a sparse tensor's size is not its data's.
        unsized = (call.batched and peer is None) or b"sparse" in title or operation == "barrier"
        if row.inputs and not unsized:
            call = replace(call, values=self._values(data), dtype=self.dtype(row))
        self._entry(number)  # what it pointed to was its own throughout
        return call

    def payload(self, number: int) -> Payload:
        """Of an entry that has inputs. A batch's entries each give their own part."""
        data = self._entry(number)
        row = Row._make(self._format.unpack(data))
        title, dtype, values = self.title(row), self.dtype(row), self._values(data)
        operation = _parse(title)[1]
        self._entry(number)
        if operation in ("barrier", "recv") or b"sparse" in title:
            return Payload(operation, dtype, 0)
        require(values is not None)  # it has too many tensors to read
        bits = _BITS.search(dtype)
        return Payload(operation, dtype, (values or 0) * max(int(bits[1]) // 8 if bits else 1, 1))

    def traceback(self, number: int) -> int:
        return word(self._entry(number), self._layout.traceback)

    def _values(self, data: bytes) -> int | None:
        ranks = self._numbers(data, self._layout.ranks_of_inputs)
        sizes, total, at = self._numbers(data, self._layout.sizes), 0, 0
        if len(ranks) == _MOST_SIZES or sum(ranks) >= _MOST_SIZES:
            return None
        require(sum(ranks) <= len(sizes))
        for rank in ranks:
            total, at = total + math.prod(sizes[at : at + rank]), at + rank
        require(total < 1 << 62)
        return total

    def _numbers(self, data: bytes, offset: int) -> Sequence[int]:
        address, count = _SMALL_VECTOR.unpack_from(data, offset)
        return memoryview(self.memory.read(address, 8 * min(count, _MOST_SIZES))).cast("Q")

    def _entry(self, number: int) -> bytes:
        data = self.memory.read(self._slot(number), self._format.size)
        require(word(data, 0) == number)
        return data

    def _slot(self, number: int) -> int:
        return self._begin + (number + self._shift) % self._capacity * self._format.size

    def _oldest(self, begin: int) -> int:
        """The oldest entry that is still whole. A ring that grows is moved."""
        layout = self._layout
        head = self.memory.read(self._address, layout.count + 8)
        require(word(head, layout.entries) == begin)
        return word(head, layout.count) - self._capacity + 1


@lru_cache(maxsize=64)
def _shown(name: bytes) -> str:
    """A group's name, short and printable, and still unlike any other."""
    text = printable(name.decode(errors="replace"), _LONGEST_NAME)
    return text if text.encode() == name else f"{text}{digest(name)}"


@lru_cache(maxsize=256)
def _parse(title: bytes) -> tuple[str, str, int | None]:
    """`nccl:recv 3<-1` as its backend, its operation and its peer."""
    parts = _OPERATION.fullmatch(title.decode(errors="replace"))
    if parts is None:
        raise Garbled
    backend, name, peer = parts.groups()
    letters = name.replace("_", "")
    stem = next((stem for stem in _STEMS if stem.replace("_", "") in letters), name)
    return backend, _SPELLINGS.get(name, stem), None if peer is None else int(peer)


@lru_cache(maxsize=16)  # so that the ranks of a node share one tuple
def _ranks(data: bytes) -> tuple[int, ...]:
    require(len(data) % 8 == 0)
    ranks = tuple(memoryview(data).cast("Q"))
    require(max(ranks, default=0) < 1 << 31)
    return ranks if len(ranks) <= _MOST_MEMBERS else ()
