"""The unit and the configuration: their text, and whether a person has edited them."""

import hashlib
import json
import os
import re
import stat
from collections.abc import Sequence
from importlib import resources
from pathlib import Path

from gpuwhy.atomic import replace_file
from gpuwhy.daemon.cli.install.services import AGENT, Service
from gpuwhy.daemon.config.schema import Config

_SHIPPED_PROGRAM = "/opt/gpuwhy/bin/gpuwhy"
_STAMP = "# Checksum by which `gpuwhy install` knows that this file was not edited: "


def unit_text(service: Service, program: Sequence[str], device: str = "/dev/nvidiactl") -> str:
    text = _shipped(f"systemd/{service.unit}").replace(
        _SHIPPED_PROGRAM, " ".join(map(_quoted, program))
    )
    if service == AGENT and (group := _device_group(device)):
        text = text.replace("User=gpuwhy\n", f"User=gpuwhy\nSupplementaryGroups={group}\n")
    return text


def config_text(service: Service, config: Config | None = None) -> str:
    """As shipped, but for what `gpuwhy install` has flags for."""
    text = _shipped(Path(service.config_file).name)
    if config and config.listen != service.listen:
        text = text.replace(f"#listen: {service.listen}", f'listen: "{config.listen}"')
    if config and (url := config.prometheus.url):
        text = re.sub(r"(?m)^  url: .*", lambda _: f"  url: {json.dumps(url)}", text)
    return text


def stamped(text: str) -> bytes:
    return _with_stamp(text.encode())


def is_edited(path: Path) -> bool:
    """Whether something is there that no release of this command wrote as it stands."""
    if path.is_symlink():
        return True
    if not path.exists():
        return False
    content = path.read_bytes()
    return content != _with_stamp(content.rpartition(f"\n{_STAMP}".encode())[0])


def write(path: Path, content: bytes) -> None:
    mask = os.umask(0o022)  # every user's `gpuwhy doctor` reads the configuration
    try:
        replace_file(path, content)
    finally:
        os.umask(mask)


def _shipped(name: str) -> str:
    return (resources.files("gpuwhy.deploy") / name).read_text(encoding="utf-8")


def _with_stamp(content: bytes) -> bytes:
    return content + f"\n{_STAMP}{hashlib.sha256(content).hexdigest()[:16]}\n".encode()


def _quoted(word: str) -> str:
    word = word.replace("%", "%%")
    return word if re.fullmatch(r"[\w/.%+-]+", word) else f'"{word}"'


def _device_group(device: str) -> int | None:
    """SUSE, for one, lets only the group `video` open the GPUs."""
    try:
        status = os.stat(device)
    except OSError:
        return None
    return status.st_gid if status.st_gid and not status.st_mode & stat.S_IWOTH else None
