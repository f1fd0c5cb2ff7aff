#!/usr/bin/python3
"""Drains a Slurm node when `gpuwhy doctor --node` finds it broken. In slurm.conf:

    HealthCheckProgram=/etc/slurm/slurm-health-check.py
    HealthCheckInterval=300

Optionally, so that no job starts on a broken node, or lands on what the last one broke:

    Prolog=/etc/slurm/slurm-health-check.py
    SchedulerParameters=nohold_on_prolog_fail
    Epilog=/etc/slurm/slurm-health-check.py

Add that parameter to any that you have. With it, a batch job is requeued to run elsewhere; without
it, Slurm holds the job until somebody releases it. A drain made during `scontrol reboot ASAP` is
lifted as the node returns, so only the Prolog keeps jobs off it until the next check.

Running jobs go on, and a job's own failure never drains a node. One that is still coming up is
waited for, then drained as "not ready", and returns by itself. Any other stays drained. After the
repair:

    sudo gpuwhy doctor --node && sudo scontrol update NodeName=NODE State=RESUME
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import time

PLACES = "/usr/bin:/usr/local/bin:/opt/gpuwhy/bin"  # it may be started with no PATH
GPUWHY = os.environ.get("GPUWHY") or shutil.which("gpuwhy", path=PLACES) or "gpuwhy"
# A hot room, a failed power feed or a BIOS setting would drain every node at once.
TOLERATED = {"thermal_throttle", "power_brake", "iommu_translation", "acs_redirect"}
# These come and go, and the node works meanwhile.
TOLERATED |= {"nvlink_errors", "network_errors", "pcie_replays"}
# These ports may only be spare ones.
TOLERATED |= {"port_in_doubt"}
# slurmd runs this as it starts, which may be before the driver, the fabric and the ports are up.
# They are causes, not codes: a Fabric Manager that has died is not one that is still starting.
AT_BOOT = {"driver_missing", "driver_mismatch", "driver_blocked", "gpu_not_started"}
AT_BOOT |= {"fabric_unhealthy", "link_down", "port_down", "port_slow"}
BOOT_SECONDS = 900
WAIT_SECONDS = 40  # Slurm kills a health check after 60
NOT_READY = "gpuwhy: not ready: "
# The reasons that Slurm gives by itself, and may withdraw by itself. It joins them with " : ".
SLURMS_OWN = {"", "none", "Not responding", "Node unexpectedly rebooted", "ResumeTimeout reached"}
SLURMS_OWN |= {"Reboot ASAP", "reboot requested", "reboot issued", "reboot timed out"}


def examine() -> "list[dict[str, str]] | None":
    """The findings that make the node unfit, or None if that could not be told."""
    command = [GPUWHY, "doctor", "--node", "--json"]
    doctor = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    if doctor.returncode not in (0, 1) or not doctor.stdout:
        return None
    return [
        finding
        for finding in json.loads(doctor.stdout)["findings"]
        if finding["severity"] != "info"
        and not TOLERATED & {finding["code"], finding["cause_code"]}
    ]


def broken(faults: "list[dict[str, str]]") -> "list[dict[str, str]]":
    """Those that waiting will not mend. The fabric is also set up anew after a reset."""
    booting = time.clock_gettime(time.CLOCK_BOOTTIME) < BOOT_SECONDS
    passing = {"fabric_manager", *(AT_BOOT if booting else ())}
    return [fault for fault in faults if fault["cause_code"] not in passing]


def main() -> int:
    node = os.environ.get("SLURMD_NODENAME") or socket.gethostname().partition(".")[0]
    deadline = time.monotonic() + WAIT_SECONDS
    while (faults := examine()) and not broken(faults) and time.monotonic() < deadline:
        time.sleep(2)
    if faults is None:
        return 2  # as a prolog or epilog, Slurm drains the node for that
    # Not on every job's way in and out, which would load the controller.
    if not faults and "SLURM_JOB_ID" in os.environ:
        return 0
    query = ["sinfo", "--noheader", "--all", "--nodes", node, "--format", "%T %E"]
    state, _, reason = subprocess.check_output(query).decode().strip().partition(" ")
    waiting = reason.startswith(NOT_READY)
    update = ["scontrol", "update", f"NodeName={node}"]
    if not faults:
        if waiting:
            subprocess.run([*update, "State=UNDRAIN"], check=True)
        return 0
    lasting = broken(faults)
    if waiting or SLURMS_OWN.issuperset(reason.split(" : ")):
        fault, start = (lasting[0], "gpuwhy: ") if lasting else (faults[0], NOT_READY)
        reason = f"{start}{fault['code']}: {fault['summary']}"
    elif not lasting or state.startswith(("drain", "down", "fail")):
        return 1  # an administrator's reason is never replaced, nor our first one
    subprocess.run([*update, "State=DRAIN", f"Reason={reason}"], check=True)
    return 1


if __name__ == "__main__":
    os.environ.setdefault("PATH", "/usr/local/bin:/usr/bin:/bin")  # slurmd gives it none
    sys.exit(main())
