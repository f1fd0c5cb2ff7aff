"""GPUs that a job holds, or was given, and does not use."""

import json
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from gpuwhy.collectors.jobs.allocations import CHECKPOINT
from gpuwhy.collectors.jobs.unused import UnusedGpus
from gpuwhy.model.gpus import Card, Gpu, Reading
from gpuwhy.model.jobs import Job, JobLabels, Worker
from tests.jobs.scene import NOBODY, RANK, Scene, needs_root
from tests.jobs.test_containers import ID, KUBERNETES, POD, contain, write
from tests.rig.node import H100, Node, until

SLOW = 15  # seconds


def gpus(*utilizations):
    return [
        Gpu(Card(n, f"GPU-{n}", "H100", ""), Reading(utilization=one), processes=())
        for n, one in enumerate(utilizations)
    ]


def job(*indexes, job_id="train"):
    return Job(job_id, "root", "", tuple(Worker(100 + n, n, (n,)) for n in indexes))


def unused(procfs, cards, *jobs):
    """After ten minutes."""
    source = UnusedGpus(str(procfs), SLOW)
    assert source.update(0, cards, jobs) == ()
    return source.update(600, cards, jobs)


def told(found):
    return [(one.gpu, one.kind, one.holder.job_id) for one in found]


def slurm_step(scene, step, env, **options):
    """A shell with the name and the title of Slurm's daemon, and its task."""
    program = shutil.copy("/bin/sh", scene.folder / "slurmstepd")
    (scene.folder / "pids").touch()
    (scene.folder / "pids").chmod(0o666)
    command = [f"slurmstepd: [7.{step}]", "-c", f"{RANK} & wait"]
    env = {"SLURM_JOB_ID": 7, "SLURM_JOB_ACCOUNT": "physics", **env}
    daemon = scene.start(command, env, executable=program, **options)
    return contain(scene, [daemon.pid, *scene.pids(1)], "0::/\n").parent.parent


def test_a_held_gpu_counts_from_its_last_work_once_that_is_two_minutes_ago(tmp_path):
    source, jobs = UnusedGpus(str(tmp_path), SLOW), [job(0, 1, 2)]
    source.update(0, gpus(0, 0, None, 0), jobs)
    assert source.update(119, gpus(0, 0.01, None, 0), jobs) == ()
    (one,) = source.update(120, gpus(0, 0, None, 0), jobs)
    assert (one.gpu, one.kind, one.holder.job_id, one.seconds) == (0, "held", "train", 120)
    assert source.update(121, gpus(0, 0, None, 0), []) == ()


@needs_root
def test_slurm_gave_a_batch_job_three_gpus_and_it_uses_one(scene):
    procfs = slurm_step(scene, "batch", {"SLURM_JOB_GPUS": "0,1,2"})
    found = unused(procfs, gpus(0, 0, 0, 0))
    assert told(found) == [(n, "allocated", "slurm-7") for n in (0, 1, 2)]
    assert found[0].holder.labels == JobLabels(account="physics")
    found = unused(procfs, gpus(1, 0, 0, 0), job(0, job_id="slurm-7.0"))
    assert told(found) == [(n, "allocated", "slurm-7.0") for n in (1, 2)]


@needs_root
def test_a_job_that_uses_all_its_gpus_under_other_numbers_leaves_none_unused(scene):
    procfs = slurm_step(scene, "0", {"SLURM_STEP_GPUS": "0,1", "SLURM_JOB_GPUS": "0,1,2,3,4"})
    assert unused(procfs, gpus(0, 0, 1, 1, 0), job(2, 3, job_id="slurm-7.0")) == ()
    assert len(unused(procfs, gpus(0, 0, 1, 0, 0), job(2, job_id="slurm-7.0"))) == 1


@needs_root
def test_a_users_own_program_of_that_name_is_not_slurm():
    with TemporaryDirectory() as folder, Scene(Path(folder)) as scene:
        scene.folder.chmod(0o755)
        procfs = slurm_step(scene, "batch", {"SLURM_JOB_GPUS": "0"}, user=NOBODY)
        assert unused(procfs, gpus(0)) == ()


@pytest.mark.parametrize("damaged", [False, True])
def test_a_pod_has_the_gpus_that_the_kubelet_gave_it_while_it_runs(scene, damaged):
    root = contain(scene, [scene.start().pid], KUBERNETES)
    write(root / f"var/log/containers/lab-0_vision_main-{ID}.log")
    given = {POD.removeprefix("pod").replace("_", "-"): "GPU-1", "a-pod-that-has-ended": "GPU-0"}
    entries = [
        {"PodUID": pod, "ContainerName": "main", "DeviceIDs": {"-1": [gpu]}}
        for pod, gpu in given.items()
    ]
    text = json.dumps({"Data": {"PodDeviceEntries": entries}, "Checksum": 1})
    write(root / CHECKPOINT[1:], text[:50] if damaged else text)
    found = [(o.gpu, o.holder.labels.namespace) for o in unused(root.parent.parent, gpus(0, 0))]
    assert found == ([] if damaged else [(1, "vision")])


def test_a_lone_agent_reports_the_held_gpu_and_tells_the_hub():
    with Node(H100, 2) as node:
        node.job([1], name="notebook")
        agent = node.agent(window="1s")

        def report():
            return json.loads(agent.get("/api/v1/report"))

        until("it is booked", lambda: report()["held_gpu_hours"] > 1 / 3600, 60)
        (held,), (row,) = json.loads(agent.get("/api/v1/node"))["unused"], report()["unused"]
        assert (held["gpu"], held["kind"], held["holder"]["job_id"]) == (1, "held", row["job_id"])
        assert report()["jobs"][0]["job_id"] == row["job_id"]
