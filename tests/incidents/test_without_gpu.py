"""A job that has never had a GPU may be work for the CPU, of which nothing is said or kept."""

from dataclasses import replace

import pytest

from gpuwhy.daemon.config.destinations import Destination
from gpuwhy.daemon.outputs.notifications.job_ends import JobEnds
from gpuwhy.model.findings import Finding
from gpuwhy.model.jobs import Worker
from tests.diagnosis.test_first_exit import end
from tests.incidents.support import Kept

WORKERS = tuple(Worker(1000 + rank, rank, (), 0, 0.0, 0.0, 0.0) for rank in range(2))


def starting(folder, had_gpu=False, **config):
    return Kept(folder, **config).job(workers=WORKERS, had_gpu=had_gpu, log=False).run(12)


@pytest.mark.parametrize("had_gpu", [False, True])
def test_its_death_is_no_finding_and_leaves_no_history(tmp_path, had_gpu):
    scene = starting(tmp_path, had_gpu)
    assert [status.job.job_id for status in scene.diagnosis.jobs] == ["train"]
    end(scene, {0: -15, 1: -11}).run(4)
    assert [finding.code for finding in scene.raised] == ["job_failed"] * had_gpu
    assert len(scene.job_report()["jobs"]) == had_gpu


@pytest.mark.parametrize("had_gpu", [False, True])
def test_nobody_waits_for_word_of_its_end(tmp_path, had_gpu):
    everyone = Destination("json://127.0.0.1", finished=True)
    scene, seen = starting(tmp_path, had_gpu, notify=(everyone,)), {}
    JobEnds(seen).follow(scene.state, {"train": scene.diagnosis.jobs[0]})
    assert list(seen) == ["train"] * had_gpu


def test_an_incident_puts_it_on_record(tmp_path):
    diagnosis = starting(tmp_path).diagnosis
    hang = Finding("collective_hang", "critical", "Rank 1 never came", (), "rank_stuck", "train")
    assert diagnosis.jobs_on_record == ()
    assert replace(diagnosis, recent=(hang,)).jobs_on_record == diagnosis.jobs


def test_a_rank_without_a_gpu_has_left_only_if_it_ended(tmp_path):
    scene = starting(tmp_path)
    scene.exit(0)
    assert [worker.rank for worker in scene.run(1).diagnosis.jobs[0].job.workers] == [1]
    scene.jobs["train"] = replace(scene.jobs["train"], workers=WORKERS)
    end(scene.run(1), {0: 1})
    assert [worker.rank for worker in scene.run(1).diagnosis.jobs[0].job.workers] == [1, 0]
