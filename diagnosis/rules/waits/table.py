"""When a wait becomes a warning or a page. Every rule about a job that has stopped reads this."""

from math import inf
from typing import NamedTuple

from gpuwhy.diagnosis.history.activity import nvlink_rate, pcie_rate
from gpuwhy.diagnosis.history.job import JobTrack
from gpuwhy.diagnosis.history.view import View
from gpuwhy.diagnosis.job import frames
from gpuwhy.diagnosis.job.observations import is_working
from gpuwhy.diagnosis.job.sampling import FIRST_SAMPLE
from gpuwhy.diagnosis.outcome.finish import logged_finish
from gpuwhy.model.ranks import MAY_END, PAUSES, JobAnalysis, RankStatus, Root
from gpuwhy.model.settings import PATIENCE

_HANG, _DEADLOCK, _STRAGGLER, _STUCK = 2, 0.75, 2.5, 4  # what the thresholds' defaults come to
_AFTER_A_PAUSE = 1.25  # windows; less than the warning about the pause lingers


class Row(NamedTuple):
    """After how many windows, at the default thresholds."""

    warns: float  # while ranks wait: `straggler`, or a `collective_stall` that is only a warning
    pages: float  # while ranks wait: `collective_hang`, or a critical `collective_stall`
    # With none waiting for another: `job_stuck`, or `collective_hang` where a whole job stands.
    # What no column catches is left to `job_idle`.
    stuck: float


# fmt: off
TABLE: dict[Root, Row] = {
    "mismatch":   Row(warns=inf,        pages=0.25,      stuck=inf),
    "cycle":      Row(warns=inf,        pages=0.25,      stuck=inf),
    "deadlock":   Row(warns=inf,        pages=_DEADLOCK, stuck=_STUCK),
    "unknown":    Row(warns=inf,        pages=_HANG,     stuck=_STUCK),
    "deadline":   Row(warns=0.75,       pages=10,        stuck=10),
    "polling":    Row(warns=0.75,       pages=10,        stuck=10),
    "working":    Row(warns=_STRAGGLER, pages=PATIENCE,  stuck=inf),
    "collective": Row(warns=inf,        pages=_HANG,     stuck=inf),
    "elsewhere":  Row(warns=inf,        pages=_HANG,     stuck=inf),
    "unsettled":  Row(warns=inf,        pages=inf,       stuck=inf),
    "moving":     Row(warns=inf,        pages=inf,       stuck=inf),
}
# fmt: on


def warns(view: View, job: JobTrack, windows: float) -> bool:
    """Whether the job has waited long enough for a `straggler`, whose threshold is `windows`."""
    found = job.analysis
    needed = TABLE[found.root].warns * windows / _STRAGGLER * view.window
    if found.root not in PAUSES:
        return found.seconds >= needed
    needed = max(needed, _usual_pause(view, job))
    return found.seconds >= needed and _have_stood(view, found, needed, FIRST_SAMPLE)


def is_hung(view: View, job: JobTrack) -> bool:
    found, span = job.analysis, view.limits.windows * view.window
    if found.root in ("moving", "unsettled") or _is_no_trainer(view, job):
        return False
    if found.root == "mismatch":
        return _seconds(view, job) >= seconds_to_page(view, job, found)
    if found.waiters:
        needed = max(seconds_to_page(view, job, found), _benefit_of_doubt(view, job, span))
    elif stands_alone(view, job) or not _all_stand(job):
        return False
    else:
        needed = _seconds_alone(view, found, 2 * span)
    if found.root != "cycle":
        needed = max(needed, _usual_pause(view, job))
    # The records give a wait's whole length at once, but a job found waiting must be watched too.
    least = inf if found.root in MAY_END else span * view.limits.deadlock_ratio
    watched = view.now - job.first_seen >= min(needed, least)
    return (
        _seconds(view, job) >= needed and watched and _have_stood(view, found, needed, FIRST_SAMPLE)
    )


def is_stuck(view: View, job: JobTrack, windows: float) -> bool:
    """Whether a process that no rank waits for has stood for a `job_stuck`'s `windows`."""
    found = job.analysis
    if not (found.culprits and stands_alone(view, job) and job.has_computed):
        return False
    if job.job.size > 1 and not found.independent and found.root in PAUSES:
        return False  # it has finished, and uploads or cleans up
    needed = max(_seconds_alone(view, found, windows * view.window), _usual_pause(view, job))
    stood = _have_stood(view, found, windows * view.window, FIRST_SAMPLE + 0.5, inf)
    stuck = all(_can_be_stuck(view, job, rank) for rank in found.culprits)
    return _seconds(view, job) >= needed and stood and stuck


def seconds_to_page(view: View, job: JobTrack, found: JobAnalysis) -> float:
    """The table's time for a job whose ranks wait, fitted to the thresholds and to its timeout."""
    span, row = view.limits.windows * view.window, TABLE[found.root]
    deadlock = span * view.limits.deadlock_ratio
    if row.pages < _HANG:
        # Without steps or records, a wait of half a minute may be how the job always runs.
        proven = found.source == "records" or found.root != "deadlock"
        return row.pages / _DEADLOCK * deadlock if proven or job.unit_time else span
    usual = max(row.pages * view.window, span)
    if found.root not in PAUSES:
        return usual
    timeout = found.timeout_seconds or PATIENCE * view.window
    return deadlock if ends_after(found, timeout) else max(min(usual, timeout / 2), deadlock)


def is_held_up(found: JobAnalysis) -> bool:
    """By ranks that work. A few that wait may only coordinate the many that use their GPUs."""
    on_host = found.source == "records" and all(r.state != "computing" for r in found.culprits)
    return on_host or len(found.waiters) >= len(found.culprits)


def ends_after(found: JobAnalysis, seconds: float) -> bool:
    """Whether its roots' sleeps are known to outlast a wait of that length."""
    left = [rank.resource.seconds_left or 0 for rank in found.culprits if rank.resource]
    return found.root == "deadline" and found.seconds + max(left) > seconds


def stands_alone(view: View, job: JobTrack) -> bool:
    """No rank here is needed by another: there is one, they share no group, or the job is over."""
    found = job.analysis
    if job.job.size == 1 or found.independent:
        return True
    if any(rank.state != "unknown" for rank in found.waiters):
        return False
    left = [rank for rank in found.ranks if rank.state in ("exited", "exiting")]
    statuses = {each.status for each in job.job.exits}
    left_well = left and (found.source == "stacks" or statuses == {0}) and statuses <= {0, None}
    return bool(logged_finish(view, job) or (left_well and not found.waiters))


def is_suspended(job: JobTrack) -> bool:
    """A signal has stopped every rank here, as `scontrol suspend` and Ctrl-Z do."""
    stacks = [rank.stack for rank in job.analysis.ranks if rank.state == "stopped"]
    whole = len(stacks) == len(job.job.workers) and job.job.size > 1
    return bool(whole and stacks and all(stack and stack.state == "T" for stack in stacks))


def _seconds(view: View, job: JobTrack) -> float:
    """For how long the job has stood, not counting a pause that came before its present wait.

    As a pause ends, the job can look hung for a moment: the last rank has just joined, say.
    """
    found, since_pause = job.analysis, view.now - job.pausing_at
    paused = found.root not in MAY_END and found.seconds - since_pause > view.window / 2
    return since_pause if paused and since_pause < _AFTER_A_PAUSE * view.window else found.seconds


def _seconds_alone(view: View, found: JobAnalysis, least: float) -> float:
    needed = max(TABLE[found.root].stuck * view.window, least) if found.root in PAUSES else least
    return inf if TABLE[found.root].stuck == inf else least if ends_after(found, needed) else needed


def _is_no_trainer(view: View, job: JobTrack) -> bool:
    """A server between requests, or what a dead job left behind: neither is hung."""
    workers, waiters = job.job.workers, job.analysis.waiters
    if len(workers) < job.job.size and all(worker.orphaned for worker in workers):
        return True
    if job.serves and (not waiters or job.awaits_requests({r.worker.pid for r in waiters})):
        return True
    # With only its GPUs to go by, a rank that only ever ran tiny kernels looks like one that spins.
    return _log_moves(view, job) and job.last_computed is None and job.analysis.source == "gpu"


def _log_moves(view: View, job: JobTrack) -> bool:
    recent = view.now - job.last_progress < view.limits.windows * view.window
    return recent and not job.unit_time


def _benefit_of_doubt(view: View, job: JobTrack, span: float) -> float:
    """The least wait that pages, where something speaks against a hang."""
    found, patience = job.analysis, PATIENCE * view.window
    spinning = [rank.worker for rank in found.waiters if job.spins(rank.worker, span)]
    if found.root in MAY_END and logged_finish(view, job):
        return inf
    if found.root == "working":
        return 0 if spinning or is_held_up(found) else inf
    if found.culprits:
        return 0
    recorded = found.source == "records"
    if not job.all_ranks_local and view.network_moves(span / view.window):
        return inf
    if spinning:
        unsure = _log_moves(view, job) and not (recorded or any(r.call for r in found.waiters))
        known = recorded or _traffic_is_known(view, job, span)
        return inf if unsure or not known else 0
    # Data may still move, in Gloo's threads or a slow link; at the start, nodes come late.
    busy = any(is_working(job, rank.worker, span) for rank in found.waiters)
    return patience if busy or (job.last_computed is None and not job.all_ranks_local) else 0


def _traffic_is_known(view: View, job: JobTrack, span: float) -> bool:
    """A healthy all-reduce loop looks like a hang but for its traffic."""
    samples = view.job_samples(job, span / view.window)
    return bool(samples) and all(
        pcie_rate(own[-1].reading) is not None
        and (nvlink_rate(own[-1].reading) is not None or all(k.state != "up" for k in gpu.links))
        for gpu, own in samples.items()
    )


def _all_stand(job: JobTrack) -> bool:
    """No rank here waits for another, and yet none goes on."""
    found = job.analysis
    at_rest = ("rank_stopped", "rank_at_prompt", "rank_left")
    alive = [rank for rank in found.ranks if rank.state != "exited"]
    if all(rank.resource and rank.resource.cause in at_rest for rank in alive):
        return False
    known = found.source != "gpu" or job.unit_time
    idle = any(rank.stack and frames.awaits_a_task(rank.stack) for rank in alive)
    return bool(known and job.last_computed is not None and not idle)


def _can_be_stuck(view: View, job: JobTrack, rank: RankStatus) -> bool:
    stack, cause = rank.stack, rank.resource and rank.resource.cause
    if stack and frames.in_a_cell(stack):  # a cell may well poll, or serve an app
        return rank.outlook == "deadlock" or cause == "stuck_kernel"
    if rank.state == "exiting" and rank.resource:  # it may be uploading its results
        return job.job.size == 1 and rank.resource.outlook != "working"
    if job.serves or (stack and (frames.at_prompt(stack) or frames.awaits_a_task(stack))):
        return False
    if cause != "stuck_kernel" and job.share(rank.worker, 2 * view.window, "spinning") > 0.1:
        return False  # tiny kernels read so
    # Without a stack it may be at a prompt, unless it was making steps.
    return bool(rank.frames or job.unit_time)


def _usual_pause(view: View, job: JobTrack) -> float:
    """How long the job may stand like this, by its steps and its earlier pauses."""
    lines = [rank.location for rank in job.analysis.culprits if rank.state != "exited"] or [None]
    before = min(map(job.pauses.longest, lines))
    return max(2 * job.unit_seconds, before and 1.5 * before + view.window / 2)


def _have_stood(
    view: View, found: JobAnalysis, needed: float, unseen: float, most: float = _STUCK
) -> bool:
    """Whether its roots have been on their lines that long: they may have worked until just now.

    A stack is first sampled `unseen` windows after it has stopped, and known as much later.
    """
    stood = (r.seconds_on_line for r in found.culprits if r.outlook != "working")
    least = min(needed, most * view.window) - 2 * unseen * view.window
    return all(seconds >= least for seconds in stood if seconds)
