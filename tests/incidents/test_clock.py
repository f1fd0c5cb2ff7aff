"""Setting the wall clock changes no length and no cost, and prunes nothing."""

import json
import shutil
import subprocess
import time
from dataclasses import replace

import pytest
from pytest import approx

from gpuwhy.daemon.config.schema import History, parse_config
from gpuwhy.daemon.outputs.clock import Clock
from gpuwhy.daemon.outputs.incidents import queries, store
from gpuwhy.daemon.outputs.notifications.outbox import Outbox
from gpuwhy.daemon.outputs.notifications.planner import NotificationPlanner
from gpuwhy.text import duration
from tests.incidents.support import HOT, Kept
from tests.incidents.test_store import VERSION_1
from tests.rig.cards import H100, SPINNING, WAITING
from tests.rig.node import RTX4090, TRAINING, Node, executable, until
from tests.web.site import kept, playing

pytestmark = pytest.mark.slow

DAY = 86400
YEARS = 3650 * DAY
SETTABLE_CLOCK = """
import pathlib, time
right, error = time.time, pathlib.Path(__file__).with_name("error")
time.time = lambda: right() + float(error.read_text())
"""


def figures(folder, before=0, during=0, after=0, restart=False):
    """Of a spell of heat and then a hang, given the clock's error at each stage."""
    scene = Kept(folder, H100).set_clock(before).train().heat()
    scene.steps(None).load([0], SPINNING).load([1], WAITING).run(4)
    (scene.kill() if restart else scene).set_clock(during).run(5)
    scene.steps(1.0).load(scene.all, TRAINING).run(0.5).set_clock(after).run(4)
    scene.jobs.clear()
    report = queries.node_report(scene.run(1).path, scene.now - 600)
    (job,) = report["jobs"]
    assert len(job["incident_ids"]) == report["incident_count"] == 2
    assert not any(one["interrupted"] for one in (job, *report["incidents"]))
    dates = [one[key] for one in (job, *report["incidents"]) for key in ("since", "until")]
    dates += [one["raised"] for one in report["incidents"]] + [p["since"] for p in job["periods"]]
    hours = [report["gpu_hours"], report["lost_gpu_hours"], job["lost_gpu_hours"]]
    return [scene.now - date for date in dates] + [3600 * each for each in hours]


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize(
    "errors", [(0, DAY, DAY), (0, -40, -40), (0, YEARS, 0), (0, -YEARS, 0), (-YEARS, 0, 0)]
)
def test_every_age_and_cost_is_as_with_a_steady_clock(tmp_path, errors, restart):
    steady = figures(tmp_path / "steady", restart=restart)
    assert figures(tmp_path / "set", *errors, restart) == approx(steady, abs=0.1)


@pytest.mark.parametrize("error", [YEARS, -YEARS])
def test_a_boot_with_a_wrong_clock_prunes_nothing_and_all_still_goes_in_time(tmp_path, error):
    scene = Kept(tmp_path, history=History(keep=1500)).train().heat()
    (first,) = scene.incidents()
    scene.reboot().set_clock(error).train().heat()
    assert len(scene.incidents()) == 2
    scene.reboot().set_clock(0).train().heat()
    assert len(scene.incidents()) == 3 and first in scene.incidents()
    assert scene.run(54).incidents() == []


def test_a_job_cut_short_by_a_reboot_is_not_continued_by_one_with_its_pids(tmp_path):
    scene = Kept(tmp_path).train().reboot().set_clock(DAY).train()
    report = queries.node_report(scene.path, 0)
    assert report["job_count"] == 2 and report["gpu_hours"] < 2 * 240 / 3600


def test_the_last_job_is_not_one_that_an_earlier_boot_dated_in_the_future(tmp_path):
    scene = Kept(tmp_path).set_clock(10 * YEARS).train().reboot().set_clock(0)
    scene.job(name="later").run(1)
    assert [job["job_id"] for job in scene.job_report("last")["jobs"]] == ["later"]


def test_a_store_that_many_nodes_write_to_ages_by_no_single_nodes_clock(tmp_path):
    """As `watch`'s does, in a shared home. It begins as version 1."""
    path = tmp_path / store.FILE
    shutil.copy(VERSION_1, path)

    def left_after(node, wall_time):
        with store.opened(path) as database:
            store.prune(database, Clock(node, 200 * DAY, wall_time), History())
        return len(queries.incidents(path))

    now = time.time()
    assert [left_after("a", now + YEARS), left_after("b", now), left_after("a", now + YEARS)] == [
        1
    ] * 3
    left = [left_after("ab"[half % 2], now + half * DAY / 2) for half in range(182)]
    assert (left[170], left[-1]) == (1, 0)


@pytest.mark.parametrize("error", [DAY, -DAY])
def test_an_incident_keeps_its_recording(tmp_path, error):
    def clock_set(states):
        late = False
        for state in states:
            now = replace(state.snapshot, wall_time=state.snapshot.wall_time + error * late)
            yield replace(state, snapshot=now, history=(*state.history[:-1], now))
            late |= bool(state.diagnosis.raised)

    list(kept(tmp_path, clock_set(playing("communication", 300))))
    (incident,) = queries.incidents(tmp_path / store.FILE)
    assert incident["recording"]


@pytest.mark.parametrize("error", [DAY, -DAY])
@pytest.mark.parametrize("restart", [False, True])
def test_a_message_tells_the_true_length(tmp_path, error, restart):
    scene, outbox = Kept(tmp_path), Outbox()
    config = parse_config(b"notify: [{url: 'json://127.0.0.1/'}]", "test")

    def tell(planner, polls):
        for _ in range(polls):
            planner.update(replace(scene.run(0).state, config=config))

    scene.train().load([1], HOT)
    tell(planner := NotificationPlanner(outbox), 25)
    scene.set_clock(error)
    tell(planner := NotificationPlanner(outbox) if restart else planner, 20)
    scene.load([1], TRAINING)
    tell(planner, 60)
    (incident,) = scene.incidents()
    assert f"after {duration(incident['until'] - incident['since'])}." in outbox.pending[-1].body


def test_a_real_agent_whose_clock_is_set(tmp_path):
    def set_clock(error):
        (tmp_path / "new").write_text(str(error))
        (tmp_path / "new").replace(tmp_path / "error")

    def follows(error):
        set_clock(error)
        until("it is seen", lambda: abs(report()["jobs"][0]["last_seen"] - time.time() - error) < 9)

    def report():
        return json.loads(agent.get("/api/v1/report"))

    (tmp_path / "sitecustomize.py").write_text(SETTABLE_CLOCK)
    set_clock(-YEARS)
    with Node(RTX4090, 2) as node:
        node.env["PYTHONPATH"] = str(tmp_path)
        began = time.time()
        node.job([0, 1])
        node.load([0], TRAINING)
        node.load([1], HOT)
        agent = node.agent(interval="100ms", window="1s")
        name = agent.expect("thermal_throttle")["id"]
        follows(DAY)
        node.load([1], TRAINING)
        until("it ends", lambda: report()["incidents"][0]["until"])
        follows(YEARS)
        agent.process.terminate()
        agent.process.wait()
        command = [executable(), "report", "--json", "--config", node.dir / "config.yaml"]
        told = json.loads(subprocess.check_output(command))
    (incident,), (job,) = told["incidents"], told["jobs"]
    assert job["incident_ids"] == [name]
    assert began - 2 < job["since"] < incident["since"] < incident["until"] < time.time()
    assert 0 < told["lost_gpu_hours"] < told["gpu_hours"] < 2 * (time.time() - began) / 3600
