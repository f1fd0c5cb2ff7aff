import os
from dataclasses import replace
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from gpuwhy.daemon.config.schema import Config
from gpuwhy.daemon.outputs.metrics.catalogue import families
from gpuwhy.daemon.outputs.metrics.exposition import render
from gpuwhy.daemon.outputs.web.output import Board
from gpuwhy.daemon.pipeline import Pipeline
from gpuwhy.model.gpus import Counters, Driver
from gpuwhy.model.snapshot import CollectorStatus
from tests.diagnosis.scene import Scene, horovod, xid
from tests.rig.cards import A6000, H100, SPINNING, TRAINING, WAITING, uuid

GOLDEN = Path(__file__).parents[1] / "data/metrics.txt"


def state_after(scene, seconds, pipeline=None):
    pipeline = pipeline or Pipeline(Config().settings)
    counters = Counters(1.5e6, {"sw_thermal": 2.5}, 7e9, 3e9, {0: 2**63}, {0: 1024})
    for _ in range(seconds // 2):
        scene.time += 2
        snapshot = replace(
            scene.snapshot(),
            counters={uuid(gpu): counters for gpu in scene.all},
            collectors=(CollectorStatus("logs", True, "", 1.7e9, 0.001, {"files": 0}),),
        )
        state = pipeline.step(snapshot)
    return state


def samples(state):
    text = Board(Config(), state).metrics().decode()
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


def test_the_released_names_and_labels_stay_as_they_are():
    """After adding a series on purpose, run this with UPDATE_GOLDEN=1."""
    scene = Scene(A6000, 2).job().load([0], SPINNING).load([1], WAITING)
    scene.say(horovod(1))
    scene.events.append(xid(13, 0))
    kept = (f for f in families(state_after(scene, 40)) if f.name != "gpuwhy_build_info")
    text = render(kept).decode()
    if os.environ.get("UPDATE_GOLDEN"):
        GOLDEN.write_text(text)
    assert text == GOLDEN.read_text()


def test_hostile_names_stay_label_values_and_no_series_repeats():
    scene = Scene(H100, 2).job([0, 0, 1]).load([0, 1], TRAINING)
    user = 'a"} 1\n# \\ \udcff<b>'
    workers = tuple(replace(worker, rank=None) for worker in scene.jobs["train"].workers)
    scene.jobs["train"] = replace(scene.jobs["train"], user=user, workers=workers)
    found = samples(state_after(scene, 4))
    assert [s.labels["user"] for s in found if s.name == "gpuwhy_job_info"] == ['a"} 1?# \\ ?<b>']
    assert len({(s.name, *sorted(s.labels.items())) for s in found}) == len(found)


def test_a_jobs_series_outlive_it_by_ten_windows():
    scene, pipeline = Scene(H100, 1).job().load([0], TRAINING), Pipeline(Config().settings)
    state_after(scene, 10, pipeline)
    scene.jobs.clear()
    late = {
        s.name: s.value for s in samples(state_after(scene, 296, pipeline)) if "job_id" in s.labels
    }
    assert (late["gpuwhy_rank_info"], late["gpuwhy_job_running"]) == (1, 0)
    assert not [s for s in samples(state_after(scene, 10, pipeline)) if "job_id" in s.labels]


def test_nothing_stale_is_served_for_a_gpu_that_is_not_read():
    scene = Scene(H100, 1)
    scene.driver = Driver("unresponsive")
    names = {sample.name for sample in samples(state_after(scene, 2))}
    assert "gpuwhy_gpu_up" in names
    assert not [
        name for name in names if "nvlink" in name or "power_watts" in name or "energy" in name
    ]


def test_a_poll_is_rendered_once():
    board = Board(Config(), state_after(Scene(H100, 1), 2))
    assert board.metrics() is board.metrics()
