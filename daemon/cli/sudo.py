"""A copy from pipx or uv is in a home folder, where `sudo gpuwhy` does not find it."""

import os
import shlex
import shutil
import sys
from collections.abc import Sequence

_SUDO_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def advice(words: Sequence[str]) -> str:
    """What to type to run this command as root. Empty if a plain `sudo gpuwhy` does it."""
    program = os.path.abspath(sys.argv[0])
    is_script = os.path.basename(program) == "gpuwhy"
    if os.geteuid() == 0 or not is_script or shutil.which("gpuwhy", path=_SUDO_PATH):
        return ""
    return f"sudo needs this copy's whole path: {shlex.join(['sudo', program, *words])}"
