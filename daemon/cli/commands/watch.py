"""`gpuwhy watch`: runs a job as it would have run, diagnoses it meanwhile, and reports at its end.

This process only starts the others and passes signals on, so that little can go wrong in it.
"""

import argparse
import errno
import json
import math
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from gpuwhy.daemon.cli.watch import yama
from gpuwhy.daemon.cli.watch.answers import STOPPED_ON_HANG, Answers, Word
from gpuwhy.daemon.cli.watch.relay import Relay, is_file, relays
from gpuwhy.daemon.cli.watch.signals import AWAITED, Forwarder, end_as, is_a_key, shield
from gpuwhy.errors import COULD_NOT_RUN, UserError
from gpuwhy.text import printable

_START_SECONDS = 10  # that the job waits for the diagnosis, at most
_REPORT_SECONDS = 30  # and that its end waits for the report and the last notifications
_STOPPING_SECONDS = 120  # and for --stop-on-hang to end the processes that are left
_OUTPUT_SECONDS = 5  # and that the report waits for a slow reader of the job's output
_SAVING_SECONDS = 300  # a job that ends later than this after SIGTERM has ignored it
_TO_END = (signal.SIGINT, signal.SIGTERM, signal.SIGQUIT)
_NOT_FOUND, _NOT_EXECUTABLE = 127, 126  # as a shell's
# A value, and its variable. It is set for the job unless the user has set that, or its older name.
_DEFAULTS = {
    "PyTorch's Flight Recorder": (
        b"2000",
        b"TORCH_FR_BUFFER_SIZE",
        b"TORCH_NCCL_TRACE_BUFFER_SIZE",
    ),
    "Python's faulthandler": (b"1", b"PYTHONFAULTHANDLER"),
}
# Without the job's folder on the path, whose own `random.py` would be imported.
_DIAGNOSE = (
    "import sys; sys.path = list(filter(None, sys.path)); "
    "from gpuwhy.daemon.cli.watch.diagnosis import main; "
    "import json; main(**json.loads(sys.argv[1]))"
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [-h] [--config FILE] [--stop-on-hang TIME] -- COMMAND..."
    parser.epilog = (
        "So that a hang gets its collective and a crash its line, the job runs with "
        "TORCH_FR_BUFFER_SIZE=2000 and PYTHONFAULTHANDLER=1. "
        "Your own values are kept: TORCH_FR_BUFFER_SIZE=0 and PYTHONFAULTHANDLER= turn them off."
    )
    parser.add_argument("--config", metavar="FILE", help="to send messages; none is needed")
    parser.add_argument(
        "--stop-on-hang",
        metavar="TIME",
        help="end the job once a hang has paged for this long, such as 5m, and exit with "
        f"{STOPPED_ON_HANG}",
    )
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
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, AWAITED)
    on_child = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:  # a closed stream, as after `>&-`
        os.set_inheritable(spare, True)
    os.close(spare)
    signals, watch = Forwarder(), os.getpid()

    def prepare() -> None:
        yama.let_read(watch)
        signal.signal(signal.SIGCHLD, on_child)
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        signals.catch_up()
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    streams: dict[int, Relay] = {}
    diagnosis, answers = None, Answers()
    try:
        streams = relays()
        diagnosis = _start_diagnosis(arguments, Path(command[0]).name, {*streams.values()}, answers)
    except OSError as error:
        _say(f"the job runs without a diagnosis: {error}")
    except _Refused:
        return COULD_NOT_RUN
    try:
        job = _start_job(command, streams, prepare)
    except OSError as error:
        _say(f"{command[0]}: {error.strerror}")
        return _NOT_FOUND if isinstance(error, FileNotFoundError) else _NOT_EXECUTABLE
    return end_as(_follow(job, signals, {*streams.values()}, diagnosis, answers))


class _Refused(Exception):
    """An option or the configuration is wrong, and the diagnosis has said how."""


def _start_diagnosis(
    arguments: argparse.Namespace, name: str, every: Collection[Relay], answers: Answers
) -> subprocess.Popen[bytes]:
    order = {
        "answer": answers.pipe,
        "config_file": arguments.config,
        "stop_on_hang": arguments.stop_on_hang,
        "name": name,
        "files": [os.readlink(f"/proc/self/fd/{stream}") for stream in (1, 2) if is_file(stream)],
        "copies": {relay.link: (relay.copy.name, relay.copy.descriptor) for relay in every},
    }
    diagnosis = subprocess.Popen(
        [sys.executable, "-c", _DIAGNOSE, json.dumps(order)],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=2,
        pass_fds=[answers.pipe, *(relay.copy.descriptor for relay in every)],
        start_new_session=True,
        preexec_fn=shield,  # noqa: PLW1509 (there is no thread)
    )
    os.close(answers.pipe)
    if answers.has("refused", _START_SECONDS):
        raise _Refused
    return diagnosis


def _follow(
    job: subprocess.Popen[bytes],
    signals: Forwarder,
    every: Collection[Relay],
    diagnosis: subprocess.Popen[bytes] | None,
    answers: Answers,
) -> int:
    """Until the job has ended and been reported. Returns its status."""
    _tell(diagnosis, job.pid)
    told_to_stop, interrupted = -math.inf, False
    # A process that waits for a dead file server can outlive SIGKILL.
    while (status := job.poll()) is None and not answers.has("stopped"):
        received = signal.sigwaitinfo(AWAITED)
        interrupted |= received.si_signo == signal.SIGINT and answers.has("stopping")
        if received.si_signo == signal.SIGTERM:
            told_to_stop = time.monotonic()
        if sum(relay.resize() for relay in every):
            os.killpg(0, signal.SIGWINCH)  # again, as the job may have asked before we knew
        if received.si_signo == signal.SIGCHLD:
            signals.replace_dead_witnesses()
        else:
            signals.pass_on(received, job.pid)
        if diagnosis and diagnosis.poll():
            _say("the diagnosis has died, which does not affect the job")
            diagnosis = None
    stopped = time.monotonic() - told_to_stop < _SAVING_SECONDS
    stopped |= signal.SIGTERM in signal.sigpending()
    while signal.sigtimedwait(AWAITED, 0):  # those were meant for the job
        pass
    for relay in every:
        relay.finish()

    def passed_on() -> bool:
        return not any(relay.busy for relay in every)

    # A scheduler ends every process once this one has gone, so only a key cuts the report short.
    patient = _wait_until(passed_on, _OUTPUT_SECONDS, is_a_key)
    if reporter := diagnosis:
        if patient:
            _tell(reporter, status or 0, int(stopped))
        patient = _await_report(reporter, answers, patient)
        reporter.kill()
    was_hung = status is None or answers.has("stopping")
    if patient:  # a hung job may have waited for that very reader
        _wait_until(passed_on, _OUTPUT_SECONDS if was_hung else math.inf, lambda _: True)
    if status is None or was_hung:  # after Ctrl-C, no retry loop may go on
        return STOPPED_ON_HANG if patient and not interrupted else -signal.SIGINT
    return status


def _await_report(reporter: subprocess.Popen[bytes], answers: Answers, patient: bool) -> bool:
    """Returns False after a key. That does not cut a stop short, which would leave ranks behind."""

    def until(word: Word | None, seconds: float) -> bool:
        return _wait_until(
            lambda: reporter.poll() is not None or bool(word and answers.has(word)),
            seconds,
            is_a_key,
        )

    patient = patient and until("stopping", _REPORT_SECONDS)
    if not answers.has("stopping"):
        return patient
    while not until("stopped", _STOPPING_SECONDS):
        patient = False
    return patient and until(None, _REPORT_SECONDS)


def _start_job(
    command: Sequence[str], streams: Mapping[int, Relay], prepare: Callable[[], None]
) -> subprocess.Popen[bytes]:
    environment = _job_environment()
    ends = {stream: relay.job_end for stream, relay in streams.items()}

    def start(*words: str) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            words,
            stdout=ends.get(1),
            stderr=ends.get(2),
            env=environment,
            close_fds=False,
            preexec_fn=prepare,  # noqa: PLW1509 (there is no thread)
        )

    try:
        return start(*command)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
        return start("/bin/sh", "-c", 'exec "$0" "$@"', *command)  # a script without a #! line


def _job_environment() -> dict[bytes, bytes]:
    # As it was given: Python adds LC_CTYPE to its own.
    given = Path("/proc/self/environ").read_bytes().split(b"\0")
    environment = {name: value for name, _, value in (one.partition(b"=") for one in given) if name}
    unset = [what for what, row in _DEFAULTS.items() if environment.keys().isdisjoint(row[1:])]
    for what in unset:
        value, name, *_ = _DEFAULTS[what]
        environment[name] = value
    if unset:
        _say(f"turned on {' and '.join(unset)} for this job")
    return environment


def _wait_until(
    done: Callable[[], bool], seconds: float, heeds: Callable[[signal.struct_siginfo], bool]
) -> bool:
    """Or for `seconds`. Returns False if a signal that it `heeds` has cut the wait short."""
    deadline = time.monotonic() + seconds
    while not done() and time.monotonic() < deadline:
        if (received := signal.sigtimedwait(_TO_END, 0.01)) and heeds(received):
            return False
    return True


def _tell(diagnosis: subprocess.Popen[bytes] | None, *numbers: int) -> None:
    with suppress(OSError):
        if diagnosis and diagnosis.stdin:
            diagnosis.stdin.write(f"{' '.join(map(str, numbers))}\n".encode())


def _say(text: str) -> None:
    with suppress(OSError):
        print(f"gpuwhy: {printable(text, 500)}", file=sys.stderr, flush=True)
