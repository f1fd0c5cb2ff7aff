"""What is remembered of the node's network ports."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from gpuwhy.diagnosis.history.series import Series
from gpuwhy.model.network import Port


class NetworkHistory:
    """The ports' recent reads, and since when each has been down."""

    def __init__(self) -> None:
        self.ports: Sequence[Port] = ()
        self.down_since: dict[str, float] = {}  # by name: ports that were up
        self._reads: Series[Sequence[Port]] = Series()  # those that differ from the one before
        self._moved_at = float("-inf")

    def update(self, now: float, ports: Sequence[Port], moving_rate: float, keep: float) -> None:
        if ports == self.ports:
            return
        self.ports = ports
        self._reads.append(now, ports, keep)
        self.down_since = {p.name: self.down_since.get(p.name, now) for p in ports if p.went_down}
        if any(port.rate >= moving_rate for port in ports):
            self._moved_at = now

    def moved_since(self, start: float) -> bool:
        return self._moved_at > start

    def new_errors(self, start: float) -> Iterator[tuple[Port, str, int]]:
        """Each rise of a counter since `start`, between two reads that found the port up."""
        for earlier, later in pairwise(self._reads.reaching(start)):
            counts = {port.name: port.errors for port in earlier if port.up}
            for port in later:
                if port.up and (before := counts.get(port.name, port.errors)) != port.errors:
                    for counter, count in port.errors.items():
                        if count > before.get(counter, count):  # a step down is a reset
                            yield port, counter, count - before[counter]
