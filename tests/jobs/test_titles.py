"""Ranks whose environment the real setproctitle has wiped."""

import os
import sys

import pytest

from gpuwhy.collectors.jobs.procfs import read
from tests.jobs.scene import PYTHON, seats, torchrun, until

TRAIN = """
import os, time, setproctitle
rank = os.environ["LOCAL_RANK"]
def report():
    print(os.getpid(), file=open("pids", "a"), flush=True)
if rank == os.environ.get("EARLY"):
    report()
    open("go").read()
if rank in os.environ["WIPE"]:
    setproctitle.setproctitle(f"trainer rank {rank}")
report()
time.sleep(300)
"""
LAUNCH = f"""
import os, subprocess
first, size = int(os.environ["FIRST"]), os.environ["SIZE"]
for local in range(3):
    env = {{name: str(value) for name, value in {torchrun(0)}.items()}}
    env.update(RANK=str(first + local), LOCAL_RANK=str(local))
    env.update(WORLD_SIZE=size, LOCAL_WORLD_SIZE="3")
    command = [{sys.executable!r}, "train.py"]
    child = subprocess.Popen(command, env={{**os.environ, **env}}, start_new_session=True)
child.wait()
"""


@pytest.fixture(autouse=True, params=["memory is read", "memory is not read"])
def memory(scene, request):
    read = request.param == "memory is read"
    scene.restart(memory=read)
    return read


def launch(scene, *options, program="torchrun", **env):
    (scene.folder / "train.py").write_text(TRAIN)
    (scene.folder / program).write_text(LAUNCH)
    with open(scene.folder / "job.log", "a") as log:
        env = {"FIRST": 0, "SIZE": 3, "NCCL_P2P_DISABLE": 1, **env}
        scene.start([*PYTHON, program, *options], env, stdout=log, stderr=log)
    return sorted(scene.pids(3, ""))


@pytest.mark.parametrize("wiped", ["0", "12", "012"])
def test_the_job_stays_whole(scene, wiped):
    pids = launch(scene, WIPE=wiped)
    assert b"RANK" not in read(f"/proc/{pids[int(wiped[0])]}/environ", 1 << 16)
    scene.spread(pids[::-1])
    job = scene.job()
    assert (job.launcher, job.world_size) == ("torchrun", 3)
    assert seats(job) == [(0, (2,)), (1, (1,)), (2, (0,))]
    assert job.setup.nccl_settings == {"NCCL_P2P_DISABLE": "1"}
    assert scene.files() == ["job.log"]


@pytest.mark.parametrize(("wiped", "ranks"), [("02", [3, 4, 5]), ("012", [None] * 3)])
def test_on_a_second_node_no_rank_is_guessed(scene, memory, wiped, ranks):
    scene.spread(launch(scene, "--nnodes=2", WIPE=wiped, FIRST=3, SIZE=6))
    assert [worker.rank for worker in scene.job().workers] == ([3, 4, 5] if memory else ranks)


def test_a_launcher_of_the_users_own(scene):
    scene.spread(launch(scene, program="launch.py", WIPE="1"))
    assert seats(scene.job()) == [(0, (0,)), (1, (1,)), (2, (2,))]


def test_a_rank_that_was_seen_before_its_title(scene):
    os.mkfifo(scene.folder / "go")
    pids = launch(scene, WIPE="012", EARLY=1)
    scene.put(1, pids[1])
    job_id = scene.job().job_id
    (scene.folder / "go").write_text("")
    until(lambda: b"RANK" not in read(f"/proc/{pids[1]}/environ", 1 << 16))
    scene.spread(pids)
    job = scene.job()
    assert (job.job_id, seats(job)) == (job_id, [(0, (0,)), (1, (1,)), (2, (2,))])


def test_two_runs_stay_apart(scene):
    scene.spread(launch(scene, WIPE="012") + launch(scene, WIPE="012"))
    assert [job.gpus for job in scene.jobs()] == [(0, 1, 2), (3, 4, 5)]


def test_titled_processes_of_one_shell_stay_apart(scene):
    (scene.folder / "train.py").write_text(TRAIN)
    one = f"LOCAL_RANK=0 {sys.executable} train.py"
    scene.start(f"{one} & {one} & wait", {"WIPE": 0, "SLURM_JOB_ID": 7})
    scene.spread(scene.pids(2, ""))
    assert [job.job_id[:8] for job in scene.jobs()] == ["slurm-7-"] * 2
