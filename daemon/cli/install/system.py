"""The machine to install on, or an image of one: its paths, its users and its systemd."""

import os
import pwd
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gpuwhy.daemon.cli.install.services import HUB, Service
from gpuwhy.errors import UserError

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

    def check(self, service: Service) -> None:
        if self.image is None and not os.path.isdir("/run/systemd/system"):
            start = "hub with `gpuwhy hub`" if service == HUB else "agent with `gpuwhy run`"
            raise UserError(f"systemd is not running here; start the {start}")
        if self.is_ours and os.geteuid() != 0:
            raise UserError("setting up or removing a service needs root; try sudo")
        if not self.path("/etc/passwd").is_file():
            raise UserError(f"{self.image} is not the root of a system: it has no etc/passwd")

    def systemctl(self, *words: str) -> None:
        _run("systemctl", *([f"--root={self.image}"] if self.image else []), *words)

    def is_enabled(self, service: Service) -> bool:
        return self.path(f"/etc/systemd/system/multi-user.target.wants/{service.unit}").is_symlink()

    def has_user(self, service: Service) -> bool:
        with suppress(KeyError):
            if self.is_ours and pwd.getpwnam(service.name):  # perhaps from a directory service
                return True
        return bool(self._local_user(service))

    def has_own_user(self, service: Service) -> bool:
        """Whether the user is the one that `add_user` made."""
        return self._local_user(service)[4:5] == [service.comment]

    def add_user(self, service: Service) -> None:
        self._shadow_tool(
            service, "useradd", "--system", "--user-group", "--no-create-home", "--no-log-init",
            "--home-dir", service.state_dir, "--shell", "/usr/sbin/nologin",
            "--comment", service.comment,
        )  # fmt: skip

    def hide(self, service: Service, path: Path) -> None:
        """From all but its owner and the service, even one that has lost its capabilities."""
        if self.is_ours:
            os.chown(path, -1, pwd.getpwnam(service.name).pw_gid)
        elif os.geteuid() == 0:
            os.chown(path, -1, int(self._local_user(service)[3]))
        path.chmod(0o640)

    def remove_user(self, service: Service) -> None:
        self._shadow_tool(service, "userdel")

    def last_complaint(self, service: Service, since: float) -> str | None:
        """The one line with which it refused to start."""
        with suppress(UserError):
            _run("journalctl", "--sync")
            journal = _run("journalctl", "-u", service.unit, "-o", "cat", f"--since=@{since:.0f}")
            for line in reversed(journal.splitlines()):
                if line.startswith("gpuwhy: "):
                    return line.removeprefix("gpuwhy: ")
        return None

    def _local_user(self, service: Service) -> list[str]:
        with suppress(OSError):
            for line in self.path("/etc/passwd").read_text(errors="replace").splitlines():
                if line.startswith(f"{service.name}:"):
                    return line.split(":")
        return []

    def _shadow_tool(self, service: Service, *words: str) -> None:
        _run(*words, *([] if self.is_ours else ["--prefix", str(self.image)]), service.name)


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
