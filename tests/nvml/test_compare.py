"""scripts/compare_nvidia_smi.py, with the real agent and a stand-in nvidia-smi."""

import json
import os
import shlex
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from tests.rig.node import H100, POWER_CAPPED, RTX4090, TRAINING, Node, free_port, until

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
SCRIPT = HERE.parents[1] / "scripts/compare_nvidia_smi.py"


def program(node, name, text):
    path = node.dir / name
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def compare(node, *arguments, smi_says=None):
    smi = shlex.join([sys.executable, str(HERE / "fake_nvidia_smi.py")])
    program(node, "nvidia-smi", f'exec {smi} "$@"')
    env = {**node.env, "PATH": f"{node.dir}:{os.defpath}", "SMI_SAYS": json.dumps(smi_says or {})}
    command = [sys.executable, SCRIPT, "--seconds", "2.5", *arguments]
    return subprocess.run(
        command, env=env, capture_output=True, text=True, timeout=200, check=False
    )


def test_it_starts_the_agent_and_agrees_idle_and_under_load():
    with Node(H100, 1) as node:
        idle = (node.dir / "nvml").read_text()
        node.load([0], POWER_CAPPED)
        (node.dir / "nvml").rename(node.dir / "busy")
        (node.dir / "nvml").write_text(idle)
        torch = program(
            node, "python", f"cd {node.dir}; mv busy nvml; echo running; exec sleep 300"
        )
        done = compare(node, "--load", "--python", torch)
    assert done.returncode == 0, done.stdout + done.stderr
    rows = [line.split() for line in done.stdout.splitlines()]
    assert ["idle", "0", "gpuwhy_gpu_power_watts", "70", "70", "ok"] in rows
    assert ["load", "0", "DCGM_FI_DEV_POWER_USAGE", "696.5", "696.5", "ok"] in rows
    assert ["load", "0", "gpuwhy_gpu_throttle_active", "sw_power_cap", "1", "1", "ok"] in rows


def test_a_difference_a_missing_series_and_a_finding_each_fail_it():
    with Node(RTX4090, 1) as node:
        node.job([0], launcher=None)
        node.load([0], replace(TRAINING, power=0.19, clock=0.12, reasons=0x20))
        agent = node.agent()
        until("the finding", lambda: agent.findings("thermal_throttle"), 60)
        says = {"power.draw": "400", "temperature.memory": "50", "memory.reserved": None}
        done = compare(node, "--url", f"http://127.0.0.1:{agent.port}/", smi_says=says)
    assert done.returncode == 1 and "DCGM names, so they are not compared" in done.stdout
    finding, *differences = done.stdout.strip().split("\n\n")[-1].splitlines()
    assert finding.startswith("idle: thermal_throttle: ")
    assert differences == [
        "idle: GPU 0: gpuwhy_gpu_power_watts differs",
        "idle: GPU 0: gpuwhy_gpu_temperature_celsius memory differs",
    ]


def test_an_agent_that_is_not_there_is_one_clear_line():
    with Node(H100, 1) as node:
        done = compare(node, "--url", f"http://127.0.0.1:{free_port()}")
    assert done.returncode == 2
    assert done.stderr.startswith("error: cannot read http://") and done.stderr.count("\n") == 1
