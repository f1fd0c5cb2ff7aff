"""Twenty `kill -9`s of the agent, at random moments, while incidents come and go."""

import json
import random
import threading
import time
from contextlib import suppress

import pytest

from gpuwhy.daemon.outputs.incidents import queries, store
from tests.incidents.support import HOT
from tests.rig.node import RTX4090, TRAINING, Node, until

pytestmark = pytest.mark.slow


def test_no_incident_that_was_ever_shown_is_lost_or_doubled():
    chance, shown, spells, stop = random.Random(15), set(), [], threading.Event()
    with Node(RTX4090, 2) as node:
        node.job([1], launcher=None)
        node.load([1], TRAINING)

        def heat():
            weather = random.Random(16)
            while not stop.wait(weather.uniform(2, 4)):
                began = time.time()
                node.load([1], HOT)
                time.sleep(weather.uniform(1, 4))
                node.load([1], TRAINING)
                spells.append((began, time.time()))

        def look(agent):
            with suppress(OSError):
                findings = agent.findings("thermal_throttle")
                shown.update(finding["id"] for finding in findings)
                return not findings

        weather, lives = threading.Thread(target=heat), []
        weather.start()
        try:
            for _ in range(20):
                agent = node.agent(interval="50ms", window="500ms")
                ready = time.time()
                end = time.monotonic() + chance.uniform(0, 3)
                before, at_news = len(shown), chance.random() < 0.5
                # Half of them come as a finding is first shown, which is when it is written.
                while time.monotonic() < end and not (at_news and len(shown) > before):
                    look(agent)
                    time.sleep(0.005)
                lives.append((ready - 1.5, time.time()))  # the rig waits so long after it answers
                agent.process.kill()
                agent.process.wait()
        finally:
            stop.set()
            weather.join()
        agent, path = node.agent(interval="50ms", window="500ms"), node.dir / "state" / store.FILE
        until("all have ended", lambda: all(one["until"] for one in queries.incidents(path)))
        served = json.loads(agent.get("/api/v1/incidents"))["incidents"]
        kept = [one for one in served if one["code"] == "thermal_throttle"]
        print(f"{len(spells)} spells, {len(shown)} shown, {len(kept)} kept")
        assert len(shown) >= 5 and shown <= {one["id"] for one in kept}
        for began, ended in spells:
            assert sum(began - 0.1 <= one["since"] <= ended for one in kept) <= 1
            # There are fewer incidents than spells: one that never cleared spans several.
            if any(min(ended, killed) - max(began, up) > 1.2 for up, killed in lives):
                assert any(one["since"] < ended and one["until"] > began for one in kept)
        assert not list(path.parent.glob("*set-aside*"))
        assert queries.node_report(path, 0)["job_count"] == 1
