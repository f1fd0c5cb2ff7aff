"""Jobs that end with no log in view."""

from dataclasses import replace

import pytest

from gpuwhy.model.jobs import Exit, JobLog
from tests.diagnosis.scene import Scene, fault
from tests.diagnosis.test_job_failed import parse, raised
from tests.rig.cards import H100, IDLE, SPINNING, TRAINING

TERM, KILL = -15, -9


def training(count=4, **fields):
    return Scene(H100, count).job(log=False, **fields).load(range(count), TRAINING).run(3)


def end(scene, statuses, **fields):
    """These ranks end in one poll. A job that has none left is given once more, as it was."""
    job = scene.jobs["train"]
    pids = {worker.rank: worker.pid for worker in job.workers}
    exits = (Exit(pids[rank], rank, scene.time + 2, status) for rank, status in statuses.items())
    scene.jobs["train"] = replace(job, exits=(*job.exits, *exits), **fields)
    scene.load(statuses, IDLE)
    if statuses.keys() != pids.keys():
        scene.exit(*statuses)
        return scene.run(0)
    scene.run(0)
    del scene.jobs["train"]
    return scene


@pytest.mark.parametrize(
    ("statuses", "cause", "ranks", "says"),
    [
        ([TERM, TERM, 1, TERM], "ended_first", (2,), "Rank 2 (GPU 2) exited with code 1"),
        ([1, KILL, 1, TERM], "killed", (1,), "Rank 1 (GPU 1) died of SIGKILL"),
        ([1, 1, 1, -11], "crash", (3,), "SIGSEGV"),
        ([1, TERM, 1, TERM], "ended_first", (), "exited with code 1"),
        ([-6, TERM, TERM, TERM], "ended_first", (), "SIGABRT"),
    ],
)
def test_the_launcher_ends_the_rest_within_a_poll(statuses, cause, ranks, says):
    scene = end(training(), dict(enumerate(statuses))).run(1)
    found = scene.finding("job_failed")
    assert (found.cause, found.suspect_ranks, found.severity) == (cause, ranks, "warning")
    assert found.ended_by.split()[-1] == says.split()[-1]
    assert says in found.summary and "gpuwhy cannot see the job's output" in found.evidence
    assert scene.run(11).alarms() == []


def test_the_hang_that_follows_is_the_same_finding():
    scene = end(training(), {2: KILL}).load([0, 1, 3], SPINNING).run(15)
    assert scene.alarms() == ["job_failed"]
    assert scene.finding("job_failed").severity == "critical"
    assert [finding.code for finding in scene.raised if finding.code != "job_failed"] == []


def test_the_out_of_memory_killer_ends_a_lone_process():
    found = end(training(1), {0: KILL}, oom_kills=1).run(1).finding("job_failed")
    assert found.cause == "host_memory" and "host memory" in found.summary
    assert found.ended_by == "SIGKILL"


def test_with_no_status_the_rest_must_be_left_waiting():
    scene = end(training(), {2: None}).load(range(4), IDLE)
    assert scene.run(1.5).alarms() == []
    assert scene.run(1).finding("job_failed").suspect_ranks == (2,)
    assert end(scene, dict.fromkeys([0, 1, 3])).run(2).alarms() == ["job_failed"]


@pytest.mark.parametrize(
    "polls",
    [
        pytest.param([{1: 0}, {0: 0, 2: 0, 3: 0}], id="finished"),
        pytest.param([{1: None}, {0: None, 2: None, 3: None}], id="finished unseen"),
        pytest.param([{1: 0, 2: 0, 3: 0}], id="rank 0 saves"),
        pytest.param([{1: None}, {2: None, 3: None}], id="rank 0 saves unseen"),
        pytest.param([{1: None}], id="the rest compute"),
    ],
)
def test_ends_that_are_no_failure(polls):
    scene = training()
    for statuses in polls:
        end(scene, statuses)
    if any(len(job.workers) == 1 for job in scene.jobs.values()):
        scene.load(range(4), IDLE)
    assert "job_failed" not in [finding.code for finding in scene.run(6).raised]


def test_of_two_ranks_the_first_stays_on():
    scene = end(training(2), {1: None}).load(range(2), IDLE).run(6)
    assert scene.alarms() == []


@pytest.mark.parametrize(
    ("polls", "launcher", "severity", "cause", "ranks"),
    [
        ([{1: TERM, 2: TERM, 3: 143}, {0: KILL}], "slurm", "warning", "terminated", []),
        ([{1: KILL}, {0: KILL, 2: KILL, 3: KILL}], "torchrun", "warning", "killed", []),
        ([dict.fromkeys(range(4), -1)], "torchrun", "warning", "hangup", []),
        ([{1: 0, 2: 0, 3: 0}, {0: 1}], "torchrun", "warning", "unexplained_exit", [0]),
        ([{0: -2, 1: 1, 2: -2, 3: 130}], "torchrun", "info", "interrupted", []),
        ([{1: KILL, 2: KILL, 3: KILL}, {0: 1}], "lightning", "info", "interrupted", []),
    ],
)
def test_ends_that_no_one_rank_began(polls, launcher, severity, cause, ranks):
    scene = training(launcher=launcher)
    for statuses in polls:
        end(scene, statuses)
    (found,) = [one for one in scene.run(2).raised if one.code == "job_failed"]
    assert (found.severity, found.cause, found.ranks) == (severity, cause, ranks)
    assert scene.diagnosis.jobs[0].outcome.finish is None


def test_no_rank_is_blamed_for_the_memory_that_killed_them_all():
    scene = end(training(), dict.fromkeys(range(4), KILL), oom_kills=4).run(1)
    assert (scene.finding("job_failed").cause, scene.finding("job_failed").ranks) == (
        "host_memory",
        [],
    )


def test_a_helper_that_held_a_gpu_for_a_moment_is_no_death():
    scene = Scene(H100, 1).run(2).job(log=False).run(0.2)
    assert end(scene, {0: 1}).run(2).raised == []


@pytest.mark.parametrize(
    ("statuses", "stage", "windows", "finish", "alarms"),
    [
        ([0, 0], None, 0, "exit_status", []),
        ([0, None], None, 0, None, []),
        ([None, None], "last_step", 3, "last_step", []),
        ([None, None], "own_word", 0, "own_word", []),
        ([None, None], "own_word", 3, None, []),
        ([TERM, TERM], "own_word", 0, None, ["job_failed"]),
        ([KILL, KILL], "last_step", 0, None, ["job_failed"]),
        ([-11, -11], "own_word", 0, None, ["job_failed"]),
    ],
)
def test_the_evidence_of_a_finish(statuses, stage, windows, finish, alarms):
    """It computes for `windows` after its output has reached `stage`."""
    scene = training(2)
    scene.logs["train"] = JobLog(("train.log",), stage=stage)
    end(scene.run(windows), dict(enumerate(statuses))).run(0)
    assert [(job.running, job.outcome.finish) for job in scene.diagnosis.jobs] == [(False, finish)]
    assert scene.run(1).alarms() == alarms


@pytest.mark.parametrize(
    ("exception", "code", "cause"),
    [
        ("ValueError: no label", "job_failed", "exception"),
        ("torch.OutOfMemoryError: CUDA out of memory.", "job_error", "out_of_memory"),
    ],
)
def test_a_status_does_not_speak_once_the_log_that_told_more_is_forgotten(exception, code, cause):
    scene = Scene(H100, 1).job().load([0], TRAINING).run(3)
    scene.say(*raised(0, exception))
    end(scene.run(0.3), {0: KILL}).run(12)
    assert [(f.code, f.cause) for f in scene.diagnosis.recent] == [(code, cause)]


def test_an_error_that_the_job_outlived_does_not_hide_its_death():
    scene = Scene(H100, 2).job().load([0, 1], TRAINING).run(3)
    scene.say(fault("nccl_error"))
    end(scene.run(3), {0: KILL, 1: KILL}).run(1)
    assert scene.finding("job_failed").cause == "killed"


SEGFAULT = "[ 812.2] python3[1000]: segfault at 0 ip 00007f5c sp 00007ffc error 4 in libc.so.6\n"
HUNG_TASK = "[ 812.2] INFO: task python3:1000 blocked for more than 120 seconds.\n"


@pytest.mark.parametrize("log", [True, False])
@pytest.mark.parametrize(
    ("kernel", "status", "cause"),
    [(SEGFAULT, -11, "crash"), (SEGFAULT, None, "crash"), (HUNG_TASK, KILL, "killed")],
)
def test_a_kernels_line_about_a_process_never_hides_its_death(kernel, status, cause, log):
    scene = Scene(H100, 1).job(log=log).load([0], TRAINING).run(3)
    scene.events += (events := parse(kernel))
    assert [event.pid for event in events] == [1000]
    assert end(scene, {0: status}).run(2).finding("job_failed").cause == cause
