"""An operator's request that the agent let go of the GPUs, for a reset or a driver upgrade.

It is a file in the state folder, so it holds across a restart of the agent. Its deadline is on the
monotonic clock of one boot: a reboot ends it, and a step of the wall clock does not.
"""

import json
import time
from contextlib import suppress
from pathlib import Path

from gpuwhy.atomic import replace_file
from gpuwhy.collectors.boot import boot_id
from gpuwhy.collectors.protocol import Context, Poll

VERSION = 1
_REQUEST = "release.json"
_CONFIRMATION = "released"


class RequestCollector:
    """Reads the request, and confirms it once NVML has been let go of."""

    def __init__(self, state_dir: Path) -> None:
        self._state_dir = state_dir

    def poll(self, context: Context) -> Poll:
        released = context.snapshot.driver.state == "released"
        if released != is_confirmed(self._state_dir):
            confirm(self._state_dir, released)
        return Poll({"release_requested": is_requested(self._state_dir)})


def request(state_dir: Path, seconds: float) -> None:
    content = {"version": VERSION, "boot_id": boot_id(), "until": time.monotonic() + seconds}
    replace_file(state_dir / _REQUEST, json.dumps(content).encode(), mode=0o644)


def withdraw(state_dir: Path) -> None:
    (state_dir / _REQUEST).unlink(missing_ok=True)


def is_requested(state_dir: Path) -> bool:
    try:
        with open(state_dir / _REQUEST, "rb") as file:
            content = json.loads(file.read(4096))
        current = content["version"] == VERSION and content["boot_id"] == boot_id()
        return bool(current and time.monotonic() < content["until"])
    except (OSError, ValueError, LookupError, TypeError):
        return False


def confirm(state_dir: Path, released: bool) -> None:
    with suppress(OSError):
        if released:
            (state_dir / _CONFIRMATION).touch()
        else:
            (state_dir / _CONFIRMATION).unlink()


def is_confirmed(state_dir: Path) -> bool:
    return (state_dir / _CONFIRMATION).exists()
