"""The Debian package, which brings the unit itself, and which only apt may remove."""

import sys

from gpuwhy.daemon.cli.install.system import UNIT, System
from gpuwhy.errors import UserError

PREFIX = "/usr/lib/gpuwhy"
PROGRAM = "/usr/bin/gpuwhy"
UNIT_FILE = f"/usr/lib/systemd/system/{UNIT}"


def is_installed(system: System) -> bool:
    return system.path(f"{PREFIX}/pyvenv.cfg").exists()


def check(system: System, uninstall: bool) -> None:
    """Where the package is installed, the service is the package's."""
    if not is_installed(system):
        return
    if uninstall:
        raise UserError(
            "the service belongs to the gpuwhy package; run `sudo apt remove gpuwhy`, or "
            "`sudo apt purge gpuwhy` to delete its configuration and state too"
        )
    if system.is_ours and sys.prefix != PREFIX:
        raise UserError(
            f"the service belongs to the gpuwhy package, not to this copy; run `sudo {PROGRAM} "
            "install`, or first `sudo apt remove gpuwhy`"
        )
