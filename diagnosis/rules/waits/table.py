"""When a wait becomes a warning or a page. The agent's rules and the hub's read this alike."""

from math import inf
from typing import NamedTuple

from gpuwhy.diagnosis.history.job import JobTrack
from gpuwhy.diagnosis.history.view import View
from gpuwhy.diagnosis.job import frames
from gpuwhy.diagnosis.job.observations import HangLimits, awaits_requests
from gpuwhy.diagnosis.job.sampling import FIRST_SAMPLE
from gpuwhy.model.ranks import MAY_END, PAUSES, JobAnalysis, RankStatus, Root
from gpuwhy.model.settings import PATIENCE

_HANG, _DEADLOCK, STRAGGLER, _STUCK = 2, 0.75, 2.5, 4  # what the thresholds' defaults come to
_SLOWEST_NETWORK = 2.5e6  # values a second: float32 at 10 MB/s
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
    "mismatch":   Row(warns=inf,       pages=0.25,      stuck=inf),
    "cycle":      Row(warns=inf,       pages=0.25,      stuck=inf),
    "deadlock":   Row(warns=inf,       pages=_DEADLOCK, stuck=_STUCK),
    "unknown":    Row(warns=inf,       pages=_HANG,     stuck=_STUCK),
    "deadline":   Row(warns=0.75,      pages=10,        stuck=10),
    "polling":    Row(warns=0.75,      pages=10,        stuck=10),
    "working":    Row(warns=STRAGGLER, pages=PATIENCE,  stuck=inf),
    "collective": Row(warns=inf,       pages=_HANG,     stuck=inf),
    "elsewhere":  Row(warns=STRAGGLER, pages=PATIENCE,  stuck=inf),  # where it may well be working
    "unsettled":  Row(warns=inf,       pages=inf,       stuck=inf),
    "moving":     Row(warns=inf,       pages=inf,       stuck=inf),
}
# fmt: on


class Case(NamedTuple):
    """A job's analysis at one moment, with the settings that it is judged by."""

    found: JobAnalysis
    now: float
    window: float
    limits: HangLimits
    pausing_at: float  # when its analysis last found a root whose wait may end

    @property
    def span(self) -> float:
        """The seconds after which a wait with no known cause is a hang."""
        return self.limits.windows * self.window


def case_of(view: View, job: JobTrack) -> Case:
    return Case(job.analysis, view.now, view.window, view.limits, job.pausing_at)


def warns(case: Case, windows: float) -> bool:
    """Whether the job has waited long enough for a `straggler`, whose threshold is `windows`."""
    found = case.found
    needed = TABLE[found.root].warns * windows / STRAGGLER * case.window
    if found.root == "elsewhere":
        return _has_stopped(case, needed)
    if found.root == "collective":
        return found.seconds >= windows * case.window and _may_still_transfer(case)
    if found.root not in PAUSES:
        return found.seconds >= needed
    needed = max(needed, _usual_pause(case))
    return found.seconds >= needed and _have_stood(case, needed, FIRST_SAMPLE)


def is_hung(case: Case, explained: bool = False) -> bool:
    """`explained` says that a broken link is known, so the other nodes need not be waited for."""
    soon = explained and case.found.root == "elsewhere"
    return _has_stopped(case, case.span if soon else seconds_to_page(case))


def _has_stopped(case: Case, seconds: float) -> bool:
    """For this long, where ranks wait, and for longer than anything speaks against."""
    found = case.found
    if found.root in ("moving", "unsettled") or _is_no_trainer(found):
        return False
    if found.root == "mismatch":
        return _seconds(case) >= seconds
    if found.waiters:
        needed = max(seconds, _benefit_of_doubt(case))
    elif stands_alone(found) or not _all_stand(found):
        return False
    elif found.root == "deadlock" and found.spans_nodes:  # those that wait are on other nodes
        needed = seconds
    else:
        needed = _seconds_alone(case, 2 * case.span)
    if found.root != "cycle":
        needed = max(needed, _usual_pause(case))
    # The records give a wait's whole length at once, but a job found waiting must be watched too.
    least = inf if found.root in MAY_END else case.span * case.limits.deadlock_ratio
    watched = found.background.watched_seconds >= min(needed, least)
    return _seconds(case) >= needed and watched and _have_stood(case, needed, FIRST_SAMPLE)


def is_stuck(case: Case, job: JobTrack, windows: float) -> bool:
    """Whether a process that no rank waits for has stood for a `job_stuck`'s `windows`."""
    found, least = case.found, windows * case.window
    if not (found.culprits and stands_alone(found) and job.has_computed):
        return False
    if job.job.size > 1 and not found.independent and found.root in PAUSES:
        return False  # it has finished, and uploads or cleans up
    needed = max(_seconds_alone(case, least), _usual_pause(case))
    stood = _have_stood(case, least, FIRST_SAMPLE + 0.5, inf)
    stuck = all(_can_be_stuck(job, rank, case.window) for rank in found.culprits)
    return _seconds(case) >= needed and stood and stuck


def seconds_to_page(case: Case) -> float:
    """The table's time for a job whose ranks wait, fitted to the thresholds and to its timeout."""
    found, span = case.found, case.span
    row, deadlock = TABLE[found.root], span * case.limits.deadlock_ratio
    if row.pages < _HANG:
        # Without steps or records, a wait of half a minute may be how the job always runs.
        proven = found.source == "records" or found.root != "deadlock"
        return row.pages / _DEADLOCK * deadlock if proven or found.background.unit_seconds else span
    usual = max(row.pages * case.window, span)
    if found.root not in PAUSES:
        return usual
    timeout = found.timeout_seconds or PATIENCE * case.window
    return deadlock if ends_after(found, timeout) else max(min(usual, timeout / 2), deadlock)


def is_held_up(found: JobAnalysis) -> bool:
    """By ranks that work. A few that wait may only coordinate the many that use their GPUs."""
    on_host = found.source == "records" and all(r.state != "computing" for r in found.culprits)
    return on_host or len(found.waiters) >= len(found.culprits)


def ends_after(found: JobAnalysis, seconds: float) -> bool:
    """Whether its roots' sleeps are known to outlast a wait of that length."""
    left = [rank.resource.seconds_left or 0 for rank in found.culprits if rank.resource]
    return found.root == "deadline" and found.seconds + max(left) > seconds


def stands_alone(found: JobAnalysis) -> bool:
    """No rank here is needed by another: there is one, they share no group, or the job is over."""
    if found.size == 1 or found.independent:
        return True
    if any(rank.state != "unknown" for rank in found.waiters):
        return False
    left = [rank for rank in found.ranks if rank.state in ("exited", "exiting")]
    statuses = found.background.exit_statuses
    left_well = left and (found.source == "stacks" or statuses == {0}) and statuses <= {0, None}
    return bool(found.background.finished or (left_well and not found.waiters))


def is_suspended(found: JobAnalysis) -> bool:
    """A signal has stopped every rank here, as `scontrol suspend` and Ctrl-Z do."""
    stacks = [rank.stack for rank in found.ranks if rank.state == "stopped"]
    whole = len(stacks) == len(found.alive) and found.size > 1
    return bool(whole and stacks and all(stack and stack.state == "T" for stack in stacks))


def _seconds(case: Case) -> float:
    """For how long the job has stood, not counting a pause that came before its present wait.

    As a pause ends, the job can look hung for a moment: the last rank has just joined, say.
    """
    found, since_pause = case.found, case.now - case.pausing_at
    paused = found.root not in MAY_END and found.seconds - since_pause > case.window / 2
    return since_pause if paused and since_pause < _AFTER_A_PAUSE * case.window else found.seconds


def _seconds_alone(case: Case, least: float) -> float:
    found, stuck = case.found, TABLE[case.found.root].stuck
    needed = max(stuck * case.window, least) if found.root in PAUSES else least
    return inf if stuck == inf else least if ends_after(found, needed) else needed


def _is_no_trainer(found: JobAnalysis) -> bool:
    """A server between requests, or what a dead job left behind: neither is hung."""
    workers, past = [rank.worker for rank in found.alive], found.background
    if len(workers) < found.size and all(worker.orphaned for worker in workers):
        return True
    waiting, whole = [rank.worker for rank in found.waiters], len(workers) == len(found.ranks)
    if past.serves and (not waiting or (whole and awaits_requests(workers, waiting))):
        return True
    # With only its GPUs to go by, a rank that only ever ran tiny kernels looks like one that spins.
    return _log_moves(found) and not past.computed and found.source == "gpu"


def _log_moves(found: JobAnalysis) -> bool:
    return found.background.log_grows and not found.background.unit_seconds


def _benefit_of_doubt(case: Case) -> float:
    """The least wait that pages, where something speaks against a hang."""
    found, past = case.found, case.found.background
    spinning, patience = any(rank.spins for rank in found.waiters), PATIENCE * case.window
    if found.root in MAY_END and past.finished:
        return inf
    if found.root == "working":
        return 0 if spinning or is_held_up(found) else inf
    if found.culprits:
        return 0
    recorded = found.source == "records"
    if found.spans_nodes and past.network_moves:  # which may be another job's data
        return patience if recorded else inf
    if spinning:
        unsure = _log_moves(found) and not (recorded or any(r.call for r in found.waiters))
        if unsure or not (recorded or past.traffic_known):
            return inf
        return min(_transfer_seconds(found), patience)
    # Data may still move, in Gloo's threads or a slow link; at the start, nodes come late.
    busy = any(rank.busy for rank in found.waiters)
    if busy or (not past.computed and found.unheard):
        return patience
    return min(_transfer_seconds(found), patience) if recorded else 0


def _transfer_seconds(found: JobAnalysis) -> float:
    """How long the awaited collective could take, where it crosses a network that is not read."""
    if found.root != "collective" or not found.spans_nodes or found.background.network_read:
        return 0
    if found.source != "records":
        return inf
    sent = (
        (call.values or 0) * (found.size if "gather" in call.operation else 2)
        for rank in found.waiters
        if (call := rank.collective)
    )
    return max(sent, default=0) / _SLOWEST_NETWORK


def _may_still_transfer(case: Case) -> bool:
    """Whether only its network, which may just be slow, keeps a wait from being a hang."""
    found = case.found
    moves = found.spans_nodes and found.background.network_moves and found.source == "records"
    slow = _transfer_seconds(found) > case.span and _benefit_of_doubt(case) < inf
    return (moves or slow) and not _is_no_trainer(found) and found.seconds >= _usual_pause(case)


def _all_stand(found: JobAnalysis) -> bool:
    """No rank here waits for another, and yet none goes on."""
    at_rest, past = ("rank_stopped", "rank_at_prompt", "rank_left"), found.background
    if all(rank.resource and rank.resource.cause in at_rest for rank in found.alive):
        return False
    known = found.source != "gpu" or past.unit_seconds
    return bool(known and past.computed and not past.awaits_task)


def _can_be_stuck(job: JobTrack, rank: RankStatus, window: float) -> bool:
    stack, cause = rank.stack, rank.resource and rank.resource.cause
    if stack and frames.in_a_cell(stack):  # a cell may well poll, or serve an app
        return rank.outlook == "deadlock" or cause == "stuck_kernel"
    if rank.state == "exiting" and rank.resource:  # it may be uploading its results
        return job.job.size == 1 and rank.resource.outlook != "working"
    if job.serves or (stack and (frames.at_prompt(stack) or frames.awaits_a_task(stack))):
        return False
    if cause != "stuck_kernel" and job.share(rank.worker, 2 * window, "spinning") > 0.1:
        return False  # tiny kernels read so
    # Without a stack it may be at a prompt, unless it was making steps.
    return bool(rank.frames or job.unit_time)


def _usual_pause(case: Case) -> float:
    """How long the job may stand like this, by its steps and its earlier pauses."""
    past = case.found.background
    on_lines = (rank.paused_seconds for rank in case.found.culprits if rank.state != "exited")
    before = min(on_lines, default=past.paused_seconds)
    return max(2 * past.unit_seconds, before and 1.5 * before + case.window / 2)


def _have_stood(case: Case, needed: float, unseen: float, most: float = _STUCK) -> bool:
    """Whether its roots have been on their lines that long: they may have worked until just now.

    A stack is first sampled `unseen` windows after it has stopped, and known as much later.
    """
    stood = (r.seconds_on_line for r in case.found.culprits if r.outlook != "working")
    least = min(needed, most * case.window) - 2 * unseen * case.window
    return all(seconds >= least for seconds in stood if seconds)
