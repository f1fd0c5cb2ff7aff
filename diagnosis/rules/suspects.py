"""Which rank a logged stall waits for. A rank that reports a timeout is a victim."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gpuwhy.diagnosis.history.failure_messages import MAX_RANKS
from gpuwhy.diagnosis.history.job import JobTrack
from gpuwhy.diagnosis.history.log_history import LogHistory, Stall
from gpuwhy.model.events import Event
from gpuwhy.text import agreeing, named

# These are reported by the ranks that a fault elsewhere has cut off.
VICTIMS_FAULTS = frozenset({"peer_closed", "network_error"})
_FEWEST_LOCAL_RANKS = 8  # among which one silent rank is more than chance


class Suspects(NamedTuple):
    """The ranks that are probably awaited, and why we think so."""

    ranks: tuple[int, ...]
    why: str
    cause: str = ""  # where the reason for the suspicion is also the cause


def ranks_in(groups: Iterable[Iterable[int]]) -> set[int]:
    return {rank for group in groups for rank in group}


def infer_suspects(
    job_log: LogHistory, stall: Stall, events: Sequence[Event], job: JobTrack | None
) -> Suspects | None:
    """The best guess where the log names nobody, from the strongest evidence there is."""
    reporters = ranks_in(incident.event.reporting_ranks for incident in stall.incidents)
    world = min(job.job.size, MAX_RANKS) if job else job_log.world_size
    fault = stall.after_fault
    faulted = set(fault.reporting_ranks if fault and fault.code not in VICTIMS_FAULTS else ())
    blamed = job_log.blamed_by_launcher
    killed = {blamed} if blamed is not None and job_log.exit_codes.get(blamed) == -9 else set()
    ready = ranks_in(event.ready_ranks for event in events)
    waiting_for_root = any(event.code == "unique_id_timeout" for event in events)
    guesses = (
        (faulted, "reported a fault first", "earlier_fault"),
        (killed - reporters, "ended first, killed by SIGKILL", "rank_exited"),
        (job_log.outside_collective, "had not entered the collective, by PyTorch's counters", ""),
        (
            {worker.rank for worker in stall.bystanders if worker.rank is not None} - reporters,
            "was not among the ranks that were seen to wait",
            "",
        ),
        (set(range(world)) - ready if ready else set(), "is not among the ready ranks", ""),
        (
            _silent(job_log, stall, events, reporters, job),
            "stayed silent while the others timed out",
            "",
        ),
        (
            {0} - reporters if waiting_for_root else set(),
            "is the one that sends the NCCL id to the others",
            "",
        ),
    )
    for ranks, why, cause in guesses:
        if ranks:
            reason = f"{named('rank', ranks)} {agreeing(len(ranks), why)}"
            return Suspects(tuple(sorted(ranks)), reason, cause)
    return None


def _silent(
    job_log: LogHistory,
    stall: Stall,
    events: Sequence[Event],
    reporters: set[int],
    job: JobTrack | None,
) -> set[int]:
    """Silence counts only where every rank's output is in view, and all of them were waiting."""
    if any(event.subgroup or event.reporters_hidden for event in events):
        return set()
    if job and job.log:
        workers = job.job.workers
        in_view = all(worker.pid in job.stderr_in_view for worker in workers)
        if job.all_ranks_local:
            ranks = set(range(job.job.size))
        else:  # only this node's ranks are in view
            ranks = {w.rank for w in (*workers, *job.departed.values()) if w.rank is not None}
            # Waiting for another node, the first to time out takes the rest of this one down.
            in_view &= len(ranks - reporters) == 1 and len(ranks) >= _FEWEST_LOCAL_RANKS
    else:
        heard = job_log.ranks_heard
        world = max(job_log.world_size, job.job.size if job else 0)
        # With no word on the job's size, a gap in a file that several ranks share still tells.
        shared_file = len(reporters) > 1 and len(stall.files) == 1
        in_view = len(heard) >= world if world else shared_file or heard > reporters
        ranks = set(range(world or max(heard, default=-1) + 1))
        if not (in_view and len(ranks) <= 2 * len(reporters)) and shared_file:
            return _gap_in_one_node(reporters)
    # The first timeout ends the job, perhaps before the other victims have printed theirs.
    return ranks - reporters if in_view and len(ranks) <= 2 * len(ranks & reporters) else set()


def _gap_in_one_node(reporters: set[int]) -> set[int]:
    """One node's log of a larger job holds a run of ranks."""
    if not _FEWEST_LOCAL_RANKS <= max(reporters) - min(reporters) + 1 == len(reporters) + 1:
        return set()
    return set(range(min(reporters), max(reporters))) - reporters
