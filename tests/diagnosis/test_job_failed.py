"""A job's death as the agent sees it: its log, and its processes."""

import gzip
from dataclasses import replace

import pytest

from gpuwhy.daemon.recording import encode_recording, read_recording
from gpuwhy.diagnosis.catalogue import CAUSES
from gpuwhy.diagnosis.engine import Engine
from gpuwhy.model.jobs import Exit
from tests.diagnosis.scene import Scene, fault, timeout, words, xid
from tests.log_formats.failures import ANSWERS, failure_case, scanned
from tests.log_formats.support import parse
from tests.rig.cards import H100, IDLE, SPINNING, TRAINING

KILL = "[9.000000] Out of memory: Killed process {} (python) total-vm:9kB\n"


def training(count=4, **job):
    scene = Scene(H100, count).job(**job)
    return scene.load(scene.all, TRAINING).run(3)


def raised(rank, exception="ValueError: sample 4471 has no label", outermost="<module>"):
    lines = (
        "Traceback (most recent call last):",
        f'  File "/home/ada/train.py", line 9, in {outermost}',
        '  File "/home/ada/data.py", line 47, in load',
        exception,
    )
    return parse("".join(f"[rank{rank}]: {line}\n" for line in lines))


def end(scene):
    scene.jobs.clear()
    return scene.load(scene.all, IDLE)


@pytest.mark.parametrize(
    "name", [name for name in ANSWERS if name.startswith(("real_", "slurm_", "ckpt_", "ok_s"))]
)
def test_the_agent_says_what_scan_says(name):
    scene = training(8)
    scene.say(*parse(failure_case(name)))
    end(scene).run(2)
    said = [(f.code, f.cause, f.ranks) for f in scene.raised if f.severity != "info"]
    assert said == [(f["code"], f["cause_code"], f["ranks"]) for f in scanned(failure_case(name))]


def test_victims_that_write_first_raise_nothing_of_their_own():
    scene = training()
    scene.say(fault("peer_closed", 0))
    scene.run(0.1).say(*raised(2))
    finding = end(scene).raises_only("job_failed", 9.5)
    assert (finding.severity, finding.ranks, finding.gpus) == ("warning", [2], [2])
    assert finding.location.place == "data.py:47" and "as a result: " in words(finding)
    assert len(scene.raised) == 1
    scene.clears(1)


def test_a_rank_that_raises_and_cannot_exit_is_a_failure_that_takes_over_the_hang():
    scene = training()
    scene.say(*raised(1))
    scene.load(scene.all, SPINNING).load([1], IDLE)
    finding = scene.raises_only("job_failed", 30)
    assert (finding.severity, finding.ranks, finding.pids) == ("critical", [1], (1001,))
    assert "ValueError" in finding.summary and not scene.cleared
    end(scene).clears(11)


@pytest.mark.parametrize("outermost", ["<module>", "fetch"])
@pytest.mark.parametrize(
    "exception",
    ["OSError: try again", "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate"],
)
def test_a_silent_job_that_computes_on_has_survived(exception, outermost):
    scene = training()
    scene.say(*raised(1, exception, outermost))
    scene.stays_quiet(3)
    end(scene).stays_quiet()


@pytest.mark.parametrize("trains_on", [False, True])
def test_work_on_the_cpu_is_survival_only_with_steps(trains_on):
    scene = training(1).steps(1.0).run(2).steps(1.0 if trains_on else None)
    scene.say(*raised(0))
    scene.load([0], IDLE).rank(0, cpu_cores=0.6)
    scene.run(1.4)
    end(scene).run(2)
    said = [finding.summary for finding in scene.raised if finding.code == "job_failed"]
    assert ["ValueError" in summary for summary in said] == [True] * (not trains_on)


def test_an_idle_server_has_survived():
    scene = training(1, on_demand=True).load([0], IDLE)
    scene.say(*raised(0, "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate", "serve"))
    scene.stays_quiet(3)
    end(scene).stays_quiet()


def test_gpu_memory_stays_a_job_error_and_has_the_line():
    scene = training()
    scene.say(*raised(1, "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate"))
    finding = end(scene).raises_only("job_error")
    assert (finding.ranks, finding.location.place) == ([1], "data.py:47")


def test_the_rank_that_reports_no_lost_peer_left_early():
    scene = training(3)
    scene.say(fault("peer_closed", 0), fault("peer_closed", 2))
    scene.say(*parse("failed (exitcode: 1) local_rank: 0 (pid: 1000) of binary: python\n"))
    finding = end(scene).raises_only("job_failed")
    assert (finding.cause, finding.suspect_ranks) == ("left_early", (1,))


@pytest.mark.parametrize(
    ("kernel", "oom_kills", "cause"),
    [("", 0, "killed"), (KILL.format(77), 0, "host_memory"), ("", 1, "host_memory")],
)
def test_a_kill_is_host_memory_only_with_evidence(kernel, oom_kills, cause):
    scene = training(oom_kills=oom_kills)
    scene.events += parse(kernel)
    scene.say(*parse("failed (exitcode: -9) local_rank: 1 (pid: 1001) of binary: python\n"))
    finding = end(scene).raises_only("job_failed")
    assert (finding.cause, finding.ranks) == (cause, [1])


@pytest.mark.parametrize(("pid", "alarms"), [(1002, ["job_failed"]), (77, [])])
def test_the_kernels_kill_alone_is_a_failure_only_of_the_job_that_it_hit(pid, alarms):
    scene = training(log=False)
    scene.events += parse(KILL.format(pid))
    assert end(scene).run(2).alarms() == alarms
    assert [finding.ranks for finding in scene.raised] == [[2]] * len(alarms)


@pytest.mark.parametrize("number", [48, 79, 94])
def test_a_hardware_fault_that_came_first_is_the_one_finding(number):
    scene = training()
    scene.events.append(xid(number, 2))
    scene.run(0.1).say(
        *raised(2, "RuntimeError: CUDA error: unspecified launch failure"), timeout(0)
    )
    finding = end(scene).raises_only("xid_error", 2)
    assert (finding.severity, CAUSES[finding.cause].blame) == ("critical", "node")
    assert "not your code" in finding.summary and "CUDA" in words(finding)
    scene.run(12)
    assert {finding.code for finding in scene.raised} == {"xid_error"}


def test_an_xid_does_not_excuse_a_bug():
    scene = training()
    scene.events.append(xid(48, 2))
    scene.say(*raised(1))
    assert end(scene).run(2).alarms() == ["xid_error", "job_failed"]


def test_a_restart_of_the_agent_keeps_it():
    scene = training()
    scene.say(*raised(2))
    assert scene.run(0.1).diagnosis.unjudged_events
    finding = end(scene).run(2).finding("job_failed")
    assert scene.restart().run(7).finding("job_failed").id == finding.id
    scene.clears(2)


def test_a_recording_replays_it_without_the_message_or_the_path():
    scene, snapshots = Scene(H100, 4).job(), []
    for time in range(0, 60, 2):
        scene.time = time
        if time == 10:
            scene.say(*raised(2))
            scene.jobs.clear()
        snapshots.append(scene.snapshot())
    recording = encode_recording(snapshots, scene.settings)
    assert not any(word in gzip.decompress(recording) for word in (b"no label", b"/home/ada"))
    engine = Engine(scene.settings)
    (finding,) = [engine.step(one) for one in read_recording(recording).snapshots][-1].findings
    assert finding.summary == "Rank 2 (GPU 2) failed at data.py:47: ValueError"
    assert finding.location == replace(raised(2)[0].location, file="data.py")


@pytest.mark.parametrize(("lives_on", "result"), [(0, "ended"), (0.5, "finished")])
def test_a_finish_long_before_the_last_step_counts_only_if_the_job_outlived_it(lives_on, result):
    scene = training(1)
    scene.logs["train"] = replace(scene.logs["train"], stage="early_word")
    assert end(scene.run(lives_on)).run(1).diagnosis.jobs[0].outcome.result == result


@pytest.mark.parametrize("trials", [1, 2])
def test_an_error_in_a_log_that_trials_share_is_not_said_to_be_one_trials(trials):
    scene = training(1, launcher="pool")
    if trials > 1:
        scene.job(name="other", launcher="pool").logs["other"] = scene.logs["train"]
    scene.run(0).say(*(replace(event, reporting_ranks=()) for event in raised(0)))
    summary = end(scene).run(1).finding("job_failed").summary
    assert summary.startswith("One of its pool's trials" if trials > 1 else "The job")


def sweep():
    scene = Scene(H100, 2).job([0], launcher="pool").job([1], "other", launcher="pool")
    scene.logs["other"] = scene.logs["train"]
    return scene.load(scene.all, TRAINING).run(3)


def exits(scene, **statuses):
    """As the collector tells them: only the first trial answers for its pool's SIGTERM."""
    for name, status in statuses.items():
        job, expected = scene.jobs[name], status == -15 and name != "train"
        ended = Exit(job.workers[0].pid, None, scene.time, status, expected)
        scene.jobs[name] = replace(job, exits=(ended,))
    scene.run(0)


def test_the_first_trial_has_not_failed_of_an_error_that_may_be_anothers():
    scene = sweep()
    scene.say(*(replace(event, reporting_ranks=()) for event in raised(0)))
    exits(scene, train=-15, other=-15)
    found = end(scene).run(1).finding("job_failed")
    assert not found.culprits and "which trial it was is unknown" in words(found)
    assert scene.diagnosis.jobs[0].outcome.result == "ended"


@pytest.mark.parametrize("read_late", [False, True])
def test_an_error_in_a_shared_log_is_of_the_one_trial_that_died(read_late):
    scene = sweep()
    error = [replace(event, reporting_ranks=()) for event in raised(0)]
    scene.say(*error * (not read_late))
    exits(scene.run(0), other=1)
    del scene.jobs["other"]
    scene.say(*error * read_late)
    found = scene.load([1], IDLE).raises_only("job_failed", 3)
    assert found.job_id == "other" and "The job" in found.summary and "ValueError" in found.summary
    assert [one.outcome.result for one in scene.diagnosis.jobs] == ["running", "failed"]
    assert {one.job_id for one in scene.raised} == {"other"}
