"""Passes a job's output on, byte for byte, whichever of `watch`'s processes is killed.

Three processes hold each stream open. One relays it, and its twin waits for it to die; each
replaces the other. The third becomes `cat` if both die at once, as by `pkill -9 -f`. Bytes go
from pipe to pipe inside the kernel, so a process that is killed takes none with it.

A pager that reads keys from its standard error gets none, as that is not the real terminal.

A kill of the relay at work can repeat up to 4 KiB, if a pipe's reader is behind. It can lose one
read, if the kernel cannot `splice` a terminal. The output of a process that the job leaves behind
is passed on until that ends.
"""

import errno
import fcntl
import os
import select
import signal
import socket
import stat
import subprocess
import termios
from contextlib import suppress

from gpuwhy.daemon.cli.watch.ring import Ring
from gpuwhy.daemon.cli.watch.signals import fork_helper, shield
from gpuwhy.libc import tee

_LAST_CHUNKS = 512  # more than a pipe or a terminal can hold when the job ends
_OUTPUT_FLAGS = 1  # of a terminal's attributes
_LAST_RESORT = 'read -r _ <&2; exec cat "/proc/self/fd/$0" - 2>/dev/null'


class Relay:
    """Stands between the job and one place that it writes to. A terminal stays a terminal."""

    def __init__(self, destination: int) -> None:
        self.copy = Ring.create("stdout" if destination == 1 else "stderr")
        self._destination, self._is_terminal = destination, os.isatty(destination)
        self._source, self.job_end = os.openpty() if self._is_terminal else os.pipe()
        self.link = os.readlink(f"/proc/self/fd/{self.job_end}")
        self._is_pipe = stat.S_ISFIFO(os.fstat(destination).st_mode)
        self._job_group = os.getpgrp()
        if self._is_terminal:
            modes = termios.tcgetattr(destination)
            # The real terminal turns \n into \r\n. Twice would change the bytes.
            self._processing = modes[_OUTPUT_FLAGS] & termios.OPOST
            modes[_OUTPUT_FLAGS] &= ~termios.OPOST
            termios.tcsetattr(self.job_end, termios.TCSANOW, modes)
            self._modes = termios.tcgetattr(self.job_end)
            self.resize()
        self._taken, self._take = os.pipe()  # what has been read, and is yet to be written
        # `watch` writes when the job is over, and is answered when all has been passed on.
        self._relay, self._watch = (end.detach() for end in socket.socketpair())
        both_died, alive = os.pipe()
        subprocess.Popen(
            ["/bin/sh", "-c", _LAST_RESORT, str(self._taken)],
            stdin=self._source,
            stdout=destination,
            stderr=both_died,
            pass_fds=[self._taken],
            env={"PATH": os.environ.get("PATH", "") + os.pathsep + os.defpath},
            preexec_fn=_step_aside,  # noqa: PLW1509 (there is no thread)
        )
        own = [self._source, self._taken, self._take, self._watch, alive]
        fork_helper("watch-relay", self._run, [*own, destination, self.copy.descriptor])
        for descriptor in (*own, both_died):
            os.close(descriptor)

    def resize(self) -> bool:
        """Returns whether the window's size has changed."""
        with suppress(OSError):
            if self._is_terminal and (size := _size(self._destination)) != _size(self.job_end):
                fcntl.ioctl(self.job_end, termios.TIOCSWINSZ, size)
                return True
        return False

    def finish(self) -> None:
        """The job has ended. A process that it has left behind may write on."""
        os.close(self.job_end)
        with suppress(OSError):
            os.write(self._relay, b"!")

    @property
    def busy(self) -> bool:
        """Whether some of what was written before `finish` is still to be passed on."""
        return not _is_readable(self._relay)

    def _run(self) -> None:
        _step_aside()
        # As any filter has them, which is how an agent follows the output to `| tee train.log`.
        os.dup2(self._source, 0)
        os.dup2(self._destination, 1)
        self._last_chunks = _LAST_CHUNKS
        while True:
            twin_end, own_end = (end.detach() for end in socket.socketpair())
            try:
                twin = os.fork()
            except OSError:  # at the limit of processes, it works alone
                self._relay_until(own_end)
                return
            if twin == 0:
                os.close(own_end)
                os.read(twin_end, 1)
                os.close(twin_end)
                continue
            os.close(twin_end)
            try:
                if self._relay_until(own_end):
                    return
            finally:
                os.kill(twin, signal.SIGKILL)
                os.waitpid(twin, 0)
                os.close(own_end)

    def _relay_until(self, twin_died: int) -> bool:
        """Returns whether the stream has ended."""
        peeked, peek = os.pipe()
        chunk = fcntl.fcntl(self._take, fcntl.F_GETPIPE_SZ)
        # Reading ends in EIO on a terminal. If writing fails, closing our end tells the job so.
        with suppress(OSError):
            while True:
                while _is_readable(self._taken):
                    _move(self._taken, self._destination, chunk)
                job_over = [self._watch] if self._last_chunks else []
                ready = select.select([self._source, twin_died, *job_over], [], [])[0]
                if twin_died in ready:
                    os.close(peeked)
                    os.close(peek)
                    return False
                if self._watch in ready:
                    self._last_chunks = self._last_chunks - 1 if _is_readable(self._source) else 0
                    if not self._last_chunks:
                        with suppress(OSError):  # `watch` was killed
                            os.write(self._watch, b"!")
                        continue
                if not _move(self._source, self._take, chunk):
                    break
                self._follow_modes()
                data = os.read(peeked, tee(self._taken, peek, chunk))
                with suppress(OSError):  # which costs only the diagnosis
                    self.copy.write(data)
                self._pack(data)
        self._follow_modes()
        return True

    def _pack(self, data: bytes) -> None:
        """Writes a short piece to a pipe whose reader is behind: spliced, 16 lines would fill it.

        A kill between the two calls repeats the piece.
        """
        if self._is_pipe and len(data) < select.PIPE_BUF and _has_unread(self._destination):
            with suppress(BlockingIOError):
                os.read(self._taken, os.write(self._destination, data))

    def _follow_modes(self) -> None:
        """Curses sets the keyboard's modes through its output, so they must reach the real one."""
        with suppress(termios.error):
            if self._is_terminal and (modes := termios.tcgetattr(self._source)) != self._modes:
                with suppress(OSError):  # it is nobody's controlling terminal here
                    if os.tcgetpgrp(self._destination) != self._job_group:
                        return  # the keyboard is the shell's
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


def _step_aside() -> None:
    """Out of the job's process group, since `kill -9 %1` spares ranks that have their own."""
    shield()
    os.setpgid(0, 0)


def _move(source: int, destination: int, most: int) -> int:
    """In one step, which no kill can cut in two, if the kernel can splice this kind of file."""
    while True:
        try:
            return os.splice(source, destination, most)
        except BlockingIOError:
            select.select([], [destination], [])
        except OSError as error:
            if error.errno != errno.EINVAL:
                raise
            break
    data = rest = os.read(source, most)
    while rest:
        select.select([], [destination], [])
        with suppress(BlockingIOError):
            rest = rest[os.write(destination, rest) :]
    return len(data)


def _is_readable(descriptor: int) -> bool:
    return bool(select.select([descriptor], [], [], 0)[0])


def _has_unread(pipe: int) -> bool:
    return any(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)))


def _size(terminal: int) -> bytes:
    return fcntl.ioctl(terminal, termios.TIOCGWINSZ, bytes(8))
