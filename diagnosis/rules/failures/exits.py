"""Tells of a death that no log reports, from how and when the job's processes exited."""

from signal import SIGHUP, SIGINT, SIGKILL, SIGTERM

from gpuwhy.diagnosis.history.failure_messages import reason_of_status
from gpuwhy.diagnosis.history.job import JobTrack
from gpuwhy.diagnosis.history.view import MAX_EVIDENCE, View, culprits_named, ranks_and_gpus
from gpuwhy.diagnosis.outcome.exits import last_exits
from gpuwhy.diagnosis.outcome.reasons import REASONS
from gpuwhy.diagnosis.rules.messages import ended_by, how_it_ended, signal_name
from gpuwhy.model.findings import Finding
from gpuwhy.model.outcome import Outcome
from gpuwhy.model.settings import AFTERMATH
from gpuwhy.text import capitalized, duration, named

_LACK_OF_MEMORY = "probably for lack of host memory"


def exit_finding(view: View, job: JobTrack) -> Finding | None:
    """For a job whose outcome rests on its exits. None once that is no longer news."""
    outcome = job.analysis.outcome
    first, cause = outcome.basis == "first_exit", outcome.cause
    start = min(each.time for each in outcome.exits)
    went_on = first and (job.last_computed or start) > start + view.window
    ends_at = (start if went_on else job.last_seen) + AFTERMATH * view.window
    if view.now >= ends_at:
        return None
    status = outcome.exits[0].status
    from_outside = cause in ("interrupted", "hangup", "terminated")
    return Finding(
        "job_failed",
        "info" if outcome.result == "cancelled" else "warning",
        capitalized(_of_first(job, outcome) if first else _of_last(view, job, outcome)),
        tuple(_evidence(job, start, cause)[:MAX_EVIDENCE]),
        cause,
        job.job.job_id,
        culprits_named(outcome.ranks, job, alone=not from_outside),
        suspect_ranks=outcome.ranks if first else (),
        affected_gpus=job.job.gpus if job.running and not went_on else (),
        lost_share=1.0,
        ended_by=ended_by(-SIGKILL if status and cause == "host_memory" else status),
        began_at=start,
        ends_at=ends_at,
    )


def _of_first(job: JobTrack, outcome: Outcome) -> str:
    ranks = {each.rank for each in outcome.exits if each.rank is not None}
    who = named("rank", ranks) if ranks else "the job"
    if outcome.ranks:
        who = ranks_and_gpus(culprits_named(outcome.ranks, job, alone=True))
    summary = f"{who} {how_it_ended(outcome.exits[0].status)}"
    if outcome.cause == "host_memory":
        return f"{summary}, {_LACK_OF_MEMORY}"
    return summary + ", before the other ranks ended" * (len(outcome.exits) < job.job.size)


def _of_last(view: View, job: JobTrack, outcome: Outcome) -> str:
    end, pace = outcome.exits[0], job.progress.pace()
    memory = f", {_LACK_OF_MEMORY}" if outcome.cause == "host_memory" else ""
    how = how_it_ended(end.status)
    if end.status is None and pace:
        summary = f"the job vanished at step {pace.step} of {pace.total}{memory}"
    elif memory:
        summary = f"the job died of SIGKILL{memory}"
    elif end.signal in (SIGINT, SIGHUP, SIGTERM):
        predicate = REASONS[reason_of_status(end.status)][1]
        summary = f"the job {predicate.format(signal=signal_name(end.signal))}"
    elif outcome.cause == "interrupted":
        summary = "Lightning ended the job, as it does at a Ctrl-C"
    elif outcome.ranks:
        summary = f"{ranks_and_gpus(culprits_named(outcome.ranks, job, False))} {how}"
    else:
        summary = f"the job {how}"
        if len(outcome.exits) > 1 and all(e.status == end.status for e in last_exits(view, job)):
            summary += ", on every rank" if job.all_ranks_local else ", on every rank of this node"
    if job.logged_finish(view.window):
        summary += ", after its output had shown the end of training"
    return summary


def _evidence(job: JobTrack, start: float, cause: str) -> list[str]:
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
