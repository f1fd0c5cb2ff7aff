"""A throwaway container in which real systemd runs, with no network but its own loopback."""

import json
import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil

from tests.rig.agent import until
from tests.rig.debian import base_root, run

_HIERARCHIES = ("/sys/fs/cgroup", "/sys/fs/cgroup/unified", "/sys/fs/cgroup/systemd")
GET = "import sys, urllib.request as u; sys.stdout.buffer.write(u.urlopen(sys.argv[1]).read())"


class Machine:
    def __init__(self, console, *options):
        self._cgroups = _new_cgroups()
        join = "".join(f"echo $$ >{group}/cgroup.procs; " for group in self._cgroups)
        command = [
            "systemd-nspawn", "-D", base_root(), "--volatile=overlay", "--machine=gpuwhy-test",
            "--private-network", "--register=no", "--keep-unit", "--link-journal=no",
            "--console=pipe", *options, "--boot",
        ]  # fmt: skip
        with open(console, "wb") as out:
            self._nspawn = subprocess.Popen(
                ["sh", "-ec", f'{join}exec "$@"', "sh", *command],
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=out,
            )
        self._console, self._init = console, None

    def __enter__(self):
        try:
            self._init = until("systemd starts", self._find_init, 60)
            until("it has booted", self._has_booted, 120)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        if self._init:
            self._init.send_signal(signal.SIGKILL)  # ends the whole PID namespace
        else:
            self._nspawn.kill()
        self._nspawn.wait()
        for group in self._cgroups:
            for folder, _folders, _files in os.walk(group, topdown=False):
                with suppress(OSError):
                    os.rmdir(folder)

    def _find_init(self):
        assert self._nspawn.poll() is None, self._console.read_text()
        with suppress(psutil.NoSuchProcess):
            children = psutil.Process(self._nspawn.pid).children()
            return next((child for child in children if child.name() == "systemd"), None)

    def _has_booted(self):
        state = self.sh("systemctl is-system-running", check=False).stdout.strip()
        return state in ("running", "degraded")

    def sh(self, script, check=True):
        enter = ["nsenter", "--target", self._init.pid, "--all"]
        environment = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "HOME": "/root"}
        return run(*enter, "sh", "-ec", script, check=check, env=environment)

    def show(self, name, unit="gpuwhy"):
        return self.sh(f"systemctl show --value -p {name} {unit}").stdout.strip()

    def get(self, path, port=19473):
        """The body, or nothing if there is no answer."""
        return self.sh(f"python3 -c '{GET}' http://127.0.0.1:{port}{path}", check=False).stdout

    def findings(self):
        return json.loads(self.get("/api/v1/findings"))["findings"]

    def journal(self, unit="gpuwhy"):
        return self.sh(f"journalctl --sync; journalctl -u {unit} -o cat").stdout


def _new_cgroups():
    """The container's systemd takes over the group that it starts in, so it needs its own."""
    trees = [Path(tree) for tree in _HIERARCHIES if Path(tree, "cgroup.procs").exists()]
    groups = [tree / f"gpuwhy-test-{os.getpid()}" for tree in trees]
    for group in groups:
        group.mkdir()
    return groups
