"""Runs a job beside the real agent, gives the cue for its fault, and notes what both say."""

import time

from benchmarks.scorecard.job import Job
from benchmarks.scorecard.own_output import TIMED_OUT
from benchmarks.scorecard.score import Observation, answer
from benchmarks.scorecard.stage import Stage
from tests.rig.node import until

PATIENCE = 7  # windows to wait for the answer, and to watch a healthy job
SETTLE_S = 2  # for a second finding to show itself, or the other ranks' timeouts


def play(job: Job, stage: Stage, window: float, timeout: float) -> Observation:
    case = job.case

    def trains() -> bool:
        stage.findings(())  # which also shows the job on a stand-in
        return job.is_training()

    job.cue("turn")
    until("the job trains", trains, 8 * window + 150)
    seen = Observation(case.name, stage.gpu, window, timeout, case.line(), among=job.among)
    # A slowdown is judged by the job's usual step time, which takes a while to learn.
    lead = {"slow": 5 * window, "healthy": 3 * window}.get(case.group, 15)
    fault_at = time.monotonic() + lead

    def watch(seconds: float, done=lambda: False) -> None:
        end = time.monotonic() + seconds
        while time.monotonic() < end and not done():
            job.runs()
            findings = stage.findings(job.pids())
            seen.note(time.monotonic() - fault_at, findings, len(job.output()))
            time.sleep(0.2)

    watch(fault_at - time.monotonic())
    job.cue("fault")
    cued_at = time.time()
    seen.printed_before = len(job.output())
    watch(PATIENCE * window, lambda: answer(case, seen) or (case.codes and not job.runs()))
    if case.codes and not job.runs():  # there is little left to learn of a job that has ended
        watch(window, lambda: answer(case, seen))
    seen.printed_by_then = len(job.output())
    if case.codes:
        watch(SETTLE_S)
    seen.watched = time.monotonic() - fault_at
    if case.group in ("hang", "fail") and case.processes > 1:
        # What the agent says of the timeout is no part of the score.
        end = fault_at + timeout + 10
        while time.monotonic() < end and job.runs() and not TIMED_OUT.search(job.output()):
            time.sleep(0.2)
        if job.runs():
            time.sleep(SETTLE_S)
        if job.dumped_at():
            time.sleep(SETTLE_S * (len(job.dumped_at()) < case.processes))
            seen.dumped_after, seen.analysis = max(job.dumped_at()) - cued_at, job.analyse_dumps()
    seen.ended, seen.output = not job.runs(), job.output()
    healthy_end = case.codes or not job.process.returncode
    assert healthy_end, f"the healthy job failed: {seen.output[-1000:]}"
    return seen
