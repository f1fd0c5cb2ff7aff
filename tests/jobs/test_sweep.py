"""A sweep that fails beside the real agent is one finding, which its owner is told of."""

import os
import sys

from tests.rig.node import H100, IDLE, TRAINING, Node, until

SWEEP = """import multiprocessing, os, time
def trial(number):
    os.symlink(str(os.getpid()), f"pid{number}")
    while not os.path.exists("go"):
        time.sleep(0.05)
    return 1 / (number - 1)
if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(3) as pool:
        pool.map(trial, range(3))
"""


def test_a_trial_raises_and_the_pool_terminates_them_all():
    with Node(H100, 3) as node:
        (node.dir / "sweep.py").write_text(SWEEP)
        with open(node.dir / "log", "w") as log:
            sweep = node.spawn([sys.executable, "sweep.py"], cwd=node.dir, stdout=log, stderr=log)
        try:
            until("the trials run", lambda: len(list(node.dir.glob("pid?"))) == 3)
            for gpu in range(3):
                node.set(gpu, pid0=int(os.readlink(node.dir / f"pid{gpu}")))
            node.load(range(3), TRAINING)
            agent = node.agent()
            until("three jobs", lambda: agent.value("job_log_in_view") == 3)
        finally:
            (node.dir / "go").touch()
        sweep.wait(30)
        for gpu in range(3):
            node.set(gpu, pid0=None)
        node.load(range(3), IDLE)
        found = agent.expect("job_failed", says=["sweep.py:6", "ZeroDivisionError"], gpus=[])
        assert found["user"]
        until("all have ended", lambda: agent.value("job_running") == 0)
        agent.expect_only("job_failed", seconds=1)
        assert len(agent.findings()) == 1
