"""A job has died: which rank failed first, of what, on which line, and whose problem it is."""

from collections.abc import Iterator
from signal import SIGTERM

from gpuwhy.diagnosis.catalogue import CAUSES
from gpuwhy.diagnosis.history.failure_messages import Failure, FailureMessage
from gpuwhy.diagnosis.history.job import JobTrack
from gpuwhy.diagnosis.history.log_history import LogHistory
from gpuwhy.diagnosis.history.view import MAX_EVIDENCE, View, culprits_named, ranks_and_gpus
from gpuwhy.diagnosis.outcome.decide import is_of_any_trial
from gpuwhy.diagnosis.outcome.reasons import KERNEL_REASONS, REASONS
from gpuwhy.diagnosis.outcome.root_cause import (
    HOST_MEMORY,
    STOPS,
    VICTIMS,
)
from gpuwhy.diagnosis.rules.failures.exits import exit_finding
from gpuwhy.diagnosis.rules.failures.particulars import advice, particulars
from gpuwhy.diagnosis.rules.messages import (
    ANY_TRIAL,
    WHICH_TRIAL,
    ended_by,
    exception_of,
    message_of,
    place_of,
    signal_name,
)
from gpuwhy.model.events import signal_of_status
from gpuwhy.model.findings import Finding, Severity
from gpuwhy.model.outcome import Outcome
from gpuwhy.model.settings import AFTERMATH
from gpuwhy.text import byte_size, capitalized, named

_MOST_OTHER_MESSAGES = 6


def job_failed(view: View) -> Iterator[Finding]:
    for job_log in view.job_logs.values():
        job, failure = view.tracks.get(job_log.job_id), job_log.failure
        own = job and not is_of_any_trial(view, job_log)
        outcome = job.analysis.outcome if job and own else job_log.outcome
        if failure and outcome.basis == "log" and not _is_left_to_job_error(failure, job_log):
            yield _finding(view, job_log, job, failure, outcome)
    by_exits = (job for job in view.tracks.values() if job.analysis.outcome.exits)
    yield from filter(None, (exit_finding(view, job) for job in by_exits))


def _is_left_to_job_error(failure: Failure, job_log: LogHistory) -> bool:
    """Whether `job_error` already says all of it. Alerts rest on that finding, so it stays."""
    if not any(fault.event.code == failure.reason for fault in job_log.faults):
        return False
    ended = any(message.is_final for message in job_log.messages.all)
    if failure.reason == "peer_closed":
        return not ended and not failure.ranks
    return failure.reason == "out_of_memory" or not (ended and job_log.stall)


def _finding(
    view: View, job_log: LogHistory, job: JobTrack | None, failure: Failure, outcome: Outcome
) -> Finding:
    alone = failure.reason not in STOPS and not (job and job.job.is_trial)
    culprits = culprits_named(failure.ranks, job, alone)
    who = ranks_and_gpus(culprits) if failure.ranks else ""
    if unknown := is_of_any_trial(view, job_log):  # so nothing of this one is told
        job, who = None, who or ANY_TRIAL * (failure.reason not in VICTIMS)
    cause, summary = outcome.cause, _conclusion(failure, who)
    severity: Severity = "info" if outcome.result == "cancelled" else "warning"
    if CAUSES[cause].blame == "node":
        severity = "critical"
    living = [w.pid for w in job.job.workers if w.rank in failure.ranks] if job else []
    return Finding(
        "job_failed",
        severity,
        summary,
        (*_evidence(job_log, job, failure)[: MAX_EVIDENCE - unknown], *[WHICH_TRIAL] * unknown),
        cause,
        job_log.job_id,
        culprits,
        suspect_ranks=failure.ranks if failure.inferred else (),
        affected_gpus=job.job.gpus if job and job.running else (),
        pids=tuple(living) if job and job.running else (),
        lost_share=1.0,
        began_at=failure.message.first,
        advice=advice(cause, failure.alike),
        variant=job_log.file,
        ended_by=_ended_by(failure),
        location=failure.location,
        ends_at=max(job_log.messages.last, failure.message.last) + AFTERMATH * view.window,
    )


def _ended_by(failure: Failure) -> str:
    if failure.is_only_echoed:
        return ""
    if failure.raised:
        return failure.raised.exception
    return ended_by(failure.message.event.exit_code)


def _conclusion(failure: Failure, who: str) -> str:
    event, reason = failure.message.event, failure.reason
    if event.library == "kernel" and not who:
        return _kernel_sentence(failure.message)
    if failure.is_only_echoed:
        if who:
            return capitalized(f"{who} probably {REASONS['peer_closed'][1]}")
        return "The job failed when a rank went away, but these logs do not say which"
    if reason not in REASONS:
        return f"{_kernel_sentence(failure.message)}: {who}"
    cause, predicate = REASONS[reason]
    host = next((one.subject for one in failure.alike if one.subject), "")
    predicate = predicate.format(
        signal=signal_name(signal_of_status(event.exit_code) or SIGTERM),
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
    return summary + (f": {exception_of(failure.raised)}" if failure.raised else "")


def _kernel_sentence(message: FailureMessage) -> str:
    subject, pid = message.event.subject, message.event.pid
    process = f"{subject} (PID {pid})" if subject else f"PID {pid}"
    return KERNEL_REASONS[message.reason][1].format(
        process=process, subject=subject or "in question"
    )


def _evidence(job_log: LogHistory, job: JobTrack | None, failure: Failure) -> list[str]:
    message, *rest = _each_once(failure)
    evidence = [_line(message), *particulars(failure.alike)]
    if failure.location:
        whose = "the job's own" if failure.location.package is None else "a library's"
        place = failure.location
        evidence.append(f"in {whose} code: {place.file}:{place.line} (`{place.function}`)")
    if message.event.code == "exception" and not failure.message.is_fatal:
        went_on = "its script may have gone on" if message.event.library == "shell" else ""
        evidence.append(
            f"{went_on or 'the job may have caught it'}, but no progress follows in its log"
        )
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
