"""How much the agents' answers may hold, each and together."""

from gpuwhy.collectors.agents.http import Unanswered
from gpuwhy.text import byte_size

OWN = 512 << 10  # bytes that each agent may always use, so that no other can crowd it out
LARGEST = 8 << 20
SHARED = 64 << 20  # for what all of them use beyond their own
_OBJECT = 64  # what one counts for beside its text, as it does in memory


class Allowance:
    """Counts each agent's latest answer, which the hub keeps, and the one that it is reading."""

    def __init__(self) -> None:
        self._kept: dict[object, int] = {}
        self._reading: dict[object, int] = {}
        self._shared = 0

    def admit(self, agent: object, piece: bytes) -> None:
        """Raises `Unanswered` if the answer is too large with this piece."""
        before = self._reading.get(agent, 0)
        size = self._reading[agent] = before + len(piece) + _OBJECT * piece.count(b"{")
        self._shared += _excess(size) - _excess(before)
        if size > LARGEST:
            raise Unanswered(f"its answer is larger than {byte_size(LARGEST)}")
        if size > OWN and self._shared - _excess(self._kept.get(agent, 0)) > SHARED:
            raise Unanswered(f"its answer is one of too many that are over {byte_size(OWN)}")

    def keep(self, agent: object) -> None:
        """What has been read takes the place of its last answer."""
        self.forget(agent)
        self._kept[agent] = self._reading.pop(agent, 0)

    def discard(self, agent: object) -> None:
        """What has been read, if it was not kept."""
        self._shared -= _excess(self._reading.pop(agent, 0))

    def forget(self, agent: object) -> None:
        """Its last answer."""
        self._shared -= _excess(self._kept.pop(agent, 0))


def _excess(size: int) -> int:
    return max(size - OWN, 0)
