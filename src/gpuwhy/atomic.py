"""Replacing a file, or setting it aside, in one step."""

import os
import time
from pathlib import Path


def replace_file(path: Path, content: bytes, mode: int | None = None, sync: bool = True) -> None:
    """A reader gets the old file or the new, never half of one, and a full disk leaves the old.

    Without `sync` it outlasts `kill -9`, though perhaps not a power cut.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.new")
    draft.unlink(missing_ok=True)
    try:
        # Exclusive, so that root follows no link in a folder that is not root's.
        with draft.open("xb") as file:
            if mode is not None:
                os.fchmod(file.fileno(), mode)
            file.write(content)
            file.flush()
            if sync:
                os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def set_aside(path: Path) -> Path:
    """Renames a file that can't be used, never over one that was set aside earlier."""
    aside = path.with_suffix(".set-aside")
    if os.path.lexists(aside):
        aside = path.with_suffix(f".set-aside-{time.time_ns()}")
    return path.rename(aside)
