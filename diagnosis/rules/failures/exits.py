"""Explains a death that no log reports, from how and when the job's processes exited."""

from collections.abc import Sequence
from signal import SIGABRT, SIGBUS, SIGFPE, SIGHUP, SIGILL, SIGINT, SIGKILL, SIGSEGV, SIGTERM

from gpuwhy.diagnosis.history.job import JobTrack
from gpuwhy.diagnosis.history.view import MAX_EVIDENCE, View, culprits_named, ranks_and_gpus
from gpuwhy.diagnosis.outcome import MOMENTS, finish_of, has_settled, logged_finish
from gpuwhy.diagnosis.rules.failures.failure_reasons import REASONS
from gpuwhy.diagnosis.rules.messages import ended_by, how_it_ended
from gpuwhy.model.findings import Finding, Severity
from gpuwhy.model.jobs import Exit
from gpuwhy.model.settings import AFTERMATH
from gpuwhy.text import capitalized, duration, named

_LEFT_WAITING = 2  # windows

LACK_OF_MEMORY = "probably for lack of host memory"
_REASONS: dict[int | None, str] = {
    None: "exited",
    SIGINT: "interrupted",
    SIGHUP: "hangup",
    SIGKILL: "killed",
    SIGBUS: "bus_error",
    **dict.fromkeys((SIGSEGV, SIGILL, SIGFPE, SIGABRT), "crashed"),
}
_FROM_OUTSIDE = ("interrupted", "hangup", "terminated", "killed")
# Of exits at one time, each of these can cause those after it.
_BY_PRECEDENCE = ("interrupted", "hangup", "crashed", "bus_error", "exited", "terminated", "killed")


def first_exit(view: View, job: JobTrack) -> Finding | None:
    """Blames the ranks that failed before the others. None if no rank did."""
    exits = [each for each in job.job.exits if not each.expected]
    start = min((each.time for each in exits), default=view.now)
    went_on = (job.last_computed or start) > start + view.window
    ends_at = (start if went_on else job.last_seen) + AFTERMATH * view.window
    if not has_settled(view, job, start) or view.now >= ends_at:
        return None
    first = [each for each in exits if each.time == start]
    failed, cause = _failed(view, job, first)
    ranks = sorted({each.rank for each in failed if each.rank is not None})
    if not failed or (not ranks and cause != "host_memory"):
        return None
    # An error or an abort is also how a rank ends that has lost a peer, or waited too long for one.
    certain = cause != "ended_first"
    suspects = ranks if certain or (len(failed) == 1 and failed[0].signal != SIGABRT) else []
    culprits = culprits_named(suspects, job, alone=True)
    who = ranks_and_gpus(culprits) if suspects else named("rank", ranks) if ranks else "the job"
    summary = capitalized(f"{who} {how_it_ended(failed[0].status)}")
    if cause == "host_memory":
        summary += f", {LACK_OF_MEMORY}"
    elif len(failed) < job.job.size:
        summary += ", before the other ranks ended"
    return Finding(
        "job_failed",
        "warning",
        summary,
        tuple(exit_evidence(job, start, cause)[:MAX_EVIDENCE]),
        cause,
        job.job.job_id,
        culprits,
        suspect_ranks=tuple(suspects),
        affected_gpus=job.job.gpus if job.running and not went_on else (),
        lost_share=1.0,
        ended_by=ended_by(failed[0].status),
        began_at=start,
        ends_at=ends_at,
    )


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


def exit_evidence(job: JobTrack, start: float, cause: str) -> list[str]:
    evidence = ["its log does not say why" if job.log else "gpuwhy cannot see the job's output"]
    if cause == "host_memory":
        evidence.append(
            "processes of the job killed for lack of memory (its cgroup's oom_kill): "
            f"{job.job.oom_kills}"
        )
    if job.running:
        evidence.append(
            f"the other ranks are still running {duration(job.last_seen - start)} later"
        )
    alike: dict[str, list[int]] = {}
    for each in job.job.exits:
        later = f", {duration(each.time - start)} later" if each.time > start else ""
        if each.rank is not None:
            alike.setdefault(how_it_ended(each.status) + later, []).append(each.rank)
    if cause == "vanished":
        evidence.append("its exit status could not be read, and its output stops at a step")
    return evidence + [f"{named('rank', ranks)} {how}" for how, ranks in alike.items()]


def last_exit(view: View, job: JobTrack) -> Finding | None:
    """For a death that no one rank began: says how the job's processes ended.

    None for a job that finished, and for a helper, a server or a notebook that was stopped.
    """
    ends_at = job.last_seen + AFTERMATH * view.window
    if job.running or not has_settled(view, job, job.ended_at) or view.now >= ends_at:
        return None
    if finish_of(view, job) or _is_helper(view, job):
        return None
    # An elastic job outlives some of its ranks.
    since = min(job.last_computed or job.ended_at, job.ended_at) - view.window
    exits = [each for each in job.job.exits if each.time >= since]
    failed = [each for each in exits if each.status and not each.expected]
    verdict = _failure(view, job, exits, failed) if failed else _vanishing(job, exits)
    if verdict is None:
        return None
    severity, cause, summary, ranks = verdict
    start = min(each.time for each in failed or exits)
    status = -SIGKILL if cause == "host_memory" else _likeliest_cause(failed or exits).status
    if logged_finish(view, job):
        summary += ", after its output had shown the end of training"
    from_outside = cause in ("cancelled", "hangup", "terminated")
    return Finding(
        "job_failed",
        severity,
        capitalized(summary),
        tuple(exit_evidence(job, start, cause)[:MAX_EVIDENCE]),
        cause,
        job.job.job_id,
        culprits_named(ranks, job, alone=not from_outside),
        lost_share=1.0,
        ended_by=ended_by(status if failed else None),
        began_at=start,
        ends_at=ends_at,
    )


_Verdict = tuple[Severity, str, str, list[int]]  # with the cause, the summary and the ranks


def _failure(
    view: View, job: JobTrack, exits: Sequence[Exit], failed: Sequence[Exit]
) -> _Verdict | None:
    end = _likeliest_cause(failed)
    reason, how = reason_of_exit(end), how_it_ended(end.status)
    if job.job.oom_kills and any(e.signal == SIGKILL for e in failed if e.time == end.time):
        return "warning", "host_memory", f"the job died of SIGKILL, {LACK_OF_MEMORY}", []
    if job.serves and reason in _FROM_OUTSIDE:
        return None
    cause, predicate = REASONS[reason]
    if end.signal in (SIGINT, SIGHUP, SIGTERM):
        return "info" if reason == "interrupted" else "warning", cause, f"the job {predicate}", []
    # At a Ctrl-C, Lightning kills its other ranks and exits with 1.
    if job.job.launcher == "lightning" and {each.status for each in failed} == {-SIGKILL, 1}:
        return "info", "cancelled", "Lightning ended the job, as it does at a Ctrl-C", []
    ranks = sorted({each.rank for each in failed if each.rank is not None})
    if ranks and any(each.status == 0 for each in exits):
        return "warning", cause, f"{ranks_and_gpus(culprits_named(ranks, job, False))} {how}", ranks
    if len(failed) > 1 and all(each.status == end.status for each in exits):
        how += ", on every rank" if job.all_ranks_local else ", on every rank of this node"
    return "warning", cause, f"the job {how}", []


def _likeliest_cause(exits: Sequence[Exit]) -> Exit:
    return min(
        exits, key=lambda e: (e.signal != SIGINT, e.time, _BY_PRECEDENCE.index(reason_of_exit(e)))
    )


def _vanishing(job: JobTrack, exits: Sequence[Exit]) -> _Verdict | None:
    """For a job with no exit status that stopped in mid-training. Others may have finished."""
    unknown = bool(exits) and all(each.status is None and not each.expected for each in exits)
    pace = job.progress.pace()
    if not unknown or job.serves or job.stage != "mid_training" or not (pace and pace.total):
        return None
    summary = f"the job vanished at step {pace.step} of {pace.total}"
    if job.job.oom_kills:
        return "warning", "host_memory", f"{summary}, {LACK_OF_MEMORY}", []
    return "warning", "vanished", summary, []


def reason_of_exit(end: Exit) -> str:
    """A key of `REASONS`. Any other signal, such as SIGUSR1, was sent from outside."""
    return _REASONS.get(end.signal, "terminated")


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
