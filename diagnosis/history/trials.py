"""Tells independent trials from ranks, where the launcher starts both alike.

`srun` and `multiprocessing` number their processes whether or not these form a group. Ranks of one
group can't go on without one another, so those that are seen to are trials.
"""

from collections.abc import Sequence
from dataclasses import replace

from gpuwhy.diagnosis.history.job import AllWorking, JobTrack
from gpuwhy.diagnosis.history.log_history import LogHistory
from gpuwhy.model.findings import Finding
from gpuwhy.model.ranks import RankStatus

_STANDSTILL = 1.25  # windows; a straggler is told only later
_OUTLIVED = 2  # windows


def may_be_trials(job: JobTrack) -> bool:
    """Nothing shows that its processes form a group."""
    if not job.job.may_be_no_group:
        return False
    if any(len(group.ranks) != 1 for one in job.records.values() for group in one.groups):
        return False
    return not any(r.call or (r.stack and r.stack.uses_mpi) for r in job.analysis.ranks)


def follow_trials(job: JobTrack, now: float, window: float) -> None:
    """Renews `job.apart`."""
    job.apart = may_be_trials(job) and (
        job.apart or _outlives_one(job, window) or _keeps_its_pace(job, now, window)
    )


def stand_apart(job: JobTrack, log: LogHistory | None, ranks: Sequence[RankStatus]) -> bool:
    """Nothing shows a group, and each is seen to stand at something that is no collective.

    One whose stack is unread, or whose GPU spins, may wait in Horovod, MPI or JAX.
    """
    if not (may_be_trials(job) and job.all_ranks_local) or job.job.links or job.used_nvlink:
        return False
    if log and (log.least_size > 1 or log.stall or log.transports):
        return False
    return all(rank.state == "exited" or _waits_for_no_rank(rank) for rank in ranks)


def _waits_for_no_rank(rank: RankStatus) -> bool:
    stack = rank.stack
    if not (stack and stack.frames) or stack.gloo_waits or stack.uses_mpi or rank.spins:
        return False
    if rank.collective or rank.outlook == "working":
        return False
    if rank.state == "unknown":  # asleep in native code, which in a library may be its collective
        return stack.frames[0].package in (None, "stdlib")
    return rank.state != "in_collective"


def hedged(job: JobTrack, finding: Finding) -> Finding:
    """For a finding that has ranks wait for others, when they may not be ranks at all."""
    if job.job.links or not may_be_trials(job) or not (finding.culprits and job.all_ranks_local):
        return finding
    return replace(finding, summary=f"{finding.summary}, unless they are independent trials")


def _outlives_one(job: JobTrack, window: float) -> bool:
    if not (job.departed and job.job.exits and job.last_computed):
        return False
    since = job.last_computed - min(each.time for each in job.job.exits)
    return since > max(_OUTLIVED * window, 3 * job.unit_seconds)


def _keeps_its_pace(job: JobTrack, now: float, window: float) -> bool:
    """While one that used to compute does not."""
    printed, workers = job.progress.latest, job.job.workers
    if not (printed and (seconds := job.progress.timing.seconds)):
        return False
    if all(job.share(worker, window / 2, "computing") >= 0.8 for worker in workers):
        job.all_working = AllWorking(now, printed.steps_made, seconds)
    if not (then := job.all_working) or now - then.time < _STANDSTILL * window:
        return False
    stepped_for = (printed.steps_made - then.steps_made) * then.step_seconds
    stands = any(not job.share(worker, window, "computing") for worker in workers)
    return stands and stepped_for >= 0.75 * (now - then.time)
