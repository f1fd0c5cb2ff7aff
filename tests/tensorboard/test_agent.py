"""A stored loss is shown and judged as a printed one is, but is no sign of life."""

import json
import math
import os
import time
from dataclasses import replace

from gpuwhy.model.progress import Divergence, Point, StoredLoss
from tests.diagnosis.scene import Scene
from tests.jobs.scene import until
from tests.rig import node as rig
from tests.rig.cards import H100, TRAINING
from tests.tensorboard.support import append, scalar


class Stored(Scene):
    loss = None

    def snapshot(self):
        return replace(super().snapshot(), losses={"train": self.loss} if self.loss else {})

    def stores(self, *loss):
        self.loss = StoredLoss(*loss)
        return self.run(0.2)

    @property
    def track(self):
        return self.engine._history.jobs["train"]


def test_it_is_shown_and_drawn_but_gives_no_step_and_no_sign_of_life():
    scene = Stored(H100, 1).job(log=False).load([0], TRAINING)
    for loss in (3, 2, 1):
        (status,) = scene.stores(loss).diagnosis.jobs
    assert (status.pace.loss, status.pace.step, status.pace.step_seconds) == (1, None, None)
    assert [point.loss for point in status.curve.points] == [3, 2, 1]
    assert (scene.track.last_advance, scene.track.last_progress) == (None, scene.track.first_seen)


def test_it_stands_beside_printed_steps_until_a_loss_is_printed():
    scene = Stored(H100, 1).job().load([0], TRAINING).steps(0.5, loss="? lr 1").run(2).stores(3)
    assert (scene.track.pace().loss, scene.track.pace().step_seconds) == (3, 0.5)
    assert scene.steps(0.5, loss=2.5).run(1).track.pace().loss == 2.5


def test_a_divergence_outlasts_a_restart_but_not_its_run():
    scene = Stored(H100, 1).job(log=False).load([0], TRAINING)
    scene.stores(None, Divergence(Point(20), Point(19), 10)).raises_only("loss_diverged")
    scene.loss = None
    scene.restart().run(1).stores(None, Divergence(Point(900), None, 10)).run(4)
    assert scene.finding("loss_diverged").summary.endswith("since step 20")
    scene.loss = None
    scene.rank(0, pid=77)
    scene.clears()


def test_the_agent_says_where_it_read_a_divergence():
    with rig.Node(H100, 1) as node:
        job = node.spawn(["sleep", "300"], cwd=node.dir)
        node.set(0, pid0=job.pid, mem_used=8 << 30)
        node.load([0], TRAINING)
        name = f"events.out.tfevents.{int(time.time())}.{os.uname().nodename}.{job.pid}.0"
        losses = (scalar("train/loss", step, 2.5 if step < 7 else math.nan) for step in range(12))
        file = append(node.dir / "runs/a" / name, b"".join(losses))
        agent = node.agent()

        def divergences():
            findings = json.loads(agent.get("/api/v1/status"))["findings"]
            return [one for one in findings if one["code"] == "loss_diverged"]

        (finding,) = until(divergences)
    assert finding["summary"].endswith("since step 7")
    assert f"read from TensorBoard's `train/loss`, in {file}" in finding["evidence"]
