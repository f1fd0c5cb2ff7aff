"""A job as the outputs show it, from its history and its latest analysis."""

from collections import Counter
from dataclasses import replace

from gpuwhy.diagnosis.history.doubts import why_maybe_stuck
from gpuwhy.diagnosis.history.job import JobTrack
from gpuwhy.diagnosis.history.reports import latest_report
from gpuwhy.diagnosis.history.view import View
from gpuwhy.diagnosis.job import frames
from gpuwhy.diagnosis.sources import best_source
from gpuwhy.model.findings import JobStatus, RankState, Wait
from gpuwhy.model.ranks import JobAnalysis


def job_status(view: View, track: JobTrack, seconds: float) -> JobStatus:
    """The job, with the state that each rank was mostly in for the last `seconds`."""
    recent = track.recent_states(seconds)[::-1]
    states: dict[int, RankState] = {}
    for pid in recent[0] if recent and track.running else ():
        states[pid] = Counter(s[pid] for s in recent if pid in s).most_common(1)[0][0]
    gone = [*track.departed.values(), *(() if track.running else track.job.workers)]
    states.update({worker.pid: "idle" for worker in gone})
    job = track.job
    if track.departed:
        left = (replace(w, gpu_memory_bytes=0) for w in track.departed.values())
        job = replace(job, workers=(*job.workers, *left))
    files = track.log.files if track.log else ()
    waiting = frozenset(rank.worker.pid for rank in track.analysis.waiters if track.running)
    unknown = track.running and track.found_running and not (track.seen_working or track.serves)
    asleep = unknown and set(states.values()) == {"idle"}
    pace, wait = track.pace(), _wait(track)
    records = track.records.values() if track.running else ()
    late = {one.pid: one.late_seconds for one in records if one.late_seconds is not None}
    return JobStatus(
        job,
        track.running,
        states,
        files,
        pace,
        waiting,
        wait,
        asleep,
        track.analysis.outcome,
        track.curve,
        late,
        _stalled_at(track),
        *best_source(track.records.values(), track.stacks.enabled, track.stacks.latest),
        training_seconds=track.training_seconds,
        breakdown=track.breakdown,
        unprofiled=track.profiles.unprofiled,
        host_memory=track.memory.host if track.running else None,
        memory_seconds_left=track.memory.seconds_left if track.running else None,
        maybe_stuck=why_maybe_stuck(view, track),
        report=latest_report(view, track),
    )


def _wait(track: JobTrack) -> Wait | None:
    time, found = track.last_wait or (0.0, track.analysis)
    wait = as_wait(found)
    return wait if track.running and wait.ranks and time >= track.last_seen else None


def _stalled_at(track: JobTrack) -> Wait | None:
    found = track.analysis
    stacks = [rank.stack for rank in found.culprits if rank.stack and rank.frames]
    by_design = track.serves and not track.stacks.runs_a_cell
    if not (track.running and stacks) or found.waiters or found.root == "working" or by_design:
        return None
    at_rest = any(frames.awaits_a_task(stack) or frames.at_prompt(stack) for stack in stacks)
    return None if at_rest or not (track.has_computed or track.found_running) else as_wait(found)


def as_wait(found: JobAnalysis) -> Wait:
    ranks = tuple(sorted(rank.rank for rank in found.culprits if rank.rank is not None))
    return Wait(ranks, found.root == "working", found.location, found.seconds)
