"""The machine to install on, or an image of one: its paths, its users and its systemd."""

import os
import pwd
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gpuwhy.errors import UserError

USER = "gpuwhy"
UNIT = "gpuwhy.service"
_USER_COMMENT = "gpuwhy agent"
_TOOLS = "/usr/sbin:/usr/bin:/sbin:/bin"


@dataclass(frozen=True)
class System:
    """The machine or image to install on."""

    image: Path | None = None  # its root; None for the running system

    def path(self, absolute: str) -> Path:
        return self.image / absolute.lstrip("/") if self.image else Path(absolute)

    @property
    def is_ours(self) -> bool:
        """Whether this program's own files are in it, as when building an image in a chroot."""
        return self.image in (None, Path("/"))

    def check(self) -> None:
        if self.image is None and not os.path.isdir("/run/systemd/system"):
            raise UserError("systemd is not running here; start the agent with `gpuwhy run`")
        if self.is_ours and os.geteuid() != 0:
            raise UserError("setting up or removing a service needs root; try sudo")
        if not self.path("/etc/passwd").is_file():
            raise UserError(f"{self.image} is not the root of a system: it has no etc/passwd")

    def systemctl(self, *words: str) -> None:
        _run("systemctl", *([f"--root={self.image}"] if self.image else []), *words)

    def has_user(self) -> bool:
        with suppress(KeyError):
            if self.is_ours and pwd.getpwnam(USER):  # perhaps from a directory service
                return True
        return bool(self._local_user())

    def has_own_user(self) -> bool:
        """Whether the user is the one that `add_user` made."""
        return self._local_user()[4:5] == [_USER_COMMENT]

    def add_user(self, home: str) -> None:
        self._shadow_tool(
            "useradd", "--system", "--user-group", "--no-create-home", "--no-log-init",
            "--home-dir", home, "--shell", "/usr/sbin/nologin", "--comment", _USER_COMMENT,
        )  # fmt: skip

    def hide(self, path: Path) -> None:
        """From all but its owner and the service, even one that has lost its capabilities."""
        if self.is_ours:
            os.chown(path, -1, pwd.getpwnam(USER).pw_gid)
        path.chmod(0o640)

    def remove_user(self) -> None:
        self._shadow_tool("userdel")

    def last_complaint(self, since: float) -> str | None:
        """The one line with which the agent refused to start."""
        with suppress(UserError):
            _run("journalctl", "--sync")
            journal = _run("journalctl", "-u", UNIT, "-o", "cat", f"--since=@{since:.0f}")
            for line in reversed(journal.splitlines()):
                if line.startswith("gpuwhy: "):
                    return line.removeprefix("gpuwhy: ")
        return None

    def _local_user(self) -> list[str]:
        with suppress(OSError):
            for line in self.path("/etc/passwd").read_text(errors="replace").splitlines():
                if line.startswith(f"{USER}:"):
                    return line.split(":")
        return []

    def _shadow_tool(self, *words: str) -> None:
        _run(*words, *([] if self.is_ours else ["--prefix", str(self.image)]), USER)


def _run(*command: str) -> str:
    try:
        result = subprocess.run(
            command,
            env=os.environ | {"PATH": f"{os.environ.get('PATH') or _TOOLS}:{_TOOLS}"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
    except OSError as error:
        raise UserError(f"cannot run {command[0]}: {error.strerror}") from None
    if result.returncode:
        reason = result.stderr.strip().partition("\n")[0].rstrip(".")
        raise UserError(f"`{' '.join(command)}` failed: {reason}")
    return result.stdout
