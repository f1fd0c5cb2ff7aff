"""One hardware fault is one finding, whichever signs it shows."""

import itertools
import random
from dataclasses import replace

import pytest

from gpuwhy.diagnosis.catalogue import CAUSES
from gpuwhy.diagnosis.postmortem import diagnose_events
from gpuwhy.model.events import Event
from gpuwhy.model.faults import ClearRequest
from tests.diagnosis.scene import Scene, words, xid
from tests.rig.cards import B200, H100, TRAINING, pci_bus_id


def node(count=4, card=H100):
    scene = Scene(card, count)
    for gpu in scene.all:
        scene.health(gpu, recovery="none")
    return scene


def log(scene, number, gpu, **fields):
    scene.events.append(replace(xid(number, gpu), **fields))


def only(scene):
    (finding,) = scene.diagnosis.findings
    return finding


def pages(scene):
    return [finding for finding in scene.raised if finding.severity == "critical"]


def clear(scene):
    finding = only(scene)
    scene.clear_requests = (ClearRequest(finding.id, finding.signs),)
    scene.run(0).clear_requests = ()
    return scene


BAD_ROW = {
    "48": lambda scene: log(scene, 48, 2),
    "63": lambda scene: log(scene, 63, 2),
    "94": lambda scene: log(scene, 94, 2),
    "45": lambda scene: [log(scene, 45, gpu) for gpu in scene.all],
    "154": lambda scene: log(scene, 154, 2, detail="reset"),
    "count": lambda scene: scene.health(2, ecc_uncorrected_volatile=1),
    "remap": lambda scene: scene.health(2, remap_pending=True),
    "action": lambda scene: scene.health(2, recovery="reset"),
}
OFF_THE_BUS = {
    "79": lambda scene: log(scene, 79, 2),
    "words": lambda scene: log(scene, None, 2, code="gpu_off_bus"),
    "119": lambda scene: log(scene, 119, 2),
    "lost": lambda scene: scene.lost.add(2),
    "peers": lambda scene: [log(scene, 74, gpu) for gpu in (0, 1, 3)],
    "154": lambda scene: [log(scene, 154, gpu, detail="reboot") for gpu in scene.all],
    "action": lambda scene: [scene.health(gpu, recovery="reboot") for gpu in (0, 1, 3)],
}


@pytest.mark.parametrize(
    ("signs", "says"), [(BAD_ROW, "Xid 48"), (OFF_THE_BUS, "disappeared")], ids=["row", "bus"]
)
def test_one_fault_is_one_finding_and_one_page_in_any_order(signs, says):
    rng = random.Random(14)
    for _ in range(40):
        scene, order = (
            node().job().load(range(4), TRAINING).run(0.2),
            rng.sample(list(signs), len(signs)),
        )
        for name in order:
            signs[name](scene)
            scene.run(0)
            assert len(scene.diagnosis.findings) <= 1, order
        finding, (page,) = only(scene.run(2)), pages(scene)
        assert (finding.gpus, finding.code, finding.job_id) == ([2], page.code, page.job_id), order
        assert {f.id for f in scene.raised} == {finding.id} and scene.cleared == [], order
        assert says in finding.summary and CAUSES[finding.cause].blame == "node"


def test_the_echoes_are_evidence_and_a_graver_remedy_wins():
    scene = node()
    for sign in BAD_ROW.values():
        sign(scene)
    text = words(only(scene.run(12)))
    assert all(echo in text for echo in ("Xid 63", "Xid 94", "Xid 154", "ECC errors", "remap"))
    assert f"gpuwhy clear {only(scene).id}" in text
    scene.health(2, recovery="reboot")
    assert only(scene.run(1)).cause == "xid_reboot"


def test_faults_of_two_gpus_are_two_findings():
    scene = node().job()
    log(scene, 48, 0), log(scene, 48, 1), log(scene, 79, 3)
    assert sorted(f.gpus for f in scene.run(1).diagnosis.findings) == [[0], [1], [3]]


def test_a_later_fault_is_no_echo_of_an_old_one():
    scene = node().job()
    log(scene, 95, 0)
    log(scene.run(3), 74, 1)
    log(scene.run(3), 31, 2)
    assert [f.gpus for f in scene.run(1).diagnosis.findings] == [[0], [1], [2]]


def test_a_switch_and_the_links_that_it_takes_down():
    scene = node()
    for gpu in scene.all:
        log(scene, 74, gpu)
    scene.run(0).events.append(
        Event("error", "kernel", "sxid", sxid=20034, fatal=True, pci_bus_id="0000:c4:00.0")
    )
    assert "NVSwitch at 0000:c4:00.0" in only(scene.run(1)).summary and len(pages(scene)) == 1


def test_a_jobs_bug_on_every_gpu_is_one_ticket_for_the_job():
    scene = node().job().run(1)
    for number, gpu in itertools.product((13, 31, 43), scene.all):
        log(scene, number, gpu)
    finding = only(scene.run(1))
    assert (finding.severity, finding.job_id, CAUSES[finding.cause].blame) == (
        "warning",
        "train",
        "job",
    )
    scene.clears(10)


def test_a_jobs_bug_stays_apart_from_an_old_pending_remap():
    scene = node().job()
    scene.health(1, remap_pending=True)
    log(scene.run(3), 31, 1)
    assert scene.run(1).alarms() == ["xid_error", "memory_errors"]


@pytest.mark.parametrize(
    ("number", "severity", "blame"),
    [
        (31, "warning", "job"),
        (43, "info", "job"),
        (137, "info", "job"),
        (63, "info", "node"),
        (94, "warning", "node"),
        (175, "critical", "node"),
        (8, "warning", "unknown"),
    ],
)
def test_whose_fault_an_xid_is(number, severity, blame):
    (finding,) = diagnose_events([xid(number, 0)])
    assert (finding.severity, CAUSES[finding.cause].blame) == (severity, blame)
    assert "gpuwhy clear" not in words(finding)


def test_in_a_log_its_own_times_tell_an_echo_from_another_fault():
    def at(seconds, number, gpu):
        return replace(xid(number, gpu), timestamp=f"{seconds}.000000")

    assert len(diagnose_events([at(500, 79, 0), at(501, 74, 1)])) == 1
    assert len(diagnose_events([at(500, 79, 0), at(90000, 74, 1)])) == 2


def test_a_disabled_code_swallows_no_other():
    scene = Scene(H100, 2, disable=("xid_error",))
    log(scene, 48, 1)
    scene.health(1, ecc_uncorrected_volatile=1)
    assert scene.run(1).alarms() == ["memory_errors"]


@pytest.mark.parametrize(
    ("action", "cause"),
    [
        ("reset", "reset_required"),
        ("drain_and_reset", "drain_and_reset"),
        ("drain_p2p", "drain_p2p"),
        ("recover_imex", "recover_imex"),
        ("other", "other_recovery"),
    ],
)
def test_the_driver_asks_for_a_recovery_until_it_stops(action, cause):
    scene = node()
    scene.stays_quiet(1)
    scene.health(1, recovery=action)
    finding = scene.raises_only("gpu_needs_reset", 1)
    assert (finding.cause, finding.gpus) == (cause, [1]) and "gpuwhy clear" not in words(finding)
    scene.health(1, recovery="none")
    scene.clears(2)


def test_a_reboot_that_every_gpu_asks_for_is_one_finding():
    scene = node()
    for gpu in scene.all:
        scene.run(0.1).health(gpu, recovery="reboot")
    assert only(scene.run(1)).gpus == [0, 1, 2, 3] and len(pages(scene)) == 1


def on_the_bus(scene, count, last="ours"):
    uses = {pci_bus_id(gpu): "ours" for gpu in range(count)} | {pci_bus_id(count - 1): last}
    scene.host = replace(scene.host, pci_gpus=uses)
    return scene


def test_a_gpu_that_the_driver_lacks_until_it_is_given_away():
    scene = on_the_bus(node(3), 4)
    assert pci_bus_id(3) in scene.raises_only("gpu_missing", 1).summary
    log(scene, 79, 3)
    assert "Xid 79" in words(only(scene.run(1))) and len(pages(scene)) == 1
    on_the_bus(scene, 4, "other_driver").clears(2)


def test_a_card_that_the_driver_has_dropped_is_a_warning():
    scene = on_the_bus(node(3), 4, "dropped")
    finding = scene.raises_only("gpu_missing", 1)
    assert (finding.severity, finding.cause) == ("warning", "card_too_old")
    on_the_bus(scene, 4, "other_driver").clears(2)


@pytest.mark.parametrize(("count", "last"), [(3, "ours"), (4, "other_driver"), (4, "hidden")])
def test_no_gpu_is_missing(count, last):
    on_the_bus(node(3), count, last).stays_quiet(2)


def test_a_lost_gpu_that_a_restart_finds_missing_is_the_same_finding():
    scene = on_the_bus(node(), 4)
    scene.lost.add(3)
    first = only(scene.run(1))
    scene.all = range(3)
    assert (only(scene.restart().run(4)).id, only(scene).code) == (first.id, "gpu_lost")
    clear(scene).restart().stays_quiet(2)


@pytest.mark.parametrize(
    ("number", "action", "severity"),
    [
        (149, None, "critical"),
        (149, "reset", "critical"),
        (149, "none", "warning"),
        (150, "none", "critical"),
        (147, None, "warning"),
        (145, "none", "info"),
        (145, None, "warning"),
        (145, "reset", "critical"),
    ],
)
def test_an_nvlink_xid_without_its_line(number, action, severity):
    scene = node(card=B200)
    scene.health(1, recovery=action)
    scene.events.append(xid(number, 1, "nvml"))
    assert only(scene.run(1)).severity == severity


def test_an_nvlink_xid_waits_for_the_line_that_calls_it_harmless():
    scene = Scene(B200, 2)
    scene.events.append(xid(145, 1, "nvml"))
    log(scene.run(0), 145, 1)
    assert scene.run(2).alarms() == ["xid_error"] and pages(scene) == []
