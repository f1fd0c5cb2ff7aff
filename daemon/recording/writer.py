"""Snapshots to a recording's bytes."""

import gzip
import io
import json
from collections.abc import Sequence

from gpuwhy import __version__
from gpuwhy.daemon.recording.changes import changes
from gpuwhy.daemon.recording.format import (
    FORMAT,
    LONGEST_LINE,
    MAX_BYTES,
    MAX_SNAPSHOTS,
    MAX_WEIGHT,
    MOST_OBJECTS,
    OF_A_NODE,
    VERSION,
    Header,
    RecordedSettings,
    newest,
)
from gpuwhy.daemon.recording.privacy import Anonymizer
from gpuwhy.errors import UserError
from gpuwhy.model.settings import Settings
from gpuwhy.model.snapshot import Snapshot


def encode_recording(snapshots: Sequence[Snapshot], settings: Settings) -> bytes:
    """`snapshots` are oldest first. Of more than a reader accepts, the newest are kept."""
    kept = newest(snapshots, MAX_WEIGHT)[-MAX_SNAPSHOTS:]
    while kept or not snapshots:
        if data := _encoded(kept, settings):
            return data
        kept = kept[(len(kept) + 1) // 2 :]
    raise UserError("even one moment of it is larger than a recording may be")


def _encoded(snapshots: Sequence[Snapshot], settings: Settings) -> bytes | None:
    """None if it turns out too large."""
    recorded = RecordedSettings(settings.window, settings.disable, settings.thresholds)
    version = VERSION if any(snapshot.fleet for snapshot in snapshots) else OF_A_NODE
    header = _line(Header(FORMAT, version, __version__, len(snapshots), recorded), None)
    packed, anonymizer, previous, objects = io.BytesIO(), Anonymizer(), None, header.count(b"{")
    with gzip.GzipFile(fileobj=packed, mode="wb", compresslevel=6, mtime=0) as lines:
        lines.write(header)
        for snapshot in map(anonymizer.snapshot, snapshots):
            lines.write(line := _line(snapshot, previous))
            previous, objects = snapshot, objects + line.count(b"{")
            if lines.tell() > MAX_BYTES or len(line) > LONGEST_LINE or objects > MOST_OBJECTS:
                return None
    return packed.getvalue()


def _line(new: object, old: object) -> bytes:
    return json.dumps(changes(new, old), separators=(",", ":")).encode() + b"\n"
