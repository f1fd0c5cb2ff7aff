"""A ring buffer in memory, through which one stream of a job's output reaches the diagnosis.

The writer never waits. A reader that falls a whole ring behind skips to what is left, so it always
gets the job's last words. The file's offset, which the processes share, counts the bytes written.
"""

import os

from gpuwhy.libc import memory_file

SIZE = 8 << 20
_BLOCK = 256 << 10  # the most in one read, and no less than any write


class Ring:
    """One process writes, and one other reads."""

    def __init__(self, name: str, descriptor: int) -> None:
        self.name, self.descriptor = name, descriptor
        self._read_to = 0

    @classmethod
    def create(cls, name: str) -> "Ring":
        with memory_file(name) as file:
            return cls(name, os.dup(file.fileno()))

    @property
    def written(self) -> int:
        return os.lseek(self.descriptor, 0, os.SEEK_CUR)

    def write(self, data: bytes) -> None:
        while data:
            at = self.written % SIZE
            count = os.pwrite(self.descriptor, data[: min(SIZE - at, _BLOCK)], at)
            os.lseek(self.descriptor, count, os.SEEK_CUR)
            data = data[count:]

    def read(self, end: int) -> bytes:
        """The next block before `end`, which is a value of `written`. Empty if there is none."""
        gap = b""
        while (start := self._read_to) < end:
            at = start % SIZE
            block = os.pread(self.descriptor, min(end - start, SIZE - at, _BLOCK), at)
            intact = self.written + _BLOCK - SIZE  # a write may be under way
            if start >= intact:
                self._read_to += len(block)
                return gap + block
            self._read_to, gap = intact + _BLOCK, b"\n"  # or two halves would make one line
        return gap
