"""Snapshots to a recording's bytes."""

import gzip
import io
import json
from collections.abc import Sequence
from itertools import accumulate

from gpuwhy import __version__
from gpuwhy.daemon.recording.changes import changes
from gpuwhy.daemon.recording.format import (
    FORMAT,
    MAX_SNAPSHOTS,
    MAX_WEIGHT,
    VERSION,
    Header,
    RecordedSettings,
    weight,
)
from gpuwhy.daemon.recording.privacy import Anonymizer
from gpuwhy.model.settings import Settings
from gpuwhy.model.snapshot import Snapshot


def encode_recording(snapshots: Sequence[Snapshot], settings: Settings) -> bytes:
    """`snapshots` are oldest first. Of more than a reader accepts, the newest are kept."""
    totals = accumulate(map(weight, reversed(snapshots)))
    count = min(sum(total <= MAX_WEIGHT for total in totals), MAX_SNAPSHOTS)
    recorded = RecordedSettings(settings.window, settings.disable, settings.thresholds)
    packed, anonymizer, previous = io.BytesIO(), Anonymizer(), None
    with gzip.GzipFile(fileobj=packed, mode="wb", compresslevel=6, mtime=0) as lines:
        lines.write(_line(Header(FORMAT, VERSION, __version__, count, recorded), None))
        for snapshot in map(anonymizer.snapshot, snapshots[len(snapshots) - count :]):
            lines.write(_line(snapshot, previous))
            previous = snapshot
    return packed.getvalue()


def _line(new: object, old: object) -> bytes:
    return json.dumps(changes(new, old), separators=(",", ":")).encode() + b"\n"
