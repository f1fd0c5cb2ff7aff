"""What each kind of card gives, through the real pynvml over the stand-in library."""

from dataclasses import replace

import pytest
from pytest import approx

from gpuwhy.model.gpus import THROTTLE_REASONS, Driver, GpuProcess, Peer, Reading
from tests.nvml.poller import SLOW_S
from tests.rig.node import A100, H100, NODE, POWER_CAPPED, RTX4090, TRAINING, V100


def test_an_h100_in_base_units(rig):
    node, poller = rig(H100, 2)
    node.load([1], replace(POWER_CAPPED, nvlink=0))
    node.set(1, mem_used=5 << 30, pid0=4242, gpm20=10, gpm21=20, field3=7, field143=2, field144=1)
    first, second = poller.run(2)
    assert second.driver == Driver("ok", "580.178.04", "12.0")
    gpu = second.gpus[1]
    assert gpu.reading == Reading(
        utilization=1.0,
        memory_utilization=0.31,
        sm_active=0.96,
        tensor_active=0.12,
        dram_active=approx(0.2418),
        graphics_active=1.0,
        power_watts=696.5,
        power_limit_watts=700,
        sm_clock_hertz=1326e6,
        memory_clock_hertz=2619e6,
        core_celsius=66,
        memory_celsius=68,
        memory_used_bytes=5 << 30,
        pstate=0,
        throttle_reasons=frozenset({"sw_power_cap"}),
        pcie_receive_rate=20 << 20,
        pcie_transmit_rate=10 << 20,
        nvlink_receive_rate=0,
        nvlink_transmit_rate=0,
    )
    assert gpu.processes == (GpuProcess(4242, 5 << 30),)
    card, health = gpu.card, first.gpus[1].health
    assert (card.index, card.uuid, card.pci_bus_id) == (1, node.uuid(1), "0000:2a:00.0")
    assert (card.architecture, card.geforce, card.virtual) == ("hopper", False, False)
    assert card.peers == (Peer(0, p2p=True, nvlink=True, path="NODE"),)
    assert (health.fabric, health.margin_celsius, health.fan_ratio) == ("ready", 21, None)
    assert (health.ecc_corrected_volatile, health.ecc_uncorrected_volatile) == (7, 0)
    assert (health.remapped_rows_uncorrectable, health.remap_pending) == (2, True)
    assert health.memory_reserved_bytes == 480 << 20
    assert not poller.last.problem and not poller.last.unchecked


def test_a_geforce_omits_what_it_lacks(rig):
    node, poller = rig(RTX4090, 2)
    node.set(0, field82=0)
    devices = poller.run(2)[-1]
    gpu = devices.gpus[0]
    assert gpu.card.geforce and gpu.card.peers == (Peer(1, p2p=False, path="NODE"),)
    assert (gpu.reading.core_celsius, gpu.health.fan_ratio) == (36, 0.4)
    assert gpu.reading.memory_celsius is gpu.reading.sm_active is None
    assert gpu.reading.nvlink_receive_rate is gpu.health.ecc_corrected_volatile is None
    assert gpu.health.links == () and not devices.counters[node.uuid(0)].nvlink_receive_bytes


def test_an_old_driver_is_read_under_the_old_names(rig):
    node, poller = rig(V100, 1)
    node.load([0], replace(TRAINING, reasons=0x20))
    node.set(0, field29=3, field30=1, field31=1)
    gpu = poller.poll().gpus[0]
    assert (gpu.reading.core_celsius, gpu.reading.throttle_reasons) == (64, {"sw_thermal"})
    assert (gpu.health.retired_pages_single_bit, gpu.health.retired_pages_double_bit) == (3, 1)
    assert gpu.health.retirement_pending is True
    assert gpu.health.fabric is gpu.health.remap_failed is None


def test_mig_mode_leaves_the_rest_readable(rig):
    node, poller = rig(A100, 1)
    refused = ["util", "field91", "field142", "field143", "field144", "field145"]
    refused += [f"field165.{link}" for link in range(12)]
    node.set(0, mig=1, **dict.fromkeys(refused))
    gpu = poller.poll().gpus[0]
    assert gpu.card.mig and not gpu.lost and gpu.health.links == ()
    assert gpu.reading.utilization is gpu.health.remap_pending is None
    assert gpu.reading.power_watts == 40
    node.set(0, mig=0, util=50, field91=12, **{f"field165.{link}": 1 for link in range(12)})
    gpu = poller.settle().gpus[0]
    assert not gpu.card.mig and gpu.reading.utilization == 0.5 and len(gpu.health.links) == 12


def test_thresholds_are_worked_out_from_offsets(rig):
    node, poller = rig(H100, 1)
    node.set(0, **{f"threshold{kind}": None for kind in range(4)})
    node.set(0, temp0=41, margin=46, field193=-8, field194=-2, field196=0)
    thresholds = poller.poll().gpus[0].card.thresholds_celsius
    assert thresholds == {"shutdown": 95, "slowdown": 89, "core_max": 87}


def test_a_reading_may_stop_and_start(rig):
    node, poller = rig(H100, 1)
    node.set(0, field4=None)
    poller.poll()
    node.set(0, power_mw=None, field82=None, gpm2=None, field3=None, field4=2, fan=55)
    gpu = poller.settle().gpus[0]
    assert gpu.reading.power_watts is gpu.reading.memory_celsius is gpu.reading.sm_active is None
    assert (gpu.health.ecc_corrected_volatile, gpu.health.ecc_uncorrected_volatile) == (None, 2)
    assert gpu.health.fan_ratio == 0.55 and not gpu.lost
    node.set(0, power_mw=1000, field82=50, gpm2=25, field3=1)
    gpu = poller.run(SLOW_S)[-1].gpus[0]
    reading = gpu.reading
    assert (reading.power_watts, reading.memory_celsius, reading.sm_active) == (1, 50, 0.25)
    assert gpu.health.ecc_corrected_volatile == 1


@pytest.mark.parametrize("long_entries", [0, 1])
def test_processes_in_either_layout_and_any_number(rig, long_entries):
    node, poller = rig(H100, 1)
    assert poller.poll().gpus[0].processes == ()
    node.set(0, long_processes=long_entries, mem_used=-1, **{f"pid{n}": 9 + n for n in range(200)})
    assert poller.poll().gpus[0].processes == tuple(GpuProcess(9 + n, None) for n in range(200))


def test_mps_clients_are_listed_once(rig):
    node, poller = rig(H100, 1)
    node.set(0, pid0=10, pid1=11, mps_pid0=11, mps_pid1=12)
    assert [process.pid for process in poller.run(2)[-1].gpus[0].processes] == [10, 11, 12]


def test_memory_follows_the_processes_at_once(rig):
    node, poller = rig(H100, 1)
    poller.poll()
    node.set(0, pid0=10, mem_used=3 << 30)
    assert poller.poll().gpus[0].reading.memory_used_bytes == 3 << 30


def test_fabric_states(rig):
    node, poller = rig(H100, 4)
    for gpu, (state, status) in enumerate([(0, 0), (1, 0), (2, 0), (3, 999)]):
        node.set(gpu, fabric_state=state, fabric_status=status)
    fabrics = [gpu.health.fabric for gpu in poller.poll().gpus]
    assert fabrics == [None, "not_started", "in_progress", "failed"]


def test_the_fabrics_health_mask(rig):
    masks = {
        0: (),
        0b0001_10_10_10_10: (),
        0b0001_10_01_10_01: ("degraded_bandwidth", "unhealthy_route"),
        0b0100_10_10_10_10: ("no_partition",),
        0b01_01_0001_10_10_10_10: (),
        0b01_10_0100_10_10_10_10: ("no_partition",),
        0b00_10_0001_10_10_10_10: ("no_partition",),
        0b10_01_0001_10_10_10_10: ("fabric_manager_disconnected",),
    }
    node, poller = rig(H100, 8)
    for gpu, mask in enumerate(masks):
        node.set(gpu, fabric_health=mask)
    assert [gpu.health.fabric_faults for gpu in poller.poll().gpus] == list(masks.values())


@pytest.mark.parametrize("unversioned", [0, 1])
def test_the_flags_that_condemn_a_gpus_memory(rig, unversioned):
    node, poller = rig(H100, 4)
    for gpu, flag in enumerate([None, 0, 1, 1]):
        node.set(gpu, sram_exceeded=flag, unrepairable=flag, unversioned_flag=unversioned)
    node.set(3, sram_error=4)
    healths = [gpu.health for gpu in poller.poll().gpus]
    assert [health.sram_threshold_exceeded for health in healths] == [None, False, True, None]
    assert [health.unrepairable_memory for health in healths] == [None, False, True, True]
    assert [one.subject for one in poller.last.unchecked] == ["SRAM error threshold of GPU 3"]
    node.set(1, unrepairable=1)
    assert poller.settle().gpus[1].health.unrepairable_memory


def test_the_recovery_action_and_the_energy_that_a_reset_zeroes(rig):
    node, poller = rig(H100, 4)
    for gpu, action in enumerate([None, 0, 4, 99]):
        node.set(gpu, field230=action, field83=7000, persistence=gpu % 2)
    healths = [gpu.health for gpu in poller.poll().gpus]
    assert [health.recovery for health in healths] == [None, "none", "drain_and_reset", "other"]
    assert [health.joules_since_reset for health in healths] == [None, 4, None, 4]


def test_throttle_seconds_come_from_the_driver_or_from_polls(rig):
    node, poller = rig(A100, 1)
    node.set(0, reasons=0x4 | 0x8 | 0x20 | 1 << 40, field74=90e9)
    devices = poller.run(6)[-1]
    assert devices.gpus[0].reading.throttle_reasons == {"sw_power_cap", "hw_slowdown", "sw_thermal"}
    expected = dict.fromkeys(THROTTLE_REASONS[:9], 0)
    expected.update(sw_power_cap=90, hw_slowdown=5, sw_thermal=5)
    assert devices.counters[node.uuid(0)].throttle_seconds == expected


def test_a_throttle_counter_steps_back_only_when_the_drivers_does(rig):
    node, poller = rig(A100, 1)
    seconds = []
    for nanoseconds in (90e9, None, None, 91e9, 99e9, 1e9):
        node.set(0, reasons=0x4, field74=nanoseconds)
        seconds.append(poller.poll(2).counters[node.uuid(0)].throttle_seconds["sw_power_cap"])
    assert seconds == [90, 90, 92, 94, 99, 1]


@pytest.mark.parametrize(
    ("driver", "seconds"), [("570.86.15", 2), ("575.51.03", 1), ("580.65.06", 1), ("580.82.07", 2)]
)
def test_renumbered_counters_follow_the_driver_version(rig, driver, seconds):
    node, poller = rig(H100, 1)
    node.set(NODE, driver=driver)
    node.set(0, field252=1e9, field270=2e9)
    assert poller.poll().counters[node.uuid(0)].throttle_seconds["hw_thermal"] == seconds


def test_thermal_share_sees_throttling_between_polls(rig):
    node, poller = rig(H100, 1)
    node.set(0, field75=100e9)
    assert poller.poll().gpus[0].health.thermal_share is None
    node.set(0, field75=106e9, field270=6e9)
    devices = poller.poll(SLOW_S)
    assert devices.gpus[0].health.thermal_share == approx(0.4)
    assert devices.counters[node.uuid(0)].throttle_seconds["hw_thermal"] == 6
    for reset_or_jump in (0, 9000e9):
        node.set(0, field75=reset_or_jump)
        assert not poller.poll(SLOW_S).gpus[0].health.thermal_share


def test_energy_is_the_drivers_counter_carried_forward(rig):
    node, poller = rig(H100, 1)
    node.set(0, field83=5e6, power_mw=100e3)
    joules = [devices.counters[node.uuid(0)].energy_joules for devices in poller.run(3)]
    assert joules == [5000, 5100, 5200]
    node.set(0, field83=9e9, power_mw=0)
    assert poller.settle().counters[node.uuid(0)].energy_joules == 9e6
