"""A job has died: which rank failed first, of what, on which line, and whose problem it is."""

from collections.abc import Iterator
from dataclasses import replace
from signal import SIGABRT

from gpuwhy.diagnosis.catalogue import CAUSES
from gpuwhy.diagnosis.history.failure_messages import FailureMessage, signal_of
from gpuwhy.diagnosis.history.job import JobTrack
from gpuwhy.diagnosis.history.log_history import LogHistory
from gpuwhy.diagnosis.history.view import MAX_EVIDENCE, View, culprits_named, ranks_and_gpus
from gpuwhy.diagnosis.outcome import MOMENTS, ran_its_course
from gpuwhy.diagnosis.rules.failures.exits import first_exit, last_exit
from gpuwhy.diagnosis.rules.failures.failure_reasons import KERNEL_REASONS, REASONS
from gpuwhy.diagnosis.rules.failures.root_cause import (
    HOST_MEMORY,
    STOPS,
    VICTIMS,
    Failure,
    first_failure,
    is_undecided,
)
from gpuwhy.diagnosis.rules.messages import (
    ended_by,
    exception_of,
    message_of,
    place_of,
    signal_name,
)
from gpuwhy.model.findings import Finding, Severity
from gpuwhy.model.settings import AFTERMATH
from gpuwhy.text import byte_size, capitalized, named

_MOST_OTHER_MESSAGES = 6


def job_failed(view: View) -> Iterator[Finding]:
    # The kernel may have killed a job that has logged nothing.
    killed = view.tracks.keys() - view.job_logs.keys() if view.kernel_messages else ()
    explained = {key for key, job_log in view.job_logs.items() if _log_explains_end(view, job_log)}
    for job_log in (
        *view.job_logs.values(),
        *(LogHistory(job_id, "") for job_id in sorted(killed)),
    ):
        job = view.tracks.get(job_log.job_id)
        failure = first_failure(view, job_log.messages, job)
        if failure:
            explained.add(job_log.job_id)
        if failure and job and ran_its_course(view, job) and not failure.message.is_exit:
            continue
        if failure and not _is_left_to_job_error(failure, job_log):
            yield _finding(view, job_log, job, failure)
    unexplained = (
        job for job_id, job in view.tracks.items() if job.job.exits and job_id not in explained
    )
    yield from filter(None, (first_exit(view, job) or last_exit(view, job) for job in unexplained))


def _log_explains_end(view: View, job_log: LogHistory) -> bool:
    """Whether the log explains the job's end, or may yet. It says more than an exit status."""
    job = view.tracks.get(job_log.job_id)
    if job and job.running:
        return bool(job_log.messages.all or job_log.faults or job_log.stall)
    return job_log.logged_its_end or is_undecided(view, job_log.messages, job)


def _is_left_to_job_error(failure: Failure, job_log: LogHistory) -> bool:
    """Whether `job_error` already says all of it. Alerts rest on that finding, so it stays."""
    if not any(fault.event.code == failure.reason for fault in job_log.faults):
        return False
    ended = any(message.is_final for message in job_log.messages.all)
    if failure.reason == "peer_closed":
        return not ended and not failure.ranks
    return failure.reason == "out_of_memory" or not (ended and job_log.stall)


def _finding(view: View, job_log: LogHistory, job: JobTrack | None, failure: Failure) -> Finding:
    if (
        job
        and _died_alike(view, job)
        and failure.message.event.code in ("exit", "rank_exit", "crash")
    ):
        failure = replace(failure, ranks=(), inferred=False)  # a launcher names the first it sees
    alone = failure.reason not in STOPS and not (job and job.job.is_trial)
    culprits = culprits_named(failure.ranks, job, alone)
    who = ranks_and_gpus(culprits) if failure.ranks else ""
    cause, summary = _conclusion(failure, who)
    severity: Severity = "info" if cause == "cancelled" else "warning"
    if CAUSES[cause].blame == "node":
        severity = "critical"
    living = [w.pid for w in job.job.workers if w.rank in failure.ranks] if job else []
    return Finding(
        "job_failed",
        severity,
        summary,
        tuple(_evidence(job_log, job, failure)[:MAX_EVIDENCE]),
        cause,
        job_log.job_id,
        culprits,
        suspect_ranks=failure.ranks if failure.inferred else (),
        affected_gpus=job.job.gpus if job and job.running else (),
        pids=tuple(living) if job and job.running else (),
        lost_share=1.0,
        began_at=failure.message.first,
        variant=job_log.file,
        ended_by=_ended_by(failure),
        location=failure.location,
        ends_at=max(job_log.messages.last, failure.message.last) + AFTERMATH * view.window,
    )


def _ended_by(failure: Failure) -> str:
    if failure.inferred and failure.reason in ("exited", "peer_closed"):
        return ""  # the message is a victim's
    if failure.raised:
        return failure.raised.exception
    return ended_by(-(signal_of(failure.message.event) or 0) or failure.message.event.exit_code)


def _died_alike(view: View, job: JobTrack) -> bool:
    """Whether all ranks died at once of one thing, and not by 1 or SIGABRT, as victims do."""
    exits = job.job.exits
    together = all(job.ended_at - each.time < MOMENTS * view.window for each in exits)
    statuses = {each.status for each in exits}
    alike = len(statuses) == 1 and statuses.isdisjoint((None, 0, 1, -SIGABRT))
    return len(exits) >= job.job.size > 1 and together and alike


def _conclusion(failure: Failure, who: str) -> tuple[str, str]:
    """The cause's code, and the summary."""
    event, reason = failure.message.event, failure.reason
    if event.library == "kernel" and not who:
        return KERNEL_REASONS[reason][0], _kernel_sentence(failure.message)
    if failure.inferred and reason in ("exited", "peer_closed"):
        if who:
            return "left_early", capitalized(f"{who} probably {REASONS['peer_closed'][1]}")
        return (
            "peer_closed",
            "The job failed when a rank went away, but these logs do not say which",
        )
    if reason not in REASONS:
        return KERNEL_REASONS[reason][0], f"{_kernel_sentence(failure.message)}: {who}"
    cause, predicate = REASONS[reason]
    host = next((one.subject for one in failure.alike if one.subject), "")
    predicate = predicate.format(
        signal=signal_name(signal_of(event)),
        code="an error" if event.exit_code is None else f"code {event.exit_code}",
        on=f" on {host}" if host else "",
    )
    summary = capitalized(f"{who or ('a worker' if reason == 'died' else 'the job')} {predicate}")
    if event.kind == "error" and event.detail and reason != "nvls":
        summary += f" ({event.detail.replace('_', ' ')})"
    if reason != failure.message.reason and failure.message.reason == "killed":
        summary += ", and died of SIGKILL"
    if failure.location:
        summary += f" at {failure.location.place}" if cause in ("exception", "crash") else ""
    return cause, summary + (f": {exception_of(failure.raised)}" if failure.raised else "")


def _kernel_sentence(message: FailureMessage) -> str:
    subject, pid = message.event.subject, message.event.pid
    process = f"{subject} (PID {pid})" if subject else f"PID {pid}"
    return KERNEL_REASONS[message.reason][1].format(
        process=process, subject=subject or "in question"
    )


def _evidence(job_log: LogHistory, job: JobTrack | None, failure: Failure) -> list[str]:
    message, *rest = _each_once(failure)
    evidence = [_line(message)]
    if failure.location:
        whose = "the job's own" if failure.location.package is None else "a library's"
        place = failure.location
        evidence.append(f"in {whose} code: {place.file}:{place.line} (`{place.function}`)")
    if message.event.code == "exception" and not failure.message.is_fatal:
        evidence.append("the job may have caught it, but no progress follows in its log")
    if failure.inferred and failure.ranks:
        evidence.append(
            f"the log does not name the failed rank, but only {named('rank', failure.ranks)} did "
            "not report a lost peer"
        )
    if job and failure.reason in HOST_MEMORY and job.job.oom_kills:
        evidence.append(
            "processes of the job killed for lack of memory (its cgroup's oom_kill): "
            f"{job.job.oom_kills}"
        )
    if job and failure.reason in ("small_shm", "bus_error") and job.job.setup.shm_bytes is not None:
        evidence.append(f"the size of the job's /dev/shm is {byte_size(job.job.setup.shm_bytes)}")
    if job and job.running and not job_log.messages.lost_a_process(job):
        evidence.append("its processes have not exited, and still hold their GPUs")
    evidence += [f"{'as a result' if c.reason in VICTIMS else 'also'}: {_line(c)}" for c in rest]
    blamed = job_log.blamed_by_launcher
    if blamed is not None and failure.ranks and blamed not in failure.ranks:
        evidence.append(
            f"torchrun calls rank {blamed} the root cause, but it only failed because another rank "
            "did"
        )
    return evidence


def _each_once(failure: Failure) -> list[FailureMessage]:
    """The messages, the cause first. A launcher repeats itself, and one line can give two."""
    # What explains comes before what only follows.
    others = sorted(failure.others, key=lambda c: (c.reason in VICTIMS) + 2 * (c.reason in STOPS))
    faults = {
        message.reason for message in (failure.message, *others) if message.event.kind != "failure"
    }
    by_text = {message_of(failure.message.event): failure.message}
    for message in others:
        repeated = message.event.code == "exception" and message.reason in faults
        clearing_up = message.is_exit and message.reason in ("exited", "torn_down", "terminated")
        known = by_text.get(message_of(message.event))
        if not (repeated or clearing_up) and (known is None or (message.ranks and not known.ranks)):
            by_text[message_of(message.event)] = message
    return list(by_text.values())[: 1 + _MOST_OTHER_MESSAGES]


def _line(message: FailureMessage) -> str:
    event = message.event
    text = _kernel_sentence(message) if event.library == "kernel" else message_of(event)
    if message.ranks:
        text += f", on {named('rank', message.ranks)}"
    elif message.tasks:
        text += f", on srun's {named('task', message.tasks)}"
    elif message.local_ranks:
        text += f", on {named('local rank', message.local_ranks)}"
    return text + place_of(event)
