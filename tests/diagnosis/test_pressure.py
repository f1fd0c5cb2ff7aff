from dataclasses import replace

import pytest

from gpuwhy.daemon.recording import encode_recording, read_recording
from gpuwhy.diagnosis.catalogue import CAUSES
from gpuwhy.diagnosis.engine import Engine
from gpuwhy.model.pressure import CpuLimit, Memory, Mount, Pressure
from tests.diagnosis.scene import Scene, words
from tests.rig.cards import H100, TRAINING

GIB = 2**30
DISK = Mount("8:1", "ext4", "/scratch", written=True, free_bytes=GIB // 4, total_bytes=900 * GIB)
SHM = Mount("0:30", "tmpfs", "/dev/shm", True, True, False, 2**20, 64 << 20)
DEAD = Mount("0:52", "nfs4", "/data", blocked=True)
HOLDING_UP = [
    ("memory_limit", "job", Pressure(Memory(0.6, 0.6, 64 * GIB, 0.7))),
    ("node_memory", "node", Pressure(Memory(0.6, 0.6, None, 0.02))),
    ("memory_limit", "job", Pressure(Memory(None, 0.5, 64 * GIB, 0.7, major_faults=900))),
    ("node_memory", "node", Pressure(Memory(swapped_bytes=9 * GIB, major_faults=4000))),
    ("cpu_limit", "job", Pressure(cpu=CpuLimit(4, 0.9))),
    ("blocked_mount", "storage", Pressure(mounts=(DEAD,))),
]


def training():
    scene = Scene(H100, 1).job().load([0], TRAINING).steps(0.5)
    scene.rank(0, cpu_cores=1.0, children_cpu_cores=3.0)
    scene.pressure["train"] = Pressure()
    return scene.run(6)


def under(pressure):
    scene = training()
    scene.pressure["train"] = pressure
    return scene


@pytest.mark.parametrize(("cause", "blame", "pressure"), HOLDING_UP)
def test_it_explains_a_slowdown_and_clears(cause, blame, pressure):
    scene = under(pressure).steps(2).load([0], TRAINING, util=25, sm_active=20)
    finding = scene.raises_only("host_pressure", 5)
    assert (finding.cause, CAUSES[finding.cause].blame) == (cause, blame)
    assert finding.summary.endswith("steps take 2.0 s, up from 0.50 s")
    scene.pressure["train"] = Pressure()
    scene.steps(0.5).load([0], TRAINING).run(6)
    assert scene.alarms() == []


@pytest.mark.parametrize(("cause", "blame", "pressure"), HOLDING_UP)
def test_it_is_quiet_while_the_job_keeps_its_pace(cause, blame, pressure):
    under(pressure).stays_quiet()


@pytest.mark.parametrize(
    "pressure",
    [
        Pressure(Memory(0.0, 0.9, None, 0.02)),  # other cgroups wait
        Pressure(Memory(None, 0.9, None, 0.6)),  # another job, at its own limit
        Pressure(Memory(0.01, 0.01, 64 * GIB, 0.6)),  # the page cache fills the limit
        Pressure(Memory(major_faults=4000)),  # a mapped data set
        Pressure(cpu=CpuLimit(4, 0.1)),
        Pressure(cpu=CpuLimit(64, 0.9)),  # others use up a shared quota
    ],
)
def test_a_slow_job_is_not_blamed_on_what_does_not_touch_it(pressure):
    scene = under(pressure).steps(2).load([0], TRAINING, util=25, sm_active=20).run(8)
    assert "host_pressure" not in {finding.code for finding in scene.raised}


def test_a_moment_of_pressure_is_quiet():
    scene = under(Pressure(cpu=CpuLimit(4, 0.9))).load([0], TRAINING, util=25).run(0.8)
    scene.pressure["train"] = Pressure()
    scene.load([0], TRAINING).stays_quiet()


@pytest.mark.parametrize(("mount", "cause"), [(DISK, "disk_full"), (SHM, "shm_full")])
def test_nearly_full(mount, cause):
    finding = under(Pressure(mounts=(mount,))).raises_only("host_pressure")
    assert (finding.cause, finding.affected_gpus) == (cause, ())
    assert mount.path in finding.summary


@pytest.mark.parametrize("changes", [{"written": False}, {"free_bytes": 20 * GIB}])
def test_a_disk_that_is_only_read_or_has_room_is_quiet(changes):
    under(Pressure(mounts=(replace(DISK, **changes),))).stays_quiet()


@pytest.mark.parametrize(("falls", "alarms"), [(range(1, 9), ["host_pressure"]), ([20] * 8, [])])
def test_a_disk_that_fills_steadily_but_not_one_checkpoint(falls, alarms):
    scene = under(Pressure(mounts=(replace(DISK, free_bytes=30 * GIB),))).run(3)
    for fall in falls:
        scene.pressure["train"] = Pressure(mounts=(replace(DISK, free_bytes=(30 - fall) * GIB),))
        scene.run(0.5)
    assert [finding.code for finding in scene.raised] == alarms
    assert not alarms or "it is full in 6 min" in words(scene.finding("host_pressure"))


def test_a_full_disk_hides_no_symptom():
    scene = under(Pressure(mounts=(DISK,))).load([0], TRAINING, util=25, sm_active=20).run(5)
    assert scene.alarms() == ["host_pressure", "input_starved"]


def test_a_full_disk_does_not_explain_a_slowdown():
    scene = under(Pressure(mounts=(DISK,))).steps(2).run(6)
    assert scene.alarms() == ["host_pressure", "job_slowdown"]
    assert "step" not in words(scene.finding("host_pressure"))


def test_a_recording_gives_the_same_findings_without_the_path():
    scene, snapshots = under(Pressure(mounts=(DEAD,))).steps(1, loss="nan"), []
    scene.load([0], TRAINING, util=25)
    for _ in range(45):
        scene.time += 2
        snapshots.append(scene.snapshot())
    engine = Engine(scene.settings)
    for snapshot in read_recording(encode_recording(snapshots, scene.settings)).snapshots:
        findings = engine.step(snapshot).findings
    assert [finding.cause for finding in findings] == ["nan_loss", "blocked_mount"]
    assert "/data" not in words(findings[1])
