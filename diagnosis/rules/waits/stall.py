"""A log says that ranks are waiting."""

from collections.abc import Iterator, Sequence

from gpuwhy.diagnosis.history.job import JobTrack
from gpuwhy.diagnosis.history.log_history import LogHistory, Stall
from gpuwhy.diagnosis.history.stalls import expiry, waiters_compute
from gpuwhy.diagnosis.history.view import View, culprits_of, ranks_and_gpus
from gpuwhy.diagnosis.job.observations import is_working
from gpuwhy.diagnosis.outcome.root_cause import VICTIMS, is_settling
from gpuwhy.diagnosis.rules.messages import message_of, place_of
from gpuwhy.diagnosis.rules.registry import still_holds
from gpuwhy.diagnosis.rules.suspects import Suspects, infer_suspects, ranks_in
from gpuwhy.diagnosis.rules.waits import wording
from gpuwhy.diagnosis.rules.waits.drawing import wait_graph
from gpuwhy.diagnosis.rules.waits.evidence import describe, host_causes, of_records
from gpuwhy.diagnosis.rules.waits.table import case_of, seconds_to_page
from gpuwhy.model.events import Event
from gpuwhy.model.findings import MAX_ACTIVE, Culprit, Finding
from gpuwhy.model.jobs import Worker
from gpuwhy.model.ranks import PAUSES, JobAnalysis
from gpuwhy.model.settings import PATIENCE
from gpuwhy.model.stacks import Frame
from gpuwhy.text import duration, named

# In windows.
_FIRST_SIGHT = 0.5  # a job must be watched this long before a rank counts as not working
_SAME_ROUND = 0.5  # warnings this close together add up; a later one replaces them
_WORKING_SPAN = 2

_OF_OTHER_NODES = ("remote_rank", "iommu", "acs", "false_p2p")  # none proves a fault here


def collective_stall(view: View) -> Iterator[Finding]:
    stalls = [(job_log, job_log.stall) for job_log in view.job_logs.values() if job_log.stall]
    jobless = [pair for pair in stalls if not pair[0].job_id]
    # No more than this can be shown. A wait at start-up may be only a warning, so it goes last.
    jobless.sort(key=lambda pair: pair[1].incidents[-1].event.startup and not pair[1].fatal)
    for job_log, stall in [pair for pair in stalls if pair[0].job_id] + jobless[:MAX_ACTIVE]:
        job = view.tracks.get(job_log.job_id)
        # Where a process has failed too, the wait may be about to become its evidence.
        failed = any(c.is_fatal and c.reason not in VICTIMS for c in job_log.messages.all)
        if failed and is_settling(view, job_log.messages, job):
            continue
        if not (job and is_too_new_to_judge(view, job)):
            yield _judge(view, job_log, stall, job)


def is_too_new_to_judge(view: View, job: JobTrack) -> bool:
    job_log = view.job_logs.get(job.job.job_id)
    just_seen = job.running and view.now - job.first_seen < _FIRST_SIGHT * view.window
    return bool(just_seen and job_log and job_log.stall and not job_log.stall.fatal)


@still_holds("collective_stall")
def _has_not_resumed(view: View, stall: Finding) -> bool:
    job = view.tracks.get(stall.job_id)
    if stall.fatal or not job or not job.observed(_WORKING_SPAN * view.window):
        return True
    return not waiters_compute(job, stall.missing_ranks, view.window)


def _judge(view: View, job_log: LogHistory, stall: Stall, job: JobTrack | None) -> Finding:
    events = _current_events(stall, view.window)
    missing = tuple(sorted(ranks_in(event.missing_ranks for event in events)))
    suspects = None if missing else infer_suspects(job_log, stall, events, job)
    seen = _analysis_of(view, stall, job, missing)
    if seen and not missing:
        if suspects and suspects.cause:
            seen = None
        else:
            shown = "PyTorch's records" if seen.source == "records" else "the stacks"
            why = f"{shown} show which rank the others waited for"
            suspects = Suspects(wording.numbers(seen.culprits), why)
    ranks = suspects.ranks if suspects else missing
    local = [worker for rank in ranks if job and (worker := job.worker(rank))]
    remote = set(ranks) - {worker.rank for worker in local}
    culprits = (*culprits_of(local), *(Culprit(None, rank) for rank in sorted(remote)))

    # A job that has ended is judged as it was last seen, so ending it pages nobody.
    until = job.last_seen if job else view.now
    patient = not stall.fatal and until - stall.began < PATIENCE * view.window
    span = _WORKING_SPAN * view.window
    working = bool(job and local and not remote) and all(
        job and is_working(job, worker, span) for worker in local
    )
    working = seen.root == "working" if seen else working
    pauses = bool(job and seen and seen.root in PAUSES and not stall.fatal)
    starting = all(event.startup for event in events)
    fitting = host_causes(view, job) if job and stall.all_waiting and not missing else {}
    if suspects and suspects.cause:
        cause = suspects.cause
    elif stall.after_fault and not missing:
        cause = "earlier_fault"
    elif starting:
        cause = "startup_wait"
    elif working:
        cause = "rank_working" if patient else "rank_overdue"
    elif job and seen and pauses:
        cause = wording.cause_of(seen.culprits[0])
        patient &= seen.seconds < seconds_to_page(case_of(view, job)._replace(found=seen))
    elif seen and seen.root in ("mismatch", "cycle"):
        cause = "mismatched_calls"
    else:
        cause = next(iter(fitting), "") or _plain_cause(events, job, local, bool(remote))

    # Only the late rank's own node can tell a pause from a hang.
    elsewhere = bool(job and not job.all_ranks_local and not local) and cause in _OF_OTHER_NODES
    who = ranks_and_gpus(culprits) if culprits else ""
    evidence = _log_evidence(job_log, stall, events, suspects)
    if job and job.running and not stall.fatal:
        evidence += describe(job, local, span)
    if job and seen:
        evidence += [*of_records(seen), *wording.stack_evidence(seen.culprits)]
    evidence += fitting.values()
    line = seen.location if seen else None
    if job:
        evidence.append(_cost(view, job_log, stall, job))
    resumed = job and job.running and waiters_compute(job, ranks, view.window / 6)
    return Finding(
        "collective_stall",
        "warning" if patient and (working or starting or pauses or elsewhere) else "critical",
        _summary(stall, who, bool(missing), cause, job_log.earlier_stalls, line),
        tuple(evidence),
        cause,
        job_log.job_id,
        culprits,
        missing_ranks=missing,
        fatal=stall.fatal,
        suspect_ranks=suspects.ranks if suspects else (),
        affected_gpus=job.job.gpus if job and job.running else (),
        pids=tuple(worker.pid for worker in local) if job and job.running else (),
        lost_share=1.0,
        began_at=stall.began - stall.waited_before,
        found_at_start=view.found_at_start(stall.began, job),
        last_seen_at=stall.last if resumed else None,
        location=line if seen else _last_known_line(job_log, ranks),
        stacks=wording.stack_groups(seen.culprits, seen.waiters) if seen else (),
        variant=job_log.file,
        ends_at=stall.last + expiry(stall, view.window),
        wait_graph=wait_graph(seen) if seen else None,
    )


def _analysis_of(
    view: View, stall: Stall, job: JobTrack | None, missing: tuple[int, ...]
) -> JobAnalysis | None:
    """The last analysis of this wait that named its roots, unless the log names other ranks."""
    if not (job and job.last_wait):
        return None
    time, seen = job.last_wait
    ranks = wording.numbers(seen.culprits)
    return seen if ranks and time >= stall.began - view.window and missing in ((), ranks) else None


def _last_known_line(job_log: LogHistory, ranks: Sequence[int]) -> Frame | None:
    """An awaited rank prints a traceback if it is interrupted. The victims' say nothing of it."""
    awaited = set(ranks)
    own = (
        message for message in job_log.messages.all if message.ranks and message.ranks <= awaited
    )
    return next((message.event.location for message in own if message.event.location), None)


def _current_events(stall: Stall, window: float) -> list[Event]:
    """A repeating warning describes the wait afresh each time; a timeout's echoes add to it."""
    if fatal := [incident.event for incident in stall.incidents if incident.event.fatal]:
        latest = stall.incidents[-1].event
        return fatal if latest.fatal else [*fatal, latest]
    start = stall.last - _SAME_ROUND * window
    return [incident.event for incident in stall.incidents if incident.last >= start]


def _plain_cause(
    events: Sequence[Event], job: JobTrack | None, local: Sequence[Worker], remote: bool
) -> str:
    if any(event.detail == "mismatched_calls" for event in events):
        return "mismatched_calls"
    if job and job.running and any(worker not in job.job.workers for worker in local):
        return "rank_stuck" if any(event.fatal for event in events) else "rank_exited"
    if job and not job.all_ranks_local and not local:
        return "remote_rank"
    return "rank_stuck" if local or remote else "unknown_wait"


def _summary(
    stall: Stall, who: str, is_named: bool, cause: str, earlier: int, line: Frame | None
) -> str:
    what = "timed out waiting" if stall.fatal else "are waiting"
    where = " at start-up" if cause == "startup_wait" else ""
    summary = f"Ranks {what}{where}"
    if who:
        summary += f" for {who}" if is_named else f", probably for {who}"
    place = f" in {line}" if line else ""
    if cause == "rank_working":
        summary += f", still working{place}: probably evaluation or a checkpoint"
    elif line:
        summary += f",{place}"
    return summary + (f" (stall number {earlier + 1} of this job)" if earlier else "")


def _log_evidence(
    job_log: LogHistory, stall: Stall, events: Sequence[Event], suspects: Suspects | None
) -> list[str]:
    evidence = []
    if stall.after_fault:
        evidence.append(f"first, {message_of(stall.after_fault)}{place_of(stall.after_fault)}")
    shown = next((event for event in events if event.missing_ranks), events[0])
    line = f"{message_of(shown)}{place_of(shown)}"
    evidence.append(line + (f"; {stall.warnings} warnings so far" if stall.warnings > 1 else ""))
    if missing := ranks_in(event.missing_ranks for event in events):
        evidence.append(f"the log names {named('rank', missing)} as missing")
    awaited = missing.union(suspects.ranks if suspects else ())
    # A rank whose watchdog is stuck may well be the cause.
    waits = [event for event in events if event.code != "watchdog_stuck"]
    if victims := ranks_in(event.reporting_ranks for event in waits) - awaited:
        evidence.append(f"reported by {named('rank', victims)}: only waiting, so not the cause")
    elif not waits and shown.reporting_ranks:
        evidence.append(f"on {named('rank', shown.reporting_ranks)}: blocked in CUDA or on the GIL")
    if suspects:
        evidence.append(f"the log does not name the late rank, but {suspects.why}")
    blamed = job_log.blamed_by_launcher
    if blamed in victims:
        evidence.append(f"torchrun calls rank {blamed} the root cause only because it ended first")
    return evidence


def _cost(view: View, job_log: LogHistory, stall: Stall, job: JobTrack) -> str:
    end = stall.last if stall.fatal else min(view.now, job.last_seen)
    seconds = stall.waited_before + max(end - stall.began, 0)
    waiting = max(job.job.size - 1, 1)
    line = f"at least {duration(seconds)} of waiting: {seconds * waiting / 60:.0f} GPU-minutes lost"
    if job_log.earlier_stalls:
        total = (seconds + job_log.earlier_stall_seconds) * waiting / 60
        line += f", {total:.0f} in this job's {job_log.earlier_stalls + 1} stalls"
    return line
