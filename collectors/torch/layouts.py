"""Where each version of PyTorch keeps the fields of its Flight Recorder.

The layouts are private. Their source is `FlightRecorder.hpp`, which each wheel includes.
"""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Layout:
    """Offsets in bytes. Whether the recorder is on, and an entry's id, are at 0."""

    # In the recorder.
    entries: int = 48
    capacity: int = 72
    next_slot: int = 80
    count: int = 88
    epoch: int | None = 96  # rises when the job empties the ring
    statuses: int = 160
    members: int = 208
    # In an entry.
    entry_size: int = 512
    group_id: int = 16
    description: int = 24
    name: int = 56
    sequence: int = 88
    peer_sequence: int = 96
    operation: int = 112
    traceback: int = 144
    end_event: int = 168
    time: int = 176
    timeout: int = 184
    point_to_point: int = 192
    ranks_of_inputs: int = 240  # how many dimensions each has
    input_types: int = 288
    sizes: int = 384
    thread_name: int = 472
    retired: int = 504


# fmt: off
_WITH_EPOCHS = Layout()
_WITHOUT_EPOCHS = Layout(
    epoch=None, statuses=96, members=144, entry_size=504, group_id=8, description=16, name=48,
    sequence=80, peer_sequence=88, operation=104, traceback=136, end_event=160, time=168,
    timeout=176, point_to_point=184, ranks_of_inputs=232, input_types=280, sizes=376,
    thread_name=464, retired=496,
)
# fmt: on

# `make test-records` runs each of these. With None, only the backward passes are read.
LAYOUTS: dict[str, Layout | None] = {
    "2.6": None,
    "2.7": None,
    "2.8": _WITHOUT_EPOCHS,
    "2.9": _WITHOUT_EPOCHS,
    "2.10": _WITH_EPOCHS,
    "2.11": _WITH_EPOCHS,
    "2.12": _WITH_EPOCHS,
    "2.13": _WITH_EPOCHS,
    "2.14": _WITH_EPOCHS,
}

_RELEASE = re.compile(r"(\d+\.\d+)\.\d+(\+\w+)?")


def released_layout(version: str) -> Layout | None:
    """None unless the table has this release. A nightly or NGC's may be ahead of its number."""
    release = _RELEASE.fullmatch(version)
    return LAYOUTS.get(release[1]) if release else None


def known_layouts() -> list[Layout]:
    """Newest first."""
    return list(dict.fromkeys(filter(None, reversed(LAYOUTS.values()))))
