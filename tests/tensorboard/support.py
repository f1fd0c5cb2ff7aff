"""Event files: those of the real writers, and made-up ones in the same format."""

import struct
from pathlib import Path

from gpuwhy.collectors.tensorboard.records import _checksum

# By tests/slow/tensorboard_writers.py, with tensorboard 2.22, tensorboardX 2.6 and TensorFlow 2.22.
REAL = Path(__file__).parents[1] / "data/tensorboard"


def header(length):
    packed = struct.pack("<Q", length)
    return packed + struct.pack("<I", _checksum(packed))


def record(data):
    return header(len(data)) + data + struct.pack("<I", _checksum(data))


def scalar(tag, step, value):
    """Of a step under 16,384, with a short tag."""
    inner = b"\x0a%c%s\x15%s" % (len(tag), tag.encode(), struct.pack("<f", value))
    summary = b"\x0a%c%s" % (len(inner), inner)
    return record(b"\x10%c%c\x2a%c%s" % (step & 127 | 128, step >> 7, len(summary), summary))


def append(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        file.write(data)
    return path
