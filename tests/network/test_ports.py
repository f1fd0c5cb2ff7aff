"""The collector, on files as Linux's drivers write them."""

import json
import shutil
from random import Random

import pytest

from gpuwhy.collectors.host.ports import MAX_PORTS, PortCollector, stale_ports
from gpuwhy.collectors.protocol import Context
from gpuwhy.model.snapshot import Snapshot
from tests.rig.ports import port, write

SLOW_S = 15


class Watcher:
    def __init__(self, sysfs, exclude=(), position=None):
        self.collector, self.now = PortCollector(str(sysfs), exclude, SLOW_S), 0
        self.position = position

    def read(self, after=SLOW_S):
        self.now += after
        self.last = self.collector.poll(Context(Snapshot(self.now, 0), self.position))
        self.position = json.loads(json.dumps(self.last.position))
        self.unchecked = {each.subject: each.reason for each in self.last.unchecked}
        return {each.device: each for each in self.last.readings["ports"]}


@pytest.fixture
def watcher(tmp_path):
    return Watcher(tmp_path)


def test_a_node_without_ports_has_nothing_to_say_or_keep(watcher):
    assert (watcher.read(), watcher.unchecked, watcher.position) == ({}, {}, None)


def test_traffic_is_counted_in_words_and_read_on_the_slow_tier(tmp_path, watcher):
    port(tmp_path, "mlx5_0", port_xmit_data=1000, port_xmit_wait=99)
    first = watcher.read()["mlx5_0"]
    assert (first.kind, first.gigabits, first.transmit_bytes) == ("InfiniBand", 400, 4000)
    assert first.transmit_rate is None and not any(first.errors.values())
    port(tmp_path, "mlx5_0", port_xmit_data=1000 + 15 * 10**9, port_rcv_data=15)
    assert watcher.read(after=5)["mlx5_0"] is first
    later = watcher.read(after=10)["mlx5_0"]
    assert (later.transmit_rate, later.receive_rate, watcher.unchecked) == (4e9, 4, {})


def test_whatever_a_counter_does_a_rate_is_its_rise_or_unknown(tmp_path, watcher):
    random, before = Random(0), None
    for _ in range(100):
        words = random.choice([0, 2**32 - 1, "N/A (no PMA)", "", "-1", random.getrandbits(62)])
        port(tmp_path, "mlx4_0", port_xmit_data=words if before is not None else (words := 7))
        known = isinstance(words, int) and words != 2**32 - 1
        now = watcher.read()["mlx4_0"]
        assert now.transmit_bytes == (4 * words if known else None)
        rose = known and before is not None and 0 <= before <= words
        assert now.transmit_rate == (round(4 * (words - before) / SLOW_S) if rose else None)
        before = words if known else -1


def test_efa_counts_plain_bytes_and_an_old_driver_lacks_counters(tmp_path, watcher):
    own = {"tx_bytes": 1000, "rx_bytes": 3000, "rx_drops": 2, "lifespan": 12}
    files = {"state": "4: ACTIVE", "link_layer": "Unknown", "rate": "100 Gb/sec (4X EDR)"}
    files |= {f"hw_counters/{name}": value for name, value in own.items()}
    write(tmp_path / "class/infiniband/rdmap16s27/ports/1", files)
    efa = watcher.read()["rdmap16s27"]
    assert (efa.kind, efa.transmit_bytes, efa.receive_bytes) == ("EFA", 1000, 3000)
    assert (efa.errors, watcher.unchecked) == ({"rx_drops": 2}, {})


@pytest.mark.parametrize(
    ("state", "counters", "went_down"),
    [
        ("1: DOWN", {}, False),
        ("1: DOWN", {"link_downed": 1}, True),
        ("1: DOWN", {"port_rcv_data": 1000}, True),
        ("2: INIT", {"port_rcv_data": 72, "link_downed": 1}, False),  # while the node boots
        ("2: INIT", {"port_rcv_data": 10**9}, True),
    ],
)
def test_counters_tell_whether_a_port_was_up_before_the_start(
    tmp_path, watcher, state, counters, went_down
):
    port(tmp_path, "mlx5_0", up=False, files={"state": state}, **counters)
    found = watcher.read()["mlx5_0"]
    assert (found.went_down, found.gigabits) == (went_down, None)


def test_what_was_up_and_how_fast_outlives_a_restart_but_not_a_reboot(tmp_path, watcher):
    port(tmp_path, "mlx5_0"), port(tmp_path, "mlx5_1")
    watcher.read()
    port(tmp_path, "mlx5_0", up=False)
    port(tmp_path, "mlx5_1", files={"rate": "200 Gb/sec (2X NDR)"})
    down, slow = Watcher(tmp_path, position=watcher.position).read().values()
    assert down.went_down and slow.slowed
    down, slow = Watcher(tmp_path, position=watcher.position | {"boot_id": "old"}).read().values()
    assert not down.went_down and not slow.slowed


@pytest.mark.parametrize(
    ("layer", "rate", "slowed"),
    [
        ("InfiniBand", "100 Gb/sec (1X NDR)", True),
        ("InfiniBand", "2.5 Gb/sec (1X)", True),
        ("InfiniBand", "100 Gb/sec (2X HDR)", False),  # a split cable
        ("Ethernet", "25 Gb/sec (1X EDR)", False),
        ("Ethernet", "", False),
    ],
)
def test_one_infiniband_lane_is_slow_at_first_sight(tmp_path, watcher, layer, rate, slowed):
    port(tmp_path, "mlx5_0", files={"link_layer": layer, "rate": rate})
    assert watcher.read()["mlx5_0"].slowed == slowed


def test_a_bond_replaces_its_members_and_is_slow_without_one(tmp_path, watcher):
    roce = {"link_layer": "Ethernet", "rate": "200 Gb/sec (4X HDR)"}
    members = [port(tmp_path, f"mlx5_{n}", pci=f"0000:0c:00.{n}", files=roce) for n in (0, 1)]
    watcher.read()
    for member in members:
        shutil.rmtree(member)
    port(tmp_path, "mlx5_bond_0", pci="0000:0c:00.0", files=roce | {"gid_attrs/ndevs/0": "bond0"})
    write(tmp_path / "class/net/bond0", {"bonding/mode": "802.3ad 4", "speed": 400000})
    (bond,) = watcher.read().values()
    assert (bond.kind, bond.gigabits, bond.slowed, watcher.unchecked) == ("RoCE", 400, False, {})
    write(tmp_path / "class/net/bond0", {"speed": 200000})
    assert watcher.read()["mlx5_bond_0"].slowed


def test_an_adapter_is_gone_only_if_it_has_left_the_bus(tmp_path, watcher):
    adapter = port(tmp_path, "mlx5_0", pci="0000:0c:00.0")
    watcher.read()
    shutil.rmtree(adapter)
    assert watcher.read() == {} and "container" in watcher.unchecked["mlx5_0 port 1"]
    shutil.rmtree(tmp_path / "devices")
    gone = watcher.read()["mlx5_0"]
    assert (gone.state, gone.went_down) == ("gone", True)
    assert Watcher(tmp_path, ["mlx5_*"], watcher.position).read() == {}


def test_a_virtual_function_counts_traffic_and_may_come_and_go(tmp_path, watcher):
    adapter = port(tmp_path, "mlx5_9", pci="0000:0c:00.2", port_xmit_data=5, symbol_error=3)
    (adapter / "device/physfn").symlink_to("../0000:0c:00.0")
    found = watcher.read()["mlx5_9"]
    assert (found.transmit_bytes, found.errors, found.was_up) == (20, {}, False)
    shutil.rmtree(adapter), shutil.rmtree(tmp_path / "devices")
    assert (watcher.read(), watcher.unchecked) == ({}, {})


def test_nvswitch_bridges_and_excluded_devices_are_left_alone(tmp_path):
    for n in range(4):
        port(tmp_path, f"mlx5_{n}", pci=f"0000:05:00.{n}")
        port(tmp_path, f"quad_{n}", pci=f"0000:06:00.{n}")
    (tmp_path / "devices/0000:05:00.2/vpd").write_bytes(b"\x82\x10\0VA\x20MLX:SMDL=SW_MNG:MODL=C7")
    port(tmp_path, "smi0")
    assert list(Watcher(tmp_path, ["quad_[23]"]).read()) == ["quad_0", "quad_1"]


def test_counters_that_firmware_refuses_are_asked_for_once(tmp_path, watcher):
    port(tmp_path, "mlx5_0", link_downed="N/A (no PMA)"), port(tmp_path, "mlx5_1")
    watcher.read()
    port(tmp_path, "mlx5_0"), port(tmp_path, "mlx5_1", link_downed="N/A (no PMA)")
    assert [p.errors for p in watcher.read().values()] == [{}, {}]
    port(tmp_path, "mlx5_1", symbol_error=3)  # this one had worked before
    restricted, recovered = watcher.read().values()
    assert restricted.up and not restricted.errors and recovered.errors["symbol_error"] == 3
    assert list(watcher.unchecked) == ["errors of mlx5_0 port 1"]


def test_a_counter_at_its_top_and_an_unreadable_state_are_unknown(tmp_path, watcher):
    port(tmp_path, "mlx5_0", symbol_error=65535, port_rcv_errors=255), port(tmp_path, "mlx5_1")
    watcher.read()
    port(tmp_path, "mlx5_1", files={"state": "\x1b[2J"})
    full, unreadable = watcher.read().values()
    assert full.saturated == ("symbol_error",) and unreadable.up is None
    assert not unreadable.went_down
    assert list(watcher.unchecked) == ["symbol_error of mlx5_0 port 1", "mlx5_1 port 1"]


def test_ports_past_the_limit_are_counted(tmp_path, watcher):
    for number in range(MAX_PORTS + 3):
        (tmp_path / f"class/infiniband/mlx5_0/ports/{number}").mkdir(parents=True)
    watcher.read()
    assert len(watcher.last.readings["ports"]) == MAX_PORTS
    assert "network.exclude" in watcher.unchecked["3 network ports"]


def test_while_reads_block_a_port_that_went_down_stays_down(tmp_path, watcher):
    port(tmp_path, "mlx5_0"), port(tmp_path, "mlx5_1", up=False, link_downed=1)
    last = Snapshot(0, 0, ports=tuple(watcher.read().values()))
    assert [p.device for p in stale_ports(last, "blocked")["ports"]] == ["mlx5_1"]
