"""Recent values in time order, and the arithmetic that rules do on them."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import Generic, TypeVar

Item = TypeVar("Item")

# A span counts as observed if its first sample comes within this share of it, or if samples
# no further apart than the second share lie either side of its start.
_LATE_START = 0.15
_WIDEST_GAP = 0.6


class Series(Generic[Item]):
    """Values with their times, of which old ones are dropped."""

    def __init__(self) -> None:
        self._times: list[float] = []
        self._items: list[Item] = []

    def append(self, time: float, item: Item, keep: float) -> None:
        """Add `item`. One value older than `keep` seconds stays, as a counter's starting point."""
        self._times.append(time)
        self._items.append(item)
        if (expired := bisect_right(self._times, time - keep) - 1) > 0:
            del self._times[:expired], self._items[:expired]

    @property
    def last(self) -> Item | None:
        return self._items[-1] if self._items else None

    def since(self, start: float) -> list[Item]:
        return self._items[bisect_right(self._times, start) :]

    def reaching(self, start: float) -> list[Item]:
        """As `since`, after the value that held at `start`."""
        return self._items[max(bisect_right(self._times, start) - 1, 0) :]

    def covering(self, start: float, end: float) -> list[Item]:
        """As `since`, but nothing unless the values were taken throughout."""
        first = bisect_right(self._times, start)
        if first == len(self._times):
            return []
        slack = (end - start) * _LATE_START
        before = self._times[first - 1] if first else None
        straddled = (
            before is not None and self._times[first] - before <= (end - start) * _WIDEST_GAP
        )
        return self._items[first:] if straddled or self._times[first] <= start + slack else []


def share(items: Sequence[Item], holds: Callable[[Item], object]) -> float:
    return len(list(filter(holds, items))) / len(items) if items else 0.0


def mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known else None


def quantile(values: Iterable[float | None], position: float) -> float | None:
    known = sorted(value for value in values if value is not None)
    return known[round(position * (len(known) - 1))] if known else None


def rises(counts: Iterable[int | None]) -> list[int]:
    """Each step up of a counter. A step down is a reset."""
    known = [count for count in counts if count is not None]
    return [new - old for old, new in pairwise(known) if new > old]
