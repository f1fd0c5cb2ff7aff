"""How a rule about a slow job gets a breakdown that is as new as the trouble, and quotes it."""

from collections.abc import Sequence
from dataclasses import replace

from gpuwhy.diagnosis.history.job import JobTrack
from gpuwhy.diagnosis.history.profiles import profile_seconds
from gpuwhy.diagnosis.history.view import View
from gpuwhy.diagnosis.job.advice import spent_in
from gpuwhy.diagnosis.job.frames import MAX_GROUPS, grouped
from gpuwhy.diagnosis.job.lost_time import read_samples
from gpuwhy.model.breakdown import Breakdown, LostLine
from gpuwhy.model.findings import Finding
from gpuwhy.model.jobs import Worker
from gpuwhy.model.stacks import ProcessStack, StackGroup, StackRequest
from gpuwhy.text import agreeing, named

# In windows.
_SHORTEST_GAP, _LONGEST_GAP = 2, 120  # between two profiles of a job that stays slow
_PATIENCE = 1  # for a profile, beyond its own length


def fresh_breakdown(view: View, job: JobTrack) -> Breakdown | None:
    """The latest, unless it is from before the job became slow."""
    latest = job.profiles.latest
    return (
        latest.breakdown
        if latest and latest.time >= job.profiles.fresh_from(view.now, view.window)
        else None
    )


def fresh_stacks(view: View, job: JobTrack) -> Sequence[ProcessStack]:
    """Those of its profile, on the same condition."""
    taken = job.stacks.profile
    return (
        taken.processes
        if taken and taken.time >= job.profiles.fresh_from(view.now, view.window)
        else ()
    )


def profile_request(view: View, job: JobTrack) -> StackRequest:
    """For a rule to yield. The first is due at once, and later ones ever more rarely."""
    history, seconds = job.profiles, profile_seconds(job.unit_seconds, view.window)
    due = history.wanted_since(view.now, view.window)
    if (taken := job.stacks.profile) and taken.time >= history.fresh_from(view.now, view.window):
        gap = min(max(taken.time - due, _SHORTEST_GAP * view.window), _LONGEST_GAP * view.window)
        due = max(taken.time + gap, history.affordable_at(seconds, view.window))
    return StackRequest(job.job.job_id, due, (), seconds)


def is_coming(view: View, job: JobTrack) -> bool:
    """Whether a finding should wait a moment for its profile."""
    if not job.stacks.enabled or fresh_breakdown(view, job):
        return False
    waited = view.now - job.profiles.wanted_since(view.now, view.window)
    return waited < profile_seconds(job.unit_seconds, view.window) + _PATIENCE * view.window


def with_line(finding: Finding, job: JobTrack, lines: Sequence[LostLine]) -> Finding:
    """The finding, with the first of these lines as its place."""
    for line in lines[:1]:
        evidence = (sentence(job, line), *finding.evidence)
        return replace(finding, evidence=evidence, location=line.location, stacks=groups(job, line))
    return finding


def with_busiest_line(view: View, job: JobTrack, finding: Finding, worker: Worker) -> Finding:
    """For a rank that keeps its GPU busy, and so loses time on no line: where it mostly is."""
    samples = read_samples(fresh_stacks(view, job), worker.pid)
    working = (one for one in samples if one.kind != "collective" and one.location)
    if not (busiest := max(working, key=lambda one: one.share, default=None)):
        return finding
    stacks = grouped([(worker.rank, busiest.stack, False)])
    return replace(finding, location=busiest.location, stacks=stacks)


def sentence(job: JobTrack, line: LostLine) -> str:
    """`rank 2 loses 68% of the time in augment.py:31 (...)`."""
    return loses(line, "the job" if len(job.job.workers) == 1 else "each rank")


def loses(line: LostLine, everyone: str = "each rank") -> str:
    who = named("rank", line.ranks) if line.ranks else everyone
    verb = agreeing(len(line.ranks) or 1, "loses")
    return f"{who} {verb} {line.share:.0%} of the time {spent_in(line)}"


def groups(job: JobTrack, line: LostLine) -> tuple[StackGroup, ...]:
    """The stack at that line, and the commonest of each other rank."""
    ranks = {worker.pid: worker.rank for worker in job.job.workers}
    members = [(ranks.get(stack.worker), stack, False) for stack in line.stacks]
    profile = job.stacks.profile.processes if job.stacks.profile else ()
    for pid, rank in ranks.items():
        own = [stack for stack in profile if stack.pid == pid != line.stacks[-1].worker]
        waits = bool(line.ranks) and rank not in line.ranks
        members += [(rank, stack, waits) for stack in own[:1]]
    return grouped(members)[:MAX_GROUPS]
