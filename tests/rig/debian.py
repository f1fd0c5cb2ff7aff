"""For the slow rigs: a minimal copy of this machine's Debian or Ubuntu, and wheels for it."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]
_BASE = REPOSITORY / ".tools/debian/base"
_PACKAGES = "systemd,systemd-sysv,dbus,python3,python3-venv"


def run(*command, check=True, **options):
    """The command's output, which is also shown if it fails."""
    result = subprocess.run(
        [str(word) for word in command],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=1800,
        check=False,
        **options,
    )
    assert not (check and result.returncode), f"{command}\n{result.stdout}\n{result.stderr}"
    return result


def require_root_and(*programs):
    if os.geteuid() != 0:
        pytest.skip("this rig needs root")
    if missing := [name for name in programs if not shutil.which(name)]:
        pytest.fail(f"this rig needs {', '.join(missing)}", pytrace=False)


def base_root():
    """Made once from the mirror that apt uses, and kept in .tools/."""
    if not _BASE.exists():
        require_root_and("debootstrap", "apt-get")
        release = platform.freedesktop_os_release()["VERSION_CODENAME"]
        query = ["--no-release-info", "--format", "$(REPO_URI)", f"Release: {release}"]
        mirror = run("apt-get", "indextargets", *query, "Component: main").stdout.split()[0]
        ubuntu = ["--components=main,universe"] if "ubuntu" in mirror else []
        draft = _BASE.with_suffix(".partial")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        options = ["--variant=minbase", f"--include={_PACKAGES}", *ubuntu]
        run("debootstrap", *options, release, draft, mirror)
        draft.rename(_BASE)
    return _BASE


def wheelhouse(folder):
    """Fill `folder` with the wheel, and all that the base needs to build or install it offline."""
    run(sys.executable, "-m", "build", "--outdir", folder, REPOSITORY)
    version = (base_root() / "usr/bin/python3").readlink().name.removeprefix("python")
    options = ["--only-binary=:all:", "--python-version", version, "--dest", folder]
    run(sys.executable, "-m", "pip", "download", *options, "-r", REPOSITORY / "requirements.lock")
    folder.chmod(0o755)
    return folder
