import random
from dataclasses import replace

import pytest

from gpuwhy.diagnosis.catalogue import CAUSES, FINDINGS
from gpuwhy.diagnosis.checks import host_checks
from gpuwhy.diagnosis.history.series import rises
from gpuwhy.model.events import Event
from gpuwhy.model.gpus import Driver
from gpuwhy.model.host import Slot
from gpuwhy.model.jobs import JobSetup
from tests.diagnosis.scene import NODES, Scene, node_id, words, xid
from tests.rig.cards import A100, A6000, H100, RTX3080, RTX4090, TRAINING, V100, pci_bus_id

every_node = pytest.mark.parametrize(("card", "count"), NODES, ids=node_id)
linked_nodes = pytest.mark.parametrize(("card", "count"), NODES[:5], ids=node_id)


def test_the_catalogue_the_rules_and_the_causes_agree():
    assert len({rule.order for rule in FINDINGS.values()}) == len(FINDINGS)
    assert {cause for kind in FINDINGS.values() for cause in kind.causes} == set(CAUSES)
    assert {code for kind in FINDINGS.values() for code in kind.hides} <= set(FINDINGS)


@linked_nodes
def test_a_link_that_goes_down_but_not_one_that_sleeps(card, count):
    scene = Scene(card, count).run(2)
    scene.link(0, 1, state="sleep")
    scene.stays_quiet(3)
    scene.link(1, 2, state="down")
    finding = scene.raises_only("nvlink_down")
    assert finding.gpus == [1] and "link 2" in words(finding)
    scene.link(1, 2, state="up")
    scene.clears()


def test_fewer_links_than_siblings_but_not_a_card_with_no_bridge():
    scene = Scene(H100, 4)
    scene.link(3, 17, state="down")
    assert scene.raises_only("nvlink_down").gpus == [3]
    unbridged = Scene(A6000, 3)
    for link in range(4):
        unbridged.link(2, link, state="down")
    unbridged.stays_quiet()


@linked_nodes
def test_rising_link_errors_but_not_old_or_stray_ones(card, count):
    scene = Scene(card, count)
    for total in (5000, 5001, 0):
        scene.link(1, 0, errors={"crc": total})
        scene.stays_quiet(3)
    scene.link(1, 0, errors={"crc": 400})
    assert "400 new crc" in words(scene.raises_only("nvlink_errors", 1))
    scene.clears()


def test_the_fabric():
    scene = Scene(H100, 2)
    scene.health(0, fabric="in_progress")
    assert scene.raises_only("fabric_not_ready").gpus == [0]
    scene.health(0, fabric="ready")
    scene.clears()
    for card, alarms in ((A100, ["fabric_not_ready"]), (V100, []), (RTX4090, [])):
        scene = Scene(card, 2)
        scene.host = replace(scene.host, fabric_manager_running=False)
        assert scene.run(4).alarms() == alarms


@every_node
@pytest.mark.parametrize("link", [{"pcie_width": 4}, {"pcie_generation": 1}])
def test_a_slow_pcie_link_matters_only_under_load(card, count, link):
    scene = Scene(card, count)
    scene.health(1, **link, fan_ratio=0.3)  # a datacentre card has none
    scene.stays_quiet(4)
    assert scene.load([1], TRAINING).raises_only("pcie_degraded").gpus == [1]
    scene.health(1, pcie_width=16, pcie_generation=card.pcie_gen)
    scene.clears()


def test_rising_pcie_replays():
    scene = Scene(H100, 1).run(2)
    scene.health(0, pcie_replays=900)
    assert scene.raises_only("pcie_degraded", 1).cause == "pcie_replays"
    scene.clears()


@pytest.mark.parametrize(
    ("card", "count", "virtual", "raised"),
    [
        (A6000, 4, False, True),
        (V100, 8, False, True),
        (A6000, 2, False, False),
        (A6000, 4, True, False),
        (A6000, 4, None, False),
        (RTX3080, 4, False, False),
        (H100, 8, False, False),
    ],
)
@pytest.mark.parametrize(
    ("code", "check", "slot"),
    [
        ("iommu_translation", "IOMMU", Slot("translated", acs_bridges=())),
        ("acs_redirect", "ACS", Slot("off", acs_bridges=("0000:00:01.0",))),
    ],
)
def test_host_settings_matter_only_for_pcie_p2p(card, count, virtual, raised, code, check, slot):
    scene = Scene(card, count, virtual=virtual)
    healthy = scene.host
    scene.host = replace(healthy, slots=dict.fromkeys(healthy.slots, slot))
    assert scene.run(1).alarms() == [code] * raised
    problems = [c.name for c in host_checks(scene.snapshot()) if c.status == "problem"]
    assert problems == [check] * raised
    scene.host = healthy
    scene.clears()


def test_the_iommu_remedy_gives_each_way_out():
    text = words(Scene(A6000, 4, "translated").raises_only("iommu_translation"))
    assert all(way in text for way in ("iommu=pt", "iommu=soft", "NCCL_P2P_DISABLE=1"))


@pytest.mark.parametrize(("device", "alarms"), [(pci_bus_id(1), 1), ("0000:00:14.0", 0)])
def test_iommu_faults_count_only_for_gpus(device, alarms):
    scene = Scene(RTX3080, 2)
    scene.events.append(Event("error", "kernel", "iommu_fault", pci_bus_id=device))
    assert scene.run(1).alarms() == ["iommu_translation"] * alarms


def test_geforce_cards_that_claim_p2p():
    scene = Scene(RTX4090, 2)
    honest = dict(scene.cards)
    for gpu, card in honest.items():
        scene.cards[gpu] = replace(card, peers=tuple(replace(p, p2p=True) for p in card.peers))
    assert scene.run(1).finding("p2p_suspect").severity == "info"
    scene.cards = honest
    assert scene.run(4).diagnosis.findings == ()


def test_checks_say_what_is_unknown_and_what_is_wrong_with_a_job():
    scene = Scene(A6000, 4).job(setup=JobSetup(None, 64 << 20, 65536), world_size=8)
    unread = Slot(iommu_unknown="no type file", acs_unknown="needs root", card_width=32)
    scene.host = replace(scene.host, slots=dict.fromkeys(scene.host.slots, unread))
    checks = {check.name: check for check in host_checks(scene.snapshot())}
    assert (checks["ACS"].status, checks["ACS"].detail) == ("unknown", "needs root")
    assert checks["IOMMU"].status == checks["NCCL settings of train"].status == "unknown"
    problems = [name for name, check in checks.items() if check.status == "problem"]
    assert problems == ["PCIe width", "/dev/shm of train", "Locked-memory limit of train"]


@pytest.mark.parametrize(
    ("number", "severity"),
    [(48, "critical"), (79, "critical"), (119, "critical"), (13, "warning"), (999, "warning")],
)
def test_a_mild_xid_stays_for_ten_windows_and_a_grave_one_lasts(number, severity):
    scene = Scene(H100, 4).job([2, 3]).run(1)
    scene.jobs.clear()
    scene.events.append(xid(number, 3))
    finding = scene.raises_only("xid_error", 9.5)
    assert (finding.severity, finding.gpus, finding.ranks) == (severity, [3], [1])
    assert f"Xid {number}" in finding.summary
    assert scene.run(1).alarms() == ["xid_error"] * (severity == "critical")


def test_xids_from_both_sources_count_once_in_any_order():
    rng = random.Random(3)
    for _ in range(40):
        scene, faults = Scene(H100, 2), rng.randint(1, 4)
        reports = [xid(48, 1, source) for source in ("kernel", "nvml") for _ in range(faults)]
        rng.shuffle(reports)
        for report in reports:
            scene.events.append(report)
            scene.run(0)
        assert list(scene.diagnosis.totals.xids.values()) == [faults]


def test_a_counters_rises_ignore_its_resets():
    rng = random.Random(5)
    for _ in range(200):
        counts, risen = [0], 0
        for step in (rng.choice([None, -1, 0, 3, 70]) for _ in range(20)):
            last = next(count for count in reversed(counts) if count is not None)
            counts.append(None if step is None else 0 if step < 0 else last + step)
            risen += max(step or 0, 0)
        assert sum(rises(counts)) == risen


@pytest.mark.parametrize(
    ("change", "severity"),
    [
        ({"ecc_uncorrected_volatile": 8}, "critical"),
        ({"remap_failed": True}, "critical"),
        ({"sram_threshold_exceeded": True}, "critical"),
        ({"unrepairable_memory": True}, "critical"),
        ({"remap_pending": True}, "warning"),
        ({"retirement_pending": True}, "warning"),
    ],
)
def test_failing_memory_but_not_old_counts(change, severity):
    scene = Scene(A100, 2)
    scene.health(1, ecc_uncorrected_volatile=0, ecc_uncorrected_aggregate=90)
    old = scene.healths[1]
    scene.stays_quiet(3)
    scene.health(1, **change)
    finding = scene.raises_only("memory_errors", 1)
    assert (finding.severity, finding.gpus) == (severity, [1])
    scene.healths[1] = old
    scene.clears()


@every_node
def test_a_lost_gpu(card, count):
    scene = Scene(card, count).job()
    scene.load(scene.all, TRAINING).run(3).lost.add(1)
    assert scene.raises_only("gpu_lost").gpus == [1]
    scene.lost.clear()
    scene.clears()


@pytest.mark.parametrize("state", ["unresponsive", "unavailable"])
def test_a_driver_that_stays_away_but_not_one_that_is_late(state):
    scene = Scene(H100, 2)
    scene.driver = Driver(state, problem="it says no")
    scene.stays_quiet(0.8)
    assert scene.raises_only(f"driver_{state}").evidence == ("it says no",)
    scene.driver = Driver("ok")
    scene.clears()


def test_a_released_driver_raises_nothing_even_about_its_jobs():
    scene = Scene(H100, 2).job().load([0, 1], TRAINING).run(3)
    scene.driver = Driver("released")
    scene.stays_quiet(30)


def test_links_that_mig_turned_off_are_not_down():
    scene = Scene(A100, 4).run(2)
    scene.cards[0] = replace(scene.cards[0], mig=True)
    for link in range(A100.links):
        scene.link(0, link, state="down")
    scene.stays_quiet()


def test_a_desktop_in_a_deep_p_state_has_no_degraded_link():
    scene = Scene(RTX3080, 1).load([0], TRAINING, util=60, clock=0.1)
    scene.read([0], pstate=8)
    scene.health(0, pcie_generation=1)
    scene.stays_quiet()


def test_an_xid_that_recurs_belongs_to_the_job_that_it_hit_last():
    scene = Scene(H100, 1)
    for name in ("first", "second"):
        scene.jobs.clear()
        scene.job(name=name).run(2).events.append(xid(31, 0))
        assert scene.run(1).finding("xid_error").job_id == name


def test_a_gpus_finding_outlives_its_job_and_is_never_shown_twice():
    scene = Scene(H100, 4).job().load(range(4), TRAINING).run(2)
    scene.lost.add(2)
    scene.run(1).jobs.clear()
    findings = [scene.run(0.5).finding("gpu_lost") for _ in range(24)]
    assert {(f.job_id, *f.ranks, f.id) for f in findings} == {("train", 2, findings[0].id)}


def check(scene, name):
    return next(check.status for check in host_checks(scene.snapshot()) if check.name == name)


@pytest.mark.parametrize("running", [False, None])
def test_a_fabric_manager_that_never_started_on_an_hgx_a100(running):
    scene = Scene(A100, 2, virtual=True)
    for gpu in scene.all:
        for link in range(A100.links):
            scene.link(gpu, link, state="down", remote_type=None)
    scene.host = replace(scene.host, fabric_manager_running=running)
    scene.stays_quiet(3)  # PCIe cards with no bridge
    scene.host = replace(scene.host, nvswitches=6)
    assert scene.raises_only("fabric_not_ready").gpus == [0, 1]


@pytest.mark.parametrize(
    ("model", "host", "missed"),
    [
        ("NVIDIA H100", {"nvswitches": 4, "virtual": True}, True),
        ("NVIDIA B200", {"cpu_vendor": "intel"}, True),
        ("NVIDIA B200", {"cpu_vendor": "amd", "virtual": True, "fabric_manager_seen": True}, True),
        ("NVIDIA H100", {"cpu_vendor": "intel", "virtual": True}, False),  # it runs on the host
        ("NVIDIA GB200", {"cpu_vendor": "other", "fabric_manager_seen": True}, False),
        ("NVIDIA Graphics Device", {"cpu_vendor": "other"}, False),
        ("NVIDIA H100", {"nvswitches": 4, "fabric_manager_running": None}, False),
    ],
)
def test_a_fabric_that_reads_ready_without_its_manager(model, host, missed):
    scene = Scene(replace(H100, name=model), 2)
    for gpu in scene.all:
        scene.health(gpu, fabric="ready")
    scene.host = replace(scene.host, **{"fabric_manager_running": False, **host})
    if missed:
        assert scene.raises_only("fabric_not_ready").cause == "fabric_manager_stopped"
        scene.host = replace(scene.host, fabric_manager_running=True)
        scene.clears()
    else:
        scene.stays_quiet(3)


def test_a_fabric_manager_that_was_restarted_with_no_reset():
    scene = Scene(H100, 2)
    scene.host = replace(scene.host, nvswitches=4, fabric_manager_lapsed=True)
    finding = scene.raises_only("fabric_not_ready")
    assert finding.cause == "fabric_manager_stopped" and "need a reset" in finding.summary


def test_the_links_of_a_gpu_that_is_joining_the_fabric_are_not_yet_down():
    scene = Scene(H100, 2).run(1)
    scene.health(1, fabric="in_progress")
    for link in range(H100.links):
        scene.link(1, link, state="down")
    assert scene.raises_only("fabric_not_ready").cause == "fabric_manager"
    scene.health(1, fabric="ready")
    scene.raises_only("nvlink_down")


@pytest.mark.parametrize("cause", ["nvswitch_setup", "fabric_manager_stopped"])
def test_fabric_manager_is_started_only_after_a_reset(cause):
    before, start, _ = CAUSES[cause].remedy.partition("start nvidia-fabricmanager")
    assert start and "nvidia-smi -r" in before


def test_a_harmless_nvlink_error_is_no_ticket_and_hides_none():
    scene, harmful = Scene(H100, 2), xid(145, 0)
    harmless = replace(harmful, detail="harmless")

    def severities(windows):
        for _ in range(windows):
            scene.events.append(harmless)
            yield scene.run(1).finding("xid_error").severity

    assert set(severities(3)) == {"info"}
    scene.events.append(harmful)
    later = list(severities(16))
    assert later[:8] == ["warning"] * 8 and later[-1] == "info"


@pytest.mark.parametrize(
    ("state", "cause"), [("in_progress", "fabric_manager"), ("ready", "fabric_unhealthy")]
)
def test_a_gpu_has_no_partition_until_it_has_joined_the_fabric(state, cause):
    scene = Scene(H100, 2)
    scene.health(1, fabric=state, fabric_faults=("no_partition", "fabric_manager_disconnected"))
    assert scene.raises_only("fabric_not_ready").cause == cause


def test_a_fabric_that_is_ready_but_unhealthy():
    scene = Scene(H100, 2)
    scene.health(1, fabric_faults=("degraded_bandwidth",))
    finding = scene.raises_only("fabric_not_ready")
    assert finding.cause == "fabric_unhealthy" and "degraded bandwidth" in words(finding)
    scene.health(1, fabric_faults=())
    scene.clears()


@pytest.mark.parametrize(
    ("code", "name", "slot"),
    [
        ("iommu_translation", "IOMMU", Slot("translated", acs_bridges=())),
        ("acs_redirect", "ACS", Slot("off", acs_bridges=("0000:19:08.0",))),
    ],
)
def test_on_nvswitch_nodes_host_settings_matter_for_rdma(code, name, slot):
    scene = Scene(H100, 2)
    scene.host = replace(scene.host, slots=dict.fromkeys(scene.host.slots, slot))
    assert (scene.run(1).alarms(), check(scene, name)) == ([], "unknown")
    scene.host = replace(scene.host, rdma=True)
    assert "RDMA" in scene.raises_only(code, 1).summary and check(scene, name) == "problem"
    scene.host = replace(scene.host, virtual=True)
    scene.clears()


@pytest.mark.parametrize(
    ("card", "virtual", "width", "status"),
    [
        (H100, False, 4, "problem"),
        (H100, True, 4, "problem"),
        (H100, True, 8, "unknown"),
        (RTX4090, False, 4, "unknown"),
        (H100, False, None, "unknown"),
    ],
)
def test_a_narrow_link_at_idle(card, virtual, width, status):
    scene = Scene(card, 1, virtual=virtual)
    scene.health(0, pcie_width=width)
    assert scene.run(3).alarms() == ["pcie_degraded"] * (status == "problem")
    assert check(scene, "PCIe width") == status


@pytest.mark.parametrize(
    ("card", "a_minute", "alarms"), [(H100, 28, 0), (H100, 36, 1), (A100, 12, 0), (A100, 20, 1)]
)
def test_pcie_replays_are_judged_by_what_the_link_allows(card, a_minute, alarms):
    scene = Scene(card, 1)
    for quarter in range(12):
        scene.health(0, pcie_replays=quarter * a_minute // 4)
        scene.run(8 / 15)
    assert len(scene.raised) == alarms


def test_a_virtual_machine_with_half_of_a_v100_mesh():
    for virtual, alarms in ((True, []), (False, ["nvlink_down"])):
        scene = Scene(V100, 4, virtual=virtual)
        for gpu, up in enumerate((4, 4, 5, 5)):
            for link in range(up, V100.links):
                scene.link(gpu, link, state="down")
        assert scene.run(3).alarms() == alarms


def test_a_gb10_with_its_placeholder_link_and_no_power_limit():
    scene = Scene(RTX4090, 1).job()
    scene.cards[0] = replace(
        scene.cards[0],
        model="NVIDIA GB10",
        geforce=False,
        default_power_limit_watts=None,
        max_sm_clock_hertz=3003e6,
    )
    scene.health(0, pcie_width=1, pcie_generation=1)
    scene.load([0], TRAINING).read(
        [0], power_limit_watts=None, power_watts=60, sm_clock_hertz=2400e6
    )
    scene.stays_quiet(6)
    assert check(scene, "PCIe width") == "fine"
