"""A job's steps, or its backward passes if it prints no steps, take longer than they did."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from gpuwhy.diagnosis.catalogue import findings_with
from gpuwhy.diagnosis.harm import extra_time, harm_of
from gpuwhy.diagnosis.history.breakdowns import neighbours_of
from gpuwhy.diagnosis.history.job import JobTrack
from gpuwhy.diagnosis.history.view import View, culprits_of
from gpuwhy.diagnosis.job.advice import sharing
from gpuwhy.diagnosis.job.breakdown import EXPLAINS
from gpuwhy.diagnosis.rules.profiled import (
    fresh_breakdown,
    fresh_stacks,
    groups,
    is_coming,
    profile_request,
    sentence,
)
from gpuwhy.diagnosis.rules.registry import still_holds
from gpuwhy.diagnosis.rules.waits.evidence import why_unread
from gpuwhy.model.breakdown import Breakdown, LostLine
from gpuwhy.model.findings import Finding
from gpuwhy.model.progress import Slowdown
from gpuwhy.model.stacks import StackRequest
from gpuwhy.text import capitalized, duration

_DAY = 24 * 3600
_NO_STEPS = ("job_failed", *findings_with("stops_steps"))


def job_slowdown(view: View) -> Iterator[Finding | StackRequest]:
    for job in view.jobs:
        if (slowdown := job.slowdown) is None or job.job.on_demand:
            continue
        yield profile_request(view, job)
        if is_coming(view, job):
            continue
        finding = Finding(
            "job_slowdown",
            "warning",
            capitalized(_steps(view, job, slowdown)),
            (_cost(view, job, slowdown),),
            "slower_steps",
            job.job.job_id,
            affected_gpus=job.job.gpus,
            pids=tuple(worker.pid for worker in job.job.workers),
            lost_share=1 - slowdown.before / slowdown.now,
            began_at=slowdown.since,
        )
        yield _explained(view, job, finding)


@still_holds("job_slowdown")
def _is_still_slow(view: View, finding: Finding) -> bool:
    """The rule says nothing while it waits for a profile."""
    job = view.tracks.get(finding.job_id)
    return bool(job and job.running and job.slowdown)


def with_step_time(view: View, finding: Finding, active: Iterable[Finding]) -> Finding:
    """A known cause of a slowdown takes its figures."""
    job = view.tracks.get(finding.job_id)
    if not job or not job.running or finding.code in _NO_STEPS:
        return finding
    slowdown = job.slowdown
    if slowdown and any(
        old.key == finding.key and _predates(view, old, job, slowdown) for old in active
    ):
        line = (
            f"{slowdown.units} took {_seconds(slowdown.before)} with this problem "
            "present, before the job slowed"
        )
        return replace(finding, evidence=(*finding.evidence, line), predates_slowdown=True)
    if slowdown:
        evidence = (_steps(view, job, slowdown), _cost(view, job, slowdown), *finding.evidence)
        lost = 1 - slowdown.before / slowdown.now
        harm = harm_of(finding) + extra_time(lost)
        return replace(finding, evidence=evidence, lost_share=lost, harm=harm)
    if time := job.unit_time:
        line = f"a {time.unit} takes {_seconds(time.seconds)}"
        return replace(finding, evidence=(*finding.evidence, line))
    return finding


def _predates(view: View, finding: Finding, job: JobTrack, slowdown: Slowdown) -> bool:
    """It was there well before the steps slowed, even allowing for a log that comes late."""
    began = view.snapshot.wall_time - (view.now - slowdown.since)
    margin = 2 * (view.window + (job.progress.usual_gap or job.usual_gap or 0))
    return finding.code in findings_with("steady_cost") and finding.since < began - margin


def _explained(view: View, job: JobTrack, finding: Finding) -> Finding:
    found = fresh_breakdown(view, job)
    line = found and _grown_line(job, found, finding.lost_share)
    if line:
        slow = [worker for worker in job.job.workers if worker.rank in line.ranks]
        cause = "slow_rank" if slow else "slower_code"
        others = f"; the others wait for {'them' if slow[1:] else 'it'}" if slow else ""
        return replace(
            finding,
            summary=f"{finding.summary}. {capitalized(sentence(job, line))}{others}",
            cause="slower_input" if line.part == "input" or line.cause == "files" else cause,
            culprits=culprits_of(slow),
            pids=(line.stacks[-1].pid,),
            location=line.location,
            stacks=groups(job, line),
        )
    if neighbours := neighbours_of(view, job):
        summary = f"{finding.summary}. {capitalized(sharing(neighbours))}"
        return replace(finding, cause="shared_gpu", summary=summary)
    if found and found.advice.cause == "pauses":
        summary = f"{finding.summary}. {found.advice.problem.removesuffix('.')}"
        return replace(finding, cause="slower_code", summary=summary)
    stacks = fresh_stacks(view, job)
    if not any(stack.frames for stack in stacks):
        return replace(finding, evidence=(*finding.evidence, why_unread(job, stacks)))
    cause, where = "slower_on_gpu", "its GPUs"
    if job.job.size > 1:
        where = "their GPUs or for one another"
    if not job.all_ranks_local:
        cause, where = "slower_elsewhere", "their GPUs or for other nodes"
    who = "It waits" if job.job.size == 1 else "Its ranks on this node wait"
    return replace(finding, cause=cause, summary=f"{finding.summary}. {who} for {where}")


def _grown_line(job: JobTrack, found: Breakdown, added: float) -> LostLine | None:
    """The one that has gained most time; with no earlier profile, the nearest to what was added."""
    if usual := job.profiles.usual:
        before = {line.location: line.share * (1 - added) for line in usual.breakdown.lines}
        growth = {line: line.share - before.get(line.location, 0) for line in found.lines}
    else:
        growth = {
            line: min(line.share, max(2 * added - line.share, added / 2)) for line in found.lines
        }
    line = max(growth, key=growth.__getitem__, default=None)
    # A loader's time is spread over its workers' lines.
    alike = (grown for other, grown in growth.items() if line and other.cause == line.cause)
    return line if sum(alike) >= EXPLAINS * added else None


def _steps(view: View, job: JobTrack, slowdown: Slowdown) -> str:
    ago = view.now - slowdown.since
    hours, minutes = divmod(int((view.snapshot.wall_time - ago) % _DAY // 60), 60)
    now, before = _seconds(slowdown.now), _seconds(slowdown.before)
    return f"{slowdown.units} take {now}, up from {before} since {hours:02}:{minutes:02} UTC" + (
        " or earlier" * view.found_at_start(slowdown.since, job)
    )


def _cost(view: View, job: JobTrack, slowdown: Slowdown) -> str:
    """Only the time that its usual pace would have saved is lost."""
    lasted = view.now - slowdown.since
    gpus = len(job.job.gpus) * job.job.size / max(len(job.job.workers), 1)  # on all its nodes
    hours = gpus * slowdown.lost_seconds / 3600
    amount = f"{hours:.2f}" if hours >= 0.01 else "under 0.01"
    return f"{amount} GPU-hours lost in the {duration(lasted)} since it slowed"


def _seconds(seconds: float) -> str:
    return f"{seconds:.{2 if seconds < 10 else 3}g} s" if seconds < 120 else duration(seconds)
