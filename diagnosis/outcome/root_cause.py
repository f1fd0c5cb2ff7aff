"""Finds the root cause among a dead job's log messages, and the ranks that it is about.

The first message is often not the cause, and the rank that a launcher blames is often a victim.
"""

from collections.abc import Sequence
from itertools import pairwise
from signal import SIGABRT

from gpuwhy.diagnosis.history.failure_messages import (
    MAX_RANKS,
    Failure,
    FailureMessage,
    FailureMessages,
)
from gpuwhy.diagnosis.history.job import JobTrack
from gpuwhy.diagnosis.history.view import View
from gpuwhy.diagnosis.outcome.finish import MOMENTS
from gpuwhy.model.stacks import own_frame

# In windows.
_SETTLE = 1 / 6  # for the launcher and the other ranks to react
_STANDSTILL = 1.1  # after which a process that is still there has either gone on or not
_SAME_TIME = 2

# The scheduler's reasons first: each also brings those after it.
STOPS = (
    "node_failure",
    "time_limit",
    "preempted",
    "requeued",
    "hangup",
    "cancelled",
    "interrupted",
    "debugger_quit",
    "terminated",
)
_SCHEDULERS = STOPS[:4]
VICTIMS = ("peer_closed", "timeout", "waiting", "torn_down", "loader_terminated")
HOST_MEMORY = ("memory_limit", "host_memory")
_UNEXPLAINED_DEATHS = ("died", "silent")
KILLS = ("killed", "loader_killed", *_UNEXPLAINED_DEATHS)
# Even where no rank is named, these explain why the others then timed out.
_STRANDS_A_RANK = ("out_of_memory", "small_shm", "loader_killed", "loader_crashed")
_OF_A_LOADER = ("small_shm", "loader_crashed")
_LOST_PIPES = ("BrokenPipeError", "ConnectionResetError", "EOFError", "Empty")
_NODES = ("gpu_fault", "nvls", "fabric")
_CONNECTIONS = ("network_error", "nccl_error")
_ENDINGS = ("aborted", "exited", "wrapper")
_HUNG_TASKS = ("hung_in_driver", "hung_on_storage", "hung_task")
_OUTAGES = ("lustre_evicted", "nfs", "lustre", "disk_error", "card_failed", "link_down")
_MOST_RANKS_ON_A_NODE = 8  # in a log alone, a higher rank shows that there are several nodes
_CUT_OFF = ("peer_closed", "timeout", "waiting", "network_error", "loader_terminated")
# What NCCL's last warning can say of an error that PyTorch raises only as "NCCL error".
_BEHIND_NCCL_ERROR = ("out_of_memory", "cuda_error", "shared_memory", "duplicate_gpu", "nvls")


class FailedRanks:
    """Turns PIDs, local ranks and srun's tasks into ranks, where that is safe."""

    def __init__(
        self, messages: FailureMessages, own: Sequence[FailureMessage], job: JobTrack | None
    ) -> None:
        self._messages, self._own, self._job = messages, own, job
        workers = (*job.job.workers, *job.departed.values()) if job else ()
        self._by_pid = {worker.pid: worker.rank for worker in workers if worker.rank is not None}
        # Where srun starts a launcher on each node, its tasks are nodes.
        nested = any(c.event.library in ("pytorch", "launcher") and c.is_final for c in own)
        self._tasks_are_ranks = not nested and (not job or job.job.launcher == "slurm")
        if job:
            self._one_node = job.all_ranks_local
        else:
            self._one_node = not any(
                max(c.ranks, default=0) >= _MOST_RANKS_ON_A_NODE or c.tasks - {0} for c in own
            )
        self.victims = self._ranks_with(*_CUT_OFF)
        self.timed_out = self._ranks_with("timeout")

    def named_by(self, message: FailureMessage) -> set[int]:
        if message.ranks:
            return message.ranks
        if by_pid := {self._by_pid[pid] for pid in message.pids if pid in self._by_pid}:
            return by_pid
        if message.local_ranks:
            known = self._messages.rank_by_local_rank
            if self._one_node and not known:
                return message.local_ranks
            offset = next((rank - local for local, rank in known.items()), None)
            return set() if offset is None else {local + offset for local in message.local_ranks}
        return message.tasks if self._tasks_are_ranks else set()

    def only_victims(self, message: FailureMessage) -> bool:
        """Whether this exit may be that of ranks which had reported being cut off."""
        unnamed = any(c.reason in _CUT_OFF and not self.named_by(c) for c in self._own)
        named = self.named_by(message)
        return unnamed or (named <= self.victims if named else bool(self.victims))

    def of_failure(
        self, message: FailureMessage, alike: Sequence[FailureMessage]
    ) -> tuple[tuple[int, ...], bool]:
        """The ranks that failed first, and whether that is an inference."""
        if message.reason in _CUT_OFF or (
            message.reason == "exited" and self.only_victims(message)
        ):
            unrelated = message.reason in ("network_error", "loader_terminated")
            silent = set() if unrelated else self._silent()
            return tuple(silent) if len(silent) == 1 else (), True
        # Global ranks first: two nodes' local ranks look alike.
        ranks = {rank for other in alike for rank in other.ranks}
        ranks = ranks or next(filter(None, map(self.named_by, (message, *alike))), set())
        if message.reason in ("exited", "aborted"):
            ranks = ranks - self.victims
        return tuple(sorted(ranks or self._by_exit(message))), False

    def _ranks_with(self, *reasons: str) -> set[int]:
        return {
            r for message in self._own if message.reason in reasons for r in self.named_by(message)
        }

    def _by_exit(self, message: FailureMessage) -> set[int]:
        """Old PyTorch prints no rank before a traceback, but the launcher says who failed."""
        if message.event.code != "exception" and message.event.kind != "error":
            return set()
        if any(c.event.code == "exception" and c.reason != message.reason for c in self._own):
            return set()
        exited = self._ranks_with("exited", "aborted") - self.victims
        return exited if len(exited) <= message.count else set()

    def _silent(self) -> set[int]:
        """The ranks that did not report losing a peer, in a job whose every rank is in view."""
        job, listed = self._job, self._ranks_with("exited", "aborted", "torn_down")
        if job:
            if not job.all_ranks_local or job.job.size > MAX_RANKS:
                return set()
            silent = set(range(job.job.size)) - self.victims
            stopped = {self._by_pid.get(pid) for pid in self._messages.stopped}
            return silent if len(silent) == 1 else silent - listed - stopped
        # A rank that torchrun neither lists nor stopped had already ended well.
        exits = [message for message in self._own if message.event.code == "rank_exit"]
        if not exits or self._messages.stopped.keys() - {pid for c in exits for pid in c.pids}:
            return set()
        return set(range(min(max(listed, default=0), MAX_RANKS))) - listed - self.victims


def is_settling(view: View, messages: FailureMessages, job: JobTrack | None) -> bool:
    """Whether it is too soon after the first message to say what came of it."""
    first = min((message.first for message in messages.all), default=None)
    return bool(job and first is not None and view.now - first < _SETTLE * view.window)


def is_undecided(view: View, messages: FailureMessages, job: JobTrack | None) -> bool:
    """Whether the job may yet show that it has survived."""
    first = min((message.first for message in messages.all), default=None)
    if first is None or messages.complete or view.now - first >= _STANDSTILL * view.window:
        return False
    ended = any(message.is_final for message in messages.all) or (
        job and messages.lost_a_process(job)
    )
    return not ended or is_settling(view, messages, job)


def first_failure(view: View, messages: FailureMessages, job: JobTrack | None) -> Failure | None:
    """Why the job died. None while it lives, and if a timeout with no earlier cause ended it."""
    own = messages.all + _kernel_messages(view, job)
    if not own or is_undecided(view, messages, job) or not _has_died(view, messages, own, job):
        return None
    ranks = FailedRanks(messages, own, job)
    candidates = _before_the_stop(_not_torn_down(own, messages)) + _revived(messages, own, ranks)
    message = _cause_among(candidates, ranks)
    if message is None:
        return None
    reason = message.reason
    others = [other for other in own if other is not message]
    # /dev/shm counts as the job's memory, and a killed process's pipes break.
    lost_a_pipe = not reason and message.event.exception in _LOST_PIPES
    if (reason in _OF_A_LOADER or lost_a_pipe) and any(c.reason in HOST_MEMORY for c in own):
        reason = "died"
    if reason in KILLS:
        kills = [
            c
            for c in view.kernel_messages
            if abs(c.last - message.first) < _SAME_TIME * view.window
        ]
        if proof := next((c for c in own + kills if c.reason in HOST_MEMORY), None):
            reason, others = proof.reason, [proof, *(c for c in others if c is not proof)]
        elif job and job.job.oom_kills:
            reason = "host_memory"
    elif reason in ("io_error", "write_failed", *_CONNECTIONS):
        others += [c for c in view.kernel_messages if c.reason in _OUTAGES and c not in others]
    if reason in STOPS:
        return Failure(message, reason, (), False, None, tuple(others))
    alike = [c for c in candidates if c is message or _report_same_failure(c, message)]
    culprits, inferred = ranks.of_failure(message, alike)
    if job and message.event.code in ("exit", "rank_exit", "crash") and _died_alike(view, job):
        culprits, inferred = (), False  # a launcher names the first that it sees
    if reason in _BEHIND_NCCL_ERROR:
        alike += (c for c in candidates if c.reason == "nccl_error" and _same_ranks(c, message))
    places = [c.event.location for c in (message, *alike) if c.event.location]
    if not places and any(c.event.code == "exception" for c in alike):
        # An exception in C++ has no line, but the abort that it causes may.
        aborts = (c for c in others if c.reason == "aborted" and _same_ranks(c, message))
        places = [c.event.location for c in aborts if c.event.location]
    location = None if reason in VICTIMS else own_frame(places)
    return Failure(message, reason, culprits, inferred, location, tuple(others))


def _died_alike(view: View, job: JobTrack) -> bool:
    """Whether all ranks died at once of one thing, and not by 1 or SIGABRT, as victims do."""
    exits = job.job.exits
    together = all(job.ended_at - each.time < MOMENTS * view.window for each in exits)
    statuses = {each.status for each in exits}
    alike = len(statuses) == 1 and statuses.isdisjoint((None, 0, 1, -SIGABRT))
    return len(exits) >= job.job.size > 1 and together and alike


def _kernel_messages(view: View, job: JobTrack | None) -> list[FailureMessage]:
    if not job or not view.kernel_messages:
        return []
    pids = {worker.pid for worker in (*job.job.workers, *job.departed.values())}
    return [message for message in view.kernel_messages if message.pids & pids]


def _has_died(
    view: View, messages: FailureMessages, own: Sequence[FailureMessage], job: JobTrack | None
) -> bool:
    if messages.complete or any(message.is_final for message in own):
        return True
    cut_off = [message.last for message in own if message.reason == "peer_closed"]
    # PyTorch keeps the victims alive for a minute or more, to dump what they were doing.
    if job and job.departed and cut_off and job.pauses.since <= max(cut_off) + view.window:
        return True
    if any(message.is_fatal for message in own):
        if job is None:  # the log has not gone on since
            return True
        # A server is idle whether or not it was one of its own processes that failed.
        standing = view.now - max(c.last for c in own) >= _STANDSTILL * view.window
        return messages.lost_a_process(job) or (standing and not job.serves)
    raised = any(c.event.kind == "failure" and c.reason != "in_thread" for c in messages.all)
    return bool(job and not job.running and raised and not job.exited_well)


def _not_torn_down(
    own: Sequence[FailureMessage], messages: FailureMessages
) -> list[FailureMessage]:
    """Without the kills and cancellations by which launchers clear up after a failure."""
    forced = {pid for pid, killed in messages.stopped.items() if killed}
    kept: list[FailureMessage] = []
    ended: set[str] = set()  # the files in which a process had failed by then
    stopped = False
    crashed = any(c.is_exit and c.reason in ("crashed", "aborted", "bus_error") for c in own)
    for message in own:
        library, after_exit = message.event.library, bool(message.files & ended)
        if message.reason == "killed":
            cleared_up = (library == "slurm" and stopped) or (library == "shell" and after_exit)
            cleared_up |= bool(message.pids) and message.pids <= forced
            # Intel MPI lists by rank, so those that it killed may precede the one that crashed.
            cleared_up |= crashed and library == "launcher" and not (message.pids or message.ranks)
        else:
            cleared_up = (
                after_exit and message.reason in STOPS and message.reason not in _SCHEDULERS
            )
        if not cleared_up:
            kept.append(message)
        stopped |= message.event.code == "stop"
        if message.is_exit and message.reason not in (*STOPS, "torn_down"):
            ended |= message.files
    return kept


def _before_the_stop(own: Sequence[FailureMessage]) -> list[FailureMessage]:
    """Without the errors that a time limit, a hang-up or a Ctrl-C caused."""
    kept: list[FailureMessage] = []
    stopped: set[str] = set()
    # With no more than a SIGTERM, this node's launcher may be the victim of another's.
    certain = any(message.reason in STOPS[:-1] for message in own)
    for message in own:
        follows = message.files <= stopped and message.reason not in (*STOPS, *HOST_MEMORY)
        if not follows or (
            not certain and (_is_own_failure(message) or message.event.library == "pytorch")
        ):
            kept.append(message)
        if message.reason in STOPS:
            stopped |= message.files
    return kept


def _revived(
    messages: FailureMessages, own: Sequence[FailureMessage], ranks: FailedRanks
) -> list[FailureMessage]:
    """Exceptions that seemed survived, as output followed, but whose ranks then exited."""
    exits = [message for message in own if message.reason == "exited"]
    if not exits or not messages.survived:
        return []
    exited = {rank for message in exits for rank in ranks.named_by(message)} - ranks.victims
    named = any(ranks.named_by(message) for message in exits)
    return [c for c in messages.survived if not (named and c.ranks) or c.ranks & exited]


def _is_own_failure(message: FailureMessage) -> bool:
    """Whether a process failed in a way that no other process's death explains."""
    secondary = (*VICTIMS, *STOPS, *KILLS, *_CONNECTIONS, *_ENDINGS, "in_thread")
    if message.reason in secondary or message.event.library == "kernel":
        return False
    return message.is_fatal or (message.event.kind == "error" and message.reason != "out_of_memory")


def _cause_among(messages: Sequence[FailureMessage], ranks: FailedRanks) -> FailureMessage | None:
    def having(*reasons: str) -> list[FailureMessage]:
        return [message for reason in reasons for message in messages if message.reason == reason]

    waits = [message for message in messages if message.event.kind == "stall"]
    timed_out = any(wait.event.fatal for wait in waits)
    if timed_out:
        messages = _not_after_their_timeout(messages, ranks)
    failed = [message for message in messages if _is_own_failure(message)]
    hardware = [message for message in failed if message.reason in _NODES]
    # A kill explains the errors that follow it, but an exception is often followed by a kill.
    stops = having(*STOPS[:-1])
    if stops and stops[0].reason == "cancelled":  # as srun does to its step, at a Ctrl-C
        stops[:0] = [c for c in having("interrupted") if _comes_before(c, stops[0], messages)]
    killed = (
        []
        if stops
        else [message for message in messages if message.reason in KILLS and message.is_fatal]
    )
    first = [
        message
        for message in messages
        if message in failed or (message in killed and message.reason not in _UNEXPLAINED_DEATHS)
    ]
    kernel = having(*HOST_MEMORY, *_OUTAGES, *_HUNG_TASKS, "segfault")
    if found := hardware or first or having("node_failure"):
        return _before_a_crash(_of_a_dead_worker(found[0], messages), messages)
    caught = [
        message
        for message in messages
        if message.event.kind != "stall"
        and message.reason not in (*VICTIMS, *STOPS, *_CONNECTIONS, *_ENDINGS, "port_error")
        and (not timed_out or message.reason in _STRANDS_A_RANK or message.ranks - ranks.victims)
    ]
    ports = having("port_error") if timed_out else []
    if stops and not having(*HOST_MEMORY):
        # A job that hung and was then ended has still hung, or failed of what made it hang.
        return next(iter(caught + ports), None) if timed_out else None if waits else stops[0]
    if (
        found := killed
        or kernel
        or sorted(caught, key=lambda message: message.reason == "in_thread")
    ):
        return found[0]
    if found := having(*_CONNECTIONS):
        return found[0] if not timed_out or _comes_before(found[0], waits[0], messages) else None
    if timed_out:
        return ports[0] if ports else None
    unexplained = [c for c in having("wrapper", "aborted", "exited") if not ranks.only_victims(c)]
    cut_off = [message for message in messages if message.reason in ("peer_closed", "timeout")]
    found = having("terminated") + unexplained + cut_off + having("loader_terminated", "exited")
    return found[0] if found and not (waits and found[0].reason == "terminated") else None


def _of_a_dead_worker(found: FailureMessage, messages: Sequence[FailureMessage]) -> FailureMessage:
    """A worker that printed an exception and then died explains its driver's later exception."""
    if found.reason:
        return found
    for raised, death in pairwise(messages[: messages.index(found)]):
        if death.reason == "died" and raised.event.code == "exception" and not raised.reason:
            return raised
    return found


def _before_a_crash(found: FailureMessage, messages: Sequence[FailureMessage]) -> FailureMessage:
    """A process that has run out of GPU memory, or lost its network, often crashes as it exits."""
    if found.reason not in ("crashed", "bus_error"):
        return found
    for message in messages[: messages.index(found)]:
        cut_off = message.reason in _CONNECTIONS and found.ranks and found.ranks <= message.ranks
        if message.reason == "out_of_memory" or cut_off:
            return message
    return found


def _same_ranks(one: FailureMessage, other: FailureMessage) -> bool:
    return not (one.ranks and other.ranks) or not one.ranks.isdisjoint(other.ranks)


def _not_after_their_timeout(
    messages: Sequence[FailureMessage], ranks: FailedRanks
) -> list[FailureMessage]:
    """Without the errors of ranks that had timed out, which may then fail in any way."""
    start = next(at for at, message in enumerate(messages) if message.event.kind == "stall")

    def follows(message: FailureMessage) -> bool:
        named = ranks.named_by(message)
        return named <= ranks.timed_out if named else message.event.code != "exception"

    explains = (*STOPS, *HOST_MEMORY, *_OUTAGES)
    later = [c for c in messages[start:] if c.reason in (*explains, *VICTIMS) or not follows(c)]
    return [*messages[:start], *later]


def _comes_before(
    message: FailureMessage, other: FailureMessage, messages: Sequence[FailureMessage]
) -> bool:
    return messages.index(message) < messages.index(other)


def _report_same_failure(other: FailureMessage, message: FailureMessage) -> bool:
    """Whether both report one failure, as a rank and its launcher do of a crash."""
    if message.reason in (*KILLS, *HOST_MEMORY):
        return other.reason in (*KILLS, *HOST_MEMORY)
    if message.reason in ("", "in_thread"):
        return False
    return other.reason == message.reason or (message.reason, other.reason) == ("exited", "wrapper")
