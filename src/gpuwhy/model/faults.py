"""The signs of a hardware fault. All that one fault shows become one finding."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

# The names of signs that more than their own rule treats apart.
GONE = "gone"  # lost, or never seen by the driver
RECOVERY = "recovery"  # the driver asks for a reset or the like
BLOCKED = "blocked"  # a call into the driver does not return; it has no device
CONDEMNED = ("unrepairable_memory", "sram_threshold")  # the driver's flags on a card beyond repair
# These are the driver's own verdicts, which hold whatever an operator says.
UNCLEARABLE = (RECOVERY, BLOCKED, *CONDEMNED)


@dataclass(frozen=True, slots=True)
class Sign:
    """One thing that a rule says of one device: an Xid, a count of errors, that it is gone."""

    device: str  # its PCI address; the uuid of a GPU that has none
    name: str
    code: str  # of the finding, if this sign comes first
    severity: Literal["critical", "warning", "info"]
    cause: str
    summary: str  # follows the device's name: "has vanished"
    evidence: tuple[str, ...] = ()
    advice: str = ""
    mark: str = ""  # changes when it happens again, so that what was cleared differs from news
    gpu: int | None = None
    uuid: str = ""
    job_id: str = ""
    ranks: tuple[int, ...] = ()
    of_memory: bool = False  # so no other GPU can have caused it
    spreads: bool = False  # another device's fault can cause it
    needs_reboot: bool = False
    began: float = 0.0  # monotonic
    # The rest is for what was logged. A sign that is read lasts for as long as it is read.
    logged: bool = False
    log_seconds: float | None = None  # by the log's own clock
    ends_at: float | None = None  # monotonic; None if it lasts until it is mended
    mended: bool = False
    gauges: Mapping[str, int] = field(default_factory=dict)  # last read; only a reset lowers them

    @property
    def key(self) -> tuple[str, str]:
        return self.device, self.name

    @property
    def lasts(self) -> bool:
        return self.ends_at is None


@dataclass(frozen=True, slots=True)
class ClearRequest:
    """An operator's word that a finding's fault has been dealt with."""

    id: str
    signs: tuple[Sign, ...] = ()  # as the operator saw them, for an agent that has not
