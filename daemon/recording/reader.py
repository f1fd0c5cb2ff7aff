"""A recording's bytes to snapshots, or a `UserError`."""

import json
import zlib
from dataclasses import dataclass
from pathlib import Path

from gpuwhy.daemon.recording.format import (
    FORMAT,
    LONGEST_LINE,
    MAX_BYTES,
    MAX_SNAPSHOTS,
    MAX_WEIGHT,
    MOST_OBJECTS,
    VERSION,
    Header,
    weight,
)
from gpuwhy.decoding import Invalid, decode
from gpuwhy.errors import UserError
from gpuwhy.model.collectives import TorchRecords
from gpuwhy.model.settings import Settings
from gpuwhy.model.snapshot import Snapshot
from gpuwhy.text import byte_size, printable

_GZIP_MAGIC = b"\x1f\x8b"
_BLOCK = 1024  # damage loses the block that holds it
_LONGEST_HEADER = 2**16


@dataclass(frozen=True)
class Recording:
    """What was read from a recording's file."""

    written_by: str  # gpuwhy's version
    settings: Settings  # well typed, but not checked against the rules
    snapshots: tuple[Snapshot, ...]  # oldest first; at least one
    expected: int  # how many were written
    truncated: bool


def load_recording(path: str | Path) -> Recording:
    source = printable(str(path))
    try:
        with open(path, "rb") as file:
            return read_recording(file.read(MAX_BYTES + 1), source)
    except OSError as error:
        raise UserError(f"{source}: {error.strerror}") from None


def read_recording(data: bytes, source: str = "the recording") -> Recording:
    """`data` may have been unpacked already. `source` names it in errors."""
    try:
        return _read(data)
    except ValueError as error:
        raise UserError(f"{source}: {error}") from None


def _read(data: bytes) -> Recording:
    data, whole = _unpack(data) if data.startswith(_GZIP_MAGIC) else (data, True)
    text = data.decode(json.detect_encoding(data), "replace")
    header = _header(text[:_LONGEST_HEADER].partition("\n")[0], whole)
    if len(data) > MAX_BYTES or text.count("{") > MOST_OBJECTS:
        raise _too_large()
    lines = text.rstrip().split("\n", MAX_SNAPSHOTS + 1)[1:]
    if len(lines) > MAX_SNAPSHOTS:
        raise _too_large()
    if lines and not text.endswith("\n") and _parse(lines[-1]) is None:
        del lines[-1]
    snapshots = _snapshots(lines)
    truncated = not whole or len(snapshots) < header.snapshots
    if not snapshots:
        why = ": it is truncated before the first, so copy it again" * truncated
        raise ValueError(f"the recording holds no snapshot{why}")
    settings = Settings(**vars(header.settings))
    return Recording(header.written_by, settings, snapshots, header.snapshots, truncated)


def _unpack(data: bytes) -> tuple[bytes, bool]:
    """As much as can be had, to just past the limit, and whether that is all of it."""
    stream, unpacked = zlib.decompressobj(zlib.MAX_WBITS | 16), bytearray()
    for start in range(0, len(data), _BLOCK):
        try:
            unpacked += stream.decompress(data[start : start + _BLOCK])
        except zlib.error as error:
            if "data check" in str(error):  # nothing says which part is wrong
                raise ValueError("the recording is damaged: its checksum is wrong") from None
            break
        if stream.eof or len(unpacked) > MAX_BYTES:
            break
    return bytes(unpacked), stream.eof


def _header(line: str, whole: bool) -> Header:
    given = _parse(line)
    if not isinstance(given, dict) or given.get("format") != FORMAT:
        if not whole and len(line) < _LONGEST_HEADER and (not line or line.startswith("{")):
            raise ValueError("not a gpuwhy recording, or truncated within its first line")
        raise ValueError("not a gpuwhy recording; for a job's log, use `gpuwhy scan`")
    version = given.get("version")
    if isinstance(version, int) and version > VERSION:
        raise ValueError(
            f"the recording has format version {printable(str(version), 20)}, which is newer than "
            f"this gpuwhy reads ({VERSION}); upgrade gpuwhy"
        )
    try:
        return decode(Header, given)
    except Invalid as error:
        raise ValueError(f"the recording is damaged in line 1: {error}") from None


def _snapshots(lines: list[str]) -> tuple[Snapshot, ...]:
    snapshots: list[Snapshot] = []
    total, previous = 0, None
    for number, line in enumerate(lines, 2):
        if len(line) > LONGEST_LINE:
            raise _too_large()
        try:
            snapshot = decode(Snapshot, _with_records(_parse(line), previous), previous)
            if previous and snapshot.time < previous.time:
                raise Invalid("runs backwards", "time")
        except Invalid as error:
            raise ValueError(f"the recording is damaged in line {number}: {error}") from None
        if (total := total + weight(snapshot)) > MAX_WEIGHT:
            raise _too_large()
        snapshots.append(previous := snapshot)
    return tuple(snapshots)


@dataclass(frozen=True)
class _JobRecords:
    records: tuple[TorchRecords, ...]


def _with_records(change: object, previous: Snapshot | None) -> object:
    """Unlike a snapshot's other mappings, its records are written as changes to the last."""
    if previous and isinstance(change, dict) and isinstance(jobs := change.get("records"), dict):
        for job_id in jobs.keys() & previous.records.keys():
            old = _JobRecords(previous.records[job_id])
            jobs[job_id] = decode(_JobRecords, {"records": jobs[job_id]}, old).records
    return change


def _parse(line: str) -> object:
    try:
        return json.loads(line) if len(line) <= LONGEST_LINE else None
    except (ValueError, RecursionError):
        return None


def _too_large() -> ValueError:
    return ValueError(
        f"larger than any recording that gpuwhy writes ({byte_size(MAX_BYTES)} unpacked, "
        f"{MAX_SNAPSHOTS} snapshots)"
    )
