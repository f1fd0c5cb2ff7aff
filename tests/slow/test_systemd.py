"""The wheel under real systemd in a container, from `gpuwhy install` to its removal."""

import json
import re
import time
from dataclasses import replace
from pathlib import Path

import pytest

from tests.rig.debian import REPOSITORY, require_root_and, wheelhouse
from tests.rig.machine import Machine
from tests.rig.node import H100, NODE, SPINNING, TRAINING, WAITING, Node, library, until
from tests.rig.servers import binary

pytestmark = pytest.mark.slow

GPUWHY, CONFIG = "/opt/gpuwhy/bin/gpuwhy", "/etc/gpuwhy/config.yaml"
STALL = REPOSITORY / "tests/data/log-cases/hvd_028_missing_ranks.log"
PIP = "pip install -q --no-index --find-links /wheels"
HUB = "gpuwhy-hub"
PATIENCE = 90
SYS_PTRACE, DAC_READ_SEARCH, SYSLOG = 1 << 19, 1 << 2, 1 << 34


@pytest.fixture(scope="module")
def node():
    with Node(H100, 4) as node:
        node.dir.chmod(0o755)  # the stand-in library reads it, even without capabilities
        yield node


@pytest.fixture(scope="module")
def booted(node, tmp_path_factory):
    require_root_and("systemd-nspawn", "nsenter", "gcc")
    binds = {
        wheelhouse(tmp_path_factory.mktemp("wheels")): "/wheels",
        node.dir: "/node",
        library(False): "/nvml-0",
        library(False, release=1): "/nvml-1",
        STALL: "/stall.log",
        REPOSITORY / "deploy/examples": "/examples",
        "/dev/kmsg": "/dev/kmsg",
        Path(binary("prometheus")).resolve(): "/prometheus",
    }
    options = [f"--bind-ro={outside}:{inside}" for outside, inside in binds.items()]
    with Machine(node.dir / "console", "--capability=CAP_SYSLOG", *options) as machine:
        machine.sh(f"""
            # nspawn's own boot id is hidden from a sandboxed service. A real machine has just one.
            umount /proc/sys/kernel/random/boot_id
            systemctl set-environment FAKE_NVML=/node/nvml
            useradd -m user; chmod 700 /home/user
            python3 -m venv /opt/gpuwhy; /opt/gpuwhy/bin/{PIP} gpuwhy
        """)
        yield machine


@pytest.fixture
def bare(booted, node):
    """The program is there, and the service is not."""
    booted.sh("install /nvml-0/libnvidia-ml.so.1 /usr/lib/; ldconfig")
    node.set(NODE, module_release=0, driver=H100.driver)
    yield booted
    print(booted.journal()[-4000:], booted.journal(HUB)[-4000:])
    booted.sh(f"{GPUWHY} install --uninstall; rm -rf /etc/gpuwhy /run/systemd/system/gpuwhy.*")
    booted.sh("rm -rf /var/lib/gpuwhy*")


@pytest.fixture
def machine(bare):
    bare.sh(f"{GPUWHY} install")
    return bare


def gpus_up(machine, port=19473):
    return len(re.findall(r"^gpuwhy_gpu_up\{.* 1(\.0)?$", machine.get("/metrics", port), re.M))


def capabilities(machine):
    status = machine.sh(f"cat /proc/{machine.show('MainPID')}/status").stdout
    return int(re.search(r"CapEff:\s+(\w+)", status)[1], 16)


def python_of(machine, unit):
    status = machine.sh(f"systemctl status --full {unit}").stdout
    match = re.search(r"(\d+) (/usr/bin/)?python3 ", status)
    return match and int(match[1])


def refusal(machine, command):
    result = machine.sh(command, check=False)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1), result.stderr
    return result.stderr


def test_it_becomes_ready_as_a_user_with_three_capabilities(bare):
    said = bare.sh(f"{GPUWHY} install").stdout
    assert "gpuwhy is running: http://127.0.0.1:19473/" in said and "scrape_configs:" in said
    assert (bare.show("SubState"), bare.show("UnitFileState")) == ("running", "enabled")
    assert bare.sh(f"stat -c %U /proc/{bare.show('MainPID')}").stdout == "gpuwhy\n"
    assert capabilities(bare) == SYS_PTRACE | DAC_READ_SEARCH | SYSLOG
    until("the GPUs are read", lambda: gpus_up(bare) == 4, PATIENCE)
    assert "/dev/kmsg" in bare.sh(f"ls -l /proc/{bare.show('MainPID')}/fd").stdout
    assert not re.search(r"^gpuwhy_collector_up\{.* 0(\.0)?$", bare.get("/metrics"), re.M)


def test_without_capabilities_it_still_reads_the_gpus(machine):
    machine.sh(r"""
        mkdir /run/systemd/system/gpuwhy.service.d; cd /run/systemd/system/gpuwhy.service.d
        printf '[Service]\nCapabilityBoundingSet=\nAmbientCapabilities=\n' >none.conf
    """)
    machine.sh(f"{GPUWHY} install")
    assert capabilities(machine) == 0
    until("the GPUs are read", lambda: gpus_up(machine) == 4, PATIENCE)


def test_root_has_the_driver_create_missing_device_nodes(bare):
    bare.sh(r"printf '#!/bin/sh\ntouch /dev/nvidia0\n' >/usr/bin/nvidia-smi")
    bare.sh(f"chmod +x /usr/bin/nvidia-smi; {GPUWHY} install; rm /usr/bin/nvidia-smi")
    pid = bare.show("MainPID")
    assert bare.sh(f"stat -c %U /proc/{pid}/root/dev/nvidia0; rm /dev/nvidia0").stdout == "root\n"


@pytest.mark.parametrize("log", ["/home/user/train.out", "/tmp/train.out"])
def test_it_finds_another_user_s_job_and_its_private_log(machine, node, log):
    for rank in (0, 1):
        machine.sh(
            f"systemd-run --unit rank{rank} --uid user -p UMask=0077 -E HOROVOD_RANK={rank} "
            "-E HOROVOD_SIZE=2 -E HOROVOD_GLOO_RENDEZVOUS_PORT=4000 "
            f"sh -c 'exec sleep 900 >>{log} 2>&1'"
        )
        node.set(rank, pid0=int(machine.show("MainPID", f"rank{rank}")))
    node.load([0, 1], TRAINING)
    try:
        until("the job is seen", lambda: 'user="user"' in machine.get("/metrics"), PATIENCE)
        descriptors = f"ls -l /proc/{machine.show('MainPID')}/fd"
        until("its log is followed", lambda: log in machine.sh(descriptors).stdout, PATIENCE)
        assert machine.sh(f"stat -c '%U %a' {log}").stdout == "user 600\n"
        # Undated, so that it cannot be taken for history.
        machine.sh(f"sed 's/^[^ ]* [^ ]* /[/; /^12:/d' /stall.log >>{log}")
        (stall,) = until(
            "the stall is found",
            lambda: [f for f in machine.findings() if f["code"] == "collective_stall"],
            PATIENCE,
        )
        assert (stall["ranks"], stall["gpus"]) == ([1], [1])
    finally:
        machine.sh("systemctl stop rank0 rank1")
        for rank in (0, 1):
            node.set(rank, pid0=None)


@pytest.mark.parametrize("wrapper", ["", "unshare --user --map-root-user --pid --fork"])
def test_it_names_the_line_of_another_user_s_hang_from_its_sandbox(machine, node, wrapper):
    machine.sh(f"""
        install -o user -m 600 /dev/stdin /home/user/train.py <<'END'
import queue, sys
if sys.argv[1] == "0":
    while True: pass
queue.Queue().get()
END
        echo 'diagnosis: {{window: 3s}}' >>{CONFIG}; systemctl restart gpuwhy
    """)
    try:
        for rank in (0, 1):
            machine.sh(
                f"systemd-run --unit rank{rank} --uid user -E RANK={rank} -E WORLD_SIZE=2 "
                "-E MASTER_ADDR=127.0.0.1 -E MASTER_PORT=4000 "
                f"{wrapper} python3 /home/user/train.py {rank}"
            )
            node.set(rank, pid0=until("it runs", lambda r=rank: python_of(machine, f"rank{r}"), 20))
        node.load([0], SPINNING)
        node.load([1], WAITING)
        (hang,) = until(
            "the line is named", lambda: [f for f in machine.findings() if f["location"]], PATIENCE
        )
        assert (hang["ranks"], hang["cause_code"]) == ([1], "blocked_on_lock")
        assert hang["location"] == {
            "file": "/home/user/train.py",
            "line": 4,
            "function": "<module>",
        }
    finally:
        machine.sh("systemctl kill -s KILL rank0 rank1; systemctl stop rank0 rank1", check=False)
        machine.sh("systemctl reset-failed")
        for rank in (0, 1):
            node.set(rank, pid0=None)


def test_a_reload_applies_a_good_file_and_fails_on_a_bad_one(machine):
    pid = machine.show("MainPID")
    machine.sh(f"echo 'dcgm: {{enabled: true}}' >>{CONFIG}; systemctl reload gpuwhy")
    until("it applies", lambda: "DCGM_FI_DEV_GPU_TEMP" in machine.get("/metrics"), PATIENCE)
    bad = machine.sh(f"echo 'intervall: 2s' >{CONFIG}; systemctl reload gpuwhy", check=False)
    assert bad.returncode != 0
    assert "the nearest is 'interval'" in machine.journal()
    assert "the nearest is 'interval'" in refusal(machine, f"{GPUWHY} install")
    assert "DCGM_FI_DEV_GPU_TEMP" in machine.get("/metrics")
    assert machine.show("MainPID") == pid


def test_a_bad_file_at_the_start_is_not_retried(machine):
    machine.sh(f"echo 'intervall: 2s' >{CONFIG}; ! systemctl restart gpuwhy")
    assert (machine.show("ActiveState"), machine.show("ExecMainStatus")) == ("failed", "2")


@pytest.mark.parametrize("signal", ["STOP", "KILL"])
def test_a_frozen_or_killed_agent_is_restarted(machine, signal):
    pid = machine.show("MainPID")
    machine.sh(f"kill -{signal} {pid}")
    until("a new agent runs", lambda: machine.show("MainPID") not in (pid, "0"), PATIENCE)
    until("it reads the GPUs", lambda: gpus_up(machine) == 4, PATIENCE)
    assert signal == "KILL" or "Watchdog timeout" in machine.journal()


def test_a_release_lets_the_driver_be_upgraded_without_a_finding(machine, node):
    until("the GPUs are read", lambda: gpus_up(machine) == 4, PATIENCE)
    pid = machine.show("MainPID")
    assert "try sudo" in refusal(machine, f"runuser -u user -- {GPUWHY} release")
    assert "released for" in machine.sh(f"{GPUWHY} release --for 10m").stdout
    machine.sh("install /nvml-1/libnvidia-ml.so.1 /usr/lib/")
    node.set(NODE, module_release=1, driver="590.10")
    assert "NVML released" in machine.journal()
    machine.sh(f"{GPUWHY} release --end")
    until("the new driver is read", lambda: "590.10" in machine.get("/metrics"), PATIENCE)
    until("the GPUs are read", lambda: gpus_up(machine) == 4, PATIENCE)
    time.sleep(35)  # past the watchdog, which the new process must go on feeding
    assert (machine.show("MainPID"), machine.show("NRestarts")) == (pid, "0")
    assert capabilities(machine) == SYS_PTRACE | DAC_READ_SEARCH | SYSLOG
    since_release = machine.journal().rpartition("NVML released")[2]
    assert "starting afresh" in since_release and "finding raised" not in since_release


def test_repeating_it_restarts_and_a_busy_port_is_rolled_back(machine):
    machine.sh(f"{GPUWHY} install --listen 9400")
    pid = machine.show("MainPID")
    assert "http://127.0.0.1:9400/" in machine.sh(f"{GPUWHY} install").stdout
    assert machine.show("MainPID") != pid
    machine.sh("systemd-run --unit busy python3 -m http.server -b 127.0.0.1 -d /srv 9500")
    until("the port is taken", lambda: machine.get("/", 9500), PATIENCE)
    assert "cannot listen on 127.0.0.1:9500" in refusal(machine, f"{GPUWHY} install --listen 9500")
    machine.sh("systemctl stop busy")
    assert machine.get("/healthz", 9400) == "ok\n"


def test_it_answers_over_tls_with_a_key_that_only_root_can_read(machine):
    machine.sh(f"""
        cd /etc/gpuwhy; umask 077
        openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=node -keyout node.key -out node.crt
        echo 'tls_server_config: {{cert_file: node.crt, key_file: node.key}}' >web.yml
        echo 'web_config_file: /etc/gpuwhy/web.yml' >>{CONFIG}
    """)
    assert "running: https://127.0.0.1:19473/" in machine.sh(f"{GPUWHY} install").stdout
    machine.sh("systemctl reload gpuwhy")


def test_the_roll_out_example_installs_offline_and_names_a_node_that_fails(bare):
    result = bare.sh(
        r"""
        rm -r /opt/gpuwhy; mkdir /srv/bin; cd /srv/bin
        printf '#!/bin/sh\n[ $3 = up ] && exec sh -c "$4"\necho no route; exit 255' >ssh
        printf '#!/bin/sh\nshift; exec "$@"' >sudo
        chmod +x ssh sudo; umask 077
        PATH=$PWD:$PATH LISTEN=[::1]:9400 /examples/roll-out.sh /wheels up down
        """,
        check=False,
    )
    assert sorted(result.stdout.splitlines()) == ["down: FAILED: no route", "up: running"]
    assert result.returncode != 0
    assert '\nlisten: "[::1]:9400"' in bare.sh(f"cat {CONFIG}").stdout


def test_removal_leaves_nothing(machine):
    machine.sh(f"{GPUWHY} install --uninstall")
    assert machine.show("LoadState") == "not-found" and not machine.get("/healthz")
    assert machine.sh("find /etc /var/lib -name '*gpuwhy*'").stdout == ""
    assert machine.sh("getent passwd gpuwhy || getent group gpuwhy || true").stdout == ""


def test_recordings_outlast_removal_and_go_to_the_next_install(machine):
    kept = "/var/lib/gpuwhy/recordings/kept"
    machine.sh(f"install -D -o gpuwhy /dev/null {kept}; {GPUWHY} install --uninstall")
    assert machine.sh("stat -c %U:%a /var/lib/gpuwhy").stdout == "root:700\n"
    machine.sh(f"useradd --system other; {GPUWHY} install")  # takes the freed user id
    assert machine.sh(f"stat -c %U {kept}; userdel other").stdout == "gpuwhy\n"


@pytest.mark.parametrize(
    ("prepare", "program", "cause"),
    [
        ("true", f"runuser -u user -- {GPUWHY}", "needs root"),
        (
            "true",
            f"unshare -m sh -c 'mount -t tmpfs none /run; exec $0 $1' {GPUWHY}",
            "systemd is not running",
        ),
        ("venv /home/user/v", "/home/user/v/bin/gpuwhy", "the program, /home/user/v/"),
        (
            "cp /usr/bin/python3 /home/user; PYTHON=/home/user/python3 venv /opt/a",
            "/opt/a/bin/gpuwhy",
            "its Python, /home/user/python3, is under a home folder",
        ),
        (
            "tar -C /home/user -xf /wheels/gpuwhy-*.tar.gz; venv /opt/b;"
            f"/opt/b/bin/{PIP} -e /home/user/gpuwhy-*",
            "/opt/b/bin/gpuwhy",
            "its code, /home/user/gpuwhy-",
        ),
        ("umask 077; venv /opt/c", "/opt/c/bin/gpuwhy", "chmod -R a+rX /opt/c"),
        ("venv /opt/d; chown user /opt/d", "/opt/d/bin/gpuwhy", "users other than root"),
    ],
    ids=["not root", "no systemd", "home", "interpreter", "editable", "umask", "owner"],
)
def test_what_could_not_work_is_refused_and_changes_nothing(bare, prepare, program, cause):
    bare.sh(f"venv() {{ ${{PYTHON:-python3}} -m venv $1; $1/bin/{PIP} gpuwhy; }}; {prepare}")
    assert cause in refusal(bare, f"{program} install")
    assert bare.sh("find /etc /var/lib -name '*gpuwhy*'").stdout == ""


def test_the_sandbox_lets_apprise_send_and_only_the_service_sees_the_url(machine, node):
    machine.sh(r"""
        cat >/run/hook.py <<'END'
from http.server import *
class Hook(BaseHTTPRequestHandler):
    def do_POST(self):
        open("/run/took", "ab", 0).write(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200), self.end_headers()
HTTPServer(("127.0.0.1", 5001), Hook).serve_forever()
END
        systemd-run --unit hook python3 /run/hook.py
        printf 'listen: 19999\ndiagnosis: {window: 1s}\ninterval: 250ms\n' >/etc/gpuwhy/config.yaml
        echo 'notify: ["json://127.0.0.1:5001/T0ken"]' >>/etc/gpuwhy/config.yaml
    """)
    machine.sh(f"{GPUWHY} install")
    assert machine.sh(f"stat -c %a:%G {CONFIG}").stdout == "640:gpuwhy\n"
    assert "T0ken" not in machine.sh("runuser -u user cat /run/gpuwhy/config.yaml").stdout
    try:
        node.load([0], replace(TRAINING, power=0.4, clock=0.25, reasons=0x20, temp=88))
        until("a message", lambda: "GPU 0" in machine.sh("cat /run/took || :").stdout, PATIENCE)
        doctor = machine.sh(f"runuser -u user {GPUWHY} doctor", check=False).stdout
        assert "from the running agent" in doctor and "configuration" not in doctor
        assert "T0ken" not in machine.journal()
    finally:
        node.load([0], TRAINING)
        machine.sh("systemctl stop hook")


def test_the_hub_runs_beside_the_agent_with_no_privileges_and_its_own_password(machine, node):
    machine.sh(rf"""
        cd /etc/gpuwhy; printf secret >/run/password
        hash=$(/opt/gpuwhy/bin/python -c 'import bcrypt as b
print(b.hashpw(b"secret", b.gensalt(4)).decode())')
        openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=node -keyout node.key -out node.crt \
            -addext subjectAltName=IP:127.0.0.1
        echo "basic_auth_users: {{hub: '$hash'}}" >web.yml
        echo 'tls_server_config: {{cert_file: node.crt, key_file: node.key}}' >>web.yml
        printf 'web_config_file: /etc/gpuwhy/web.yml\ndiagnosis: {{window: 2s}}\n' >>{CONFIG}
        cat >/run/prometheus.yml <<END
global: {{scrape_interval: 1s}}
scrape_configs:
- {{job_name: gpuwhy, scheme: https, static_configs: [targets: ["127.0.0.1:19473"]],
   basic_auth: {{username: hub, password: secret}}, tls_config: {{ca_file: $PWD/node.crt}}}}
END
        systemd-run --unit prometheus /prometheus --config.file /run/prometheus.yml \
            --storage.tsdb.path /run/series --web.listen-address 127.0.0.1:9091
        {GPUWHY} install; {GPUWHY} install --hub --prometheus http://127.0.0.1:9091
    """)
    try:
        pid = machine.show("MainPID", HUB)
        assert machine.sh(f"stat -c %U /proc/{pid} /var/lib/{HUB}").stdout == f"{HUB}\n" * 2
        assert "CapBnd:\t0000000000000000" in machine.sh(f"cat /proc/{pid}/status").stdout
        assert machine.sh(f"runuser -u {HUB} ls /var/lib/gpuwhy", check=False).returncode

        def agents(state):
            return f'gpuwhy_hub_agents{{state="{state}"}} 1' in machine.get("/metrics", 19474)

        until("the agent refuses it", lambda: agents("unread"), PATIENCE)
        machine.sh(f"""
            cd /etc/gpuwhy; install -m 640 -g {HUB} /run/password hub.password
            cat >>hub.yaml <<END
diagnosis: {{window: 2s}}
agents:
  basic_auth: {{username: hub, password_file: $PWD/hub.password}}
  tls_config: {{ca_file: $PWD/node.crt}}
END
            systemctl reload {HUB}
        """)
        until("it reads the agent", lambda: agents("read"), PATIENCE)
        node.load([0], replace(TRAINING, power=0.4, clock=0.25, reasons=0x20, temp=88))
        status = until(
            "it has the finding",
            lambda: "thermal_throttle" in (text := machine.get("/api/v1/status", 19474)) and text,
            PATIENCE,
        )
        assert not json.loads(status).get("hidden"), "from its sandbox it knows root's socket"
        assert machine.show("MainPID", HUB) == pid
        machine.sh(f"{GPUWHY} install")
        assert machine.show("MainPID", HUB) not in (pid, "0")
        assert not re.search("Traceback|not permitted|denied", machine.journal(HUB))
        machine.sh(f"{GPUWHY} install --hub --uninstall; systemctl is-active gpuwhy")
        assert machine.show("LoadState", HUB) == "not-found"
    finally:
        node.load([0], TRAINING)
        machine.sh("systemctl stop prometheus")
