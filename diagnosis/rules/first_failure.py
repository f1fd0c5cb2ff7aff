"""Which of a dead job's messages is the cause. Order is not cause, and launchers name victims."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpuwhy.diagnosis.history.clues import Clue, Clues
from gpuwhy.diagnosis.history.job import JobTrack
from gpuwhy.diagnosis.history.view import View
from gpuwhy.diagnosis.rules.failed_ranks import FailedRanks
from gpuwhy.model.events import Event
from gpuwhy.model.stacks import Frame, own_frame

# In windows.
_SETTLE = 1 / 6  # for the launcher and the other ranks to have their say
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
    "terminated",
)
_SCHEDULERS = STOPS[:4]
VICTIMS = ("peer_closed", "timeout", "waiting", "torn_down")
HOST_MEMORY = ("memory_limit", "host_memory")
KILLS = ("killed", "loader_killed", "died")
_NODES = ("gpu_fault", "nvls", "fabric")
_CONNECTIONS = ("network_error", "nccl_error")
_ENDINGS = ("aborted", "exited", "wrapper")
_HUNG_TASKS = ("hung_in_driver", "hung_on_storage", "hung_task")
_OUTAGES = ("lustre_evicted", "nfs", "lustre", "disk_error", "card_failed", "link_down")


@dataclass(frozen=True)
class Failure:
    """Why a job died."""

    clue: Clue
    reason: str
    ranks: tuple[int, ...]
    inferred: bool  # no line names these ranks
    location: Frame | None
    others: tuple[Clue, ...]  # the rest of what was said

    @property
    def alike(self) -> list[Event]:
        """The messages that give the same reason: one may name what another does not."""
        same = [other.event for other in self.others if other.reason == self.reason]
        return [self.clue.event, *same]

    @property
    def raised(self) -> Event | None:
        return next((event for event in self.alike if event.code == "exception"), None)


def is_settling(view: View, clues: Clues, job: JobTrack | None) -> bool:
    """Too soon after the first message to say what came of it."""
    first = min((clue.first for clue in clues.all), default=None)
    return bool(job and first is not None and view.now - first < _SETTLE * view.window)


def is_undecided(view: View, clues: Clues, job: JobTrack | None) -> bool:
    """The job may yet show that it has survived."""
    first = min((clue.first for clue in clues.all), default=None)
    if first is None or clues.complete or view.now - first >= _STANDSTILL * view.window:
        return False
    ended = any(clue.is_final for clue in clues.all) or (job and clues.lost_a_process(job))
    return not ended or is_settling(view, clues, job)


def first_failure(view: View, clues: Clues, job: JobTrack | None) -> Failure | None:
    """None while the job lives, and where a timeout with no earlier cause ended it."""
    own = clues.all + _kernel_clues(view, job)
    if not own or is_undecided(view, clues, job) or not _has_died(view, clues, own, job):
        return None
    ranks = FailedRanks(clues, own, job)
    candidates = _before_the_stop(_not_torn_down(own, clues)) + _revived(clues, own, ranks)
    clue = _cause_among(candidates, ranks)
    if clue is None:
        return None
    reason = clue.reason
    others = [other for other in own if other is not clue]
    if reason in KILLS:
        kills = [
            c for c in view.kernel_clues if abs(c.last - clue.first) < _SAME_TIME * view.window
        ]
        if proof := next((c for c in own + kills if c.reason in HOST_MEMORY), None):
            reason, others = proof.reason, [proof, *(c for c in others if c is not proof)]
        elif job and job.job.oom_kills:
            reason = "host_memory"
    elif reason in ("io_error", "write_failed", *_CONNECTIONS):
        others += [c for c in view.kernel_clues if c.reason in _OUTAGES and c not in others]
    if reason in STOPS:
        return Failure(clue, reason, (), False, None, tuple(others))
    alike = [c for c in candidates if c is clue or _tell_one_story(c, clue)]
    culprits, inferred = ranks.of_failure(clue, alike)
    places = [c.event.location for c in (clue, *alike) if c.event.location]
    location = None if reason in VICTIMS else own_frame(places)
    return Failure(clue, reason, culprits, inferred, location, tuple(others))


def _kernel_clues(view: View, job: JobTrack | None) -> list[Clue]:
    if not job or not view.kernel_clues:
        return []
    pids = {worker.pid for worker in (*job.job.workers, *job.departed.values())}
    return [clue for clue in view.kernel_clues if clue.pids & pids]


def _has_died(view: View, clues: Clues, own: Sequence[Clue], job: JobTrack | None) -> bool:
    if clues.complete or any(clue.is_final for clue in own):
        return True
    cut_off = [clue.last for clue in own if clue.reason == "peer_closed"]
    # PyTorch keeps the victims alive for a minute or more, to dump what they were doing.
    if job and job.departed and cut_off and job.pauses.since <= max(cut_off) + view.window:
        return True
    if any(clue.is_fatal for clue in own):
        if job is None:  # the log has not gone on since
            return True
        # A server is idle whether or not it was one of its own processes that failed.
        standing = view.now - max(c.last for c in own) >= _STANDSTILL * view.window
        return clues.lost_a_process(job) or (standing and not job.serves)
    raised = any(c.event.kind == "failure" and c.reason != "in_thread" for c in clues.all)
    return bool(job and not job.running and raised and not job.exited_well)


def _not_torn_down(own: Sequence[Clue], clues: Clues) -> list[Clue]:
    """Without the kills and cancellations by which launchers clear up after a failure."""
    forced = {pid for pid, killed in clues.stopped.items() if killed}
    kept: list[Clue] = []
    ended: set[str] = set()  # the files in which a process had failed by then
    stopped = False
    crashed = any(c.is_exit and c.reason in ("crashed", "aborted", "bus_error") for c in own)
    for clue in own:
        library, after_exit = clue.event.library, bool(clue.files & ended)
        if clue.reason == "killed":
            cleared_up = (library == "slurm" and stopped) or (library == "shell" and after_exit)
            cleared_up |= bool(clue.pids) and clue.pids <= forced
            # Intel MPI lists by rank, so those that it killed may precede the one that crashed.
            cleared_up |= crashed and library == "launcher" and not (clue.pids or clue.ranks)
        else:
            cleared_up = after_exit and clue.reason in STOPS and clue.reason not in _SCHEDULERS
        if not cleared_up:
            kept.append(clue)
        stopped |= clue.event.code == "stop"
        if clue.is_exit and clue.reason not in (*STOPS, "torn_down"):
            ended |= clue.files
    return kept


def _before_the_stop(own: Sequence[Clue]) -> list[Clue]:
    """A time limit, a hang-up or a Ctrl-C causes errors of its own."""
    kept: list[Clue] = []
    stopped: set[str] = set()
    # With no more than a SIGTERM, this node's launcher may be the victim of another's.
    certain = any(clue.reason in STOPS[:-1] for clue in own)
    for clue in own:
        follows = clue.files <= stopped and clue.reason not in (*STOPS, *HOST_MEMORY)
        if not follows or (
            not certain and (_is_own_failure(clue) or clue.event.library == "pytorch")
        ):
            kept.append(clue)
        if clue.reason in STOPS:
            stopped |= clue.files
    return kept


def _revived(clues: Clues, own: Sequence[Clue], ranks: FailedRanks) -> list[Clue]:
    """Other ranks' output can follow an exception, and its launcher's word then proves it fatal."""
    exits = [clue for clue in own if clue.reason == "exited"]
    if not exits or not clues.survived:
        return []
    exited = {rank for clue in exits for rank in ranks.named_by(clue)} - ranks.victims
    named = any(ranks.named_by(clue) for clue in exits)
    return [c for c in clues.survived if not (named and c.ranks) or c.ranks & exited]


def _is_own_failure(clue: Clue) -> bool:
    """Whether a process failed in a way that no other process's death explains."""
    secondary = (*VICTIMS, *STOPS, *KILLS, *_CONNECTIONS, *_ENDINGS, "in_thread")
    if clue.reason in secondary or clue.event.library == "kernel":
        return False
    return clue.is_fatal or (clue.event.kind == "error" and clue.reason != "out_of_memory")


def _cause_among(clues: Sequence[Clue], ranks: FailedRanks) -> Clue | None:
    def having(*reasons: str) -> list[Clue]:
        return [clue for reason in reasons for clue in clues if clue.reason == reason]

    waits = [clue for clue in clues if clue.event.kind == "stall"]
    timed_out = any(wait.event.fatal for wait in waits)
    if timed_out:
        clues = _not_after_their_timeout(clues, ranks)
    failed = [clue for clue in clues if _is_own_failure(clue)]
    hardware = [clue for clue in failed if clue.reason in _NODES]
    # A kill explains the errors that follow it, but an exception is often followed by a kill.
    stops = having(*STOPS[:-1])
    killed = [] if stops else [clue for clue in clues if clue.reason in KILLS and clue.is_fatal]
    first = [clue for clue in clues if clue in failed or (clue in killed and clue.reason != "died")]
    kernel = having(*HOST_MEMORY, *_OUTAGES, *_HUNG_TASKS, "segfault")
    if found := hardware or first or having("node_failure"):
        return found[0]
    caught = [
        clue
        for clue in clues
        if clue.event.kind != "stall"
        and clue.reason not in (*VICTIMS, *STOPS, *_CONNECTIONS, *_ENDINGS, "port_error")
        and (not timed_out or clue.reason == "out_of_memory" or clue.ranks - ranks.victims)
    ]
    ports = having("port_error") if timed_out else []
    if stops and not having(*HOST_MEMORY):
        # A job that hung and was then ended has still hung, or failed of what made it hang.
        return next(iter(caught + ports), None) if timed_out else None if waits else stops[0]
    if found := killed or kernel or sorted(caught, key=lambda clue: clue.reason == "in_thread"):
        return found[0]
    if found := having(*_CONNECTIONS):
        return found[0] if not timed_out or _comes_before(found[0], waits[0], clues) else None
    if timed_out:
        return ports[0] if ports else None
    unexplained = [c for c in having("wrapper", "aborted", "exited") if not ranks.only_victims(c)]
    cut_off = [clue for clue in clues if clue.reason in ("peer_closed", "timeout")]
    found = having("terminated") + unexplained + cut_off + having("exited")
    return found[0] if found and not (waits and found[0].reason == "terminated") else None


def _not_after_their_timeout(clues: Sequence[Clue], ranks: FailedRanks) -> list[Clue]:
    """A rank that has timed out may then fail in any way."""
    start = next(at for at, clue in enumerate(clues) if clue.event.kind == "stall")

    def follows(clue: Clue) -> bool:
        named = ranks.named_by(clue)
        return named <= ranks.timed_out if named else clue.event.code != "exception"

    explains = (*STOPS, *HOST_MEMORY, *_OUTAGES)
    later = [c for c in clues[start:] if c.reason in (*explains, *VICTIMS) or not follows(c)]
    return [*clues[:start], *later]


def _comes_before(clue: Clue, other: Clue, clues: Sequence[Clue]) -> bool:
    return clues.index(clue) < clues.index(other)


def _tell_one_story(other: Clue, clue: Clue) -> bool:
    """Such as a rank's own report of a crash, and its launcher's."""
    if clue.reason in (*KILLS, *HOST_MEMORY):
        return other.reason in (*KILLS, *HOST_MEMORY)
    if clue.reason in ("", "in_thread"):
        return False
    return other.reason == clue.reason or (clue.reason, other.reason) == ("exited", "wrapper")
