#!/usr/bin/python3
"""Puts a job's report beside its output, as slurm-4211.out.NODE.gpuwhy.txt. In slurm.conf:

    Epilog=/etc/slurm/slurm-report-epilog.py

It runs on each of the job's nodes, and always exits 0, so it never drains one. It holds the node
for a few seconds, while the agent reads the job's last lines. A job that used no GPU gets no file.
The agent is asked as the job's user, and only that user can read the file.

A job on several nodes gets one file, slurm-4211.out.gpuwhy.txt. It holds the report of the node
that knows most of what went wrong, and those of up to two more that saw other troubles begin.
"""

import json
import os
import pwd
import re
import shutil
import stat
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

PLACES = "/usr/bin:/usr/local/bin:/opt/gpuwhy/bin"  # it may be started with no PATH
GPUWHY = os.environ.get("GPUWHY") or shutil.which("gpuwhy", path=PLACES) or "gpuwhy"
PATIENCE_SECONDS = 15  # for the agent to see that the job has ended
LAST_LINES_SECONDS = 4
LOCK_SECONDS = 10  # after which the node that holds the lock is taken to have died
MOST_NODES = 3  # in one file
LARGEST_FILE = 4 << 20
# What a node saw, the most telling first. The first four are followed by the causes.
VIEWS = (
    "where trouble began",
    "which read in the job's output how it began",
    "which saw trouble",
    "which saw only what followed from another node's trouble",
    "which printed the job's steps",
    "which saw nothing wrong",
)
HEADING = re.compile(rf"==== Job (.+), as seen on node \S+, ({'|'.join(VIEWS)})(.*) ====\n")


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
    return output_of(GPUWHY, "report", job, "--no-hub", *flags, env=env, cwd="/", **rights)


def own_report(job: str, user: pwd.struct_passwd) -> tuple[str, str]:
    """Its text and the node's view, once the job has ended.

    Slurm's numbers come again, and any process can claim one.
    """

    def read() -> Any:
        return json.loads(report_of(job, user, "--json") or '{"jobs": [], "incidents": []}')

    names = (user.pw_name, str(user.pw_uid))  # an agent in a container knows only the number
    deadline = time.monotonic() + PATIENCE_SECONDS
    while own := [step for step in read()["jobs"] if step["user"] in names]:
        if all(step["until"] for step in own) or time.monotonic() > deadline:
            break
        time.sleep(1)
    else:
        return "", ""
    time.sleep(LAST_LINES_SECONDS)
    report = read()
    found = report["jobs"][::-1]  # the oldest first
    view = view_of([step for step in found if step["user"] in names], report["incidents"])
    if all(step["user"] in names for step in found):
        return report_of(job, user), view
    latest = {step["job_id"]: step["user"] for step in found}  # an id names its latest run
    return "\n\n".join(report_of(one, user) for one in latest if latest[one] in names), view


def view_of(steps: list[Any], incidents: list[Any]) -> str:
    ids = {name for step in steps for name in step["incident_ids"]}
    troubles = [one for one in incidents if one["id"] in ids and one["severity"] != "info"]
    first_hand = [one for one in troubles if one.get("node")]  # which an echo does not name
    known = [one for one in troubles if one["blame"] in ("job", "node", "storage")]
    own = [one for one in known if one["gpus"] and one in first_hand]
    read = [one for one in known if one["code"] == "job_failed"]  # srun gathers every node's
    for view, some in zip(VIEWS, (own, read, first_hand, troubles), strict=False):
        if some:
            return f"{view}: {', '.join(sorted({one['cause_code'] for one in some}))}"
    printed = any((step["progress"] or {}).get("step") is not None for step in steps)
    return VIEWS[-2] if printed else VIEWS[-1]


def with_part(text: str, part: str) -> str:
    """A file's text, with one more node's heading and report if they add to it.

    What an earlier job left under the same name goes.
    """
    *earlier, new = re.split(f"(?m)^(?={HEADING.pattern.replace('(', '(?:')})", text + part)
    run, kept = HEADING.findall(new)[0][0], dict[tuple[int, str], str]()
    for one in (*earlier, new):
        if (heading := HEADING.match(one)) and heading[1] == run:
            kept.setdefault((VIEWS.index(heading[2]), heading[3]), one)
    best, *others = sorted(kept)
    return "".join(kept[view] for view in [best, *(v for v in others if v[0] == 0)][:MOST_NODES])


def own_text(path: str) -> str:
    """Empty unless it is a plain file that only this user can have written."""
    with suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        with open(descriptor, encoding="utf-8", errors="replace") as file:
            about = os.fstat(descriptor)
            if about.st_mode == stat.S_IFREG | 0o600 and about.st_uid == os.getuid():
                return file.read(LARGEST_FILE)
    return ""


@contextmanager
def locked(path: str) -> Iterator[None]:
    """By a folder, as not every shared file system has locks."""
    deadline = time.monotonic() + LOCK_SECONDS
    while time.monotonic() < deadline:
        with suppress(FileExistsError):
            os.mkdir(f"{path}.lock")
            break
        time.sleep(0.1)
    try:
        yield
    finally:
        with suppress(OSError):
            os.rmdir(f"{path}.lock")


def add_part(path: str, part: str) -> None:
    """Most nodes have nothing to add, and take no lock."""

    def changed() -> str:
        old = own_text(path)
        return "" if (new := with_part(old, part)) == old else new

    if changed():
        with locked(path):
            if text := changed():
                write(path, text)


def write(path: str, text: str) -> None:
    """A new file, with mode 0600: one that is there already may be open to others, or be theirs."""
    descriptor, draft = tempfile.mkstemp(dir=os.path.dirname(path), prefix=".gpuwhy-")
    try:
        with open(descriptor, "w", encoding="utf-8") as file:
            file.write(text)
        os.replace(draft, path)
    except OSError:
        os.unlink(draft)
        raise


def main() -> None:
    job, user = os.environ["SLURM_JOB_ID"], pwd.getpwuid(int(os.environ["SLURM_JOB_UID"]))
    report, view = own_report(job, user)
    if not report:
        return
    output, node = job_output(job), os.environ["SLURMD_NODENAME"]
    nodes = os.environ.get("SLURM_JOB_NODELIST") or os.environ.get("SLURM_NODELIST", node)
    # The user chose the path, so root must not be the one who writes there.
    if user.pw_uid != os.getuid():
        os.initgroups(user.pw_name, user.pw_gid)
        os.setgid(int(os.environ.get("SLURM_JOB_GID", user.pw_gid)))
        os.setuid(user.pw_uid)
    if nodes == node:
        write(f"{output}.{node}.gpuwhy.txt", report)
        return
    restarts = re.search(r"\bRestarts=([1-9]\d*)", output_of("scontrol", "show", "job", job))
    run = f"{job} on {nodes}" + (f", restart {restarts[1]}" if restarts else "")
    heading = f"==== Job {run}, as seen on node {node}, {view} ====\n"
    add_part(f"{output}.gpuwhy.txt", f"{heading}{report}\n")


if __name__ == "__main__":
    os.environ.setdefault("PATH", "/usr/local/bin:/usr/bin:/bin")  # slurmd gives it none
    try:
        main()
    except Exception as error:  # Slurm drains a node whose epilog fails
        print(f"no gpuwhy report: {error}", file=sys.stderr)
