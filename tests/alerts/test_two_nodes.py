"""Two real agents, and jobs with one rank on each: the line of a hang, and slowdowns."""

import sys
import time
from contextlib import ExitStack
from dataclasses import replace

from tests.alerts.paging import SETTLING_S, links, links_of, named, paging, text
from tests.rig.node import H100, SPINNING, TRAINING, WAITING, WINDOW_S, Node

DEADLOCK = "import queue\n\nqueue.Queue().get()\n"
STEPS = """\
import itertools, os, sys, time
for step in itertools.count(1):
    time.sleep(0.3 if os.path.exists(sys.argv[1]) else 0.1)
    print(f"step {step}/100000 loss 1.5", flush=True)
"""


def start(nodes, gpu, *commands):
    for rank, (node, command) in enumerate(zip(nodes, commands, strict=True)):
        env = {"RANK": str(rank), "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "1"}
        env |= {"MASTER_ADDR": "head.invalid", "MASTER_PORT": str(29500 + gpu)}
        node.job([gpu], "torchrun", f"job{gpu}", command, **env)
        node.load([gpu], TRAINING)


def test_one_notification_names_the_other_nodes_rank(tmp_path):
    (tmp_path / "<data>.py").write_text(DEADLOCK)
    slow, idle = tmp_path / "slow", ["sleep", "900"]
    printing = [sys.executable, "-c", STEPS, slow]
    with ExitStack() as cleanup:
        first, second = nodes = [cleanup.enter_context(Node(H100, 4)) for _ in range(2)]
        start(nodes, 0, idle, [sys.executable, tmp_path / "<data>.py"])
        for gpu in (1, 2):
            start(nodes, gpu, printing, idle)
        # With stacks, the printing rank would show its own sleep as the cause.
        agents = [first.agent(stacks={"enabled": False}), second.agent()]
        inbox, _ = cleanup.enter_context(paging(tmp_path, [agent.port for agent in agents]))
        hung, hot, little_used = (
            agents[0].series("rank_info", gpu=gpu)[0][0]["job_id"] for gpu in range(3)
        )
        time.sleep(3 * WINDOW_S)  # the usual step time
        slow.touch()
        first.load([0], SPINNING)
        second.load([0], WAITING)
        second.load([1], replace(TRAINING, clock=0.2, reasons=0x40, temp=90))
        second.load([2], replace(TRAINING, util=62))
        hang, heat, guess = (inbox.wait(job_id=job) for job in (hung, hot, little_used))
        assert links(hang) == links_of(agents[1], job_id=hung)
        assert links(heat) == links_of(agents[1], code="thermal_throttle")
        assert links(guess) == links_of(agents[0], code="job_slowdown", job_id=little_used)
        time.sleep(SETTLING_S)

    node = f"127.0.0.1:{agents[1].port}"
    for gpu, notification in enumerate((hang, heat, guess)):
        assert named(notification) == [(node, "1", str(gpu))]
        assert inbox.about(job_id=notification["commonLabels"]["job_id"]) == [notification]
    assert hang["commonLabels"]["cause"] == "blocked_on_lock"
    assert hang["commonAnnotations"]["summary"].endswith(", in <data>.py:3")
    assert "Line of code: <data>.py:3." in text(hang) and "a deadlock" in text(hang)
    assert heat["commonLabels"]["code"] == "thermal_throttle" and "A step takes 0." in text(heat)
    assert " s a step: it probably waits for rank 1, GPU 2, " in text(guess)
    assert "slowed down to 0.3" in text(guess) and "is used least" in text(guess)
