"""The Debian package under real systemd, in a container with no network, pip or venv module."""

import json
import re
import sys

import pytest

from gpuwhy import __version__
from tests.rig.debian import REPOSITORY, require_root_and, run, wheelhouse
from tests.rig.machine import Machine
from tests.rig.node import H100, SPINNING, WAITING, Node, library, until

pytestmark = pytest.mark.slow

RELEASED = "d02adba"  # 0.1.0, which had no package
CONFIG, LOCAL_UNIT = "/etc/gpuwhy/config.yaml", "/etc/systemd/system/gpuwhy.service"
INSTALL = "apt-get install -y /debs/gpuwhy_*.deb"  # a question would fail, as there is no input
HUB = "gpuwhy-hub"
PATIENCE = 90


@pytest.fixture(scope="module")
def debs(tmp_path_factory):
    """The package; the same as a later version, with a changed file; and the released wheel."""
    require_root_and("systemd-nspawn", "nsenter", "gcc", "dpkg-deb")
    folder, work = tmp_path_factory.mktemp("debs"), tmp_path_factory.mktemp("work")
    run(sys.executable, "-m", "scripts.deb.build", "--folder", folder, cwd=REPOSITORY, umask=0o077)
    script = f"""
        dpkg-deb -R {folder}/gpuwhy_*.deb later
        sed -i 's/^Version: .*/Version: 99/' later/DEBIAN/control
        cd later/usr; echo '#later: 1' >>share/gpuwhy/config.yaml
        cd lib/gpuwhy/lib/python3/site-packages; rm -r gpuwhy/deploy/generator
        sed -i 's/"{__version__}"/"99"/' gpuwhy/__init__.py
        cd {work}; dpkg-deb -Znone -b later {folder}/later.deb
        mkdir released; git -C {REPOSITORY} archive {RELEASED} | tar -xC released
    """
    run("sh", "-ec", script, cwd=work)
    wheels = wheelhouse(folder / "wheels")
    run(sys.executable, "-m", "pip", "wheel", "-f", wheels, "-w", wheels, work / "released")
    folder.chmod(0o755)
    return folder


@pytest.fixture
def node():
    with Node(H100, 2) as node:
        node.dir.chmod(0o755)
        yield node


@pytest.fixture
def machine(debs, node):
    binds = {debs: "/debs", node.dir: "/node", library(False): "/nvml"}
    options = [f"--bind-ro={outside}:{inside}" for outside, inside in binds.items()]
    with Machine(node.dir / "console", *options) as machine:
        machine.sh("""
            umount /proc/sys/kernel/random/boot_id
            systemctl set-environment FAKE_NVML=/node/nvml
            install /nvml/libnvidia-ml.so.1 /usr/lib/; ldconfig; useradd -m user
        """)
        yield machine
        print(machine.journal()[-3000:])


def install_released(machine):
    machine.sh("""
        python3 -m venv /opt/gpuwhy; ln -s /opt/gpuwhy/bin/gpuwhy /usr/local/bin/
        /opt/gpuwhy/bin/pip install -q --no-index --find-links /debs/wheels gpuwhy==0.1.0
        /opt/gpuwhy/bin/gpuwhy install --listen 9400
    """)


def serves(machine, version, port=19473):
    def answers():
        metrics = machine.get("/metrics", port)
        return metrics.count("\ngpuwhy_gpu_up{") == 2 and metrics

    return f'version="{version}"' in until("it reads the GPUs", answers, PATIENCE)


def traces(machine):
    """Every path that is named for it or links to it."""
    script = r"find /etc /usr /var /run -name '*gpuwhy*' -o -name 'py-spy' -o -lname '*gpuwhy*'"
    return set(machine.sh(script).stdout.split())


def test_it_runs_after_one_command_and_names_a_line_with_its_own_py_spy(machine, node):
    machine.sh("apt-get purge -y 'python3*-venv' python3-pip-whl; ! python3 -c 'import ensurepip'")
    assert "gpuwhy is running" in machine.sh(INSTALL).stdout
    assert machine.show("UnitFileState") == "enabled" and serves(machine, __version__)
    assert machine.sh(f"stat -c %U /proc/{machine.show('MainPID')}").stdout == "gpuwhy\n"
    assert machine.sh("dpkg --verify gpuwhy").stdout == ""
    assert machine.sh("py-spy --version").stdout.startswith("py-spy ")
    machine.sh(f"""
        rm /usr/bin/py-spy
        printf 'import queue, sys\\nwhile sys.argv[1] == "0": pass\\nqueue.Queue().get()' >/srv/a.py
        echo 'diagnosis: {{window: 3s}}' >>{CONFIG}; systemctl reload gpuwhy
    """)
    for rank in (0, 1):
        machine.sh(
            f"systemd-run --unit rank{rank} --uid user -E RANK={rank} -E WORLD_SIZE=2 "
            f"-E MASTER_ADDR=127.0.0.1 -E MASTER_PORT=4000 python3 /srv/a.py {rank}"
        )
        node.set(rank, pid0=int(machine.show("MainPID", f"rank{rank}")))
    node.load([0], SPINNING)
    node.load([1], WAITING)
    (hang,) = until("a line", lambda: [f for f in machine.findings() if f["location"]], PATIENCE)
    assert (hang["location"]["file"], hang["location"]["line"]) == ("/srv/a.py", 3)
    # A user's own modules are not taken for the package's.
    machine.sh("echo 'raise SystemExit(9)' >/srv/yaml.py")
    doctor = machine.sh("PYTHONPATH=/srv runuser -u user -- gpuwhy doctor --json", check=False)
    assert "collective_hang" in [
        finding["code"] for finding in json.loads(doctor.stdout)["findings"]
    ]


def test_each_bundled_library_has_its_licence(debs, tmp_path):
    run("dpkg-deb", "-x", *debs.glob("gpuwhy_*.deb"), tmp_path)
    parts = (tmp_path / "usr/share/doc/gpuwhy/copyright").read_text().split("\n===== ")[1:]
    assert len(parts) == len(list(tmp_path.rglob("*.dist-info"))) - 1  # less gpuwhy's own
    assert all(re.search("(?i)licen[sc]e|permission|permitted", part) for part in parts)


@pytest.mark.parametrize("edit", ["true", f"echo 'interval: 2s' >>{CONFIG}"])
def test_an_upgrade_keeps_configuration_and_state_and_restarts(machine, edit):
    machine.sh(f"{INSTALL}; gpuwhy install --listen 9400; {edit}; echo 1 >/var/lib/gpuwhy/kept")
    kept = f"cat {CONFIG} /var/lib/gpuwhy/kept"
    before = machine.sh(kept).stdout
    assert "not empty" not in machine.sh("apt-get install -y /debs/later.deb 2>&1").stdout
    assert serves(machine, "99", 9400) and machine.sh(kept).stdout == before
    machine.sh(f"test ! -e {LOCAL_UNIT}")


def test_the_hub_is_off_until_enabled_and_then_follows_upgrades_and_removal(machine):
    machine.sh(f"rm /usr/lib/libnvidia-ml.so.1; ldconfig; {INSTALL}; {INSTALL} --reinstall")
    assert machine.show("UnitFileState", HUB) == "disabled" and not machine.get("/healthz", 19474)
    machine.sh(f"systemctl disable --now gpuwhy; systemctl enable --now {HUB}")
    assert f'gpuwhy_hub_info{{version="{__version__}"}}' in machine.get("/metrics", 19474)
    assert machine.sh("stat -c %a:%G /etc/gpuwhy/hub.yaml").stdout == f"640:{HUB}\n"
    machine.sh("gpuwhy install --hub --listen 9400; apt-get install -y /debs/later.deb")
    assert 'gpuwhy_hub_info{version="99"}' in machine.get("/metrics", 9400)
    assert machine.show("ActiveState") == "inactive"
    machine.sh("apt-get remove -y gpuwhy")
    assert not machine.get("/healthz", 9400)
    left = {path for path in traces(machine) if not path.startswith("/var/lib/dpkg/info/")}
    assert left == {"/etc/gpuwhy", "/var/lib/gpuwhy", f"/var/lib/{HUB}"}
    machine.sh(f"apt-get purge -y gpuwhy; ! getent passwd {HUB}")
    assert traces(machine) == set()


def test_it_takes_over_a_hub_that_was_installed_from_the_wheel(machine):
    machine.sh(f"""
        python3 -m venv /opt/gpuwhy
        /opt/gpuwhy/bin/pip install -q --no-index --find-links /debs/wheels gpuwhy
        /opt/gpuwhy/bin/gpuwhy install --hub --listen 9400
        apt-get install -y /debs/later.deb; test -e /etc/systemd/system/*.wants/{HUB}.service
    """)
    assert 'gpuwhy_hub_info{version="99"}' in machine.get("/metrics", 9400)


def test_an_upgrade_leaves_a_disabled_service_off(machine):
    machine.sh(f"{INSTALL}; systemctl disable --now gpuwhy; apt-get install -y /debs/later.deb")
    assert (machine.show("UnitFileState"), machine.show("ActiveState")) == ("disabled", "inactive")


def test_a_bad_configuration_is_told_and_does_not_block_apt(machine):
    machine.sh(f"mkdir /etc/gpuwhy; echo 'intervall: 2s' >{CONFIG}")
    assert "did NOT start" in machine.sh(f"{INSTALL} 2>&1").stdout


@pytest.mark.parametrize("edit", ["true", f"echo 'interval: 2s' >>{CONFIG}"])
def test_it_takes_over_from_the_released_install(machine, edit):
    install_released(machine)
    assert serves(machine, "0.1.0", 9400)
    machine.sh(f"{edit}; /opt/gpuwhy/bin/gpuwhy release --for 1h")  # state that must be kept
    before = machine.sh(f"cat {CONFIG}; id gpuwhy").stdout
    said = machine.sh(f"{INSTALL} 2>&1").stdout
    assert "Run: sudo rm /usr/local/bin/gpuwhy" in said and "sudo rm -r /opt/gpuwhy" in said
    machine.sh("rm -r /usr/local/bin/gpuwhy /opt/gpuwhy")
    assert machine.sh(f"cat {CONFIG}; id gpuwhy").stdout == before
    assert machine.show("FragmentPath").endswith("/lib/systemd/system/gpuwhy.service")
    until("it is still released", lambda: machine.journal().count("NVML released") == 2, PATIENCE)
    machine.sh("gpuwhy release --end; test -e /etc/systemd/system/*.wants/gpuwhy.service")
    assert serves(machine, __version__, 9400)
    machine.sh("apt-get purge -y gpuwhy")
    assert traces(machine) == set()


def test_an_edited_unit_stays_until_the_printed_command_is_run(machine):
    install_released(machine)
    machine.sh(f"sed -i s/512M/1G/ {LOCAL_UNIT}; {INSTALL}; apt-get purge -y gpuwhy")
    machine.sh(f"test -e {CONFIG}; systemctl is-enabled gpuwhy")
    said = machine.sh(f"{INSTALL} 2>&1").stdout
    assert "rm -r /opt/gpuwhy" not in said
    assert "still runs the OLD copy" in said and serves(machine, "0.1.0", 9400)
    machine.sh(re.search(r"sudo mv .*install", said)[0].replace("sudo ", ""))
    assert serves(machine, __version__, 9400)
    machine.sh("test -e /etc/systemd/system/*.wants/gpuwhy.service")


def test_install_leaves_the_service_to_the_package(machine):
    machine.sh(f"""
        {INSTALL}; python3 -m venv /opt/other
        /opt/other/bin/pip install -q --no-index --find-links /debs/wheels gpuwhy
    """)
    for command, advice in {
        "gpuwhy install --uninstall": "sudo apt remove gpuwhy",
        "/opt/other/bin/gpuwhy install": "sudo /usr/bin/gpuwhy install",
    }.items():
        refused = machine.sh(command, check=False)
        assert refused.returncode == 2 and advice in refused.stderr
    assert "scrape_configs:" in machine.sh(f"gpuwhy install; test ! -e {LOCAL_UNIT}").stdout


def test_remove_keeps_only_configuration_and_state_and_purge_nothing(machine):
    machine.sh(f"{INSTALL}; gpuwhy demo --help; apt-get remove -y gpuwhy")
    assert machine.show("LoadState") == "not-found" and not machine.get("/healthz")
    left = {path for path in traces(machine) if not path.startswith("/var/lib/dpkg/info/")}
    assert left == {"/etc/gpuwhy", "/var/lib/gpuwhy"}
    machine.sh(INSTALL)
    assert machine.show("UnitFileState") == "enabled" and serves(machine, __version__)
    machine.sh(f"mkdir {LOCAL_UNIT}.d; touch {LOCAL_UNIT}.d/a.conf; apt-get purge -y gpuwhy")
    assert traces(machine) == set()
    assert machine.sh("getent passwd gpuwhy || getent group gpuwhy || true").stdout == ""


def test_it_installs_and_goes_where_systemd_is_not_running(machine):
    in_image = "unshare -m sh -ec 'mount -t tmpfs none /run; {}'".format
    machine.sh(in_image(f"{INSTALL}; apt-get purge -y gpuwhy; {INSTALL}"))
    assert not machine.get("/healthz")
    machine.sh("systemctl daemon-reload; systemctl start multi-user.target")  # as at a boot
    assert serves(machine, __version__)


def test_a_change_of_python_renews_the_bytecode_and_restarts(machine):
    machine.sh(f"{INSTALL}; find /usr/lib/gpuwhy -name '*.pyc' -delete")
    pid = machine.show("MainPID")
    machine.sh("dpkg-trigger --no-await /usr/bin/python3; dpkg --triggers-only -a")
    assert machine.show("MainPID") not in (pid, "0")
    assert machine.sh("find /usr/lib/gpuwhy -name 'agent.*.pyc'").stdout


def test_the_service_joins_the_only_group_that_may_open_the_gpus(machine):
    def may_open_them():
        status = machine.sh(f"cat /proc/{machine.show('MainPID')}/status").stdout
        return "4321" in re.search(r"Groups:(.*)", status)[1].split()

    machine.sh(f"groupadd -g 4321 gpu; install -g gpu -m 666 /dev/null /dev/nvidiactl; {INSTALL}")
    assert not may_open_them()
    machine.sh(f"chmod 660 /dev/nvidiactl; {INSTALL} --reinstall")
    assert may_open_them()
    machine.sh("runuser -u gpuwhy -- test -w /dev/nvidiactl; apt-get purge -y gpuwhy")
    assert machine.sh("getent group gpu").stdout == "gpu:x:4321:\n"


def test_the_examples_find_the_package_s_command_with_no_path(machine):
    machine.sh(INSTALL)
    assert serves(machine, __version__)
    examples = "/usr/lib/gpuwhy/lib/python3/site-packages/gpuwhy/deploy/examples"
    for name in ("slurm-health-check", "node-problem-detector", "slurm-report-epilog"):
        script = f"import runpy; print(runpy.run_path('{examples}/{name}.py')['GPUWHY'])"
        assert machine.sh(f'env -i /usr/bin/python3 -c "{script}"').stdout == "/usr/bin/gpuwhy\n"
    plugin = f"env -i FAKE_NVML=/node/nvml /usr/bin/python3 {examples}/node-problem-detector.py"
    assert "no fault" in machine.sh(plugin).stdout
