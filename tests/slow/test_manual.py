"""The manual's commands that need root, a package index or Kubernetes, in a clone of HEAD."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from shlex import quote
from types import SimpleNamespace

import pytest

from tests.rig.debian import REPOSITORY, require_root_and, run, wheelhouse
from tests.rig.kubernetes import api_server
from tests.rig.machine import GET, Machine
from tests.rig.manual import follow, follows
from tests.rig.node import H100, Node, library, until

pytestmark = pytest.mark.slow

PATIENCE = 120
RELEASED = "7eee85d"  # 0.2.0
RECEIVER = """
from http.server import *
class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        open("/run/took", "ab", 0).write(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200), self.end_headers()
HTTPServer(("127.0.0.1", 5001), Receiver).serve_forever()
"""


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clone")
    run("git", "clone", REPOSITORY, folder)
    folder.chmod(0o755)
    return folder


def shell(folder, **variables):
    def type_in(command):
        return run("sh", "-c", command, cwd=folder, env=os.environ | variables, check=False)

    return SimpleNamespace(run=type_in)


@contextmanager
def server(clone, wheels):
    """Real systemd with stand-in GPUs. It has no network, so `make` runs beside it."""
    require_root_and("systemd-nspawn", "nsenter", "gcc")
    with Node(H100, 2) as node:
        node.dir.chmod(0o755)
        binds = {clone: "/clone", wheels: "/wheels", node.dir: "/node", library(False): "/nvml"}
        options = [f"--bind-ro={outside}:{inside}" for outside, inside in binds.items()]
        with Machine(node.dir / "console", *options) as machine:
            machine.sh(r"""
                umount /proc/sys/kernel/random/boot_id; useradd -m user
                systemctl set-environment FAKE_NVML=/node/nvml
                install /nvml/libnvidia-ml.so.1 /usr/lib/; ldconfig
                printf '[global]\nno-index = true\nfind-links = /wheels\n' >/etc/pip.conf
            """)

            def type_in(line):
                for command in line.split(" && "):
                    who = "root" if command.startswith("sudo ") else "user"
                    script = quote(f"cd /clone; echo y | {command.removeprefix('sudo ')}")
                    if command.startswith("make "):
                        result = shell(clone).run(command)
                    else:
                        result = machine.sh(f"runuser -u {who} -- sh -c {script}", check=False)
                    if result.returncode:
                        break
                return result

            yield SimpleNamespace(run=type_in, machine=machine)


def reads_the_gpus(machine):
    return until(
        "it reads", lambda: machine.get("/metrics").count("\ngpuwhy_gpu_up{") == 2, PATIENCE
    )


@follows("README#set-it-up")
def test_the_set_up(clone, tmp_path):
    require_root_and("unshare", "nsenter", "ip")

    def type_in(command):
        if not command.startswith("make run"):  # of `make test`, a small part
            return shell(clone, PYTEST_ADDOPTS="tests/test_docs.py").run(command)
        run("make", ".venv/.installed", cwd=clone)  # the part that needs the network
        alone = ["unshare", "--net", "sh", "-c", f"ip link set lo up; exec {command}"]
        with (tmp_path / "said").open("w") as out:
            make = subprocess.Popen(
                alone, cwd=clone, stdout=out, stderr=out, start_new_session=True
            )
        try:
            address = "http://127.0.0.1:19473/"
            until("it says where", lambda: address in (tmp_path / "said").read_text(), PATIENCE)
            return run("nsenter", "-t", make.pid, "--net", sys.executable, "-c", GET, address)
        finally:
            os.killpg(make.pid, signal.SIGTERM)
            make.wait()

    said = follow("README#set-it-up", SimpleNamespace(run=type_in))
    assert "<title>" in said and " passed" in said
    assert run(".venv/bin/gpuwhy", "--version", cwd=clone).stdout.startswith("gpuwhy ")


@follows(
    "README#i-run-a-cluster",
    "cluster#each-node",
    "cluster#the-hub",
    "phone#for-every-job-on-a-machine",
    "install#as-a-service-on-debian-or-ubuntu",
)
def test_the_package(clone, tmp_path):
    with server(clone, tmp_path) as terminal:
        machine = terminal.machine
        follow("README#i-run-a-cluster", terminal)
        assert reads_the_gpus(machine)
        assert "scrape_configs:" in follow("cluster#each-node", terminal)
        own = {"prometheus.example.org": "127.0.0.1"}
        assert "job_name: gpuwhy-hub" in follow("cluster#the-hub", terminal, own=own)
        assert "gpuwhy_hub_info" in machine.get("/metrics", 19474)
        machine.sh(f"""
            systemd-run --unit receiver python3 -c {quote(RECEIVER)}
            echo 'notify: [{{url: "ntfy://127.0.0.1:5001/topic"}}]' >>/etc/gpuwhy/config.yaml
        """)
        follow("phone#for-every-job-on-a-machine", terminal)
        assert "Test: gpuwhy" in machine.sh("cat /run/took").stdout
        assert terminal.run("cat /etc/gpuwhy/config.yaml").returncode == 1
        assert "Reload" in follow("install#as-a-service-on-debian-or-ubuntu", terminal)
        assert not machine.get("/healthz")
        machine.sh("grep -q ntfy /etc/gpuwhy/config.yaml")


@follows("install#as-a-service-on-other-systems")
def test_the_wheel(clone, tmp_path):
    with server(clone, wheelhouse(tmp_path)) as terminal:
        assert "gpuwhy is running" in follow("install#as-a-service-on-other-systems", terminal)
        assert terminal.machine.sh("find /etc /opt /usr/bin -name '*gpuwhy*'").stdout == ""


@follows("install#for-yourself-without-root")
def test_pipx_and_uv(clone, tmp_path):
    run(sys.executable, "-m", "venv", tmp_path / "tools")
    run(tmp_path / "tools/bin/pip", "install", "pipx", "uv")
    folders = ("PIPX_HOME", "PIPX_BIN_DIR", "PIPX_MAN_DIR", "UV_TOOL_DIR", "UV_TOOL_BIN_DIR")
    variables = {name: str(tmp_path / name) for name in folders}
    terminal = shell(clone, PATH=f"{tmp_path}/tools/bin:{os.environ['PATH']}", **variables)
    follow("install#for-yourself-without-root", terminal)
    for folder in ("PIPX_BIN_DIR", "UV_TOOL_BIN_DIR"):
        assert run(tmp_path / folder / "gpuwhy", "--version").stdout.startswith("gpuwhy ")


@follows("cluster#kubernetes")
def test_the_chart_on_a_real_api_server(clone, tmp_path):
    """There is no node, so no pod starts."""
    with api_server(tmp_path) as settings:
        terminal = shell(clone, **settings)
        assert "STATUS: deployed" in follow("cluster#kubernetes", terminal)
        assert "example.org/gpuwhy:" in terminal.run("kubectl get ds -n gpuwhy -o wide").stdout

        def opens_the_port(command):
            said = terminal.run(f"helm {command} -n gpuwhy")
            assert said.returncode == 0, said.stderr
            running = terminal.run("kubectl get ds,netpol -n gpuwhy gpuwhy -o json").stdout
            is_open = '"hostPort": 19473' in running
            assert '"kubernetes.io/metadata.name": "monitoring"' in running
            assert ('"0.0.0.0/0"' in running) is ("with no password" in said.stdout) is is_open
            assert "kubectl port-forward -n gpuwhy POD 19473" in said.stdout
            return is_open

        upgrade = "upgrade gpuwhy deploy/helm/gpuwhy"
        assert not opens_the_port(upgrade)
        strictly = "kubectl apply -n gpuwhy --dry-run=server --validate=strict -f -"
        rendered = "helm template other deploy/helm/gpuwhy -n gpuwhy --set hostPort=true"
        assert not (checked := terminal.run(f"{rendered} | {strictly}")).returncode, checked.stderr
        released = f"git archive {RELEASED} | tar -xC {tmp_path}"
        for options in ("", "--reuse-values"):
            assert not terminal.run(
                f"{released} && helm uninstall gpuwhy -n gpuwhy && "
                f"helm install gpuwhy {tmp_path}/deploy/helm/gpuwhy -n gpuwhy"
            ).returncode
            assert not opens_the_port(f"{upgrade} {options}")
            assert opens_the_port(f"{upgrade} {options} --set hostPort=true")
