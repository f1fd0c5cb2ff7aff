"""The numbers in an error that the advice rests on: a port, and the use of a GPU's memory."""

import re

from gpuwhy.model.events import GpuMemory

_PORT = re.compile(r"(?:[Pp]ort:? `?|[\]\d*]:|', )(\d{2,5})\b(?![.:]\d|\])")
_SIZE = r"(\d{1,9}(?:\.\d{1,3})?) (bytes|[KMG]iB)"
_UNITS = {"bytes": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}
_PROCESS = re.compile(rf"Process (\d{{1,9}}) has {_SIZE} memory in use")
_MOST_PROCESSES = 16
_READ = 2000
# Each in PyTorch's wording since 2.1, and in the one before.
_FIGURES = {
    "requested": [rf"Tried to allocate {_SIZE}"],
    "total": [rf"total capaci?ty of {_SIZE}", rf"{_SIZE} total capacity"],
    "free": [rf"{_SIZE} (?:is )?free"],
    "allocated": [rf"{_SIZE} (?:is allocated by PyTorch|already allocated)"],
    "unused": [rf"{_SIZE} (?:is reserved by PyTorch but unallocated|cached)"],
    "reserved": [rf"{_SIZE} reserved in total"],
    "own": [rf"this process has {_SIZE}"],
}


def port_in(words: str) -> int | None:
    found = _PORT.search(words)
    return int(found[1]) if found and int(found[1]) < 2**16 else None


def gpu_memory_in(text: str) -> GpuMemory | None:
    """From PyTorch's out-of-memory error. None if that is cut short, or is another library's."""
    text = text[:_READ]
    sizes = {
        name: _bytes(*found.groups())
        for name, wordings in _FIGURES.items()
        for wording in wordings
        if (found := re.search(wording, text))
    }
    if not {"requested", "total", "free", "allocated"} <= sizes.keys():
        return None
    allocated, own = sizes["allocated"], sizes.get("own")
    unused = sizes.get("unused", max(sizes.get("reserved", 0) - allocated, 0))
    listed = _PROCESS.findall(text)[:_MOST_PROCESSES]
    others = {int(pid): _bytes(number, unit) for pid, number, unit in listed}
    # In a container PyTorch does not know its own PID, and lists itself among the rest.
    large_enough = [pid for pid, size in others.items() if size >= allocated]
    if own is None and large_enough:
        own = others.pop(min(large_enough, key=others.__getitem__))
    largest = max(others, key=others.__getitem__, default=None)
    return GpuMemory(
        sizes["requested"],
        sizes["total"],
        sizes["free"],
        allocated,
        unused,
        own,
        largest,
        others.get(largest or 0, 0),
    )


def _bytes(number: str, unit: str) -> int:
    return round(float(number) * _UNITS[unit])
