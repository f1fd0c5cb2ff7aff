"""`make lock`: renews the versions and hashes that the package and the image are built from."""

import subprocess
import sys
import tempfile
from itertools import product
from pathlib import Path

ROOT = Path(__file__).parents[1]
LOCK = ROOT / "requirements.lock"
MINORS = (10, 11, 12, 13, 14)  # of Python 3
PROCESSORS = {"amd64": "x86_64", "arm64": "aarch64"}
GLIBC = 28  # of glibc 2, the oldest that the wheels must run on
_HEAD = "# Made by `make lock`. One version of each library, for every Python and processor.\n"


def _uv(minor: int, processor: str, *words: str, given: str = "") -> str:
    target = [f"--python-version=3.{minor}", f"--python-platform={processor}-manylinux_2_{GLIBC}"]
    command = [sys.executable, "-m", "uv", "pip", *words, *target, "-q", "--only-binary=:all:"]
    return subprocess.check_output(command, input=given, text=True, cwd=ROOT)


def main() -> None:
    # The oldest Python decides, as newer releases drop it first.
    options = ["--generate-hashes", "--no-header", "--no-annotate"]
    pins = _uv(MINORS[0], "x86_64", "compile", "pyproject.toml", "-", *options, given="setuptools")
    with tempfile.TemporaryDirectory() as empty:
        for minor, processor in product(MINORS, PROCESSORS.values()):
            # Fails if a wheel is missing there, or if a library needs one more.
            options = ["--dry-run", "--require-hashes", "--target", empty, "-r", "-"]
            _uv(minor, processor, "install", *options, given=pins)
    LOCK.write_text(_HEAD + pins)


if __name__ == "__main__":
    main()
