"""Explains a death that no log reports, from how and when the job's processes exited."""

from collections.abc import Sequence
from signal import SIGABRT, SIGBUS, SIGHUP, SIGINT, SIGKILL, SIGTERM

from gpuwhy.diagnosis.history.failure_messages import reason_of_status
from gpuwhy.diagnosis.history.job import JobTrack
from gpuwhy.diagnosis.history.view import View
from gpuwhy.diagnosis.outcome.finish import MOMENTS, finish_of, has_settled
from gpuwhy.diagnosis.outcome.reasons import REASONS, death
from gpuwhy.model.jobs import Exit
from gpuwhy.model.outcome import Outcome

_LEFT_WAITING = 2  # windows

_FROM_OUTSIDE = ("interrupted", "hangup", "terminated", "killed")
# Of exits at one time, each of these can cause those after it.
_BY_PRECEDENCE = (
    *("interrupted", "hangup", "crashed", "aborted", "bus_error"),
    *("exited", "terminated", "killed"),
)


def first_exit(view: View, job: JobTrack) -> Outcome | None:
    """Blames the ranks that failed before the others. None if no rank did."""
    exits = [each for each in job.job.exits if not each.expected]
    start = min((each.time for each in exits), default=view.now)
    if not has_settled(view, job, start):
        return None
    failed, cause = _failed(view, job, [each for each in exits if each.time == start])
    ranks = _ranks(failed)
    if not failed or (not ranks and cause != "host_memory"):
        return None
    # An error or an abort is also how a rank ends that has lost a peer, or waited too long for one.
    certain = cause != "ended_first" or (len(failed) == 1 and failed[0].signal != SIGABRT)
    return death("first_exit", cause, ranks if certain else (), failed)


def _ranks(exits: Sequence[Exit]) -> tuple[int, ...]:
    return tuple(sorted({each.rank for each in exits if each.rank is not None}))


def _failed(view: View, job: JobTrack, first: Sequence[Exit]) -> tuple[Sequence[Exit], str]:
    """Those of the first ranks to end that failed, and the cause."""
    killed = [each for each in first if each.signal == SIGKILL]
    if killed and job.job.oom_kills and _outlived(view, job, killed):
        return killed, "host_memory"
    if any(each.signal in (SIGINT, SIGHUP) for each in job.job.exits):
        return [], ""
    # Several kills at once are somebody's decision; and Lightning kills its ranks at a Ctrl-C.
    if len(killed) > 1 or (killed and job.job.launcher == "lightning"):
        return [], ""
    crashed = [each for each in first if each.signal not in (None, SIGTERM, SIGABRT, SIGKILL)]
    errors = [each for each in first if each.status and each.signal != SIGTERM]
    if not errors:
        return (first, "ended_first") if _left_waiting(view, job, first) else ([], "")
    failed = crashed or killed or errors
    if not _outlived(view, job, failed):
        return [], ""
    if crashed:
        return crashed, "small_shm" if crashed[0].signal == SIGBUS else "crash"
    return failed, "killed" if killed else "ended_first"


def _outlived(view: View, job: JobTrack, failed: Sequence[Exit]) -> bool:
    """Whether another rank ended in another way, or lived on."""
    lived_on = job.ended_at - failed[0].time >= MOMENTS * view.window
    return lived_on or any(each.status not in (None, failed[0].status) for each in job.job.exits)


def _left_waiting(view: View, job: JobTrack, first: Sequence[Exit]) -> bool:
    """Whether a few ranks have gone, with no exit status, and the rest do nothing.

    Where the rest spin, `collective_hang` names the rank. The first rank often stays on to save.
    """
    span, gone = _LEFT_WAITING * view.window, {each.pid for each in first}
    if any(each.status is not None for each in first) or job.ended_at - first[0].time < span:
        return False
    rest = [w for w in (*job.job.workers, *job.departed.values()) if w.pid not in gone]
    lowest = min(each.rank or 0 for each in first)
    only_the_first = len(rest) == 1 and (rest[0].rank or 0) <= lowest
    ended_early = {each.pid for each in job.job.exits if each.time < first[0].time + span}
    return (
        len(rest) >= len(first)
        and not (only_the_first or job.job.on_demand)
        and ended_early == gone
        and job.last_progress <= first[0].time + view.window
        and all(job.share(w, span, "idle") >= 0.8 for w in rest if w in job.job.workers)
    )


def last_exit(view: View, job: JobTrack) -> Outcome | None:
    """For a death that no one rank began.

    None for a job that finished, and for a helper, a server or a notebook that was stopped.
    """
    if job.running or not has_settled(view, job, job.ended_at):
        return None
    if finish_of(view, job) or _is_helper(view, job):
        return None
    exits = last_exits(view, job)
    failed = sorted((each for each in exits if each.status and not each.expected), key=_likeliness)
    return _failure(job, exits, failed) if failed else _vanishing(job, exits)


def last_exits(view: View, job: JobTrack) -> list[Exit]:
    """Without the ranks that an elastic job has outlived."""
    since = min(job.last_computed or job.ended_at, job.ended_at) - view.window
    return [each for each in job.job.exits if each.time >= since]


def _likeliness(end: Exit) -> tuple[bool, float, int]:
    return end.signal != SIGINT, end.time, _BY_PRECEDENCE.index(reason_of_status(end.status))


def _failure(job: JobTrack, exits: Sequence[Exit], failed: Sequence[Exit]) -> Outcome | None:
    end = failed[0]
    reason = reason_of_status(end.status)
    if job.job.oom_kills and any(e.signal == SIGKILL for e in failed if e.time == end.time):
        return death("last_exit", "host_memory", (), failed)
    if job.serves and reason in _FROM_OUTSIDE:
        return None
    stopped = end.signal in (SIGINT, SIGHUP, SIGTERM)
    # At a Ctrl-C, Lightning kills its other ranks and exits with 1.
    if job.job.launcher == "lightning" and {each.status for each in failed} == {-SIGKILL, 1}:
        return death("last_exit", "interrupted", (), failed)
    others_ended_well = not stopped and any(each.status == 0 for each in exits)
    return death("last_exit", REASONS[reason][0], _ranks(failed) * others_ended_well, failed)


def _vanishing(job: JobTrack, exits: Sequence[Exit]) -> Outcome | None:
    """For a job with no exit status that stopped in mid-training. Others may have finished."""
    unknown = bool(exits) and all(each.status is None and not each.expected for each in exits)
    pace = job.progress.pace()
    if not unknown or job.serves or job.stage != "mid_training" or not (pace and pace.total):
        return None
    return death("last_exit", "host_memory" if job.job.oom_kills else "vanished", (), exits)


def _is_helper(view: View, job: JobTrack) -> bool:
    """A lone process that was on a GPU for a moment, and was not seen to work there."""
    brief = job.ended_at - job.first_seen < view.window
    if not brief or job.job.size > 1 or job.job.oom_kills or job.progress.pace():
        return False
    gpus = set(job.job.gpus)
    others = (other for other in view.tracks.values() if other is not job)
    return job.last_computed is None or any(
        gpus.intersection(other.job.gpus) and other.first_seen < job.first_seen <= other.last_seen
        for other in others
    )
