"""The chart's and Compose's use of other files, and the examples."""

import json
import os
import runpy
import shlex
import subprocess
import sys
from itertools import chain, repeat
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from gpuwhy import __version__
from gpuwhy.diagnosis.catalogue import FINDINGS
from tests.demo.test_doctor import configure
from tests.rig.node import H100, Node, executable
from tests.rig.servers import run_tool

REPOSITORY = Path(__file__).resolve().parents[2]
DEPLOY = REPOSITORY / "deploy"
CHART = DEPLOY / "helm/gpuwhy"


def load(path):
    return yaml.safe_load(path.read_text())


@pytest.mark.parametrize(
    ("folder", "originals"),
    [("rules", "deploy/prometheus/*.rules.yml"), ("dashboards", "dashboards/*.json")],
)
def test_the_chart_links_to_every_file(folder, originals):
    assert {p.resolve() for p in (CHART / folder).iterdir()} == set(REPOSITORY.glob(originals))


def test_the_chart_has_this_version():
    assert load(CHART / "Chart.yaml")["appVersion"] == __version__


def test_compose_evaluates_as_often_as_the_example():
    example = load(DEPLOY / "prometheus/prometheus.yml")
    assert load(DEPLOY / "compose-prometheus.yaml")["global"] == example["global"]


def test_prometheus_accepts_the_service_discovery_example(tmp_path):
    example, path = load(DEPLOY / "examples/service-discovery.yml"), tmp_path / "prometheus.yml"
    for job in example["scrape_configs"]:
        del job["kubernetes_sd_configs"]  # Debian builds Prometheus without
    path.write_text(yaml.safe_dump(example))
    assert "SUCCESS" in run_tool("promtool", "check", "config", path)


def test_the_slurm_check_drains_once_and_only_for_broken_hardware():
    """With the real `doctor` and agent, and stand-ins for Slurm's two commands."""
    with Node(H100, 2) as node:
        agent, calls = node.agent(window="0.5s"), node.dir / "calls"
        for name, script in {
            "sinfo": f"test -e {calls} && echo draining gpuwhy || echo allocated",
            "scontrol": f"printf '%s\\n' \"$@\" >>{calls}",
            "gpuwhy": f'exec {shlex.quote(executable())} "$@" --config {node.dir}/config.yaml',
        }.items():
            (node.dir / name).write_text(f"#!/bin/sh\n{script}\n")
            (node.dir / name).chmod(0o755)
        slurm = {"PATH": f"{node.dir}:{os.defpath}", "SLURMD_NODENAME": "dgx7", "GPUWHY": "gpuwhy"}

        def check():
            command = [sys.executable, DEPLOY / "examples/slurm-health-check.py"]
            return subprocess.run(command, env=node.env | slurm, check=False).returncode

        assert check() == 0 and not calls.exists()
        node.set(1, error=15)
        agent.expect("gpu_lost")
        assert check() == check() == 1
        *words, reason = calls.read_text().splitlines()
        assert words == ["update", "NodeName=dgx7", "State=DRAIN"]
        assert reason.startswith("Reason=gpuwhy: gpu_lost: ")


@pytest.mark.parametrize(
    ("uptime", "seen", "reason", "change"),
    [
        (60, ["fabric_manager", ""], "none", None),
        (1e6, ["fabric_manager", ""], "none", None),
        (60, ["port_down", "link_down", "driver_missing", ""], "none", None),
        (60, ["fabric_manager"], "none", "State=DRAIN Reason=gpuwhy: not ready: fabric_not_ready"),
        (60, [""], "gpuwhy: not ready: x", "State=UNDRAIN"),
        (1e6, ["port_down"], "gpuwhy: not ready: x", "State=DRAIN Reason=gpuwhy: network_down"),
        (1e6, ["fabric_manager_stopped", ""], "none", "State=DRAIN Reason=gpuwhy: fabric_not"),
        (60, ["fabric_manager off_the_bus", ""], "none", "State=DRAIN Reason=gpuwhy: gpu_lost"),
        (60, [""], "gpuwhy: gpu_lost: x", None),
        (60, ["fabric_manager"], "new cables", None),
        (60, ["fabric_manager_stopped", ""], "none", "State=DRAIN Reason=gpuwhy: fabric_not"),
        (30, ["gpu_not_started"], "none", "State=DRAIN Reason=gpuwhy: not ready: gpu_missing"),
        (1e6, ["gpu_not_started"], "none", "State=DRAIN Reason=gpuwhy: gpu_missing"),
        (60, ["off_the_bus"], "down*|Not responding", "State=DRAIN Reason=gpuwhy: gpu_lost"),
        (60, ["off_the_bus"], "Reboot ASAP : reboot issued", "State=DRAIN Reason=gpuwhy: gpu_lost"),
        (60, ["off_the_bus"], "down*|new cables : Not responding", None),
        (60, ["off_the_bus"], "reboot^|new kernel", "State=DRAIN Reason=new kernel"),
        (60, ["fabric_manager"], "reboot^|new kernel", None),
    ],
)
def test_the_slurm_check_waits_for_a_node_that_is_coming_up(uptime, seen, reason, change):
    """`seen` are the causes at each look, of which the last lasts. The clock is simulated."""
    main = runpy.run_path(DEPLOY / "examples/slurm-health-check.py")["main"]
    looks, sleeps, calls = chain(seen, repeat(seen[-1])), [], []
    codes = {cause: code for code, kind in FINDINGS.items() for cause in kind.causes}
    usual = {"severity": "warning", "summary": "x"}
    state, _, reason = reason.rpartition("|")
    state = state or ("idle" if reason == "none" else "drained")
    main.__globals__.update(
        examine=lambda: [usual | {"code": codes[c], "cause_code": c} for c in next(looks).split()],
        time=SimpleNamespace(
            CLOCK_BOOTTIME=7,
            clock_gettime=lambda _: uptime,
            monotonic=lambda: sum(sleeps),
            sleep=sleeps.append,
        ),
        subprocess=SimpleNamespace(
            check_output=lambda _: f"{state} {reason}\n".encode(),
            run=lambda words, check: calls.append(" ".join(words[3:])),
        ),
    )
    main()
    assert [call[: len(change or "")] for call in calls] == ([change] if change else [])
    assert sum(sleeps) < 50


def test_the_node_problem_detector_plugin_tells_a_fault_from_not_knowing():
    example = DEPLOY / "examples/node-problem-detector.py"
    monitor = json.loads(example.with_suffix(".json").read_text())
    (rule,), (condition,) = monitor["rules"], monitor["conditions"]
    assert rule["condition"] == condition["type"] and rule["path"].endswith(example.name)
    with Node(H100, 2) as node:
        configure(node)
        wrapper = node.dir / "gpuwhy"

        def check():
            env = node.env | {"GPUWHY": str(wrapper)}
            done = subprocess.run(
                [sys.executable, example], env=env, capture_output=True, text=True, check=False
            )
            return done.returncode, done.stdout.split()[0]

        assert check() == (2, "gpuwhy")
        wrapper.write_text(
            f'#!/bin/sh\nexec {shlex.quote(executable())} "$@" --config {node.dir}/config.yaml\n'
        )
        wrapper.chmod(0o755)
        assert check() == (0, "no")
        node.set(1, field230=1)
        assert check() == (1, "gpu_needs_reset")
