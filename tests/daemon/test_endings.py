"""Real processes end in every way beside the real agent, on a kernel whose pidfd gives no status.

All the jobs of one agent end together, each reaped at once, and each test reads one's outcome.
"""

import json
import os
import subprocess
import sys
import time
from signal import SIGINT, SIGKILL, SIGSEGV, SIGTERM, SIGUSR1
from typing import NamedTuple

import pytest

from gpuwhy.collectors.jobs.connector import subscribe
from tests.jobs.scene import torchrun
from tests.rig.node import H100, HERE, TRAINING, Node, append, until


class Case(NamedTuple):
    end: int  # a signal, or minus the code with which it exits
    outcome: str
    cause: str | None = None
    says: str = ""
    ranks: int = 1
    prints: str | None = None  # just before its end; with None, it has no log
    script: str = "train.py"
    restarts: int = 0


def steps(last, total):
    return "".join(f"step {step}/{total} loss 0.5\n" for step in range(last - 3, last + 1))


MIDWAY, TO_THE_END = steps(40, 5000), steps(150, 150)
CAUGHT = """Traceback (most recent call last):
  File "/srv/train.py", line 9, in <module>
OSError: the upload failed
"""
KNOWN = {
    "killed": Case(SIGKILL, "failed", "killed", "The job died of SIGKILL"),
    "crashed": Case(SIGSEGV, "failed", "crash", "(SIGSEGV)", prints=MIDWAY),
    "exit 3": Case(-3, "failed", "unexplained_exit", "exited with code 3", prints=TO_THE_END),
    "terminated": Case(SIGTERM, "failed", "terminated", "by SIGTERM", prints=MIDWAY),
    "all killed": Case(SIGKILL, "failed", "killed", "on every rank", 2, MIDWAY),
    "all crashed": Case(SIGSEGV, "failed", "crash", "(SIGSEGV), on every rank", 2),
    "all exit 3": Case(-3, "failed", "unexplained_exit", "code 3, on every rank", 2),
    "all terminated": Case(SIGTERM, "failed", "terminated", "by SIGTERM", 2),
    "Ctrl-C": Case(SIGINT, "cancelled", "interrupted", "Ctrl-C"),
    "scancel": Case(
        SIGTERM,
        "cancelled",
        "cancelled",
        prints="slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-01T00:00:00 ***\n",
    ),
    "exit 0": Case(0, "finished", says="exit code 0", ranks=2, prints=TO_THE_END),
    "while saving": Case(SIGTERM, "failed", "terminated", "end of training", prints=TO_THE_END),
    "caught": Case(0, "finished", says="exit code 0", prints=TO_THE_END + CAUGHT),
    "swallowed": Case(0, "failed", "exception", "OSError", prints=MIDWAY + CAUGHT),
    "server": Case(SIGKILL, "ended", script="uvicorn"),
    "restart": Case(-3, "ended", restarts=3),
}
UNKNOWN = {
    "midway": Case(SIGKILL, "failed", "vanished", "at step 40 of 5000", prints=MIDWAY),
    "silent": Case(SIGKILL, "ended", says="nothing shows that it finished"),
    "last step": Case(0, "finished", says="last step", prints="Epoch 3/3\n" + TO_THE_END),
    "maybe one epoch": Case(SIGKILL, "ended", prints=TO_THE_END),
    "own word": Case(0, "finished", says="says so", prints=MIDWAY + "Early stopping\n"),
    "a script's word": Case(SIGKILL, "ended", prints=MIDWAY + "Training complete\n"),
    "one epoch": Case(
        SIGKILL, "ended", prints="Epoch 1/9: 100%|##| 50/50 [00:05<00:00, 9it/s, loss=0.5]\n"
    ),
}
SCRIPT = """
import os, signal, sys
signal.signal(signal.SIGINT, signal.SIG_DFL)
signal.signal(signal.SIGUSR1, lambda *_: os._exit(int(sys.argv[1])))
open(f"ready-{os.getpid()}", "w").close()
signal.pause()
"""


def start(node, number, case, first_gpu):
    (node.dir / case.script).write_text(SCRIPT)
    children = []
    for rank in range(case.ranks):
        env = torchrun(rank, case.ranks, f"run-{number}", TORCHELASTIC_MAX_RESTARTS=case.restarts)
        env = env if case.ranks > 1 or case.restarts else {}
        with open(os.devnull if case.prints is None else node.dir / f"{number}.log", "ab") as out:
            child = node.spawn(
                [sys.executable, "-S", case.script, str(-case.end)],
                env={name: str(value) for name, value in env.items()},
                cwd=node.dir,
                stdout=out,
                stderr=out,
            )
        until("it is ready", (node.dir / f"ready-{child.pid}").exists)
        node.add_process(first_gpu + rank, child.pid)
        children.append(child)
    return children


def ended(cases, **env):
    """By case: the stored job, and its `job_failed` findings."""
    with Node(H100, 8) as node:
        shim = node.dir / "old_kernel.so"
        subprocess.run(["gcc", "-shared", "-fPIC", "-o", shim, HERE / "old_kernel.c"], check=True)
        node.env |= {"LD_PRELOAD": str(shim), **env}
        jobs = {name: start(node, n, cases[name], n % 7) for n, name in enumerate(cases)}
        node.load(range(8), TRAINING)
        agent = node.agent()
        until("all are seen", lambda: len(agent.series("job_info")) == len(cases))
        time.sleep(2)  # so that none is a short-lived helper
        for number, (name, case) in enumerate(cases.items()):
            if case.prints:
                append(node.dir / f"{number}.log", case.prints)
            for child in jobs[name]:
                child.send_signal(case.end if case.end > 0 else SIGUSR1)
            for child in jobs[name]:
                child.wait()

        def stored():
            found = json.loads(agent.get("/api/v1/report"))["jobs"]
            told = sum(len(job["incident_ids"]) > 0 for job in found)
            due = sum(bool(case.cause) for case in cases.values())
            return all(job["until"] for job in found) and told >= due and found

        until("their ends are stored", stored, 30)
        time.sleep(1.5)  # for a false finding to come
        by_pid = {pid: job for job in stored() for pid in job["pids"]}
        failures = agent.findings("job_failed")
        own = {name: by_pid[children[0].pid] for name, children in jobs.items()}
        return {
            name: (job, [one for one in failures if one["job_id"] == job["job_id"]])
            for name, job in own.items()
        }


@pytest.fixture(scope="module")
def known():
    if subscribe() is None:
        pytest.skip("needs the host's namespaces, and root before Linux 6.6")
    return ended(KNOWN)


@pytest.fixture(scope="module")
def unknown():
    return ended(UNKNOWN, NO_CONNECTOR="1")


def check(case, job, failures):
    assert [one["cause_code"] for one in failures] == ([case.cause] if case.cause else [])
    for one in failures:
        assert one["severity"] == ("info" if case.outcome == "cancelled" else "warning")
        assert one["ranks"] == []
    assert job["outcome"] == case.outcome and case.says in job["ending"]


@pytest.mark.parametrize("name", KNOWN)
def test_with_the_proc_connector(known, name):
    check(KNOWN[name], *known[name])


@pytest.mark.parametrize("name", UNKNOWN)
def test_with_no_status_at_all(unknown, name):
    check(UNKNOWN[name], *unknown[name])


def test_a_log_is_read_to_its_end(known):
    progress = known["exit 0"][0]["progress"]
    assert (progress["step"], progress["total"]) == (150, 150)


@pytest.mark.skipif(os.geteuid() != 0, reason="needs the capability")
def test_no_thread_of_the_agent_keeps_cap_net_admin():
    with Node(H100, 1) as node:
        threads = f"/proc/{node.agent().process.pid}/task"
        for thread in os.listdir(threads):
            with open(f"{threads}/{thread}/status") as lines:
                sets = dict(line.split(":", 1) for line in lines)
            assert not any(int(sets[f"Cap{one}"], 16) >> 12 & 1 for one in ("Prm", "Eff", "Amb"))
            assert int(sets["CapEff"], 16) >> 19 & 1
