"""A blocked driver and dead NVLinks join the hardware fault behind them."""

import pytest

from gpuwhy.model.gpus import Driver
from tests.diagnosis.scene import words
from tests.diagnosis.test_faults import clear, log, node, only, pages
from tests.rig.cards import H100, V100

BLOCKED = Driver("unresponsive", problem="NVML: blocked")


@pytest.mark.parametrize("xid_first", [True, False])
def test_xid_119_and_the_driver_that_it_blocks_are_one_page(xid_first):
    scene = node().job().run(1)
    steps = [lambda: log(scene, 119, 2), lambda: setattr(scene, "driver", BLOCKED)]
    for step in steps if xid_first else reversed(steps):
        step()
        scene.run(4)
    finding, (page,) = only(scene), pages(scene)
    assert (finding.id, finding.code, finding.gpus) == (page.id, page.code, [2])
    assert all(said in words(finding) for said in ("Xid 119", "NVML: blocked", "reboot"))
    assert only(scene.restart().run(4)).id == page.id
    scene.driver = Driver("ok")
    assert only(scene.run(4)).cause == "xid_reset"


def test_a_blocked_driver_can_not_be_cleared_and_is_no_echo_of_old_memory_errors():
    scene = node()
    scene.driver = BLOCKED
    assert "gpuwhy clear" not in words(only(scene.run(2)))
    assert clear(scene).alarms() == ["driver_unresponsive"]
    scene.driver = Driver("ok")
    scene.health(1, ecc_uncorrected_volatile=1)
    scene.run(4).driver = BLOCKED
    assert scene.run(2).alarms() == ["memory_errors", "driver_unresponsive"]


@pytest.mark.parametrize(
    ("card", "number", "gpu", "alarms"),
    [
        (V100, 79, 3, ["xid_error"]),
        (H100, 74, 1, ["xid_error"]),
        (H100, 79, 3, ["xid_error", "nvlink_down"]),
        (H100, 74, 3, ["xid_error", "nvlink_down"]),
        (H100, 31, 1, ["nvlink_down", "xid_error"]),
    ],
)
def test_a_link_that_is_down_joins_only_a_fault_that_accounts_for_it(card, number, gpu, alarms):
    scene = node(card=card).run(1)
    log(scene, number, gpu)
    scene.link(1, 2, state="down")
    assert scene.run(3).alarms() == alarms
    assert "link 2 went down" in " ".join(map(words, scene.diagnosis.findings))
