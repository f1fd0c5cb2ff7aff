"""The health check as `gpuwhy assets` writes it, set up in a real Slurm as its own text says."""

import re
import sys

import pytest

from gpuwhy.daemon.cli import main
from tests.demo.test_doctor import configure
from tests.rig.node import H100, Node, executable, until
from tests.rig.slurm import cluster

pytestmark = pytest.mark.slow

IN_PROGRESS, COMPLETED = 2, 3


@pytest.fixture
def node():
    with Node(H100, 2) as made:
        configure(made)
        yield made


def checked(node, *keys, at_start=""):
    """A cluster with those of the script's lines. `at_start` runs after the doctor's first look."""
    main(["assets", str(node.dir / "assets")])
    script = node.dir / "assets/examples/slurm-health-check.py"
    lines = re.findall(rf"(?m)^    ((?:{'|'.join(keys)})=.*)$", script.read_text())
    settings = "\n".join(lines).replace(f"/etc/slurm/{script.name}", "{folder}/check")

    def prepare(slurm):
        library = " ".join(f"{name}={node.env[name]}" for name in ("FAKE_NVML", "LD_LIBRARY_PATH"))
        doctor = f'{library} {executable()} "$@" --config {node.dir}/config.yaml'
        check = f"GPUWHY={slurm.folder}/gpuwhy SLURM_CONF={slurm.env['SLURM_CONF']}"
        for name, text in {
            "gpuwhy": f"{doctor}; status=$?\n{at_start}\nexit $status",
            "check": f"{check} exec {sys.executable} {script}",
        }.items():
            (slurm.folder / name).write_text(f"#!/bin/sh\n{text}\n")
            (slurm.folder / name).chmod(0o755)

    return cluster(settings.replace("Interval=300", "Interval=10") + "\n", prepare)


def reason(slurm):
    return slurm.run("sinfo", "-ho%E")


def test_a_fabric_that_comes_up_after_slurmd_leaves_the_node_in_service(node):
    state = node.dir / "nvml"
    (node.dir / "ready").write_text(state.read_text())
    node.set(1, fabric_state=IN_PROGRESS)
    comes_up = f"test $status = 1 && mv {node.dir}/ready {state}"
    with checked(node, "HealthCheckProgram", "HealthCheckInterval", at_start=comes_up) as slurm:
        assert not (node.dir / "ready").exists()
        assert "gpuwhy" not in (slurm.folder / "controller.log").read_text()

        node.set(1, fabric_state=IN_PROGRESS)
        until("it is kept from jobs", lambda: "not ready: fabric_not_ready" in reason(slurm), 90)
        assert slurm.state() == "drain"
        node.set(1, fabric_state=COMPLETED)
        until("it returns by itself", lambda: slurm.state() == "idle", 90)


def test_a_job_that_the_prolog_turns_away_is_not_held(node):
    with checked(node, "Prolog", "SchedulerParameters") as slurm:
        node.set(1, field230=1)
        number = slurm.run("sbatch", "--parsable", "--wrap", "touch ran", cwd=node.dir)

        def job():
            return slurm.run("scontrol", "show", "job", number)

        until("it is requeued", lambda: "Restarts=1" in job() and "=PENDING" in job(), 90)
        assert "Priority=0 " not in job() and "held" not in job().lower()
        assert "gpuwhy: gpu_needs_reset" in reason(slurm) and not (node.dir / "ran").exists()
