"""Which of a pool's trials an error in their shared log is of.

The log's reader gives it to the first trial, for want of a better.
"""

from collections.abc import Mapping
from signal import SIGTERM

from gpuwhy.diagnosis.history.job import JobTrack


def sharing_a_log(job: JobTrack | None, tracks: Mapping[str, JobTrack]) -> list[JobTrack]:
    """The other trials that write, or wrote, where this one does."""
    if not (job and job.job.is_trial and job.log):
        return []
    others = (t for t in tracks.values() if t is not job and t.job.is_trial)
    return [t for t in others if t.log and not set(t.log.files).isdisjoint(job.log.files)]


def died_with(
    job: JobTrack | None, tracks: Mapping[str, JobTrack], time: float, window: float
) -> JobTrack | None:
    """Of `job` and its fellows, the only one to end badly near then. A pool terminates the rest."""
    if not (job and (others := sharing_a_log(job, tracks))):
        return None
    died = [
        track
        for track in (job, *others)
        for end in track.job.exits
        if end.status not in (None, 0, -SIGTERM) and abs(end.time - time) < window / 2
    ]
    return died[0] if len(died) == 1 else None
