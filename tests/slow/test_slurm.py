"""Jobs of a real Slurm, beside an agent that is told of no log."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.rig.node import H100, IDLE, TRAINING, Node, executable, until
from tests.rig.slurm import NO_EPILOG, cluster

pytestmark = pytest.mark.slow

GPU_OF_RANK = (1, 0)
TRAIN = """
import itertools, os, sys, time
rank = os.environ["SLURM_PROCID"]
if "titled" in sys.argv:
    import setproctitle
    setproctitle.setproctitle("trainer")
with open(f"pid{rank}.new", "w") as file:
    print(os.getpid(), file=file)
os.rename(file.name, f"pid{rank}")
for step in itertools.count():
    if rank == "1" and os.path.exists("fail"):
        raise KeyError("label")
    print(f"step {step} loss 2.5", flush=True)
    time.sleep(0.2)
"""
PYTHON = f"{sys.executable} train.py"


@pytest.fixture(scope="module")
def slurm():
    with cluster() as running:
        yield running


@pytest.fixture
def node(slurm):
    with Node(H100, 2) as made:
        (made.dir / "train.py").write_text(TRAIN)
        yield made
        slurm.cancel_all()


@pytest.fixture
def agent(node):
    return node.agent(host={"procfs": "/proc", "sysfs": str(node.dir / "sys")})


def sbatch(slurm, node, script):
    options = ("--parsable", "--ntasks=2", "--job-name=serve", "--time=10", "--output=batch.out")
    return slurm.run("sbatch", *options, "--wrap", script, cwd=node.dir)


def jobs(agent):
    return json.loads(agent.get("/api/v1/status"))["jobs"]


def watch(node, agent):
    """Puts the two ranks on the GPUs, and gives their job once its log is in view."""
    files = [node.dir / f"pid{rank}" for rank in range(2)]
    until("the ranks start", lambda: all(file.exists() for file in files), 60)
    for gpu, file in zip(GPU_OF_RANK, files, strict=True):
        node.add_process(gpu, int(file.read_text()))
    node.load(GPU_OF_RANK, TRAINING)
    until("its log is found", lambda: any(job["log_files"] for job in jobs(agent)))
    (job,) = jobs(agent)
    return job


def logs(job):
    return sorted(os.path.basename(name) for name in job["log_files"])


def seats(agent):
    return {int(s["rank"]): int(s["gpu"]) for s, _ in agent.series("rank_info")}


@pytest.mark.parametrize(
    ("options", "files"),
    [
        ("", ["batch.out"]),
        ("--output=train.out", ["batch.out", "train.out"]),
        (
            "--unbuffered --output=train.out --error=train.err",
            ["batch.out", "train.err", "train.out"],
        ),
        ("--output=%t.out", ["0.out", "1.out", "batch.out"]),
        ("--label --output=%t.out", ["0.out", "1.out", "batch.out"]),
    ],
)
def test_an_exception_is_found_wherever_srun_writes(slurm, node, agent, options, files):
    number = sbatch(slurm, node, f"srun --kill-on-bad-exit {options} {PYTHON}")
    job = watch(node, agent)
    assert (job["job_id"], job["name"], job["launcher"]) == (f"slurm-{number}.0", "serve", "slurm")
    assert seats(agent) == dict(enumerate(GPU_OF_RANK))
    assert logs(job) == files
    (node.dir / "fail").touch()
    found = agent.expect("job_failed", job_id=job["job_id"], blame="job", says=["KeyError"])
    assert (found["ranks"], found["location"]["line"]) == ([1], 12)


def test_a_rank_that_is_killed_without_a_word(slurm, node, agent):
    sbatch(slurm, node, f"srun --output=train.out {PYTHON} 2> /dev/null")
    watch(node, agent)
    os.kill(int((node.dir / "pid1").read_text()), signal.SIGKILL)
    node.load(GPU_OF_RANK, IDLE)
    agent.expect("job_failed", ranks=[1], gpus=[GPU_OF_RANK[1]])


def test_ranks_whose_environment_is_wiped(slurm, node, agent):
    number = sbatch(slurm, node, f"srun --output=train.out {PYTHON} titled")
    job = watch(node, agent)
    assert (job["job_id"], len(job["ranks"])) == (f"slurm-{number}.0", 2)
    assert logs(job) == ["batch.out", "train.out"]


@pytest.mark.parametrize("output", ["", "--output=train.out"])
def test_a_time_limit(slurm, node, agent, output):
    number = sbatch(slurm, node, f"srun {output} {PYTHON}")
    job = watch(node, agent)
    # Slurm counts limits in minutes, and looks at them twice a minute.
    slurm.run("scontrol", "update", f"JobId={number}", "EndTime=now+2seconds")
    until("the limit is reached", lambda: not slurm.run("squeue", "--noheader"), 120)
    agent.expect("job_failed", job_id=job["job_id"], blame="scheduler", says=["time limit"])
    assert [finding["code"] for finding in agent.findings()] == ["job_failed"]


@pytest.mark.parametrize("output", ["train.out", "/dev/null"])
def test_scancel_raises_nothing(slurm, node, agent, output):
    number = sbatch(slurm, node, f"srun --output={output} {PYTHON}")
    watch(node, agent)
    slurm.run("scancel", number)
    until("the job ends", lambda: not any(job["running"] for job in jobs(agent)))
    agent.expect_only(seconds=5)


def test_srun_in_the_shell_of_srun_pty(slurm, node, agent):
    master, terminal = os.openpty()
    with open(master, "w") as keyboard, open(terminal):
        shell = subprocess.Popen(
            slurm.command("srun", "--ntasks=2", "--pty", "sh"),
            **dict.fromkeys(("stdin", "stdout", "stderr"), terminal),
            env=slurm.env,
            cwd=node.dir,
            start_new_session=True,
        )
        node.children.append(shell)
        until("the shell runs", lambda: slurm.run("squeue", "--steps", "--noheader"), 30)
        print(f"srun --overlap --output=train.out {PYTHON}", file=keyboard, flush=True)
        job = watch(node, agent)
        # This process holds the terminal, so a file to which pytest's output goes counts too.
        assert job["job_id"].endswith(".1") and "train.out" in logs(job)
        assert seats(agent) == dict(enumerate(GPU_OF_RANK))


def test_the_epilog_puts_the_report_beside_the_output(slurm, node):
    agent = node.agent(interval="1s", window="30s", host={"sysfs": str(node.dir / "sys")})
    example = Path(__file__).parents[2] / "deploy/examples/slurm-report-epilog.py"
    program, conf = node.dir / "gpuwhy", slurm.env["SLURM_CONF"]
    program.write_text(f'#!/bin/sh\nexec {executable()} "$@" --config {node.dir}/config.yaml\n')
    program.chmod(0o755)
    run = f"GPUWHY={program} SLURM_CONF={conf} {sys.executable} {example}"
    (slurm.folder / "epilog").write_text(f"#!/bin/sh\n{run}\n")
    try:
        sbatch(slurm, node, f"srun --kill-on-bad-exit {PYTHON}")
        watch(node, agent)
        (node.dir / "fail").touch()
        report = node.dir / "batch.out.localhost.gpuwhy.txt"
        text = until("the report", lambda: report.exists() and report.read_text(), 60)
    finally:
        (slurm.folder / "epilog").write_text(NO_EPILOG)
    assert "FAILED. Rank 1" in text and "KeyError" in text, text
