"""The Dockerfile, built with buildah on a local base, and run."""

import json
import shutil
import sys
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from subprocess import PIPE
from types import SimpleNamespace

import psutil
import pytest

from tests.rig.chart import by_kind, helm_in, pod_of
from tests.rig.debian import REPOSITORY, base_root, require_root_and, run, wheelhouse
from tests.rig.machine import GET
from tests.rig.node import H100, TRAINING, Node, library, until

pytestmark = pytest.mark.slow

PATIENCE = 90
STALL = (REPOSITORY / "tests/data/log-cases/hvd_028_missing_ranks.log").read_text()
LOOPBACK = """
import fcntl, socket, struct, time
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
print(flush=True)
time.sleep(900)
"""


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    require_root_and("buildah", "unshare", "nsenter", "gcc")
    work = tmp_path_factory.mktemp("image")
    storage = ["--root", work / "store", "--runroot", work / "run", "--storage-driver", "vfs"]
    buildah = partial(run, "buildah", *storage)
    base = buildah("from", "scratch").stdout.strip()
    buildah("add", base, base_root(), "/")
    buildah("config", "--env", "PATH=/usr/sbin:/usr/bin:/sbin:/bin", base)
    buildah("commit", "--rm", base, "base")
    (work / "pip.conf").write_text("[global]\nno-index = true\nfind-links = /wheels\n")
    buildah(
        "bud", "--isolation", "chroot", "--pull-never", "--format", "docker", "--tag", "gpuwhy",
        "--build-arg", "BASE_IMAGE=base", "--volume", f"{work}/pip.conf:/etc/pip.conf:ro",
        "--volume", f"{wheelhouse(work / 'wheels')}:/wheels:ro", REPOSITORY,
    )  # fmt: skip
    config = json.loads(buildah("inspect", "--type", "image", "gpuwhy").stdout)["Docker"]["config"]
    instance = buildah("from", "--pull-never", "gpuwhy").stdout.strip()
    start = ["buildah", *storage, "run", "--isolation", "chroot", "--user", "root"]
    # What NVIDIA's runtime does as a container starts.
    buildah("copy", "--chmod=755", instance, library(False) / "libnvidia-ml.so.1", "/usr/lib/")
    run(*start, instance, "ldconfig")
    yield SimpleNamespace(config=config, start=start, instance=instance)
    shutil.rmtree(work)


@contextmanager
def container(image, node, capabilities=(), command=None):
    """The image, among the host's processes, on a network that has only its own loopback."""
    uid, gid = image.config["User"].split(":")
    node.dir.chmod(0o755)
    (node.dir / "state").mkdir()
    shutil.chown(node.dir / "state", int(uid))
    network = node.spawn(["unshare", "--net", sys.executable, "-c", LOOPBACK], stdout=PIPE)
    network.stdout.readline()
    enter = ["nsenter", "--target", str(network.pid), "--net"]
    inside = [
        *enter, *image.start, "--env", "FAKE_NVML=/mnt/nvml", "--volume", f"{node.dir}:/mnt:ro",
        "--volume", f"{node.dir}/state:/var/lib/gpuwhy",
        *(f"--cap-add=CAP_{name}" for name in capabilities), image.instance,
        # As Docker starts a user other than root: added capabilities are in the bounding set only.
        "setpriv", "--reuid", uid, "--regid", gid, "--clear-groups", "--inh-caps=-all",
        "--bounding-set=-all" + "".join(f",+{name.lower()}" for name in capabilities), "env",
    ]  # fmt: skip
    buildah = node.spawn([*inside, *image.config["Entrypoint"], *(command or image.config["Cmd"])])

    def find_agent():
        assert buildah.poll() is None, "the container has ended"
        with suppress(psutil.NoSuchProcess):
            family = psutil.Process(buildah.pid).children(recursive=True)
            return next((process for process in family if process.name() == "gpuwhy"), None)

    def get(path):
        url = f"http://127.0.0.1:19473{path}"
        return run(*enter, sys.executable, "-c", GET, url, check=False).stdout

    agent = until("it starts", find_agent, PATIENCE)
    try:
        yield SimpleNamespace(
            status=Path(f"/proc/{agent.pid}/status").read_text,
            get=get,
            execute=partial(run, *inside, check=False),
        )
    finally:
        agent.terminate()
    assert buildah.wait(PATIENCE) == 0


def test_it_serves_metrics_without_root_or_capabilities(image):
    with Node(H100, 2) as node, container(image, node) as agent:
        until(
            "both GPUs are read",
            lambda: agent.get("/metrics").count("\ngpuwhy_gpu_up{") == 2,
            PATIENCE,
        )
        assert "Uid:\t19473" in agent.status() and f"CapEff:\t{0:016x}" in agent.status()
        assert agent.execute(*image.config["Healthcheck"]["Test"][1:]).returncode == 0
        assert "released for" in agent.execute("gpuwhy", "release").stdout


def test_the_health_check_fails_when_nothing_answers(image):
    with (
        Node(H100, 1) as node,
        container(image, node, command=["run", "--listen", "9400"]) as agent,
    ):
        until("it runs", lambda: agent.execute("gpuwhy", "release").returncode == 0, PATIENCE)
        assert "ConnectionRefused" in agent.execute(*image.config["Healthcheck"]["Test"][1:]).stderr


def test_the_demo_needs_no_gpu(image):
    command = ["demo", "--speed", "1", "--listen", ":19473"]
    with Node(H100, 0) as node, container(image, node, command=command) as agent:
        assert until("it serves", lambda: "\ngpuwhy_simulated 1" in agent.get("/metrics"), PATIENCE)


def test_added_capabilities_let_it_follow_another_user_s_log_on_the_host(image, tmp_path):
    log = tmp_path / "train.out"  # a path that the container does not have
    log.touch(0o600)
    shutil.chown(log, 4242)
    with Node(H100, 2) as node, container(image, node, ("SYS_PTRACE", "DAC_READ_SEARCH")) as agent:
        with log.open("ab") as out:
            for rank in (0, 1):
                variables = {"HOROVOD_RANK": str(rank), "HOROVOD_SIZE": "2"}
                options = {"user": 4242, "group": 4242, "stdout": out, "stderr": out}
                node.set(rank, pid0=node.spawn(["/bin/sleep", "900"], env=variables, **options).pid)
        node.load([0, 1], TRAINING)
        until(
            "ranks are seen",
            lambda: agent.get("/metrics").count("\ngpuwhy_rank_info{") == 2,
            PATIENCE,
        )
        assert f"CapEff:\t{1 << 19 | 1 << 2:016x}" in agent.status()
        assert "NoNewPrivs:\t1" in agent.status()

        def stall_is_found():
            with log.open("a") as out:
                out.write(STALL)
            return "\ngpuwhy_stall_missing_rank{" in agent.get("/metrics")

        until("its stall is found", stall_is_found, PATIENCE)
        # As `docker exec` and `kubectl exec` run it: as the agent's user, past the entry point.
        status = json.loads(agent.execute("gpuwhy", "doctor", "--json").stdout)
        assert status["source"] == "agent" and str(log) in json.dumps(status["jobs"])
        report = until("a report", lambda: agent.execute("gpuwhy", "report", "--json").stdout)
        assert json.loads(report)["source"] == "agent"


def test_the_chart_s_init_containers_run_with_the_rights_that_it_gives_them(image, tmp_path):
    pod, _ = pod_of(by_kind(helm_in(tmp_path)("template", {})))
    waiting, owning = pod["spec"]["initContainers"]
    state, modules = tmp_path / "state", tmp_path / "modules"
    for folder in (state, modules):
        folder.mkdir(0o755)

    def start(container):
        rights = pod["spec"]["securityContext"] | container["securityContext"]
        added = "".join(f",+{name.lower()}" for name in rights["capabilities"].get("add", ()))
        return run(
            *image.start, "--volume", f"{state}:/var/lib/gpuwhy", "--volume", f"{modules}:/mnt",
            image.instance, "setpriv", "--reuid", rights["runAsUser"],
            "--regid", rights["runAsGroup"], "--clear-groups", "--no-new-privs", "--inh-caps=-all",
            f"--bounding-set=-all{added}", "timeout", "3",
            *(word.replace("/sys/module", "/mnt") for word in container["command"]), check=False,
        )  # fmt: skip

    assert "waiting for the NVIDIA driver" in (stuck := start(waiting)).stdout and stuck.returncode
    (modules / "nvidia").mkdir()
    assert start(waiting).returncode == 0
    for _ in ("the first pod", "the next, when the folder is no longer root's"):
        assert start(owning).returncode == 0
        assert (state.stat().st_uid, state.stat().st_mode & 0o777) == (19473, 0o700)
