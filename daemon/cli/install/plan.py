"""What installing and removing would do. Making a plan only reads."""

import os
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from gpuwhy.daemon.cli.install import files, package
from gpuwhy.daemon.cli.install.system import UNIT, USER, System
from gpuwhy.daemon.cli.options import SERVICE_CONFIG, SERVICE_STATE_DIR
from gpuwhy.daemon.cli.secret_urls import exposed_files
from gpuwhy.daemon.config.schema import Config, load_config
from gpuwhy.daemon.config.values import Address
from gpuwhy.daemon.outputs import recorder
from gpuwhy.errors import UserError

_UNIT_FILE = f"/etc/systemd/system/{UNIT}"


class Step(NamedTuple):
    """One change to the machine: its description, and the call that makes it."""

    what: str
    do: Callable[[], object] = lambda: None


def wanted_config(system: System, listen: Address | None) -> Config:
    """What the service will run with. A bad file is refused before a running agent is touched."""
    path = system.path(SERVICE_CONFIG)
    config = load_config(path if path.is_symlink() or path.exists() else None)
    if listen not in (None, config.listen) and files.is_edited(path):
        raise UserError(
            f'{path} was edited, so --listen leaves it alone; put listen: "{listen}" in it, '
            "and repeat this command"
        )
    config = replace(config, listen=listen or config.listen)
    if config.listen.port == 0:
        raise UserError(f"cannot listen on {config.listen}: a service needs a fixed port")
    return config


def install(system: System, program: Sequence[str], listen: Address) -> Iterator[Step]:
    if not system.has_user():
        yield Step(f"add the system user {USER}", partial(system.add_user, SERVICE_STATE_DIR))
    replaced: dict[Path, bytes] = {}
    config, unit = system.path(SERVICE_CONFIG), system.path(_UNIT_FILE)
    wanted = [(config, files.config_text(listen), f"listen on {listen}")]
    if not package.is_installed(system):
        wanted.append((unit, files.unit_text(program), f"run {' '.join(program)}"))
    elif files.is_edited(unit):
        yield Step(f"keep {unit}, which was edited, and hides the package's unit")
    elif unit.exists():
        yield Step(f"remove {unit}, which hides the package's unit", unit.unlink)
    for path, text, note in wanted:
        if files.is_edited(path):
            yield Step(f"keep {path}, which was edited")
        elif path.exists() and path.read_bytes() == files.stamped(text):
            yield Step(f"keep {path}, which is up to date")
        else:
            if path.exists():
                replaced[path] = path.read_bytes()
            yield Step(f"write {path}, to {note}", partial(files.write, path, files.stamped(text)))
    if files.is_edited(config) and str(config) in exposed_files(config, load_config(config)):
        yield Step(f"hide {config}, which holds a URL, from others", partial(system.hide, config))
    # Plain `enable` would keep a link to a unit that has made way for the package's.
    verb = "reenable" if package.is_installed(system) else "enable"
    yield Step(f"enable {UNIT}", partial(system.systemctl, verb, UNIT))
    if system.image is None:
        yield Step(f"start {UNIT}, or restart it", partial(_restart, system, replaced))


def _restart(system: System, replaced: dict[Path, bytes]) -> None:
    """If the new files don't work, the old ones come back: a slip must not leave a node blind."""
    began = time.time()
    try:
        system.systemctl("daemon-reload")
        system.systemctl("restart", UNIT)
    except UserError as error:
        reason = system.last_complaint(began - 1) or f"{error}; see journalctl -u {USER}"
        for path, content in replaced.items():
            files.write(path, content)
        if replaced:
            with suppress(UserError):
                _restart(system, {})
                reason += " (it runs again with its earlier files)"
        raise UserError(f"the service did not start: {reason}") from None


def uninstall(system: System) -> Iterator[Step]:
    unit, config, state = map(system.path, (_UNIT_FILE, SERVICE_CONFIG, SERVICE_STATE_DIR))
    if unit.exists():
        if system.image is None:
            yield Step(f"stop {UNIT}", partial(_stop, system))
        yield Step(f"disable {UNIT}", partial(system.systemctl, "disable", UNIT))
    for path in (unit, config):
        if files.is_edited(path):
            yield Step(f"keep {path}, which was edited")
        elif path.exists():
            yield Step(f"remove {path}", path.unlink)
    if config.parent.is_dir() and not files.is_edited(config):
        if set(config.parent.iterdir()) <= {config}:
            yield Step(f"remove {config.parent}", config.parent.rmdir)
        else:
            yield Step(f"keep {config.parent}, which holds other files")
    if state.is_symlink() or state.is_mount():
        yield Step(f"keep {state}, which is a link or a mount")
    elif state.exists():
        yield _clear_state(state)
    if system.has_own_user():
        yield Step(f"remove the user {USER}", system.remove_user)
    if unit.exists() and system.image is None:
        yield Step("reload systemd", partial(system.systemctl, "daemon-reload"))


def _clear_state(state: Path) -> Step:
    """Recordings can't be made again, so they stay."""
    recordings = state / recorder.FOLDER
    if not os.access(state, os.R_OK):  # a dry run, without root
        return Step(f"remove {state}, but for any recordings", state.rmdir)
    if recordings.is_dir() and any(recordings.iterdir()):
        return Step(f"keep {recordings}, and remove the other state", partial(_spare, recordings))
    return Step(f"remove {state}", partial(shutil.rmtree, state))


def _spare(kept: Path) -> None:
    # The service's user id may go to someone else. At a new install, systemd hands the folder back.
    os.chown(kept.parent, os.geteuid(), os.getegid())
    kept.parent.chmod(0o700)
    for path in set(kept.parent.iterdir()) - {kept}:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()


def _stop(system: System) -> None:
    system.systemctl("stop", UNIT)
    with suppress(UserError):  # refused if the unit is no longer loaded
        system.systemctl("reset-failed", UNIT)
