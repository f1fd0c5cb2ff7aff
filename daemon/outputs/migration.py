"""Turns the three state files that came before the checkpoint into its positions."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from gpuwhy.collectors.logs.positions import LogPosition, RingPosition
from gpuwhy.collectors.protocol import Position
from gpuwhy.decoding import decode

VERSION = 1
FILES: Mapping[str, type] = {
    "logs.json": LogPosition,
    "kernel-log.json": LogPosition,
    "kmsg.json": RingPosition,
}


def convert(name: str, document: Any) -> Position:
    """One file's state, in today's layout. Events that nobody had been served are kept."""
    state = {**document["state"]}
    state["undelivered"] = state.pop("unacknowledged", [])
    if "files" in state:
        state["files"] = [{**file, "cursor": file["mark"]} for file in state["files"]]
    decode(FILES[name], state, limited=False)
    return state


def positions(converted: Mapping[str, Position | None]) -> dict[str, Position]:
    """By collector, from what `convert` made of each file."""
    kernel = {"ring": converted["kmsg.json"], "file": converted["kernel-log.json"]}
    found = {"logs": converted["logs.json"], "kernel": kernel if any(kernel.values()) else None}
    return {name: position for name, position in found.items() if position}


def remove_files(state_dir: Path) -> None:
    """Left there, they would be migrated again, long out of date, if the checkpoint were lost."""
    for name in FILES:
        with suppress(OSError):
            (state_dir / name).unlink()
