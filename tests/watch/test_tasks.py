"""`watch` on each task of a job sends one message, from the task that knows most."""

import os
import subprocess

import pytest

from gpuwhy.daemon.cli.watch.claims import Claims
from gpuwhy.daemon.cli.watch.tasks import Speaker
from gpuwhy.daemon.outputs.state import State
from gpuwhy.model.snapshot import Snapshot
from tests.diagnosis.scene import SAMPLES_A_WINDOW, WINDOW
from tests.fleet.scene import Cluster
from tests.fleet.test_verdict import blocked


def launch(node, script, home):
    """As srun would start four tasks. Gives their exit statuses."""
    step = {"SLURM_JOB_ID": "4711", "SLURM_STEP_ID": "0", "SLURM_NTASKS": "4", "HOME": str(home)}
    step |= {"SLURM_STEP_NUM_TASKS": "4", "XDG_STATE_HOME": str(home)}
    quiet = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
    tasks = [
        node.spawn(
            [*node.watch, "sh", "-c", script],
            env=node.env | step | {"SLURM_PROCID": str(task), "SLURM_LOCALID": str(task)},
            **quiet,
        )
        for task in range(4)
    ]
    return [task.wait(120) for task in tasks]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "statuses", "says"),
    [
        ("true", [0, 0, 0, 0], "Finished"),
        ("exit 3", [3, 3, 3, 3], "code 3"),
        ("[ $SLURM_PROCID != 2 ] || exit 3", [0, 0, 3, 0], "code 3"),
    ],
)
def test_four_tasks_send_one_message(node, phone, tmp_path, script, statuses, says):
    together = f"cd {tmp_path}; touch at$SLURM_PROCID; until [ $(ls at? | wc -l) = 4 ]; do sleep .1"
    assert launch(node, f"{together}; done; {script}", tmp_path) == statuses
    (message,) = phone.took
    assert says in str(message)


def claims_of(folder, size):
    for name in ("came", "left"):
        (folder / name).mkdir(parents=True)
    for task in range(size):
        (folder / "came" / str(task)).touch()
    return [Claims(folder, task, size) for task in range(size)]


def speakers_in(cluster, claims, windows):
    speakers = dict(zip(cluster.scenes, (Speaker(one, WINDOW) for one in claims), strict=True))
    spoke = set()
    for _ in range(windows * SAMPLES_A_WINDOW):
        for name, scene in cluster.run(0).scenes.items():
            state = State(Snapshot(scene.time, 0), scene.diagnosis, scene.settings, ())
            sent = speakers[name].while_running(state, next(iter(scene.jobs)))
            spoke |= {(name, f.severity) for f in sent.diagnosis.findings if f.severity != "info"}
    return spoke


def test_the_task_that_is_waited_for_tells_of_a_hang(tmp_path):
    spoke = speakers_in(blocked(Cluster(), 3), claims_of(tmp_path, 3), 30)
    assert spoke == {("node2", "critical")}


def test_one_tells_of_a_hang_in_which_every_task_waits(tmp_path):
    cluster = Cluster()
    spoke = speakers_in(cluster.wait(cluster.others()), claims_of(tmp_path, 3), 30)
    assert len({name for name, _ in spoke}) == 1 and "critical" in {how for _, how in spoke}


def test_a_claim_lapses_when_its_task_has_gone(tmp_path):
    first, second = claims_of(tmp_path, 2)
    assert first.take("hang", 60) and not second.take("hang", 60)
    for file in filter(os.path.isfile, tmp_path.iterdir()):
        os.utime(file, (0, 0))
    assert second.take("hang", 60)


def test_a_task_that_cannot_reach_the_folder_speaks(tmp_path):
    assert Claims(tmp_path / "gone", 1, 4).take("hang", 60)
