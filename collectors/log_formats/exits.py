"""Launchers that take several lines to say which of a job's processes has ended, and how."""

from collections.abc import Iterator

from gpuwhy.collectors.log_formats.prefixes import Who
from gpuwhy.collectors.log_formats.rules import RANK, Message, Rules
from gpuwhy.model.events import SIGNALS, Event

rules = Rules()

PID = r"\d{1,9}"
CODE = r"-?\d{1,3}"


def _exited(message: Message, code: int, who: Who) -> Iterator[Event]:
    if code != 0:
        yield message.failure("launcher", "exit", who=who, exit_code=code, fatal=True)


@rules.on("terminated with ", regex=rf"-- Process ({RANK}) terminated with the following error")
def _spawn(message: Message) -> tuple[()]:
    message.context.tracebacks.next_rank = Who(local_rank=int(message.match[1]))
    return ()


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
    return _exited(message, status, Who(None if status == -SIGNALS["SIGKILL"] else rank))


@rules.on(" RUNNING AT ", regex=rf"= {{3}}RANK ({RANK}) PID {PID} RUNNING AT ")
def _intel_mpi_rank(message: Message) -> tuple[()]:
    message.context.exiting_rank = int(message.match[1])
    return ()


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
        yield from _exited(message, int(message.match[1]), Who(rank))
