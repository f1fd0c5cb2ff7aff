"""Keeps each job's breakdown up to date: a profile once it is steady, and when that changes.

Jobs take turns, and a new finding about a slow job goes first. Pauses that come again and again,
such as saves, are counted over a longer time than a profile's, and one of them is profiled.
"""

from math import inf

from gpuwhy.diagnosis.history.activity import power_ratio
from gpuwhy.diagnosis.history.breakdowns import break_down, busy_share, lateness, neighbours_of
from gpuwhy.diagnosis.history.job import JobTrack
from gpuwhy.diagnosis.history.profiles import (
    SHORTEST_SECONDS,
    STEADY,
    Profiled,
    ProfileHistory,
    Regime,
    profile_seconds,
)
from gpuwhy.diagnosis.history.series import mean
from gpuwhy.diagnosis.history.view import View
from gpuwhy.diagnosis.job.advice import conclude, with_pauses
from gpuwhy.model.breakdown import PARTS, Shares
from gpuwhy.model.progress import Slowdown
from gpuwhy.model.stacks import JobStacks, StackRequest
from gpuwhy.text import duration

_LATE, _STILL_LATE = 0.4, 0.25  # of a step
_IN_A_PAUSE = 0.6  # of a profile
_LEAST_PAUSES, _MOSTLY_PAUSES = 0.08, 0.5  # of a job's time
_PAUSES_COUNTED = 40  # windows
_SAME_POWER = 0.1  # of the limit
_SAME_SHARE = 0.05


def follow_profiles(view: View) -> list[StackRequest]:
    """Reads the profiles that have come. Returns the requests for those that are due."""
    requests = []
    for job in view.jobs:
        _follow_steadiness(view, job)
        job.profiles.note_slowdown(slowdown.since if (slowdown := job.slowdown) else None)
        regime = _regime(view, job)
        if profile := job.stacks.profile:
            _read(view, job, profile, regime)
        _count_pauses(view, job)
        job.profiles.unprofiled = _why_unprofiled(view, job)
        in_pause = _is_in_an_unread_pause(job)
        due = (job.last_advance or view.now) if in_pause else _due(view, job, regime)
        if read := job.profiles.read:  # the last may have been of no use
            due = max(due, read[0] + view.window)
        if due > view.now:
            continue
        if job.stacks.enabled:
            whole = profile_seconds(job.unit_seconds, view.window)
            seconds = SHORTEST_SECONDS if in_pause else whole
            due = max(due, job.profiles.affordable_at(seconds, view.window))
            requests.append(StackRequest(job.job.job_id, due, (), seconds, routine=True))
        else:  # the counters alone still say how much is lost
            _read(view, job, JobStacks(view.now - view.window, ()), regime)
    return requests


def _follow_steadiness(view: View, job: JobTrack) -> None:
    history, now = job.profiles, view.now
    worked = max(job.last_computed or -inf, job.last_advance or -inf)
    recent = now - worked < view.window or now - worked < 2 * job.unit_seconds
    works = job.job.had_gpu and (recent or bool(job.advances.pauses))
    history.follow_run(job.run, {worker.pid for worker in job.job.workers})
    if not works or job.serves:
        history.steady_since = None
    elif history.steady_since is None:
        history.steady_since = now
    elif history.first_busy is None and now - history.steady_since >= view.window / 2:
        spans = (gpu.samples.since(history.steady_since) for gpu in view.gpus_of(job))
        history.first_busy = mean(map(busy_share, spans))
    since = history.late_since
    history.late_since = {
        pid: since.get(pid, now)
        for pid, late in lateness(job).items()
        if late >= (_STILL_LATE if pid in since else _LATE)
    }


def _regime(view: View, job: JobTrack) -> Regime:
    """The counters are read only where nothing else gives the job's pace, as that costs."""
    unit_time, busy = job.unit_time, None
    if unit_time is None and job.profiles.steady_since is not None:
        since = view.now - STEADY * view.window
        busy = mean(busy_share(gpu.samples.since(since)) for gpu in view.gpus_of(job))
    others = neighbours_of(view, job) if len(view.snapshot.jobs) > 1 else ()
    neighbours = frozenset(one.job_id for one in others)
    return Regime(job.run, unit_time, busy, frozenset(job.profiles.late_since), neighbours)


def _due(view: View, job: JobTrack, regime: Regime) -> float:
    history, latest = job.profiles, job.profiles.latest
    if latest is None or not regime.differs(latest.regime):
        history.changed_since = None
    elif history.changed_since is None:
        history.changed_since = view.now
    if history.steady_since is None or job.analysis.root != "moving":
        return inf
    if job.interruptions.since(view.now - view.window / 10):
        return inf
    if latest and history.changed_since is None:
        return inf
    return max(history.steady_since, history.changed_since or -inf) + STEADY * view.window


def _read(view: View, job: JobTrack, profile: JobStacks, regime: Regime) -> None:
    """Once; and again if it turns out to have been taken during a slowdown."""
    history, slowdown = job.profiles, job.slowdown
    if slowdown and profile.time < slowdown.since:
        slowdown = None
    history.spend(profile.time, profile.seconds)
    if history.read and history.read[0] == profile.time and (history.read[1] or not slowdown):
        return
    span = max(min(view.now - profile.time, profile.seconds + view.window), view.window / 6)
    if view.now - job.first_seen < span:  # a recording may begin after its profile
        return
    history.read = profile.time, bool(slowdown)
    if slowdown and history.usual and history.usual.time >= slowdown.since:
        history.usual = history.earlier
    added = 1 - slowdown.before / slowdown.now if slowdown else 0.0
    if not (found := break_down(view, job, profile, span, added)):
        return
    facts, host = found
    paused = job.advances.paused_share(profile.time, profile.time + (profile.seconds or span))
    if facts.stopped_seconds or paused >= _IN_A_PAUSE:
        history.in_pauses = next(iter(facts.lines), history.in_pauses)
        if history.latest and not facts.stopped_seconds:  # with that line, it is up to date
            history.latest = history.latest._replace(time=profile.time)
        if history.latest or _lost_in_pauses(view, job) < _MOSTLY_PAUSES:
            return
        # Few profiles would find it between two pauses, so it is taken to lose nothing there.
        shares: Shares = dict.fromkeys(PARTS, 0.0) | {"gpu": 1.0}
        facts, paused = facts._replace(shares=shares, lines=(), causes={}, stopped_seconds=0), 0
    readings = ((g, s) for g in view.gpus_of(job) for s in g.samples.since(view.now - span))
    power = mean(power_ratio(gpu.card, sample.reading) for gpu, sample in readings)
    latest = Profiled(profile.time, facts, paused, conclude(facts), regime, host, power)
    old, history.latest, history.missed = history.latest, latest, (0.0, None)
    history.changed_since = None
    _count_pauses(view, job)
    if not slowdown:
        history.usual, history.earlier = history.latest, old
    elif any(s.frames for s in profile.processes) and _only_does_more(slowdown, history):
        job.accept_pace()


def _count_pauses(view: View, job: JobTrack) -> None:
    """A job that saves for a third of its time is not fast, whatever a few of its steps show."""
    history, latest = job.profiles, job.profiles.latest
    if latest is None or not job.advances.pauses:
        return
    lost = (_lost_in_pauses(view, job) - latest.paused) / (1 - latest.paused)
    lost, (counted, line) = lost if lost >= _LEAST_PAUSES else 0.0, history.missed
    if abs(lost - counted) >= _SAME_SHARE or (lost and line is not history.in_pauses):
        last, step, facts = job.advances.pauses[-1], latest.facts.step, latest.facts
        in_each_step = bool(step and step.seconds > last.end - last.start)
        facts = with_pauses(facts, lost, history.in_pauses, in_each_step) if lost else facts
        history.latest = latest._replace(breakdown=conclude(facts))
        history.missed = lost, history.in_pauses
        if history.usual and history.usual.facts is latest.facts and not job.slowdown:
            history.usual = history.usual._replace(breakdown=history.latest.breakdown)


def _lost_in_pauses(view: View, job: JobTrack) -> float:
    since = job.slowdown.since if job.slowdown else view.now - _PAUSES_COUNTED * view.window
    return min(job.advances.lost_share(since), 0.99)


def _is_in_an_unread_pause(job: JobTrack) -> bool:
    """Of a job that loses enough to its pauses for their line to matter."""
    idles = job.advances.paused and job.advances.idle_seconds and job.profiles.missed[0]
    return bool(idles and job.stacks.enabled and not job.profiles.in_pauses)


def _only_does_more(slowdown: Slowdown, history: ProfileHistory) -> bool:
    """Nothing says what a backward pass holds. If the GPU works as hard as ever, it holds more."""
    if not (usual := history.usual) or not (latest := history.latest):
        return False
    before, now = usual.breakdown, latest.breakdown
    if slowdown.unit == "step" or now.neighbours or usual.power is None or latest.power is None:
        return False
    as_busy = now.shares["gpu"] >= before.shares["gpu"] - _SAME_SHARE
    return as_busy and latest.power >= usual.power - _SAME_POWER


def _why_unprofiled(view: View, job: JobTrack) -> str:
    history = job.profiles
    if history.latest:
        return ""
    if job.serves:
        return "it is a notebook or a server, which idles by design"
    if history.read and history.read[0] > (history.steady_since or inf):
        return "its GPU's use and its stacks could not be read while it made steps"
    if view.now - (history.steady_since or view.now) >= STEADY * view.window:
        return "its turn has not come: jobs are profiled one at a time, and not in a pause"
    return f"it has not been seen to work steadily for {duration(STEADY * view.window)}"
