"""The real writers of event files, beside an agent that is told of none."""

import json
import os
from pathlib import Path

import pytest

from tests.jobs.scene import until
from tests.rig.node import H100, TRAINING, Node

pytestmark = pytest.mark.slow

OWN = Path(__file__).resolve().parents[2] / ".tools/tensorboard/bin/python"
PYTHON = os.environ.get("TENSORBOARD_PYTHON", OWN)
SCRIPT = Path(__file__).with_name("tensorboard_writers.py")


@pytest.mark.parametrize("writer", ["torch", "torch-tensors", "tensorboardX", "tensorflow"])
def test_the_loss_is_shown_and_then_its_divergence(writer):
    with Node(H100, 1) as node:
        agent = node.agent()
        # Beside TensorFlow, PyTorch writes through it. It has its own way where there is none.
        alone = "" if writer == "tensorflow" else "sys.modules['tensorflow'] = None;"
        code = f"import sys, runpy; {alone} runpy.run_path('{SCRIPT}', run_name='__main__')"
        job = node.spawn([PYTHON, "-c", code, writer, "runs/a", "0.5"], cwd=node.dir)
        node.set(0, pid0=job.pid, mem_used=8 << 30)
        node.load([0], TRAINING)
        losses = set()

        def divergences():
            status = json.loads(agent.get("/api/v1/status"))
            losses.update(one["progress"]["loss"] for one in status["jobs"] if one["progress"])
            return [one for one in status["findings"] if one["code"] == "loss_diverged"]

        (finding,) = until(divergences, 120)
    assert finding["summary"].endswith("since step 20")
    assert f"{node.dir}/runs/a/events.out.tfevents." in finding["evidence"][-1]
    assert len(losses - {None}) > 2 and all(1 < loss <= 3 for loss in losses - {None})
