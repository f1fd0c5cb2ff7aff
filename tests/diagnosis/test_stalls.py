from dataclasses import replace

import pytest

from gpuwhy.diagnosis.history.duplicates import merge_duplicates
from gpuwhy.diagnosis.postmortem import diagnose_events
from gpuwhy.model.events import Event
from tests.diagnosis.scene import NODES, Scene, fault, horovod, node_id, notice, timeout, words
from tests.rig.cards import H100, SPINNING, TRAINING, V100, WAITING


def stalled(card=V100, count=8, **job):
    scene = Scene(card, count).job(**job)
    return scene.load(scene.all, TRAINING).run(3).load(scene.all, WAITING).run(2)


def warn_for(scene, windows, *ranks):
    for _ in range(windows // 2):
        scene.say(horovod(*ranks))
        scene.run(2)
    return scene.finding("collective_stall")


@pytest.mark.parametrize(("card", "count"), NODES, ids=node_id)
def test_a_missing_rank_pages_with_its_gpu_until_the_job_resumes(card, count):
    scene = stalled(card, count, gpus=range(count)[::-1])
    scene.say(horovod(1))
    finding = scene.raises_only("collective_stall", 0)
    assert (finding.severity, finding.ranks, finding.gpus) == ("critical", [1], [count - 2])
    assert (finding.missing_ranks, finding.suspect_ranks) == ((1,), ())
    assert "probably" not in finding.summary
    scene.load(scene.all, TRAINING).clears(2)


def test_a_stall_lasts_while_warnings_repeat_and_then_expires():
    scene = stalled()
    warn_for(scene, 12, 3)
    assert (len(scene.raised), scene.diagnosis.totals.stall_warnings) == (1, {"horovod": 6})
    scene.clears(4)


def test_rank_zero_evaluating_is_a_warning_that_counts_its_cost():
    scene = stalled()
    for _ in range(3):
        scene.load(scene.all, WAITING).load([0], TRAINING, nvlink=0).run(2)
        finding = warn_for(scene, 6, 0)
        assert scene.alarms() == ["collective_stall"]
        scene.load(scene.all, TRAINING).clears(6)
    assert {raised.severity for raised in scene.raised} == {"warning"}
    assert "evaluation" in finding.summary and "number 3" in finding.summary
    assert "GPU-minutes" in words(finding)


def test_a_working_rank_pages_after_twenty_windows():
    scene = stalled()
    scene.rank(2, cpu_cores=1.0)
    scene.run(2)
    assert warn_for(scene, 18, 2).severity == "warning"
    finding = warn_for(scene, 4, 2)
    assert (finding.severity, finding.cause) == ("critical", "rank_overdue")


def test_ending_a_job_during_its_evaluation_pages_nobody():
    scene = stalled().load([0], TRAINING, nvlink=0).run(2)
    warn_for(scene, 2, 0)
    scene.jobs.clear()
    scene.load(scene.all, WAITING).clears(6)


def test_a_later_warning_replaces_the_missing_ranks():
    scene = stalled()
    warn_for(scene, 2, 1, 2)
    assert warn_for(scene, 2, 5).ranks == [5]


def test_a_rank_on_another_node_has_no_gpu_here():
    finding = warn_for(stalled(world_size=32), 2, 19)
    assert (finding.ranks, finding.gpus, finding.cause) == ([19], [], "remote_rank")


def test_a_retried_start_up_wait_is_a_warning_at_first():
    scene = Scene(H100, 2).job().run(1)
    for number in range(66):
        wait = Event("stall", "pytorch", "store_barrier", str(number), repeat_seconds=10)
        scene.say(replace(wait, startup=True))
        scene.run(1 / 3)
    assert [finding.severity for finding in scene.raised] == ["warning", "critical"]


def test_a_fatal_timeout_outlives_its_job_by_ten_windows_and_counts_once():
    scene = stalled(count=4)
    scene.say(timeout(0), timeout(1), timeout(3), timeout(0))
    scene.jobs.clear()
    finding = scene.raises_only("collective_stall", 9.5)
    assert (finding.suspect_ranks, finding.missing_ranks, finding.gpus) == ((2,), (), [2])
    assert scene.diagnosis.totals.stall_warnings == {"pytorch": 1}
    assert [status.running for status in scene.diagnosis.jobs] == [False]
    scene.clears(1)
    assert scene.diagnosis.jobs == ()


@pytest.mark.parametrize(
    ("job", "fields"),
    [({"world_size": 8}, {}), ({}, {"subgroup": True}), ({}, {"reporters_hidden": True})],
)
def test_silence_is_no_evidence_unless_every_rank_is_in_view(job, fields):
    scene = stalled(count=4, **job)
    scene.say(*(timeout(rank, **fields) for rank in (0, 1, 3)))
    assert scene.raises_only("collective_stall", 1).ranks == []


@pytest.mark.parametrize("world", [16, 128, 1024])
@pytest.mark.parametrize(("silent", "named"), [({5}, [13]), ({4, 5}, [])])
def test_the_one_silent_rank_of_this_node_is_named_in_a_larger_job(world, silent, named):
    scene = stalled(count=8, world_size=world, first_rank=8)
    events = [timeout(8 + local) for local in range(8) if local not in silent]
    scene.say(*events)
    assert scene.raises_only("collective_stall", 1).ranks == named
    assert diagnose_events(events)[0].ranks == named


def test_the_first_fault_is_the_cause_of_the_timeouts():
    scene = stalled(count=4).load(range(4), SPINNING)
    scene.say(fault("out_of_memory", 2), timeout(0))
    finding = scene.run(1).finding("collective_stall")
    assert (finding.cause, finding.ranks) == ("earlier_fault", [2])


@pytest.mark.parametrize(("has_log", "job_id"), [(False, "train"), (True, "")])
def test_a_configured_log_is_a_jobs_only_if_it_can_be_nobody_elses(has_log, job_id):
    scene = stalled(log=has_log)
    scene.events.append(horovod(4, file="/logs/a.log"))
    assert scene.raises_only("collective_stall", 1).job_id == job_id


def test_nccls_log_gives_ranks_where_the_launcher_does_not():
    scene = Scene(H100, 2).job()
    job = scene.jobs["train"]
    scene.jobs["train"] = replace(job, workers=tuple(replace(w, rank=None) for w in job.workers))
    scene.say(*(notice("rank_identity", 1 - n, pid=1000 + n, world_size=2) for n in (0, 1)))
    scene.say(notice("rank_identity", 0, pid=1000, world_size=1))
    scene.run(1).say(horovod(1))
    assert scene.raises_only("collective_stall", 1).gpus == [0]


@pytest.mark.parametrize(
    ("code", "ranks"), [("out_of_memory", [1]), ("cuda_error", [1]), ("network_error", [])]
)
def test_a_fault_is_a_ticket_for_ten_windows(code, ranks):
    scene = stalled(count=2)
    scene.say(fault("peer_closed", 0), fault(code, 1))
    scene.jobs.clear()
    finding = scene.raises_only("job_error", 9.5)
    assert (finding.severity, finding.cause, finding.ranks) == ("warning", code, ranks)
    scene.clears(1)


def test_the_teardown_after_a_timeout_is_no_fault():
    scene = stalled(count=2)
    scene.say(timeout(0), fault("peer_closed", 1))
    scene.raises_only("collective_stall", 1)


def test_a_post_mortem_puts_the_first_fault_first():
    findings = diagnose_events([fault("network_error", 4), timeout(0)])
    assert [finding.code for finding in findings] == ["job_error", "collective_stall"]


@pytest.mark.parametrize(
    ("events", "ranks"),
    [
        ([timeout(1)], []),
        ([timeout(0), timeout(2)], [1]),
        ([timeout(0, file="0.log"), timeout(2, file="2.log")], []),
        ([notice("rank_identity", 0, world_size=16), timeout(0), timeout(2)], []),
        ([timeout(0), notice("rank_exit", 1, exit_code=-15)], [1]),
        ([timeout(0), notice("rank_exit", 5, exit_code=-9, detail="root_cause")], [5]),
    ],
)
def test_a_post_mortem_suspects_only_what_the_logs_support(events, ranks):
    assert diagnose_events(events)[0].ranks == ranks


def test_a_warning_in_two_of_a_jobs_files_counts_once():
    scene = stalled()
    for second in ("01", "02"):
        scene.say(*(horovod(3, timestamp=f"10:00:{second}", file=file) for file in "ab"))
    assert scene.run(1).diagnosis.totals.stall_warnings == {"horovod": 2}


def test_echoes_merge():
    (event,) = merge_duplicates([timeout(3), timeout(0), timeout(3)])
    assert event.reporting_ranks == (0, 3)


def test_a_rank_that_works_on_and_off_does_not_page_again_and_again():
    scene = stalled()
    for turn in range(150):
        if turn % 30 == 0:
            scene.say(horovod(2))
        scene.rank(2, cpu_cores=float(turn % 7 < 2))
        scene.run(0)
    assert [finding.severity for finding in scene.raised] == ["critical"]


def test_a_rank_that_cannot_be_observed_is_not_called_idle():
    scene = Scene(H100, 2).job()
    scene.read(scene.all, utilization=None)
    scene.say(horovod(1))
    assert "cannot be read" in words(scene.raises_only("collective_stall", 1))


def test_several_suspects_are_plural():
    (finding,) = diagnose_events([horovod(ready_ranks=(0, 1), world_size=4)])
    assert "ranks 2, 3 are not among" in words(finding)
