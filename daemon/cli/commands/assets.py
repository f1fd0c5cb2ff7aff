"""`gpuwhy assets DIR`: the dashboards, rules, runbooks and examples in the package."""

import argparse
import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path

from gpuwhy import dashboards, deploy
from gpuwhy.atomic import replace_file
from gpuwhy.errors import UserError
from gpuwhy.text import printable

_FOLDERS = ("prometheus", "alertmanager", "grafana", "examples")
# What was written last time, to tell an edited file from an older version's.
_MANIFEST = ".gpuwhy-assets"
_VERSION = 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", help="made if it does not exist")
    parser.add_argument(
        "--force",
        action="store_true",
        help="replace edited files too; otherwise they are kept, and the new one gets .new",
    )


def main(arguments: argparse.Namespace) -> int:
    folder = Path(arguments.folder)
    try:
        return _write_all(folder, arguments.force)
    except OSError as error:
        raise UserError(f"{error.filename or folder}: {error.strerror}") from None


def _write_all(folder: Path, force: bool) -> int:
    folder.mkdir(parents=True, exist_ok=True)
    written, shipped = _read_manifest(folder / _MANIFEST), dict(_shipped())
    changed = conflicts = 0
    for name, content in shipped.items():
        path, new = folder / name, _digest(content)
        mode = 0o755 if content.startswith(b"#!") else None
        found = _digest(path.read_bytes()) if path.exists() else None
        if found != new and (force or found in (None, written.get(name))):
            replace_file(path, content, mode)
            changed += 1
        elif found != new:
            replace_file(path.with_name(f"{path.name}.new"), content, mode)
            print(f"Kept your {_shown(path)}. This version's is beside it, as {path.name}.new.")
            conflicts += 1
            continue
        written[name] = new
    for name in sorted(written.keys() - shipped.keys()):
        _retire(folder, name, written[name])
    replace_file(folder / _MANIFEST, json.dumps({"version": _VERSION, "sha256": written}).encode())
    current = len(shipped) - changed - conflicts
    print(f"{_shown(folder)}: {changed} files written, {current} up to date, {conflicts} kept.")
    return 1 if conflicts else 0


def _retire(folder: Path, name: str, digest: str) -> None:
    """Old rules beside the new ones would page twice, so a file that nobody has edited goes."""
    path = folder / name
    if not os.path.isfile(path):
        return
    if path.resolve().is_relative_to(folder.resolve()) and _digest(path.read_bytes()) == digest:
        path.unlink()
        print(f"Removed {_shown(path)}, which is no longer part of gpuwhy.")
    else:
        print(f"{_shown(path)} is no longer part of gpuwhy. You have edited it: remove it by hand.")


def _shipped() -> Iterator[tuple[str, bytes]]:
    for path in sorted(Path(dashboards.__file__).parent.glob("*.json")):
        yield f"dashboards/{path.name}", path.read_bytes()
    root = Path(deploy.__file__).parent
    for name in _FOLDERS:
        for path in sorted((root / name).rglob("*")):
            if path.is_file() and path.suffix != ".pyc":  # pip compiles the scripts
                yield path.relative_to(root).as_posix(), path.read_bytes()


def _read_manifest(path: Path) -> dict[str, str]:
    """Without a usable one, every file that differs counts as edited."""
    try:
        manifest = json.loads(path.read_bytes())
        return dict(manifest["sha256"].items()) if manifest["version"] == _VERSION else {}
    except (FileNotFoundError, ValueError, LookupError, TypeError, AttributeError):
        return {}


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _shown(path: Path) -> str:
    return printable(str(path), 4096)
