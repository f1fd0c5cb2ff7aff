"""`gpuwhy watch`: runs a job as it would have run, diagnoses it meanwhile, and reports at its end.

This process only stands between the job and its terminal, so that little can go wrong in it.
"""

import argparse
import errno
import os
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from gpuwhy.daemon.cli.watch import yama
from gpuwhy.daemon.cli.watch.relay import Relay, is_file, relays
from gpuwhy.daemon.cli.watch.signals import PASSED_ON, GroupWitness, end_as
from gpuwhy.errors import COULD_NOT_RUN, UserError
from gpuwhy.text import printable

_START_SECONDS = 10  # that the job waits for the diagnosis, at most
_REPORT_SECONDS = 30  # and that its end waits for the report and the last notifications
_AWAITED = {*PASSED_ON, signal.SIGCHLD, signal.SIGWINCH, signal.SIGCONT}
_NOT_FOUND, _NOT_EXECUTABLE = 127, 126  # as a shell's
# Without the job's folder on the path, whose own `random.py` would be imported.
_DIAGNOSE = (
    "import sys; sys.path = list(filter(None, sys.path)); "
    "from gpuwhy.daemon.cli.watch.diagnosis import main; main(*sys.argv[1:])"
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [-h] [--config FILE] -- COMMAND..."
    parser.add_argument("--config", metavar="FILE", help="to send messages; none is needed")
    parser.add_argument(
        "command",
        metavar="COMMAND",
        nargs=argparse.REMAINDER,
        help="the job, as you would start it",
    )


def main(arguments: argparse.Namespace) -> int:
    command = arguments.command[arguments.command[:1] == ["--"] :]
    if not command:
        raise UserError("give the job's command, as in `gpuwhy watch -- python train.py`")
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:  # a closed stream, as after `>&-`
        os.set_inheritable(spare, True)
    os.close(spare)
    folder, copy, diagnosis = "", None, None
    try:
        try:
            folder = tempfile.mkdtemp(prefix="gpuwhy-watch-")
            copy = os.open(f"{folder}/output.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
            diagnosis = _start_diagnosis(arguments.config, folder, Path(command[0]).name)
        except OSError as error:
            _say(f"the job runs without a diagnosis: {error}")
        except _Refused:
            return COULD_NOT_RUN
        status = _run(command, copy, diagnosis)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
    return end_as(status)


class _Refused(Exception):
    """The configuration is wrong, and the diagnosis has said how."""


def _start_diagnosis(config: str | None, folder: str, name: str) -> subprocess.Popen[bytes]:
    files = {os.readlink(f"/proc/self/fd/{stream}") for stream in (1, 2) if is_file(stream)}
    answers, answer = os.pipe()
    words = [str(answer), config or "", folder, name, f"{folder}/output.log", *files]
    diagnosis = subprocess.Popen(
        [sys.executable, "-c", _DIAGNOSE, *words],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=2,
        pass_fds=[answer],
        start_new_session=True,  # out of reach of Ctrl-C
    )
    os.close(answer)
    if select.select([answers], [], [], _START_SECONDS)[0] and os.read(answers, 16) == b"refused":
        raise _Refused
    return diagnosis


def _run(
    command: Sequence[str], copy: int | None, diagnosis: subprocess.Popen[bytes] | None
) -> int:
    streams = relays()
    every = set(streams.values())
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
    witness = GroupWitness()
    try:
        job = _start_job(command, streams, mask)
    except OSError as error:
        _say(f"{command[0]}: {error.strerror}")
        return _NOT_FOUND if isinstance(error, FileNotFoundError) else _NOT_EXECUTABLE
    for relay in every:
        relay.start(copy)
    _tell(diagnosis, job.pid)
    while (status := job.poll()) is None:
        received = signal.sigwaitinfo(_AWAITED)
        if received.si_signo in PASSED_ON:
            witness.pass_on(received, job.pid)
        elif sum(relay.resize() for relay in every):
            os.killpg(0, signal.SIGWINCH)  # again, as the job may have asked before we knew
        if diagnosis and diagnosis.poll():
            _say("the diagnosis has died, which does not affect the job")
            diagnosis = None
    while signal.sigtimedwait(_AWAITED, 0):  # those were meant for the job
        pass
    for relay in every:
        relay.finish()
    if _wait_until(lambda: not any(relay.busy for relay in every)) and diagnosis:
        _tell(diagnosis, status)
        deadline, reporter = time.monotonic() + _REPORT_SECONDS, diagnosis
        _wait_until(lambda: reporter.poll() is not None or time.monotonic() > deadline)
    if diagnosis:
        diagnosis.kill()
    return status


def _start_job(
    command: Sequence[str], streams: Mapping[int, Relay], mask: Collection[int]
) -> subprocess.Popen[bytes]:
    watch = os.getpid()

    def prepare() -> None:
        yama.let_read(watch)
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    # As it was given: Python adds LC_CTYPE to its own.
    given = Path("/proc/self/environ").read_bytes().split(b"\0")
    ends = {stream: relay.job_end for stream, relay in streams.items()}

    def start(*words: str) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            words,
            stdout=ends.get(1),
            stderr=ends.get(2),
            env={name: value for name, _, value in (one.partition(b"=") for one in given) if name},
            close_fds=False,
            preexec_fn=prepare,  # noqa: PLW1509 (there is no thread yet)
        )

    try:
        return start(*command)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
        return start("/bin/sh", "-c", 'exec "$0" "$@"', *command)  # a script without a #! line


def _wait_until(done: Callable[[], bool]) -> bool:
    """Returns False if Ctrl-C or `kill` has cut the wait short."""
    while not done():
        if signal.sigtimedwait([signal.SIGINT, signal.SIGTERM, signal.SIGQUIT], 0.01):
            return False
    return True


def _tell(diagnosis: subprocess.Popen[bytes] | None, number: int) -> None:
    with suppress(OSError):
        if diagnosis and diagnosis.stdin:
            diagnosis.stdin.write(b"%d\n" % number)


def _say(text: str) -> None:
    with suppress(OSError):
        print(f"gpuwhy: {printable(text, 500)}", file=sys.stderr, flush=True)
