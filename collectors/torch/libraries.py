"""Finds PyTorch in a process: its version, and the addresses of what it records."""

import os
import re
import stat
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from typing import Literal

from gpuwhy.bounded import remember
from gpuwhy.collectors.torch.memory import Garbled, Memory
from gpuwhy.collectors.torch.symbols import find_symbols
from gpuwhy.model.collectives import Backend

Variable = Backend | Literal["backward_passes"]

CPU_LIBRARY, CUDA_LIBRARY = b"libtorch_cpu.so", b"libtorch_cuda.so"
SYMBOLS: Mapping[bytes, Mapping[bytes, Variable]] = {
    CPU_LIBRARY: {
        b"_ZN5torch8autograd12_GLOBAL__N_113graph_task_idE": "backward_passes",
        b"_ZZN4c10d14FlightRecorderIN3c105EventEE3getEvE8instance": "gloo",
    },
    CUDA_LIBRARY: {
        b"_ZZN4c10d14FlightRecorderIN3c104cuda9CUDAEventEE3getEvE8instance": "nccl",
        b"_ZZN4c10d14FlightRecorderIN2at4cuda9CUDAEventEE3getEvE8instance": "nccl",
    },
}
_MAPPING = re.compile(
    rb"([0-9a-f]+)-\S+ ..(.). ([0-9a-f]+) \S+ \d+ +"
    rb"(/.*/(libtorch_(?:cpu|cuda)\.so))(?: \(deleted\))?$"
)
_VERSION = re.compile(rb"^__version__ = ['\"](\d{1,3}\.\d{1,3}[\w.+-]{0,60})['\"]", re.MULTILINE)
_MOST_MAPPINGS = 1 << 16
_PAGE = 4096
_MOST_FILES = 64
# So that one user's ever new files take 2% of a core at the most, after the first two seconds.
_REST, _LONGEST_REST = 50, 100.0


@dataclass(frozen=True)
class Library:
    """One of PyTorch's libraries, as a process has loaded it."""

    name: bytes
    path: bytes  # as the process sees it
    address: int


def loaded_libraries(folder: str) -> dict[bytes, Library]:
    """By name. `folder` is the process's in /proc. Raises OSError."""
    starts, loaded = dict[bytes, int](), dict[bytes, Library]()
    with open(f"{folder}/maps", "rb") as maps:
        for line in islice(maps, _MOST_MAPPINGS):
            if b"/libtorch_c" in line and (mapping := _MAPPING.match(line)):
                address, executable, offset, path, name = mapping.groups()
                if not int(offset, 16):
                    starts[path] = int(address, 16)
                # A symboliser maps the file too, but not to run it.
                if executable == b"x" and path in starts:
                    loaded.setdefault(name, Library(name, path, starts[path]))
    return loaded


def read_version(folder: str, library: Library) -> str:
    """Such as 2.11.0+cu128, or empty."""
    package = os.path.dirname(os.path.dirname(library.path))
    with suppress(OSError), _opened(folder, package + b"/version.py") as descriptor:
        if found := _VERSION.search(os.read(descriptor, _PAGE)):
            return found[1].decode()
    return ""


class Symbols:
    """Remembers each file's symbols, as finding them reads about 100 MB."""

    def __init__(self) -> None:
        self._files: dict[tuple[int, ...], dict[bytes, int]] = {}
        self._rested_at: dict[int, float] = {}  # by user

    def addresses(self, folder: str, library: Library, memory: Memory) -> dict[Variable, int]:
        """Empty if the library is stripped, or its file is not the one that was loaded.

        Raises OSError if it may be otherwise later, or the file may not be read.
        """
        variables, offsets = SYMBOLS[library.name], {}
        missing = (FileNotFoundError, NotADirectoryError, Garbled)
        with suppress(*missing), _opened(folder, library.path) as descriptor:
            # The first page holds the size of each segment, and the build's id.
            if os.pread(descriptor, _PAGE, 0) == memory.read(library.address, _PAGE):
                offsets = self._offsets(os.stat(folder).st_uid, descriptor, variables)
        return {variables[n]: library.address + offsets[n] for n in variables.keys() & offsets}

    def _offsets(self, user: int, descriptor: int, names: Collection[bytes]) -> dict[bytes, int]:
        file = os.fstat(descriptor)
        # A user's own file system can claim any identity, so no user shares another's.
        key = (user, file.st_dev, file.st_ino, file.st_size, file.st_ctime_ns)
        if key not in self._files:
            now, began = time.monotonic(), time.thread_time()
            if (rested_at := max(self._rested_at.get(user, 0), now)) > now + _LONGEST_REST:
                raise BlockingIOError
            remember(self._files, key, find_symbols(descriptor, names), _MOST_FILES)
            remember(self._rested_at, user, rested_at + _REST * (time.thread_time() - began))
        return self._files[key]


@contextmanager
def _opened(folder: str, path: bytes) -> Iterator[int]:
    """A file by the name that it has for a process, which may be in a container."""
    with ExitStack() as descriptors:
        # O_PATH opens nothing, so a FIFO can't block and a device is not touched.
        pinned = os.open(os.fsencode(folder) + b"/root" + path, os.O_PATH | os.O_NOFOLLOW)
        descriptors.callback(os.close, pinned)
        status = os.fstat(pinned)
        if not stat.S_ISREG(status.st_mode) or not status.st_size:  # as /proc/kmsg has none
            raise FileNotFoundError
        descriptor = os.open(f"/proc/self/fd/{pinned}", os.O_RDONLY | os.O_NONBLOCK)
        descriptors.callback(os.close, descriptor)
        yield descriptor
