"""The machines of the stories. Figures follow the makers' data sheets."""

from dataclasses import dataclass
from typing import Literal
from uuid import NAMESPACE_OID, uuid5

from gpuwhy.model.gpus import Card, Link, Peer
from gpuwhy.model.host import Host, Slot

_GPUS_A_SOCKET = 4
_CARD_WIDTH = 16


@dataclass(frozen=True, kw_only=True)
class Machine:
    """The hardware of a simulated node."""

    gpus: int
    model: str
    architecture: str
    gib: int
    watts: float
    max_megahertz: float
    boost_megahertz: float  # what it holds under load
    memory_megahertz: float
    pcie_generation: int
    driver: str = "535.183.01"
    cuda: str = "12.2"
    cpu_vendor: Literal["amd", "intel"] = "intel"
    datacenter: bool = False  # ECC and a memory sensor, and no fan
    gpm: bool = False
    switch_links: int = 0
    direct_links: tuple[int, ...] = ()  # link n ends at GPU `index ^ direct_links[n]`
    pcie_p2p: bool = False
    narrow_slot: int | None = None  # this GPU gets four lanes

    def card(self, index: int, serial: str) -> Card:
        """`serial` tells apart machines of one kind."""
        limits = {"shutdown": 95.0, "slowdown": 90.0, "core_max": 87.0}
        return Card(
            index,
            f"GPU-{uuid5(NAMESPACE_OID, f'{serial}/{index}')}",
            self.model,
            _bus_id(index),
            minor_number=index,
            architecture=self.architecture,
            geforce="GeForce" in self.model,
            virtual=False,
            memory_total_bytes=self.gib << 30,
            default_power_limit_watts=self.watts,
            max_sm_clock_hertz=self.max_megahertz * 1e6,
            max_memory_clock_hertz=self.memory_megahertz * 1e6,
            thresholds_celsius=limits | ({"memory_max": 95.0} if self.datacenter else {}),
            pcie_max_generation=self.pcie_generation,
            pcie_max_width=4 if index == self.narrow_slot else _CARD_WIDTH,
            pcie_card_generation=self.pcie_generation,
            peers=tuple(self._peer(index, other) for other in range(self.gpus) if other != index),
        )

    def links(self, index: int) -> tuple[Link, ...]:
        errors = {"replay": 0, "recovery": 0, "crc": 0}
        return (
            *(Link(link, "up", "switch", None, errors) for link in range(self.switch_links)),
            *(Link(n, "up", "gpu", index ^ far, errors) for n, far in enumerate(self.direct_links)),
        )

    def host(self, iommu_translates: bool) -> Host:
        iommu: Literal["translated", "off"] = "translated" if iommu_translates else "off"
        slot = Slot(iommu, acs_bridges=(), card_width=_CARD_WIDTH)
        slots = {_bus_id(index): slot for index in range(self.gpus)}
        return Host("6.8.0-simulated", self.cpu_vendor, False, bool(self.switch_links), slots)

    def _peer(self, index: int, other: int) -> Peer:
        nvlink = bool(self.switch_links) or index ^ other in self.direct_links
        near = index // _GPUS_A_SOCKET == other // _GPUS_A_SOCKET
        return Peer(other, nvlink or self.pcie_p2p, nvlink, "PHB" if near else "SYS")


def _bus_id(index: int) -> str:
    return f"0000:{0x1A + 0x10 * index:02x}:00.0"


DGX_1 = Machine(
    gpus=8,
    model="Tesla V100-SXM2-32GB",
    architecture="volta",
    gib=32,
    watts=300,
    max_megahertz=1530,
    boost_megahertz=1530,
    memory_megahertz=877,
    pcie_generation=3,
    datacenter=True,
    direct_links=(1, 2, 3, 4, 1, 4),
)
DGX_H100 = Machine(
    gpus=8,
    model="NVIDIA H100 80GB HBM3",
    architecture="hopper",
    gib=80,
    watts=700,
    max_megahertz=1980,
    boost_megahertz=1980,
    memory_megahertz=2619,
    pcie_generation=5,
    driver="580.178.04",
    cuda="13.0",
    datacenter=True,
    gpm=True,
    switch_links=18,
)
TWO_3080 = Machine(
    gpus=2,
    model="NVIDIA GeForce RTX 3080",
    architecture="ampere",
    gib=10,
    watts=320,
    max_megahertz=2100,
    boost_megahertz=1905,
    memory_megahertz=9501,
    pcie_generation=3,
    narrow_slot=1,
)
EIGHT_A6000 = Machine(
    gpus=8,
    model="NVIDIA RTX A6000",
    architecture="ampere",
    gib=48,
    watts=300,
    max_megahertz=2100,
    boost_megahertz=1920,
    memory_megahertz=8001,
    pcie_generation=4,
    cpu_vendor="amd",
    direct_links=(1, 1, 1, 1),
    pcie_p2p=True,
)
FOUR_4090 = Machine(
    gpus=4,
    model="NVIDIA GeForce RTX 4090",
    architecture="ada",
    gib=24,
    watts=450,
    max_megahertz=3105,
    boost_megahertz=2745,
    memory_megahertz=10501,
    pcie_generation=4,
    driver="550.90.07",
    cuda="12.4",
    cpu_vendor="amd",
)
