"""A real torchrun job on gloo, piped through tee, beside an agent that is told of no log."""

import json
import os
import shlex
import signal
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from tests.manual.terminal import settings
from tests.rig.node import H100, TRAINING, WAITING, Node, free_port, until
from tests.watch import hung
from tests.watch.support import running

pytestmark = pytest.mark.slow

TORCHRUN = Path(__file__).resolve().parents[2] / ".tools/torch/bin/torchrun"
GPU_OF_RANK = (2, 3, 1)
SLEEPER = 2

TRAIN = f"""
import datetime, os, sys, time
import torch, torch.distributed as dist

dist.init_process_group("gloo", timeout=datetime.timedelta(minutes=3))
rank = dist.get_rank()
group = dist.new_group(timeout=datetime.timedelta(seconds=20))
with open(f"pid{{rank}}.new", "w") as file:
    print(os.getpid(), file=file)
os.rename(file.name, f"pid{{rank}}")
while not os.path.exists("go"):
    time.sleep(0.1)
for step in range(5):
    if (rank, step) == ({SLEEPER}, 3):
        time.sleep(600)
    if sys.argv[1] == "monitored_barrier":
        dist.monitored_barrier(group, datetime.timedelta(seconds=15))
    else:
        dist.all_reduce(torch.ones(1024), group=group)
    print(f"rank {{rank}} step {{step}}", flush=True)
"""


@contextmanager
def training(node, collective):
    (node.dir / "train.py").write_text(TRAIN)
    # At the default of 0.1 s, torchrun may kill the second waiter before it has said anything.
    options = f"--nproc-per-node 3 --master-addr 127.0.0.1 --master-port {free_port()}"
    command = f"{shlex.quote(str(TORCHRUN))} {options} --monitor-interval 3 train.py {collective}"
    shell = node.spawn(
        ["sh", "-c", f"{command} 2>&1 | tee train.log > /dev/null"],
        cwd=node.dir,
        env={"PATH": os.defpath, "GLOO_SOCKET_IFNAME": "lo"},
    )
    try:
        files = [node.dir / f"pid{rank}" for rank in range(3)]
        until("the ranks meet", lambda: all(file.exists() for file in files), 180)
        yield [int(file.read_text()) for file in files]
    finally:
        # Each rank leads its own session, so no one signal reaches them all.
        for process in psutil.Process(shell.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                process.send_signal(signal.SIGKILL)


@pytest.mark.parametrize("collective", ["all_reduce", "monitored_barrier"])
def test_the_sleeping_rank_is_found_with_no_configuration(collective):
    with Node(H100, 4) as node, training(node, collective) as pids:
        for gpu, pid in zip(GPU_OF_RANK, pids, strict=True):
            node.set(gpu, pid0=pid, mem_used=8 << 30)
        node.load(GPU_OF_RANK, WAITING)
        agent = node.agent(host={"procfs": "/proc", "sysfs": str(node.dir / "sys")})

        until("three ranks", lambda: len(agent.series("rank_info")) == 3)
        ((job, _),) = agent.series("job_info")
        assert job["launcher"] == "torchrun"
        ranks = agent.series("rank_info", job_id=job["job_id"])
        assert {int(s["rank"]): int(s["gpu"]) for s, _ in ranks} == dict(enumerate(GPU_OF_RANK))
        assert not agent.findings("collective_stall")

        (node.dir / "go").touch()
        until("a stall", lambda: agent.findings("collective_stall"), 60)
        agent.expect(
            "collective_stall",
            job_id=job["job_id"],
            ranks=[SLEEPER],
            gpus=[GPU_OF_RANK[SLEEPER]],
            severity="critical",
            says=["train.log"],
        )


DYING = """
import os, signal, time
signal.signal(signal.SIGUSR1, lambda *_: os._exit(3))
signal.signal(signal.SIGUSR2, lambda *_: print("step 150/150 loss 0.5", flush=True))
open(f"pid-{os.getpid()}", "w").close()
time.sleep(600)
"""


@contextmanager
def two_ranks(output, options=""):
    """Yields the agent, torchrun, and a function that puts its next two ranks on the GPUs."""
    with Node(H100, 2) as node:
        (node.dir / "train.py").write_text(DYING)
        command = f"exec {TORCHRUN} --standalone --nproc-per-node 2 {options} train.py"
        launcher = node.spawn(["sh", "-c", f"{command} >{output} 2>&1"], cwd=node.dir)
        agent = node.agent(host={"procfs": "/proc", "sysfs": str(node.dir / "sys")}, window="10s")

        def ranks():
            until("the ranks start", lambda: len(list(node.dir.glob("pid-*"))) == 2, 180)
            pids = []
            for gpu, file in enumerate(list(node.dir.glob("pid-*"))):
                pids.append(int(file.name[4:]))
                file.unlink()
                node.set(gpu, pid0=pids[-1])
            node.load([0, 1], TRAINING)
            time.sleep(2)
            return pids

        try:
            yield agent, launcher, ranks
        finally:
            launcher.terminate()
            launcher.wait()


@pytest.mark.parametrize("output", ["train.log", "/dev/null"])
@pytest.mark.parametrize(
    ("how", "cause"),
    [
        (signal.SIGKILL, "killed"),
        (signal.SIGSEGV, "crash"),
        (signal.SIGUSR1, "unexplained_exit"),
        (signal.SIGTERM, "terminated"),
    ],
)
def test_ranks_that_all_die_alike(output, how, cause):
    with two_ranks(output) as (agent, launcher, ranks):
        for pid in ranks():
            os.kill(pid, how)
        launcher.wait()
        agent.expect("job_failed", cause_code=cause, severity="warning", ranks=[])
        assert len(agent.findings()) == 1


def test_ctrl_c_is_only_information():
    with two_ranks("/dev/null") as (agent, launcher, ranks):
        ranks()
        launcher.send_signal(signal.SIGINT)
        agent.expect("job_failed", cause_code="interrupted", severity="info")


def test_a_restart_is_no_death_but_the_last_one_is():
    with two_ranks("/dev/null", "--max-restarts 1") as (agent, _, ranks):
        os.kill(ranks()[1], signal.SIGKILL)
        agent.expect_only(seconds=8)
        os.kill(ranks()[1], signal.SIGKILL)
        agent.expect("job_failed", cause_code="killed")


def test_a_signal_after_the_last_step_is_a_death_as_the_model_may_be_unsaved():
    with two_ranks("train.log") as (agent, launcher, ranks):
        os.kill(ranks()[0], signal.SIGUSR2)
        time.sleep(1)
        launcher.terminate()
        launcher.wait()
        agent.expect("job_failed", cause_code="terminated")
        assert '"finished"' not in agent.get("/api/v1/report")


@pytest.mark.parametrize("trouble", ["deadlock", "deaf", "stopped"])
def test_watch_stops_a_hung_job_and_a_retry_loop_restarts_it(trouble):
    """torchrun would restart its ranks by itself, if it saw them end."""
    with Node(H100, 2) as node:
        node.config = node.dir / "watch.yaml"
        node.config.write_text(json.dumps(settings(node)))
        (node.dir / "train.py").write_text(hung.TRAIN)
        command = [TORCHRUN, "--standalone", "--nproc-per-node=2", "--max-restarts=3", "train.py"]
        loop = ["sh", "-c", 'while "$@"; [ $? = 75 ]; do touch finish; echo RETRYING; done', "sh"]
        env = {"GLOO_SOCKET_IFNAME": "lo"} | ({"DEAF": "1"} if trouble == "deaf" else {})
        with hung.watched(node, command, around=loop, **env) as job:
            job.train()
            if trouble == "stopped":
                job.ranks[1].suspend()
                node.load([0, 1], WAITING)
            else:
                job.hang()
            job.says("stopping the job")
            (node.dir / "hang").unlink(missing_ok=True)
            job.says("RETRYING")
            assert not running(job.ranks)
            assert job.process.wait(180) == 0
        assert job.text.count("FAILED. Stopped by --stop-on-hang") == 1, job.text
        assert job.text.count("It finished") == job.text.count("RETRYING") == 1, job.text
        (saved,) = node.dir.glob("state/watch/hangs/*/hang.txt")
        assert ("stopped" if trouble == "stopped" else hung.LINE) in saved.read_text()
