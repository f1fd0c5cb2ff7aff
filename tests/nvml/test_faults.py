"""A driver that is missing, changes or fails, and GPUs that come and go."""

import random

import pytest

from gpuwhy.model.events import Event
from tests.nvml.poller import SLOW_S
from tests.rig.cards import hardware_keys, load_keys
from tests.rig.node import A6000, H100, IDLE, NODE, Node

IDENTIFYING = {"uuid", "bus", "power_mw"}


def marked(rig, count):
    """A node whose GPU n draws 100 + n watts."""
    node, poller = rig(H100, count)
    for gpu in range(count):
        node.set(gpu, power_mw=(100 + gpu) * 1000)
    return node, poller


def watts(devices):
    return {gpu.card.index: gpu.reading and gpu.reading.power_watts for gpu in devices.gpus}


def test_no_library_until_one_is_installed(cleanup, watch):
    node = cleanup.enter_context(Node(H100, 1))
    node.install_library(0)
    (node.dir / "lib/libnvidia-ml.so.1").unlink()
    poller = watch(node)
    driver = poller.poll().driver
    if driver.state == "ok" or "error 12" not in driver.problem:
        pytest.skip("this machine has a real NVML library")
    assert "no NVIDIA driver is installed" in poller.last.problem and not driver.library_replaced
    node.install_library(0)
    assert poller.poll(SLOW_S).driver.state == "ok"


def test_a_driver_that_loads_late_is_retried_ever_less_often(rig):
    node, poller = rig(H100, 2)
    node.set(NODE, init_error=9)
    devices = poller.poll()
    assert (devices.driver.state, devices.gpus) == ("unavailable", ())
    assert "kernel module is not loaded" in devices.driver.problem
    one_try = poller.ask("count", "cost_us")
    poller.run_unseen(120)
    assert 8 <= poller.ask("count", "cost_us") / one_try <= 12
    node.set(NODE, init_error=0)
    assert len(poller.run(SLOW_S)[-1].gpus) == 2 and not poller.last.problem


def test_a_driver_with_no_gpu_is_unavailable(rig):
    node, poller = rig(H100, 1)
    node.leave_out(0)
    assert "no GPU" in poller.poll().driver.problem
    assert poller.ask("count", "held") == 0


@pytest.mark.parametrize("error", [15, 16, 999])
def test_a_lost_gpu_stays_listed_and_comes_back(rig, error):
    node, poller = marked(rig, 3)
    poller.poll()
    node.set(1, error=error)
    for devices in poller.run(4 * SLOW_S):
        assert watts(devices) == {0: 100, 1: None, 2: 102}
        lost = devices.gpus[1]
        assert (lost.lost, lost.reset_required) == (error != 16, error == 16)
        assert lost.card.uuid == node.uuid(1) and lost.health is None
        assert node.uuid(1) not in devices.counters and devices.driver.state == "ok"
    node.set(1, error=0)
    devices = poller.poll(8 * SLOW_S)
    assert watts(devices) == {0: 100, 1: 101, 2: 102} and not devices.gpus[1].lost
    assert [peer.gpu for peer in devices.gpus[0].card.peers] == [1, 2]


def test_a_brief_loss_ends_at_the_next_poll(rig):
    node, poller = marked(rig, 1)
    poller.poll()
    node.set(0, error=15)
    assert poller.poll().gpus[0].lost
    node.set(0, error=0)
    assert all(watts(devices) == {0: 100} for devices in poller.run(2 * SLOW_S))


def test_a_gpu_that_was_lost_before_the_start_is_listed(rig):
    node, poller = marked(rig, 3)
    node.set(1, error=15)
    devices = poller.poll()
    assert watts(devices) == {0: 100, 1: None, 2: 102}
    assert devices.gpus[1].lost and devices.gpus[1].card.uuid == "unidentified-1"
    node.set(1, error=0)
    assert [gpu.card.uuid for gpu in poller.settle().gpus] == [node.uuid(n) for n in range(3)]


def test_a_forbidden_gpu_is_unchecked_not_lost(rig):
    node, poller = marked(rig, 2)
    node.set(0, error=4)
    assert watts(poller.poll()) == {1: 101}
    assert [unchecked.subject for unchecked in poller.last.unchecked] == ["GPU 0"]


def test_indexes_hold_while_a_gpu_is_gone_from_the_count(rig):
    node, poller = marked(rig, 4)
    poller.poll()
    node.leave_out(1)
    for devices in poller.run(2 * SLOW_S):
        assert watts(devices) == {0: 100, 1: None, 2: 102, 3: 103}
        assert [gpu.card.uuid for gpu in devices.gpus] == [node.uuid(n) for n in range(4)]
    assert "go by the UUID" in poller.last.unchecked[0].reason
    node.set(3, xid=63, xid_serial=1)
    poller.poll()
    assert [event.pci_bus_id for event in poller.events] == [node.pci_bus_id(3)]
    node.leave_out()
    assert watts(poller.poll()) == {0: 100, 1: 101, 2: 102, 3: 103}
    assert not poller.last.unchecked


def test_a_shift_that_keeps_the_count_is_noticed(rig):
    node, poller = marked(rig, 3)
    node.leave_out(2)
    poller.poll()
    node.leave_out(0)
    devices = poller.poll()
    assert watts(devices) == {0: None, 1: 101, 2: 102}
    assert [gpu.card.uuid for gpu in devices.gpus] == [node.uuid(n) for n in range(3)]


def test_far_ends_are_right_after_a_shift(rig):
    node, poller = rig(A6000, 4)
    poller.poll()
    node.leave_out(0)
    gpu = poller.poll().gpus[2]
    assert {link.remote_gpu for link in gpu.health.links} == {3}
    assert {peer.gpu: peer.nvlink for peer in gpu.card.peers} == {1: False, 3: True}


def test_a_card_swapped_for_another_is_forgotten(rig):
    node, poller = rig(H100, 2)
    poller.poll()
    node.set(1, uuid="GPU-new")
    gpus = poller.poll().gpus
    assert [(gpu.card.uuid, gpu.lost) for gpu in gpus] == [
        (node.uuid(0), False),
        ("GPU-new", False),
    ]


def test_an_upgrade_asks_for_a_fresh_process_once(cleanup, watch):
    node = cleanup.enter_context(Node(H100, 1))
    node.install_library(0)
    old = watch(node)
    old.poll()
    node.install_library(1)
    assert not old.poll().driver.library_replaced, "it still works; a fresh process would not"
    fresh = watch(node)
    driver = fresh.poll().driver
    assert driver.version_mismatch and not driver.library_replaced

    node.set(NODE, module_release=1, driver="590.10")
    devices = old.poll()
    assert devices.driver.state == "unavailable"
    assert devices.driver.version_mismatch and devices.driver.library_replaced
    assert [(gpu.lost, gpu.reading) for gpu in devices.gpus] == [(False, None)]
    assert fresh.poll(SLOW_S).driver.version == "590.10"


def test_a_driver_that_goes_away_is_not_eight_lost_gpus(rig):
    node, poller = rig(H100, 8)
    poller.poll()
    for gpu in range(8):
        node.set(gpu, error=9)
    devices = poller.poll()
    assert devices.driver.state == "unavailable" and not any(gpu.lost for gpu in devices.gpus)
    assert poller.ask("count", "held") == 0


def test_each_xid_is_handed_over_once_even_as_its_gpu_falls(rig):
    node, poller = rig(H100, 3)
    poller.poll()
    node.set(2, xid=79, xid_serial=2, error=15)
    poller.run(2 * SLOW_S)
    assert poller.events == [Event("error", "nvml", "xid", xid=79, pci_bus_id="0000:3a:00.0")] * 2


def test_a_storm_of_xids_is_spread_over_polls(rig):
    node, poller = rig(H100, 1)
    poller.poll()
    node.set(0, xid=13, xid_serial=600)
    poller.poll()
    assert len(poller.events) == 256
    poller.run(2)
    assert len(poller.events) == 600


def test_missing_xid_events_are_said(rig):
    node, poller = rig(H100, 2)
    node.set(1, event_types=0)
    poller.poll()
    assert [unchecked.subject for unchecked in poller.last.unchecked] == ["Xid events of GPU 1"]


def test_close_gives_all_back_and_keeps_our_totals(rig):
    node, poller = rig(H100, 2)
    node.set(0, reasons=0x8)
    before = poller.run(5)[-1].counters[node.uuid(0)]
    node.set(0, xid=48, xid_serial=1)
    assert poller.ask("count", "held") > 0
    poller.ask("close")
    assert poller.ask("count", "held") == 0
    after = poller.poll(600).counters[node.uuid(0)]
    assert after.throttle_seconds["hw_slowdown"] == before.throttle_seconds["hw_slowdown"] == 4
    assert after.pcie_receive_bytes == before.pcie_receive_bytes > 0
    assert [event.xid for event in poller.events] == [48]


@pytest.mark.parametrize("seed", range(2))
def test_no_order_of_faults_raises_or_mixes_gpus_up(rig, seed):
    rng = random.Random(seed)
    node, poller = marked(rig, 4)
    poller.poll()
    keys = sorted({**hardware_keys(H100, 0, 4), **load_keys(H100, IDLE)}.keys() - IDENTIFYING)
    faults = [
        lambda: node.set(rng.randrange(4), error=rng.choice([0] * 8 + [1, 3, 4, 9, 15, 18, 999])),
        lambda: node.set(NODE, init_error=rng.choice([0, 0, 0, 9, 777])),
        lambda: node.leave_out(*rng.sample(range(4), rng.choice([0, 0, 1, 2, 4]))),
        lambda: node.set(
            rng.randrange(4), **dict.fromkeys(rng.sample(keys, 30), rng.choice([None, 0, 1, 2**31]))
        ),
        lambda: poller.ask("close"),
    ]
    for _ in range(150):
        rng.choice(faults)()
        devices = poller.poll(rng.choice([0, 1, 2, SLOW_S]))
        assert [gpu.card.uuid for gpu in devices.gpus] == [node.uuid(n) for n in range(4)]
        assert all(power in (None, 100 + gpu) for gpu, power in watts(devices).items())
    node.set(NODE, init_error=0)
    node.leave_out()
    for gpu in range(4):
        node.set(gpu, error=0)
    for _ in range(3):
        poller.settle()
    assert watts(poller.poll()) == {0: 100, 1: 101, 2: 102, 3: 103}
    poller.ask("close")
    assert poller.ask("count", "held") == 0
