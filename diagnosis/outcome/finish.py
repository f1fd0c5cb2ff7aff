"""Whether a job that has ended ran to its end."""

from gpuwhy.diagnosis.history.job import JobTrack
from gpuwhy.diagnosis.history.view import View
from gpuwhy.model.outcome import Finish

MOMENTS = 1 / 6  # windows: ranks that end within this have ended together


def finish_of(view: View, job: JobTrack) -> Finish | None:
    """How it is known to have finished; None if it runs, or failed, even after its last step."""
    job_log = view.job_logs.get(job.job.job_id)
    messages = job_log.messages.all if job_log else []
    if job.running or any(each.status and not each.expected for each in job.job.exits):
        return None
    if job.exited_well:
        if any(message.is_exit for message in messages):  # of a rank on another node
            return None
        # A job that is told to stop, or catches a fatal error, may save its work and exit with 0.
        troubled = any(message.is_fatal or message.is_final for message in messages)
        return None if troubled and not ran_its_course(view, job) else "exit_status"
    errors = job_log and (job_log.faults or (job_log.stall and job_log.stall.fatal))
    failed = any(c.is_fatal or c.is_final or c.event.code == "exception" for c in messages)
    # With no exit status, the end of a first epoch and a kill would look the same.
    return None if failed or errors or job.stage == "last_count" else job.logged_finish(view.window)


def ran_its_course(view: View, job: JobTrack) -> bool:
    """Whether both its output and its exit codes show success, whatever errors it logged."""
    return job.exited_well and job.logged_finish(view.window) is not None


def has_settled(view: View, job: JobTrack, since: float) -> bool:
    """Whether its other ranks, its launcher and its scheduler have had time to react to an exit."""
    job_log = view.job_logs.get(job.job.job_id)
    return view.now > since + MOMENTS * view.window or bool(job_log and job_log.messages.complete)
