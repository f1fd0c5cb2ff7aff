"""A job that has stopped with no word in its log, or that went on past a mismatched collective."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Annotated

from gpuwhy.diagnosis.history.job import JobTrack
from gpuwhy.diagnosis.history.trials import hedged
from gpuwhy.diagnosis.history.view import View, culprits_of, ranks_and_gpus
from gpuwhy.diagnosis.job.graph import without
from gpuwhy.diagnosis.job.mismatches import by_call
from gpuwhy.diagnosis.outcome.root_cause import is_undecided
from gpuwhy.diagnosis.rules.registry import still_holds
from gpuwhy.diagnosis.rules.waits import evidence, wording
from gpuwhy.diagnosis.rules.waits.drawing import wait_graph
from gpuwhy.diagnosis.rules.waits.table import case_of, is_hung, is_stuck
from gpuwhy.diagnosis.rules.waits.wording import doing_where, names, placed
from gpuwhy.model.findings import Finding
from gpuwhy.model.jobs import Worker
from gpuwhy.model.ranks import JobAnalysis, Mismatch, RankStatus
from gpuwhy.text import agreeing, capitalized, duration

BROKEN_LINKS = ("port_down", "link_down")  # causes that are proof, whatever other nodes do
_ALONE = {"rank_stuck": "process_stuck", "rank_left": "stuck_at_exit"}
_WENT_ON = 0.25  # windows after a mismatch, from which the job is known to have survived it


def collective_hang(view: View) -> Iterator[Finding]:
    for job in view.jobs:
        if job.job.size == 1 or job.analysis.root == "moving":
            continue
        fitting = _host_causes(view, job)
        broken = not fitting.keys().isdisjoint(BROKEN_LINKS)
        dying = _may_have_died(view, job) or _follows_a_death_elsewhere(view, job)
        if is_hung(case_of(view, job), broken) and not dying:
            yield hedged(job, _hang(view, job, fitting))


def job_stuck(
    view: View, *, windows: Annotated[float, "how long it stays on one line"] = 4
) -> Iterator[Finding]:
    for job in view.jobs:
        if is_stuck(case_of(view, job), job, windows):
            yield _stuck(view, job, job.analysis)


def collective_mismatch(view: View) -> Iterator[Finding]:
    for job in view.tracks.values():
        mismatch = job.analysis.mismatch
        if mismatch and not mismatch.open and _went_on(view, job, mismatch):
            workers = [rank.worker for rank in mismatch.culprits]
            call = mismatch.sides[0][0]
            yield Finding(
                "collective_mismatch",
                "critical",
                capitalized(f"{wording.mismatch(mismatch)}. The job went on, so its data is wrong"),
                evidence.of_mismatch(mismatch),
                "mismatched_data",
                job.job.job_id,
                culprits_of(workers),
                suspect_ranks=wording.numbers(mismatch.culprits),
                pids=tuple(worker.pid for worker in workers) if job.running else (),
                location=call.location,
                began_at=call.queued_at,
            )


@still_holds("collective_hang", "job_stuck", "job_idle")
def _has_not_moved(view: View, finding: Finding) -> bool:
    """An overdue rank would pass for a working one for another 20 windows."""
    job = view.tracks.get(finding.job_id)
    if job and job.analysis.source == "records":
        return job.running and job.analysis.seconds > view.now - job.first_seen
    return bool(job and job.running and job.pauses.since <= job.first_seen + view.window)


@still_holds("collective_mismatch")
def _still_runs(view: View, finding: Finding) -> bool:
    """The records have long since dropped it, and the data is as wrong as it was."""
    job = view.tracks.get(finding.job_id)
    return bool(job and job.running and {w.pid for w in job.job.workers} >= set(finding.pids))


def _may_have_died(view: View, job: JobTrack) -> bool:
    """A rank has logged an exception and is on its way out: a death in a moment, and one page."""
    log = view.job_logs.get(job.job.job_id)
    leaving = any(rank.state == "exiting" for rank in job.analysis.culprits)
    return bool(leaving and log and is_undecided(view, log.messages, job))


def _follows_a_death_elsewhere(view: View, job: JobTrack) -> bool:
    """Ranks that have lost a peer abort one by one, and the first to go is no culprit."""
    log, culprits = view.job_logs.get(job.job.job_id), job.analysis.culprits
    if log is None or job.all_ranks_local or not culprits:
        return False
    cut_off = {r for one in log.messages.all if one.reason == "peer_closed" for r in one.ranks}
    return all(rank.state == "exited" and rank.worker.rank in cut_off for rank in culprits)


def _went_on(view: View, job: JobTrack, mismatch: Mismatch) -> bool:
    """One that stops the job is a hang, and one that ends it a death."""
    after = max(call.queued_at for call, _ in mismatch.sides) + _WENT_ON * view.window
    if job.analysis.root == "mismatch":
        return False
    if not job.running and job.exited_well:
        return True
    stood_since = job.last_seen - job.analysis.seconds
    return job.analysis.root != "unsettled" and min(stood_since, job.pauses.since) > after


def _hang(view: View, job: JobTrack, fitting: Mapping[str, str]) -> Finding:
    """With the evidence that only this node has."""
    found = job.analysis
    culprits, waiters, workers = _sides(found, fitting)
    calling = [rank.worker for rank in culprits if rank.state == "in_collective"]
    span = min(view.limits.windows * view.window, found.seconds)
    lines = [
        *evidence.of_numbering(job, found),
        *([] if fitting else evidence.why_no_groups(job, found)),
        *evidence.describe(job, [w for w in workers if w not in calling], span),
        *evidence.of_spinning(view, job, waiters, span),
        evidence.of_log(view, job, found.seconds),
        *fitting.values(),
        *evidence.why_no_line(job, [r for r in culprits if r.state != "exited"] or waiters),
    ]
    finding = hang_finding(found, view.now, fitting)
    return replace(finding, evidence=(*finding.evidence, *lines))


def _host_causes(view: View, job: JobTrack) -> dict[str, str]:
    """Where something on this host can explain it, the ranks' calls are not to blame."""
    found = job.analysis
    unproven = found.root in ("collective", "elsewhere") or (
        found.source != "records"
        and found.root == "unknown"
        and all(r.state == "in_collective" for r in found.culprits)
    )
    return evidence.host_causes(view, job) if unproven else {}


def _sides(
    found: JobAnalysis, fitting: Collection[str]
) -> tuple[Sequence[RankStatus], Sequence[RankStatus], list[Worker]]:
    """The culprits, those that wait, and the workers that the finding names."""
    culprits = () if fitting else found.culprits
    # Where none waits and nothing is known of any, none is more to blame than the others.
    workers = [r.worker for r in culprits if found.waiters or r.frames or r.state == "exited"]
    return culprits, without((*found.waiters, *found.culprits), culprits), workers


def hang_finding(found: JobAnalysis, now: float, fitting: Collection[str] = ()) -> Finding:
    """`fitting` are the causes on the host that would explain it, the likeliest first."""
    culprits, waiters, workers = _sides(found, fitting)
    cause, summary = _conclusion(found, culprits, waiters)
    stacks = [s for r in culprits for s in (r.resource and r.resource.child, r.stack) if s]
    stopped = [stack.pid for stack in stacks if stack.state == "T"]
    pids = stopped or [w.pid for w in workers] or [rank.worker.pid for rank in found.alive]
    return Finding(
        "collective_hang",
        "critical",
        f"Hung for {_how_long(found)}: {summary}",
        (*evidence.of_records(found), *wording.stack_evidence([*culprits, *waiters])),
        next(iter(fitting), cause),
        found.job_id,
        culprits_of(workers),
        suspect_ranks=tuple(sorted(w.rank for w in workers if w.rank is not None)),
        affected_gpus=found.gpus,
        pids=tuple(pids),
        location=found.location if culprits else None,
        stacks=wording.stack_groups(culprits, waiters),
        lost_share=1.0,
        began_at=now - found.seconds,
        found_at_start=found.background.found_running and _never_seen_to_work(found),
        wait_graph=wait_graph(
            replace(found, culprits=(), cycle=(), waiters=tuple(waiters)) if fitting else found
        ),
    )


def _conclusion(
    found: JobAnalysis, culprits: Sequence[RankStatus], waiters: Sequence[RankStatus]
) -> tuple[str, str]:
    """The cause, and the summary's end."""
    if found.root == "mismatch" and found.mismatch:
        return "mismatched_calls", wording.mismatch(found.mismatch)
    if found.root == "cycle" or (culprits and culprits[0].state == "in_collective"):
        return "mismatched_calls", wording.different_calls(found)
    if culprits:
        return _of_culprits(found, culprits, waiters)
    count = len(waiters)
    if found.unheard:
        return wording.cause_elsewhere(found), f"{wording.heard_ranks(found, count)} all wait"
    if len(found.waits_for) < count and len(by_call(waiters)) > 1 and not found.culprits:
        return "mismatched_calls", wording.different_calls(found)
    past = found.background
    still = not found.spans_nodes or (past.network_read and not past.network_moves)
    summary = f"all {count} ranks wait{wording.in_call(waiters)}"
    return "all_waiting", summary + ", and no data moves" * still


def _of_culprits(
    found: JobAnalysis, culprits: Sequence[RankStatus], waiters: Sequence[RankStatus]
) -> tuple[str, str]:
    first, count = culprits[0], len(waiters)
    here = " here" if found.unheard and not first.node else ""
    wait = f"{names(waiters)} waits" if count == 1 else f"{count} ranks{here} wait"
    who = ranks_and_gpus(culprits_of(rank.worker for rank in culprits))
    if all(rank.state == "exited" for rank in culprits):
        return "rank_exited", f"{wait} for {who}, which {agreeing(len(culprits), 'has exited')}"
    cause = wording.cause_of(first)
    cause = "rank_overdue" if cause == "rank_working" else cause
    if not first.resource and first.state != "exited":
        if not waiters:
            return "silent_stall", "no rank makes a step or does any work"
        return cause, f"the other ranks are probably waiting for {who}"
    alike, *rest = wording.by_activity(culprits)
    doing = doing_where(first, len(alike))
    other = "".join(f", and {names(each)} {doing_where(each[0], len(each))}" for each in rest[:1])
    if not waiters:
        return cause, f"{placed(alike)} {doing}{other}"
    which = f"of which {names(alike)}" if rest else "which"
    return cause, f"{wait} for {placed(culprits)}, {which} {doing}{other}"


def _stuck(view: View, job: JobTrack, found: JobAnalysis) -> Finding:
    first, workers = found.culprits[0], [rank.worker for rank in found.culprits]
    doing = doing_where(first) if first.resource else "makes no step and does no work"
    who = "the job" if job.job.size == 1 else names([first])
    lines = [
        *(first.resource.chain if first.resource else ()),
        "it trained before gpuwhy started, and has not used the GPU since"
        if job.last_computed is None
        else f"last used the GPU {duration(max(view.now - job.last_computed, found.seconds))} ago",
        *evidence.describe(job, workers, 2 * view.window),
        *evidence.why_no_line(job, found.culprits),
    ]
    if first.stack and job.stacks.runs_a_cell:
        who = "a cell of the notebook"
    cause = wording.cause_of(first)
    return Finding(
        "job_stuck",
        "warning",
        f"Stuck for {_how_long(found)}: {who} {doing}",
        tuple(lines),
        _ALONE.get(cause, cause),
        job.job.job_id,
        culprits_of(workers),
        affected_gpus=job.job.gpus,
        pids=tuple(worker.pid for worker in workers),
        location=first.location,
        stacks=wording.stack_groups(found.culprits, []),
        lost_share=len(workers) / len(job.job.workers) if found.independent else 1.0,
        began_at=view.now - found.seconds,
    )


def _never_seen_to_work(found: JobAnalysis) -> bool:
    """It may have stopped long before the agent started."""
    return found.background.stood_seconds is not None and found.source != "records"


def _how_long(found: JobAnalysis) -> str:
    if not _never_seen_to_work(found):
        return duration(found.seconds)
    return f"at least {duration(max(found.seconds, found.background.stood_seconds or 0))}"
