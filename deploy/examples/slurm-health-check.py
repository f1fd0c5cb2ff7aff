#!/usr/bin/python3
"""Drains a Slurm node when `gpuwhy doctor --node` finds it broken. In slurm.conf:

    HealthCheckProgram=/etc/slurm/slurm-health-check.py
    HealthCheckInterval=300
    Prolog=/etc/slurm/slurm-health-check.py    # optional: a job is requeued, and not started here
    Epilog=/etc/slurm/slurm-health-check.py    # optional: no next job lands on what this one broke

Running jobs go on, and a job's own failure never drains a node. After the repair:

    sudo gpuwhy doctor --node && sudo scontrol update NodeName=NODE State=RESUME
"""

import json
import os
import shutil
import socket
import subprocess
import sys

PLACES = "/usr/bin:/usr/local/bin:/opt/gpuwhy/bin"  # it may be started with no PATH
GPUWHY = os.environ.get("GPUWHY") or shutil.which("gpuwhy", path=PLACES) or "gpuwhy"
# A hot room, a failed power feed or a BIOS setting would drain every node at once.
TOLERATED = {"thermal_throttle", "power_brake", "iommu_translation", "acs_redirect"}
# These come and go, and the node works meanwhile.
TOLERATED |= {"nvlink_errors", "network_errors", "pcie_replays"}


def main() -> int:
    node = os.environ.get("SLURMD_NODENAME") or socket.gethostname().partition(".")[0]
    command = [GPUWHY, "doctor", "--node", "--json"]
    doctor = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    if doctor.returncode not in (0, 1) or not doctor.stdout:
        return 2  # it could not tell. As a prolog or epilog, Slurm drains the node for that
    faults = [
        finding
        for finding in json.loads(doctor.stdout)["findings"]
        if finding["severity"] != "info"
        and not TOLERATED & {finding["code"], finding["cause_code"]}
    ]
    if not faults:
        return 0
    state = subprocess.check_output(["sinfo", "--noheader", "--nodes", node, "--format", "%T"])
    if b"drain" not in state and b"down" not in state:  # otherwise it keeps its first reason
        reason = f"gpuwhy: {faults[0]['code']}: {faults[0]['summary']}"
        drain = ["scontrol", "update", f"NodeName={node}", "State=DRAIN", f"Reason={reason}"]
        subprocess.run(drain, check=True)
    return 1


if __name__ == "__main__":
    os.environ.setdefault("PATH", "/usr/local/bin:/usr/bin:/bin")  # slurmd gives it none
    sys.exit(main())
