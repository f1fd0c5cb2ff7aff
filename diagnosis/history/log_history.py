"""What the logs of one job have said so far. A file of no known job has a history of its own."""

import math
from dataclasses import dataclass, field, replace

from gpuwhy.diagnosis.history.duplicates import merged
from gpuwhy.diagnosis.history.failure_messages import (
    MAX_RANKS,
    Failure,
    FailureMessages,
    is_teardown,
)
from gpuwhy.diagnosis.history.job import JobTrack
from gpuwhy.model.events import Event
from gpuwhy.model.jobs import Worker
from gpuwhy.model.outcome import Outcome

MAX_INCIDENTS = 128


@dataclass
class Incident:
    """A message and its duplicates."""

    event: Event
    first: float
    last: float


@dataclass
class Stall:
    """One wait, from its first warning until the job resumes or the warnings stop."""

    began: float
    incidents: list[Incident] = field(default_factory=list)
    warnings: int = 0
    files: set[str] = field(default_factory=set)
    after_fault: Event | None = None  # the job's first fault, if it came before the wait
    # Who was not waiting, while others were, when the wait was first reported.
    bystanders: tuple[Worker, ...] = ()
    all_waiting: bool = False
    seen_waiting: bool = False  # the other ranks' GPUs have confirmed it
    only_signalled: bool = True  # all that tells of it is another rank's dump signal

    @property
    def last(self) -> float:
        return max(incident.last for incident in self.incidents)

    @property
    def fatal(self) -> bool:
        return any(incident.event.fatal for incident in self.incidents)

    @property
    def waited_before(self) -> float:
        return self.incidents[0].event.waited_seconds or 0


def as_lost_peer(signal: Event) -> Event:
    """What a dump signal says when no rank timed out: PyTorch sends it after any NCCL error."""
    return replace(signal, kind="error", code="peer_closed", fatal=False, detail="signalled")


class LogHistory:
    """The stalls and faults that one job has logged."""

    def __init__(self, job_id: str, file: str) -> None:
        self.job_id, self.file = job_id, file
        self.last_entry = 0.0
        self.stall: Stall | None = None
        self.earlier_stalls = 0
        self.earlier_stall_seconds = 0.0
        self.faults: list[Incident] = []
        self.messages = FailureMessages()
        self.failure: Failure | None = None  # what those come down to, as last decided
        self.outcome = Outcome()  # likewise, of a log whose job is not in view, or is a trial
        self.logged_its_end = False  # stays true after those messages have been forgotten
        self.transports: set[str] = set()
        self.p2p_disabled = False
        self.world_size = 0
        self.ranks_heard: set[int] = set()
        self.outside_collective: set[int] = set()
        self.exit_codes: dict[int, int] = {}
        self.blamed_by_launcher: int | None = None
        self._rank_by_pid: dict[int, tuple[int, int]] = {}  # with its communicator's size
        self._incidents: dict[tuple[str, str], Incident] = {}

    @property
    def least_size(self) -> int:
        """How many ranks its lines show the job to have."""
        return max(self.world_size, max(self.ranks_heard, default=-1) + 1)

    @property
    def first_error(self) -> float | None:
        """When the oldest that is kept was read."""
        times = [one.first for one in self.faults] + [one.first for one in self.messages.all]
        return min(times, default=None)

    def names_a_process(self, job: JobTrack) -> bool:
        """Whether one of its errors has the PID of one of that job's workers."""
        named = {pid for message in self.messages.all for pid in message.pids}
        return any(
            worker.pid in named or any(fault.event.pid == worker.pid for fault in self.faults)
            for worker in job.job.workers
        )

    def rank_of(self, pid: int) -> int | None:
        return self._rank_by_pid[pid][1] if pid in self._rank_by_pid else None

    def add(self, now: float, event: Event) -> bool:
        """Take in `event`, and say whether it is a new stall or fault and no duplicate."""
        self.last_entry = now
        if event.code in ("peer_closed", "nccl_error") and self.stall and self.stall.only_signalled:
            self._take_back(now, self.stall)
        self.world_size = min(max(self.world_size, event.world_size or 0), MAX_RANKS)
        self.messages.add(now, event)
        if event.kind == "failure":
            return False
        self.ranks_heard.update(rank for rank in event.reporting_ranks if rank < MAX_RANKS)
        if event.kind == "notice":
            self._note(event)
            return False
        key = (event.kind, event.incident)
        original = self._incidents.get(key) if event.incident else None
        if not original and (original := self._copy_in_another_file(event)):
            self._incidents[key] = original
        incident = original or Incident(event, now, now)
        if original:
            incident.event, incident.last = merged(incident.event, event), now
        else:
            self._incidents[key] = incident
        if len(self._incidents) > MAX_INCIDENTS:
            del self._incidents[next(iter(self._incidents))]
        if event.kind == "stall":
            first_fault = next(
                (f.event for f in self.faults if f.event.detail != "signalled"), None
            )
            self.stall = self.stall or Stall(now, after_fault=first_fault)
            self.stall.warnings += not original
            self.stall.only_signalled &= event.code == "dump_signal"
            self.stall.files.add(event.file)
        listed = self.stall.incidents if event.kind == "stall" and self.stall else self.faults
        if not any(other is incident for other in listed):
            listed.append(incident)
            del listed[1:-MAX_INCIDENTS]  # the first one matters most
        return not original

    def end_stall(self, when: float) -> None:
        if stall := self.stall:
            self.earlier_stalls += 1
            self.earlier_stall_seconds += stall.waited_before + max(when - stall.began, 0)
            if stall.fatal:  # a restarted job may fail with the very same message
                self._incidents.clear()
        self.stall = None
        self.outside_collective.clear()
        self.exit_codes.clear()
        self.blamed_by_launcher = None

    def note_end(self, job: JobTrack, kernel_messages: FailureMessages, window: float) -> None:
        """Notes whether a log says why the job ended. An error that it survived does not count."""
        if job.running:
            self.logged_its_end = False
            return
        pids = {worker.pid for worker in (*job.job.workers, *job.departed.values())}
        outlived = (job.last_computed or -math.inf) - window
        self.logged_its_end |= (
            any(fault.last >= outlived for fault in self.faults)
            or bool(self.stall and self.stall.fatal)
            or any(c.event.kind == "failure" and c.reason != "in_thread" for c in self.messages.all)
            or any(message.is_fatal and message.pids & pids for message in kernel_messages.all)
        )

    def forget_faults(self, before: float) -> None:
        self.faults = [fault for fault in self.faults if fault.last >= before]

    def forget_teardown(self) -> None:
        """For a job that has finished: drops NCCL's warnings, unless something did fail."""
        if not any(message.is_fatal for message in self.messages.all):
            self.faults = [fault for fault in self.faults if not is_teardown(fault.event)]
            self.messages.drop_teardown()

    def forget_survived(self, code: str) -> None:
        """Drops faults that the job outlived, as in a search for the batch size."""
        if self.faults and not any(message.event.code == code for message in self.messages.all):
            self.faults = [fault for fault in self.faults if fault.event.code != code]

    def _take_back(self, now: float, stall: Stall) -> None:
        """The parser passes on a lost connection only if the signal before it was no timeout's."""
        self.stall = None
        self.outside_collective.clear()
        self.messages.drop_signals()
        for incident in stall.incidents:
            self._incidents.pop(("stall", incident.event.incident), None)
            self.add(now, as_lost_peer(incident.event))

    def _copy_in_another_file(self, event: Event) -> Incident | None:
        """A launcher may write a rank's output both to a file of its own and to the job's."""
        if not (self.stall and event.timestamp and event.kind == "stall"):
            return None
        same = (i for i in self.stall.incidents if i.event.timestamp == event.timestamp)
        return next((incident for incident in same if incident.event.file != event.file), None)

    def _note(self, event: Event) -> None:
        ranks = [rank for rank in event.reporting_ranks if rank < MAX_RANKS]
        if event.code == "transport":
            self.transports.add(event.detail)
        elif event.code == "went_on":
            self.forget_survived("out_of_memory")
            self.forget_survived("peer_closed")
        elif event.code == "log_ended" and self.messages.finish:
            self.forget_teardown()
        elif event.code == "p2p_disabled":
            self.p2p_disabled = True
        elif event.code == "outside_collective" and self.stall:
            self.outside_collective.update(ranks)
        elif event.code == "rank_exit" and ranks:
            self.exit_codes[ranks[0]] = event.exit_code or 0
            if event.detail == "root_cause":
                self.blamed_by_launcher = ranks[0]
        elif event.code == "rank_identity" and ranks and event.pid is not None:
            # A process has a rank in each communicator; the largest is the world.
            size = event.world_size or 0
            known = self._rank_by_pid.get(event.pid)
            if known[0] < size if known else len(self._rank_by_pid) < MAX_RANKS:
                self._rank_by_pid[event.pid] = (size, ranks[0])
