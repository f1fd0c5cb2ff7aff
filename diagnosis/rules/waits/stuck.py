"""A job of one process that has stopped on one line."""

from collections.abc import Iterator
from typing import Annotated

from gpuwhy.diagnosis.history import signs
from gpuwhy.diagnosis.history.job import JobTrack
from gpuwhy.diagnosis.history.view import View, culprits_of
from gpuwhy.diagnosis.rules.waits.blockages import thread_evidence
from gpuwhy.diagnosis.rules.waits.holdup import FIRST_LOOK, holdup, how_long, usual_pause
from gpuwhy.diagnosis.rules.waits.lines import doing_where, stack_groups, why_no_line
from gpuwhy.diagnosis.rules.waits.standing import Standing
from gpuwhy.diagnosis.rules.waits.waiting import describe
from gpuwhy.model.findings import Finding
from gpuwhy.text import duration

_CAUSES = {
    "rank_stuck": "process_stuck",
    "all_waiting": "process_stuck",
    "rank_left": "stuck_at_exit",
}


def job_stuck(
    view: View, *, windows: Annotated[float, "how long it stays on one line"] = 4
) -> Iterator[Finding]:
    for job in view.jobs:
        if job.job.size > 1 or job.job.on_demand or not (job.has_computed or job.found_running):
            continue
        # It takes long to be sure, so a brief pause is not worth a look.
        if view.now - job.pauses.since < view.window or not (held := holdup(view, job)):
            continue
        (process,) = (*held.waiters, *held.awaited)
        needed = max(windows * view.window, usual_pause(view, job, held))
        stood = (
            process.seconds + (1 + 2 * FIRST_LOOK) * view.window
            if process.seconds
            else held.seconds
        )
        if (
            held.seconds >= needed
            and stood >= windows * view.window
            and _is_stuck(view, job, process)
        ):
            yield _finding(view, job, process, held.seconds)


def _is_stuck(view: View, job: JobTrack, process: Standing) -> bool:
    stack = process.stack
    if not job.has_computed:  # its stacks were read in case they showed that it had
        return False
    if job.serves or process.doing == "working" or process.cause == "rank_working":
        return False
    if job.share(process.worker, 2 * view.window, "spinning") > 0.1:
        return False  # tiny kernels read so
    if process.doing == "waiting" and job.share(process.worker, 2 * view.window, "idle") < 0.9:
        return False
    if stack and (signs.at_prompt(stack) or signs.is_idle_actor(stack)):
        return False
    # Without a stack it may be at a prompt, unless it was making steps.
    return bool(process.frames) or job.progress.step_seconds is not None


def _finding(view: View, job: JobTrack, process: Standing, seconds: float) -> Finding:
    doing = doing_where(process) if process.phrase else "makes no step and does no work"
    evidence = [
        *thread_evidence(process.stack),
        "it trained before gpuwhy started, and has not used the GPU since"
        if job.last_computed is None
        else f"last used the GPU {duration(view.now - job.last_computed)} ago",
        *describe(job, [process.worker], 2 * view.window),
        *why_no_line(job, [process]),
    ]
    return Finding(
        "job_stuck",
        "warning",
        f"Stuck for {how_long(view, job, seconds)}: the job {doing}",
        tuple(evidence),
        _CAUSES.get(process.cause, process.cause),
        job.job.job_id,
        culprits_of([process.worker]),
        affected_gpus=job.job.gpus,
        pids=(process.worker.pid,),
        location=process.location,
        stacks=stack_groups([process], []),
        lost_share=1.0,
        began_at=view.now - seconds,
    )
