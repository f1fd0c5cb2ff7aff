"""Every GPU that this process has seen, by UUID, and the index that each is shown with."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import count

from gpuwhy.collectors.nvml.counting import RunningTotals
from gpuwhy.model.gpus import Card, Gpu

_UNIDENTIFIED = "unidentified-"


@dataclass(slots=True)
class KnownGpu:
    """A GPU that has been seen, whether or not it still answers."""

    card: Card
    lost: bool = False  # it does not answer
    reset_required: bool = False  # and the driver says that this is why
    totals: RunningTotals = field(default_factory=RunningTotals)

    @property
    def unread(self) -> Gpu:
        refused = self.lost and self.reset_required
        return Gpu(self.card, lost=self.lost and not refused, reset_required=refused)


class Inventory:
    """The GPUs seen since the start, each with a stable index."""

    def __init__(self) -> None:
        self.gpus: dict[str, KnownGpu] = {}  # in the order of their indexes
        self.renumbered = False  # some GPU is shown with an index that is no longer NVML's

    def update(self, present: Sequence[Card], silent: Sequence[int]) -> None:
        """Take in the cards that answer, and the indexes that NVML counts but cannot identify.

        While a GPU is missing, all keep the indexes they had, although NVML closes the gap.
        That way an index never means two GPUs.
        """
        uuids = {card.uuid for card in present}
        new_slots = {card.pci_bus_id for card in present if card.uuid not in self.gpus} - {""}
        missing = {
            uuid: known
            for uuid, known in self.gpus.items()
            if uuid not in uuids
            and not uuid.startswith(_UNIDENTIFIED)
            and known.card.pci_bus_id not in new_slots  # or it was swapped for another card
        }
        kept = uuids | missing.keys() if missing else set()
        indexes = {uuid: known.card.index for uuid, known in self.gpus.items() if uuid in kept}
        accounted_for = {known.card.index for known in missing.values()}
        strangers = [
            Card(index, f"{_UNIDENTIFIED}{index}", "unknown", "")
            for index in silent
            if index not in accounted_for
        ][: max(0, len(silent) - len(missing))]

        gpus = dict(missing)
        for card in (*present, *strangers):
            if card.uuid not in indexes:
                taken = set(indexes.values())
                indexes[card.uuid] = next(i for i in count(card.index) if i not in taken)
            known = gpus[card.uuid] = self.gpus.get(card.uuid) or KnownGpu(card)
            shown = replace(card, index=indexes[card.uuid], peers=known.card.peers)
            if shown != known.card:
                known.card = shown
        for uuid, known in gpus.items():
            known.lost = uuid not in uuids
        self.gpus = dict(sorted(gpus.items(), key=lambda item: item[1].card.index))
        self.renumbered = any(indexes[card.uuid] != card.index for card in present)
