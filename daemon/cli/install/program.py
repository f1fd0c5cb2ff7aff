"""This very program, and whether the service could safely execute it."""

import json
import os
import shlex
import stat
import subprocess
import sys
import sysconfig
from collections.abc import Iterator, Mapping, Sequence
from importlib import metadata
from pathlib import Path

import gpuwhy
from gpuwhy.errors import UserError

_NOBODY = 65534
_START_SECONDS = 60
_UNFIT = {
    **dict.fromkeys(("/home", "/var/home", "/root"), "a home folder"),
    **dict.fromkeys(("/tmp", "/var/tmp", "/run", "/dev/shm"), "a temporary folder"),
}


def command() -> list[str]:
    script = os.path.join(sysconfig.get_path("scripts"), "gpuwhy")
    return [script] if os.path.isfile(script) else [sys.executable, "-m", "gpuwhy"]


def check() -> None:
    program = command()
    check_places(
        {
            "the program": Path(program[0]),
            "its Python": Path(sys.executable),
            "its Python's library": Path(os.__file__),
            "its code": Path(gpuwhy.__file__),  # elsewhere in an editable install
        }
    )
    check_starts(program)


def check_places(parts: Mapping[str, Path]) -> None:
    places = [(what, path) for what, first in parts.items() for path in _links(first)]
    for what, path in places:
        for folder, kind in _UNFIT.items():
            if path.is_relative_to(folder):
                raise _refusal(f"{what}, {path}, is under {kind}")
        if not str(path).isprintable() or set(str(path)) & set("\"'\\$"):
            raise _refusal(f"{what}, {path}, has a character that systemd does not take")
    for what, path in places:
        for step in (path, *path.parents):
            if others_may_write(step.stat()):
                # The service can read every file, so changing its code is as good as being root.
                raise _refusal(f"users other than root can replace {what}, through {step}")


def others_may_write(status: os.stat_result) -> bool:
    by_group = status.st_mode & stat.S_IWGRP and status.st_gid != 0
    return bool(status.st_uid != 0 or by_group or status.st_mode & stat.S_IWOTH)


def check_starts(program: Sequence[str]) -> None:
    """Load the agent as a stranger would: finds a strict umask, noexec, and PYTHONPATH."""
    stranger = _NOBODY if os.geteuid() == 0 else None
    try:
        result = subprocess.run(
            [*program, "run", "--help"],
            user=stranger,
            group=stranger,
            extra_groups=[] if stranger else None,
            env={"PYTHONNOUSERSITE": "1"},
            cwd="/",
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_START_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        reason = f"no answer in {_START_SECONDS} s"
    except OSError as error:
        reason = str(error.strerror)
    else:
        if result.returncode == 0:
            return
        reason = result.stderr.strip().rpartition("\n")[2] or f"exit status {result.returncode}"
    raise UserError(
        f"the service could not run {program[0]}: it fails for an ordinary user ({reason}); "
        f"after a strict umask, try: sudo chmod -R a+rX {sys.prefix}"
    )


def _links(path: Path) -> Iterator[Path]:
    """The path, each link's target in turn, and the file at the end."""
    yield path
    while path.is_symlink():
        target = path.parent / path.readlink()
        yield (path := target.parent.resolve() / target.name)
    yield path.resolve()


def _refusal(reason: str) -> UserError:
    return UserError(
        f"the service could not run this copy of gpuwhy: {reason}; install the package that "
        "`make deb` builds, or a copy with the system's Python and its venv module: "
        "sudo /usr/bin/python3 -m venv /opt/gpuwhy && "
        f"sudo /opt/gpuwhy/bin/pip install {shlex.quote(_source())} && "
        "sudo /opt/gpuwhy/bin/gpuwhy install"
    )


def _source() -> str:
    """The wheel, folder or repository that this copy came from, as its installer noted it."""
    copies = metadata.distributions(name="gpuwhy")
    note = next(filter(None, (copy.read_text("direct_url.json") for copy in copies)), None)
    if note is None:
        return "WHEEL"
    origin = json.loads(note)
    if repository := origin.get("vcs_info"):
        return f"{repository['vcs']}+{origin['url']}@{repository['commit_id']}"
    return str(origin["url"])
