"""`pipx install` and `uv tool install`, which put only `gpuwhy` on the PATH."""

import json
import re
import subprocess
import sys

import pytest

from gpuwhy.daemon.cli import COMMANDS
from tests.rig.debian import REPOSITORY, require_root_and, run, wheelhouse
from tests.rig.machine import Machine

pytestmark = pytest.mark.slow

TOOLS = {"pipx": ["pipx", "install", "--backend", "pip"], "uv": ["uv", "tool", "install"]}
JOB = "import time\nprint(flush=True); time.sleep(600)\n"


@pytest.fixture(scope="module")
def tools(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tools")
    run(sys.executable, "-m", "venv", folder)
    run(folder / "bin/pip", "install", "pipx", "uv")
    return folder / "bin"


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheels")
    run(sys.executable, "-m", "build", "--wheel", "--outdir", folder, REPOSITORY)
    return folder


@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.parametrize("tool", TOOLS)
def test_every_command_loads_and_a_stack_is_read(
    tool, source, tools, wheels, tmp_path, monkeypatch
):
    for name in ("PIPX_HOME", "UV_TOOL_DIR", "PIPX_MAN_DIR"):
        monkeypatch.setenv(name, str(tmp_path / name))
    for name in ("PIPX_BIN_DIR", "UV_TOOL_BIN_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "bin"))
    # From git, it is the last commit that is tested.
    origin = f"git+{REPOSITORY.as_uri()}" if source == "git" else next(wheels.glob("*.whl"))
    program, *words = TOOLS[tool]
    run(tools / program, *words, "--python", tools / "python", origin, cwd=tmp_path)
    assert [path.name for path in (tmp_path / "bin").iterdir()] == ["gpuwhy"]
    (tmp_path / "empty").mkdir()
    elsewhere = {"cwd": tmp_path, "env": {"PATH": str(tmp_path / "empty")}}
    gpuwhy = tmp_path / "bin/gpuwhy"
    for command in COMMANDS:
        assert f"usage: gpuwhy {command}" in run(gpuwhy, command, "--help", **elsewhere).stdout
    assert f"pip install {'git+' * (source == 'git')}file:///" in (
        run(gpuwhy, "install", "--dry-run", **elsewhere).stdout
    )
    (tmp_path / "job.py").write_text(JOB)
    with subprocess.Popen([sys.executable, tmp_path / "job.py"], stdout=subprocess.PIPE) as job:
        try:
            job.stdout.readline()
            said = run(gpuwhy, "stacks", job.pid, "--json", **elsewhere).stdout
        finally:
            job.kill()
    location = json.loads(said)["jobs"][0]["stacks"][0]["location"]
    assert (location["file"], location["line"]) == (str(tmp_path / "job.py"), 2)


@pytest.mark.parametrize("tool", TOOLS)
def test_from_a_home_folder_what_needs_root_says_what_to_type(tool, tmp_path):
    require_root_and("systemd-nspawn", "nsenter")
    offline = wheelhouse(tmp_path / "wheels")
    run(sys.executable, "-m", "pip", "download", "--dest", offline, "pipx", "uv", "pip")
    with Machine(tmp_path / "console", f"--bind-ro={offline}:/wheels") as machine:

        def as_user(command):
            path = "PATH=/home/user/.local/bin:/opt/tools/bin:/usr/bin:/bin"
            return machine.sh(f"cd /; runuser -u user -- env {path} {command} 2>&1", check=False)

        def as_root(typed):
            return machine.sh(typed.replace("sudo ", "")).stdout

        machine.sh(r"""
            printf '[global]\nno-index = true\nfind-links = /wheels\n' >/etc/pip.conf
            mkdir /etc/uv; printf 'no-index = true\nfind-links = ["/wheels"]\n' >/etc/uv/uv.toml
            useradd -m user; python3 -m venv /opt/tools; /opt/tools/bin/pip install -q pipx uv
            systemd-run --unit job python3 -c 'import time; time.sleep(600)'
        """)
        installed = as_user(f"{' '.join(TOOLS[tool])} /wheels/gpuwhy-*.whl")
        assert installed.returncode == 0, installed.stdout
        said = as_user(f"gpuwhy stacks {machine.show('MainPID', 'job')}").stdout
        assert "<module>" in as_root(re.search(r"sudo /home/user/\S+ stacks \d+$", said)[0])
        said = as_user("gpuwhy install").stdout
        assert "gpuwhy is running" in as_root(re.search(r"sudo /usr/bin/python3 .*", said)[0])
        said = as_user("gpuwhy mute job_idle --for 1h").stdout
        as_root(re.search(r"sudo /home/user/.*", said)[0])
        assert machine.sh("find /home/user -user root").stdout == ""

        # For all users, the tool's own copy can be the service.
        places = "PIPX_HOME=/opt/t UV_TOOL_DIR=/opt/t"
        programs = "PIPX_BIN_DIR=/usr/local/bin UV_TOOL_BIN_DIR=/usr/local/bin"
        machine.sh(
            f"{places} {programs} /opt/tools/bin/{' '.join(TOOLS[tool])} /wheels/gpuwhy-*.whl"
        )
        assert "gpuwhy is running" in machine.sh("/usr/local/bin/gpuwhy install").stdout
        assert "/opt/t/" in machine.show("ExecStart")
