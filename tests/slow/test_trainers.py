"""The real Hugging Face Trainer and Lightning, beside an agent that is told of no log."""

import json
import os
import time
from itertools import pairwise
from pathlib import Path
from statistics import median

import pytest

from tests.rig.node import H100, TRAINING, Node

pytestmark = pytest.mark.slow

PYTHON = Path(__file__).resolve().parents[2] / ".tools/trainers/bin/python"
SCRIPT = Path(__file__).with_name("trainers.py")
SETTLED = 30  # steps; fewer are too few polls to time


@pytest.mark.parametrize(("trainer", "total"), [("hugging_face", 150), ("lightning", 50)])
def test_the_step_time_is_true_and_nothing_is_raised(trainer, total):
    with Node(H100, 1) as node, (node.dir / "train.log").open("wb") as log:
        steps, seen, raised = node.dir / "steps", [], []
        steps.touch()
        agent = node.agent(window="4s")
        env = {"PATH": os.defpath, "HOME": str(node.dir), "HF_HUB_OFFLINE": "1"}
        command = [PYTHON, "-u", SCRIPT, trainer, steps]
        job = node.spawn(command, cwd=node.dir, env=env, stdout=log, stderr=log)
        node.set(0, pid0=job.pid, mem_used=8 << 30)
        node.load([0], TRAINING)
        while job.poll() is None:
            time.sleep(0.5)
            status = json.loads(agent.get("/api/v1/status"))
            raised += [f["summary"] for f in status["findings"] if f["severity"] != "info"]
            if len(steps.read_text().split()) >= SETTLED:
                seen += [one["progress"] for one in status["jobs"]]
        assert job.returncode == 0, Path(log.name).read_text()[-2000:]
        ends = list(map(float, steps.read_text().split()))

    truth = median(later - earlier for earlier, later in pairwise(ends))
    times = [progress["step_seconds"] for progress in seen]
    print(f"{trainer}: {min(times):.4f} to {max(times):.4f} s a step; truly {truth:.4f}")
    assert times == pytest.approx([truth] * len(seen), rel=0.1)
    assert {progress["total"] for progress in seen} == {total}
    assert seen[-1]["step"] == total
    assert all(0 <= progress["loss"] < 100 for progress in seen)
    assert raised == []
