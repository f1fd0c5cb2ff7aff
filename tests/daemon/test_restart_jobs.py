"""A job that is slow and has diverged, beside a real agent that is reloaded, killed and stopped."""

import itertools
import json
import signal
import threading

from tests.daemon.test_agent import logged, reconfigure
from tests.daemon.test_restart import raised, stop, stored
from tests.demo.test_doctor import doctor
from tests.rig.node import H100, TRAINING, Node, append, until

CODES = ["job_slowdown", "loss_diverged"]
OPTIONS = {"interval": "50ms", "window": "0.5s"}
FIRST_BAD_STEP = 100


def train(log, done):
    for step in itertools.count(1):
        bad = step >= FIRST_BAD_STEP
        if done.wait(0.3 if bad else 0.03):
            return
        append(log, f"step {step}/100000 loss {'nan' if bad else 2.5}\n")


def curve(agent):
    return next(iter(json.loads(agent.get("/api/v1/history"))["jobs"].values()))


def test_the_slowdown_the_first_nan_and_the_curve_outlast_it_all():
    done = threading.Event()
    with Node(H100, 1) as node:
        log = node.job([0], None)
        node.load([0], TRAINING)
        agent = node.agent(**OPTIONS)
        trainer = threading.Thread(target=train, args=(log, done))
        trainer.start()
        try:
            until("both are stored", lambda: stored(node) == CODES)
            ids = sorted(one["id"] for one in agent.findings())
            nan, first = agent.findings("loss_diverged")[0]["summary"], curve(agent)["step"][0]

            def goes_on():
                step = agent.value("job_step")
                until("the warm-up is over", lambda: agent.value("job_step") >= step + 6)
                assert sorted(one["id"] for one in agent.findings()) == ids
                assert agent.findings("loss_diverged")[0]["summary"] == nan
                assert curve(agent)["step"][0] == first

            reconfigure(node, agent, logs={"paths": [str(node.dir / "other.log")], "kernel": None})
            goes_on()
            stop(agent, signal.SIGKILL)
            agent = node.agent(**OPTIONS)
            goes_on()
            stop(agent)
            assert raised(node) == CODES and not logged(node, "finding cleared")
            found = {one["code"]: one for one in doctor(node, "--json")[1]["findings"]}
            assert sorted(found) == CODES and found["loss_diverged"]["summary"] == nan
        finally:
            done.set()
            trainer.join()
