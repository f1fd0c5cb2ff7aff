"""Gives each job its `Outcome`: from its log, else from its exit statuses, else from its steps.

The end of one epoch or fold, an evaluation's bar and a bare "done" are no evidence of a finish; an
early stop is. After a kill or an uncaught exception, only more steps, the bar that was under way or
a retry show that the job went on, as a new bar may be the script's next command. It is no failure
when a server or notebook is stopped, a pool terminates its workers, torchrun restarts its ranks
without logging an error, or a lone process ends that only held a GPU for a moment.
"""

from dataclasses import replace

from gpuwhy.diagnosis.history.failure_messages import reason_of_status
from gpuwhy.diagnosis.history.job import JobTrack
from gpuwhy.diagnosis.history.log_history import LogHistory
from gpuwhy.diagnosis.history.view import View
from gpuwhy.diagnosis.outcome.exits import first_exit, last_exit
from gpuwhy.diagnosis.outcome.finish import finish_of, ran_its_course
from gpuwhy.diagnosis.outcome.reasons import REASONS, cause_of, cause_of_fault, death
from gpuwhy.diagnosis.outcome.root_cause import STOPS, first_failure, is_undecided
from gpuwhy.model.jobs import Exit
from gpuwhy.model.outcome import Outcome


def decide_outcomes(view: View) -> None:
    """Renews each log's failure and outcome, and the outcome in each job's analysis."""
    for job_log in view.job_logs.values():
        job = view.tracks.get(job_log.job_id)
        job_log.failure = first_failure(view, job_log.messages, job)
        if job is None:
            job_log.outcome = _logged_death(view, job_log, None) or _of_log_alone(job_log)
        elif job.job.is_trial:
            job_log.outcome = _logged_death(view, job_log, job) or Outcome()
    for job_id, job in view.tracks.items():
        outcome = _of_job(view, job, view.job_logs.get(job_id))
        if outcome != job.analysis.outcome:
            job.analysis = replace(job.analysis, outcome=outcome)


def is_of_any_trial(view: View, job_log: LogHistory) -> bool:
    """A stop, unlike an error, is of all a pool's trials."""
    stopped = job_log.failure and job_log.failure.reason in STOPS
    return not stopped and view.may_be_any_trials(job_log)


def of_command(end: Exit) -> Outcome:
    """For a command that has failed, where nothing but its own exit status is known."""
    return death("last_exit", REASONS[reason_of_status(end.status)][0], (), [end])


def _of_job(view: View, job: JobTrack, job_log: LogHistory | None) -> Outcome:
    logged = job_log and _logged_death(view, job_log, job)
    if job_log and logged and not is_of_any_trial(view, job_log):
        return logged
    known = job.analysis.outcome
    forgotten = job_log and job_log.logged_its_end and not job_log.messages.all
    if forgotten and known.basis == "log" and not finish_of(view, job):
        return known  # its messages are forgotten before the job is
    explained = job_log and (job_log.failure or _log_explains_end(view, job_log, job))
    if job.job.exits and not explained and (died := first_exit(view, job) or last_exit(view, job)):
        return died
    if finish := finish_of(view, job):
        return Outcome("finished", finish)
    return Outcome("running" if job.running else "ended")


def _logged_death(view: View, job_log: LogHistory, job: JobTrack | None) -> Outcome | None:
    if failure := job_log.failure:
        survived = job and ran_its_course(view, job) and not failure.message.is_exit
        return None if survived else death("log", cause_of(failure), failure.ranks)
    over = job_log.logged_its_end if job else job_log.messages.complete
    if not over or (job and (job.exited_well or is_undecided(view, job_log.messages, job))):
        return None
    if job_log.stall and job_log.stall.fatal:
        return death("log", "", ())
    faults = [one.event for one in job_log.faults if one.event.code != "custom"]
    return death("log", cause_of_fault(faults[0]), ()) if faults else None


def _log_explains_end(view: View, job_log: LogHistory, job: JobTrack) -> bool:
    """Whether the log explains the job's end, or may yet. It says more than an exit status."""
    if job.running:
        return bool(job_log.messages.all or job_log.faults or job_log.stall)
    return job_log.logged_its_end or is_undecided(view, job_log.messages, job)


def _of_log_alone(job_log: LogHistory) -> Outcome:
    """With no process to look at, a log that just stops may be a running job's."""
    finish = job_log.messages.finish
    return Outcome("finished", finish) if finish else Outcome()
