import os
import re
from dataclasses import replace
from pathlib import Path

import pytest
from prometheus_client.openmetrics import parser as strict
from prometheus_client.parser import text_string_to_metric_families

from gpuwhy.daemon.config.schema import Config
from gpuwhy.daemon.outputs.metrics.output import MetricsOutput
from gpuwhy.daemon.pipeline import Pipeline
from gpuwhy.model.gpus import Counters, Driver
from gpuwhy.model.jobs import JobLabels
from gpuwhy.model.snapshot import CollectorStatus
from tests.diagnosis.scene import Scene, horovod, xid
from tests.rig.cards import A6000, H100, SPINNING, TRAINING, WAITING, uuid
from tests.web.site import played, with_dcgm

GOLDEN = Path(__file__).parents[1] / "data/metrics.txt"
OPENMETRICS = "application/openmetrics-text; version=1.0.0"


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


def rendered(state, accept=""):
    output = MetricsOutput()
    output.publish(state)
    return output.render(accept)[0].decode()


def samples(state):
    text = rendered(state)
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


def test_the_released_names_and_labels_stay_as_they_are():
    """New series may come beside them. UPDATE_GOLDEN=1 adds those, at a release."""
    scene = Scene(A6000, 2).job().load([0], SPINNING).load([1], WAITING)
    scene.say(horovod(1))
    scene.events.append(xid(13, 0))
    lines = rendered(state_after(scene, 40)).splitlines(keepends=True)
    text = "".join(line for line in lines if not re.search(r"\b(process_|gpuwhy_build_info)", line))
    if os.environ.get("UPDATE_GOLDEN"):
        GOLDEN.write_text(text)
    assert set(GOLDEN.read_text().splitlines()) - set(text.splitlines()) == set()


@pytest.mark.parametrize("accept", ["", OPENMETRICS])
def test_a_scrape_is_the_same_whatever_was_scraped_before(accept):
    def own(text):
        return [line for line in text.splitlines() if not line.startswith("process_")]

    scene, output = Scene(A6000, 2).job().load([0], SPINNING).load([1], WAITING), MetricsOutput()
    for change in (
        lambda: scene.say(horovod(1)),
        lambda: scene.load([1], SPINNING),
        scene.jobs.clear,
    ):
        change()
        output.publish(state := state_after(scene, 3))
        assert own(output.render(accept)[0].decode()) == own(rendered(state, accept))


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


def test_a_poll_is_rendered_once_in_each_format():
    output, state = MetricsOutput(), state_after(Scene(H100, 1), 2)
    output.publish(state)
    text, other = output.render()[0], output.render(OPENMETRICS)[0]
    assert output.render("*/*")[0] is text and output.render(OPENMETRICS)[0] is other != text
    output.publish(replace(state, output_seconds={"log": 0.25}))
    assert b'gpuwhy_output_duration_seconds{output="log"} 0.25\n' in output.render()[0]


def test_both_formats_have_the_same_series_and_dcgms_counters_keep_their_names():
    state = with_dcgm(played("hang"))
    text = rendered(state)
    parsed = strict.text_string_to_metric_families(rendered(state, OPENMETRICS))
    names = [sample.name for family in parsed for sample in family.samples]
    assert names == re.findall(r"^\w+", text, re.MULTILINE)
    assert (
        "# TYPE DCGM_FI_DEV_PCIE_REPLAY_COUNTER counter\nDCGM_FI_DEV_PCIE_REPLAY_COUNTER{" in text
    )
    assert not [name for name in names if re.search(r"_created$|^DCGM.*_total$", name)]


def test_every_worker_without_a_rank_shows_in_rank_state():
    state = state_after(Scene(H100, 2).job().load([0, 1], TRAINING), 10)
    (status,) = state.diagnosis.jobs
    workers = tuple(replace(worker, rank=None) for worker in status.job.workers)
    states = {workers[0].pid: "spinning", workers[1].pid: "idle"}
    status = replace(status, job=replace(status.job, workers=workers), states=states)
    found = samples(replace(state, diagnosis=replace(state.diagnosis, jobs=(status,))))
    shown = {s.labels["state"]: s.value for s in found if s.name == "gpuwhy_rank_state"}
    assert shown == {"computing": 0, "spinning": 1, "host_busy": 0, "idle": 1}


def test_a_pods_gpu_carries_dcgm_exporters_pod_labels():
    scene = Scene(H100, 2).job([1], labels=JobLabels(pod="w-0", namespace="ml", container="main"))
    found = [s for s in samples(with_dcgm(state_after(scene, 4))) if s.name.startswith("DCGM")]
    pods = {tuple(map(s.labels.get, ("gpu", "pod", "namespace", "container"))) for s in found}
    assert pods == {("0", None, None, None), ("1", "w-0", "ml", "main")}
