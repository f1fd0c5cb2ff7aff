"""Why a job that shows no progress, and that no rule can call stuck, is not known to be well."""

from gpuwhy.diagnosis.history.job import WORKING, JobTrack
from gpuwhy.diagnosis.history.view import View
from gpuwhy.text import duration, named

_PATIENCE = 4  # windows, as for `job_stuck`


def why_maybe_stuck(view: View, job: JobTrack) -> str:
    """A clause; empty while the job moves, or rests as only a healthy one does."""
    window = view.window
    if job.last_advance is None and _may_be_in_one_kernel(view, job):
        return "it shows no progress, and a GPU never rests, as in a kernel that never returns"
    if job.last_advance is None and _cannot_be_seen_to_work(view, job):
        return "it shows no progress, and its GPU gives no utilisation, as under MIG"
    if job.apart and job.running and (resting := _resting_trials(job, window)):
        return f"its processes run apart, and no work is seen of {named('PID', resting)}"
    moved = job.last_computed if job.last_advance is None else job.last_advance
    if moved is None or job.last_seen - moved < _PATIENCE * window or not job.running:
        return ""
    seconds = job.last_seen - moved
    if job.serves:
        return _of_a_server(job, seconds, window)
    longest = max((pause.end - pause.start for pause in job.advances.pauses), default=0)
    usual = max(1.5 * longest, 2 * (job.usual_gap or 0))
    if seconds < usual or job.logged_finish(window):
        return ""
    lacks = "not used its GPUs" if job.last_advance is None else "shown no progress"
    stood = f"it has {lacks} for {duration(seconds)}"
    if job.last_seen - (job.last_computed or moved) < window:
        return f"{stood}; its GPUs are busy, as in an evaluation or a kernel that never returns"
    if job.last_advance is None and job.job.size == 1:
        return ""  # it may be at a prompt, and is left to `job_idle`
    if any(rank.frames for rank in job.analysis.ranks):
        works = job.analysis.root == "working"
        return f"{stood}; it works on the host, or loops endlessly" if works else ""
    return f"{stood}, and without its stacks a wait can't be told from work"


def _may_be_in_one_kernel(view: View, job: JobTrack) -> bool:
    """One that reads memory passes for work. But work prints, or leaves gaps between kernels."""
    start = view.now - _PATIENCE * view.window
    if not job.running or job.last_progress > start or (job.last_computed or start) <= start:
        return False
    readings = (view.samples(gpu, 2) for gpu in view.gpus_of(job))
    return any(own and all(one.reading.utilization == 1 for one in own) for own in readings)


def _cannot_be_seen_to_work(view: View, job: JobTrack) -> bool:
    """Without utilisation, work and a hang look alike. A server may rest as long as it likes."""
    if job.last_computed is not None or job.job.on_demand or job.stacks.seen_serving:
        return False
    readings = (gpu.gpu.reading for gpu in view.gpus_of(job))
    watched = job.running and job.last_seen - job.first_seen >= view.window
    return watched and any(reading and reading.utilization is None for reading in readings)


def _resting_trials(job: JobTrack, window: float) -> list[int]:
    return [w.pid for w in job.job.workers if not job.share(w, 2 * window, *WORKING)]


def _of_a_server(job: JobTrack, seconds: float, window: float) -> str:
    idle = f"it has not used its GPUs for {duration(seconds)}"
    if job.last_seen - (job.last_computed or 0) < window:
        return ""
    if job.job.size > 1 and any(job.spins(worker, window) for worker in job.job.workers):
        return f"{idle}; some ranks wait, as they do between requests and in a hang"
    # PyTorch, with no backward pass, has only ever inferred.
    if job.job.on_demand or job.stacks.seen_serving or job.passes.total == 0:
        return ""
    return f"{idle}, but has a port open, so it may be a server between requests"
