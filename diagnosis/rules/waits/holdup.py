"""In a job that has stopped: which ranks wait, and for which."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpuwhy.diagnosis.history import signs
from gpuwhy.diagnosis.history.job import JobTrack
from gpuwhy.diagnosis.history.stacks import Awaited
from gpuwhy.diagnosis.history.view import View
from gpuwhy.diagnosis.rules.waits.lines import stack_evidence, stack_groups
from gpuwhy.diagnosis.rules.waits.standing import Standing, standing
from gpuwhy.model.jobs import Worker
from gpuwhy.model.settings import PATIENCE
from gpuwhy.model.stacks import StackRequest
from gpuwhy.text import duration

# In windows.
FIRST_LOOK = 0.2  # after a job has stopped
_LOOKS = ((4, 0.1), (PATIENCE, 0.5), (float("inf"), 2))  # until when, and how often


@dataclass(frozen=True)
class Holdup:
    """Every local rank is among `waiters` or `awaited`. Either may be empty."""

    waiters: list[Standing]
    awaited: list[Standing]
    seconds: float  # since the job last moved

    @property
    def working(self) -> bool:
        return any(rank.doing == "working" or rank.cause == "rank_working" for rank in self.awaited)

    @property
    def by_stacks(self) -> bool:
        return all(rank.frames for rank in (*self.waiters, *self.awaited))


def holdup(
    view: View, job: JobTrack, windows: float = 2, spinning: Sequence[Worker] = ()
) -> Holdup | None:
    """None while the job moves. Asks for its stacks. `spinning` have spun for all of `windows`."""
    held = view.now - job.pauses.since
    span = min(max(held, view.window / 2), windows * view.window)
    overdue = held >= max(FIRST_LOOK * view.window, 2 * (job.progress.step_seconds or 0))
    if not (overdue or spinning) or not job.observed(span):
        return None
    if _prints_steps_on_time(job, held) and not spinning and not _mostly_stands(job, span):
        return None
    if spinning:
        span = windows * view.window
    ranks = [standing(view, job, worker, span, worker in spinning) for worker in job.job.workers]
    _ask(view, job, held)
    if any(rank.doing == "settling" for rank in ranks):
        return None
    awaited = _awaited(ranks, bool(job.departed))
    waiters = [rank for rank in ranks if rank not in awaited]
    moved = max(
        (job.pauses.moved_at(rank.worker.pid) for rank in waiters or awaited), default=view.now
    )
    job.waiting = {rank.worker.pid for rank in waiters if rank.doing in ("waiting", "unsure")}
    found, job_log = Holdup(waiters, awaited, view.now - moved), view.job_logs.get(job.job.job_id)
    falls_apart = job.departed or (job_log and job_log.stall and job_log.stall.fatal)
    if waiters and awaited and found.by_stacks and not falls_apart:
        job.stacks.awaited = Awaited(
            view.now,
            tuple(rank.worker.rank for rank in awaited if rank.worker.rank is not None),
            found.working,
            awaited[0].location,
            stack_groups(awaited, waiters),
            tuple(stack_evidence(awaited)),
        )
    return found


def how_long(view: View, job: JobTrack, seconds: float) -> str:
    """It may have stopped long before the agent started."""
    if job.seen_working:
        return duration(seconds)
    known = view.now - view.stopped_at.get(job.job.job_id, view.now) if job.found_running else 0
    return f"at least {duration(max(seconds, known))}"


def _prints_steps_on_time(job: JobTrack, held: float) -> bool:
    """Some jobs log seldom, and use their GPUs too lightly to show that they go on."""
    return held < 2 * (job.progress.usual_gap or 0)


def _mostly_stands(job: JobTrack, span: float) -> bool:
    return any(job.share(worker, span, "spinning") >= 0.85 for worker in job.job.workers)


def _ask(view: View, job: JobTrack, held: float) -> None:
    period = next(every for until, every in _LOOKS if held < until * view.window) * view.window
    last = job.stacks.looks[-1] if job.stacks.looks else None
    due = max(last.time + period, job.pauses.since) if last else job.pauses.since
    stacks = [s for s in last.processes if s.pid == s.worker] if last else []
    culprits = tuple(
        s.pid
        for s in stacks
        if s.state != "R" and not (signs.collective_call(s) or signs.in_sync(s))
    )
    if view.now >= due:
        view.stack_requests[job.job.job_id, False] = StackRequest(job.job.job_id, due, culprits)


def _awaited(ranks: Sequence[Standing], some_departed: bool) -> list[Standing]:
    """Waiting is told from not waiting first: victims may stand on different lines."""

    def doing(what: str) -> list[Standing]:
        return [rank for rank in ranks if rank.doing == what]

    stopped = [rank for rank in ranks if rank.stopped]
    known = [rank for rank in doing("blocked") if rank.frames]
    if stopped or doing("working"):
        return stopped or doing("working")
    # A spin in MPI looks like any native code, so it is a wait only beside a rank that sleeps.
    asleep = [rank for rank in doing("unsure") if rank.cause != "rank_working"]
    polling = len(doing("unsure")) - len(asleep)
    if doing("waiting") or 0 < polling < len(ranks):
        unknown = [] if some_departed else doing("blocked") or _fewest(asleep or doing("unsure"))
        return known or doing("exiting") or unknown
    # Nobody is in a collective that we know, but ranks that stand together may wait there.
    if doing("blocked"):
        return _fewest(doing("blocked"))
    return (
        []
        if some_departed and not doing("exiting")
        else _fewest(doing("unsure")) or doing("exiting")
    )


def _fewest(ranks: list[Standing]) -> list[Standing]:
    """Those on the line that holds the fewest, if one line does; else all."""
    lines: dict[object, list[Standing]] = {}
    for rank in ranks:
        lines.setdefault(rank.location, []).append(rank)
    return smallest(list(lines.values())) or ranks


def smallest(groups: Sequence[list[Standing]]) -> list[Standing]:
    ordered = sorted(groups, key=len)
    return ordered[0] if len(ordered) > 1 and len(ordered[0]) < len(ordered[1]) else []


def usual_pause(view: View, job: JobTrack, held: Holdup) -> float:
    """How long the job may stand like this, by its steps and its earlier pauses."""
    lines = [rank.location for rank in held.awaited] or [None]
    before = min(map(job.pauses.longest, lines))
    return max(2 * (job.progress.step_seconds or 0), before and 1.5 * before + view.window / 2)
