"""`memory_growth` in scenes. tests/memory has the trend's many shapes, and real processes."""

from dataclasses import replace

import pytest

from gpuwhy.daemon.recording import encode_recording, read_recording
from gpuwhy.diagnosis.engine import Engine
from gpuwhy.model.jobs import Exit
from gpuwhy.model.pressure import Memory, Pressure
from tests.diagnosis.scene import Scene, fault, words
from tests.memory.scene import GIB, HOUR, MemoryScene, leaking
from tests.rig.cards import IDLE, TRAINING

ON_HOST = [
    (("own", 1), "host_leak", "in rank 1,", [1]),
    (("children", 0), "loader_leak", "in the loader workers of rank 0,", [0]),
    (("shared", 0), "shared_memory_leak", "in shared or pinned memory,", []),
]


@pytest.mark.parametrize(("part", "cause", "where", "ranks"), ON_HOST)
def test_it_says_how_fast_where_and_when_and_clears(part, cause, where, ranks):
    scene = MemoryScene().run(2).grow(part, 100 * GIB / HOUR)
    finding = scene.raises_only("memory_growth", 17)
    assert (finding.severity, finding.cause, finding.ranks) == ("warning", cause, ranks)
    assert finding.summary == (
        f"Host memory grows by 100.0 GiB an hour {where} and at that rate runs out in about "
        "52 min; the job needs 13.7 h more"
    )
    assert "is left of its cgroup's limit of 116.0 GiB" in words(finding)
    scene.grow(part, 0).clears(10)
    assert len(scene.run(40).raised) == 1


@pytest.mark.parametrize("mig", [False, True])
def test_a_gpu_s_memory(mig):
    scene = MemoryScene(mig=mig).grow(("gpu", 1), 20 * GIB / HOUR)
    finding = scene.raises_only("memory_growth", 20 if mig else 64)
    assert (finding.cause, finding.gpus, finding.ranks) == ("gpu_leak", [1], [1])
    assert finding.summary.startswith("Memory on GPU 1 (rank 1) grows by 20.0 GiB an hour, and")
    assert f"runs out in about {'20' if mig else '118'} min" in finding.summary


def test_a_job_that_ends_first():
    MemoryScene(step_seconds=0.002).grow(("own", 0), 100 * GIB / HOUR).stays_quiet(30)


@pytest.mark.parametrize(("hours", "alarms"), [(6, ["memory_growth"]), (0.5, [])])
def test_with_no_known_end_it_looks_some_hours_ahead(hours, alarms):
    scene = MemoryScene(step_seconds=None, thresholds={"memory_growth": {"hours": hours}})
    assert scene.grow(("own", 0), 100 * GIB / HOUR).run(17).alarms() == alarms
    assert not alarms or "does not say when it will end" in words(scene.finding("memory_growth"))


def test_the_end_of_an_epoch_is_not_the_job_s_end():
    scene = MemoryScene(step_seconds=None).grow(("own", 0), 100 * GIB / HOUR)
    for step in range(17 * 15):
        scene.prints(f"Epoch {step // 90} step {step % 90 + 1}/90 | loss 2.5\n").run(0)
    assert scene.diagnosis.jobs[0].pace.seconds_left < 180
    assert scene.alarms() == ["memory_growth"]


@pytest.mark.parametrize(
    ("epoch", "told"), [("1/100", "the job needs"), ("1", "does not say when it will end")]
)
def test_nor_is_the_end_of_the_first(epoch, told):
    scene = MemoryScene(step_seconds=None).grow(("own", 0), 100 * GIB / HOUR)
    for step in range(17 * 15):
        scene.prints(f"Epoch {epoch} step {step + 1}/300 | loss 2.5\n").run(0)
    finding = scene.finding("memory_growth")
    assert told in finding.summary + words(finding)


def test_a_forecast_that_hovers_around_the_job_s_end_warns_once():
    scene = MemoryScene(step_seconds=0.0037).grow(("own", 0), 100 * GIB / HOUR).run(14)
    for others in (10, -10) * 3:
        scene.others = others * GIB
        scene.run(3)
    assert [finding.code for finding in scene.raised] == ["memory_growth"]
    assert scene.cleared == []


def test_loading_before_the_first_step():
    scene = MemoryScene(step_seconds=None, load=IDLE).grow(("own", 0), 200 * GIB / HOUR).run(20)
    assert "memory_growth" not in {finding.code for finding in scene.raised}


def test_another_job_s_growth():
    scene = MemoryScene().grow(("own", 0), 2 * GIB / HOUR)
    for _ in range(20):
        scene.others += 4 * GIB
        scene.stays_quiet(1)


@pytest.mark.parametrize("before", [8, 17])
def test_a_restart_of_the_agent_neither_delays_nor_repeats_it(before):
    scene = leaking(before)
    was_open = bool(scene.alarms())
    scene.time += 60
    scene.restart().run(9)
    assert scene.alarms() == ["memory_growth"]
    assert (len(scene.raised), scene.cleared) == (0 if was_open else 1, [])


def test_a_job_that_is_started_again_begins_afresh():
    scene = leaking()
    for rank in scene.all:
        scene.rank(rank, pid=500 + rank)
    scene.grow(("own", 1), 0).clears(2)


def test_at_the_limit_it_stays_one_finding_and_explains_the_slowdown():
    scene = leaking()
    scene.pressure["train"] = Pressure(Memory(0.6, 0.6, 64 * GIB, 0.7))
    scene.steps(0.2).load(scene.all, TRAINING, util=25, sm_active=20)
    finding = scene.raises_only("memory_growth", 6)
    assert (finding.cause, len(scene.raised)) == ("leak_at_limit", 1)
    assert "waits for memory 60% of the time" in words(finding)


def test_the_job_s_death_takes_its_place():
    scene = leaking()
    job = scene.jobs["train"]
    exits = tuple(Exit(w.pid, w.rank, scene.time, -9) for w in job.workers)
    scene.jobs["train"] = replace(job, exits=exits, oom_kills=1)
    scene.steps(None).run(0)
    del scene.jobs["train"]
    for _ in range(30):
        assert len(scene.load(scene.all, IDLE).run(0).alarms()) <= 1
    assert scene.finding("job_failed").cause == "host_memory"


def test_running_out_of_gpu_memory_takes_its_place():
    scene = MemoryScene(mig=True).grow(("gpu", 1), 20 * GIB / HOUR).run(20).steps(None)
    assert scene.alarms() == ["memory_growth"]
    scene.say(fault("out_of_memory", 1))
    scene.load(scene.all, IDLE).run(2)
    assert scene.alarms() == ["job_error"]


def test_a_forecast_does_not_outlast_its_readings():
    scene = leaking()
    unread = scene.snapshot
    scene.snapshot = lambda: replace(unread(), memory={}, gpus=Scene.snapshot(scene).gpus)
    scene.clears(7)
    assert scene.diagnosis.jobs[0].memory_seconds_left is None


def test_disabled_it_leaves_no_trace():
    scene = MemoryScene(disable=("memory_growth",)).grow(("own", 0), 100 * GIB / HOUR).run(17)
    (status,) = scene.diagnosis.jobs
    assert (scene.raised, status.memory_seconds_left) == ([], None)
    assert status.host_memory.used_bytes > 16 * GIB


def test_a_recording_replays_it():
    scene = leaking()
    recording = read_recording(encode_recording(scene.snapshots, scene.settings))
    engine = Engine(scene.settings)
    *_, last = map(engine.step, recording.snapshots)
    assert [f.summary for f in last.findings] == [scene.finding("memory_growth").summary]
