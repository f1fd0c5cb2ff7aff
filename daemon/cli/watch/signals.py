"""Gives the job each signal once, keeps it from `watch`'s helpers, and ends as the job ended.

The job stays in our process group, with the real terminal as its input. So Ctrl-C, Ctrl-Z, `fg` and
`kill %1` reach it by themselves, and only a signal that did not reach it must be passed on.

One that comes while `watch` starts is given to the job as it starts; in the first tenth of a second
it ends Python, and no job is started. The job starts with SIGPIPE and SIGXFSZ at their defaults,
even if they were ignored.
"""

import os
import resource
import select
import signal
import socket
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NoReturn

# But for those that stop a process: the shell learns of Ctrl-Z by our stopping.
AWAITED = signal.valid_signals() - {signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}
_FROM_THE_KERNEL = 0x80  # si_code, as for a key
_SAME_MOMENT_SECONDS = 0.2  # a scheduler signals a job's processes one by one
_WHICH_ARE_PENDING = 0  # a question to a witness; any other is a signal's number


def shield() -> None:
    """From every signal but SIGKILL and SIGSTOP. Children inherit that, from their first moment."""
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())


def fork_helper(name: str, work: Callable[[], None], descriptors: Collection[int]) -> int:
    """Runs `work` in a shielded child that holds only `descriptors`, and returns its PID."""
    if pid := os.fork():
        return pid
    try:
        shield()
        for descriptor in set(map(int, os.listdir("/proc/self/fd"))).difference(descriptors):
            with suppress(OSError):  # the listing's own
                os.close(descriptor)
        with suppress(OSError):  # so that `killall gpuwhy` means `watch` alone
            Path("/proc/self/comm").write_text(name)
        work()
    finally:
        os._exit(0)


def is_a_key(received: signal.struct_siginfo) -> bool:
    return received.si_code == _FROM_THE_KERNEL


class _Witness:
    """An idle child, which says whether a signal that we got came to it too."""

    def __init__(self, in_our_group: bool) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:
            self._pid = fork_helper("watch-witness", partial(_answer, theirs), [theirs.fileno()])
        self.in_our_group = in_our_group
        if not in_our_group:
            os.setpgid(self._pid, self._pid)

    def has_died(self) -> bool:
        return bool(select.select([self._socket], [], [], 0)[0])

    def ask(self, question: int) -> None:
        with suppress(OSError):
            self._socket.send(bytes([question]))

    def answer(self) -> bytes:
        """Empty if it has been killed."""
        with suppress(OSError):
            return self._socket.recv(signal.NSIG)
        return b""


def _answer(watch: socket.socket) -> None:
    while question := watch.recv(1):
        if question[0] == _WHICH_ARE_PENDING:
            watch.send(question + bytes(signal.sigpending()))
        else:
            watch.send(b"y" if signal.sigtimedwait(question, _SAME_MOMENT_SECONDS) else b"n")


class Forwarder:
    """Tells a signal to us alone from one to our group, or to every process, by two witnesses."""

    def __init__(self) -> None:
        """With `AWAITED` blocked."""
        self._witnesses = [_Witness(in_our_group=True), _Witness(in_our_group=False)]

    def replace_dead_witnesses(self) -> None:
        with suppress(OSError):
            self._witnesses = [
                _Witness(one.in_our_group) if one.has_died() else one for one in self._witnesses
            ]

    def catch_up(self) -> None:
        """In the job's first process: takes the signals that came to all before it existed."""
        for number in self._ask(_WHICH_ARE_PENDING)[0][1:]:
            os.kill(os.getpid(), number)

    def pass_on(self, received: signal.struct_siginfo, job: int) -> None:
        to_group, to_all = self._ask(number := received.si_signo)
        # Signals in quick succession may have merged into one there, and not here.
        if to_group == b"y" and signal.sigtimedwait([number], 0):
            self._ask(number)
        with suppress(OSError):
            if os.getpgid(job) == os.getpgrp():
                has_it = to_group == b"y" if to_group else is_a_key(received)
            else:
                has_it = to_all == b"y"
            if not has_it and received.si_pid != os.getpid():  # such as our own SIGPIPE
                os.kill(job, number)

    def _ask(self, question: int) -> list[bytes]:
        for witness in self._witnesses:
            witness.ask(question)
        return [witness.answer() for witness in self._witnesses]


def end_as(status: int) -> NoReturn:
    """`status` is an exit code, or minus a signal. A shell's loop stops only for a real SIGINT."""
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # the job's own core is the one to keep
        with suppress(OSError):  # SIGKILL has no handler
            signal.signal(-status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-status])
        signal.raise_signal(-status)
    os._exit(status if status >= 0 else 128 - status)
