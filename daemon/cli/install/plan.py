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
from gpuwhy.daemon.cli.install.services import AGENT, HUB, Service
from gpuwhy.daemon.cli.install.system import System
from gpuwhy.daemon.cli.secret_urls import exposed_files
from gpuwhy.daemon.config.schema import Config, load_config, parse_config
from gpuwhy.daemon.config.values import Address
from gpuwhy.daemon.outputs import recorder
from gpuwhy.errors import UserError


class Step(NamedTuple):
    """One change to the machine: its description, and the call that makes it."""

    what: str
    do: Callable[[], object] = lambda: None


def wanted_config(
    system: System, service: Service, listen: Address | None = None, url: str | None = None
) -> Config:
    """What the service will run with. A bad file is refused before a running one is touched."""
    path = system.path(service.config_file)
    if path.is_symlink() or path.exists():
        config = load_config(path)
    else:
        config = parse_config(files.config_text(service).encode(), str(path))
    if config.listen == AGENT.listen:
        config = replace(config, listen=service.listen)
    for option, given, kept, line in (
        ("--listen", listen, config.listen, f'listen: "{listen}"'),
        ("--prometheus", url, config.prometheus.url, f'url: "{url}" under prometheus'),
    ):
        if given not in (None, kept) and files.is_edited(path):
            raise UserError(
                f"{path} was edited, so {option} leaves it alone; put {line} in it, "
                "and repeat this command"
            )
    prometheus = replace(config.prometheus, url=url or config.prometheus.url)
    config = replace(config, listen=listen or config.listen, prometheus=prometheus)
    if config.listen.port == 0:
        raise UserError(f"cannot listen on {config.listen}: a service needs a fixed port")
    if service == HUB and not prometheus.url:
        raise UserError(f"{path}: the hub needs prometheus.url")
    return config


def install(
    system: System, service: Service, program: Sequence[str], settings: Config
) -> Iterator[Step]:
    if not system.has_user(service):
        yield Step(f"add the system user {service.name}", partial(system.add_user, service))
    replaced: dict[Path, bytes] = {}
    config, unit = system.path(service.config_file), system.path(service.unit_file)
    asks = f", and ask {settings.prometheus.url}" if service == HUB else ""
    wanted = [(config, files.config_text(service, settings), f"listen on {settings.listen}{asks}")]
    if not package.is_installed(system):
        wanted.append((unit, files.unit_text(service, program), f"run {' '.join(program)}"))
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
            write = partial(_write, system, service, path, files.stamped(text))
            yield Step(f"write {path}, to {note}", write)
    if files.is_edited(config) and str(config) in exposed_files(config, load_config(config)):
        hide = partial(system.hide, service, config)
        yield Step(f"hide {config}, which holds a URL, from others", hide)
    # Plain `enable` would keep a link to a unit that has made way for the package's.
    verb = "reenable" if package.is_installed(system) else "enable"
    yield Step(f"enable {service.unit}", partial(system.systemctl, verb, service.unit))
    if system.image is None:
        restart = partial(_restart, system, service, replaced)
        yield Step(f"start {service.unit}, or restart it", restart)


def _write(system: System, service: Service, path: Path, content: bytes) -> None:
    files.write(path, content)
    # No command needs it, and once only root could read it, the hub could not.
    if path == system.path(HUB.config_file):
        system.hide(service, path)


def _restart(system: System, service: Service, replaced: dict[Path, bytes]) -> None:
    """If the new files don't work, the old ones come back: a slip must not leave a node blind."""
    began = time.time()
    try:
        system.systemctl("daemon-reload")
        system.systemctl("restart", service.unit)
    except UserError as error:
        reason = system.last_complaint(service, began - 1)
        reason = reason or f"{error}; see journalctl -u {service.name}"
        for path, content in replaced.items():
            _write(system, service, path, content)
        if replaced:
            with suppress(UserError):
                _restart(system, service, {})
                reason += " (it runs again with its earlier files)"
        raise UserError(f"the service did not start: {reason}") from None


def uninstall(system: System, services: Sequence[Service]) -> Iterator[Step]:
    for service in services:
        yield from _remove(system, service)
    configs = {system.path(service.config_file) for service in services}
    folder = system.path(AGENT.config_file).parent
    if folder.is_dir() and not any(map(files.is_edited, configs)):
        if set(folder.iterdir()) <= configs:
            yield Step(f"remove {folder}", folder.rmdir)
        else:
            yield Step(f"keep {folder}, which holds other files")
    if system.image is None and any(system.path(one.unit_file).exists() for one in services):
        yield Step("reload systemd", partial(system.systemctl, "daemon-reload"))


def _remove(system: System, service: Service) -> Iterator[Step]:
    paths = service.unit_file, service.config_file, service.state_dir
    unit, config, state = map(system.path, paths)
    if unit.exists():
        if system.image is None:
            yield Step(f"stop {service.unit}", partial(_stop, system, service))
        yield Step(f"disable {service.unit}", partial(system.systemctl, "disable", service.unit))
    for path in (unit, config):
        if files.is_edited(path):
            yield Step(f"keep {path}, which was edited")
        elif path.exists():
            yield Step(f"remove {path}", path.unlink)
    if state.is_symlink() or state.is_mount():
        yield Step(f"keep {state}, which is a link or a mount")
    elif state.exists():
        yield _clear_state(state)
    if system.has_own_user(service):
        yield Step(f"remove the user {service.name}", partial(system.remove_user, service))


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


def _stop(system: System, service: Service) -> None:
    system.systemctl("stop", service.unit)
    with suppress(UserError):  # refused if the unit is no longer loaded
        system.systemctl("reset-failed", service.unit)
