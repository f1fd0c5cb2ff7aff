"""A reader's shell on a stand-in node."""

import json
import subprocess
import sys

import yaml

from scripts.servers import free_port
from tests.rig.node import executable

# Every default would be the real machine's, so the node's settings are the default here.
_GPUWHY = """#!/bin/sh
case "$*" in scan* | replay* | assets* | *--config*) exec {program} "$@" ;; esac
command=$1; shift
exec {program} "$command" --config {config} "$@"
"""
# The ranks are the test's own processes, so nothing needs the real one.
_SUDO = '#!/bin/sh\nexec "$@"\n'


class Terminal:
    """`installed` puts gpuwhy on the PATH. Otherwise it is only where `make run` leaves it."""

    def __init__(self, node, installed=True):
        self.node, self.folder = node, node.dir / ("home" if installed else "checkout")
        self.config = node.dir / "config.yaml"  # an agent writes its own there
        if not self.config.exists():
            self.config.write_text(json.dumps(settings(node)))
        program = _GPUWHY.format(program=executable(), config=self.config)
        self.program("bin/gpuwhy" if installed else ".venv/bin/gpuwhy", program)
        self.program("bin/sudo", _SUDO)
        self.program("bin/python", f'#!/bin/sh\nexec {sys.executable} "$@"\n')

    def program(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755)

    def save(self, name, text):
        """The page's file, over the node's settings."""
        merged, shown = json.loads(self.config.read_text()), yaml.safe_load(text)
        for key, value in shown.items():
            merged[key] = merged.get(key, {}) | value if isinstance(value, dict) else value
        assert all("://127.0.0.1:" in entry["url"] for entry in merged.get("notify", ()))
        (self.folder / name).write_text(json.dumps(merged))

    def run(self, command):
        env = {name: self.node.env[name] for name in ("FAKE_NVML", "LD_LIBRARY_PATH")}
        env |= {"PATH": f"{self.folder}/bin:/usr/bin:/bin", "HOME": str(self.folder)}
        return subprocess.run(
            ["sh", "-c", command],
            cwd=self.folder,
            env=env,
            input="",
            capture_output=True,
            text=True,
            timeout=120,
            check=False,
        )


def settings(node):
    """For a node with no agent: nothing listens on the port."""
    return {
        "listen": f"127.0.0.1:{free_port()}",
        "interval": "100ms",
        "state_dir": str(node.dir / "state"),
        "logs": {"kernel": str(node.kernel_log)},
        "host": {"sysfs": str(node.dir / "sys")},
        "diagnosis": {"window": "1s"},
    }
