"""Real Ray and joblib, in a network namespace that has only loopback."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.jobs.scene import Scene, until

pytestmark = pytest.mark.slow

TOOLS = Path(__file__).resolve().parents[2] / ".tools"
ISOLATED = [
    "unshare",
    "--net",
    "--map-root-user",
    "sh",
    "-c",
    'ip link set lo up && exec "$@"',
    "-",
]

REPORT = """
import os, time
FOLDER = os.getcwd()
def report(name):
    with open(f"{FOLDER}/seen", "a") as seen:
        print(name, os.getpid(), file=seen)
    time.sleep(600)
"""
RAY = f"""{REPORT}
import ray, ray.train, ray.tune
from ray.train.torch import TorchTrainer
ray.init(num_cpus=12, num_gpus=0, include_dashboard=False, _node_ip_address="127.0.0.1",
         object_store_memory=100 << 20)

@ray.remote(num_cpus=0)
def fit(name):
    # Ray Train 1 registers every trainer under one name, so two that start at once swap functions.
    while name == "second" and open(f"{{FOLDER}}/seen").read().count("first") < 2:
        time.sleep(0.1)

    def train():
        report(f"{{name}}-{{ray.train.get_context().get_world_rank()}}")
    run = ray.train.RunConfig(name=name, storage_path=FOLDER)
    TorchTrainer(train, scaling_config=ray.train.ScalingConfig(num_workers=2), run_config=run).fit()

@ray.remote
class Actor:
    def work(self):
        report("actor")

running = [fit.remote("first"), fit.remote("second"), (actor := Actor.remote()).work.remote()]
ray.tune.Tuner(
    lambda config: report(f"trial{{config['n']}}"),
    param_space={{"n": ray.tune.grid_search([0, 1])}},
    run_config=ray.tune.RunConfig(storage_path=FOLDER),
).fit()
"""
JOBLIB = f"""{REPORT}
from joblib import Parallel, delayed
os.environ["MASTER_PORT"] = "29500"
Parallel(2)(delayed(report)(f"trial{{n}}") for n in range(2))
"""


@pytest.fixture
def scene(tmp_path):
    with Scene(tmp_path) as made:
        yield made
        for process in psutil.Process(made.children[0].pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                process.kill()


def jobs_of(scene, script, processes, **env):
    """Puts each process that reports on a GPU. Gives the jobs' launchers, sizes and ranks."""
    (scene.folder / "main.py").write_text(script)
    env |= {
        "PATH": os.environ["PATH"],
        "HOME": scene.folder,
        "PYTHONPATH": TOOLS / "ray",
        "GLOO_SOCKET_IFNAME": "lo",
        "RAY_USAGE_STATS_ENABLED": 0,
    }
    with open(scene.folder / "job.log", "w") as log:
        command = [*ISOLATED, TOOLS / "torch/bin/python", "main.py"]
        main = scene.start(command, env, stdout=log, stderr=subprocess.STDOUT)
    seen = scene.folder / "seen"
    seen.touch()
    until(lambda: seen.read_text().count("\n") == processes or main.poll() is not None, 400)
    assert main.returncode is None, (scene.folder / "job.log").read_text()[-2000:]
    names = {int(pid): name for name, pid in sorted(map(str.split, seen.read_text().splitlines()))}
    scene.spread(names)
    jobs = [
        (job.launcher, job.size, {names[worker.pid]: worker.rank for worker in job.workers})
        for job in [scene.jobs() for _ in range(3)][-1]
    ]
    return sorted(jobs, key=lambda job: min(job[2]))


@pytest.mark.parametrize("version_2", [1, 0])
def test_each_run_of_ray_train_is_a_job_apart_from_trials_and_actors(scene, version_2):
    assert jobs_of(scene, RAY, 7, RAY_TRAIN_V2_ENABLED=version_2) == [
        ("process", 1, {"actor": None}),
        ("ray", 2, {"first-0": 0, "first-1": 1}),
        ("ray", 2, {"second-0": 0, "second-1": 1}),
        ("process", 1, {"trial0": None}),
        ("process", 1, {"trial1": None}),
    ]


def test_each_of_joblibs_trials_is_a_job(scene):
    expected = [("pool", 1, {"trial0": None}), ("pool", 1, {"trial1": None})]
    assert jobs_of(scene, JOBLIB, 2) == expected
