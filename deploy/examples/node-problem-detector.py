#!/usr/bin/python3
"""A plugin for Kubernetes' node-problem-detector, which sets the node condition `GpuProblem`.

Install gpuwhy on the host, and run the detector there as a service, with this file and
node-problem-detector.json in /etc/node-problem-detector:

    node-problem-detector \
        --config.custom-plugin-monitor=/etc/node-problem-detector/node-problem-detector.json

The detector reads exit status 0 as healthy, 1 as a problem and any other as unknown. It only sets
the condition: cordon or replace such nodes with a remedy controller.
"""

import json
import os
import shutil
import subprocess
import sys

PLACES = "/usr/bin:/usr/local/bin:/opt/gpuwhy/bin"  # it may be started with no PATH
GPUWHY = os.environ.get("GPUWHY") or shutil.which("gpuwhy", path=PLACES) or "gpuwhy"
# A hot room, a failed power feed or a BIOS setting would cordon every node at once.
TOLERATED = {"thermal_throttle", "power_brake", "iommu_translation", "acs_redirect"}
# These come and go, and the node works meanwhile.
TOLERATED |= {"nvlink_errors", "network_errors", "pcie_replays"}
# These ports may only be spare ones.
TOLERATED |= {"port_in_doubt"}


def main() -> int:
    try:
        command = [GPUWHY, "doctor", "--node", "--json"]
        doctor = subprocess.run(command, stdout=subprocess.PIPE, check=False)
        findings = json.loads(doctor.stdout)["findings"]
    except (OSError, ValueError):  # a traceback's exit status would be 1, a problem
        print("gpuwhy doctor --node could not run")
        return 2
    for finding in findings:  # the worst first
        if finding["severity"] != "info" and not TOLERATED & {
            finding["code"],
            finding["cause_code"],
        }:
            print(f"{finding['code']} {finding['id']}: {finding['summary']}")
            return 1
    if doctor.returncode not in (0, 1):
        print("no GPU could be read")
        return 2
    print("no fault of the GPUs or their network")
    return 0


if __name__ == "__main__":
    sys.exit(main())
