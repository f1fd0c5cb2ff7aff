"""How GPUs reach one another, and what on the host stands in the way."""

import re
from collections.abc import Collection, Sequence

from gpuwhy.model.gpus import Gpu
from gpuwhy.model.host import Slot
from gpuwhy.model.jobs import Job
from gpuwhy.model.snapshot import Snapshot
from gpuwhy.text import named

_P2P_OFF = {"NCCL_P2P_DISABLE": ("1",), "NCCL_P2P_LEVEL": ("0", "LOC")}
_SUPERCHIP = re.compile(r"\bG[HB]\d{2,3}\b")  # GH200, GB200, GB10
# Bytes a second in each direction, after encoding: of a lane by generation, and of an NVLink.
_LANE_RATES = {1: 0.25e9, 2: 0.5e9, 3: 0.985e9, 4: 1.969e9, 5: 3.938e9, 6: 7.563e9}
_NVLINK_RATES = {
    "pascal": 20e9, "volta": 25e9, "turing": 25e9, "ampere": 25e9, "hopper": 25e9,
    "blackwell": 50e9,
}  # fmt: skip
_BRIDGE_LINKS, _BRIDGE_RATE = 4, 14e9  # of Ampere's cards other than the A100 and A30


def gpu_names(gpus: Sequence[Gpu]) -> str:
    return named("GPU", (gpu.card.index for gpu in gpus))


def has_nvswitch(gpu: Gpu) -> bool:
    links = gpu.health.links if gpu.health else ()
    return any(link.remote_type == "switch" for link in links)


def uses_pcie(gpu: Gpu) -> bool:
    """A GPU that shares a package or board with its CPU has a link whose figures mean nothing."""
    return not _SUPERCHIP.search(gpu.card.model)


def keeps_its_width(snapshot: Snapshot, gpu: Gpu) -> bool:
    """Whether a narrow link at idle is a fault. Other cards than datacentre ones save power so."""
    health = gpu.health
    if not health or gpu.card.geforce or health.fan_ratio is not None:
        return False
    # Clouds wire their smaller cards with eight lanes.
    widths = {other.health.pcie_width for other in snapshot.gpus if other.health}
    by_design = is_virtual(snapshot) and widths == {8}
    return health.ecc_uncorrected_volatile is not None and not by_design


def nvlinked(gpus: Sequence[Gpu]) -> list[Gpu]:
    """Those that NVLink joins to another of `gpus`."""
    indexes = {gpu.card.index for gpu in gpus}
    return [g for g in gpus if any(peer.nvlink and peer.gpu in indexes for peer in g.card.peers)]


def joined_by_nvlink(gpus: Sequence[Gpu]) -> bool:
    """Whether data can get from each to every other by NVLink alone, if only through a third."""
    by_index, reached = {gpu.card.index: gpu for gpu in gpus}, list(gpus[:1])
    for gpu in reached:
        by_index.pop(gpu.card.index, None)
        reached += [by_index.pop(p.gpu) for p in gpu.card.peers if p.nvlink and p.gpu in by_index]
    return len(gpus) > 1 and not by_index


def nvlink_capacity(gpus: Sequence[Gpu]) -> tuple[float | None, str]:
    """Bytes a second that the worst linked of them can send to the others, and over what."""
    indexes = {gpu.card.index for gpu in gpus}
    links = min(
        sum(k.works and (k.remote_gpu is None or k.remote_gpu in indexes) for k in health.links)
        if (health := gpu.health)
        else 0
        for gpu in gpus
    )
    card, health = gpus[0].card, gpus[0].health
    rate = _NVLINK_RATES.get(card.architecture or "")
    bridged = health and len(health.links) <= _BRIDGE_LINKS and "A30" not in card.model
    if card.architecture == "ampere" and bridged:
        rate = _BRIDGE_RATE
    return (links * rate, f"{links} NVLink{'s' * (links > 1)}") if links and rate else (None, "")


def pcie_capacity(gpus: Sequence[Gpu]) -> tuple[float | None, str]:
    """Bytes a second that the slowest of their PCIe links carries, and which link that is."""
    links = [
        (_LANE_RATES[generation] * width, f"PCIe Gen{generation} x{width}")
        for gpu in filter(uses_pcie, gpus)
        # The generation of the moment falls whenever a card idles.
        if (generation := gpu.card.pcie_max_generation or 0) in _LANE_RATES
        and (width := (gpu.health and gpu.health.pcie_width) or gpu.card.pcie_max_width)
    ]
    return min(links) if links else (None, "")


def pcie_p2p_users(gpus: Sequence[Gpu]) -> list[Gpu]:
    """Those that would reach another of `gpus` by PCIe P2P."""
    indexes = {gpu.card.index for gpu in gpus}
    return [
        gpu
        for gpu in gpus
        if not has_nvswitch(gpu)
        and any(peer.p2p and not peer.nvlink and peer.gpu in indexes for peer in gpu.card.peers)
    ]


def lack_p2p(gpus: Sequence[Gpu]) -> bool:
    indexes = {gpu.card.index for gpu in gpus}
    return any(p.p2p is False and p.gpu in indexes for gpu in gpus for p in gpu.card.peers)


def is_virtual(snapshot: Snapshot) -> bool | None:
    if any(gpu.card.virtual for gpu in snapshot.gpus):
        return True
    return snapshot.host.virtual if snapshot.host else None


def slot_of(snapshot: Snapshot, gpu: Gpu) -> Slot:
    slots = snapshot.host.slots if snapshot.host else {}
    unread = "the host has not been read"
    return slots.get(gpu.card.pci_bus_id) or Slot(iommu_unknown=unread, acs_unknown=unread)


def _exposed(snapshot: Snapshot, indexes: Collection[int] | None) -> list[Gpu]:
    """A virtual machine needs its IOMMU and ACS, so only bare metal counts."""
    gpus = [gpu for gpu in snapshot.gpus if indexes is None or gpu.card.index in indexes]
    return pcie_p2p_users(gpus) if is_virtual(snapshot) is False else []


def behind_iommu(snapshot: Snapshot, indexes: Collection[int] | None = None) -> list[Gpu]:
    return [g for g in _exposed(snapshot, indexes) if slot_of(snapshot, g).iommu == "translated"]


def behind_acs(snapshot: Snapshot, indexes: Collection[int] | None = None) -> list[Gpu]:
    return [gpu for gpu in _exposed(snapshot, indexes) if slot_of(snapshot, gpu).acs_bridges]


def rdma_users(snapshot: Snapshot) -> list[Gpu]:
    """On bare metal, NVSwitch GPUs that reach the network's adapters by PCIe P2P."""
    in_use = snapshot.host and snapshot.host.rdma and is_virtual(snapshot) is False
    return [gpu for gpu in snapshot.gpus if in_use and has_nvswitch(gpu)]


def through_iommu(snapshot: Snapshot) -> tuple[list[Gpu], str]:
    """The GPUs whose traffic the IOMMU translates, and what traffic that is."""
    rdma = [gpu for gpu in rdma_users(snapshot) if slot_of(snapshot, gpu).iommu == "translated"]
    return _traffic(behind_iommu(snapshot), rdma)


def through_acs(snapshot: Snapshot) -> tuple[list[Gpu], str]:
    """The GPUs whose traffic ACS redirects, and what traffic that is."""
    rdma = [gpu for gpu in rdma_users(snapshot) if slot_of(snapshot, gpu).acs_bridges]
    return _traffic(behind_acs(snapshot), rdma)


def _traffic(p2p: list[Gpu], rdma: list[Gpu]) -> tuple[list[Gpu], str]:
    if p2p:
        return p2p, f"PCIe P2P between {gpu_names(p2p)}"
    return rdma, f"RDMA between {gpu_names(rdma)} and the network"


def claim_false_p2p(snapshot: Snapshot, indexes: Collection[int] | None = None) -> list[Gpu]:
    gpus = [gpu for gpu in snapshot.gpus if indexes is None or gpu.card.index in indexes]
    return [gpu for gpu in pcie_p2p_users(gpus) if gpu.card.geforce]


def p2p_setting(job: Job) -> str:
    """The variable with which the job turned P2P off, if it did."""
    settings = job.setup.nccl_settings or {}
    given = (name for name, off in _P2P_OFF.items() if settings.get(name, "").upper() in off)
    return next((f"{name}={settings[name]}" for name in given), "")
