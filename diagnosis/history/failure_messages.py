"""The log messages that could explain a job's death, kept until it is seen to survive them."""

from dataclasses import dataclass, field
from signal import SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGKILL, SIGSEGV, SIGSYS, SIGTRAP
from typing import get_args

from gpuwhy.bounded import remember
from gpuwhy.diagnosis.history.job import WORKING, JobTrack
from gpuwhy.model.events import STOP_SIGNALS, Event, signal_of_status
from gpuwhy.model.outcome import Finish
from gpuwhy.model.settings import AFTERMATH
from gpuwhy.model.stacks import Frame

MAX_KINDS = 256
MAX_RANKS = 65536

_REASONS: dict[int | None, str] = {
    None: "exited",
    SIGABRT: "aborted",
    SIGBUS: "bus_error",
    SIGKILL: "killed",
    **dict.fromkeys((SIGSEGV, SIGILL, SIGFPE, SIGTRAP, SIGSYS), "crashed"),
}
_FINISHES: dict[str, Finish] = {name: name for name in get_args(Finish)}
_WORKING_SHARE = 0.3
_LIVED_ON = 2  # windows, after an error that the job may have caught


def reason_of_status(status: int | None) -> str:
    """Be it read from a process or from a log. Any other signal, such as SIGUSR1, was sent."""
    signal = signal_of_status(status)
    return _REASONS.get(signal) or STOP_SIGNALS.get(signal or 0, "terminated")


def reason_of(event: Event) -> str:
    """One vocabulary for every kind of message. Empty for an exception that is an ordinary bug."""
    if event.kind == "stall":
        return "timeout" if event.fatal else "waiting"
    if event.kind == "error":
        if event.detail.startswith("uncorrectable"):
            return "gpu_fault"
        return "nvls" if event.detail == "NVLS" else event.code
    if event.code not in ("exit", "crash", "rank_exit") or (event.code == "exit" and event.detail):
        return event.detail
    signal = signal_of_status(event.exit_code)
    if signal in STOP_SIGNALS and event.code == "rank_exit" and event.detail != "root_cause":
        return "torn_down"
    return reason_of_status(event.exit_code)


def is_teardown(event: Event) -> bool:
    """Whether NCCL may say this as the ranks of a finished job exit, one before another."""
    return event.library == "nccl" and event.code in ("peer_closed", "nccl_error")


@dataclass(eq=False)
class FailureMessage:
    """One message, and every rank that wrote the same."""

    event: Event
    reason: str
    first: float
    last: float
    count: int = 0
    ranks: set[int] = field(default_factory=set)
    local_ranks: set[int] = field(default_factory=set)
    tasks: set[int] = field(default_factory=set)
    pids: set[int] = field(default_factory=set)
    files: set[str] = field(default_factory=set)

    @property
    def is_exit(self) -> bool:
        """Whether a launcher says that a process has ended."""
        return self.event.code in ("exit", "rank_exit")

    @property
    def is_final(self) -> bool:
        """Whether its launcher or scheduler says that the job has ended."""
        return self.is_exit or (self.event.code == "stop" and self.event.library != "python")

    @property
    def is_fatal(self) -> bool:
        """Whether some process cannot have survived it."""
        return self.is_exit or (self.event.kind == "failure" and self.event.fatal)

    def add(self, now: float, event: Event) -> None:
        self.last = now
        self.count += 1
        self.files.add(event.file)
        for known, more in (
            (self.ranks, event.reporting_ranks),
            (self.tasks, event.tasks),
            (self.local_ranks, () if event.local_rank is None else (event.local_rank,)),
            (self.pids, () if event.pid is None else (event.pid,)),
        ):
            if len(known) < MAX_RANKS:
                known.update(more)


@dataclass(frozen=True)
class Failure:
    """Why a job died."""

    message: FailureMessage
    reason: str
    ranks: tuple[int, ...]
    inferred: bool  # no line names these ranks
    location: Frame | None
    others: tuple[FailureMessage, ...]  # the job's other messages

    @property
    def alike(self) -> list[Event]:
        """The messages that give the same reason: one may name what another does not."""
        same = [other.event for other in self.others if other.reason == self.reason]
        return [self.message.event, *same]

    @property
    def is_only_echoed(self) -> bool:
        """Whether the message is a victim's, and the rank that failed said nothing."""
        return self.inferred and self.reason in ("exited", "peer_closed")

    @property
    def raised(self) -> Event | None:
        return next((event for event in self.alike if event.code == "exception"), None)


class FailureMessages:
    """The messages of one job, or of the kernel log, in the order in which they came."""

    def __init__(self) -> None:
        self.complete = False  # the logs have been read to their end, and there is no job to watch
        self.finish: Finish | None = None  # what shows, once they are complete, that the job did
        self.survived: list[FailureMessage] = []  # uncaught exceptions, after which the log went on
        self.stopped: dict[int, bool] = {}  # pids that torchrun signalled, and: with SIGKILL
        self.rank_by_local_rank: dict[int, int] = {}
        self.stuck_until = 0.0  # a job can outlive its failure, doing nothing
        self._messages: dict[object, FailureMessage] = {}
        # Uncaught exceptions after which the process only worked on the CPU, as it may to exit.
        self._in_doubt: dict[object, FailureMessage] = {}
        self._pids: frozenset[int] | None = None  # the job's, when the first message came
        self._stop_seen = False
        self._habitual: dict[object, None] = {}  # exceptions that it has caught, and gone on

    @property
    def all(self) -> list[FailureMessage]:
        return list(self._messages.values())

    @property
    def last(self) -> float:
        return max([self.stuck_until, *(message.last for message in self._messages.values())])

    def add(self, now: float, event: Event) -> None:
        if event.local_rank is not None and event.reporting_ranks:
            remember(self.rank_by_local_rank, event.local_rank, event.reporting_ranks[0])
        if event.kind == "notice" and event.code != "rank_exit":
            self._note(event)
            return
        if event.code == "custom":
            return
        reason = reason_of(event)
        if event.kind == "failure" and event.incident:  # a later line has said more
            self._drop([c for c in self.all if c.event.incident == event.incident and c.count == 1])
        # srun reports the tasks that it has killed in the same words as one that was killed first.
        kind = (event.library, event.code, reason, event.fatal, event.exit_code, self._stop_seen)
        outage = event.incident if event.library == "kernel" else ""
        key = (kind, event.exception, event.location, outage)
        if key not in self._messages:
            self._make_room()
            self._messages[key] = FailureMessage(event, reason, now, now)
        self._messages[key].add(now, event)
        self._stop_seen |= event.code == "stop"

    def lost_a_process(self, job: JobTrack) -> bool:
        pids = {worker.pid for worker in job.job.workers}
        return not job.running or bool(job.departed) or not pids >= (self._pids or frozenset())

    def follow(self, job: JobTrack | None, now: float, window: float) -> None:
        """Forget what the job's processes show it to have survived, and what is old."""
        if job and self._in_doubt:
            self._settle_doubts(job, now, window)
        if not self._messages:
            return
        if job and job.running:
            pids = frozenset(worker.pid for worker in job.job.workers)
            self._pids = self._pids or pids
            restarted = self._pids.isdisjoint(pids)
            if restarted or not self.lost_a_process(job):
                over = [c for c in self.all if _outlived(c, job, now, window, restarted)]
                if not restarted and job.last_advance is None and len(self._in_doubt) < MAX_KINDS:
                    uncaught = (c for c in over if c.is_fatal and c.event.code == "exception")
                    self._in_doubt |= {c.event.incident: c for c in uncaught}
                self._drop(over)
            if any(c.is_fatal and c.event.code in ("exception", "crash") for c in self.all):
                self.stuck_until = now
        if now - self.last > AFTERMATH * window:
            self._drop(self.all)

    def _settle_doubts(self, job: JobTrack, now: float, window: float) -> None:
        """A step or work on the GPU shows that it was caught; an exit with an error, that not."""
        raised_at = max(message.last for message in self._in_doubt.values())
        if job.last_advance is not None or (job.last_computed or 0) > raised_at + window / 2:
            self._in_doubt = {}
        elif job.departed or not job.running:
            exits = [each for each in job.job.exits if each.time >= raised_at]
            if not exits or any(each.status != 0 and not each.signal for each in exits):
                for message in self._in_doubt.values():
                    message.last = now
                self._messages = self._in_doubt | self._messages
            self._in_doubt = {}

    def drop_teardown(self) -> None:
        self._drop([message for message in self.all if is_teardown(message.event)])

    def drop_signals(self) -> None:
        self._drop([message for message in self.all if message.event.code == "dump_signal"])

    def forget(self, before: float) -> None:
        self._drop([message for message in self.all if message.last < before])

    def _note(self, event: Event) -> None:
        if event.code == "rank_stopped" and event.pid is not None:
            forced = event.detail == "forced" or self.stopped.get(event.pid, False)
            remember(self.stopped, event.pid, forced, MAX_RANKS)
        elif event.code == "recovered":
            self._drop(
                [message for message in self.all if message.event.incident == event.incident]
            )
            if not any(message.reason in ("nfs", "lustre") for message in self.all):
                self._drop([message for message in self.all if message.reason == "hung_on_storage"])
        elif event.code == "went_on":
            self._in_doubt = {}
            for message in self.all:
                if message.event.library != "kernel":
                    message.files.discard(event.file)
            if over := [message for message in self.all if not message.files]:
                restarted = any(message.is_final for message in over)
                uncaught = [c for c in over if c.event.code == "exception" and c.is_fatal]
                self.survived = [] if restarted else uncaught
                for caught in () if restarted else filter(_is_caught, over):
                    remember(self._habitual, _origin(caught), None, MAX_KINDS)
                self._drop(over)
        elif event.code == "log_ended":
            self.complete, self.finish = True, _FINISHES.get(event.detail)
            if self.finish:  # a script that has finished ends its helpers, and may miss a command
                shells = [c for c in self.all if c.event.library == "shell" and not c.event.pid]
                self._drop([c for c in shells if c.reason == "terminated"])
            first = next(filter(_is_caught, self.all), None)
            lived = self.finish or (first and _origin(first) in self._habitual)
            if lived and not any(message.is_fatal for message in self.all):
                self._drop([c for c in self.all if c.event.code == "exception"])

    def _make_room(self) -> None:
        if len(self._messages) >= MAX_KINDS:  # the first matter most, unless a job can survive them
            self._drop([min(reversed(self.all), key=lambda message: message.is_fatal)])

    def _drop(self, messages: list[FailureMessage]) -> None:
        if not messages:
            return
        dropped = set(map(id, messages))
        self._messages = {
            key: message for key, message in self._messages.items() if id(message) not in dropped
        }
        if not self._messages:
            self._pids, self._stop_seen, self.stuck_until = None, False, 0.0


def _is_caught(message: FailureMessage) -> bool:
    """Whether it is an exception that the job printed itself, and so may have handled."""
    return message.event.code == "exception" and not message.is_fatal


def _origin(message: FailureMessage) -> tuple[str, Frame | None]:
    return message.event.exception, message.event.location


def _outlived(
    message: FailureMessage, job: JobTrack, now: float, window: float, restarted: bool
) -> bool:
    age, workers = now - message.last, job.job.workers
    if age < window or (message.is_final and not restarted):
        return False
    # A rank that waits for a dead one may look busy on the host, so only its own work counts.
    own = [worker for worker in workers if worker.rank in message.ranks]
    # And a trainer that has raised may work on the CPU as it exits, as when it uploads its logs.
    stepless = job.last_advance is not None and now - job.last_advance >= window
    may_be_exiting = message.is_fatal and stepless and not restarted
    on_host = (own or len(workers) == 1) and not may_be_exiting
    states = WORKING if on_host else ("computing",)
    shares = [job.share(worker, window, *states) for worker in own or workers]
    if shares and min(shares) >= _WORKING_SHARE:
        return True
    caught = message.event.kind == "failure" and not message.is_fatal
    return age >= _LIVED_ON * window and (caught or (job.serves and not message.is_final))
