"""A death that no log tells of, and that no one rank began: how the job's processes ended."""

from collections.abc import Sequence
from signal import SIGABRT, SIGBUS, SIGFPE, SIGHUP, SIGILL, SIGINT, SIGKILL, SIGSEGV, SIGTERM

from gpuwhy.diagnosis.history.job import JobTrack
from gpuwhy.diagnosis.history.view import MAX_EVIDENCE, View, culprits_named, ranks_and_gpus
from gpuwhy.diagnosis.outcome import finish_of, has_settled, said_finish
from gpuwhy.diagnosis.rules.failures.failure_reasons import REASONS
from gpuwhy.diagnosis.rules.failures.first_exit import LACK_OF_MEMORY, exit_evidence
from gpuwhy.diagnosis.rules.messages import ended_by, how_it_ended
from gpuwhy.model.findings import Finding, Severity
from gpuwhy.model.jobs import Exit
from gpuwhy.model.settings import AFTERMATH
from gpuwhy.text import capitalized

_REASONS: dict[int | None, str] = {
    None: "exited",
    SIGINT: "interrupted",
    SIGHUP: "hangup",
    SIGKILL: "killed",
    SIGBUS: "bus_error",
    **dict.fromkeys((SIGSEGV, SIGILL, SIGFPE, SIGABRT), "crashed"),
}
_FROM_OUTSIDE = ("interrupted", "hangup", "terminated", "killed")
# Of ends at one time, each of these brings those after it.
_TELLING = ("interrupted", "hangup", "crashed", "bus_error", "exited", "terminated", "killed")


def last_exit(view: View, job: JobTrack) -> Finding | None:
    """None for a job that finished, and for a helper, a server or a notebook that was stopped."""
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
    status = -SIGKILL if cause == "host_memory" else _most_telling(failed or exits).status
    if said_finish(view, job):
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
    end = _most_telling(failed)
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


def _most_telling(exits: Sequence[Exit]) -> Exit:
    return min(exits, key=lambda e: (e.signal != SIGINT, e.time, _TELLING.index(reason_of_exit(e))))


def _vanishing(job: JobTrack, exits: Sequence[Exit]) -> _Verdict | None:
    """With no status to go by. One that printed nothing, or its last words, may have finished."""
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
