"""Reads the scalars that an event file has gained.

The file is in TFRecord's framing, and each record is an `Event` message. Google's own libraries
check and decode them. TensorBoard's reader, built on the same two, needs 150 MB of packages, keeps
no place in a file, and reads a record whole, whatever length it claims.
"""

import os
import re
import struct
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import google_crc32c
from google.protobuf import descriptor_pb2, message_factory
from google.protobuf.message import DecodeError

MAX_BYTES = 128 << 10  # read at a time; of more, only the start and the end are
MAX_RECORD = 16 << 10  # a longer one holds an image or a graph, and is passed over
_LONGEST_MESSAGE = 1 << 31  # that protobuf can write
_HEADER, _FOOTER = struct.Struct("<QI"), struct.Struct("<I")  # each ends in a checksum
_SHORT_LENGTH = re.compile(rb"(?=(?:[^\0].|\0[^\0])\0{6})", re.DOTALL)
_SEEK_COST = 2 << 10  # in bytes

# The fields that are read, as TensorFlow's event.proto, summary.proto and tensor.proto number them.
_MESSAGES = {
    "Event": [("step", 2, "INT64"), ("summary", 5, "Summary")],
    "Summary": [("values", 1, "Value*")],
    "Value": [("tag", 1, "BYTES"), ("simple_value", 2, "FLOAT"), ("tensor", 8, "Tensor")],
    "Tensor": [
        ("dtype", 1, "INT32"),
        ("content", 4, "BYTES"),
        ("floats", 5, "FLOAT*"),
        ("doubles", 6, "DOUBLE*"),
    ],
}
_ELEMENTS = {1: struct.Struct("<f"), 2: struct.Struct("<d")}  # by dtype


class Scalar(NamedTuple):
    """One point of one of TensorBoard's charts."""

    tag: str
    step: int
    value: float


class RecordReader:
    """Keeps its place in one file. After a damaged record it goes on from the next whole one."""

    def __init__(self, wanted: re.Pattern[bytes]) -> None:
        """Only records that match `wanted` are decoded."""
        self._wanted = wanted
        self._offset = 0
        self._walked = 0  # bytes of the last block that were looked at
        self._behind = False

    def read(self, descriptor: int) -> Iterator[Scalar | None]:
        """None stands for a stretch that was left out."""
        size = os.fstat(descriptor).st_size
        if size < self._offset:
            self._offset = 0
        yield from self._read_on(descriptor, size)
        if self._behind and size - self._offset > MAX_BYTES:
            self._offset = size - MAX_BYTES
            yield None
        if self._behind:
            yield from self._read_on(descriptor, size)

    def _read_on(self, descriptor: int, size: int) -> Iterator[Scalar]:
        spent, self._behind = 0, True
        while spent < MAX_BYTES:
            start = self._offset
            block = os.pread(descriptor, 2 * MAX_RECORD, start)
            for record in self._records(block, size - start):
                if self._wanted.search(record):
                    yield from _scalars(record)
            if self._offset in (start, size):
                self._behind = False
                return
            spent += max(self._walked, _SEEK_COST)

    def _records(self, block: bytes, left: int) -> Iterator[bytes]:
        """Moves the offset past them. The file has `left` bytes from the start of the block."""
        at = self._walked = 0
        while at + _HEADER.size <= len(block):
            length, checksum = _HEADER.unpack_from(block, at)
            if length > _LONGEST_MESSAGE or checksum != _checksum(block[at : at + 8]):
                found = _SHORT_LENGTH.search(block, at + 1)
                if not found and len(block) >= left:
                    break  # a file server may show a hole before it shows what was written there
                following = found.start() if found else len(block) - _HEADER.size + 1
                self._walked, at = self._walked + following - at, following
                continue
            start = at + _HEADER.size
            end = start + length + _FOOTER.size
            if end > (left if length > MAX_RECORD else len(block)):
                break
            if length <= MAX_RECORD:
                self._walked += end - at
                record = block[start : start + length]
                if _FOOTER.unpack_from(block, start + length)[0] == _checksum(record):
                    yield record
            at = end
        self._offset += at


def _checksum(data: bytes) -> int:
    """TFRecord rotates its CRC-32C, and adds a constant."""
    crc: int = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _scalars(record: bytes) -> Iterator[Scalar]:
    try:
        event = _event_type().FromString(record)
    except DecodeError:
        return
    for value in event.summary.values:
        tensor = value.tensor
        numbers = [value.simple_value] * value.HasField("simple_value")
        numbers += (*tensor.floats, *tensor.doubles)
        if (element := _ELEMENTS.get(tensor.dtype)) and len(tensor.content) == element.size:
            numbers += element.unpack(tensor.content)
        if len(numbers) == 1:
            yield Scalar(value.tag.decode(errors="replace"), event.step, numbers[0])


@cache
def _event_type() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="gpuwhy/event.proto", package="gpuwhy")
    for message, fields in _MESSAGES.items():
        described = file.message_type.add(name=message)
        for name, number, kind in fields:
            field = described.field.add(name=name, number=number)
            field.label = field.LABEL_REPEATED if kind.endswith("*") else field.LABEL_OPTIONAL
            if (kind := kind.rstrip("*")) in _MESSAGES:
                field.type, field.type_name = field.TYPE_MESSAGE, f".gpuwhy.{kind}"
            else:
                field.type = getattr(field, f"TYPE_{kind}")
    return message_factory.GetMessages([file])["gpuwhy.Event"]
