"""Whether a job that has ended ran to its end. Messages, reports and rules read this answer."""

from signal import SIGHUP, SIGINT, SIGTERM

from gpuwhy.diagnosis.history.job import JobTrack
from gpuwhy.diagnosis.history.view import View
from gpuwhy.model.findings import Finish

_ASKED_TO_END = (SIGTERM, SIGINT, SIGHUP)
_CLEARING_UP = ("terminated", "interrupted", "hangup", "torn_down")


def finish_of(view: View, job: JobTrack) -> Finish | None:
    """A failure outranks what the job printed. Being asked to end once it is done does not."""
    journal = view.journals.get(job.job.job_id)
    clues = journal.clues.all if journal else []
    fatal = {clue.reason for clue in clues if clue.is_fatal or clue.is_final}
    if job.running or not fatal.issubset(_CLEARING_UP):
        return None
    if job.exited_well:
        # A job that is told to stop may save its work and exit with 0.
        return said_finish(view, job) if fatal else "exit_status"
    failed = any(
        each.status and not each.expected and each.signal not in _ASKED_TO_END
        for each in job.job.exits
    )
    errors = journal and (journal.faults or (journal.stall and journal.stall.fatal))
    raised = any(clue.event.code == "exception" and clue.reason not in fatal for clue in clues)
    return None if failed or errors or raised else said_finish(view, job)


def said_finish(view: View, job: JobTrack) -> Finish | None:
    """What its output shows. A word after which it went on computing was of an earlier phase."""
    if job.stage == "own_word":
        went_on = (job.last_computed or 0) > job.stage_since + 2 * view.window
        return None if went_on else "own_word"
    return "last_step" if job.stage == "last_step" else None
