"""How much of its parent's memory a forked process has copied.

A fork's resident size includes the pages that it still shares, and does not change when it copies
one by writing to it. `smaps_rollup` would tell, but walks every page of the process while holding
its memory map's lock. This reads a fixed sample of pages from `pagemap` instead.
"""

import os
import re
from collections.abc import Iterable, Iterator

from gpuwhy.collectors.jobs.procfs import read

PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
_PROBES = 192  # places in the address space
_PAGES_A_PROBE = 16
_MAX_MAPS_BYTES = 2 << 20
_ENTRY_BYTES = 8
# An entry's last byte: present 0x80, swapped 0x40, of a file 0x20, mapped by nobody else 0x01.
_SHARED, _COPIED, _SWAPPED = 0x80, 0x81, 0x40
_PRIVATE_RANGE = re.compile(rb"\n(\w+)-(\w+) rw-p 0+ 00:00 ")


class PageSample:
    """The same pages of one process each time, so that the sample's error makes no trend."""

    def __init__(self, folder: str, resident_bytes: int) -> None:
        self._path = f"{folder}/pagemap"
        probes = self._read(_spread(read(f"{folder}/maps", _MAX_MAPS_BYTES) or b""))
        resident = sum(
            pages.count(state) for pages in probes.values() for state in (_SHARED, _COPIED)
        )
        self._bytes_a_page = resident_bytes / resident if resident else 0.0
        # A page that is the process's own, or is not there, will not come from its parent again.
        self._places = [place for place, pages in probes.items() if _SHARED in pages]

    def shared_bytes(self) -> int | None:
        """What it still shares with its parent. None if its pages can't be read."""
        probes = self._read(self._places)
        if not self._bytes_a_page or len(probes) < len(self._places):
            return None
        shared = sum(pages.count(_SHARED) + pages.count(_SWAPPED) for pages in probes.values())
        return round(shared * self._bytes_a_page)

    def _read(self, places: Iterable[int]) -> dict[int, bytes]:
        """A byte for each page, by the number of the probe's first page."""
        size = _PAGES_A_PROBE * _ENTRY_BYTES
        try:
            with open(self._path, "rb", buffering=0) as file:
                number = file.fileno()
                entries = {at: os.pread(number, size, at * _ENTRY_BYTES) for at in places}
        except OSError:
            return {}
        return {at: data[_ENTRY_BYTES - 1 :: _ENTRY_BYTES] for at, data in entries.items() if data}


def _spread(maps: bytes) -> Iterator[int]:
    """The numbers of pages at even distances through the process's writable anonymous memory."""
    ranges = [
        (int(start, 16) // PAGE_BYTES, int(end, 16) // PAGE_BYTES)
        for start, end in _PRIVATE_RANGE.findall(maps)
    ]
    stride = max(sum(end - start for start, end in ranges) // _PROBES, _PAGES_A_PROBE) | 1
    skip = stride // 2
    for start, end in ranges:
        yield from range(start + skip, end, stride)
        skip = (start + skip - end) % stride
