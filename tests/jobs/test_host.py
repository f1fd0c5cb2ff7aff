import os
import random
import shutil
import struct

import pytest

from gpuwhy.collectors.host.collector import HostCollector
from gpuwhy.collectors.protocol import Context
from gpuwhy.model.gpus import Card, Driver, Gpu, Health
from gpuwhy.model.snapshot import Snapshot

BUS, SWITCH, ROOT_PORT = "0000:1a:00.0", "0000:19:08.0", "0000:17:00.0"
CARDS = [Card(0, "GPU-0", "A6000", BUS)]


def config(acs_control=None):
    """Configuration space with error reporting first, as on real bridges, and then ACS."""
    space = bytearray(4096)
    struct.pack_into("<I", space, 0x100, 0x0001 | (0 if acs_control is None else 0x148 << 20))
    struct.pack_into("<IHH", space, 0x148, 0x1000D, 0x5F, acs_control or 0)
    return bytes(space)


def host_of(collector, now, cards, version=None):
    context = Context(Snapshot(now, 0, Driver("ok", version), tuple(map(Gpu, cards))))
    return collector.poll(context).readings["host"]


class Machine:
    def __init__(self, folder):
        self.proc, self.sys = folder / "proc", folder / "sys"
        self.device = self.sys / "devices/pci0000:16" / ROOT_PORT / SWITCH / BUS
        for path in (self.device, self.sys / "bus/pci/devices", self.proc):
            path.mkdir(parents=True)
        (self.sys / "bus/pci/devices" / BUS).symlink_to(self.device)
        self.bridges(config(), config())

    def bridges(self, switch, root_port):
        (self.device.parent / "config").write_bytes(switch)
        (self.device.parent.parent / "config").write_bytes(root_port)

    def source(self):
        return HostCollector(str(self.proc), str(self.sys), slow_interval=15)

    def host(self, cards=CARDS):
        return host_of(self.source(), 0, cards)

    def slot(self):
        return self.host().slots[BUS]


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


@pytest.mark.parametrize(
    ("domain", "mode"),
    [
        ("DMA", "translated"),
        ("DMA-FQ", "translated"),
        ("identity", "passthrough"),
        ("unmanaged", None),
        (None, None),
    ],
)
def test_iommu(machine, domain, mode):
    assert machine.slot().iommu == "off"
    group = machine.sys / "kernel/iommu_groups/7"
    group.mkdir(parents=True)
    (machine.device / "iommu_group").symlink_to(group)
    if domain:
        (group / "type").write_text(domain + "\n")
    slot = machine.slot()
    assert (slot.iommu, bool(slot.iommu_unknown)) == (mode, mode is None)


@pytest.mark.parametrize(
    ("switch", "root_port", "bridges"),
    [
        (config(0x1D), config(0x1D), (SWITCH, ROOT_PORT)),
        (config(0x08), config(0), (SWITCH,)),
        (config(0x01), config(), ()),
        (config(0x1D)[:256], config(), ()),
        (b"\xff" * 4096, config(0x04), (ROOT_PORT,)),
        (config(0x1D)[:64], config(0x1D)[:64], None),
    ],
    ids=["both", "switch", "validation only", "plain PCI", "fallen off", "unprivileged"],
)
def test_acs(machine, switch, root_port, bridges):
    machine.bridges(switch, root_port)
    slot = machine.slot()
    assert slot.acs_bridges == bridges
    assert ("CAP_SYS_ADMIN" in slot.acs_unknown) == (bridges is None)


def test_any_configuration_space_is_read_to_an_end(machine):
    generator = random.Random(5)
    for _ in range(100):
        machine.bridges(generator.randbytes(generator.randrange(256, 4097)), config(0x04))
        assert machine.slot().acs_bridges[-1] == ROOT_PORT


@pytest.mark.parametrize(
    ("text", "lanes"), [("16\n", 16), ("8\n", 8), ("0\n", None), ("255", None)]
)
def test_the_cards_lanes(machine, text, lanes):
    (machine.device / "max_link_width").write_text(text)
    assert machine.slot().card_width == lanes


def test_a_device_that_sysfs_lacks_is_unknown_and_not_off(machine):
    shutil.rmtree(machine.sys)
    slot = machine.slot()
    assert (slot.iommu, slot.acs_bridges, slot.card_width) == (None, None, None)
    assert BUS in slot.iommu_unknown and BUS in slot.acs_unknown


@pytest.mark.parametrize(
    ("cpuinfo", "maker", "expected"),
    [
        ("vendor_id\t: AuthenticAMD\nflags\t\t: fpu avx2\n\n", "", ("amd", False)),
        ("vendor_id\t: GenuineIntel\nflags\t\t: fpu hypervisor\n\n", "", ("intel", True)),
        ("Features\t: fp asimd\n\n", "NVIDIA", ("other", None)),
        ("Features\t: fp asimd\n\n", "QEMU", ("other", True)),
        ("", "", (None, None)),
    ],
)
def test_cpu_and_virtual_machine(machine, cpuinfo, maker, expected):
    (machine.proc / "cpuinfo").write_text(cpuinfo)
    (machine.sys / "class/dmi/id").mkdir(parents=True)
    (machine.sys / "class/dmi/id/sys_vendor").write_text(maker)
    host = machine.host()
    assert (host.cpu_vendor, host.virtual) == expected


def test_a_card_that_is_passed_through_means_a_virtual_machine(machine):
    assert machine.host([Card(0, "GPU-0", "H100", BUS, virtual=True)]).virtual


def test_the_fabric_manager_starts_and_stops(machine, scene):
    source = machine.source()
    assert host_of(source, 0, CARDS).fabric_manager_running is None, "no process is in view"
    (machine.proc / "2").mkdir()
    (machine.proc / "2/comm").write_text("kthreadd\n")
    assert host_of(source, 15, CARDS).fabric_manager_running is False
    (scene.folder / "nv-fabricmanager").symlink_to(shutil.which("sleep"))
    child = scene.start(["./nv-fabricmanager", "300"])
    (machine.proc / str(child.pid)).symlink_to(f"/proc/{child.pid}")
    assert host_of(source, 30, CARDS).fabric_manager_running is True
    child.kill()
    os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
    assert host_of(source, 45, CARDS).fabric_manager_running is False


def test_a_lapse_of_fabric_manager_is_kept_until_the_gpus_are_let_go(machine):
    source = machine.source()
    (machine.proc / "2").mkdir()
    (machine.proc / "2/comm").write_text("kthreadd\n")

    def lapsed(now, fabric, driver="ok"):
        gpus = (Gpu(CARDS[0], health=fabric and Health((), fabric)),)
        host = source.poll(Context(Snapshot(now, 0, Driver(driver), gpus))).readings["host"]
        return host.fabric_manager_lapsed

    assert not lapsed(0, "in_progress") and lapsed(15, "ready")
    (machine.proc / "9").mkdir()
    (machine.proc / "9/comm").write_text("nv-fabricmanage\n")
    (machine.proc / "9/stat").write_text("9 (nv-fabricmanage) S" + " 1" * 50)
    assert lapsed(30, None, "unresponsive") and lapsed(45, "ready")
    lapsed(46, None, "released")
    assert not lapsed(60, "ready")


def test_the_same_object_is_handed_on_until_something_changes(machine):
    source = machine.source()
    assert host_of(source, 0, []).slots == {}
    first = host_of(source, 1, CARDS)
    assert all(host_of(source, now, CARDS) is first for now in (2, 20, 1000))
    machine.bridges(config(0x1D), config())
    assert host_of(source, 2000, CARDS).slots[BUS].acs_bridges == (SWITCH,)


def test_this_machine():
    host = host_of(HostCollector("/proc", "/sys", 15), 0, [])
    assert host.kernel == os.uname().release and host.cpu_vendor is not None


@pytest.mark.parametrize(("kind", "bridges"), [(4, ()), (6, (ROOT_PORT,))], ids=["root", "switch"])
def test_acs_on_a_root_port_redirects_nothing(machine, kind, bridges):
    space = bytearray(config(0x1D))
    space[0x34], space[0x40:0x42], space[0x60:0x63] = 0x40, b"\x01\x60", (0x10, 0, kind << 4 | 2)
    machine.bridges(config(), space)
    assert machine.slot().acs_bridges == bridges


def pci_device(machine, bus, kind="0x030200", driver=None, information=None, vendor="0x10de"):
    device = machine.sys / "bus/pci/devices" / bus
    device.mkdir()
    (device / "vendor").write_text(vendor + "\n")
    (device / "class").write_text(kind + "\n")
    if driver:
        (device / "driver").symlink_to(f"../../drivers/{driver}")
    if information:
        (machine.proc / "driver/nvidia/gpus" / bus).mkdir(parents=True)
        (machine.proc / "driver/nvidia/gpus" / bus / "information").write_text(information)
    return device


@pytest.mark.parametrize(
    ("driver", "information", "visible", "use"),
    [
        (None, None, "all", "ours"),
        ("nvidia", "GPU Excluded:\t No\n", "all", "ours"),
        ("vfio-pci", None, "all", "other_driver"),
        ("nvidia", "GPU Excluded:\t Yes\n", "all", "other_driver"),
        ("nvidia", None, "all", "hidden"),
        ("nvidia", "Device Minor: \t 200\n", "all", "hidden"),
        (None, None, "0,1", "hidden"),
    ],
)
def test_whose_an_uncounted_gpu_is(machine, monkeypatch, driver, information, visible, use):
    monkeypatch.setenv("NVIDIA_VISIBLE_DEVICES", visible)
    (machine.proc / "driver/nvidia/gpus").mkdir(parents=True)
    pci_device(machine, "0000:2a:00.0", driver=driver, information=information)
    assert machine.host().pci_gpus == {"0000:2a:00.0": use}


@pytest.mark.parametrize(
    ("device", "kind", "version", "module", "use"),
    [
        ("0x128b", "0x030000", "535.161.08", "x86_64", "legacy"),  # GT 710
        ("0x128b", "0x030000", "470.256.02", "x86_64", "ours"),
        ("0x104a", "0x030000", "470.256.02", "x86_64", "legacy"),  # GT 610
        ("0x1d01", "0x030000", "580.95.05", "x86_64", "ours"),  # GT 1030
        ("0x1d01", "0x030000", "580.95.05", "Open", "legacy"),
        ("0x1d01", "0x030000", "590.48.01", "x86_64", "legacy"),
        ("0x1d81", "0x030000", "590.48.01", "x86_64", "dropped"),  # TITAN V
        ("0x2684", "0x030000", "590.48.01", "Open", "ours"),  # RTX 4090
        ("0x1db5", "0x030200", "590.48.01", "Open", "ours"),  # V100
        ("0x128b", "0x030000", None, "x86_64", "ours"),
    ],
)
def test_a_display_card_too_old_for_the_driver(machine, device, kind, version, module, use):
    (pci_device(machine, "0000:2a:00.0", kind) / "device").write_text(f"{device}\n")
    (machine.proc / "driver/nvidia").mkdir(parents=True)
    text = f"NVRM version: NVIDIA UNIX {module} Kernel Module {version}\n"
    (machine.proc / "driver/nvidia/version").write_text(text)
    assert host_of(machine.source(), 0, CARDS, version).pci_gpus == {"0000:2a:00.0": use}


def test_several_old_cards_are_not_there_for_the_screen(machine):
    for bus in ("0000:2a:00.0", "0000:3a:00.0"):
        (pci_device(machine, bus, "0x030000") / "device").write_text("0x1c03\n")  # GTX 1060
    assert set(host_of(machine.source(), 0, CARDS, "590.48.01").pci_gpus.values()) == {"dropped"}


def test_with_no_list_of_the_drivers_in_proc_nothing_says_that_a_gpu_is_hidden(machine):
    pci_device(machine, "0000:2a:00.0", driver="nvidia")
    assert machine.host().pci_gpus == {"0000:2a:00.0": "ours"}


def test_switches_and_adapters_are_counted_and_other_devices_are_no_gpus(machine):
    pci_device(machine, "0000:2a:00.1", "0x040300")  # a card's audio
    pci_device(machine, "0000:03:00.0", "0x030000", vendor="0x1a03")
    (pci_device(machine, "0000:2a:00.4") / "physfn").mkdir()
    pci_device(machine, "0000:c4:00.0", "0x068000", "nvidia-nvswitch")
    pci_device(machine, "0000:c5:00.0", "0x068000", "vfio-pci")
    host = machine.host()
    assert (host.pci_gpus, host.nvswitches, host.rdma) == ({}, 1, False)
    (machine.sys / "class/infiniband/mlx5_0").mkdir(parents=True)
    assert machine.host().rdma
