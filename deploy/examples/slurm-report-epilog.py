#!/usr/bin/python3
"""Puts a job's report beside its output, as slurm-4211.out.NODE.gpuwhy.txt. In slurm.conf:

    Epilog=/etc/slurm/slurm-report-epilog.py

It runs on each of the job's nodes, and always exits 0, so it never drains one. It holds the node
for a few seconds, while the agent reads the job's last lines. A job that used no GPU gets no file.
"""

import json
import os
import pwd
import re
import shutil
import subprocess
import sys
import time

PLACES = "/usr/bin:/usr/local/bin:/opt/gpuwhy/bin"  # it may be started with no PATH
GPUWHY = os.environ.get("GPUWHY") or shutil.which("gpuwhy", path=PLACES) or "gpuwhy"
PATIENCE_SECONDS = 15  # for the agent to see that the job has ended
LAST_LINES_SECONDS = 4


def output_of(*command: str) -> str:
    """Empty if it fails."""
    done = subprocess.run(
        command, capture_output=True, text=True, errors="replace", timeout=20, check=False
    )
    return done.stdout if done.returncode == 0 else ""


def job_output(job: str) -> str:
    """Slurm 23.02 and later say where it is. A job of srun's or salloc's has only a folder."""
    path = os.environ.get("SLURM_JOB_STDOUT", "")
    if not path or "%" in path:
        found = re.search(r"^ *StdOut=(.+)", output_of("scontrol", "show", "job", job), re.M)
        path = found[1] if found else ""
    if not path or "%" in path or path.startswith("/dev/"):
        path = f"slurm-{job}"
    return os.path.join(os.environ.get("SLURM_JOB_WORK_DIR", ""), path)


def main() -> None:
    job, deadline = os.environ["SLURM_JOB_ID"], time.monotonic() + PATIENCE_SECONDS
    while answer := output_of(GPUWHY, "report", job, "--json"):
        if all(step["until"] for step in json.loads(answer)["jobs"]) or time.monotonic() > deadline:
            break
        time.sleep(1)
    else:
        return
    time.sleep(LAST_LINES_SECONDS)
    report = output_of(GPUWHY, "report", job)
    path = f"{job_output(job)}.{os.environ['SLURMD_NODENAME']}.gpuwhy.txt"
    # The user chose the path, so root must not be the one who writes there.
    user = pwd.getpwuid(int(os.environ["SLURM_JOB_UID"]))
    if user.pw_uid != os.getuid():
        os.initgroups(user.pw_name, user.pw_gid)
        os.setgid(int(os.environ.get("SLURM_JOB_GID", user.pw_gid)))
        os.setuid(user.pw_uid)
    flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW | os.O_NONBLOCK
    with open(os.open(path, flags, 0o600), "w", encoding="utf-8") as file:
        file.write(report)


if __name__ == "__main__":
    os.environ.setdefault("PATH", "/usr/local/bin:/usr/bin:/bin")  # slurmd gives it none
    try:
        main()
    except Exception as error:  # Slurm drains a node whose epilog fails
        print(f"no gpuwhy report: {error}", file=sys.stderr)
