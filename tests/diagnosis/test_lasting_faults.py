"""A hardware fault lasts until it is mended or cleared."""

import pytest

from gpuwhy.model.gpus import Driver
from tests.diagnosis.test_faults import OFF_THE_BUS, clear, log, node, only


def test_it_lasts_through_restarts_a_release_and_its_jobs_end():
    scene = node().job().run(1)
    log(scene, 95, 2)
    first = only(scene.run(1))
    scene.jobs.clear()
    for state in ("ok", "released", "ok"):
        scene.driver = Driver(state)
        finding = only(scene.restart().run(12))
        assert (finding.id, finding.job_id, finding.ranks) == (first.id, "train", [2])
        assert (scene.raised, scene.cleared) == ([], [])


@pytest.mark.parametrize("restarted", [False, True])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"recovery": "reset"}, {"recovery": "none"}),
        ({"ecc_uncorrected_volatile": 2}, {"ecc_uncorrected_volatile": 0}),
        ({"ecc_corrected_volatile": 9}, {"ecc_corrected_volatile": 0}),
        ({"remap_pending": True}, {"remap_pending": False}),
        ({"joules_since_reset": 4_000_000}, {"joules_since_reset": 900}),
    ],
)
def test_a_reset_ends_it_without_another_page(before, after, restarted):
    scene = node()
    log(scene, 95, 2)
    scene.health(2, **before)
    scene.run(1).driver = Driver("released")
    scene.run(2).health(2, **after)
    scene.driver = Driver("ok")
    (scene.restart() if restarted else scene).clears(2)
    log(scene, 95, 2)
    assert scene.run(1).alarms() == ["xid_error"]


def test_a_fault_that_comes_after_the_reset_is_not_ended_by_it():
    scene = node()
    log(scene, 95, 2)
    scene.health(2, recovery="reset")
    scene.run(1).driver = Driver("released")
    log(scene.run(3), 143, 2)
    scene.run(1).health(2, recovery="none")
    scene.driver = Driver("ok")
    assert "Xid 143" in only(scene.run(4)).summary


def test_a_failed_remap_outlasts_the_reset_with_its_own_remedy():
    scene = node()
    log(scene, 64, 2)
    scene.health(2, remap_failed=True, recovery="reset")
    scene.run(1).health(2, recovery="none")
    assert only(scene.run(4)).cause == "remap_failed"


def test_a_gpu_that_answers_again_ends_its_xid_79_and_its_peers_echoes():
    scene = node()
    for name in ("79", "lost", "peers"):
        OFF_THE_BUS[name](scene)
    assert only(scene.run(1)).code == "gpu_lost"
    scene.lost.clear()
    scene.clears()


def test_what_is_cleared_stays_so_through_a_restart_but_a_new_fault_is_raised():
    scene = node()
    log(scene, 48, 2)
    scene.health(2, ecc_uncorrected_volatile=1, remap_failed=True)
    first = only(scene.run(1))
    assert clear(scene).alarms() == []
    scene.run(2).restart().stays_quiet(12)
    scene.health(2, ecc_uncorrected_volatile=2)
    assert only(scene.run(1)).id != first.id
    log(clear(scene), 48, 2)
    assert scene.run(0).alarms() == ["xid_error"]


@pytest.mark.parametrize("flag", ["unrepairable_memory", "sram_threshold_exceeded"])
def test_a_card_that_the_driver_condemns_can_not_be_cleared(flag):
    scene = node()
    scene.health(2, **{flag: True})
    assert clear(scene.run(1)).run(1).alarms() == ["memory_errors"]


def test_the_same_count_after_a_reset_is_a_new_fault():
    scene = node()
    scene.health(2, ecc_uncorrected_volatile=1)
    clear(scene.run(1)).health(2, ecc_uncorrected_volatile=0)
    scene.run(1).health(2, ecc_uncorrected_volatile=1)
    assert scene.run(1).alarms() == ["memory_errors"]


def test_clearing_does_not_silence_the_driver():
    scene = node()
    log(scene, 95, 2)
    scene.health(2, recovery="reset")
    assert clear(scene.run(1)).alarms() == ["gpu_needs_reset"]


@pytest.mark.parametrize(
    ("lines", "action", "alarms"),
    [
        ([(95, "")], "none", 1),
        ([(31, ""), (94, "")], "none", 0),
        ([(95, ""), (154, "reset")], "reset", 1),
        ([(95, ""), (154, "reset")], None, 1),
        ([(95, ""), (154, "reset")], "none", 0),
        ([(95, ""), (154, "reset"), (154, "none")], None, 0),
        ([(95, ""), (154, "reset"), (119, "")], "none", 1),
    ],
)
def test_at_a_first_start_what_was_never_mended_counts(lines, action, alarms):
    scene = node()
    scene.health(2, recovery=action)
    scene.driver = Driver("starting")
    for number, detail in lines:
        log(scene, number, 2, detail=detail, past=True)
    scene.run(1).driver = Driver("ok")
    assert len(scene.run(12).alarms()) == len(scene.raised) == alarms
    assert scene.diagnosis.totals.xids == {}
