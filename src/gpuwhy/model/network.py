"""The node's InfiniBand, RoCE and EFA ports."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

# Linux's states, and two of ours: its adapter has left the PCI bus, or it cannot be read.
PortState = Literal["active", "down", "init", "armed", "gone", "unknown"]


@dataclass(frozen=True, slots=True)
class Port:
    """One port, as read on the slow tier. The same object is handed on until the next read."""

    device: str  # mlx5_0
    number: int
    state: PortState
    kind: str = ""  # InfiniBand, RoCE, EFA or RDMA
    physical_state: str = ""  # Linux's word: LinkUp, Polling, Disabled, ...
    was_up: bool = False  # since boot. Never for a virtual function, which comes and goes
    gigabits: float | None = None  # a second, while it is active
    best_gigabits: float | None = None  # its own since boot, or that of the ports like it
    receive_bytes: int | None = None
    transmit_bytes: int | None = None
    receive_rate: float | None = None  # bytes a second, between the last two reads
    transmit_rate: float | None = None
    errors: Mapping[str, int] = field(default_factory=dict)  # cumulative, by Linux's name
    saturated: tuple[str, ...] = ()  # those of `errors` that have stopped at their top
    board: str = ""  # the adapter's model, as its board_id gives it

    @property
    def name(self) -> str:
        return f"{self.device} port {self.number}"

    @property
    def up(self) -> bool | None:
        return None if self.state == "unknown" else self.state == "active"

    @property
    def went_down(self) -> bool:
        return self.was_up and self.up is False

    @property
    def make(self) -> tuple[str, str]:
        """What ports that are cabled for the same purpose have in common."""
        return self.kind, self.board

    @property
    def slowed(self) -> bool:
        return 0 < (self.gigabits or 0) < (self.best_gigabits or 0)

    @property
    def rate(self) -> float:
        """Bytes a second in the busier direction, as far as known."""
        return max(self.receive_rate or 0, self.transmit_rate or 0)
