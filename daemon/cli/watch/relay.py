"""Passes a job's output on, byte for byte, and keeps a copy for the diagnosis.

A pager that reads keys from its standard error gets none, as that is not the real terminal.
"""

import fcntl
import os
import select
import stat
import subprocess
import termios
import threading
from contextlib import suppress

MAX_COPY_BYTES = 64 << 20  # then the copy starts again, as a rotated log does
_CHUNK = 64 << 10
_LAST_CHUNKS = 512  # more than a pipe or a terminal can hold when the job ends
_OUTPUT_FLAGS = 1  # of a terminal's attributes


class Relay:
    """Stands between the job and one place that it writes to. A terminal stays a terminal."""

    def __init__(self, destination: int) -> None:
        self._destination, self._is_terminal = destination, os.isatty(destination)
        self._source, self.job_end = os.openpty() if self._is_terminal else os.pipe()
        self._job_over = os.eventfd(0)
        self._thread: threading.Thread | None = None
        if self._is_terminal:
            modes = termios.tcgetattr(destination)
            # The real terminal turns \n into \r\n. Twice would change the bytes.
            self._processing = modes[_OUTPUT_FLAGS] & termios.OPOST
            modes[_OUTPUT_FLAGS] &= ~termios.OPOST
            termios.tcsetattr(self.job_end, termios.TCSANOW, modes)
            self._modes = termios.tcgetattr(self.job_end)
            self.resize()

    @property
    def busy(self) -> bool:
        return bool(self._thread and self._thread.is_alive())

    def resize(self) -> bool:
        """Returns whether the window's size has changed."""
        with suppress(OSError):
            if self._is_terminal and (size := _size(self._destination)) != _size(self._source):
                fcntl.ioctl(self._source, termios.TIOCSWINSZ, size)
                return True
        return False

    def start(self, copy: int | None) -> None:
        """Once the job holds its end."""
        os.close(self.job_end)
        self._thread = threading.Thread(target=self._run, args=(copy,), daemon=True)
        self._thread.start()

    def finish(self) -> None:
        os.eventfd_write(self._job_over, 1)

    def _run(self, copy: int | None) -> None:
        # Reading ends in EIO on a terminal. If writing fails, closing our end tells the job so.
        with suppress(OSError):
            last_chunks = _LAST_CHUNKS
            while last_chunks:
                ready = select.select([self._source, self._job_over], [], [])[0]
                if self._source not in ready:
                    break
                last_chunks -= self._job_over in ready
                if not self._pass_on(copy):
                    last_chunks = -1
                    break
            if last_chunks >= 0:  # the job has left a process behind, which may write on
                subprocess.Popen(
                    ["cat"], stdin=self._source, stdout=self._destination, stderr=subprocess.DEVNULL
                )
        self._follow_modes()
        self._is_terminal = False
        os.close(self._source)

    def _pass_on(self, copy: int | None) -> bool:
        data = os.read(self._source, _CHUNK)
        self._follow_modes()
        rest = memoryview(data)
        while rest:
            try:
                rest = rest[os.write(self._destination, rest) :]
            except BlockingIOError:
                select.select([], [self._destination], [])
        if copy is not None:
            with suppress(OSError):  # a full disk costs only the diagnosis
                if os.fstat(copy).st_size > MAX_COPY_BYTES:
                    os.ftruncate(copy, 0)
                os.write(copy, data)
        return bool(data)

    def _follow_modes(self) -> None:
        """Curses sets the keyboard's modes through its output, so they must reach the real one."""
        with suppress(termios.error):
            if self._is_terminal and (modes := termios.tcgetattr(self._source)) != self._modes:
                self._modes = list(modes)
                modes[_OUTPUT_FLAGS] |= self._processing
                termios.tcsetattr(self._destination, termios.TCSADRAIN, modes)


def relays() -> dict[int, Relay]:
    """By descriptor. A file needs none, and streams to one place share one, to stay in order."""
    found: dict[int, Relay] = {}
    for stream in (1, 2):
        if not is_file(stream):
            shared = 1 in found and os.path.sameopenfile(1, stream)
            found[stream] = found[1] if shared else Relay(stream)
    return found


def is_file(stream: int) -> bool:
    return stat.S_ISREG(os.fstat(stream).st_mode)


def _size(terminal: int) -> bytes:
    return fcntl.ioctl(terminal, termios.TIOCGWINSZ, bytes(8))
