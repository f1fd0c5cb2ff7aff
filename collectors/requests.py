"""An operator's requests: to let go of the GPUs for a while, or to clear or mute a finding.

Each is a JSON file in the state folder, so it holds across a restart of the agent, and has its
`version` and `boot_id`: a reboot ends it. `release.json` adds `until`, on the monotonic clock,
which a step of the wall clock does not move. `clear-ID.json` adds the finding's `id` and `signs`;
the agent removes it once its checkpoint holds the effect.

`mute-DIGEST.json` outlasts a reboot: it has its `version`, `code`, `job_id`, `gpu`, and `until` in
Unix time.

Inside systemd-nspawn the sandboxed service sees another boot id, and so misses such a request.
"""

import json
import os
import time
from contextlib import suppress
from pathlib import Path

from gpuwhy.atomic import replace_file
from gpuwhy.collectors.boot import boot_id
from gpuwhy.collectors.digest import digest
from gpuwhy.collectors.protocol import Context, Poll
from gpuwhy.decoding import Invalid, decode, encode
from gpuwhy.model.faults import ClearRequest
from gpuwhy.model.mutes import Mute

VERSION = 1
_REQUEST = "release.json"
_CONFIRMATION = "released"
_CLEAR = "clear-"
_MUTE = "mute-"
_MAX_BYTES = 1 << 20


class RequestCollector:
    """Reads the requests, and confirms a release once NVML has been let go of."""

    def __init__(self, state_dir: Path, confirms: bool = True) -> None:
        self._state_dir, self._confirms = state_dir, confirms

    def poll(self, context: Context) -> Poll:
        released = context.snapshot.driver.state == "released"
        if self._confirms and released != is_confirmed(self._state_dir):
            confirm(self._state_dir, released)
        folder = self._state_dir
        return Poll(
            {
                "release_requested": is_requested(folder),
                "clear_requests": clear_requests(folder),
                "mutes": mutes(folder),
            }
        )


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


def request_clear(state_dir: Path, clear: ClearRequest) -> None:
    content = {"version": VERSION, "boot_id": boot_id(), **encode(clear)}
    replace_file(_clear_path(state_dir, clear.id), json.dumps(content).encode(), mode=0o644)


def clear_requests(state_dir: Path) -> tuple[ClearRequest, ...]:
    """Those of this boot that can be read."""
    found = []
    with suppress(OSError):
        for name in sorted(n for n in os.listdir(state_dir) if n.startswith(_CLEAR)):
            with suppress(OSError, Invalid, ValueError, LookupError, TypeError):
                with open(state_dir / name, "rb") as file:
                    content = json.loads(file.read(_MAX_BYTES))
                current = content["version"] == VERSION and content["boot_id"] == boot_id()
                if current and name == f"{_CLEAR}{content['id']}.json":
                    found.append(decode(ClearRequest, content, limited=False))
    return tuple(found)


def is_clearing(state_dir: Path, finding_id: str) -> bool:
    return _clear_path(state_dir, finding_id).exists()


def confirm_clear(state_dir: Path, finding_id: str) -> None:
    with suppress(OSError):
        _clear_path(state_dir, finding_id).unlink()


def _clear_path(state_dir: Path, finding_id: str) -> Path:
    return state_dir / f"{_CLEAR}{finding_id}.json"


def request_mute(state_dir: Path, mute: Mute) -> None:
    """It replaces the one for the same code, job and GPU. Those that are over are removed."""
    for path, old in _mute_files(state_dir).items():
        if old.until <= time.time():
            path.unlink(missing_ok=True)
    content = json.dumps({"version": VERSION, **encode(mute)})
    replace_file(_mute_path(state_dir, mute), content.encode(), mode=0o644)


def end_mute(state_dir: Path, mute: Mute) -> bool:
    """Returns whether there was one."""
    with suppress(FileNotFoundError):
        _mute_path(state_dir, mute).unlink()
        return True
    return False


def read_mutes(state_dir: Path) -> tuple[Mute, ...]:
    """Those in force. Raises OSError if the folder can't be read."""
    return tuple(mute for mute in _mute_files(state_dir).values() if mute.until > time.time())


def mutes(state_dir: Path) -> tuple[Mute, ...]:
    with suppress(OSError):
        return read_mutes(state_dir)
    return ()


def _mute_files(state_dir: Path) -> dict[Path, Mute]:
    found = {}
    for path in sorted(state_dir / n for n in os.listdir(state_dir) if n.startswith(_MUTE)):
        with (
            suppress(OSError, Invalid, ValueError, LookupError, TypeError),
            path.open("rb") as file,
        ):
            content = json.loads(file.read(_MAX_BYTES))
            if content["version"] == VERSION:
                found[path] = decode(Mute, content)
    return found


def _mute_path(state_dir: Path, mute: Mute) -> Path:
    return state_dir / f"{_MUTE}{digest(ascii((mute.code, mute.job_id, mute.gpu)))}.json"
