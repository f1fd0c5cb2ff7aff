#!/usr/bin/python3
"""Puts a job's report beside its output, as slurm-4211.out.NODE.gpuwhy.txt. In slurm.conf:

    Epilog=/etc/slurm/slurm-report-epilog.py

It runs on each of the job's nodes, and always exits 0, so it never drains one. It holds the node
for a few seconds, while the agent reads the job's last lines. A job that used no GPU gets no file.
The agent is asked as the job's user, and only that user can read the file.
"""

import json
import os
import pwd
import re
import shutil
import subprocess
import sys
import tempfile
import time
from typing import Any

PLACES = "/usr/bin:/usr/local/bin:/opt/gpuwhy/bin"  # it may be started with no PATH
GPUWHY = os.environ.get("GPUWHY") or shutil.which("gpuwhy", path=PLACES) or "gpuwhy"
PATIENCE_SECONDS = 15  # for the agent to see that the job has ended
LAST_LINES_SECONDS = 4


def output_of(*command: str, **options: Any) -> str:
    """Empty if it fails."""
    done = subprocess.run(
        command, capture_output=True, errors="replace", timeout=20, check=False, **options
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


def report_of(job: str, user: pwd.struct_passwd, *flags: str) -> str:
    """What the user would get. The epilog itself stays root, or they could kill it."""
    env = {"PATH": os.environ["PATH"], "HOME": user.pw_dir, "LOGNAME": user.pw_name}
    rights = {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
    rights = rights if user.pw_uid != os.getuid() else {}
    return output_of(GPUWHY, "report", job, *flags, env=env, cwd="/", **rights)


def own_report(job: str, user: pwd.struct_passwd) -> str:
    """Once the job has ended. Slurm's numbers come again, and any process can claim one."""

    def steps() -> list[dict[str, Any]]:
        """The oldest first."""
        answer = report_of(job, user, "--json")
        return json.loads(answer)["jobs"][::-1] if answer else []

    names = (user.pw_name, str(user.pw_uid))  # an agent in a container knows only the number
    deadline = time.monotonic() + PATIENCE_SECONDS
    while own := [step for step in steps() if step["user"] in names]:
        if all(step["until"] for step in own) or time.monotonic() > deadline:
            break
        time.sleep(1)
    else:
        return ""
    time.sleep(LAST_LINES_SECONDS)
    found = steps()
    if all(step["user"] in names for step in found):
        return report_of(job, user)
    latest = {step["job_id"]: step["user"] for step in found}  # an id names its latest run
    return "\n\n".join(report_of(one, user) for one in latest if latest[one] in names)


def main() -> None:
    job, user = os.environ["SLURM_JOB_ID"], pwd.getpwuid(int(os.environ["SLURM_JOB_UID"]))
    if not (report := own_report(job, user)):
        return
    path = f"{job_output(job)}.{os.environ['SLURMD_NODENAME']}.gpuwhy.txt"
    # The user chose the path, so root must not be the one who writes there.
    if user.pw_uid != os.getuid():
        os.initgroups(user.pw_name, user.pw_gid)
        os.setgid(int(os.environ.get("SLURM_JOB_GID", user.pw_gid)))
        os.setuid(user.pw_uid)
    # A new file, with mode 0600: one that is there already may be open to others, or be theirs.
    descriptor, draft = tempfile.mkstemp(dir=os.path.dirname(path), prefix=".gpuwhy-")
    try:
        with open(descriptor, "w", encoding="utf-8") as file:
            file.write(report)
        os.replace(draft, path)
    except OSError:
        os.unlink(draft)
        raise


if __name__ == "__main__":
    os.environ.setdefault("PATH", "/usr/local/bin:/usr/bin:/bin")  # slurmd gives it none
    try:
        main()
    except Exception as error:  # Slurm drains a node whose epilog fails
        print(f"no gpuwhy report: {error}", file=sys.stderr)
