"""The Debian package, which brings the units itself, and which only apt may remove."""

import sys

from gpuwhy.daemon.cli.install.services import HUB, Service
from gpuwhy.daemon.cli.install.system import System
from gpuwhy.errors import UserError

PREFIX = "/usr/lib/gpuwhy"
PROGRAM = "/usr/bin/gpuwhy"
UNITS = "/usr/lib/systemd/system"


def is_installed(system: System) -> bool:
    return system.path(f"{PREFIX}/pyvenv.cfg").exists()


def check(system: System, service: Service, uninstall: bool) -> None:
    """Where the package is installed, the service is the package's."""
    if not is_installed(system):
        return
    if uninstall and service == HUB:
        raise UserError(
            f"the hub belongs to the gpuwhy package; run `sudo systemctl disable --now {HUB.name}`"
        )
    if uninstall:
        raise UserError(
            "the service belongs to the gpuwhy package; run `sudo apt remove gpuwhy`, or "
            "`sudo apt purge gpuwhy` to delete its configuration and state too"
        )
    if system.is_ours and sys.prefix != PREFIX:
        raise UserError(
            f"the service belongs to the gpuwhy package, not to this copy; run `sudo {PROGRAM} "
            f"install{' --hub' * (service == HUB)}`, or first `sudo apt remove gpuwhy`"
        )
