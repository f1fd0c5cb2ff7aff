"""Gives the job each signal once, and ends this process as the job ended.

The job stays in our process group, with the real terminal as its input. So Ctrl-C, Ctrl-Z, `fg` and
`kill %1` reach it by themselves, and only a signal that was sent to us alone must be passed on.
"""

import os
import resource
import signal
from contextlib import suppress
from typing import NoReturn

PASSED_ON = {
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGTERM,
    signal.SIGUSR1,
    signal.SIGUSR2,
    signal.SIGALRM,
    signal.SIGXCPU,
    signal.SIGABRT,
}
_FROM_THE_KERNEL = 0x80  # si_code, as for a key
_SAME_MOMENT_SECONDS = 0.05  # a scheduler signals a job's processes one by one


class GroupWitness:
    """An idle child in our process group. A signal that it also got was sent to all of us."""

    def __init__(self) -> None:
        """With `PASSED_ON` blocked, and before any thread is started."""
        questions, self._questions = os.pipe()
        self._answers, answers = os.pipe()
        if os.fork() == 0:
            try:
                os.dup2(questions, 0)
                os.dup2(answers, 1)
                os.closerange(2, 1 << 16)
                while number := os.read(0, 1):
                    os.write(1, b"y" if signal.sigtimedwait(number, _SAME_MOMENT_SECONDS) else b"n")
            finally:
                os._exit(0)
        os.close(questions)
        os.close(answers)

    def pass_on(self, received: signal.struct_siginfo, job: int) -> None:
        try:
            os.write(self._questions, bytes([received.si_signo]))
            to_all = os.read(self._answers, 1) == b"y"
        except OSError:  # someone has killed it
            to_all = received.si_code == _FROM_THE_KERNEL
        with suppress(OSError):
            if not to_all or os.getpgid(job) != os.getpgrp():
                os.kill(job, received.si_signo)


def end_as(status: int) -> NoReturn:
    """`status` is an exit code, or minus a signal. A shell's loop stops only for a real SIGINT."""
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # the job's own core is the one to keep
        with suppress(OSError):  # SIGKILL has no handler
            signal.signal(-status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-status])
        signal.raise_signal(-status)
    os._exit(status if status >= 0 else 128 - status)
