"""Files in, findings out: the collector and the rules together, with no clock."""

from dataclasses import replace

import pytest

from gpuwhy.collectors.host.ports import PortCollector
from gpuwhy.collectors.protocol import Context
from gpuwhy.diagnosis.catalogue import CAUSES
from gpuwhy.diagnosis.engine import Engine
from gpuwhy.diagnosis.history.node import NodeHistory
from gpuwhy.model.snapshot import CollectorStatus
from tests.diagnosis.scene import WINDOW, Scene, timeout, words
from tests.rig.cards import H100, SPINNING, TRAINING
from tests.rig.ports import port


class Cabled(Scene):
    """Two ports that are up, and one without a cable."""

    def __init__(self, sysfs, **settings):
        super().__init__(H100, 2, **settings)
        self.sysfs, self.collector = sysfs, PortCollector(str(sysfs), (), WINDOW / 2)
        self.words, self.traffic = 0, 0  # bytes a second that mlx5_1 sends
        self.port(), port(sysfs, "mlx5_1"), port(sysfs, "mlx5_2", up=False)

    def port(self, **fields):
        port(self.sysfs, "mlx5_0", **fields)

    def spans_nodes(self):
        return self.job(world_size=16).load(self.all, TRAINING).run(3)

    def snapshot(self):
        if self.traffic:
            self.words += int(self.traffic * 2 / 4)
            port(self.sysfs, "mlx5_1", port_xmit_data=self.words)
        snapshot = super().snapshot()
        ports = self.collector.poll(Context(snapshot)).readings["ports"]
        return replace(snapshot, ports=ports, collectors=(CollectorStatus("ports", True, "", 1),))

    def pages(self):
        return [(f.code, f.cause) for f in self.raised if f.severity == "critical"]


@pytest.fixture
def scene(tmp_path):
    return Cabled(tmp_path)


def test_uncabled_ports_old_counts_stray_errors_and_resets_are_quiet(scene):
    scene.port(symbol_error=65535, link_downed=4, port_rcv_errors=900)
    scene.spans_nodes()
    lossy = {"hw_counters/packet_seq_err": 20, "hw_counters/np_cnp_sent": 10**6}
    scene.port(port_rcv_errors=901, port_xmit_wait=10**9, files=lossy)
    scene.run(3).port()
    scene.stays_quiet()


def test_a_port_that_goes_down_is_a_ticket_until_it_is_back(scene):
    scene.job().load(scene.all, TRAINING).run(1)
    scene.port(up=False, link_downed=1, symbol_error=500)
    down = scene.raises_only("network_down", windows=30)
    assert (down.severity, down.job_id, CAUSES[down.cause].blame) == ("warning", "", "network")
    assert down.summary == "InfiniBand mlx5_0 port 1 is down" and "mlx5_2" not in words(down)
    scene.port(link_downed=1, symbol_error=500)
    scene.clears()


@pytest.mark.parametrize(
    ("change", "cause", "says"),
    [
        ({"up": False}, "port_down", "Polling"),
        ({"files": {"state": "2: INIT"}}, "port_down", "no subnet manager"),
        ({"files": {"rate": "200 Gb/sec (2X NDR)"}}, "port_slow", "200 of 400 Gb/s"),
    ],
)
def test_under_a_job_that_spans_nodes_it_pages(scene, change, cause, says):
    scene.spans_nodes().port(**change)
    down = scene.raises_only("network_down")
    assert (down.severity, down.cause, down.job_id) == ("critical", cause, "train")
    assert says in words(down)


def test_a_count_that_is_asked_for_finds_a_port_that_never_came_up(tmp_path):
    Cabled(tmp_path, thresholds={"network_down": {"ports": 2}}).stays_quiet()
    short = Cabled(tmp_path, thresholds={"network_down": {"ports": 3}}).raises_only("network_down")
    assert "2 of 3" in short.summary and "mlx5_2" in words(short)


def cabled(sysfs, layout, asked=0, gigabits=0):
    """A letter a port, small if it is down.

    On one model of adapter: Compute, Half its width, an Older generation, Ethernet. On another:
    Storage, and RoCE.
    """
    files = {
        "H": {"rate": "200 Gb/sec (2X NDR)"},
        "O": {"rate": "200 Gb/sec (4X HDR)"},
        "E": {"link_layer": "Ethernet"},
        "S": {"rate": "100 Gb/sec (4X EDR)"},
        "R": {"rate": "200 Gb/sec (4X HDR)", "link_layer": "Ethernet"},
        "r": {"link_layer": "Ethernet"},
    }
    for number, letter in enumerate(layout):
        adapter = port(sysfs, f"mlx5_{number}", letter.isupper(), files=files.get(letter, ()))
        (adapter / "board_id").write_text("fast\n" if letter in "CcHOE" else "other\n")
    scene = Scene(H100, 2, thresholds={"network_down": {"ports": asked, "gigabits": gigabits}})
    snapshot = scene.snapshot()
    ports = PortCollector(str(sysfs), (), WINDOW).poll(Context(snapshot)).readings["ports"]
    findings = Engine(scene.settings).step(replace(snapshot, ports=ports)).findings
    return "".join(finding.summary for finding in findings)


@pytest.mark.parametrize(
    ("layout", "asked", "up"),
    [
        ("CCCCCCCCSSSS", 8, None),
        ("CCCCCCCCSsss", 8, None),
        ("CCCCCCccSSSS", 8, 6),
        ("CCCCCCccSS", 8, 6),
        ("CCCCCCSSSS", 8, 6),  # two adapters have left the bus
        ("CCCCCCSS", 8, 6),
        ("CCCCCCCS", 8, 7),
        ("CCCCCCCcE", 8, 7),
        ("CCCCCCCCSSSS", 12, None),
        ("CCCCCCCCSSss", 10, None),
        ("CCCCCCCCSSSs", 12, 11),
        ("CCCCCCCCOOcc", 10, None),
        ("CCCCCCCCRRcc", 10, None),
        ("CCCCSSSS", 8, None),
        ("CCCCccccSSSS", 8, 4),
        ("CCCCrrrr", 4, None),
        ("CCCCSSss", 4, None),
    ],
)
def test_other_ports_do_not_make_up_for_compute_ports(tmp_path, layout, asked, up):
    expected = "" if up is None else f"Only {up} of {asked} network ports are up"
    assert cabled(tmp_path, layout, asked) == expected


@pytest.mark.parametrize(
    ("layout", "asked", "up"),
    [("ccccRRRR", 4, 0), ("CCccRRRR", 4, 2), ("CCCCSSSS", 8, 4), ("CCCO", 4, 3), ("CCccS", 2, 2)],
)
def test_with_a_least_speed_no_slower_port_counts(tmp_path, layout, asked, up):
    expected = f"Only {up} of {asked} network ports are up at 400 Gb/s" * (up < asked)
    assert cabled(tmp_path, layout, asked, gigabits=400) == expected


@pytest.mark.parametrize(("layout", "asked"), [("ccccRRRR", 4), ("CCccRRRR", 4), ("ccRR", 2)])
def test_better_ports_that_are_down_are_in_doubt_until_a_speed_is_given(tmp_path, layout, asked):
    assert cabled(tmp_path, layout, asked).endswith("are down, and may be meant for compute")
    assert cabled(tmp_path, layout, asked, gigabits=200) == ""


@pytest.mark.parametrize(
    ("layout", "slow"),
    [
        ("HCCCCCCCSS", "mlx5_0 port 1 runs"),
        ("HHCCCCCC", "mlx5_0 port 1, mlx5_1 port 1 run"),
        ("CCCH", "mlx5_3 port 1 runs"),
        ("CCCCCCCCH", "mlx5_8 port 1 runs"),
        ("CCCCCCCCHH", "mlx5_8 port 1, mlx5_9 port 1 run"),
        ("CHCH", "mlx5_1 port 1, mlx5_3 port 1 run"),
        ("HHHC", "mlx5_0 port 1, mlx5_1 port 1, mlx5_2 port 1 run"),
        ("HHHHHHHH", None),
        ("CCCCCCCO", None),
        ("CCCCCCCS", None),
    ],
)
def test_a_port_that_has_always_been_slower_than_its_like(tmp_path, layout, slow):
    assert cabled(tmp_path, layout) == (f"InfiniBand {slow} below full speed" if slow else "")


@pytest.mark.parametrize(
    "counts",
    [{"symbol_error": 40}, {"symbol_error": 65535}, {"link_downed": 1}, {"link_error_recovery": 1}],
)
def test_rising_link_errors_are_found_and_clear(scene, counts):
    scene.run(1).port(**counts)
    found = scene.raises_only("network_errors", windows=1)
    assert (found.severity, found.cause) == ("warning", "port_errors")
    assert f"mlx5_0 port 1: {next(iter(counts))} rose" in words(found)
    scene.clears()


def test_a_slow_steady_rise_pages_under_a_job_that_spans_nodes(scene):
    scene.spans_nodes()
    for count in range(1, 5):
        scene.port(port_rcv_errors=count)
        scene.run(0.5)
    assert scene.pages() == [("network_errors", "port_errors")]


@pytest.mark.parametrize(("traffic", "severity"), [(2e10, "critical"), (0, "warning")])
def test_lost_packets_page_only_while_data_moves(scene, traffic, severity):
    scene.traffic = traffic
    scene.port(files={"hw_counters/local_ack_timeout_err": 0})
    scene.spans_nodes().port(files={"hw_counters/local_ack_timeout_err": 500})
    found = scene.raises_only("network_errors", windows=1)
    assert (found.severity, found.cause) == (severity, "packet_loss")


@pytest.mark.parametrize(("traffic", "moves"), [(2e10, True), (5e4, False)])
def test_data_moves_the_network_and_keep_alives_do_not(scene, traffic, moves):
    history = NodeHistory(scene.settings)

    def after(windows):
        for _ in range(windows * WINDOW // 2):
            scene.time += 2
            view = history.take(scene.snapshot())
        return view

    scene.traffic = traffic
    assert after(2).network_moves(0.5) == moves
    scene.traffic = 0
    view = after(2)
    assert (view.network_moves(1), view.network_moves(3)) == (False, moves)


def test_a_timeout_after_a_port_went_down_blames_the_port(scene):
    scene.spans_nodes().load(scene.all, SPINNING).port(up=False)
    scene.run(1.5).say(timeout(0), timeout(1))
    assert scene.raises_only("collective_stall").cause == "port_down"
    assert scene.pages() == [("collective_stall", "port_down")]


@pytest.mark.parametrize("late", [0, 0.7])  # windows, until the ranks reach the collective
def test_a_port_that_hangs_a_job_is_one_page_and_a_ticket_once_the_job_ends(scene, late):
    scene.traffic = 2e10
    scene.spans_nodes().port(up=False, link_downed=1)
    scene.run(late).load(scene.all, SPINNING).traffic = 0
    hang = scene.raises_only("collective_hang", windows=30)
    assert scene.pages() == [("collective_hang", "port_down")]
    assert CAUSES[hang.cause].blame == "network" and "mlx5_0 port 1" in words(hang)
    scene.jobs.clear()
    assert scene.raises_only("network_down").severity == "warning"


def test_ranks_that_spin_are_hung_only_once_no_data_crosses_the_ports(scene):
    scene.traffic = 2e10
    scene.spans_nodes().load(scene.all, SPINNING).run(8)
    assert scene.pages() == []
    scene.traffic = 5e4
    assert scene.raises_only("straggler").cause == "remote_rank"
    assert scene.run(18).pages() == [("collective_hang", "remote_rank")]


def test_a_job_on_one_node_hangs_whatever_the_ports_do(scene):
    scene.traffic = 2e10
    scene.job().load(scene.all, TRAINING).run(3).load(scene.all, SPINNING).port(up=False)
    assert scene.run(4).pages() == [("collective_hang", "all_waiting")]
    assert scene.alarms() == ["collective_hang", "network_down"]


def test_a_port_that_the_job_has_long_done_without_is_not_blamed(scene):
    scene.spans_nodes().port(up=False)
    scene.run(12).load(scene.all, SPINNING)
    assert scene.run(22).finding("collective_hang").cause == "remote_rank"
