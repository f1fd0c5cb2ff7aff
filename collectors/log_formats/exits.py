"""What launchers and shells print when one of a job's processes has ended."""

import re
from collections.abc import Iterator

from gpuwhy.collectors.log_formats.masking import masked
from gpuwhy.collectors.log_formats.prefixes import SIGNAL_WORDS, Who, signal_number
from gpuwhy.collectors.log_formats.rules import RANK, Message, Rules, optional_int
from gpuwhy.model.events import SIGNALS, STOP_SIGNALS, Event, Library

rules = Rules()

PID = r"\d{1,9}"
CODE = r"-?\d{1,3}"


def exited(
    message: Message,
    code: int | None,
    who: Who | None = None,
    pid: str | None = None,
    library: Library = "launcher",
) -> Iterator[Event]:
    """The rank in the line's prefix is that of whoever noticed, so it is not taken."""
    if code != 0:
        yield message.failure(
            library, "exit", who=who or Who(), exit_code=code, pid=optional_int(pid), fatal=True
        )


@rules.on(
    "(exitcode: ", regex=rf"failed \(exitcode: ({CODE})\) local_rank: ({RANK}) \(pid: ({PID})"
)
def _torchrun(message: Message) -> Iterator[Event]:
    code, local_rank, pid = message.match.groups()
    return exited(message, int(code), Who(local_rank=int(local_rank)), pid, "pytorch")


@rules.on(
    "death signal", regex=r"Received (?:(\d{1,2})|(?:Signals\.)?(SIG[A-Z]{2,6})) death signal"
)
def _torchrun_signalled(message: Message) -> Iterator[Event]:
    number, name = message.match.groups()
    signal = int(number) if number else SIGNALS.get(name, 0)
    yield message.failure("pytorch", "stop", STOP_SIGNALS.get(signal, "terminated"))


@rules.on(
    "closing signal",
    "forcefully exit",
    regex=rf"Sending process ({PID}) closing signal|Unable to shutdown process ({PID}) via",
)
def _torchrun_stops_a_rank(message: Message) -> Iterator[Event]:
    asked, forced = message.match.groups()
    detail = "forced" if forced else ""
    yield message.event(
        "notice", "pytorch", "rank_stopped", pid=int(asked or forced), detail=detail
    )


@rules.on("return code = ", regex=rf"exits with return code = ({CODE})")
def _deepspeed(message: Message) -> Iterator[Event]:
    """The `--local_rank` before it is merely that of the last command that it started."""
    return exited(message, int(message.match[1]))


@rules.on(
    "terminated with ",
    regex=rf"(?:\[rank: ({RANK})\] )?Child process with PID ({PID}) "
    rf"terminated with code ({CODE})",
)
def _lightning(message: Message) -> Iterator[Event]:
    rank, pid, code = message.match.groups()
    return exited(message, int(code), Who(optional_int(rank)), pid)


@rules.on("terminated with ", regex=rf"-- Process ({RANK}) terminated with the following error")
def _spawn(message: Message) -> tuple[()]:
    message.context.tracebacks.next_rank = Who(local_rank=int(message.match[1]))
    return ()


@rules.on(
    "on signal",
    regex=rf"noticed that process rank ({RANK}) with PID ({PID}) on node \S{{1,100}} exited on"
    r" signal (\d{1,2})",
)
def _mpirun_signal(message: Message) -> Iterator[Event]:
    rank, pid, signal = message.match.groups()
    return exited(message, -int(signal), Who(int(rank)), pid if pid != "0" else None)


@rules.on(
    "BY SIGNAL: ",
    "EXIT CODE: ",
    regex=rf"= {{3}}(?:KILLED BY SIGNAL: (\d{{1,2}})|EXIT CODE: ({CODE}))",
)
def _mpich(message: Message) -> Iterator[Event]:
    """It lists the ranks that it has killed just as the one that failed."""
    signal, code = message.match.groups()
    rank, message.context.exiting_rank = message.context.exiting_rank, None
    # MPICH's "exit code" is the bare number of the signal, where there was one.
    status = -int(signal or code) if signal or code in ("6", "7", "9", "11") else int(code)
    return exited(message, status, Who(None if status == -SIGNALS["SIGKILL"] else rank))


@rules.on(" RUNNING AT ", regex=rf"= {{3}}RANK ({RANK}) PID {PID} RUNNING AT ")
def _intel_mpi_rank(message: Message) -> tuple[()]:
    message.context.exiting_rank = int(message.match[1])
    return ()


@rules.on(".py: error: ", regex=r"(?<!\S)[\w-]{1,100}\.py: error: (.{1,1000})")
def _argparse(message: Message) -> Iterator[Event]:
    words = masked(message.match[1])
    yield message.failure("python", "exception", fatal=True, exception="bad usage", message=words)


@rules.on(
    "Process name: ",
    "scheduler is dead",
    regex=rf"Process name: (?:\[(?:\[[\d,]{{1,24}}\]|[\w.@-]{{1,100}}),)?({RANK})\]?\s{{0,8}}$"
    rf"|Rank ({RANK}) scheduler is dead",
)
def _first_to_exit(message: Message) -> tuple[()]:
    """mpirun, horovodrun and SGLang give the exit code on the next line."""
    message.context.exiting_rank = int(message.match[1] or message.match[2])
    return ()


@rules.after("Exit code: ", regex=rf"Exit code: {{1,8}}({CODE})\s{{0,8}}$")
def _its_exit_code(message: Message) -> Iterator[Event]:
    rank, message.context.exiting_rank = message.context.exiting_rank, None
    if rank is not None:
        yield from exited(message, int(message.match[1]), Who(rank))


@rules.on(
    "Killed",
    "Hangup",
    "Segmentation fault",
    "Bus error",
    "core dumped",
    regex=rf"(?:^|line \d{{1,6}}: {{1,8}}({PID}) )({SIGNAL_WORDS})"
    rf"(?: {{1,24}}\(core dumped\)|  |\s*$)",
)
def _shell(message: Message) -> Iterator[Event]:
    pid, words = message.match.groups()
    # Only the words that have an anchor, or the result would depend on the lines before.
    if words.startswith(("Killed", "Hangup", "Segm", "Bus")) or "core dumped" in message.match[0]:
        yield from exited(message, -(signal_number(words) or 0), pid=pid, library="shell")


@rules.on(
    "Segmentation fault",
    "Bus error",
    " received at ",
    regex=r"(?:Caught signal \d{1,2} \(|\] Signal: )(Segmentation fault|Bus error)"
    r"|\*\*\* (SIGSEGV|SIGBUS|SIGILL|SIGFPE) received at ",
)
def _signal_handler(message: Message) -> Iterator[Event]:
    """Of UCX, Open MPI and Ray."""
    words, name = message.match.groups()
    signal = SIGNALS[name] if name else signal_number(words) or 0
    yield message.failure("launcher", "crash", exit_code=-signal, fatal=True)


@rules.on("Unexpected bus", regex=r"Unexpected bus error encountered in worker")
def _loader_bus_error(message: Message) -> Iterator[Event]:
    yield message.failure("pytorch", "complaint", "small_shm")


@rules.on(
    "No space left",
    "quota exceeded",
    regex=r"No space left on device|Disk quota exceeded",
    trouble=False,
)
def _cannot_write(message: Message) -> Iterator[Event]:
    """Outside a traceback, as `tee` or a logger says it."""
    if not re.search(r"shm|</torch_|\wError: |inotify|watch", message.prefix):
        reason = "disk_full" if message.match[0].startswith("No") else "quota"
        yield message.failure("shell", "complaint", reason)
