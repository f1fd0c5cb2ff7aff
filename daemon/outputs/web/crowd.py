"""Who is connected, and who must leave to make room. A newcomer is never turned away."""

import asyncio
import os
import resource
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

MAX_CONNECTIONS = 256
MAX_UNSENT_BYTES = 8 * 2**20
_SPARE_DESCRIPTORS = 8


@dataclass(eq=False)
class Seat:
    peer: str
    task: "asyncio.Task[None]"
    served: bool = False  # it has had an answer that needs credentials, where there are any


class Crowd:
    def __init__(self, refused: Counter[str]) -> None:
        self._refused = refused
        self._seats: dict[Seat, None] = {}  # the one longest without an answer first
        self._unsent: dict[Seat, int] = {}
        self._spares: list[int] = []
        self._keep_spares()

    def enter(self, seat: Seat) -> None:
        self._seats[seat] = None

    def leave(self, seat: Seat) -> None:
        """Call it once the socket is closed."""
        self._forget(seat)
        self._keep_spares()

    def note_served(self, seat: Seat) -> None:
        seat.served = True
        if seat in self._seats:
            self._seats[seat] = self._seats.pop(seat)

    def note_unsent(self, seat: Seat, size: int) -> None:
        """An answer stays in memory until it is read, so slow readers share a budget."""
        self._unsent.pop(seat, None)
        if size:
            while self._unsent and sum(self._unsent.values()) + size > MAX_UNSENT_BYTES:
                self.evict(next(iter(self._unsent)), "slow_reader")
            self._unsent[seat] = size

    def is_overfull(self) -> bool:
        """Most descriptors are left for the logs and the driver."""
        descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        return len(self._seats) > min(MAX_CONNECTIONS, descriptors // 4)

    def make_room(self, reason: str) -> None:
        """Close the stalest connection of whichever address holds the most.

        Those that have been served count apart, so that a scraper's outlasts a flood of idle
        ones even from its own address.
        """
        groups: dict[tuple[str, bool], list[Seat]] = {}
        for seat in self._seats:
            groups.setdefault((seat.peer, seat.served), []).append(seat)
        if groups:
            largest = max(groups.values(), key=lambda seats: (len(seats), not seats[0].served))
            self.evict(largest[0], reason)

    def free_descriptor(self) -> bool:
        """Returns whether one is free now. If not, one will be soon, if any can be."""
        if self._spares:
            os.close(self._spares.pop())
            return True
        self.make_room("descriptors")
        return False

    def evict(self, seat: Seat, reason: str | None) -> None:
        if reason:
            self._refused[reason] += 1
        self._forget(seat)
        seat.task.cancel()

    def __len__(self) -> int:
        return len(self._seats)

    def close(self) -> None:
        while self._spares:
            os.close(self._spares.pop())

    def _forget(self, seat: Seat) -> None:
        self._seats.pop(seat, None)
        self._unsent.pop(seat, None)

    def _keep_spares(self) -> None:
        with suppress(OSError):
            while len(self._spares) < _SPARE_DESCRIPTORS:
                self._spares.append(os.open(os.devnull, os.O_RDONLY))
